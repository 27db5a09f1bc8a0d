"""The distributions of `scipy.stats` in standard form, with no location or scale.

Each function takes a point inside the support and then valid shape parameters. To add a
distribution, add an entry under its name in `scipy.stats`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from tapec_runtime.registry import elementwise
from tapec_runtime.rules.scipy.incomplete import student_logpdf
from tapec_runtime.samples import POSITIVE, REAL, UNIT, Domain, over

Formula = Callable[..., Any]

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_LOG_2 = math.log(2)


class Family(NamedTuple):
    """One distribution. A method whose formula is None has no rule, unless it is a logarithm."""

    #: The logarithm of the density, or of the mass.
    logpdf: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    #: The ends of the support, as a function of the shapes, and a point inside it.
    support: Formula | None = None
    #: The density's formula fails at the ends of the support.
    is_open: bool = False
    #: Tells which shapes are valid, if not simply those that are positive.
    valid: Formula | None = None
    #: Shapes for the tests, if `POSITIVE` ones will not do.
    examples: tuple[Any, ...] | None = None


def _positive(*shapes: Any) -> Any:
    return 0.0, np.inf, 1.0


def _unit(*shapes: Any) -> Any:
    return 0.0, 1.0, 0.5


def _any(shape: Any) -> Any:
    return np.isfinite(shape)


def _normal(z: Any) -> Any:
    return -0.5 * z**2 - _LOG_ROOT_TAU


def _gamma(z: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


def _laplace_cdf(z: Any) -> Any:
    tail = 0.5 * np.exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1 - tail, tail)


def _bent(z: Any, c: Any) -> Any:
    """Return `log1p(c * z) / c`, which is smooth through `c = 0`."""
    u = c * z
    small = np.abs(u) < 1e-3
    series = 1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6))))
    return np.where(small, z * series, np.log1p(u) / np.where(small, 1.0, c))


def _end(c: Any, bounded: Any, otherwise: float) -> Any:
    return np.where(bounded, 1 / np.where(bounded, c, 1.0), otherwise)


def _normal_mass(a: Any, b: Any) -> Any:
    """Return the logarithm of the normal probability between two points, in either tail."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    upper = special.log_ndtr(high)
    return upper + np.log(-np.expm1(special.log_ndtr(low) - upper))


def _log_share(part: Any, rest: Any) -> Any:
    """Return the logarithm of a share of a mass, from those of that part and of the rest."""
    return special.log_expit(part - rest)


def _inside(a: Any, b: Any) -> Any:
    low = np.where(np.isfinite(a), a, np.minimum(b, 0.0) - 1)
    return a, b, (low + np.minimum(b, low + 1)) / 2


def _wald_reflection(z: Any, mu: Any) -> Any:
    return 2 / mu + special.log_ndtr(-(z / mu + 1) / np.sqrt(z))


def _wald_logcdf(z: Any, mu: Any) -> Any:
    return np.logaddexp(special.log_ndtr((z / mu - 1) / np.sqrt(z)), _wald_reflection(z, mu))


def _wald_logsf(z: Any, mu: Any) -> Any:
    direct = special.log_ndtr((1 - z / mu) / np.sqrt(z))
    return direct + np.log1p(-np.exp(_wald_reflection(z, mu) - direct))


def _skew_normal(z: Any, a: Any) -> Any:
    return _LOG_2 + _normal(z) + special.log_ndtr(a * z)


def skew_normal_cdf(z: Any, a: Any) -> Any:
    found = np.array(special.ndtr(z) - 2 * special.owens_t(z, a))
    # On the short side that difference is all rounding error, and SciPy integrates instead.
    short = (found < 1e-6) & (a > 0)
    if short.any():
        z, a = np.broadcast_arrays(z, a)
        found[short] = stats.skewnorm.cdf(z[short], a[short])
    return found[()]


_skew_normal_cdf = elementwise(
    skew_normal_cdf,
    lambda g, ans, z, a: g * np.exp(_skew_normal(z, a)),
    lambda g, ans, z, a: -g * np.exp(-0.5 * z**2 * (1 + a**2)) / (np.pi * (1 + a**2)),
    samples=over(REAL, REAL),
)


