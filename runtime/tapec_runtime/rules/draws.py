"""Random draws whose parameters are active, as functions of a draw that has none.

Each takes from the generator just what NumPy's own method would, so the stream is unchanged. Both
engines use these in place of a method of a `Generator` or a `RandomState`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import draws, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.traits import Trait


def _shape(size: Any, first: Any, second: Any = 0.0) -> Any:
    if size is not None or np.ndim(first) == np.ndim(second) == 0:
        return size
    return np.broadcast_shapes(np.shape(first), np.shape(second))


def _scaled(scale: Any, noise: Any) -> Any:
    _require_scale(scale)
    return scale * noise


def _require_scale(scale: Any) -> None:
    if np.any(np.signbit(scale) & ~np.isnan(scale)):
        raise ValueError("scale < 0")


def _normal(random: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = as_array(loc), as_array(scale)
    return loc + _scaled(scale, random.standard_normal(_shape(size, loc, scale)))


def _lognormal(random: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(random, mean, sigma, size))


def _laplace(random: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = as_array(loc), as_array(scale)
    return loc + _scaled(scale, random.laplace(0.0, 1.0, _shape(size, loc, scale)))


def _logistic(random: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = as_array(loc), as_array(scale)
    return loc + _scaled(scale, random.logistic(0.0, 1.0, _shape(size, loc, scale)))


def _gumbel(random: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    loc, scale = as_array(loc), as_array(scale)
    return loc + _scaled(scale, random.gumbel(0.0, 1.0, _shape(size, loc, scale)))


def _uniform(random: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = as_array(low), as_array(high)
    return low + (high - low) * random.random(_shape(size, low, high))


def _exponential(random: Any, scale: Any = 1.0, size: Any = None) -> Any:
    scale = as_array(scale)
    return _scaled(scale, random.standard_exponential(_shape(size, scale)))


def _rayleigh(random: Any, scale: Any = 1.0, size: Any = None) -> Any:
    scale = as_array(scale)
    return _scaled(scale, random.rayleigh(1.0, _shape(size, scale)))


def _gamma(random: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    shape, scale = as_array(shape), as_array(scale)
    return _scaled(scale, random.standard_gamma(shape, _shape(size, shape, scale)))


def _check_normal(is_legacy: bool, mean: Any, cov: Any, options: dict[str, Any]) -> None:
    """Raise or warn as NumPy does of these parameters."""
    spare = np.random.RandomState(0) if is_legacy else np.random.default_rng(0)
    spare.multivariate_normal(mean, cov, **options)


nondifferentiable(_check_normal, traits=Trait.CHECKS)


def _multivariate_normal(
    random: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    **options: Any,
) -> Any:
    mean, cov = as_array(mean), as_array(cov)
    is_legacy, method = isinstance(random, np.random.RandomState), options.get("method", "svd")
    _check_normal(is_legacy, mean, cov, {"check_valid": check_valid, "tol": tol, **options})
    leading = () if size is None else (size,) if np.ndim(size) == 0 else tuple(size)
    noise = random.standard_normal((*leading, len(mean)))
    if method == "cholesky":
        return mean + noise @ np.linalg.cholesky(cov).T
    if method == "eigh":
        spectrum, axes = np.linalg.eigh(cov)
        return mean + noise @ (axes * np.sqrt(np.abs(spectrum))).T
    left, spectrum, right = np.linalg.svd(cov)
    return mean + noise @ (np.sqrt(spectrum)[:, None] * (right if is_legacy else left.T))


def _permutation(random: Any, x: Any) -> Any:
    return as_array(x)[random.permutation(len(x))]


@nondifferentiable
def _as_weights(p: Any) -> Any:
    return np.array(p)


def _choice(random: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    a, weights = as_array(a), None if p is None else _as_weights(p)
    chosen = random.choice(a if np.ndim(a) == 0 else len(a), size, replace, weights)
    return chosen if np.ndim(a) == 0 else a[chosen]


for _draw in (
    *(_normal, _lognormal, _laplace, _logistic, _gumbel, _uniform, _exponential, _rayleigh),
    *(_gamma, _multivariate_normal, _permutation, _choice),
):
    draws[_draw.__name__[1:]] = _draw
