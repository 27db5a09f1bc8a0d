"""Rules for exponentials, logarithms, and circular and hyperbolic functions."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import Function, composite, elementwise, overload
from tapec_runtime.rules.operands import as_array, as_floats, promoted
from tapec_runtime.samples import ANY, CENTRAL, POSITIVE, REAL, RIGHT_HALF, UNIT, Domain, case, over
from tapec_runtime.singular.events import EDGE_AT_ONE, POLE_AT_ZERO, pole
from tapec_runtime.traits import Trait

_LN2, _LN10 = math.log(2.0), math.log(10.0)
_ABOVE_ONE = Domain(1.2, 3.0, complex=True)


def _unary(name: str, domain: Domain, partial: Function, **traits: Any) -> None:
    """Register a function under its name in NumPy, `math` and `cmath`."""
    also = [getattr(module, name) for module in (math, cmath) if hasattr(module, name)]
    elementwise(getattr(np, name), partial, also=also, samples=over(domain), **traits)


_unary("exp", ANY, lambda g, ans, x: g * ans, overflows=True, traits=Trait.SHIFTS_ZERO)
_unary("exp2", ANY, lambda g, ans, x: g * ans * _LN2, overflows=True)
# ans + 1 would lose every digit where x is very negative.
_unary("expm1", ANY, lambda g, ans, x: g * np.exp(x), overflows=True)
_unary("log2", RIGHT_HALF, lambda g, ans, x: g / (x * _LN2), singularity=POLE_AT_ZERO)
_unary("log10", RIGHT_HALF, lambda g, ans, x: g / (x * _LN10), singularity=POLE_AT_ZERO)
_unary("log1p", RIGHT_HALF, lambda g, ans, x: g / (1 + x), singularity=pole(lambda ans, x: x == -1))

_unary("sin", ANY, lambda g, ans, x: g * np.cos(x))
_unary("cos", ANY, lambda g, ans, x: -g * np.sin(x), traits=Trait.SHIFTS_ZERO)
_unary("tan", CENTRAL, lambda g, ans, x: g * (1 + ans * ans))
_unary("atan", CENTRAL, lambda g, ans, x: g / (1 + x * x), traits=Trait.BOUNDED)

_unary("sinh", ANY, lambda g, ans, x: g * np.cosh(x), overflows=True)
_unary("cosh", ANY, lambda g, ans, x: g * np.sinh(x), overflows=True)
_unary("tanh", ANY, lambda g, ans, x: g * (1 - ans * ans), traits=Trait.BOUNDED)
_unary("atanh", CENTRAL, lambda g, ans, x: g / ((1 - x) * (1 + x)), singularity=EDGE_AT_ONE)


# On a branch cut, as for `arcsin(2 + 0j)`, only the result tells which complex root is meant.


def _asin(g: Any, ans: Any, x: Any) -> Any:
    return g / (np.cos(ans) if np.iscomplexobj(ans) else np.sqrt((1 - x) * (1 + x)))


def _acos(g: Any, ans: Any, x: Any) -> Any:
    return -g / (np.sin(ans) if np.iscomplexobj(ans) else np.sqrt((1 - x) * (1 + x)))


def _asinh(g: Any, ans: Any, x: Any) -> Any:
    return g / (np.cosh(ans) if np.iscomplexobj(ans) else np.sqrt(x * x + 1))


def _acosh(g: Any, ans: Any, x: Any) -> Any:
    return g / (np.sinh(ans) if np.iscomplexobj(ans) else np.sqrt(x - 1) * np.sqrt(x + 1))


_unary("asin", CENTRAL, _asin, singularity=EDGE_AT_ONE)
_unary("acos", CENTRAL, _acos, singularity=EDGE_AT_ONE)
_unary("asinh", CENTRAL, _asinh)
_unary("acosh", _ABOVE_ONE, _acosh, singularity=EDGE_AT_ONE)

for _name in ("degrees", "rad2deg"):
    _unary(_name, REAL, lambda g, ans, x: g * (180 / math.pi))
for _name in ("radians", "deg2rad"):
    _unary(_name, REAL, lambda g, ans, x: g * (math.pi / 180))


def _log(g: Any, ans: Any, x: Any) -> Any:
    return g / x


elementwise(
    np.log, _log, traits=Trait.SHIFTS_ZERO, singularity=POLE_AT_ZERO, samples=over(RIGHT_HALF)
)
elementwise(math.log, _log, traits=Trait.SHIFTS_ZERO, samples=[POSITIVE()])
elementwise(cmath.log, _log, samples=[RIGHT_HALF()])


@overload(math.log, samples=[case(POSITIVE(), 10), case(POSITIVE(), Domain(2.0, 3.0)())])
def _log_to_base(x: Any, base: Any, /) -> Any:
    return math.log(x) / math.log(base)


@overload(cmath.log, samples=[case(ANY(), _ABOVE_ONE())])
def _complex_log_to_base(z: Any, base: Any, /) -> Any:
    return cmath.log(z) / cmath.log(base)


# A term of -inf, which is how a log probability says "never", is dropped from the sum.
elementwise(
    np.logaddexp,
    lambda g, ans, x, y: g * np.exp(x - ans),
    lambda g, ans, x, y: g * np.exp(y - ans),
    discards=True,
    overflows=True,
    samples=over(REAL, REAL),
)
elementwise(
    np.logaddexp2,
    lambda g, ans, x, y: g * np.exp2(x - ans),
    lambda g, ans, x, y: g * np.exp2(y - ans),
    discards=True,
    overflows=True,
    samples=over(REAL, REAL),
)


def _squared_radius(y: Any, x: Any, ans: Any) -> Any:
    y, x = promoted(y, ans), promoted(x, ans)
    return x * x + y * y


elementwise(
    np.arctan2,
    lambda g, ans, y, x: g / _squared_radius(y, x, ans) * x,
    lambda g, ans, y, x: -(g / _squared_radius(y, x, ans)) * y,
    also=[math.atan2],
    singularity=pole(lambda ans, y, x: (x == 0) & (y == 0), has_value=True),
    samples=over(REAL, REAL),
)


def _sinc(g: Any, ans: Any, x: Any) -> Any:
    # The closed form cancels near zero. A series, unlike a constant, keeps the higher orders.
    near = np.abs(x) < 0.1
    u = math.pi * x
    s = np.where(near, u * u, 0.0)
    series = -math.pi * u / 3 * (1 - s / 10 * (1 - s / 28 * (1 - s / 54 * (1 - s / 88))))
    return g * np.where(near, series, (np.cos(u) - ans) / np.where(near, 1.0, x))


elementwise(np.sinc, _sinc, samples=(*over(ANY), Domain(-0.09, 0.09)(3)))


def _continued(name: str, is_outside: Function) -> None:
    """Register a function of `np.emath`, which turns complex outside its real domain."""
    ufunc = getattr(np, name)

    @composite(getattr(np.emath, name), unstable_type=True, samples=[REAL(4), UNIT(2)])
    def continued(x: Any) -> Any:
        return ufunc(_continuable(x, is_outside))


def _continuable(x: Any, is_outside: Function) -> Any:
    x = as_array(x)
    if np.iscomplexobj(x) or not np.any(is_outside(x)):
        return x
    return kernels.cast(x, np.complex128) if np.result_type(x) == np.float16 else x + 0j


def _is_negative(x: Any) -> Any:
    return x < 0


for _name in ("sqrt", "log", "log2", "log10"):
    _continued(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _continued(_name, lambda x: np.abs(x) > 1)


@composite(np.emath.power, unstable_type=True, samples=[case(REAL(4), REAL())])
def _continued_power(x: Any, p: Any) -> Any:
    return np.power(_continuable(x, _is_negative), as_floats(p))


@composite(np.emath.logn, unstable_type=True, samples=[case(_ABOVE_ONE(), REAL(4))])
def _continued_log_to_base(n: Any, x: Any) -> Any:
    return np.log(_continuable(x, _is_negative)) / np.log(_continuable(n, _is_negative))


_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
elementwise(
    math.erf,
    lambda g, ans, x: g * _TWO_OVER_ROOT_PI * np.exp(-x * x),
    traits=Trait.BOUNDED,
    samples=[REAL()],
)
elementwise(
    math.erfc,
    lambda g, ans, x: -g * _TWO_OVER_ROOT_PI * np.exp(-x * x),
    traits=Trait.BOUNDED,
    samples=[REAL()],
)
elementwise(
    math.lgamma, lambda g, ans, x: g * kernels.polygamma(0, x), samples=[POSITIVE(), REAL()]
)
elementwise(
    math.gamma, lambda g, ans, x: g * ans * kernels.polygamma(0, x), samples=[POSITIVE(), REAL()]
)
elementwise(np.i0, lambda g, ans, x: g * kernels.bessel_i(1, x), overflows=True, samples=over(REAL))


@composite(np.kaiser, samples=[case(4, POSITIVE()), case(1, POSITIVE())])
def _kaiser(M: int, beta: Any) -> Any:
    beta = kernels.cast(beta, np.float64)
    places = np.linspace(-1.0, 1.0, M) if M > 1 else np.zeros(max(M, 0))
    return np.i0(beta * np.sqrt(1 - places**2)) / np.i0(beta)
