"""The densities of SciPy's multivariate normal, Student, Dirichlet and multinomial distributions.

As in SciPy, only the lower triangle of a covariance is read, and the result is squeezed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import special, stats

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.linalg.parts import regular
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import POSITIVE, REAL, Domain, case, via


@nondifferentiable
def is_singular(cov: Any) -> bool:
    """Tell whether SciPy takes a covariance to be singular."""
    values = np.linalg.eigvalsh(np.asarray(cov, float))
    return bool(values[0] <= 1e6 * np.finfo(float).eps * np.max(np.abs(values)))


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Any, Any]:
    """Return the squared Mahalanobis distances, half the log determinant, and the dimension."""
    x, cov = as_reals(x), kernels.cast(as_reals(1.0 if cov is None else cov), np.float64)
    if mean is None:
        mean = np.zeros(len(cov) if np.ndim(cov) == 2 else 1)
    mean = np.atleast_1d(as_reals(mean))
    if np.ndim(mean) != 1:
        raise ValueError("Array 'mean' must be a vector.")
    dimension = len(mean)
    if np.ndim(cov) < 2:
        cov = cov * np.eye(dimension)
    if np.shape(cov) != (dimension, dimension):
        raise ValueError("Dimension mismatch between the arrays 'mean' and 'cov'.")
    if allow_singular and is_singular(cov):
        raise NoRuleError("The density has no derivative where the covariance is singular.")
    factor = np.linalg.cholesky(cov)
    if np.ndim(x) < 2:
        x = np.reshape(x, (-1, 1) if dimension == 1 else (1, -1))
    z = kernels.solve_triangular(factor, np.reshape(x - mean, (-1, dimension)).T, True)
    distances = np.reshape(np.sum(z**2, axis=0), np.shape(x)[:-1])
    return distances, np.sum(np.log(np.diagonal(factor))), dimension


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    distances, half_log_det, dimension = _whitened(x, mean, cov, allow_singular)
    return np.squeeze(-0.5 * distances) - (half_log_det + 0.5 * dimension * math.log(2 * math.pi))


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> Any:
    if not as_reals(df) > 0:
        raise ValueError("'df' must be greater than zero.")
    if df == np.inf:
        return _normal(x, loc, shape, allow_singular)
    distances, half_log_det, dimension = _whitened(x, loc, shape, allow_singular)
    power = 0.5 * (df + dimension)
    constant = (
        special.gammaln(power) - special.gammaln(0.5 * df) - 0.5 * dimension * np.log(np.pi * df)
    )
    return constant - half_log_det - power * np.squeeze(np.log1p(distances / df))


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = as_reals(x), as_reals(alpha)
    if np.ndim(alpha) != 1 or np.min(alpha) <= 0:
        raise ValueError("The parameters must be a vector of numbers greater than 0.")
    if len(x) + 1 == len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    if len(x) != len(alpha) or np.min(x) < 0 or np.any(np.abs(np.sum(x, axis=0) - 1) > 1e-9):
        raise ValueError("The input vector 'x' must lie within the normal simplex.")
    terms = special.xlogy(alpha - 1, x.T)
    constant = special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha))
    return np.squeeze(np.sum(terms, axis=-1).T) + constant


# Before that, SciPy replaced the last probability by what the others leave.
_NEEDS_A_SUM_OF_ONE = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    tolerance = 10 * np.finfo(np.result_type(as_array(p), np.float32)).eps
    x, n, p = np.floor(as_reals(x)), as_reals(n), kernels.cast(as_reals(p), np.float64)
    rest = 1 - np.sum(p[..., :-1], axis=-1, keepdims=True)
    if _NEEDS_A_SUM_OF_ONE:
        rest = np.where(np.abs(rest - p[..., -1:]) > tolerance, np.nan, p[..., -1:])
    p = np.concatenate([p[..., :-1], rest], axis=-1)
    terms = special.xlogy(x, np.maximum(p, 0)) - special.gammaln(x + 1)
    possible = np.all(x >= 0, axis=-1) & (np.sum(x, axis=-1) == n)
    value = np.where(possible, special.gammaln(n + 1) + np.sum(terms, axis=-1), -np.inf)
    return value + np.where(np.all(p > -1e-15, axis=-1), 0.0, np.nan)


class Frozen(Substitute):
    """Stands for a frozen distribution whose parameters carry a derivative."""

    def __init__(self, logpdf: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._logpdf, self._args, self._kwargs = logpdf, args, kwargs

    def logpdf(self, x: Any) -> Any:
        return self._logpdf(x, *self._args, **self._kwargs)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def logpmf(self, x: Any) -> Any:
        return self.logpdf(x)

    def pmf(self, x: Any) -> Any:
        return self.pdf(x)


def _register(
    distribution: Any, method: str, logpdf: Callable[..., Any], samples: Any, fit: Any = None
) -> None:
    """`fit` makes valid arguments of a sample's, if a small change to those would not be."""

    def through(function: Any, given: Any) -> Any:
        return via(lambda *args: function(*(fit(*args) if fit else args)), *given.args)

    logarithm, plain = getattr(distribution, f"log{method}"), getattr(distribution, method)
    composite(logarithm, samples=[through(logarithm, samples[0])] if fit else samples)(logpdf)

    @composite(plain, samples=[through(plain, samples[0])] if fit else samples[:1])
    def density(*args: Any, **kwargs: Any) -> Any:
        return np.exp(logpdf(*args, **kwargs))

    def frozen_density(x: Any, *args: Any) -> Any:
        return getattr(distribution(*args), method)(x)

    @composite(distribution, samples=[through(frozen_density, samples[0])])
    def freeze(*args: Any, seed: Any = None, **kwargs: Any) -> Any:
        return Frozen(logpdf, args, kwargs)


