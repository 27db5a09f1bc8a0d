"""Rules for the arithmetic operators, powers, remainders and the parts of a complex number."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint, composite, elementwise, linear, overload
from tapec_runtime.rules.operands import as_array, as_complex_as, as_floats
from tapec_runtime.samples import ANY, POSITIVE, REAL, RIGHT_HALF, case, over, via
from tapec_runtime.singular.events import (
    EDGE_AT_ZERO,
    KINK_AT_ZERO,
    POLE_AT_ZERO,
    SIGN,
    TIE_AT_ZERO,
    pole,
)
from tapec_runtime.traits import Trait
from tapec_runtime.widening import as_precise_as


def nonzero(x: Any) -> Any:
    """Return `x` with ones for its zeros, as a divisor where the dividend is zero too."""
    return x + (x == 0)


elementwise(np.positive, lambda g, ans, x: g, also=[operator.pos], samples=over(ANY))
elementwise(
    np.negative,
    lambda g, ans, x: -g,
    also=[operator.neg],
    traits=Trait.SHIFTS_ZERO,
    samples=over(ANY),
)
elementwise(
    np.add,
    lambda g, ans, x, y: g,
    lambda g, ans, x, y: g,
    also=[operator.add],
    samples=over(ANY, ANY),
)
elementwise(
    np.subtract,
    lambda g, ans, x, y: g,
    lambda g, ans, x, y: -g,
    also=[operator.sub],
    traits=Trait.SHIFTS_ZERO,
    samples=over(ANY, ANY),
)
elementwise(
    np.multiply,
    lambda g, ans, x, y: g * y,
    lambda g, ans, x, y: g * x,
    also=[operator.mul],
    samples=(*over(ANY, ANY), case(ANY(3), REAL(3)), case(ANY(3), 2j)),
)
elementwise(
    np.divide,
    lambda g, ans, x, y: g / y,
    lambda g, ans, x, y: -(g / y) * ans,
    also=[operator.truediv],
    singularity=pole(lambda ans, x, y: y == 0, deciding=slice(1, 2)),
    samples=over(ANY, RIGHT_HALF),
)
elementwise(
    np.reciprocal,
    lambda g, ans, x: -g * ans * ans,
    singularity=POLE_AT_ZERO,
    samples=over(RIGHT_HALF),
)

# Powers and roots.


def _one_where(is_zero: Any, x: Any) -> Any:
    # Adding to a complex number would lose the sign of zero that picks a side of the cut.
    return np.where(is_zero, np.ones_like(x), x) if np.iscomplexobj(x) else x + is_zero


def _power_base(g: Any, ans: Any, x: Any, y: Any) -> Any:
    if isinstance(y, int) and y == 2:
        return g * 2 * x
    x, y = as_complex_as(x, ans), as_precise_as(y, ans)
    if np.ndim(y) == 0 and y != 0:
        return g * y * x ** (y - 1)
    # x ** 0 is constant even at zero, where the formula gives 0 * inf.
    return g * y * _one_where((x == 0) & (y == 0), x) ** (y - 1.0)


def _power_exponent(g: Any, ans: Any, x: Any, y: Any) -> Any:
    x = as_precise_as(x, ans)
    if isinstance(x, int):  # NumPy has no logarithm for one beyond 64 bits.
        x = float(x)
    x = as_floats(as_complex_as(x, ans))
    return g * ans * np.log(_one_where(x == 0, x))


def _is_zero_base(ans: Any, x: Any, y: Any) -> Any:
    return False if isinstance(y, int) and y >= 0 else (x == 0) & (y != np.floor(np.abs(y)))


_ZERO_BASE = pole(_is_zero_base, has_value=True, deciding=slice(1))
_POWERS = (*over(RIGHT_HALF, ANY), case(ANY(3), 2), case(ANY(), 3), case(2, ANY(3)))
elementwise(
    np.power,
    _power_base,
    _power_exponent,
    also=[operator.pow, pow, math.pow],
    overflows=True,
    singularity=_ZERO_BASE,
    samples=(*_POWERS, case(ANY(), np.arange(4)), case(POSITIVE(3), -0.5)),
)
elementwise(
    np.float_power,
    _power_base,
    _power_exponent,
    overflows=True,
    singularity=_ZERO_BASE,
    samples=_POWERS,
)
elementwise(np.square, lambda g, ans, x: g * 2 * x, samples=over(ANY))
elementwise(
    np.sqrt,
    lambda g, ans, x: g / (2 * ans),
    also=[math.sqrt, cmath.sqrt],
    singularity=EDGE_AT_ZERO,
    samples=over(RIGHT_HALF),
)
elementwise(
    np.cbrt,
    lambda g, ans, x: g / (3 * ans * ans),
    also=[math.cbrt],
    singularity=EDGE_AT_ZERO,
    samples=over(REAL),
)

_HYPOT = (
    lambda g, ans, x, y: g * (x / nonzero(ans)),
    lambda g, ans, x, y: g * (y / nonzero(ans)),
)
elementwise(np.hypot, *_HYPOT, singularity=KINK_AT_ZERO, samples=over(REAL, REAL))
elementwise(math.hypot, *_HYPOT, singularity=KINK_AT_ZERO, samples=[case(REAL(), REAL())])


@overload(math.hypot, samples=[case(REAL()), case(REAL(), REAL(), REAL())])
def _length(*coordinates: Any) -> Any:
    length = 0.0
    for coordinate in coordinates:
        length = np.hypot(length, kernels.cast(coordinate, np.float64))
    return kernels.item(length)


@composite(math.dist, samples=[case((REAL(), REAL()), [REAL(), 1.0]), case(REAL(3), REAL(3))])
def _distance(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    p, q = kernels.cast(as_array(p), np.float64), kernels.cast(as_array(q), np.float64)
    return kernels.item(np.hypot.reduce(p - q))


# Remainders and binary exponents.

elementwise(
    np.remainder,
    lambda g, ans, x, y: g,
    lambda g, ans, x, y: -g * (x // y),
    also=[operator.mod],
    samples=over(REAL, POSITIVE),
)
for _remainder, _spellings in ((np.fmod, [math.fmod]), (math.remainder, [])):
    elementwise(
        _remainder,
        lambda g, ans, x, y: g,
        lambda g, ans, x, y: g * np.rint((ans - x) / y),
        also=_spellings,
        samples=over(REAL, POSITIVE) if _spellings else [case(POSITIVE(), REAL())],
    )
elementwise(
    np.ldexp,
    lambda g, ans, x, n: np.ldexp(g, n),
    None,
    also=[math.ldexp],
    overflows=True,
    samples=[case(REAL(), 3), case(REAL(2, 1), np.arange(-1, 2))],
)


@composite(np.divmod, samples=over(REAL, POSITIVE))
def _ufunc_divmod(x: Any, y: Any, /) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)


@composite(divmod, samples=over(REAL, POSITIVE))
def _divmod(x: Any, y: Any, /) -> Any:
    x, y = as_array(x), as_array(y)
    return x // y, x % y


@adjoint(np.modf, also=[math.modf], samples=over(REAL))
def _modf(g: Any, ans: Any, x: Any, /) -> Any:
    return np.zeros_like(x) if g[0] is None else g[0]


@adjoint(np.frexp, also=[math.frexp], samples=over(REAL))
def _frexp(g: Any, ans: Any, x: Any, /) -> Any:
    return np.zeros_like(x) if g[0] is None else np.ldexp(g[0], -ans[1])


# Functions that are not holomorphic. The cotangent of x + iy is dL/dx - i dL/dy.


def _abs(g: Any, ans: Any, x: Any) -> Any:
    return g * np.conj(x / nonzero(ans)) if np.iscomplexobj(x) else g * np.sign(x)


def _abs_tangent(t: Any, ans: Any, x: Any) -> Any:
    return np.real(_abs(t, ans, x)) if np.iscomplexobj(x) else t * np.sign(x)


def _phase(g: Any, ans: Any, z: Any) -> Any:
    return -1j * g * (z != 0) / nonzero(z)


def _sign(g: Any, ans: Any, x: Any) -> Any:
    return _phase(-np.imag(g * ans), ans, x) if np.iscomplexobj(x) else np.zeros_like(g)


def _phase_tangent(t: Any, ans: Any, z: Any) -> Any:
    return np.real(_phase(t, ans, z))


def _sign_tangent(t: Any, ans: Any, x: Any) -> Any:
    return 1j * ans * _phase_tangent(t, ans, x) if np.iscomplexobj(x) else np.zeros_like(t)


elementwise(
    np.absolute,
    _abs,
    tangents=(_abs_tangent,),
    also=[abs, operator.abs],
    singularity=KINK_AT_ZERO,
    samples=over(ANY),
)
elementwise(
    np.fabs,
    lambda g, ans, x: g * np.sign(x),
    also=[math.fabs],
    singularity=KINK_AT_ZERO,
    samples=over(REAL),
)
elementwise(np.sign, _sign, tangents=(_sign_tangent,), singularity=SIGN, samples=over(ANY))
elementwise(np.conjugate, lambda g, ans, x: np.conj(g), samples=over(ANY))
elementwise(
    np.angle,
    _phase,
    tangents=(_phase_tangent,),
    also=[cmath.phase],
    singularity=TIE_AT_ZERO,
    samples=over(ANY),
)


@overload(np.angle, samples=[case(ANY(3), deg=True)])
def _angle(z: Any, deg: bool = False) -> Any:
    radians = np.angle(as_array(z))
    return np.degrees(radians) if deg else radians


@composite(np.ndarray.conj, method="conjugate", samples=[ANY(3), via(lambda z: z.conj(), ANY(2))])
def _conjugate(a: Any, /) -> Any:
    if not np.iscomplexobj(a):
        return a
    return np.conj(a) if isinstance(a, (np.ndarray, np.generic)) else kernels.item(np.conj(a))


@linear(
    np.real,
    "val",
    method="real",
    view="always",
    traits=Trait.SAME_SHAPE | Trait.LANEWISE | Trait.REPLAYS,
    samples=over(ANY),
)
def _real(g: Any, val: Any) -> Any:
    return g + 0j if np.iscomplexobj(val) else g


@linear(
    np.imag,
    "val",
    method="imag",
    view="maybe",
    traits=Trait.SAME_SHAPE | Trait.LANEWISE,
    samples=over(ANY),
)
def _imag(g: Any, val: Any) -> Any:
    return -1j * g


@composite(complex, samples=[ANY(), case(REAL(), REAL())])
def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    z = kernels.cast(real, np.complex128)
    return kernels.item(z if imag is None else z + 1j * imag)


@composite(cmath.polar, samples=[ANY()])
def _polar(z: Any, /) -> Any:
    z = kernels.cast(z, np.complex128)
    return kernels.item(np.abs(z)), kernels.item(np.angle(z))


@composite(cmath.rect, samples=[case(REAL(), REAL())])
def _rect(r: Any, phi: Any, /) -> Any:
    if np.isinf(phi) and r != 0 and not np.isnan(r):
        raise ValueError("math domain error")
    return kernels.item(kernels.cast(r, np.float64) * np.exp(1j * kernels.cast(phi, np.float64)))


if hasattr(math, "fma"):
    elementwise(
        math.fma,
        lambda g, ans, x, y, z: g * y,
        lambda g, ans, x, y, z: g * x,
        lambda g, ans, x, y, z: g,
        samples=[case(REAL(), REAL(), REAL())],
    )
