"""`solve_ivp` and `odeint`: SciPy's own values, with the derivatives of the exact solution.

The derivatives are good to about the solver's tolerance. They are with respect to the initial
state, the times, `args`, and whatever the right-hand side closes over. That function is called more
often than by SciPy alone, and `repeats` hides the further calls.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.integrators import replayed
from tapec_runtime.rules.scipy.jumps import Unfollowable
from tapec_runtime.rules.scipy.probes import Rate, bare, change_in, unfollowed
from tapec_runtime.rules.scipy.roots import followed
from tapec_runtime.rules.scipy.switches import with_deciders
from tapec_runtime.samples import POSITIVE, UNIT, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.decisions import listening
from tapec_runtime.tape.repeats import Repeats

# The default of both of odeint's tolerances.
_LSODA_TOLERANCE = 1.49012e-8
# At least this many of the solver's calls are made again, to see that they give the same.
_SAMPLES = 8
_UNFINISHED = "The solver did not reach the end, so its solution has no derivative."
_WRITTEN = (
    "The right-hand side changes the solver's own state, so the solution has no derivative.",
    "Have it work on a copy of the state.",
)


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


class _Calls:
    """The right-hand side as SciPy's solver calls it, on plain values."""

    def __init__(self, function: Callable[..., Any], y0: Any, start: Any) -> None:
        self._function, self.rate, self.inputs = function, _rate(function, y0), [y0, start]
        #: The function has written to the solver's state: zeros alone, or other values.
        self.has_clamped = self.has_written = False
        self._count, self._stride = 0, 1
        self._samples: list[tuple[float, np.ndarray, np.ndarray]] = []
        self._kept = NoRuleError(
            "A value that the right-hand side kept from a solver's trial step has no derivative.",
            "Compute it from the solution instead.",
        )

    def __call__(self, t: float, y: np.ndarray) -> np.ndarray:
        state = unfollowed(np.array(y), self.inputs, self._kept)
        given, before = np.copy(state), np.array(y)
        result, *deciders = with_deciders(self._function, t, given)
        self.inputs = [state, kernels.array(result, y.dtype), *deciders]
        slope, after = bare(self.inputs[1]), bare(given)
        if np.any(changed := (after != before) & (before == before)):
            y[...] = after
            self.has_clamped, self.has_written = True, self.has_written or after[changed].any()
        if self._count % self._stride == 0 and slope.size in (1, y.size):
            self._samples.append((t, before, np.ravel(slope) + np.zeros_like(before)))
            if len(self._samples) == 2 * _SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._count += 1
        return slope

    def are_repeatable(self) -> bool:
        """Tell whether the calls give the same in another order, as they do with no memory."""
        samples = [each for each in self._samples[::-1] if np.all(np.isfinite(each[2]))]
        size = np.max([np.abs(slope) for *_, slope in samples], axis=0, initial=0)
        changes = [np.abs(bare(self.rate(t, y)) - slope) for t, y, slope in samples]
        return all(np.all(change <= 1e-4 * size + 1e-9 * np.max(size)) for change in changes)


def _solution(
    calls: _Calls,
    start: Any,
    y0: Any,
    times: Any,
    states: Any,
    success: bool,
    **options: Any,
) -> Callable[[Any, Any], Any]:
    """Return a function that gives SciPy's plain values at some times their derivatives."""
    rate = calls.rate
    if success and times[0] == times[-1]:
        slope = rate(start, y0)
        return lambda t, values: (
            values + change_in(np.transpose(y0 + np.expand_dims(t - start, -1) * slope))
        )
    error = NoRuleError(_UNFINISHED)
    if success and not calls.are_repeatable():
        error = NoRuleError(
            "The right-hand side gives different values for the same time and state, so the "
            "solution has no derivative.",
            "Make random draws before solving, and put what it remembers in the state.",
        )
    elif success and calls.has_written:
        error = NoRuleError(*_WRITTEN)
    elif success:
        try:
            with listening(None):
                trajectory, watch = replayed(rate, start, y0, times, states, **options)
            watch.report()
            if trajectory and calls.has_clamped and _strays(trajectory(times), states, **options):
                error = NoRuleError(*_WRITTEN)
            elif trajectory:
                return lambda t, values: values + change_in(trajectory(t))
        except Unfollowable as refusal:
            error = refusal.args[0]
    return lambda t, values: unfollowed(values, calls.inputs, error)