def _cauchy_ppf(p: Any) -> Any:
    tail = np.tan(np.pi * np.where(p < 0.5, -p, 1 - p))
    return np.where(np.abs(p - 0.5) < 0.25, np.tan(np.pi * (p - 0.5)), 1 / tail)


def _fisk(z: Any, c: Any) -> Any:
    small = np.where(z > 1, 1 / np.maximum(z, 1.0), z)  # A power of `z` itself may overflow.
    return np.log(c) + special.xlogy(np.where(z > 1, c + 1, c - 1), small) - 2 * np.log1p(small**c)


_SIGNED = (Domain(-0.4, 0.4)(),)

CONTINUOUS = {
    "norm": Family(
        _normal,
        special.ndtr,
        lambda z: special.ndtr(-z),
        special.ndtri,
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
    ),
    "lognorm": Family(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        lambda z, s: special.ndtr(np.log(z) / s),
        lambda z, s: special.ndtr(-np.log(z) / s),
        lambda p, s: np.exp(s * special.ndtri(p)),
        lambda z, s: special.log_ndtr(np.log(z) / s),
        lambda z, s: special.log_ndtr(-np.log(z) / s),
        support=_positive,
        is_open=True,
    ),
    "halfnorm": Family(
        lambda z: _normal(z) + _LOG_2,
        lambda z: special.erf(z / math.sqrt(2)),
        lambda z: 2 * special.ndtr(-z),
        lambda p: special.ndtri((1 + p) / 2),
        support=_positive,
    ),
    "truncnorm": Family(
        lambda z, a, b: _normal(z) - _normal_mass(a, b),
        lambda z, a, b: np.exp(_normal_mass(a, z) - _normal_mass(a, b)),
        lambda z, a, b: np.exp(_normal_mass(z, b) - _normal_mass(a, b)),
        logcdf=lambda z, a, b: _log_share(_normal_mass(a, z), _normal_mass(z, b)),
        logsf=lambda z, a, b: _log_share(_normal_mass(z, b), _normal_mass(a, z)),
        support=_inside,
        valid=lambda a, b: a < b,
        examples=(Domain(-1, 0)(), Domain(2, 3)()),
    ),
    "skewnorm": Family(
        _skew_normal,
        _skew_normal_cdf,
        lambda z, a: _skew_normal_cdf(-z, -a),
        valid=_any,
        examples=_SIGNED,
    ),
    "t": Family(
        lambda z, df: np.where(df == np.inf, _normal(z), student_logpdf(z, np.minimum(df, 1e300))),
        lambda z, df: special.stdtr(df, z),
        lambda z, df: special.stdtr(df, -z),
        lambda p, df: special.stdtrit(df, p),
        examples=(Domain(2, 5)(),),
    ),
    "cauchy": Family(
        lambda z: -math.log(math.pi) - np.log1p(z**2),
        lambda z: np.arctan2(1.0, -z) / np.pi,
        lambda z: np.arctan2(1.0, z) / np.pi,
        _cauchy_ppf,
    ),
    "halfcauchy": Family(
        lambda z: math.log(2 / math.pi) - np.log1p(z**2),
        lambda z: 2 / np.pi * np.arctan(z),
        lambda z: 2 / np.pi * np.arctan2(1.0, z),
        lambda p: np.tan(np.pi / 2 * p),
        support=_positive,
    ),
    "logistic": Family(
        lambda z: special.log_expit(z) + special.log_expit(-z),
        special.expit,
        lambda z: special.expit(-z),
        special.logit,
        special.log_expit,
        lambda z: special.log_expit(-z),
    ),
    "laplace": Family(
        lambda z: -np.abs(z) - _LOG_2,
        _laplace_cdf,
        lambda z: _laplace_cdf(-z),
        lambda p: np.where(p > 0.5, -np.log(2 * (1 - p)), np.log(2 * p)),
    ),
    "uniform": Family(lambda z: 0.0 * z, lambda z: z, lambda z: 1 - z, lambda p: p, support=_unit),
    "expon": Family(
        lambda z: -z,
        lambda z: -np.expm1(-z),
        lambda z: np.exp(-z),
        lambda p: -np.log1p(-p),
        logsf=lambda z: -z,
        support=_positive,
    ),
    "gamma": Family(
        _gamma,
        lambda z, a: special.gammainc(a, z),
        lambda z, a: special.gammaincc(a, z),
        lambda p, a: special.gammaincinv(a, p),
        support=_positive,
    ),
    "chi2": Family(
        lambda z, df: _gamma(z / 2, df / 2) - _LOG_2,
        lambda z, df: special.gammainc(df / 2, z / 2),
        lambda z, df: special.gammaincc(df / 2, z / 2),
        lambda p, df: 2 * special.gammaincinv(df / 2, p),
        support=_positive,
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * np.log(z) - special.gammaln(a) - 1 / z,
        lambda z, a: special.gammaincc(a, 1 / z),
        lambda z, a: special.gammainc(a, 1 / z),
        lambda p, a: 1 / special.gammainccinv(a, p),
        support=_positive,
        is_open=True,
        examples=(Domain(2, 4)(),),
    ),
    "invgauss": Family(
        lambda z, mu: -_LOG_ROOT_TAU - 1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z),
        lambda z, mu: np.exp(_wald_logcdf(z, mu)),
        lambda z, mu: special.ndtr((1 - z / mu) / np.sqrt(z)) - np.exp(_wald_reflection(z, mu)),
        logcdf=_wald_logcdf,
        logsf=_wald_logsf,
        support=_positive,
        is_open=True,
    ),
    "beta": Family(
        lambda z, a, b: (
            special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b)
        ),
        lambda z, a, b: special.betainc(a, b, z),
        lambda z, a, b: special.betaincc(a, b, z),
        lambda p, a, b: special.betaincinv(a, b, p),
        support=_unit,
    ),
    "f": Family(
        lambda z, m, n: (
            m / 2 * np.log(m / n)
            + special.xlogy(m / 2 - 1, z)
            - (m + n) / 2 * np.log1p(m * z / n)
            - special.betaln(m / 2, n / 2)
        ),
        lambda z, m, n: special.betainc(m / 2, n / 2, m * z / (m * z + n)),
        lambda z, m, n: special.betainc(n / 2, m / 2, n / (m * z + n)),
        support=_positive,
    ),
    "rayleigh": Family(
        lambda z: np.log(z) - 0.5 * z**2,
        lambda z: -np.expm1(-0.5 * z**2),
        lambda z: np.exp(-0.5 * z**2),
        lambda p: np.sqrt(-2 * np.log1p(-p)),
        logsf=lambda z: -0.5 * z**2,
        support=_positive,
        is_open=True,
    ),
    "weibull_min": Family(
        lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        lambda p, c: (-np.log1p(-p)) ** (1 / c),
        logsf=lambda z, c: -(z**c),
        support=_positive,
    ),
    "fisk": Family(
        _fisk,
        lambda z, c: special.expit(c * np.log(z)),
        lambda z, c: special.expit(-c * np.log(z)),
        lambda p, c: np.exp(special.logit(p) / c),
        support=_positive,
        examples=(Domain(2, 4)(),),
    ),
    "pareto": Family(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        lambda z, b: -np.expm1(-b * np.log(z)),
        lambda z, b: z**-b,
        lambda p, b: (1 - p) ** (-1 / b),
        support=lambda b: (1.0, np.inf, 2.0),
        examples=(Domain(2, 4)(),),
    ),
    "genpareto": Family(
        lambda z, c: -(1 + c) * _bent(z, c),
        lambda z, c: -np.expm1(-_bent(z, c)),
        lambda z, c: np.exp(-_bent(z, c)),
        lambda p, c: -special.boxcox1p(-p, -c),
        logsf=lambda z, c: -_bent(z, c),
        support=lambda c: (0.0, _end(-c, c < 0, np.inf), 0.5 / (1 + np.abs(c))),
        valid=_any,
        examples=_SIGNED,
    ),
    "gumbel_r": Family(
        lambda z: -z - np.exp(-z),
        lambda z: np.exp(-np.exp(-z)),
        lambda z: -np.expm1(-np.exp(-z)),
        lambda p: -np.log(-np.log(p)),
        lambda z: -np.exp(-z),
    ),
    "gumbel_l": Family(
        lambda z: z - np.exp(z),
        lambda z: -np.expm1(-np.exp(z)),
        lambda z: np.exp(-np.exp(z)),
        lambda p: np.log(-np.log1p(-p)),
        logsf=lambda z: -np.exp(z),
    ),
    "genextreme": Family(
        lambda z, c: (c - 1) * _bent(z, -c) - np.exp(-_bent(z, -c)),
        lambda z, c: np.exp(-np.exp(-_bent(z, -c))),
        lambda z, c: -np.expm1(-np.exp(-_bent(z, -c))),
        lambda p, c: -special.boxcox(-np.log(p), c),
        lambda z, c: -np.exp(-_bent(z, -c)),
        support=lambda c: (_end(c, c < 0, -np.inf), _end(c, c > 0, np.inf), 0.0),
        is_open=True,
        valid=_any,
        examples=_SIGNED,
    ),
    "vonmises": Family(
        lambda z, kappa: kappa * special.cosm1(z) - np.log(2 * np.pi * special.i0e(kappa)),
        valid=lambda kappa: kappa >= 0,
    ),
}


