"""Runs SciPy's ODE solvers on plain values, and notes what the plan of a derivative needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime import faults
from tapec_runtime.dispatch import Sealed
from tapec_runtime.rules.proxies import Proxy
from tapec_runtime.rules.solving.meshes import Course

Function = Callable[..., Any]

# The default of both of odeint's tolerances.
_LSODA_TOLERANCE = 1.49012e-8


class _Calls:
    """The right-hand side, as the solver calls it."""

    def __init__(self, rate: Function, may_write: bool) -> None:
        self.times: list[float] = []
        #: It has written to the solver's state: zeros alone, or other values.
        self.has_clamped = self.has_written = False
        note = self.times.append

        def noting(t: float, y: np.ndarray) -> Any:
            note(t)
            return rate(t, y)

        def watching(t: float, y: np.ndarray) -> Any:
            before, slope = y.copy(), noting(t, y)
            if np.any(changed := (y != before) & (before == before)):
                self.has_clamped, self.has_written = True, self.has_written or y[changed].any()
            return slope

        self.rate = watching if may_write else noting

    def course(self, times: Any, states: np.ndarray, has_finished: bool, **rest: Any) -> Course:
        if np.iscomplexobj(states):
            states = np.concatenate([states.real, states.imag])
            rest["atol"] = np.tile(rest["atol"], 2) if np.ndim(rest["atol"]) else rest["atol"]
        fault = (
            faults.STATE_WRITTEN if self.has_written else 0 if has_finished else faults.UNFINISHED
        )
        clamped = times if self.has_clamped else None
        return Course(self.times, states=states, fault=fault, clamped=clamped, **rest)


def odeint(rate: tuple[Function, bool], y0: Any, times: Any, **options: Any) -> Any:
    """Return the states, the report, and the course."""
    calls = _Calls(*rate)
    values, report = integrate.odeint(
        calls.rate, y0, times, full_output=True, tfirst=True, **options
    )
    rtol, atol = options.get("rtol"), options.get("atol")
    course = calls.course(
        times,
        values.T,
        report["message"] == "Integration successful." or np.ptp(times) == 0,
        end=float(times[-1]),
        is_stiff=2 in report["mused"],
        rtol=_LSODA_TOLERANCE if rtol is None else rtol,
        atol=_LSODA_TOLERANCE if atol is None else atol,
        max_step=options.get("hmax") or np.inf,
        wanted=times,
    )
    return values, report, course


def solve_ivp(
    rate: tuple[Function, bool],
    t_span: Any,
    y0: np.ndarray,
    method: Any,
    t_eval: Any,
    dense_output: bool,
    events: Any,
    **options: Any,
) -> Any:
    """Return the report, the course, the times, the states, and which event ended it, or -1."""
    calls, last = _Calls(*rate), -1
    if isinstance(options.get("jac"), Proxy):
        options["jac"] = options["jac"]._left_behind()
    listed = None if events is None else [_event(*each) for each in events]
    report = integrate.solve_ivp(
        calls.rate, t_span, y0, method, t_eval, dense_output, listed, **options
    )
    times = np.array(report.t, float)
    states, end = np.array(report.y, y0.dtype).reshape(len(y0), len(times)), float(t_span[1])
    if report.status == 1:
        reached = [abs(each[-1] - t_span[0]) if len(each) else -1 for each in report.t_events]
        last = max((k for k, each in enumerate(events) if each[1]), key=reached.__getitem__)
        end = float(report.t_events[last][-1])
    course = calls.course(
        np.append(t_span[0], times),
        np.column_stack([y0, states]),
        report.success,
        end=end,
        is_stiff=bool(report.njev or report.nlu),
        rtol=options.get("rtol", 1e-3),
        atol=options.get("atol", 1e-6),
        max_step=options.get("max_step", np.inf),
        wanted=None if dense_output or listed else times,
    )
    return report, course, times, states, last


def _event(function: Function, terminal: Any, direction: Any) -> Function:
    def event(t: float, y: np.ndarray) -> Any:
        return function(t, y)

    vars(event).update(terminal=terminal, direction=direction)
    return event


def occurrences(report: Any, number: int, y0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the times at which an event has happened, and the states then."""
    states = np.array(report.y_events[number], y0.dtype).reshape(-1, len(y0))
    return np.array(report.t_events[number], float), states


def leeway(rate: Function, course: Course, times: Any, states: Any) -> tuple[int, Any, float]:
    """Return the arguments of `withheld` for the solver's own times, and its states then.

    A step may change in proportion to a parameter, unless it is as long as it may be.
    """
    steps = np.abs(np.diff(times))
    reach = np.append(0.0, np.cumsum(steps * (steps < course.max_step * (1 - 1e-9))))
    reach[-1] *= course.fault == faults.UNFINISHED
    found = np.zeros((1 + len(states), len(times)), states.dtype)
    found[0] = reach
    for k in np.flatnonzero(reach):
        found[1:, k] = reach[k] * np.ravel(rate(times[k], states[:, k].copy()))
    tolerance = max(float(np.max(course.rtol)), 1e-6)
    return course.fault or faults.MOVING_TIMES, np.nan_to_num(found), tolerance


def dense_output(report: Any) -> tuple[Any, np.float64, np.float64]:
    return Sealed(report.sol), np.float64(report.sol.t_min), np.float64(report.sol.t_max)


def interpolated(solution: Sealed, times: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return the states of the dense output at a time or a vector of them, in columns."""
    return np.array(solution.contents(times), like.dtype).reshape(len(like), -1)
