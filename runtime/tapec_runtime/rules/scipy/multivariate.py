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
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.linalg.parts import regular
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.scipy.gaussians import cumulated
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import POSITIVE, REAL, Domain, case, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.graph import plain

# To SciPy a covariance is singular if its eigenvalues' ratio is no more than this.
_CONDITION = 1e6 * 2.0**-52


@nondifferentiable
@primitive
def is_singular(cov: Any) -> bool:
    """Tell whether SciPy takes a covariance to be singular."""
    try:  # This settles most cases for far less than the eigenvalues cost.
        shifted = cov - _CONDITION * np.trace(cov) * np.eye(len(cov))
        return not np.isfinite(np.linalg.cholesky(shifted)[-1, -1])
    except np.linalg.LinAlgError:
        values = np.linalg.eigvalsh(cov)
        return not values[0] > _CONDITION * np.max(np.abs(values))


class Factored:
    """A covariance as it was when it was given, by its Cholesky factor."""

    def __init__(self, cov: Any, dimension: int, allow_singular: bool) -> None:
        cov = kernels.cast(as_reals(1.0 if cov is None else cov), np.float64)
        if np.ndim(cov) < 2:
            cov = cov * np.eye(dimension)
        if np.shape(cov) != (dimension, dimension):
            raise ValueError("Dimension mismatch between the arrays 'mean' and 'cov'.")
        if allow_singular and is_singular(cov):
            raise NoRuleError("The density has no derivative where the covariance is singular.")
        self.given, self._factor = cov, np.linalg.cholesky(cov)
        self.log_det = 2 * np.sum(np.log(np.diagonal(self._factor)))
        # The determinant and the trace bound the eigenvalues' ratio, closely if there are few.
        others = max(dimension - 1, 1)
        bound = self.log_det - dimension * np.log(np.trace(cov)) + others * math.log(others)
        if not bound > math.log(_CONDITION) and is_singular(cov):
            raise np.linalg.LinAlgError("The input matrix must be symmetric positive definite.")

    def distances(self, deviations: Any) -> Any:
        """Return the squared Mahalanobis length of each row."""
        return np.sum(kernels.solve_triangular(self._factor, deviations.T, True) ** 2, axis=0)


@nondifferentiable
def whitening(cov: Any) -> tuple[Any, Any]:
    """Return the matrix and the log determinant of a covariance that SciPy has factored."""
    matrix = cov.U if hasattr(cov, "U") else cov.whiten(np.eye(cov.shape[-1]))
    if cov.rank < len(matrix):
        raise NoRuleError("The density has no derivative where the covariance is singular.")
    return np.array(matrix, float), np.float64(cov.log_pdet)


class Whitened:
    """A constant covariance that SciPy has factored."""

    def __init__(self, cov: Any) -> None:
        matrix, log_det = whitening(cov)
        self.given = cov
        self._matrix = kernels.cast(np.reshape(matrix, (len(matrix), -1)), np.float64)
        self.log_det = kernels.cast(np.reshape(log_det, ()), np.float64)

    def distances(self, deviations: Any) -> Any:
        return np.sum((deviations @ self._matrix) ** 2, axis=1)


def _prepared(mean: Any, cov: Any, allow_singular: bool) -> tuple[Any, Any]:
    """Return the mean as a vector, which may be the user's own array, and the covariance."""
    if isinstance(cov, stats.Covariance):
        return np.broadcast_to(as_reals(0.0 if mean is None else mean), cov.shape[-1]), Whitened(
            cov
        )
    cov = as_reals(cov)
    if mean is None:
        mean = np.zeros(len(cov) if np.ndim(cov) == 2 else 1)
    mean = as_reals(mean)
    mean = mean if np.result_type(mean) == np.float64 else kernels.cast(mean, np.float64)
    if np.ndim(mean) > 1 and np.size(mean) != 1:
        raise ValueError("Array 'mean' must be a vector.")
    mean = mean if np.ndim(mean) == 1 else np.reshape(mean, 1)
    return mean, Factored(cov, len(mean), allow_singular)


