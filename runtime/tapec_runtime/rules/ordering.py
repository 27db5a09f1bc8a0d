"""Rules for sorting, order statistics and sets. A derivative follows its value."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import Function, adjoint, composite, nondifferentiable, overload
from tapec_runtime.rules.axes import lanes
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.reductions import along_axes
from tapec_runtime.rules.statistics import with_gaps
from tapec_runtime.samples import ANY, REAL, UNIT, case, via
from tapec_runtime.singular.events import tie


@composite(np.sort, samples=[ANY(4), case(ANY(3, 2), 0), case(ANY(2, 3), None, stable=True)])
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        a, axis = np.ravel(a), 0
    order = np.argsort(a, axis, kind, stable=stable) if kind or stable else np.argsort(a, axis)
    return np.take_along_axis(a, order, axis)


@composite(np.sort_complex, samples=[ANY(4)])
def _sort_complex(a: Any) -> Any:
    a = np.sort(as_array(a))
    return a if np.iscomplexobj(a) else kernels.cast(a, np.complex128)


@adjoint(
    np.partition,
    "a",
    samples=[case(REAL(5), 2), case(REAL(3, 2), [0, 1], 0), case(REAL(2, 2), 1, None)],
)
def _partition(g: Any, ans: Any, a: Any, kth: Any, axis: int | None = -1, kind: Any = None) -> Any:
    # np.argpartition may choose another order than np.partition did, so match the two by rank.
    ranks = np.argsort(np.argsort(a, axis), axis)
    places = np.take_along_axis(np.argsort(ans, axis), ranks, axis)
    return np.reshape(np.take_along_axis(g, places, axis), np.shape(a))


@composite(np.ndarray.sort, writes="a", samples=[ANY(4), case(ANY(3, 2), axis=0)])
def _sort_in_place(a: Any, /, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, axis, kind, stable=stable)


@composite(np.ndarray.partition, writes="a", samples=[case(REAL(5), 2)])
def _partition_in_place(a: Any, /, kth: Any, axis: int = -1) -> None:
    a[...] = np.partition(a, kth, axis)


if hasattr(np, "top_k"):  # NumPy 2.6 added both.

    @nondifferentiable
    def _top_places(a: Any, k: int, axis: Any, mode: str, sorted: bool) -> Any:
        return np.top_k(a, k, axis=axis, mode=mode, sorted=sorted)[1]  # type: ignore[attr-defined]

    @composite(np.top_k, samples=[case(REAL(2, 4), 2), case(REAL(2, 2), 3, axis=None)])
    def _top_k(
        a: Any, k: int, /, *, axis: Any = -1, mode: str = "largest", sorted: bool = True
    ) -> Any:
        places = _top_places(a := as_array(a), k, axis, mode, sorted)
        return np.take_along_axis(a, places, axis), places

    @composite(np.minmax, samples=along_axes(REAL))  # type: ignore[attr-defined]
    def _minmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        a = as_array(a)
        return np.min(a, axis, keepdims=keepdims), np.max(a, axis, keepdims=keepdims)


# A median or quantile lies on the line between two elements, which stay the same nearby.

#: The plotting positions, alpha and beta, of the methods that are continuous in `q`.
_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _rank_line(n: Any, q: Any, method: Any) -> tuple[Any, Any]:
    """Return the intercept and the slope in `q` of the rank chosen in lanes of length `n`."""
    if method in _POSITIONS:
        alpha, beta = _POSITIONS[method]
        return alpha - 1, n + 1 - alpha - beta
    rank = np.zeros(np.broadcast_shapes(q.shape, n.shape))
    for length in np.unique(n):
        found = np.quantile(np.arange(float(length)), q.ravel(), method=method)
        rank = np.where(n == length, found.reshape(q.shape), rank)
    return rank, 0


@nondifferentiable
def neighbours(a: Any, q: Any, axis: Any, method: str, skips_nan: bool) -> tuple[Any, ...]:
    """Return the flat places of the elements around each quantile, and its position between them.

    The position is `intercept + slope * q`. All four have the axes of `q`, then those left in `a`.
    """
    places = lanes(np.arange(np.size(a)).reshape(np.shape(a)), axis)
    rows = np.ravel(a)[places]
    order = np.take_along_axis(places, np.argsort(rows, kind="stable"), -1)
    present = np.sum(~np.isnan(rows), axis=-1)
    n = np.asarray(np.maximum(present, 1) if skips_nan else np.full_like(present, rows.shape[-1]))
    levels = np.reshape(q, np.shape(q) + (1,) * n.ndim)
    intercept, slope = _rank_line(n, levels, method)
    rank = intercept + slope * levels
    # A NaN sorts last, and is the result unless it is skipped.
    below = np.where(skips_nan | (present == n), np.floor(rank), n - 1)
    sorted_lanes = order[(None,) * np.ndim(q)]
    low, high = (
        np.take_along_axis(sorted_lanes, np.clip(at, 0, n - 1).astype(np.intp)[..., None], -1)[
            ..., 0
        ]
        for at in (below, below + 1)
    )
    return low, high, np.asarray(intercept - below), np.broadcast_to(slope, below.shape) * 1.0


def _shared(g: Any, a: Any, low: Any, high: Any, position: Any) -> Any:
    size = (np.size(a),)
    lower = kernels.scatter(g * (1 - position), size, low)
    return np.reshape(lower + kernels.scatter(g * position, size, high), np.shape(a))


def _median(function: Function, skips_nan: bool, *samples: Any) -> None:
    @adjoint(function, discards=True, samples=(*along_axes(REAL), *samples))
    def pullback(g: Any, ans: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if np.size(a) == 0:
            return np.zeros_like(a)
        low, high, intercept, slope = neighbours(a, 0.5, axis, "linear", skips_nan)
        return _shared(np.reshape(g, np.shape(low)), a, low, high, intercept + slope / 2)

    @overload(function, samples=[case(REAL(4), overwrite_input=False)])
    def sparing(a: Any, axis: Any = None, *, overwrite_input: bool, keepdims: bool = False) -> Any:
        return function(a, axis, keepdims=keepdims)


def _quantile(function: Function, whole: int, skips_nan: bool, *samples: Any) -> None:
    usual = (
        case(REAL(5), 0.3 * whole),
        via(lambda a, q: function(a, q * whole, 1, keepdims=True), REAL(2, 4), UNIT(2)),
        via(lambda a, q: function(a, q * whole, method="weibull"), REAL(9), UNIT()),
        case(REAL(2, 2, 2), [0, 0.6 * whole, whole], (0, 2), method="hazen"),
        case(REAL(4, 2), 0.4 * whole, 0, method="midpoint"),
    )

    @adjoint(function, discards=True, samples=(*usual, *samples))
    def pullback(
        g: Any,
        ans: Any,
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        if np.size(a) == 0:
            return np.zeros_like(a), np.zeros_like(q / whole)
        low, high, intercept, slope = neighbours(a, q / whole, axis, method, skips_nan)
        g, flat = np.reshape(g, np.shape(low)), np.ravel(a)
        levels = np.reshape(q / whole, np.shape(q) + (1,) * (np.ndim(low) - np.ndim(q)))
        rise = kernels.absorb(g * (flat[high] - flat[low]) * slope / whole, g)
        return (
            _shared(g, a, low, high, intercept + slope * levels),
            np.reshape(kernels.unbroadcast(rise, np.shape(levels)), np.shape(q)),
        )


_median(np.median, False)
_median(np.nanmedian, True, with_gaps(np.nanmedian, 1))
_quantile(np.quantile, 1, False)
_quantile(np.percentile, 100, False)
_quantile(np.nanquantile, 1, True, with_gaps(np.nanquantile, [0.3, 0.6], 1))
_quantile(np.nanpercentile, 100, True, with_gaps(np.nanpercentile, 70, 1, method="lower"))

# Sets. Among equal values, the first takes the derivative.


@functools.partial(nondifferentiable, singularity=tie(lambda ans, *args: ans[2][ans[1]] > 1))
def _unique_places(ar: Any, axis: Any, equal_nan: bool) -> Any:
    return np.unique(ar, True, True, True, axis, equal_nan=equal_nan)[1:]


def _repeats(ans: Any, ar: Any, *args: Any, **kwargs: Any) -> Any:
    return np.diff(np.sort(np.ravel(ar))) == 0


@composite(
    np.unique,
    singularity=tie(_repeats),
    samples=[ANY(2, 2), case(REAL(3, 2), True, True, True, axis=0)],
)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    ar = as_array(ar)
    index, inverse, counts = _unique_places(ar, axis, equal_nan)
    offered = ((index, return_index), (inverse, return_inverse), (counts, return_counts))
    extras = [extra for extra, wanted in offered if wanted]
    values = np.take(ar, index, axis)
    return (values, *extras) if extras else values


@nondifferentiable
def _places_in(pool: Any, function: Function, *args: Any, **kwargs: Any) -> Any:
    """Return where each value of a set function's result first occurs in `pool`."""
    order = np.argsort(pool, kind="stable")
    return order[np.searchsorted(pool[order], function(*args, **kwargs))]


