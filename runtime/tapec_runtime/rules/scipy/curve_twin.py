"""An interpolator as a solver's callback calls it in machine code: a piecewise polynomial."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate

from tapec_runtime.dispatch import Sealed
from tapec_runtime.kernels import constant
from tapec_runtime.rules.scipy.interpolate import Spline
from tapec_runtime.rules.scipy.tables import Table
from tapec_runtime.rules.solving.reports import Unreal
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.tape.access import is_active
from tapec_runtime.tape.graph import plain
from tapec_runtime.twins import Twin, twin_for

_EVERYWHERE = -np.inf, np.inf


class Curve(Unreal, Twin):
    def __init__(self, original: Any, knots: Any, powers: Any, reach: Any, is_smooth: bool) -> None:
        """`powers[k, j]` multiplies the k-th power of the distance from the j-th knot.

        Beyond its `reach`, the `original` gives a constant or raises.
        """
        self._original, self._knots, self._powers = Sealed(original), knots, powers
        self._inner, self._lowest, self._highest = knots[1:].copy(), *map(float, reach)
        self._is_smooth, self._axis = is_smooth, getattr(original, "axis", 0)

    def __call__(self, x: Any, /, *others: Any, **options: Any) -> Any:
        solve, given = Solve(), x if np.isscalar(x) else np.asarray(x)
        x = np.add(given, np.float64(0.0))
        rank = np.ndim(self._powers) - 2
        if others or options or (np.ndim(x) and rank and self._axis):
            solve.needs_tape("This call of an interpolator")
        # In a smooth curve, the choice of a piece is no decision that an integrator needs to hear.
        piece = solve.hidden(self._piece_at, x) if self._is_smooth else self._piece_at(x)
        trailing = (..., *[None] * rank)
        offset = np.asarray(x - self._knots[piece])[trailing] if rank else x - self._knots[piece]
        found = self._powers[-1, piece] + 0 * offset
        for k in range(len(self._powers) - 2, -1, -1):
            found = found * offset + self._powers[k, piece]
        is_inside = (x >= self._lowest) & (x <= self._highest)
        if solve.hidden(_all, is_inside):
            return found
        outside = solve.on_values(constant(found), _called, self._original, x)
        return np.where(np.asarray(is_inside)[trailing], found, outside) if np.ndim(x) else outside

    def _piece_at(self, x: Any) -> Any:
        return np.searchsorted(self._inner, x, "right")


def _all(mask: Any) -> bool:
    return bool(np.all(mask))


def _called(original: Sealed, x: Any) -> Any:
    return np.array(original.contents(x), float)[()]


def _through(curve: Any, original: Any, knots: np.ndarray, degree: int, reach: Any) -> Curve | None:
    """Return the twin of what can be called for its derivatives."""
    knots = np.unique(knots)[:-1]
    parts = [curve(knots, k) / math.factorial(k) for k in range(degree + 1)]
    powers = np.stack([np.moveaxis(each, getattr(curve, "axis", 0), 0) for each in parts])
    if np.iscomplexobj(powers):
        return None
    # The value and the slope of each piece at its end, beside those of the next at its start.
    widths, bare = np.diff(knots), np.moveaxis(plain(powers), 1, -1)
    gaps = (
        sum(
            math.comb(k, nu) * bare[k, ..., :-1] * widths ** (k - nu) for k in range(nu, degree + 1)
        )
        - bare[nu, ..., 1:]
        for nu in range(min(degree, 1) + 1)
    )
    sizes = (1e-9 * np.max(np.abs(each)) for each in bare)
    is_smooth = all(np.all(np.abs(gap) <= size) for gap, size in zip(gaps, sizes, strict=False))
    return Curve(original, knots, powers, reach, is_smooth)


@twin_for(
    interpolate.PPoly,
    interpolate.CubicSpline,
    interpolate.CubicHermiteSpline,
    interpolate.PchipInterpolator,
    interpolate.Akima1DInterpolator,
    interpolate.BSpline,
    Spline,
)
def _of_spline(spline: Any) -> Curve | None:
    original = spline._original if type(spline) is Spline else spline
    if isinstance(original, interpolate.BSpline):
        degree, knots = original.k, original.t[original.k : len(original.t) - original.k]
    else:
        degree, knots = len(original.c) - 1, original.x
    is_plain = type(plain(original.c)) is type(original.c) and not is_active(original.c)
    if original.extrapolate == "periodic" or knots[0] >= knots[-1] or not is_plain:
        return None
    reach = _EVERYWHERE if original.extrapolate else knots[[0, -1]]
    return _through(spline, original, knots, degree, reach)


@twin_for(interpolate.UnivariateSpline, interpolate.InterpolatedUnivariateSpline)
def _of_fitpack(spline: Any) -> Curve | None:
    knots = spline.get_knots()
    reach = knots[[0, -1]] if spline.ext else _EVERYWHERE
    return _through(spline, spline, knots, spline._eval_args[2], reach)


@twin_for(interpolate.interp1d, Table)
def _of_table(table: Any) -> Curve | None:
    original, x, fill = getattr(table, "_original", table), table.x, table.fill_value
    kind, steps = original._kind, np.diff(plain(x))
    if not len(steps) or np.any(steps <= 0) or is_active(x) or np.iscomplexobj(table.y):
        return None
    if any(map(is_active, fill if isinstance(fill, tuple) else [fill])):
        return None
    x, y = np.asarray(x, float), np.moveaxis(table.y, original.axis, 0) + np.float64(0.0)
    reach = _EVERYWHERE if isinstance(fill, str) else x[[0, -1]]
    if kind == "linear":
        slopes = np.diff(y, axis=0) / np.reshape(steps, (-1,) + (1,) * (np.ndim(y) - 1))
        return Curve(original, x[:-1], np.stack([y[:-1], slopes]), reach, False)
    if kind == "previous":
        return Curve(original, x, y[None], (x[0], reach[1]), False)
    if kind == "spline" and original._spline.k > 1 and table is original and np.ndim(y) == 1:
        spline = original._spline
        flat = interpolate.BSpline(spline.t, np.ravel(spline.c), spline.k)
        return _through(flat, original, spline.t, spline.k, reach)
    return None