def _register_frozen(frozen: Any, logpdf: Callable[[Any, Any], Any], x: Any) -> None:
    composite(type(frozen).logpdf, samples=[via(lambda x: frozen.logpdf(x), x)])(logpdf)

    @composite(type(frozen).pdf, samples=[via(lambda x: frozen.pdf(x), x)])
    def density(self: Any, x: Any) -> Any:
        return np.exp(logpdf(self, x))


_COV = regular(2, 2, domain=REAL)
_SHARES = Domain(0.1, 0.4)(2)

_register(
    stats.multivariate_normal,
    "pdf",
    _normal,
    [
        case(REAL(3, 2), REAL(2), _COV),
        case(REAL(2), REAL(2), cov=POSITIVE(2)),
        case(REAL(2), cov=_COV),
        case(REAL(3), REAL(), POSITIVE()),
        case(REAL(2, 1, 2), mean=[REAL(), 0.0], cov=POSITIVE()),
    ],
)
_register(stats.multivariate_t, "pdf", _student, [case(REAL(3, 2), REAL(2), _COV, POSITIVE())])
_register(
    stats.dirichlet,
    "pdf",
    _dirichlet,
    [case(_SHARES, POSITIVE(3)), case(np.full((2, 3), 0.5), POSITIVE(2))],
)
_register(
    stats.multinomial,
    "pmf",
    _multinomial,
    [case(np.array([[1, 2, 0], [1, 1, 1]]), 3, POSITIVE(3))],
    fit=lambda x, n, p: (x, n, p / np.sum(p)),
)
_register_frozen(
    stats.multivariate_normal([0.0, 1.0], [[2.0, 0.5], [0.5, 1.0]]),
    lambda self, x: _normal(x, self.mean, self.cov, self.allow_singular),
    REAL(3, 2),
)
_register_frozen(
    stats.multivariate_t([0.0, 1.0], df=3),
    lambda self, x: _student(x, self.loc, self.shape, self.df, True),
    REAL(2),
)
_register_frozen(
    stats.dirichlet([1.0, 2.0, 3.0]), lambda self, x: _dirichlet(x, self.alpha), _SHARES
)