def _set_function(function: Function) -> None:
    overlapping = via(lambda a: function(a[:3], a[1:]), REAL(4))

    @composite(function, samples=[overlapping])
    def chosen(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
        ar1, ar2 = as_array(ar1), as_array(ar2)
        pool = np.ravel(ar1) if function is np.setdiff1d else np.append(ar1, ar2)
        promise = (True,) if assume_unique else ()
        return pool[_places_in(pool, function, ar1, ar2, *promise)]


for _function in (np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d):
    _set_function(_function)


@composite(np.unique_values, samples=[REAL(2, 2)])
def _unique_values(x: Any, /) -> Any:
    pool = np.ravel(as_array(x))
    return pool[_places_in(pool, np.unique_values, pool)]


@nondifferentiable
def _result_class(function: Function) -> Any:
    return type(function([]))


def _unique_record(function: Function, index: bool, inverse: bool, counts: bool) -> None:
    @composite(function, samples=[REAL(2, 2)])
    def record(x: Any, /) -> Any:
        fields = np.unique(as_array(x), index, inverse, counts, equal_nan=False)  # type: ignore[call-overload]
        return _result_class(function)(*fields)


_unique_record(np.unique_all, True, True, True)
_unique_record(np.unique_inverse, False, True, False)
_unique_record(np.unique_counts, False, False, True)
