"""Tables of several variables: a linear `RegularGridInterpolator`, and constant spline surfaces."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline, RegularGridInterpolator

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.samples import REAL, UNIT, case, via
from tapec_runtime.tape.access import peeked

_AXES = np.array([-0.5, 0.03, 1.5]), np.array([2.0, -1.0])
_EXAMPLE = RegularGridInterpolator(_AXES, np.sin(np.arange(6.0)).reshape(3, 2))


class Grid(Proxy, of=[RegularGridInterpolator]):
    """Stands for an interpolator whose values, grid or fill value carry a derivative."""

    _SETTINGS = ("method", "bounds_error", "fill_value")
    method, bounds_error = described("method"), described("bounds_error")

    def __init__(self, original: Any, grid: Any, values: Any, fill_value: Any) -> None:
        self._original = original
        vars(self).update(grid=grid, values=values, fill_value=fill_value)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        options = {} if nu is None else {"nu": nu}
        value = RegularGridInterpolator.__call__(self._original, peeked(xi), method, **options)
        if (method or self.method) != "linear" or min([len(axis) for axis in self.grid]) < 2:
            raise NoRuleError(
                "RegularGridInterpolator has a derivative with the method 'linear', "
                "and two points or more along each axis."
            )
        rank, points = len(self.grid), _points(xi, len(self.grid))
        trailing = (..., *[None] * (np.ndim(self.values) - rank))
        outside, sides = np.zeros(np.shape(points)[:-1], bool), []
        for number, axis in enumerate(self.grid):
            x = points[..., number]
            outside = outside | (x < axis[0]) | (x > axis[-1])
            k = np.clip(np.searchsorted(axis, x), 1, len(axis) - 1)
            share = (x - axis[k - 1]) / (axis[k] - axis[k - 1])
            sides.append([(k - 1, 1 - share), (k, share)])
        total: Any = 0.0
        for corner in itertools.product(*sides):
            term = self.values[tuple([place for place, _ in corner])]
            for _, weight in corner:
                term = term * weight[trailing]
            total = total + term
        if not self.bounds_error and self.fill_value is not None:
            total = np.where(outside[trailing], as_array(self.fill_value), total)
        return valued(value, total)


def _points(xi: Any, rank: int) -> Any:
    """Return points with their coordinates along the last axis, as SciPy reads them."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        return np.stack(np.broadcast_arrays(*[as_reals(each) for each in xi]), axis=-1)
    points = as_reals(xi)
    return np.reshape(points, (-1, rank)) if np.ndim(points) < 2 else points


@composite(
    RegularGridInterpolator,
    needs_tape=True,
    samples=[via(lambda v, x: RegularGridInterpolator(_AXES, v)((x, 0.3)), REAL(3, 2, 2), UNIT(3))],
)
def _interpolator(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    grid, values = [as_reals(axis) for axis in points], as_array(values)
    original = RegularGridInterpolator(
        peeked(grid), peeked(values), method, bounds_error, peeked(fill_value)
    )
    for number, axis in enumerate(grid):
        if peeked(axis)[0] > peeked(axis)[-1]:
            grid[number], values = axis[::-1], np.flip(values, number)
    return Grid(original, tuple(grid), values, fill_value)


@composite(
    RegularGridInterpolator.__call__,
    needs_tape=True,
    samples=[via(lambda x: _EXAMPLE(x), UNIT(3, 2)), via(lambda x: _EXAMPLE(x), UNIT(2))],
)
def _call(self: Any, xi: Any, method: str | None = None) -> Any:
    return Grid(self, self.grid, self.values, self.fill_value)(xi, method)


@primitive
def surface_value(spline: Any, x: Any, y: Any, dx: int, dy: int) -> Any:
    return RectBivariateSpline.__call__(spline, x, y, dx, dy, grid=False)


_EDGE = np.linspace(-0.5, 0.5, 6) * 3
_SURFACE = RectBivariateSpline(_EDGE, _EDGE, np.sin(_EDGE[:, None] + _EDGE**2), kx=4, ky=4)


@adjoint(surface_value, "x", "y", samples=[case(_SURFACE, UNIT(2), UNIT(2), 0, 0)])
def _surface_value(g: Any, ans: Any, spline: Any, x: Any, y: Any, dx: int, dy: int) -> Any:
    if dx + 1 >= spline.degrees[0] or dy + 1 >= spline.degrees[1]:
        raise NoRuleError("SciPy gives a surface's derivatives only below its degree.")
    return g * surface_value(spline, x, y, dx + 1, dy), g * surface_value(spline, x, y, dx, dy + 1)


@composite(
    RectBivariateSpline.__call__,
    needs_tape=True,
    samples=[
        via(lambda x, y: _SURFACE(x, y), UNIT(), UNIT()),
        via(lambda x, y: _SURFACE(x, y, grid=False), UNIT(2), REAL()),
    ],
)
def _surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    x, y = as_reals(x), as_reals(y)
    if grid:
        RectBivariateSpline.__call__(self, peeked(x), peeked(y), dx, dy)  # SciPy checks the order.
        x, y = np.ravel(x)[:, None], np.ravel(y)
    # Beyond its knots the surface is constant, which its derivatives do not say.
    across, down = self.get_knots()
    x, y = np.clip(x, across[0], across[-1]), np.clip(y, down[0], down[-1])
    x, y = np.broadcast_arrays(x, y)
    return surface_value(self, x, y, dx, dy)
