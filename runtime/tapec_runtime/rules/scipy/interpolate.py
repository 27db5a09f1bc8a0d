"""Rules for the splines of `scipy.interpolate`, in the point and in the values but not the knots.

An interpolating spline is linear in its values, so its derivatives are those of a constant spline
through the identity matrix, times those values. Its own value is SciPy's.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BPoly, BSpline, PPoly

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced, primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.samples import POSITIVE, REAL, case, via
from tapec_runtime.tape.access import peeked

KNOTS = np.array([0.0, 0.7, 1.2, 2.0, 3.0])
_BASIS = interpolate.CubicSpline(KNOTS, np.eye(5))


@primitive
def spline_value(spline: Any, x: Any, nu: int) -> Any:
    """Evaluate a spline that never changes. The result's first axes are those of `x`."""
    if isinstance(spline, BSpline) and nu > spline.k:  # Older SciPy overruns a buffer here.
        return np.where(np.isnan(spline(x)), np.nan, 0.0)
    return spline(x, nu)


@adjoint(spline_value, "x", samples=[case(_BASIS, POSITIVE(2), 1)])
def _spline_value(g: Any, ans: Any, spline: Any, x: Any, nu: int) -> Any:
    others = tuple(range(np.ndim(x), np.ndim(ans)))
    slopes = spline_value(spline, x, nu + 1)
    return kernels.absorb(np.sum(g * slopes, axis=others), np.any(g != 0, axis=others))


@primitive
def spline_integral(spline: Any, a: Any, b: Any) -> Any:
    return spline.integrate(float(a), float(b))


@adjoint(spline_integral, "a", "b", samples=[case(_BASIS, POSITIVE(), POSITIVE())])
def _spline_integral(g: Any, ans: Any, spline: Any, a: Any, b: Any) -> Any:
    low, high = spline_value(spline, a, 0), spline_value(spline, b, 0)
    # Where it is not extrapolated, a spline is NaN, and adds nothing to an integral.
    low, high = np.where(np.isnan(low), 0.0, low), np.where(np.isnan(high), 0.0, high)
    return -np.sum(g * low), np.sum(g * high)


# The latest copy of each living array, by its `id`.
_copies: dict[int, np.ndarray] = {}


def _kept(array: np.ndarray) -> np.ndarray:
    """Return a copy for the backward sweep, which calls share until the user changes the array."""
    earlier = _copies.get(id(array))
    if earlier is None:
        weakref.finalize(array, _copies.pop, id(array), None)
    if earlier is None or not np.array_equal(earlier, array):
        earlier = _copies[id(array)] = array.copy()
    return earlier


def _field(spline: Any, name: str) -> Any:
    """Read past the properties of recent SciPy, which convert what they return."""
    spline = getattr(spline, "_delegate_to", spline)
    return getattr(spline, f"_{name}" if hasattr(spline, f"_{name}") else name)


def _parts(spline: Any) -> tuple[Any, Any]:
    return _field(spline, "t" if isinstance(spline, BSpline) else "x"), _field(spline, "c")


def unchanging(spline: Any, extrapolate: Any = None) -> Any:
    """Return the spline as it is now, in SciPy's own class and along the first axis."""
    knots, c = (_kept(part) for part in peeked(_parts(spline)))
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    if isinstance(spline, BSpline):
        return BSpline.construct_fast(knots, c, spline.k, extrapolate)
    return (BPoly if isinstance(spline, BPoly) else PPoly).construct_fast(c, knots, extrapolate)


def along(found: Any, rank: int, axis: int) -> Any:
    """Move the first `rank` axes, which are those of the points, to where SciPy puts them."""
    places = tuple(range(rank))
    return np.moveaxis(found, places, tuple(axis + k for k in places)) if axis else found


def _in_coefficients(spline: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    """Return a formula for a spline whose coefficients carry a derivative."""
    knots, c = _parts(spline)
    if isinstance(spline, BSpline):
        basis = BSpline(np.copy(_knots(knots)), np.eye(len(c)), spline.k, extrapolate)
        return np.tensordot(spline_value(basis, x, nu), c, 1)
    if not isinstance(spline, PPoly):
        raise NoRuleError(f"A {type(spline).__name__} has no derivative in its coefficients.")
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    way = 1 if knots[-1] >= knots[0] else -1
    piece = np.clip(np.searchsorted(way * knots, way * x, "right") - 1, 0, len(knots) - 2)
    trailing = (..., *[None] * (np.ndim(c) - 2))
    offset, found = np.asarray(x - knots[piece])[trailing], np.zeros_like(c[0][piece])
    for power in range(len(c) - 1, nu - 1, -1):
        found = found * offset + math.perm(power, nu) * c[-1 - power][piece]
    if not extrapolate:
        outside = (way * x < way * knots[0]) | (way * x > way * knots[-1])
        found = np.where(np.asarray(outside)[trailing], np.nan, found)
    return found


def _register_call(example: Any) -> None:
    @composite(type(example).__call__, samples=[via(lambda x: example(x), POSITIVE(2))])
    def call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        x, spline = as_reals(x), unchanging(self, extrapolate)
        # SciPy's own Python builds some splines, so theirs may hold what carries a derivative.
        if any(isinstance(part, Traced) for part in _parts(self)):
            found = valued(spline(peeked(x), nu), _in_coefficients(self, x, nu, spline.extrapolate))
        else:
            found = spline_value(spline, x, nu)
        return along(found, np.ndim(x), self.axis)


_register_call(interpolate.PchipInterpolator(KNOTS, np.sin(KNOTS)))
_register_call(interpolate.make_interp_spline(KNOTS, np.sin(KNOTS)))


def _from_fitpack(value: Any, tck: Any, x: Any, nu: int, ext: Any) -> Any:
    """Give FITPACK's `value` its derivatives, where `ext` says what lies beyond the knots."""
    knots, c, k = tck
    spline, ends = BSpline.construct_fast(_kept(knots), _kept(c), k), knots[[k, -k - 1]]
    # With this option SciPy holds the value constant, but may extrapolate a derivative.
    if ext in (3, "const") and not (nu and _is_same(value, interpolate.splev(peeked(x), tck, nu))):
        x = np.clip(x, *ends)
    found = spline_value(spline, x, nu)
    if ext in (1, "zeros"):
        found = np.where((x < ends[0]) | (x > ends[1]), 0.0, found)
    return valued(value, found)


def _is_same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=True)