def _weibull_moments(c: Any) -> Any:
    mean = special.gamma(1 + 1 / c)
    return mean, special.gamma(1 + 2 / c) - mean**2


#: The mean and the variance, of the distributions that have both whatever their shapes.
MOMENTS: dict[str, Formula] = {
    "norm": lambda: (0.0, 1.0),
    "lognorm": lambda s: (np.exp(s**2 / 2), np.expm1(s**2) * np.exp(s**2)),
    "logistic": lambda: (0.0, math.pi**2 / 3),
    "laplace": lambda: (0.0, 2.0),
    "uniform": lambda: (0.5, 1 / 12),
    "expon": lambda: (1.0, 1.0),
    "gamma": lambda a: (a, a),
    "chi2": lambda df: (df, 2 * df),
    "beta": lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    "weibull_min": _weibull_moments,
    "gumbel_r": lambda: (np.euler_gamma, math.pi**2 / 6),
    "poisson": lambda mu: (mu, mu),
    "bernoulli": lambda p: (p, p * (1 - p)),
    "binom": lambda n, p: (n * p, n * p * (1 - p)),
    "nbinom": lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
    "geom": lambda p: (1 / p, (1 - p) / p**2),
}


def _counts(*shapes: Any) -> Any:
    return 0.0, np.inf, 0.0


