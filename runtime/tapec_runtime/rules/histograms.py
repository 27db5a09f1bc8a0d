"""Rules for binning. Which bin a point falls in is constant; weights and edges are not."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import POSITIVE, REAL, case

_LABELS = np.array([0, 2, 0])


@linear(np.bincount, "weights", samples=[case(_LABELS, REAL(3)), case(_LABELS, REAL(3), 5)])
def _bincount(g: Any, x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    return g[np.asarray(x, np.intp)]


@nondifferentiable
def _bin_count(a: Any, bins: Any, limits: Any) -> int:
    return len(np.histogram_bin_edges(a, bins, limits)) - 1


@composite(np.histogram_bin_edges, samples=[case(REAL(5), 3), case(REAL(5), "sturges")])
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a, bins = as_array(a), bins if isinstance(bins, str) else as_array(bins)
    if not isinstance(bins, str) and np.ndim(bins) == 1:
        if np.any(bins[:-1] > bins[1:]):
            raise ValueError("`bins` must increase monotonically, when an array")
        return bins
    if range is not None:
        low, high = range
    else:
        spanned = np.ravel(a) if np.size(a) else np.array([0, 1], a.dtype)
        low, high = np.min(spanned), np.max(spanned)
    if low == high:
        low, high = low - 0.5, high + 0.5
    dtype = np.result_type(low, high, a, 0.0)
    return np.linspace(low, high, _bin_count(a, bins, range) + 1, dtype=dtype)


@nondifferentiable
def slots_of(points: Any, edges: Any) -> Any:
    """Number the bins from one, leaving a slot at each end for the points outside."""
    return np.searchsorted(edges, points, "right") - (points == edges[-1])


def _binned(columns: Any, edges: Any, weights: Any, density: Any) -> Any:
    slots = tuple([slots_of(column, edge) for column, edge in zip(columns, edges, strict=True)])
    shape = tuple([len(edge) + 1 for edge in edges])
    totals = kernels.scatter(1.0 if weights is None else weights, shape, slots)
    totals = totals[(slice(1, -1),) * len(edges)]
    if not density:
        return np.copy(totals)
    totals = totals / np.sum(totals)
    for axis, edge in enumerate(edges):
        widths = kernels.cast(edge[1:] - edge[:-1], float)
        totals = totals / widths[(...,) + (None,) * (len(edges) - 1 - axis)]
    return totals


@composite(
    np.histogram,
    samples=[
        case(REAL(5), 3),
        case(REAL(2, 3), [-1.0, 0.0, 2.0], weights=REAL(2, 3)),
        case(REAL(5), 2, density=True, weights=POSITIVE(5)),
    ],
)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = as_array(a)
    if weights is not None and np.shape(as_array(weights)) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    edges = _edges(a, bins, range)
    weights = None if weights is None else np.ravel(as_array(weights))
    totals = _binned([np.ravel(a)], [edges], weights, density)
    if density:
        return totals, edges
    return kernels.cast(totals, np.intp if weights is None else np.result_type(weights)), edges


@composite(np.histogramdd, samples=[case(REAL(5, 2), (2, 3), weights=POSITIVE(5), density=True)])
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(sample, (list, tuple)):
        sample = np.transpose(as_array(sample))
    columns = list(np.transpose(sample)) if np.ndim(sample) == 2 else [sample]
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    edges = [_edges(*axis) for axis in zip(columns, bins, limits, strict=True)]
    weights = None if weights is None else kernels.cast(as_array(weights), float)
    return _binned(columns, edges, weights, density), edges


@composite(np.histogram2d, samples=[case(REAL(5), REAL(5), 2, weights=REAL(5))])
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if not np.isscalar(bins) and len(bins) != 2:
        bins = [bins, bins]
    totals, edges = _histogramdd([x, y], bins, range, density, weights)
    return totals, edges[0], edges[1]
