"""Rules for the integration of samples in `scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime import kernels
from tapec_runtime.registry import composite
from tapec_runtime.rules.arithmetic import nonzero
from tapec_runtime.rules.calculus import QUADRATURES, lined_up, part, trapezia, trapezoid
from tapec_runtime.rules.operands import as_array, promoted
from tapec_runtime.samples import ANY, case

composite(integrate.trapezoid, samples=QUADRATURES)(trapezoid)


def _check_points(y: Any, x: Any, axis: int) -> None:
    x, y = as_array(x), as_array(y)
    if x is not None and np.shape(x)[0 if np.ndim(x) == 1 else axis] != np.shape(y)[axis]:
        raise ValueError("If given, length of x along axis must be the same as y.")


@composite(integrate.cumulative_trapezoid, samples=[*QUADRATURES, case(ANY(2, 3), initial=0)])
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    _check_points(y, x, axis)
    totals = np.cumsum(trapezia(y, x, dx, axis), axis)
    if initial is None:
        return totals
    if initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    start = np.zeros_like(part(as_array(y), axis, None, 1), np.result_type(totals))
    return np.concatenate([start, totals], axis)


#: The slices of the first, middle and last points of the pairs of intervals.
_THIRDS = ((None, -2), (1, -1), (2, None))

# As they were before SciPy 1.18, whatever the precision of the data.
_STEPS_ARE_DOUBLES = integrate.simpson(np.ones(4, np.float32)).dtype == np.float64


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Divide, giving zero for a divisor of zero, as SciPy does where a point is repeated."""
    return np.where(divisor == 0, 0.0, dividend / nonzero(divisor))


def _pairs(y: Any, steps: Any, is_even: bool, axis: int) -> Any:
    """Return the area under the parabolas through each pair of intervals. An odd one is left."""
    first, middle, last = (part(y, axis, start, stop, 2) for start, stop in _THIRDS)
    if is_even:
        return np.sum(first + 4.0 * middle + last, axis) * (steps / 3.0)
    left, right = part(steps, axis, None, -1, 2), part(steps, axis, 1, None, 2)
    span = left + right
    ends = first * (2 - _quotient(right, left)) + last * (2 - _quotient(left, right))
    return np.sum(span / 6 * (ends + middle * _quotient(span * span, left * right)), axis)


def _last_interval(y: Any, left: Any, right: Any, axis: int) -> Any:
    """Return the area of the last interval, under the parabola through the last three points."""
    return (
        np.take(y, -1, axis) * _quotient(right * (2 * right + 3 * left), left + right)
        + np.take(y, -2, axis) * _quotient(right * (right + 3 * left), left)
        - np.take(y, -3, axis) * _quotient(right**3, left * (left + right))
    ) / 6


@composite(
    integrate.simpson,
    samples=[*QUADRATURES, case(ANY(2)), case(ANY(3)), case(ANY(6), np.array([0, 1, 2, 2, 3, 3]))],
)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    n = np.shape(y)[axis]
    _check_points(y, x, axis)
    if not _STEPS_ARE_DOUBLES:  # The data and the points then share one precision.
        x = None if x is None else promoted(x, np.real(y), 0.0)
        y = promoted(y, as_array(dx) if x is None else x, 0.0)
        dx = promoted(dx, np.real(y))
    if n == 2:
        return trapezoid(y, x, dx, axis)
    if x is None:
        steps = left = right = as_array(dx)
    else:
        x = as_array(x)
        steps = lined_up(np.diff(x), y, axis) if np.ndim(x) == 1 else np.diff(x, axis=axis)
        steps = _as_step(steps[(None,) * (np.ndim(y) - np.ndim(steps))], y)
    total = _pairs(y, steps, x is None, axis)
    if n % 2:
        return total
    if x is not None:
        left, right = np.take(steps, -2, axis), np.take(steps, -1, axis)
    return total + _last_interval(y, _as_step(left, y), _as_step(right, y), axis)


def _as_step(step: Any, y: Any) -> Any:
    if _STEPS_ARE_DOUBLES:
        return kernels.cast(step, np.result_type(step, np.float64))
    return kernels.cast(step, np.result_type(step, np.real(y), 0.0))
