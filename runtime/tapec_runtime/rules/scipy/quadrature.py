"""Rules for the integration of samples in `scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime.registry import composite
from tapec_runtime.rules.calculus import QUADRATURES, lined_up, part, trapezia, trapezoid
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case
from tapec_runtime.widening import wide

composite(integrate.trapezoid, samples=QUADRATURES)(trapezoid)


@composite(integrate.cumulative_trapezoid, samples=[*QUADRATURES, case(ANY(2, 3), initial=0)])
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    totals = np.cumsum(trapezia(y, x, dx, axis), axis)
    if initial is None:
        return totals
    if initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    start = np.zeros_like(part(as_array(y), axis, None, 1), np.result_type(totals))
    return np.concatenate([start, totals], axis)


# As they were before SciPy 1.18, whatever the precision of the data.
_STEPS_ARE_DOUBLES = integrate.simpson(np.ones(4, np.float32)).dtype == np.float64


@composite(integrate.simpson, samples=[*QUADRATURES, case(ANY(2)), case(ANY(3))])
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y = wide(as_array(y))
    n = np.shape(y)[axis]
    if n < 3:
        return trapezoid(y, x, dx, axis)
    if x is None:
        is_double = n % 2 == 0 and _STEPS_ARE_DOUBLES
        precision = np.float64 if is_double else np.result_type(np.real(y), 0.0)
        steps = lined_up(dx * np.ones(n - 1, precision), y, axis)
    else:
        x = as_array(x) * (np.float64(1) if _STEPS_ARE_DOUBLES else 1.0)
        steps = lined_up(np.diff(x), y, axis) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    # Under a parabola, an interval's area falls short of the trapezium's by `bend * step ** 3 / 6`.
    last = axis % np.ndim(y) - np.ndim(y)
    chords = np.diff(y, axis=axis) / steps
    left, right = part(steps, last, None, -1), part(steps, last, 1, None)
    bends = np.diff(chords, axis=axis) / (left + right)
    shortfall = np.sum(part(bends * (left**3 + right**3), last, None, None, 2), axis)
    if n % 2 == 0:
        shortfall = shortfall + np.sum(part(bends * right**3, last, -1, None), axis)
    return trapezoid(y, x, dx, axis) - shortfall / 6
