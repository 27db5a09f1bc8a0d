"""`RegularGridInterpolator`: a table of several variables."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.surfaces import Product
from tapec_runtime.samples import REAL, UNIT, via
from tapec_runtime.tape.access import peeked

_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}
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
        method = method or self.method
        if method not in _DEGREES or min([len(axis) for axis in self.grid]) < 2:
            raise NoRuleError(
                f"RegularGridInterpolator has a derivative with the methods {', '.join(_DEGREES)}, "
                "and two points or more along each axis."
            )
        rank, points = len(self.grid), _points(xi, len(self.grid))
        trailing = (..., *[None] * (np.ndim(self.values) - rank))
        point = [points[..., number] for number in range(rank)]
        if method == "linear":
            total = self._linear(point, trailing)
        else:
            degrees, knots = [_DEGREES[method]] * rank, [None] * rank
            spline = Product.through(self.grid, self.values, degrees, knots)
            total = spline.at(point, [0] * rank if nu is None else nu)
        if not self.bounds_error and self.fill_value is not None:
            beyond = [(x < t[0]) | (x > t[-1]) for x, t in zip(point, self.grid, strict=True)]
            total = np.where(np.any(beyond, axis=0)[trailing], as_array(self.fill_value), total)
        return valued(value, total)

    def _linear(self, point: list[Any], trailing: Any) -> Any:
        """Unlike a spline, this has a derivative in the grid too."""
        sides = []
        for x, axis in zip(point, self.grid, strict=True):
            k = np.clip(np.searchsorted(axis, x), 1, len(axis) - 1)
            share = (x - axis[k - 1]) / (axis[k] - axis[k - 1])
            sides.append([(k - 1, 1 - share), (k, share)])
        total: Any = 0.0
        for corner in itertools.product(*sides):
            term = self.values[tuple([place for place, _ in corner])]
            for _, weight in corner:
                term = term * weight[trailing]
            total = total + term
        return total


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
    **options: Any,
) -> Any:
    grid, values = [as_reals(axis) for axis in points], as_array(values)
    original = RegularGridInterpolator(
        peeked(grid), peeked(values), method, bounds_error, peeked(fill_value), **options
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
def _call(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
    return Grid(self, self.grid, self.values, self.fill_value)(xi, method, nu=nu)
