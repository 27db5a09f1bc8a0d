"""Rules for the splines of `scipy.interpolate`, in the point and in the values but not the knots.

An interpolating spline is linear in its values, so it is a constant spline through the identity
matrix, times those values.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced, primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import POSITIVE, REAL, case, via

_KNOTS = np.array([0.0, 0.7, 1.2, 2.0, 3.0])
_DEGREES = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3}


@primitive
def spline_value(spline: Any, x: Any, nu: int) -> Any:
    return spline(x, nu)


@adjoint(
    spline_value, "x", samples=[case(interpolate.CubicSpline(_KNOTS, np.eye(5)), POSITIVE(2), 1)]
)
def _spline_value(g: Any, ans: Any, spline: Any, x: Any, nu: int) -> Any:
    first = spline.axis if np.ndim(ans) > np.ndim(x) else 0
    others = (*range(first), *range(first + np.ndim(x), np.ndim(ans)))
    slopes = spline_value(spline, x, nu + 1)
    return kernels.absorb(np.sum(g * slopes, axis=others), np.any(g != 0, axis=others))


def _field(spline: Any, name: str) -> Any:
    """Read past the properties of recent SciPy, which convert what they return."""
    spline = getattr(spline, "_delegate_to", spline)
    return getattr(spline, f"_{name}" if hasattr(spline, f"_{name}") else name, None)


def _piecewise_polynomial(spline: Any, fields: dict[str, Any], x: Any, nu: int) -> Any:
    if isinstance(spline, interpolate.BSpline) and spline.axis == 0:
        knots, c = _knots(fields["t"]), fields["c"]
        basis = interpolate.BSpline(knots, np.eye(len(c)), spline.k, spline.extrapolate)
        return Spline(basis, c, 0)(x, nu)
    if not isinstance(spline, interpolate.PPoly) or spline.extrapolate == "periodic" or nu < 0:
        raise NoRuleError(f"This {type(spline).__name__} has no derivative in its coefficients.")
    knots, c, axis = fields["x"], fields["c"], spline.axis
    way = 1 if knots[-1] >= knots[0] else -1
    piece = np.clip(np.searchsorted(way * knots, way * x, "right") - 1, 0, len(knots) - 2)
    trailing = (..., *[None] * (np.ndim(c) - 2))
    offset, found = as_array(x - knots[piece])[trailing], np.zeros_like(c[0][piece])
    for power in range(len(c) - 1, nu - 1, -1):
        found = found * offset + math.perm(power, nu) * c[-1 - power][piece]
    if not spline.extrapolate:
        outside = (way * x < way * knots[0]) | (way * x > way * knots[-1])
        found = np.where(as_array(outside)[trailing], np.nan, found)
    places = tuple(range(np.ndim(x)))
    return np.moveaxis(found, places, tuple(axis + k for k in places)) if axis else found


def _register_call(example: Any) -> None:
    @composite(type(example).__call__, samples=[via(lambda x: example(x), POSITIVE(2))])
    def call(self: Any, x: Any, nu: int = 0) -> Any:
        # SciPy's own Python builds some splines, so theirs may hold what carries a derivative.
        fields = {name: _field(self, name) for name in ("x", "t", "c")}
        if any(isinstance(field, Traced) for field in fields.values()):
            return _piecewise_polynomial(self, fields, as_array(x), nu)
        return spline_value(self, as_array(x), nu)


_register_call(interpolate.PchipInterpolator(_KNOTS, np.sin(_KNOTS)))
_register_call(interpolate.make_interp_spline(_KNOTS, np.sin(_KNOTS)))


_SMOOTHED = interpolate.UnivariateSpline(_KNOTS, np.sin(_KNOTS), k=4)


@composite(
    interpolate.UnivariateSpline.__call__, samples=[via(lambda x: _SMOOTHED(x), POSITIVE(2))]
)
def _smoothing_call(self: Any, x: Any, nu: int = 0) -> Any:
    x = as_array(x)
    if self.ext == 3:  # Beyond its knots the spline is constant, which its derivatives do not say.
        x = np.clip(x, self.get_knots()[0], self.get_knots()[-1])
    return spline_value(self, x, nu)


_TCK = interpolate.splrep(_KNOTS, np.sin(_KNOTS), k=4)


@composite(
    interpolate.splev,
    needs_tape=True,
    samples=[via(lambda x: interpolate.splev(x, _TCK), POSITIVE(2))],
)
def _splev(x: Any, tck: Any, der: int = 0) -> Any:
    is_tuple = isinstance(tck, (tuple, list))
    if not is_tuple or any(isinstance(part, (Traced, list)) for part in tck):
        raise NoRuleError("splev has a derivative in the point, for one spline from splrep.")
    return spline_value(interpolate.BSpline(*tck), as_array(x), der)


class Spline(Substitute):
    """Stands for a spline through values that carry a derivative."""

    def __init__(self, basis: Any, values: Any, axis: int) -> None:
        self._basis, self._values, self._axis = basis, values, axis % np.ndim(values)

    def __call__(self, x: Any, nu: int = 0) -> Any:
        x, axis = as_array(x), self._axis
        found = np.tensordot(spline_value(self._basis, x, nu), self._values, (-1, axis))
        places = tuple(range(np.ndim(x)))
        return found if axis == 0 else np.moveaxis(found, places, tuple(axis + k for k in places))

    def derivative(self, nu: int = 1) -> Spline:
        return Spline(self._basis.derivative(nu), self._values, self._axis)

    def antiderivative(self, nu: int = 1) -> Spline:
        return Spline(self._basis.antiderivative(nu), self._values, self._axis)

    def integrate(self, a: Any, b: Any) -> Any:
        primitive = self.antiderivative()
        return primitive(b) - primitive(a)


def _knots(x: Any, ends: Any = None) -> Any:
    x = as_array(x)
    if isinstance(x, Traced):
        raise NoRuleError("A spline has no derivative in its knots.", "np.interp has.")
    if ends not in (None, "not-a-knot", "natural", "clamped"):
        raise NoRuleError(
            f"A spline with the end conditions {ends!r} has no derivative.",
            "Those that have are 'not-a-knot', 'natural' and 'clamped'.",
        )
    return x


def _sampled(make: Any, **options: Any) -> Any:
    return via(
        lambda y, x: make(_KNOTS, y, **options)(x),
        REAL(5, 5) if "axis" in options else REAL(5),
        POSITIVE(2),
    )


@composite(
    interpolate.CubicSpline,
    needs_tape=True,
    samples=[
        _sampled(interpolate.CubicSpline),
        via(lambda y, b: interpolate.CubicSpline(_KNOTS, y).integrate(0.2, b), REAL(5), POSITIVE()),
        _sampled(interpolate.CubicSpline, axis=1, bc_type="natural"),
    ],
)
def _cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    basis = interpolate.CubicSpline(_knots(x, bc_type), np.eye(len(x)), 0, bc_type, extrapolate)
    return Spline(basis, np.copy(as_array(y)), axis)


@composite(
    interpolate.make_interp_spline,
    needs_tape=True,
    samples=[_sampled(interpolate.make_interp_spline, k=2)],
)
def _make_interp_spline(x: Any, y: Any, k: int = 3, *, bc_type: Any = None, axis: int = 0) -> Any:
    basis = interpolate.make_interp_spline(_knots(x, bc_type), np.eye(len(x)), k, bc_type=bc_type)
    return Spline(basis, np.copy(as_array(y)), axis)


class Table(Substitute):
    """Stands for an `interp1d` whose values carry a derivative."""

    def __init__(self, x: Any, y: Any, kind: Any, bounds_error: Any, fill_value: Any) -> None:
        if np.ndim(y) != 1 or kind not in (*_DEGREES, 1, 2, 3):
            raise NoRuleError(
                "interp1d has a derivative for a vector of values, "
                "and the kinds 'linear', 'quadratic' and 'cubic'."
            )
        order = np.argsort(x, kind="stable")
        self.x, self.y, self.fill_value = x[order], y[order], fill_value
        self._degree = _DEGREES.get(kind, kind)
        self.bounds_error = (
            not isinstance(fill_value, str) if bounds_error is None else bounds_error
        )

    def __call__(self, x: Any) -> Any:
        x, knots, y, fill = as_array(x), self.x, self.y, self.fill_value
        below, above = x < knots[0], x > knots[-1]
        if self.bounds_error and np.any(below | above):
            raise ValueError("A value in x_new is outside the interpolation range.")
        if self._degree == 1:
            k = np.clip(np.searchsorted(knots, x), 1, len(knots) - 1)
            found = y[k - 1] + (x - knots[k - 1]) * (y[k] - y[k - 1]) / (knots[k] - knots[k - 1])
        else:
            found = _make_interp_spline(knots, y, self._degree)(x)
        if isinstance(fill, str):
            return found
        low, high = fill if isinstance(fill, tuple) else (fill, fill)
        return np.where(below, low, np.where(above, high, found))


@composite(
    interpolate.interp1d,
    needs_tape=True,
    samples=[_sampled(interpolate.interp1d), _sampled(interpolate.interp1d, kind="cubic")],
)
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    *,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Any:
    return Table(as_array(x), as_array(y), kind, bounds_error, fill_value)


_TABLE = interpolate.interp1d(_KNOTS[:4], np.sin(_KNOTS[:4]), fill_value="extrapolate")


@composite(interpolate.interp1d.__call__, samples=[via(lambda x: _TABLE(x), REAL(4))])
def _interp1d_call(self: Any, x: Any) -> Any:
    if type(self) is not interpolate.interp1d:
        raise NoRuleError(f"{type(self).__name__} has no derivative.")
    # The object has no public record of its kind.
    kind = self._spline.k if self._kind == "spline" else self._kind
    return Table(self.x, self.y, kind, self.bounds_error, self.fill_value)(x)