def _strays(found: Any, states: Any, *, rtol: Any, atol: Any, **options: Any) -> bool:
    """Tell whether a solution is further from the solver's than its tolerance explains."""
    allowed = 10 * (np.asarray(atol) + np.asarray(rtol) * np.max(np.abs(states), axis=1))
    return bool(np.any(np.max(np.abs(bare(found) - states), axis=1) > allowed))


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
    options, repeats = peeked(options), Repeats(fun, extra, events)

    def function(t: Any, y: Any) -> Any:
        return (
            np.ravel(kernels.array(fun(t, y[:, None], *extra))) if vectorized else fun(t, y, *extra)
        )

    calls = _Calls(function, y0, start)
    if callable(jac := options.get("jac")):
        options["jac"] = lambda t, y: _bare_matrix(jac(t, y, *extra))
    elif jac is not None:
        options["jac"] = _bare_matrix(jac)
    listed = [events] if callable(events) else list(events or ())
    steps: list[tuple[float, np.ndarray]] = []

    def note_step(t: float, y: np.ndarray) -> float:
        steps.append((t, np.array(y)))
        return 1.0

    result = integrate.solve_ivp(
        calls,
        (bare(start), bare(end)),
        bare(y0),
        method,
        None if t_eval is None else bare(t_eval),
        dense_output,
        [*(_bare_event(event, extra) for event in listed), note_step],
        **options,
    )
    for name in ("t_events", "y_events"):
        result[name] = None if events is None else result[name][:-1]
    times, states = (np.array(each) for each in zip(*steps, strict=True))
    if result.status == 1:  # The last step went beyond the event that ended it.
        happened = np.concatenate(result.t_events)
        times[-1] = happened[np.argmax(np.abs(happened - times[0]))]
    with repeats.hidden():
        attach = _solution(
            calls,
            start,
            y0,
            times,
            states.T,
            result.success,
            stiff=result.njev > 0 and not np.iscomplexobj(y0),
            rtol=options.get("rtol", 1e-3),
            atol=options.get("atol", 1e-6),
            max_step=options.get("max_step", np.inf),
        )
        for number, event in enumerate(listed):
            pairs = zip(result.t_events[number], result.y_events[number], strict=True)
            if found := [_event(event, extra, attach, t, y) for t, y in pairs]:
                result.t_events[number] = kernels.array([t for t, _ in found])
                result.y_events[number] = np.stack([y for _, y in found])
                is_last = result.status == 1 and bare(found[-1][0]) == times[-1]
                end = found[-1][0] if is_last and _setting(event, "terminal") else end
    if result.success and t_eval is not None:
        result.t = kernels.array(t_eval)[: len(result.t)]
    elif result.success:  # The solver's own times count as constants.
        result.t = kernels.array([start, *result.t[1:-1], end], float)
    if len(result.t):
        result.y = attach(result.t, result.y)
    if result.sol is not None:
        ends = kernels.array([start, end], float)
        if not result.success:
            ends = unfollowed(bare(ends), calls.inputs, NoRuleError(_UNFINISHED))
        result.sol = Solution(result.sol, attach, ends)
    return result


class Solution(Proxy, of=[integrate.OdeSolution]):
    """Stands for the dense output of a solve."""

    ascending, n_segments = described("ascending"), described("n_segments")

    def __init__(self, original: Any, attach: Callable[[Any, Any], Any], ends: Any) -> None:
        self._original, self._attach = original, attach
        first, last = ends if original.ascending else ends[::-1]
        vars(self).update(t_min=valued(original.t_min, first), t_max=valued(original.t_max, last))

    def __call__(self, t: Any) -> Any:
        return self._attach(kernels.array(t), self._original(bare(t)))


def _bare_event(event: Any, extra: tuple[Any, ...]) -> Any:
    def on_plain_values(t: Any, y: Any) -> Any:
        return bare(event(t, y, *extra))[()]

    for name in ("terminal", "direction"):
        setattr(on_plain_values, name, _setting(event, name))
    return on_plain_values


def _setting(event: Any, name: str) -> Any:
    """Return an event's attribute. The tape's wrapper lacks those of the event's class."""
    return getattr(event, name, getattr(getattr(event, "__wrapped__", None), name, 0))


def _event(event: Any, extra: tuple[Any, ...], attach: Any, time: Any, state: Any) -> Any:
    """Return the time and state of an event, which moves so that its function stays zero."""
    moved = followed(lambda t: event(t, attach(kernels.array(t), state), *extra), time)
    return moved, attach(kernels.array(moved), state)


def _bare_matrix(matrix: Any) -> Any:
    return matrix._left_behind() if isinstance(matrix, Proxy) else peeked(matrix)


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
    options, repeats = peeked(options), Repeats(func, args)
    calls = _Calls(lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args), y0, t[0])
    values, report = integrate.odeint(
        calls if tfirst else lambda y, t: calls(t, y),
        bare(y0),
        bare(t),
        () if isinstance(args, tuple) else peeked(args),  # SciPy takes only a tuple.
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
    with repeats.hidden():
        attach = _solution(
            calls,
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
