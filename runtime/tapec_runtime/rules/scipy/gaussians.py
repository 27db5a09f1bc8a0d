"""`gaussian_kde`, and the distribution function of the multivariate normal."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import special, stats

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.linalg.parts import regular
from tapec_runtime.rules.operands import as_reals
from tapec_runtime.rules.proxies import valued
from tapec_runtime.samples import POSITIVE, REAL, via
from tapec_runtime.tape.access import exposed, peeked

_NORMAL = stats.multivariate_normal
_DATA = np.array([[0.1, 0.9, 0.4, 1.5], [1.0, 0.2, 0.7, 0.6]])
_DENSITY = stats.gaussian_kde(_DATA)


def _exponents(kde: Any, points: Any) -> Any:
    """Return the logarithm of each datum's kernel at each point, with a row for each point."""
    points, d = np.atleast_2d(as_reals(points)), kde.d
    if len(points) != d:
        if np.shape(points) != (1, d):
            raise ValueError(f"points have dimension {len(points)}, dataset has dimension {d}")
        points = np.transpose(points)
    root = np.linalg.cholesky(exposed(kde.covariance))
    points, data = (kernels.solve_triangular(root, x, True) for x in (points, exposed(kde.dataset)))
    squares = sum((points[k, :, None] - data[k]) ** 2 for k in range(d))
    return -0.5 * (squares + d * math.log(2 * math.pi)) - np.sum(np.log(np.diagonal(root)))


@composite(
    stats.gaussian_kde.evaluate,
    needs_tape=True,
    samples=[via(lambda x: _DENSITY.evaluate(x), POSITIVE(2, 3))],
)
def _evaluate(self: Any, points: Any) -> Any:
    return np.exp(_exponents(self, points)) @ exposed(self.weights)


@composite(
    stats.gaussian_kde.logpdf,
    needs_tape=True,
    samples=[via(lambda x: stats.gaussian_kde(_DATA[0]).logpdf(x), REAL(3))],
)
def _logpdf(self: Any, x: Any) -> Any:
    return special.logsumexp(_exponents(self, x), axis=1, b=exposed(self.weights))


@primitive
def orthant(b: Any, cov: Any) -> Any:
    """Return the probability that a centred normal vector is below `b`."""
    if len(b) < 2:
        return np.prod(special.ndtr(b / np.sqrt(np.diagonal(cov))))
    # From three dimensions on SciPy samples, and the seed keeps the result the same.
    return np.float64(_NORMAL(None, cov, True, 0, abseps=1e-7, releps=1e-7).cdf(b))


def _given(b: Any, cov: Any, k: int) -> tuple[Any, Any, Any]:
    """Return the density of one element at its limit, and the limits and covariance of the rest."""
    rest = np.flatnonzero(np.arange(len(b)) != k)
    gains = cov[rest, k] / cov[k, k]
    density = np.exp(-0.5 * b[k] ** 2 / cov[k, k]) / np.sqrt(2 * np.pi * cov[k, k])
    return density, b[rest] - gains * b[k], cov[rest][:, rest] - gains[:, None] * cov[k, rest]


def _slopes(b: Any, cov: Any) -> list[Any]:
    parts = (_given(b, cov, k) for k in range(len(b)))
    return [density * (orthant(*rest) if len(b) > 1 else 1.0) for density, *rest in parts]


_COV = regular(2, 2, domain=REAL)


def _symmetric_cdf(b: Any, cov: Any) -> Any:
    return _NORMAL.cdf(b, [0.1, 0.2], (cov + cov.T) / 2)


@adjoint(orthant, samples=[via(_symmetric_cdf, REAL(2), _COV)])
def _orthant(g: Any, ans: Any, b: Any, cov: Any) -> Any:
    """By the heat equation, the derivative in the covariance is half the Hessian in the limits."""
    slopes, rows = kernels.array(_slopes(b, cov)), []
    for k in range(len(b)):
        density, *rest = _given(b, cov, k)
        others = [density * each for each in _slopes(*rest)]
        row = kernels.array([*others[:k], 0.0, *others[k:]])
        rows.append(row - (np.arange(len(b)) == k) * (b[k] * slopes[k] + cov[k] @ row) / cov[k, k])
    return g * slopes, g * np.stack(rows) / 2


def _in_box(upper: Any, lower: Any, cov: Any) -> Any:
    """Add up the orthants at a box's corners. An infinite limit drops a corner, or a dimension."""
    total = 0.0
    for is_low in itertools.product((False, True), repeat=len(upper)):
        corner = np.where(is_low, lower, upper)
        kept = np.flatnonzero(peeked(corner) < np.inf)
        if not np.any(peeked(corner) == -np.inf):
            term = orthant(corner[kept], cov[kept][:, kept]) if len(kept) else 1.0
            total = total + (-1) ** sum(is_low) * term
    return total


def cumulated(value: Any, x: Any, mean: Any, cov: Any, lower_limit: Any) -> Any:
    """Return SciPy's `value` of the distribution function, with its derivatives."""
    cov = as_reals(getattr(cov, "covariance", cov))
    d = (len(cov) if np.ndim(cov) == 2 else 1) if mean is None else np.size(as_reals(mean))
    cov = cov if np.ndim(cov) == 2 else cov * np.eye(d)
    centre = np.ravel(0.0 if mean is None else as_reals(mean))
    ends = as_reals(x), as_reals(-np.inf if lower_limit is None else lower_limit)
    upper, lower = (np.reshape(each, (-1, d)) - centre for each in np.broadcast_arrays(*ends))
    boxes = [_in_box(*pair, cov) for pair in zip(upper, lower, strict=True)]
    return valued(value, kernels.array(boxes))


def _register(name: str, finish: Any) -> None:
    function, method = getattr(_NORMAL, name), getattr(type(_NORMAL()), name)

    def sampled(x: Any, mean: Any) -> Any:
        return function(x, mean, [[2.0, 0.5], [0.5, 1.0]], lower_limit=[-np.inf, -3.0])

    @composite(function, needs_tape=True, samples=[via(sampled, POSITIVE(3, 2), REAL(2))])
    def cdf(x: Any, mean: Any = None, cov: Any = 1, *args: Any, **options: Any) -> Any:
        value = _NORMAL.cdf(*peeked((x, mean, cov, *args)), **peeked(options))
        return finish(cumulated(value, x, mean, cov, options.get("lower_limit")))

    frozen = _NORMAL([0.0, 1.0], [[2.0, 0.5], [0.5, 1.0]])

    @composite(method, needs_tape=True, samples=[via(getattr(frozen, name), REAL(2))])
    def of_frozen(self: Any, x: Any, **options: Any) -> Any:
        value = self.cdf(peeked(x), **peeked(options))
        return finish(cumulated(value, x, self.mean, self.cov, options.get("lower_limit")))


_register("cdf", lambda probability: probability)
_register("logcdf", np.log)
