"""Splines of two variables: SciPy's own values, with derivatives in the point and in the values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BivariateSpline, RectBivariateSpline

from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.interpolate import KNOTS, Coefficients
from tapec_runtime.samples import POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked


class Product(NamedTuple):
    """A product of B-splines, one along each of the first axes of the coefficients `c`."""

    knots: Sequence[np.ndarray]
    degrees: Sequence[int]
    c: Any

    @staticmethod
    def through(grid: Sequence[Any], values: Any, degrees: Sequence[int], knots: Any) -> Product:
        found: list[Any] = []
        for axis, (x, k, t) in enumerate(zip(grid, degrees, knots, strict=True)):
            if isinstance(x, Traced):
                raise NoRuleError("A spline has no derivative in its knots.", "np.interp has.")
            t, c, _ = Coefficients.through(np.array(x, float), np.moveaxis(values, axis, 0), k, t)
            values, found = np.moveaxis(c, 0, axis), [*found, t]
        return Product(found, degrees, np.copy(values))

    def at(self, point: Sequence[Any], orders: Sequence[int]) -> Any:
        """Return the values at coordinates that broadcast together, and then any further axes."""
        reached = []
        for x, t, k, nu in zip(point, self.knots, self.degrees, orders, strict=True):
            places, weights = Coefficients(t, None, k).basis(x, nu, True)
            reached.append([(places[..., j], weights[..., j]) for j in range(k + 1)])
        trailing = (..., *[None] * (np.ndim(self.c) - len(point)))
        total: Any = 0.0
        for corner in itertools.product(*reached):
            weight: Any = math.prod(each for _, each in corner)
            total = total + self.c[tuple(place for place, _ in corner)] * weight[trailing]
        return total


class Surface(Proxy, of=[RectBivariateSpline]):
    """Stands for a spline through values that carry a derivative."""

    degrees, get_knots = described("degrees"), described("get_knots")

    def __init__(self, original: Any, product: Product) -> None:
        self._original, self._product = original, product

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        x, y = as_reals(x), as_reals(y)
        value = BivariateSpline.__call__(self._original, peeked(x), peeked(y), dx, dy, grid)
        x, y = (np.ravel(x)[:, None], np.ravel(y)) if grid else (x, y)
        # Beyond its edges the spline is held constant.
        point = [
            np.where(peeked(v) < t[0], t[0], np.where(peeked(v) > t[-1], t[-1], v))
            for v, t in zip((x, y), self._product.knots, strict=True)
        ]
        return valued(value, self._product.at(point, (dx, dy))) if value.size else value

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)


def _sampled(z: Any, x: Any) -> Any:
    return RectBivariateSpline(KNOTS, KNOTS[:4], z, ky=2).ev(x[0], x, dy=1)


@composite(RectBivariateSpline, needs_tape=True, samples=[via(_sampled, REAL(5, 4), POSITIVE(2))])
def _rect_bivariate_spline(
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = None,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    **options: Any,
) -> Any:
    grid, z = [np.ravel(as_array(each)) for each in (x, y)], as_reals(z)
    bbox = [None] * 4 if bbox is None else bbox
    original = RectBivariateSpline(*peeked((*grid, z)), bbox, kx, ky, s, **options)
    if s:
        raise NoRuleError("A smoothing spline has no derivative in its values.", "Use s=0.")
    return Surface(original, Product.through(grid, z, (kx, ky), original.get_knots()))


_SURFACE = RectBivariateSpline(KNOTS, KNOTS, np.sin(np.outer(KNOTS, KNOTS)))


def _as_surface(spline: Any) -> Surface:
    if not isinstance(spline, BivariateSpline):
        raise NoRuleError(f"{type(spline).__name__} has no derivative.")
    *knots, c = map(np.copy, spline.tck[:3])
    shape = [len(t) - k - 1 for t, k in zip(knots, spline.degrees, strict=True)]
    return Surface(spline, Product(knots, spline.degrees, c[: math.prod(shape)].reshape(shape)))


@composite(
    BivariateSpline.__call__,
    needs_tape=True,
    samples=[via(lambda x: _SURFACE(x, [1, 2]), POSITIVE())],
)
def _call(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    return _as_surface(self)(x, y, dx, dy, grid)


@composite(
    BivariateSpline.ev, needs_tape=True, samples=[via(_SURFACE.ev, POSITIVE(2), POSITIVE(2))]
)
def _ev(self: Any, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
    return _as_surface(self).ev(xi, yi, dx, dy)
