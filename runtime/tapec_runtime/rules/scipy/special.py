"""Rules for `scipy.special`: the error, gamma and logistic families, and other single functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, elementwise, nondifferentiable
from tapec_runtime.rules.arithmetic import nonzero
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.samples import ANY, CENTRAL, POSITIVE, REAL, RIGHT_HALF, UNIT, Domain, case, over
from tapec_runtime.singular.events import pole

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TAU = math.sqrt(2 * math.pi)
_ROOT_2 = math.sqrt(2)
_INFINITE = pole(lambda ans, p: np.isinf(ans))


def refused(function: str, parameter: str) -> Any:
    """Return a partial that raises, for a parameter whose derivative has no closed form."""

    def partial(g: Any, ans: Any, *args: Any) -> Any:
        raise NoRuleError(
            f"scipy.special.{function} has no derivative in {parameter}.",
            "Wrap that argument in tapec.stop_gradient if it should count as a constant.",
        )

    return partial


def truncated(order: Any) -> Any:
    """Return an order as a function of whole orders reads it."""
    return np.trunc(order) if np.issubdtype(np.result_type(order), np.floating) else order


WHOLE_ORDERS = [case(np.arange(3), POSITIVE(3)), case(np.array([-0.5, 0.5, 1.5]), POSITIVE(3))]

# The error function and the normal distribution.

elementwise(special.erf, lambda g, ans, x: g * _ERF_SLOPE * np.exp(-(x**2)), samples=over(CENTRAL))
elementwise(special.erfc, lambda g, ans, x: -g * _ERF_SLOPE * np.exp(-(x**2)), samples=over(REAL))
elementwise(
    special.erfi,
    lambda g, ans, x: g * _ERF_SLOPE * np.exp(x**2),
    overflows=True,
    samples=over(CENTRAL),
)
elementwise(
    special.erfinv,
    lambda g, ans, y: g * np.exp(ans**2) / _ERF_SLOPE,
    singularity=_INFINITE,
    samples=over(UNIT),
)
elementwise(
    special.erfcinv,
    lambda g, ans, y: -g * np.exp(ans**2) / _ERF_SLOPE,
    singularity=_INFINITE,
    samples=over(UNIT),
)

# Far out, the two terms of each of the next slopes cancel, and an asymptotic series takes over.
_FAR = 50.0


def _near_or_far(near: Any, is_far: Any, z: Any, sign: float, factor: Any) -> Any:
    u = sign / np.where(is_far, z, _FAR) ** 2
    series = u * (1 + 1.5 * u * (1 + 2.5 * u * (1 + 3.5 * u * (1 + 4.5 * u))))
    return np.where(is_far, factor * series, near)


def _erfcx(g: Any, ans: Any, x: Any) -> Any:
    return g * _near_or_far(2 * x * ans - _ERF_SLOPE, np.real(x) > _FAR, x, -1.0, _ERF_SLOPE / 2)


def _dawsn(g: Any, ans: Any, x: Any) -> Any:
    is_far = np.abs(np.real(x)) > _FAR + np.abs(np.imag(x))
    return g * _near_or_far(1 - 2 * x * ans, is_far, x, 1.0, -0.5)


def _wofz(g: Any, ans: Any, z: Any) -> Any:
    is_far = (np.abs(z) > _FAR) & (np.imag(z) >= 0)
    return g * _near_or_far(1j * _ERF_SLOPE - 2 * z * ans, is_far, z, 1.0, -0.5j * _ERF_SLOPE)


elementwise(special.erfcx, _erfcx, overflows=True, samples=over(CENTRAL))
elementwise(special.dawsn, _dawsn, samples=over(CENTRAL))
elementwise(special.wofz, _wofz, samples=over(CENTRAL))
elementwise(special.ndtr, lambda g, ans, x: g * np.exp(-0.5 * x**2) / _ROOT_TAU, samples=over(REAL))
elementwise(
    special.ndtri,
    lambda g, ans, p: g * _ROOT_TAU * np.exp(0.5 * ans**2),
    singularity=_INFINITE,
    samples=over(UNIT),
)


def _mills(x: Any) -> Any:
    """Return the normal density over the normal CDF, accurately in both tails."""
    left, right = np.where(x < 0, x, 0.0), np.where(x < 0, 0.0, x)
    beyond = np.exp(-0.5 * right**2) / (_ROOT_TAU * special.ndtr(right))
    return np.where(x < 0, 2 / (_ROOT_TAU * special.erfcx(-left / _ROOT_2)), beyond)


elementwise(special.log_ndtr, lambda g, ans, x: g * _mills(x), samples=over(REAL))
elementwise(special.ndtri_exp, lambda g, ans, y: g / _mills(ans), samples=over(Domain(-3, -0.3)))
elementwise(
    special.owens_t,
    lambda g, ans, h, a: -g * np.exp(-0.5 * h**2) * special.erf(a * h / _ROOT_2) / (2 * _ROOT_TAU),
    lambda g, ans, h, a: g * np.exp(-0.5 * h**2 * (1 + a**2)) / (2 * np.pi * (1 + a**2)),
    samples=over(REAL, REAL),
)


@composite(special.voigt_profile, samples=over(REAL, POSITIVE, POSITIVE))
def _voigt_profile(x: Any, sigma: Any, gamma: Any, /) -> Any:
    given = as_array(x), as_array(sigma), as_array(gamma)
    x, sigma, gamma = [kernels.cast(each, np.result_type(*given, 0.0)) for each in given]
    is_far = np.isinf(x) | (gamma == np.inf)
    x, gamma = np.where(is_far, 1, x), np.where(is_far, 0, gamma)
    width = nonzero(sigma)
    profile = np.real(special.wofz((x + 1j * gamma) / (width * _ROOT_2))) / (width * _ROOT_TAU)
    return np.where(is_far | (sigma == 0), gamma / (np.pi * nonzero(x**2 + gamma**2)), profile)[()]


# The gamma function.

polygamma: Any = elementwise(
    special.polygamma,
    refused("polygamma", "its order"),
    lambda g, ans, n, x: g * polygamma(n + 1, x),
    samples=[case(1, POSITIVE(3)), case(np.arange(3), POSITIVE())],
)
zeta = primitive(special.zeta)


@adjoint(special.zeta, "q", also=[zeta], broadcasts=True, samples=[case(2.5, POSITIVE(3))])
def _zeta(g: Any, ans: Any, x: Any, q: Any = None) -> Any:
    return -g * x * zeta(x + 1.0, q)


def _psi(g: Any, ans: Any, x: Any) -> Any:
    if np.iscomplexobj(x):
        raise NoRuleError("scipy.special.digamma has no derivative at complex arguments.")
    return g * zeta(2.0, x)


def _rgamma(g: Any, ans: Any, x: Any) -> Any:
    # By reflection on the left, where the function has zeros and digamma has poles.
    left = np.real(x) < 0.5
    mirror = np.where(left, 1 - x, 1.0)
    wave = np.cos(np.pi * x) - np.sin(np.pi * x) * special.psi(mirror) / np.pi
    return g * np.where(
        left, special.gamma(mirror) * wave, -ans * special.psi(np.where(left, 1.0, x))
    )


elementwise(
    special.gamma,
    lambda g, ans, x: g * ans * special.psi(x),
    overflows=True,
    samples=over(POSITIVE),
)
elementwise(special.gammaln, lambda g, ans, x: g * special.psi(x), samples=over(POSITIVE))
elementwise(special.loggamma, lambda g, ans, x: g * special.psi(x), samples=over(POSITIVE))
elementwise(special.rgamma, _rgamma, samples=over(REAL))
elementwise(special.psi, _psi, samples=over(POSITIVE))
nondifferentiable(special.gammasgn)
elementwise(
    special.betaln,
    lambda g, ans, a, b: g * (special.psi(a) - special.psi(a + b)),
    lambda g, ans, a, b: g * (special.psi(b) - special.psi(a + b)),
    samples=over(POSITIVE, POSITIVE),
)


def _in_divisor(ans: Any, z: Any, above: Any, below: Any = 1.0, beside: Any = 1.0) -> Any:
    """Return the slope in `z` of `ans = gamma(above) * gamma(beside) / gamma(below) / gamma(z)`.

    At a pole of `gamma(z)` that is zero, and the usual formula multiplies it by an infinity.
    """
    is_pole = (z <= 0) & (z == np.floor(z)) & (ans == 0)
    slope = -ans * special.psi(np.where(is_pole, 1.0, z))
    if not np.any(is_pole):
        return slope
    z, above, below, beside = [np.where(is_pole, each, 1.0) for each in (z, above, below, beside)]
    rest = special.gamma(above) * special.gamma(beside) * special.rgamma(below)
    return np.where(is_pole, _rgamma(rest, special.rgamma(z), z), slope)


elementwise(
    special.beta,
    lambda g, ans, a, b: g * (ans * special.psi(a) + _in_divisor(ans, a + b, a, beside=b)),
    lambda g, ans, a, b: g * (ans * special.psi(b) + _in_divisor(ans, a + b, a, beside=b)),
    samples=over(POSITIVE, POSITIVE),
)
elementwise(
    special.poch,
    lambda g, ans, z, m: g * (ans * special.psi(z + m) + _in_divisor(ans, z, z + m)),
    lambda g, ans, z, m: g * ans * special.psi(z + m),
    samples=over(POSITIVE, POSITIVE),
)


def _binom_n(g: Any, ans: Any, n: Any, k: Any) -> Any:
    return g * (ans * special.psi(n + 1) + _in_divisor(ans, n - k + 1, n + 1, k + 1))


def _binom_k(g: Any, ans: Any, n: Any, k: Any) -> Any:
    return g * (
        _in_divisor(ans, k + 1, n + 1, n - k + 1) - _in_divisor(ans, n - k + 1, n + 1, k + 1)
    )


elementwise(special.binom, _binom_n, _binom_k, samples=over(Domain(3, 5), POSITIVE))


@composite(special.comb, samples=[case(Domain(3, 5)(3), POSITIVE())])
def _comb(N: Any, k: Any) -> Any:
    N, k = as_reals(N), as_reals(k)
    return np.where((k <= N) & (N >= 0) & (k >= 0), special.binom(N, k), 0.0)[()]


@composite(special.factorial, samples=[POSITIVE(3)])
def _factorial(n: Any) -> Any:
    n = as_array(n)
    return np.where(n < 0, 0.0, special.gamma(n + np.float64(1)))[()]


@composite(special.multigammaln, samples=[case(Domain(2, 4)(2), 3)])
def multigammaln(a: Any, d: int) -> Any:
    a = as_array(a)
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    if d < 1:
        raise NoRuleError("scipy.special.multigammaln has a derivative for d of 1 or more.")
    terms = special.gammaln(np.expand_dims(a, -1) - 0.5 * np.arange(d))
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


# Integrals, and solutions of equations.

elementwise(
    special.expi, lambda g, ans, x: g * np.exp(x) / x, overflows=True, samples=over(RIGHT_HALF)
)
elementwise(special.exp1, lambda g, ans, x: -g * np.exp(-x) / x, samples=over(RIGHT_HALF))


def _expn(g: Any, ans: Any, n: Any, x: Any) -> Any:
    n = truncated(n)
    return -g * np.where(n > 0, special.expn(np.abs(n - 1), x), ans * (1 + 1 / x))


elementwise(special.expn, None, _expn, samples=WHOLE_ORDERS)


def _spence(g: Any, ans: Any, z: Any) -> Any:
    """The slope is `log(z) / (1 - z)`. That form keeps to the side of the cut, but fails near 1."""
    slope = -special.hyp2f1(1.0, 1.0, 2.0, 1 - z)
    if np.iscomplexobj(z):
        is_left = np.real(z) < 0
        left = np.where(is_left, z, -1.0)
        slope = np.where(is_left, np.log(left) / (1 - left), slope)
    return g * slope


elementwise(
    special.spence,
    _spence,
    samples=over(POSITIVE),
)
elementwise(
    special.ellipk,
    lambda g, ans, m: g * (np.pi / 8) * special.hyp2f1(1.5, 1.5, 2.0, m),
    samples=over(UNIT),
)
elementwise(
    special.ellipe,
    lambda g, ans, m: -g * (np.pi / 8) * special.hyp2f1(0.5, 1.5, 2.0, m),
    samples=over(UNIT),
)
elementwise(
    special.hyp1f1,
    refused("hyp1f1", "a"),
    refused("hyp1f1", "b"),
    lambda g, ans, a, b, x: g * a / b * special.hyp1f1(a + 1, b + 1, x),
    samples=[case(0.5, 1.7, REAL(3))],
)
elementwise(
    special.hyp2f1,
    refused("hyp2f1", "a"),
    refused("hyp2f1", "b"),
    refused("hyp2f1", "c"),
    lambda g, ans, a, b, c, z: g * a * b / c * special.hyp2f1(a + 1, b + 1, c + 1, z),
    samples=[case(0.5, 1.2, 2.7, Domain(-0.8, 0.6)(3))],
)


def _mixed(g: Any, slopes: Any) -> Any:
    """Return the cotangent of the argument of a function with several results."""
    return sum([g[k] * slopes[k] for k in range(len(slopes)) if g[k] is not None])


@adjoint(special.sici, samples=[POSITIVE(3)])
def _sici(g: Any, ans: Any, x: Any, /) -> Any:
    return _mixed(g, (np.sinc(x / np.pi), np.cos(x) / x))


@adjoint(special.fresnel, samples=[REAL(3)])
def _fresnel(g: Any, ans: Any, x: Any, /) -> Any:
    return _mixed(g, (np.sin(np.pi / 2 * x**2), np.cos(np.pi / 2 * x**2)))


@adjoint(special.airy, samples=[ANY(3)])
def _airy(g: Any, ans: Any, x: Any, /) -> Any:
    return _mixed(g, (ans[1], x * ans[0], ans[3], x * ans[2]))


@adjoint(special.lambertw, samples=[RIGHT_HALF(3), case(Domain(-0.3, -0.1)(2), k=-1)])
def _lambertw(g: Any, ans: Any, z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    return kernels.unbroadcast(g / (z + np.exp(ans)), np.shape(z))


# Orthogonal polynomials. Each derivative is a polynomial of the degree below, or zero.


def _lowered(family: Any, n: Any, *args: Any) -> Any:
    return (n != 0) * family(n - (n != 0), *args)


def _legendre(g: Any, ans: Any, n: Any, x: Any) -> Any:
    return g * _lowered(special.eval_gegenbauer, np.maximum(n, -1 - n), 1.5, x)


def _chebyu(g: Any, ans: Any, n: Any, x: Any) -> Any:
    """Degree `n` is minus degree `-2 - n`, so that degree -1 is zero."""
    degree = np.abs(n + 1) - (n != -1)
    return g * 2 * np.sign(n + 1) * _lowered(special.eval_gegenbauer, degree, 2.0, x)


_DEGREES = np.arange(4)
elementwise(
    special.eval_gegenbauer,
    refused("eval_gegenbauer", "its degree"),
    refused("eval_gegenbauer", "alpha"),
    lambda g, ans, n, alpha, x: g * 2 * alpha * _lowered(special.eval_gegenbauer, n, alpha + 1, x),
    samples=[case(_DEGREES, 1.5, REAL())],
)
elementwise(
    special.eval_genlaguerre,
    refused("eval_genlaguerre", "its degree"),
    refused("eval_genlaguerre", "alpha"),
    lambda g, ans, n, alpha, x: -g * _lowered(special.eval_genlaguerre, n, alpha + 1, x),
    samples=[case(_DEGREES, 0.5, REAL())],
)
for _name, _partial in {
    "legendre": _legendre,
    "chebyt": lambda g, ans, n, x: g * n * _lowered(special.eval_chebyu, n, x),
    "chebyu": _chebyu,
    "hermite": lambda g, ans, n, x: g * 2 * n * _lowered(special.eval_hermite, n, x),
    "hermitenorm": lambda g, ans, n, x: g * n * _lowered(special.eval_hermitenorm, n, x),
    "laguerre": lambda g, ans, n, x: -g * _lowered(special.eval_genlaguerre, n, 1.0, x),
}.items():
    elementwise(
        getattr(special, f"eval_{_name}"),
        refused(f"eval_{_name}", "its degree"),
        _partial,
        samples=[case(_DEGREES, REAL(4))],
    )