def _elliptical(x: Any, mean: Any, cov: Any, df: Any = None) -> Any:
    """Return the logarithm of Student's density, or without `df` of the normal one."""
    x, mean = as_reals(x), np.ravel(as_reals(mean))
    dimension = len(mean)
    if np.ndim(x) < 2:
        x = np.reshape(x, (-1, 1) if dimension == 1 else (1, -1))
    distances = cov.distances(np.reshape(x - mean, (-1, dimension)))
    distances = np.squeeze(np.reshape(distances, np.shape(x)[:-1]))
    if df is None or df == np.inf:
        return -0.5 * (distances + cov.log_det + dimension * math.log(2 * math.pi))
    power = 0.5 * (df + dimension)
    constant = special.gammaln(power) - special.gammaln(0.5 * df)
    constant = constant - 0.5 * (dimension * np.log(np.pi * df) + cov.log_det)
    return constant - power * np.log1p(distances / df)


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return Normal(mean, cov, allow_singular).logpdf(x)


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> Any:
    return Student(loc, shape, df, allow_singular).logpdf(x)


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = as_reals(x), as_reals(alpha)
    if np.ndim(alpha) != 1 or np.min(alpha) <= 0:
        raise ValueError("The parameters must be a vector of numbers greater than 0.")
    if len(x) + 1 == len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    if len(x) != len(alpha) or np.min(x) < 0 or np.any(np.abs(np.sum(x, axis=0) - 1) > 1e-9):
        raise ValueError("The input vector 'x' must lie within the normal simplex.")
    if np.any((x.T == 0) & (alpha < 1)):
        raise ValueError("Each entry in 'x' must be greater than zero if its alpha is less than 1.")
    terms = special.xlogy(alpha - 1, x.T)
    constant = special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha))
    return np.squeeze(np.sum(terms, axis=-1).T) + constant


# Before that, SciPy replaced the last probability by what the others leave.
_NEEDS_A_SUM_OF_ONE = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    tolerance = 10 * np.finfo(np.result_type(as_array(p), np.float32)).eps
    x, n, p = as_reals(x), np.trunc(as_reals(n)), kernels.cast(as_reals(p), np.float64)
    last, rest = p[..., -1:], 1 - np.sum(p[..., :-1], axis=-1, keepdims=True)
    adds_up = np.abs(rest - last) <= tolerance
    if _NEEDS_A_SUM_OF_ONE:
        last = np.where(adds_up, last, np.nan)
    else:  # A difference would lose the digits of a small probability.
        last = np.where(adds_up & (last < 1e-6), last, rest)
    p, counts = np.concatenate([p[..., :-1], last], axis=-1), np.floor(x)
    terms = special.xlogy(counts, np.maximum(p, 0)) - special.gammaln(counts + 1)
    possible = np.all((x >= 0) & (x == counts), axis=-1) & (np.sum(counts, axis=-1) == n)
    value = np.where(possible, special.gammaln(n + 1) + np.sum(terms, axis=-1), -np.inf)
    return value + np.where(np.all(p > -1e-15, axis=-1) & (n >= 0), 0.0, np.nan)


# The frozen distributions. Each copies what SciPy's copies, and keeps the arrays that it keeps.


class Density(Substitute):
    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


class Normal(Density):
    _original = stats.multivariate_normal([0.0, 1.0], [[2.0, 0.5], [0.5, 1.0]])

    def __init__(
        self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> None:
        self.mean, self._cov = _prepared(mean, cov, allow_singular)
        self.dim, self._seed = len(self.mean), seed

    def logpdf(self, x: Any) -> Any:
        return _elliptical(x, self.mean, self._cov)

    def cdf(self, x: Any, *, lower_limit: Any = None, rng: Any = None) -> Any:
        options = {"lower_limit": lower_limit} | ({} if rng is None else {"rng": rng})
        value = self._left_behind().cdf(peeked(x), **peeked(options))
        return cumulated(value, x, self.mean, self._cov.given, lower_limit)

    def logcdf(self, x: Any, *, lower_limit: Any = None, rng: Any = None) -> Any:
        return np.log(self.cdf(x, lower_limit=lower_limit, rng=rng))

    def _left_behind(self) -> Any:
        return stats.multivariate_normal(*plain((self.mean, self._cov.given)), seed=self._seed)


class Student(Density):
    _original = stats.multivariate_t([0.0, 1.0], df=3)

    def __init__(
        self,
        loc: Any = None,
        shape: Any = 1,
        df: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
    ) -> None:
        self.df = 1 if df is None else as_reals(df)
        if not self.df > 0:
            raise ValueError("'df' must be greater than zero.")
        self.loc, self._shape = _prepared(loc, shape, allow_singular)
        self.dim, self._seed = len(self.loc), seed

    def logpdf(self, x: Any) -> Any:
        return _elliptical(x, self.loc, self._shape, self.df)

    def _left_behind(self) -> Any:
        return stats.multivariate_t(*plain((self.loc, self._shape.given, self.df)), seed=self._seed)


class Dirichlet(Density):
    _original = stats.dirichlet([1.0, 2.0, 3.0])

    def __init__(self, alpha: Any, seed: Any = None) -> None:
        self.alpha, self._seed = as_reals(alpha), seed

    def logpdf(self, x: Any) -> Any:
        return _dirichlet(x, self.alpha)

    def _left_behind(self) -> Any:
        return stats.dirichlet(plain(self.alpha), self._seed)


class Multinomial(Substitute):
    _original = stats.multinomial(1, [0.5, 0.5])

    def __init__(self, n: Any, p: Any, seed: Any = None) -> None:
        self._n, self._p, self._seed = np.copy(as_reals(n)), np.copy(as_reals(p)), seed

    def logpmf(self, x: Any) -> Any:
        return _multinomial(x, self._n, self._p)

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))

    def _left_behind(self) -> Any:
        return stats.multinomial(plain(self._n), plain(self._p), self._seed)


