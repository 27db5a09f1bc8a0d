"""Composites for moments, weighted averages and covariances, and their forms that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Function, composite
from tapec_runtime.rules.axes import axes_of, count
from tapec_runtime.rules.operands import as_array, as_asked
from tapec_runtime.rules.reductions import along_axes
from tapec_runtime.samples import ANY, POSITIVE, REAL, Sample, case, via

_MASK = np.array([True, False, True])
_GAPS = np.array([[0, np.nan, 0, 0], [0, 0, np.nan, np.nan]], np.float32)


def with_gaps(function: Function, *args: Any, **kwargs: Any) -> Sample:
    """Describe a call on data in which some values are missing."""
    return via(lambda a: function(a + _GAPS, *args, **kwargs), REAL(2, 4))


_SPREADS = (
    *along_axes(ANY),
    case(ANY(2, 3), 0, ddof=1),
    case(ANY(2, 3), 1, where=_MASK, mean=ANY(2, 1)),
    case(ANY(2, 3), where=_MASK, correction=1),
)


@composite(np.var, method="var", samples=_SPREADS)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a = as_array(a)
    if dtype is not None and not np.issubdtype(dtype, np.inexact):
        raise NoRuleError("A variance that is summed in integers has no derivative.")
    if mean is None:
        masked = {} if where is None else {"where": where}
        mean = np.mean(as_asked(a, dtype), axis, keepdims=axis is not None, **masked)
    deviation = a - mean if where is None else np.where(where, a - mean, 0)
    squares = np.real(deviation * np.conj(deviation)) if np.iscomplexobj(a) else deviation**2
    squares = as_asked(squares, dtype)
    ddof = ddof if correction is None else correction
    if where is None and isinstance(ddof, int) and ddof == 0:
        return np.mean(squares, axis, keepdims=keepdims)
    total = np.sum(squares, axis, keepdims=keepdims)
    if where is None:
        return total / max(count(a, axis) - ddof, 0)
    mask = np.broadcast_to(where, np.shape(a))
    return total / np.maximum(
        np.sum(mask, axis, np.result_type(total), keepdims=keepdims) - ddof, 0
    )


@composite(np.std, method="std", samples=_SPREADS)
def _std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return kernels.root(_var(a, axis, dtype, **options))


def _skipping_nan(function: Function, plain: Function, *samples: Any) -> None:
    @composite(function, samples=(*along_axes(ANY), with_gaps(function, 1), *samples))
    def skipping(
        a: Any, axis: Any = None, dtype: Any = None, *, where: Any = None, **options: Any
    ) -> Any:
        a = as_array(a)
        present = ~np.isnan(a) if where is None else np.logical_and(~np.isnan(a), where)
        result = plain(a, axis, dtype, where=present, **options)
        ddof = options.get("correction", options.get("ddof"))
        if ddof is None:
            return result
        counts = np.sum(present, axis, keepdims=options.get("keepdims", False))
        return np.where(counts > ddof, result, np.nan)[()]


_skipping_nan(np.nansum, np.sum, case(ANY(2, 3), where=_MASK, initial=1.0))
_skipping_nan(np.nanprod, np.prod)
_skipping_nan(np.nanmean, np.mean)
_skipping_nan(np.nanvar, np.var, with_gaps(np.nanvar, ddof=1))
_skipping_nan(np.nanstd, np.std)


@composite(
    np.average,
    samples=[
        ANY(2, 3),
        case(ANY(3), weights=POSITIVE(3)),
        case(ANY(2, 3), 0, POSITIVE(2), returned=True),
        case(ANY(2, 3, 2), (2, 1), POSITIVE(2, 3), keepdims=True),
        case(ANY(2, 3), 1, returned=True),
    ],
)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a, axis = as_array(a), tuple(axis) if isinstance(axis, list) else axis
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        return (mean, np.zeros_like(mean) + count(a, axis)) if returned else mean
    weights = _aligned(as_array(weights), a, axis)
    total = np.sum(weights, axis, np.result_type(a, weights, 0.0), keepdims=keepdims)
    if np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (mean, np.zeros_like(mean) + total) if returned else mean


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Return weights that were given for the axes `axis` alone with an axis for each of `a`'s."""
    if np.ndim(weights) == np.ndim(a) and np.shape(weights) == np.shape(a):
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(axis, np.ndim(a))
    if np.shape(weights) != tuple([np.shape(a)[each] for each in axes]):
        raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
    padded = weights[(...,) + (None,) * (np.ndim(a) - len(axes))]
    return np.moveaxis(padded, tuple(range(len(axes))), axes)


def _variables(m: Any, rowvar: bool) -> Any:
    m = as_array(m)
    if np.ndim(m) > 2:
        raise ValueError("the data has more than 2 dimensions")
    return np.transpose(m) if np.ndim(m) == 2 and not rowvar else np.atleast_2d(m)


@composite(
    np.cov,
    unstable_type=True,
    samples=[
        ANY(4),
        case(ANY(2, 4), ANY(4), bias=True),
        case(ANY(3, 2), rowvar=False, fweights=[1, 2, 1], aweights=POSITIVE(3)),
        case(ANY(2, 3), fweights=[1, 2, 1], ddof=2),
    ],
)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    x = _variables(m, rowvar)
    if len(x) == 0:
        return np.zeros((0, 0))
    if y is not None:
        x = np.concatenate([x, _variables(y, rowvar or len(y) == 1)])
    x = kernels.cast(x, np.result_type(x, np.float64) if dtype is None else dtype)
    ddof = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - np.mean(x, axis=1, keepdims=True)
        freedom = np.shape(x)[1] - ddof
    else:
        reliability = 1.0 if aweights is None else kernels.cast(as_array(aweights), float)
        weights = reliability if fweights is None else reliability * as_array(fweights)
        if np.any(weights < 0):
            raise ValueError("weights cannot be negative")
        if np.shape(weights) != np.shape(x)[1:]:
            raise RuntimeError("incompatible numbers of samples and weights")
        total = np.sum(weights)
        if total == 0:
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        centred = x - np.sum(x * weights, axis=1, keepdims=True) / total
        weighted = centred * weights
        freedom = total - ddof * np.sum(weights * reliability) / total
    if np.iscomplexobj(x):
        weighted = np.conj(weighted)
    return np.squeeze(centred @ np.transpose(weighted) / max(freedom, 0))


@composite(
    np.corrcoef, unstable_type=True, samples=[case(ANY(4), ANY(4)), case(ANY(4, 2), rowvar=False)]
)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = np.cov(as_array(x), as_array(y), rowvar, dtype=dtype)
    if np.ndim(c) == 0:
        return c / c
    spread = np.sqrt(np.real(np.diagonal(c)))
    r = c / spread[:, None] / spread
    # Rounding can leave the interval, where the derivative is zero in any case.
    return r if np.iscomplexobj(r) else np.clip(r, -1, 1)
