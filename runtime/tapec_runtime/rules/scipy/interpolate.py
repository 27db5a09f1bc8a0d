"""Rules for the splines of `scipy.interpolate`, in the point and in the values but not the knots.

An interpolating spline's coefficients solve a banded system in its values, and each point reads
only a few of them. That gives the derivatives, in linear time. The spline's own value is SciPy's.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, sparse
from scipy.interpolate import BPoly, BSpline, PPoly

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced, primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.jacobians import SparseFactors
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


class Coefficients(NamedTuple):
    """A B-spline whose coefficients, along the first axis of `c`, may carry a derivative."""

    t: np.ndarray
    c: Any
    k: int

    @staticmethod
    def through(x: np.ndarray, y: Any, k: int, t: Any = None, ends: Any = None) -> Coefficients:
        """Return the spline that `make_interp_spline` makes."""
        t = interpolate.make_interp_spline(x, np.zeros(len(x)), k, t, ends).t
        if k < 2 and len(t) == len(x) + k + 1:
            return Coefficients(t, y, k)
        blank, order = Coefficients(t, None, k), {"natural": 2, "clamped": 1}.get(ends, 0)
        conditions = [
            blank.basis(x, 0, True),
            *[blank.basis(x[[0, -1]], order, True)] * bool(order),
        ]
        columns, weights = (np.concatenate(each) for each in zip(*conditions, strict=True))
        starts = np.arange(0, weights.size + 1, k + 1)
        matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts)).tocsc()
        padded = np.concatenate([y, np.zeros((len(weights) - len(x), *np.shape(y)[1:]))])
        return Coefficients(t, kernels.solved(padded, [SparseFactors(matrix)], 0), k)

    def basis(self, x: Any, nu: int, extrapolate: Any) -> tuple[np.ndarray, Any]:
        """Return which coefficients each point reads, and their weights, along a last axis.

        Every (k + 1)-th basis function is added up, since a point meets just one of those.
        """
        t, k = self.t, self.k
        count, colours, at = len(t) - k - 1, np.arange(k + 1), np.asarray(peeked(x), float)
        sums = BSpline.construct_fast(t, np.eye(k + 1)[np.arange(count) % (k + 1)], k, extrapolate)
        at = t[k] + (at - t[k]) % (t[count] - t[k]) if extrapolate == "periodic" else at
        first = np.clip(np.searchsorted(t, at, "right") - 1, k, count - 1)[..., None] - k
        return first + (colours - first) % (k + 1), spline_value(sums, x, nu)

    def at(self, x: Any, nu: int, extrapolate: Any) -> Any:
        columns, weights = self.basis(x, nu, extrapolate)
        trailing = (..., *[None] * (np.ndim(self.c) - 1))
        return np.sum(weights[trailing] * self.c[columns], axis=np.ndim(x))

    def derivative(self, nu: int) -> Coefficients:
        t, c, k = self
        trailing = (..., *[None] * (np.ndim(c) - 1))
        if nu > 0 and k:
            slopes = k * np.diff(c, axis=0) / (t[k + 1 : -1] - t[1 : -k - 1])[trailing]
            return Coefficients(t[1:-1], slopes, k - 1).derivative(nu - 1)
        if nu < 0:
            areas = np.cumsum(c * (t[k + 1 :] - t[: -k - 1])[trailing], axis=0) / (k + 1)
            areas = np.concatenate([np.zeros_like(c[:1]), areas])
            return Coefficients(np.r_[t[0], t, t[-1]], areas, k + 1).derivative(nu + 1)
        return Coefficients(t, 0 * c, k) if nu else self


def _in_coefficients(spline: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    """Return a formula for a spline whose coefficients carry a derivative."""
    knots, c = _parts(spline)
    if isinstance(spline, BSpline):
        return Coefficients(np.copy(_knots(knots)), c, spline.k).at(x, nu, extrapolate)
    if not isinstance(spline, PPoly):
        raise NoRuleError(f"A {type(spline).__name__} has no derivative in its coefficients.")
    return piecewise_value(knots, c, x, nu, extrapolate)


def piecewise_value(knots: Any, c: Any, x: Any, nu: int, extrapolate: Any) -> Any:
    """Return a formula for a `PPoly`, with the axes of `x` first."""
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

    def __init__(self, original: Any, coefficients: Coefficients) -> None:
        self._original, self._coefficients = original, coefficients

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        x = as_reals(x)
        value = self._original(peeked(x), nu, extrapolate)
        found = self._coefficients.at(
            x, nu, self.extrapolate if extrapolate is None else extrapolate
        )
        return valued(value, along(found, np.ndim(x), self.axis))

    def derivative(self, nu: int = 1) -> Spline:
        return Spline(self._original.derivative(nu), self._coefficients.derivative(nu))

    def antiderivative(self, nu: int = 1) -> Spline:
        return Spline(self._original.antiderivative(nu), self._coefficients.derivative(-nu))

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        value = self._original.integrate(peeked(a), peeked(b), extrapolate)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        (t, _, k), area = self._coefficients, self._coefficients.derivative(-1)
        low, high, ends, periods = t[k], t[-k - 1], kernels.array([a, b], float), 0.0
        if extrapolate == "periodic":
            turns = np.floor((peeked(ends) - low) / (high - low))
            ends, whole = ends - turns * (high - low), area.at(t[[k, -k - 1]], 0, True)
            periods = (turns[1] - turns[0]) * (whole[1] - whole[0])
        elif not extrapolate:
            ends = np.clip(ends, low, high)
        areas = area.at(ends, 0, True)
        return valued(value, areas[1] - areas[0] + periods)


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


def _through(original: Any, x: Any, y: Any, *settings: Any) -> Spline:
    values = np.moveaxis(y, original.axis, 0)
    is_shared = np.may_share_memory(original.c, peeked(y))  # As it is for a degree below two.
    values = values if is_shared else np.copy(values)
    return Spline(original, Coefficients.through(np.array(x, float), values, *settings))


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
    degree = min(len(x) - 1, 3) if bc_type == "not-a-knot" else 3
    return _through(original, x, y, degree, None, None if bc_type == "not-a-knot" else bc_type)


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
    return _through(original, x, y, k, t, bc_type)
