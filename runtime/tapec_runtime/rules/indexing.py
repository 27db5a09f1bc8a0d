"""Rules for reading elements by index or by mask."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.axes import along, count
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case, via
from tapec_runtime.singular.events import TIE_AT_ZERO
from tapec_runtime.traits import Trait

_REPEATS = np.array([0, 2, 0])
_MASK = np.array([True, False, True])


@linear(
    operator.getitem,
    "a",
    method="__getitem__",
    view="maybe",
    discards=True,
    traits=Trait.REPLAYS,
    samples=[
        case(ANY(3), -1),
        case(ANY(3, 3), np.s_[::-1, None, 1:]),
        case(ANY(3, 2), _REPEATS),
        case(ANY(3, 2, 3), np.s_[_REPEATS, :, [1, 1, 1]]),
        case(ANY(2, 3), np.s_[..., _MASK]),
    ],
)
def _getitem(g: Any, a: Any, index: Any, /) -> Any:
    return kernels.scatter(g, np.shape(a), index)


@nondifferentiable
def bounded(indices: Any, length: int, mode: Any) -> Any:
    """Return the indices that `take` and `put` use in the given mode."""
    indices = np.asarray(indices, np.intp)
    mode = {0: "clip", 1: "wrap", 2: "raise", None: "raise"}.get(mode, mode)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise":
        return indices
    return np.asarray(indices % length if mode == "wrap" else np.clip(indices, 0, length - 1))


def gathered(a: Any, indices: Any, axis: int | None) -> Any:
    """Return the entries of `a` at an integer array along an axis, in C order as `take` does."""
    if axis is None:
        return (a if np.ndim(a) == 1 else np.ravel(a))[indices]
    chosen = a[along(axis, indices)]
    return chosen if np.ndim(a) == 1 else np.copy(chosen, "C")


@composite(
    np.take,
    method="take",
    samples=[
        case(ANY(2, 3), [[5, 0], [0, 1]]),
        case(ANY(2, 3), _REPEATS, -1),
        case(ANY(2, 3), 1, 0),
        case(ANY(3), [-1, 4], mode="clip"),
        case(ANY(3), 4, mode="wrap"),
    ],
)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = as_array(a)
    if mode == "raise":
        return gathered(a, np.asarray(indices, np.intp), axis)
    return gathered(a, bounded(indices, count(a, axis), mode), axis)


def paired(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """Return the subscript that pairs `indices` along one axis with every place on the others."""
    ndim = np.ndim(a)
    if np.ndim(indices) != ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    index = [np.arange(np.shape(a)[k])[(...,) + (None,) * (ndim - 1 - k)] for k in range(ndim)]
    index[axis] = indices
    return tuple(index)


@composite(
    np.take_along_axis,
    samples=[case(ANY(2, 3), np.array([[2, 2], [0, 1]]), 1), case(ANY(2, 3), _REPEATS, None)],
)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = as_array(arr)
    if axis is None:
        return np.ravel(arr)[indices]
    return (
        arr[indices] if np.ndim(arr) == np.ndim(indices) == 1 else arr[paired(arr, indices, axis)]
    )


@composite(np.compress, samples=[case([0, 1], ANY(3, 2), 0), case(_MASK, ANY(2, 2))])
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return gathered(as_array(a), np.flatnonzero(condition), axis)


@composite(np.ndarray.compress, samples=[case(ANY(2, 3), _MASK, axis=1)])
def _compress_method(a: Any, /, condition: Any, axis: int | None = None) -> Any:
    return _compress(condition, a, axis)


@composite(np.extract, samples=[case(np.eye(2), ANY(2, 2))])
def _extract(condition: Any, arr: Any) -> Any:
    return gathered(as_array(arr), np.flatnonzero(condition), None)


@functools.partial(nondifferentiable, singularity=TIE_AT_ZERO)
def _nonzero_span(filt: Any, trim: Any) -> tuple[int, int]:
    if np.ndim(filt) != 1:
        raise NoRuleError("np.trim_zeros has a derivative in one dimension only.")
    length = len(np.trim_zeros(filt, trim))
    start = len(filt) - len(np.trim_zeros(filt, "f")) if "f" in trim.lower() else 0
    return start, start + length


@composite(np.trim_zeros, samples=[via(lambda a: np.trim_zeros(a * (_REPEATS > 0)), ANY(3))])
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    start, stop = _nonzero_span(as_array(filt), trim)
    return filt[start:stop]