def _up_to(n: Any, *shapes: Any) -> Any:
    return 0.0, n, 0.0


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


DISCRETE = {
    "poisson": Family(
        lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
        lambda k, mu: special.gammaincc(k + 1, mu),
        lambda k, mu: special.gammainc(k + 1, mu),
        support=_counts,
        valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
        lambda k, p: 1 - p + k,
        lambda k, p: p - k,
        support=lambda p: (0.0, 1.0, 0.0),
        valid=lambda p: (p >= 0) & (p <= 1),
        examples=(UNIT(),),
    ),
    "binom": Family(
        lambda k, n, p: _log_choose(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p),
        lambda k, n, p: special.betaincc(k + 1, n - k, p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        support=_up_to,
        valid=lambda n, p: _is_count(n) & (p >= 0) & (p <= 1),
        examples=(4, UNIT()),
    ),
    "nbinom": Family(
        lambda k, n, p: _log_choose(n + k - 1, k) + n * np.log(p) + special.xlog1py(k, -p),
        lambda k, n, p: special.betainc(n, k + 1, p),
        lambda k, n, p: special.betaincc(n, k + 1, p),
        support=_counts,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        examples=(POSITIVE(), UNIT()),
    ),
    "geom": Family(
        lambda k, p: special.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: -np.expm1(k * np.log1p(-p)),
        lambda k, p: np.exp(k * np.log1p(-p)),
        logsf=lambda k, p: k * np.log1p(-p),
        support=lambda p: (1.0, np.inf, 1.0),
        valid=lambda p: (p > 0) & (p <= 1),
        examples=(UNIT(),),
    ),
    "betabinom": Family(
        lambda k, n, a, b: (
            _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)
        ),
        support=_up_to,
        valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
        examples=(4, POSITIVE(), POSITIVE()),
    ),
}
