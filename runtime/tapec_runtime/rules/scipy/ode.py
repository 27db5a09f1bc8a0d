"""`solve_ivp` and `odeint`: SciPy's own values, with the derivatives of the exact solution.

The derivatives are with respect to the initial state, the times, `args`, and whatever the
right-hand side closes over. They meet the tolerance that the user has asked of the state.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime import kernels
from tapec_runtime.kernels import constant, valued
from tapec_runtime.registry import composite
from tapec_runtime.rules.proxies import Proxy, described
from tapec_runtime.rules.scipy import ode_runs
from tapec_runtime.rules.solving.reports import SEALED, Amended, amended
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.rules.solving.trajectories import Trajectory, states_at, trajectory_of
from tapec_runtime.rules.solving.zeros import followed_zero
from tapec_runtime.samples import POSITIVE, UNIT, via
from tapec_runtime.tape.graph import context
from tapec_runtime.tape.rebinding import rebound

Function = Callable[..., Any]

_EXPLICIT = ("RK45", "RK23", "DOP853")


def _state(y0: Any) -> Any:
    y0 = kernels.array(y0)
    return kernels.cast(y0, np.result_type(y0, np.float64))


def _trajectory(
    solve: Any, slope: Function, start: Any, y0: Any, course: Any, is_implicit: bool
) -> Any:
    """Return the trajectory of the real system: a complex state's real parts, then its others."""

    def rate(t: Any, y: Any) -> Any:
        found = slope(t, np.copy(_as_given(y, y0)))
        return _as_real(np.ravel(found) + np.zeros_like(y0))

    solve.mention(rate, start, _as_real(y0))
    return solve.hidden(trajectory_of, solve, rate, start, _as_real(y0), course, is_implicit)


def _as_real(y: Any) -> Any:
    return np.concatenate([np.real(y), np.imag(y)]) if np.iscomplexobj(y) else y


def _as_given(y: Any, like: Any) -> Any:
    n = y.shape[-1] // 2
    return y[..., :n] + 1j * y[..., n:] if np.iscomplexobj(like) else y


def _attached(trajectory: Trajectory, times: Any, states: Any) -> Any:
    """Return SciPy's plain states at a vector of times, one in each column, with derivatives."""
    return valued(states, np.transpose(_as_given(states_at(trajectory, times), states)))


def _predation(t: Any, y: Any, a: Any) -> Any:
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - (1 + t) * y[1]]


def _sampled_ivp(y0: Any, a: Any, end: Any) -> Any:
    return integrate.solve_ivp(
        _predation, (0, end), y0, "DOP853", args=(a,), rtol=1e-12, atol=1e-12
    ).y[:, -1]


def _sampled_odeint(y0: Any, a: Any) -> Any:
    return integrate.odeint(_predation, y0, [0, 0.1], (a,), rtol=1e-13, atol=1e-13, tfirst=True)


@composite(integrate.odeint, solves=True, samples=[via(_sampled_odeint, POSITIVE(2), POSITIVE())])
def _odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    *,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    y0, times, solve = np.atleast_1d(_state(y0)), kernels.array(t, np.float64), Solve(func, args)
    if not isinstance(args, tuple):
        solve.needs_tape("odeint with `args` that are no tuple")
        return solve.on_values(None, integrate.odeint, func, y0, times, args)  # It raises.

    def slope(t: Any, y: Any) -> Any:
        return kernels.array(func(t, y, *args) if tfirst else func(y, t, *args), np.float64)

    def jacobian(t: Any, y: Any) -> Any:
        return kernels.array(Dfun(t, y, *args) if tfirst else Dfun(y, t, *args), np.float64)

    rate = solve.callback(slope, 0.0, y0, moving=1)
    options["Dfun"] = (
        None if Dfun is None else solve.callback(jacobian, 0.0, y0, moving=1, aids=True)
    )
    values, report, course = solve.on_values(
        (np.zeros((1, 1)), None, None),
        ode_runs.odeint,
        (rate, solve.may_write),
        y0,
        times,
        col_deriv=col_deriv,
        **options,
    )
    if solve.order:
        trajectory = _trajectory(solve, slope, times[0], y0, course, True)
        values = valued(values, states_at(trajectory, times))
    return (values, report) if full_output else values


