"""`solve_ivp` and `odeint`: SciPy's own values, with the derivatives of the exact solution.

The derivatives are good to about the solver's tolerance. They are with respect to the initial
state, the times, `args`, and whatever the right-hand side closes over. That function is called more
often than by SciPy alone, so it must have no effects that matter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, sparse

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.scipy.integrators import Rate, replayed
from tapec_runtime.rules.scipy.probes import bare, change_in, unfollowed
from tapec_runtime.rules.scipy.roots import followed
from tapec_runtime.samples import POSITIVE, UNIT, via

# The default of both of odeint's tolerances.
_LSODA_TOLERANCE = 1.49012e-8


def _rate(function: Callable[..., Any], y0: Any) -> Rate:
    """Return the right-hand side as a function that neither keeps nor shares any memory."""
    dtype = np.result_type(y0)

    def rate(t: Any, y: Any) -> Any:
        slope = kernels.array(function(t, np.copy(y)), dtype)
        return slope if np.shape(slope) == np.shape(y) else np.ravel(slope) + np.zeros_like(y)

    return rate


def _state(y0: Any) -> Any:
    y0 = kernels.array(y0)
    return kernels.cast(y0, np.result_type(y0, np.float64))


def _solution(
    rate: Rate, start: Any, y0: Any, times: Any, states: Any, success: bool, **options: Any
) -> Callable[[Any, Any], Any]:
    """Return a function that gives SciPy's plain values at some times their derivatives."""
    if success and times[0] == times[-1]:
        return lambda t, values: (
            values + change_in(np.transpose(y0 + np.expand_dims(t - start, -1) * rate(start, y0)))
        )
    trajectory = replayed(rate, start, y0, times, states, **options) if success else None
    if trajectory is not None:
        return lambda t, values: values + change_in(trajectory(t))
    inputs = start, y0, rate(start, y0)
    error = NoRuleError("The solver did not reach the end, so its solution has no derivative.")
    return lambda t, values: unfollowed(values, inputs, error)


def _predation(t: Any, y: Any, a: Any) -> Any:
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - (1 + t) * y[1]]


def _sampled_ivp(y0: Any, a: Any, end: Any) -> Any:
    return integrate.solve_ivp(
        _predation, (0, end), y0, "DOP853", args=(a,), rtol=1e-12, atol=1e-12
    ).y[:, -1]


def _sampled_odeint(y0: Any, a: Any) -> Any:
    return integrate.odeint(_predation, y0, [0, 0.1], (a,), rtol=1e-13, atol=1e-13, tfirst=True)


@composite(
    integrate.solve_ivp,
    needs_tape=True,
    samples=[via(_sampled_ivp, POSITIVE(2), POSITIVE(), UNIT())],
)
def _solve_ivp(
    fun: Callable[..., Any],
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
    extra, y0, (start, end) = tuple(() if args is None else args), _state(y0), t_span
    rate = _rate(lambda t, y: fun(t, y[:, None] if vectorized else y, *extra), y0)
    for name in ("rtol", "atol", "first_step", "max_step", "min_step"):
        if options.get(name) is not None:
            options[name] = bare(options[name])[()]
    if callable(jac := options.get("jac")):
        options["jac"] = lambda t, y: _bare_matrix(jac(t, y, *extra))
    elif jac is not None:
        options["jac"] = _bare_matrix(jac)
    if events is not None:
        events = [events] if callable(events) else events
        options["events"] = [_bare_event(event, extra) for event in events]
    result = integrate.solve_ivp(
        lambda t, y: bare(rate(t, y)),
        (bare(start), bare(end)),
        bare(y0),
        method,
        None if t_eval is None else bare(t_eval),
        dense_output=True,
        **options,
    )
    steps, dense = result.sol.ts, result.sol
    attach = _solution(
        rate,
        start,
        y0,
        steps,
        dense(steps) if result.success else None,
        result.success,
        stiff=result.njev > 0 and not np.iscomplexobj(y0),
        rtol=options.get("rtol", 1e-3),
        atol=options.get("atol", 1e-6),
        max_step=options.get("max_step", np.inf),
    )

    def state_at(t: Any) -> Any:
        return attach(kernels.array(t), dense(bare(t)))

    for number, event in enumerate(events or ()):
        times = [_event_time(event, extra, state_at, t) for t in result.t_events[number]]
        if times:
            result.t_events[number] = kernels.array(times)
            result.y_events[number] = np.stack([state_at(t) for t in times])
            is_last = result.status == 1 and bare(times[-1]) == steps[-1]
            end = times[-1] if is_last and getattr(event, "terminal", False) else end
    if result.success and t_eval is not None:
        result.t = kernels.array(t_eval)[: len(result.t)]
    elif result.success:  # The solver's own times count as constants.
        result.t = kernels.array([start, *result.t[1:-1], end], float)
    if len(result.t):
        result.y = attach(result.t, result.y)
    result.sol = state_at if dense_output else None
    return result


def _bare_event(event: Any, extra: tuple[Any, ...]) -> Any:
    def on_plain_values(t: Any, y: Any) -> Any:
        return bare(event(t, y, *extra))[()]

    for name in ("terminal", "direction"):
        setattr(on_plain_values, name, getattr(event, name, 0))
    return on_plain_values


def _event_time(event: Any, extra: tuple[Any, ...], state_at: Any, time: Any) -> Any:
    """Return the time of an event, which moves so that the event's function stays zero."""
    return followed(lambda t: event(t, state_at(t), *extra), time)


def _bare_matrix(matrix: Any) -> Any:
    return matrix if sparse.issparse(matrix) else bare(matrix)


@composite(
    integrate.odeint, needs_tape=True, samples=[via(_sampled_odeint, POSITIVE(2), POSITIVE())]
)
def _odeint(
    func: Callable[..., Any],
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
    y0, t = np.atleast_1d(_state(y0)), kernels.array(t, float)
    rate = _rate(lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args), y0)
    values, report = integrate.odeint(
        lambda first, second: bare(rate(first, second) if tfirst else rate(second, first)),
        bare(y0),
        bare(t),
        Dfun=Dfun and (lambda first, second: bare(Dfun(first, second, *args))),
        col_deriv=col_deriv,
        full_output=True,
        tfirst=tfirst,
        **options,
    )
    tolerances = {
        name: _LSODA_TOLERANCE if options.get(name) is None else options[name]
        for name in ("rtol", "atol")
    }
    attach = _solution(
        rate,
        t[0],
        y0,
        bare(t),
        values.T,
        report["message"] == "Integration successful." or np.ptp(bare(t)) == 0,
        stiff=np.any(report["mused"] == 2),
        max_step=options.get("hmax") or np.inf,
        **tolerances,
    )
    y = np.copy(np.transpose(attach(t, values.T)), "C")
    return (y, report) if full_output else y