_SMOOTHED = interpolate.UnivariateSpline(KNOTS, np.sin(KNOTS), k=4)


@composite(
    interpolate.UnivariateSpline.__call__, samples=[via(lambda x: _SMOOTHED(x), POSITIVE(2))]
)
def _smoothing_call(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    x = as_reals(x)
    value = interpolate.UnivariateSpline.__call__(self, peeked(x), nu, ext)
    # The object has no public record of its degree.
    return _from_fitpack(value, self._eval_args, x, nu, self.ext if ext is None else ext)


_TCK = interpolate.splrep(KNOTS, np.sin(KNOTS), k=4)


@composite(
    interpolate.splev,
    needs_tape=True,
    samples=[via(lambda x: interpolate.splev(x, _TCK), POSITIVE(2))],
)
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    is_tuple = isinstance(tck, (tuple, list))
    if not is_tuple or any(isinstance(part, (Traced, list)) for part in tck) or np.ndim(tck[1]) > 1:
        raise NoRuleError("splev has a derivative in the point, for one spline from splrep.")
    x, tck = as_reals(x), (np.asarray(tck[0], float), np.asarray(tck[1], float), tck[2])
    return _from_fitpack(interpolate.splev(peeked(x), tck, der, ext), tck, x, der, ext)


class Spline(Proxy, of=[PPoly, BSpline]):
    """Stands for a spline through values that carry a derivative."""

    _SETTINGS = ("extrapolate",)
    axis, extrapolate, k = described("axis"), described("extrapolate"), described("k")
    x, t = described("x"), described("t")

    def __init__(self, original: Any, basis: Any, values: Any) -> None:
        """`values` has the knots along its first axis."""
        self._original, self._basis, self._values = original, basis, values

    def _basis_for(self, extrapolate: Any) -> Any:
        return unchanging(self._basis, self.extrapolate if extrapolate is None else extrapolate)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        x = as_reals(x)
        value = self._original(peeked(x), nu, extrapolate)
        found = np.tensordot(spline_value(self._basis_for(extrapolate), x, nu), self._values, 1)
        return valued(value, along(found, np.ndim(x), self.axis))

    def derivative(self, nu: int = 1) -> Spline:
        return Spline(self._original.derivative(nu), self._basis.derivative(nu), self._values)

    def antiderivative(self, nu: int = 1) -> Spline:
        original = self._original.antiderivative(nu)
        return Spline(original, self._basis.antiderivative(nu), self._values)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        value = self._original.integrate(peeked(a), peeked(b), extrapolate)
        weights = spline_integral(self._basis_for(extrapolate), a, b)
        return valued(value, np.tensordot(weights, self._values, 1))


def _knots(x: Any, ends: Any = None) -> Any:
    x = as_array(x)
    if isinstance(x, Traced):
        raise NoRuleError("A spline has no derivative in its knots.", "np.interp has.")
    if not isinstance(ends, str | None) or ends == "periodic":
        raise NoRuleError(
            f"A spline with the end conditions {ends!r} has no derivative.",
            "Those that have are 'not-a-knot', 'natural' and 'clamped'.",
        )
    return x


def _through(original: Any, basis: Any, y: Any) -> Spline:
    values = np.moveaxis(y, original.axis, 0)
    is_shared = np.may_share_memory(original.c, peeked(y))  # As it is for a degree below two.
    return Spline(original, basis, values if is_shared else np.copy(values))


def sampled(make: Any, **options: Any) -> Any:
    return via(
        lambda y, x: make(KNOTS, y, **options)(x),
        REAL(5, 5) if "axis" in options else REAL(5),
        POSITIVE(2),
    )


@composite(
    interpolate.CubicSpline,
    needs_tape=True,
    samples=[
        sampled(interpolate.CubicSpline),
        via(lambda y, b: interpolate.CubicSpline(KNOTS, y).integrate(0.2, b), REAL(5), POSITIVE()),
        sampled(interpolate.CubicSpline, axis=1, bc_type="natural"),
    ],
)
def _cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    x, y = _knots(x, bc_type), as_array(y)
    original = interpolate.CubicSpline(x, peeked(y), axis, bc_type, extrapolate)
    return _through(original, interpolate.CubicSpline(original.x, np.eye(len(x)), 0, bc_type), y)


@composite(
    interpolate.make_interp_spline,
    needs_tape=True,
    samples=[sampled(interpolate.make_interp_spline, k=2)],
)
def _make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    x, y, t = _knots(x, bc_type), as_array(y), _knots(t)
    original = interpolate.make_interp_spline(x, peeked(y), k, t, bc_type, axis, check_finite)
    return _through(original, interpolate.make_interp_spline(x, np.eye(len(x)), k, t, bc_type), y)