@composite(
    integrate.solve_ivp, solves=True, samples=[via(_sampled_ivp, POSITIVE(2), POSITIVE(), UNIT())]
)
def _solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    extra, y0 = () if args is None else tuple(args), _state(y0)
    start, end = kernels.as_double(t_span[0]), kernels.as_double(t_span[1])
    listed = () if events is None else (events,) if callable(events) else tuple(events)
    solve, jac = Solve(fun, extra, listed), options.get("jac")

    def slope(t: Any, y: Any) -> Any:
        if vectorized:
            return np.ravel(kernels.array(fun(t, y[:, None], *extra), y0.dtype))
        return kernels.array(fun(t, y, *extra), y0.dtype)

    def with_extra(function: Function) -> Function:
        return lambda t, y: function(t, y, *extra)

    rate = solve.callback(slope, start, y0, moving=1)
    if callable(jac):
        options["jac"] = solve.callback(with_extra(jac), start, y0, moving=1, aids=True)
    watched = [
        (
            solve.callback(with_extra(event), start, y0, moving=1),
            solve.setting(event, "terminal"),
            solve.setting(event, "direction"),
        )
        for event in listed
    ]
    row, table = np.zeros(1), np.zeros((1, 1), y0.dtype)
    report, course, t, y, last = solve.on_values(
        (None, None, row, table, 0),
        ode_runs.solve_ivp,
        (rate, solve.may_write),
        t_span,
        y0,
        method,
        t_eval,
        dense_output,
        None if events is None else watched,
        **options,
    )
    changes: dict[str, Any] = {"t": t, "y": y}
    if events is not None:
        changes["t_events"], changes["y_events"] = [], []
    if solve.order:
        is_explicit = isinstance(method, str) and method in _EXPLICIT
        trajectory = _trajectory(solve, slope, start, y0, course, not is_explicit)
    for number, event in enumerate(listed):
        times, states = solve.on_values((row, table), ode_runs.occurrences, report, number, y0)
        if solve.order:
            times = solve.hidden(_event_times, solve, with_extra(event), trajectory, times, states)
            states = np.transpose(_attached(trajectory, times, np.transpose(states)))
            end = times[-1] if last == number else end
        changes["t_events"].append(times)
        changes["y_events"].append(states)
    if solve.order and t_eval is not None:
        changes["t"] = valued(t, kernels.array(t_eval, np.float64)[: len(t)])
        changes["y"] = _attached(trajectory, changes["t"], y)
    elif solve.order:
        leeway = solve.hidden(solve.on_values, (0, table, 0.0), ode_runs.leeway, rate, course, t, y)
        changes["t"], changes["y"] = _on_own_times(trajectory, (start, end), t, y, leeway)
    if solve.order and dense_output:
        changes["sol"] = _dense_output(solve, report, trajectory, (start, end), y0)
    return amended(solve, report, changes)


def _event_times(
    solve: Any, event: Function, trajectory: Trajectory, times: Any, states: Any
) -> Any:
    """Return the times of an event, each of which moves so that its function stays zero."""
    moved = solve.blank(len(times))
    for k in range(len(times)):

        def residual(t: Any, k: int = k) -> Any:
            return event(t, _attached(trajectory, np.reshape(t, 1), states[k, :, None])[:, 0])

        moved[k] = followed_zero(solve, residual, times[k], 0)
    return moved


def _on_own_times(
    trajectory: Trajectory, ends: Any, t: Any, y: Any, leeway: Any
) -> tuple[Any, Any]:
    """Return the solver's own steps. Those between the ends move in a way that is not followed."""
    places = np.arange(len(t))
    t = valued(t, np.where(places == 0, ends[0], ends[1] * (places == len(t) - 1)))
    both = np.concatenate([t[None], _attached(trajectory, t, y)])
    both = kernels.withheld(both, *leeway)
    return np.copy(np.real(both[0])), both[1:]


def _dense_output(solve: Any, report: Any, trajectory: Trajectory, ends: Any, y0: Any) -> Any:
    original, lowest, highest = solve.on_values((SEALED, *ends), ode_runs.dense_output, report)
    t_min, t_max = (ends[0], ends[1]) if trajectory.way > 0 else (ends[1], ends[0])
    changes = {"t_min": valued(lowest, t_min), "t_max": valued(highest, t_max)}
    return solve.shown(Dense(original, changes, (), 0.0, trajectory, constant(y0)))


def _interpolated(solve: Any, dense: Dense, t: Any) -> Any:
    times, like = kernels.array(t, np.float64), dense._like
    table = np.zeros((1, 1), like.dtype)
    states = solve.on_values(table, ode_runs.interpolated, dense._report, times, like)
    found = _attached(dense._trajectory, np.ravel(times), states)
    return found if np.ndim(times) else found[:, 0]


@dataclasses.dataclass(repr=False)
class Dense(Amended):
    """The dense output of a solve."""

    _trajectory: Trajectory
    _like: np.ndarray

    def __call__(self, t: Any) -> Any:
        return _interpolated(Solve(), self, t)

    def _has_no_derivative(self, name: str) -> bool:
        return name in ("ascending", "n_segments")

    def _real(self) -> Any:
        return Solution(self) if context.traces else self._report.contents


class Solution(Proxy, of=[integrate.OdeSolution]):
    """Stands for the dense output on the tape."""

    ascending, n_segments = described("ascending"), described("n_segments")

    def __init__(self, dense: Dense) -> None:
        self._original, self._dense = dense._report.contents, dense
        vars(self).update(dense._changes)

    def __call__(self, t: Any) -> Any:
        return rebound(_interpolated)(Solve(), self._dense, t)
