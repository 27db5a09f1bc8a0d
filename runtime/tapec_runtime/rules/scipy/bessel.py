"""Rules for the Bessel functions of `scipy.special`, by recurrences that hold at zero too."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, elementwise
from tapec_runtime.rules.operands import as_reals
from tapec_runtime.rules.scipy.special import WHOLE_ORDERS, truncated
from tapec_runtime.rules.scipy.stencil import parameter_slope
from tapec_runtime.samples import POSITIVE, REAL, RIGHT_HALF, Domain, case, over


def _ive(g: Any, ans: Any, v: Any, x: Any) -> Any:
    if np.iscomplexobj(x):
        raise NoRuleError("scipy.special.ive has no derivative at complex arguments.")
    return g * ((special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * ans)


elementwise(special.j0, lambda g, ans, x: -g * special.j1(x), samples=over(REAL))
elementwise(
    special.j1, lambda g, ans, x: g * (special.j0(x) - special.jv(2.0, x)) / 2, samples=over(REAL)
)
elementwise(special.y0, lambda g, ans, x: -g * special.y1(x), samples=over(POSITIVE))
elementwise(special.y1, lambda g, ans, x: g * (special.y0(x) - ans / x), samples=over(POSITIVE))
elementwise(special.i0, lambda g, ans, x: g * special.i1(x), overflows=True, samples=over(REAL))
elementwise(
    special.i1,
    lambda g, ans, x: g * (special.i0(x) + special.iv(2.0, x)) / 2,
    overflows=True,
    samples=over(REAL),
)
elementwise(
    special.i0e, lambda g, ans, x: g * (special.i1e(x) - np.sign(x) * ans), samples=over(REAL)
)
elementwise(special.i1e, lambda g, ans, x: _ive(g, ans, 1.0, x), samples=over(REAL))
elementwise(special.k0, lambda g, ans, x: -g * special.k1(x), samples=over(POSITIVE))
elementwise(special.k1, lambda g, ans, x: -g * (special.k0(x) + ans / x), samples=over(POSITIVE))
elementwise(special.k0e, lambda g, ans, x: g * (ans - special.k1e(x)), samples=over(POSITIVE))
elementwise(
    special.k1e, lambda g, ans, x: g * (ans - special.k0e(x) - ans / x), samples=over(POSITIVE)
)


def _in_order(function: Any) -> Any:
    def partial(g: Any, ans: Any, v: Any, x: Any) -> Any:
        rate = 2 + np.log1p(2 * (np.abs(v) + 1) / np.abs(x))
        return g * parameter_slope(function, 0, (v, x), rate)

    return partial


def _cylinder(function: Any) -> Any:
    return lambda g, ans, v, x: g * (function(v - 1, x) - function(v + 1, x)) / 2


def _kve(g: Any, ans: Any, v: Any, x: Any) -> Any:
    return g * (ans - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2)


for _function, _partial in (
    (special.jv, _cylinder(special.jv)),
    (special.yv, _cylinder(special.yv)),
    (special.hankel1, _cylinder(special.hankel1)),
    (special.hankel2, _cylinder(special.hankel2)),
    (special.iv, lambda g, ans, v, x: g * (special.iv(v - 1, x) + special.iv(v + 1, x)) / 2),
    (special.kv, lambda g, ans, v, x: -g * (special.kv(v - 1, x) + special.kv(v + 1, x)) / 2),
    (special.ive, _ive),
    (special.kve, _kve),
):
    _samples = [
        case(POSITIVE(2), Domain(1, 3)(2)),
        case(2, POSITIVE() if _partial is _ive else RIGHT_HALF()),
    ]
    elementwise(_function, _in_order(_function), _partial, overflows=True, samples=_samples)


# These two truncate their order to an integer.
def _yn(g: Any, ans: Any, n: Any, x: Any) -> Any:
    return g * (special.yn(truncated(n) - 1, x) - special.yn(truncated(n) + 1, x)) / 2


def _kn(g: Any, ans: Any, n: Any, x: Any) -> Any:
    return -g * (special.kn(truncated(n) - 1, x) + special.kn(truncated(n) + 1, x)) / 2


elementwise(special.yn, None, _yn, samples=WHOLE_ORDERS)
elementwise(special.kn, None, _kn, samples=WHOLE_ORDERS)


def _spherical(function: Any, below: int, above: int) -> None:
    """Register a function whose derivative mixes the orders around it, with these signs."""
    traced = primitive(function)

    def slope(order: Any, n: Any) -> Any:
        n = truncated(as_reals(n))
        lower, upper = order(np.maximum(n - 1, 0)), order(n + 1)
        return (below * n * lower + above * (n + 1) * upper) / (2 * n + 1)

    @adjoint(
        function,
        "z",
        also=[traced],
        samples=[case(np.arange(3), Domain(1, 3)()), case(1, Domain(1, 3)(2), derivative=True)],
    )
    def pullback(g: Any, ans: Any, n: Any, z: Any, derivative: bool = False) -> Any:
        return kernels.unbroadcast(g * slope(lambda k: traced(k, z, derivative), n), np.shape(z))


_spherical(special.spherical_jn, 1, -1)
_spherical(special.spherical_yn, 1, -1)
_spherical(special.spherical_in, 1, 1)
_spherical(special.spherical_kn, -1, -1)