def _register(distribution: Any, frozen: Any, logpdf: Callable[..., Any], samples: Any) -> None:
    is_discrete = frozen is Multinomial

    def through(function: Any) -> Any:
        if is_discrete:  # The probabilities must still add up to one after a small change.
            return via(lambda x, n, p: function(x, n, p / np.sum(p)), *samples[0].args)
        return via(lambda *args: function(*args), *samples[0].args)

    method = "pmf" if is_discrete else "pdf"
    logarithm, direct = getattr(distribution, f"log{method}"), getattr(distribution, method)
    composite(logarithm, samples=[through(logarithm)] if is_discrete else samples)(logpdf)

    @composite(direct, samples=[through(direct)] if is_discrete else samples[:1])
    def density(*args: Any, **kwargs: Any) -> Any:
        return np.exp(logpdf(*args, **kwargs))

    def frozen_density(x: Any, *args: Any) -> Any:
        return getattr(distribution(*args), method)(x)

    @composite(distribution, samples=[through(frozen_density)])
    def freeze(*args: Any, **kwargs: Any) -> Any:
        return frozen(*args, **kwargs)


def _register_frozen(frozen: Any, logpdf: Callable[[Any, Any], Any], x: Any) -> None:
    composite(type(frozen).logpdf, samples=[via(lambda x: frozen.logpdf(x), x)])(logpdf)

    @composite(type(frozen).pdf, samples=[via(lambda x: frozen.pdf(x), x)])
    def density(self: Any, x: Any) -> Any:
        return np.exp(logpdf(self, x))


_COV = regular(2, 2, domain=REAL)
_SHARES = Domain(0.1, 0.4)(2)

_register(
    stats.multivariate_normal,
    Normal,
    _normal,
    [
        case(REAL(3, 2), REAL(2), _COV),
        case(REAL(2), REAL(2), cov=POSITIVE(2)),
        case(REAL(2), cov=_COV),
        case(REAL(3), REAL(), POSITIVE()),
        case(REAL(2, 1, 2), mean=[REAL(), 0.0], cov=POSITIVE()),
    ],
)
_register(stats.multivariate_t, Student, _student, [case(REAL(3, 2), REAL(2), _COV, POSITIVE())])
_register(
    stats.dirichlet,
    Dirichlet,
    _dirichlet,
    [case(_SHARES, POSITIVE(3)), case(np.full((2, 3), 0.5), POSITIVE(2))],
)
_register(
    stats.multinomial,
    Multinomial,
    _multinomial,
    [case(np.array([[1, 2, 0], [1, 1, 1]]), 3, POSITIVE(3))],
)
_register_frozen(
    Normal._original,
    lambda self, x: _elliptical(x, self.mean, Whitened(self.cov_object)),
    REAL(3, 2),
)
_register_frozen(
    Student._original,
    lambda self, x: _elliptical(x, self.loc, Whitened(self.shape_info), self.df),
    REAL(2),
)
_register_frozen(Dirichlet._original, lambda self, x: _dirichlet(x, self.alpha), _SHARES)
