"""Rules for sorting, order statistics and sets. A derivative follows its value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import Function, adjoint, composite, nondifferentiable
from tapec_runtime.rules.axes import lanes, reduced
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.reductions import along_axes
from tapec_runtime.rules.statistics import with_gaps
from tapec_runtime.samples import ANY, REAL, UNIT, case, via


@composite(np.sort, samples=[ANY(4), case(ANY(3, 2), 0), case(ANY(2, 3), None, stable=True)])
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        a, axis = np.ravel(a), 0
    return np.take_along_axis(a, np.argsort(a, axis, kind, stable=stable), axis)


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


# Medians and quantiles. Sorting puts NaN last, so skipping it only shortens a lane.


def _ranked(rows: Any, ranks: Any) -> Any:
    """Return the element of each sorted lane at `ranks`, whose leading axes come first."""
    lead = np.ndim(ranks) - (np.ndim(rows) - 1)
    return np.take_along_axis(rows[(None,) * lead], ranks[..., None], -1)[..., 0]


def _lengths(rows: Any, skips_nan: bool) -> Any:
    if skips_nan:
        return np.asarray(np.maximum(np.sum(~np.isnan(rows), axis=-1), 1))
    return np.full(np.shape(rows)[:-1], np.shape(rows)[-1])


def _finished(result: Any, rows: Any, skips_nan: bool) -> Any:
    if not skips_nan:
        result = np.where(np.isnan(rows[..., -1]), rows[..., -1], result)
    return result if np.ndim(result) else result[()]


def _median(function: Function, skips_nan: bool, *samples: Any) -> None:
    @composite(function, samples=(*along_axes(REAL), *samples))
    def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        a = as_array(a)
        if np.size(a) == 0:
            return np.mean(a, axis, keepdims=keepdims)
        rows = np.sort(lanes(a, axis))
        n = _lengths(rows, skips_nan)
        middle = (_ranked(rows, (n - 1) // 2) + _ranked(rows, n // 2)) / 2
        return reduced(_finished(middle, rows, skips_nan), a, axis, keepdims)


_median(np.median, False)
_median(np.nanmedian, True, with_gaps(np.nanmedian, 1))

#: The plotting positions, alpha and beta, of the methods that are continuous in `q`.
_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


@nondifferentiable
def _stepped_rank(n: Any, q: Any, method: Any) -> Any:
    """Return the rank that a method which is piecewise constant in `q` gives lanes of length n."""
    rank = np.zeros(np.shape(q) + np.shape(n))
    for length in np.unique(n):
        found = np.quantile(np.arange(float(length)), q, method=method)
        rank = np.where(n == length, np.reshape(found, np.shape(q) + (1,) * np.ndim(n)), rank)
    return rank


def _interpolated(rows: Any, n: Any, q: Any, method: str) -> Any:
    if method in _POSITIONS:
        alpha, beta = _POSITIONS[method]
        rank = np.reshape(q, np.shape(q) + (1,) * np.ndim(n)) * (n + (1 - alpha - beta))
        rank = rank + (alpha - 1)
    else:
        rank = _stepped_rank(n, q, method)
    below = np.floor(rank)
    above = below + 1 if method in _POSITIONS else np.ceil(rank)
    low = _ranked(rows, np.asarray(np.clip(below, 0, n - 1), np.intp))
    high = _ranked(rows, np.asarray(np.clip(above, 0, n - 1), np.intp))
    return np.where(above == below, low, low + (high - low) * (rank - below))


@nondifferentiable
def _quantile_dtype(dtype: Any, q: Any, method: Any) -> Any:
    """Ask NumPy, whose versions differ. It also checks `q` and `method`."""
    return np.quantile(np.zeros(1, dtype), q, method=method).dtype


def _quantile(function: Function, whole: int, skips_nan: bool, *samples: Any) -> None:
    usual = (
        case(REAL(5), 0.3 * whole),
        via(lambda a, q: function(a, q * whole, 1, keepdims=True), REAL(2, 4), UNIT(2)),
        case(REAL(2, 2, 2), [0, 0.6 * whole, whole], (0, 2), method="hazen"),
        case(REAL(4, 2), 0.4 * whole, 0, method="midpoint"),
    )

    @composite(function, samples=(*usual, *samples))
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        a, q = as_array(a), as_array(q) / whole
        rows = np.sort(lanes(a, axis))
        dtype = _quantile_dtype(np.result_type(a), q, method)
        result = _interpolated(rows, _lengths(rows, skips_nan), q, method)
        return reduced(kernels.cast(_finished(result, rows, skips_nan), dtype), a, axis, keepdims)


_quantile(np.quantile, 1, False)
_quantile(np.percentile, 100, False)
_quantile(np.nanquantile, 1, True, with_gaps(np.nanquantile, [0.3, 0.6], 1))
_quantile(np.nanpercentile, 100, True, with_gaps(np.nanpercentile, 70, 1, method="lower"))

# Sets. Among equal values, the first takes the derivative.


@nondifferentiable
def _unique_places(ar: Any, axis: Any, equal_nan: bool) -> Any:
    return np.unique(ar, True, True, True, axis, equal_nan=equal_nan)[1:]


@composite(np.unique, samples=[ANY(2, 2), case(REAL(3, 2), True, True, True, axis=0)])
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
