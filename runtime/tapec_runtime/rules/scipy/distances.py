"""Rules for `scipy.spatial.distance`. A distance has derivative 0 where two points coincide."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, nondifferentiable
from tapec_runtime.rules.linalg.norms import scaled_length, vector_norm
from tapec_runtime.rules.linalg.parts import regular
from tapec_runtime.rules.operands import as_array, as_doubles, as_reals
from tapec_runtime.samples import POSITIVE, REAL, case, via

_ORDERS = {"cityblock": 1, "chebyshev": np.inf}
_ALIASES = {
    alias: metric
    for metric, aliases in {
        "euclidean": "e eu euclid",
        "sqeuclidean": "sqe sqeuclid",
        "seuclidean": "s se",
        "cityblock": "c cb cblock",
        "chebyshev": "ch cheb cheby chebychev",
        "minkowski": "m mi pnorm",
        "mahalanobis": "mah mahal",
        "cosine": "cos",
        "correlation": "co",
    }.items()
    for alias in aliases.split()
}
_METRICS = ("euclidean", "sqeuclidean", "cosine", "correlation", "cityblock", "chebyshev")


@primitive
def squared_distances(a: Any, b: Any) -> Any:
    return distance.cdist(a, b, "sqeuclidean")


@nondifferentiable
def landmark(points: Any) -> Any:
    """Return a point near the others. Measuring from it spares digits, and changes no distance."""
    return np.nan_to_num(points[:1], posinf=0, neginf=0).sum(axis=0)


@adjoint(squared_distances, samples=[case(REAL(3, 2), REAL(4, 2))])
def _squared_distances(g: Any, ans: Any, a: Any, b: Any) -> Any:
    # Products of matrices, where differences would take memory for every pair and dimension.
    origin = landmark(a)
    a = kernels.absorb(a - origin, np.any(g != 0, axis=1)[:, None])
    b = kernels.absorb(b - origin, np.any(g != 0, axis=0)[:, None])
    return 2 * (np.sum(g, axis=1)[:, None] * a - g @ b), 2 * (
        np.sum(g, axis=0)[:, None] * b - g.T @ a
    )


def _directions(points: Any, centred: bool) -> Any:
    if centred:
        points = points - np.mean(points, axis=1, keepdims=True)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@nondifferentiable
def canonical(metric: Any) -> Any:
    """Return the usual name of a metric."""
    if not isinstance(metric, str):
        return metric
    return _ALIASES.get(metric.lower(), metric.lower())


def _between(a: Any, b: Any, metric: Any, p: Any, w: Any, V: Any, VI: Any) -> Any:
    """Return the distance from each row of `a` to each row of `b`."""
    if np.ndim(a) != 2 or np.ndim(b) != 2 or np.shape(a)[1] != np.shape(b)[1]:
        raise ValueError("The points must be 2-dimensional arrays with equal numbers of columns.")
    a, b, metric = as_doubles(a), as_doubles(b), canonical(metric)
    if w is not None and np.any(as_array(w) < 0):
        raise ValueError("Input weights should be all non-negative")
    if metric == "seuclidean" and V is not None:
        metric, w = "euclidean", 1 / as_doubles(as_reals(V))
    if metric in ("euclidean", "sqeuclidean") and w is None:
        squares = squared_distances(a, b)
        return squares if metric == "sqeuclidean" else kernels.root(squares)
    if metric in ("cosine", "correlation") and w is None:
        centred = metric == "correlation"
        return squared_distances(_directions(a, centred), _directions(b, centred)) / 2
    gaps = a[:, None, :] - b
    if metric == "mahalanobis" and VI is not None:
        if np.shape(as_array(VI)) != np.shape(a)[1:] * 2:
            raise NoRuleError("VI must be a square matrix with a row for each coordinate.")
        return kernels.root(np.sum((gaps @ as_reals(VI)) * gaps, axis=-1))
    if metric in ("euclidean", "sqeuclidean"):
        squares = gaps**2 @ as_reals(w)
        return squares if metric == "sqeuclidean" else kernels.root(squares)
    if metric in ("minkowski", "cityblock", "chebyshev") and w is None:
        order = p if metric == "minkowski" else _ORDERS[metric]
        if order == np.inf and np.any(np.isnan(gaps)):
            raise NoRuleError("Whether SciPy's largest difference skips a NaN is not defined.")
        return vector_norm(gaps, order, -1)
    raise NoRuleError(
        f"The distance {metric!r} has no derivative with these arguments.",
        f"Those that have are {', '.join(_METRICS)}, minkowski, seuclidean with V, and "
        "mahalanobis with VI. Only the first two take weights.",
    )


_OPTIONS: list[dict[str, Any]] = [
    *({"metric": metric} for metric in _METRICS),
    {"metric": "minkowski", "p": 3},
    {"w": POSITIVE(3)},
    {"metric": "seuclidean", "V": POSITIVE(3)},
    {"metric": "mahalanobis", "VI": regular(3, 3, domain=REAL)},
]


@composite(
    distance.cdist, samples=[case(REAL(2, 3), REAL(3, 3), **options) for options in _OPTIONS]
)
def _cdist(
    XA: Any,
    XB: Any,
    metric: Any = "euclidean",
    *,
    p: Any = 2,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    return _between(as_reals(XA), as_reals(XB), metric, p, w, V, VI)


@composite(distance.pdist, samples=[REAL(4, 2), case(REAL(3, 2), "cityblock")])
def _pdist(
    X: Any, metric: Any = "euclidean", *, p: Any = 2, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    X = as_reals(X)
    return _between(X, X, metric, p, w, V, VI)[~np.tri(len(X), dtype=bool)]


@composite(spatial.distance_matrix, samples=[case(REAL(2, 2), REAL(3, 2))])
def _distance_matrix(x: Any, y: Any, p: Any = 2, threshold: int = 1000000) -> Any:
    return _cdist(x, y, "euclidean" if p == 2 else "minkowski", p=p)


@nondifferentiable
def square_places(count: int, force: Any) -> Any:
    """Return where each element of the square form is in the condensed, counting from one."""
    return distance.squareform(np.arange(1, count + 1), force)


@composite(
    distance.squareform,
    samples=[REAL(6), via(lambda a: distance.squareform((a - a.T) ** 2), REAL(3, 3))],
)
def _squareform(X: Any, force: Any = "no", checks: bool = True) -> Any:
    X = as_array(X)
    if np.ndim(X) == 1:
        return np.concatenate([np.zeros(1, np.result_type(X)), X])[square_places(len(X), force)]
    if checks and not (np.array_equal(X, X.T) and np.all(np.diagonal(X) == 0)):
        raise ValueError("Distance matrix 'X' must be symmetric, and its diagonal must be zero.")
    return X[~np.tri(len(X), dtype=bool)]


# Before version 1.18, SciPy avoids the underflow of the squares.
_IS_SCALED = bool(distance.euclidean([1e-200], [0.0]) > 0)


def _wraps(point: Any) -> Any:
    """Tell whether a point's squared length is too large for its own dtype."""
    is_inexact = np.issubdtype(np.result_type(point), np.inexact)
    return not is_inexact and np.dot(point, point) != np.dot(as_reals(point), as_reals(point))


def _of_two_points(metric: str) -> None:
    @composite(getattr(distance, metric), samples=[case(REAL(3), REAL(3))])
    def body(u: Any, v: Any, w: Any = None) -> Any:
        if metric == "cosine" and (_wraps(as_array(u)) or _wraps(as_array(v))):
            raise NoRuleError("SciPy's cosine overflows in these integers.", "Make them floats.")
        u, v = np.broadcast_arrays(as_reals(u), as_reals(v))
        if np.ndim(u) > 1:
            raise NoRuleError("A distance has a derivative for one pair at a time, not a stack.")
        if metric == "euclidean" and w is None:
            gap = np.asarray_chkfinite(u - v)
            return kernels.item(scaled_length(gap)) if _IS_SCALED else vector_norm(gap, 2, None)
        found = _between(u[None], v[None], metric, 2, w, None, None)[0, 0]
        return kernels.cast(found, np.result_type(u, v, 0.0))


for _metric in _METRICS:
    _of_two_points(_metric)
