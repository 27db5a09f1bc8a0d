"""Composites for the functions that apply a user's function in a loop."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Function, composite
from tapec_runtime.rules.axes import axes_of, count
from tapec_runtime.rules.operands import as_array, as_doubles
from tapec_runtime.samples import ANY, REAL, case, via
from tapec_runtime.widening import wide


def _collected(results: list[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """Return the results of a loop over `shape`. As in NumPy, the first decides their dtype."""
    stacked = kernels.array(results, np.asarray(results[0]).dtype if dtype is None else dtype)
    return np.reshape(stacked, shape + np.shape(stacked)[1:])


@composite(
    np.apply_along_axis,
    samples=[
        case(np.prod, 0, ANY(2, 3)),
        case(lambda row, k: k * row[:, None] * row, 1, ANY(2, 2, 3), ANY()),
    ],
)
def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = as_array(arr)
    (axis,) = axes_of(operator.index(axis), np.ndim(arr))
    rows = np.moveaxis(arr, axis, -1)
    shape = np.shape(rows)[:-1]
    if count(rows, tuple(range(len(shape)))) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [as_array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(shape)]
    stacked = _collected(results, shape, None)
    own = range(np.ndim(stacked) - len(shape))
    return np.moveaxis(stacked, [len(shape) + k for k in own], [axis + k for k in own])


@composite(np.apply_over_axes, samples=[case(np.sum, ANY(2, 3, 2), [0, -1])])
def _apply_over_axes(func: Function, a: Any, axes: Any) -> Any:
    for axis in axes_of(axes, np.ndim(a)):
        result = func(a, axis)
        a = result if np.ndim(result) == np.ndim(a) else np.expand_dims(result, axis)
    return a


@composite(np.ndenumerate, samples=[via(lambda a: [x for _, x in np.ndenumerate(a)], ANY(2, 2))])
def _ndenumerate(arr: Any) -> Any:
    arr = as_array(arr)
    return ((index, arr[index]) for index in np.ndindex(np.shape(arr)))


def _ramp(x: Any, slope: Any) -> Any:
    return slope * x if x > 0 else x * x


@composite(
    np.vectorize.__call__,
    samples=[
        via(lambda x, k: np.vectorize(_ramp, otypes=[float])(x, slope=k), REAL(2, 3), REAL(3)),
        via(
            lambda x, k: np.vectorize(lambda y, c: (y * c[0], c[1]), excluded=[1])(x, k),
            REAL(3),
            REAL(2),
        ),
    ],
)
def _vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if self.signature is not None:
        raise NoRuleError("np.vectorize has no rule with a signature.", "Write the loop out.")
    given: dict[Any, Any] = dict(enumerate(args))
    given.update(kwargs)
    names = [name for name in given if name not in self.excluded]
    arrays = np.broadcast_arrays(*[as_array(given[name]) for name in names])
    shape = np.shape(arrays[0])
    if np.size(arrays[0]) == 0 and self.otypes is not None:
        return np.zeros(shape, self.otypes[0])

    def apply(index: tuple[int, ...], sources: Any) -> Any:
        values = given | {
            name: a[index] if shape else a for name, a in zip(names, sources, strict=True)
        }
        return self.pyfunc(*[values[k] for k in range(len(args))], **{k: values[k] for k in kwargs})

    # NumPy learns the result's types from a call of its own, which may have effects. Only that
    # call sees the elements in their own dtypes, and the others see Python's wide numbers.
    widened, indices = [_as_python_holds(a) for a in arrays], list(np.ndindex(shape))
    first = apply((0,) * len(shape), arrays) if self.otypes is None else None
    is_reused = self.otypes is None and self.cache
    rest = [apply(index, widened) for index in (indices[1:] if is_reused else indices)]
    results = [first, *rest] if is_reused else rest

    def collected(outputs: Any, k: int, example: Any) -> Any:
        dtype = np.asarray(example).dtype if self.otypes is None else self.otypes[k]
        return _collected(list(outputs), shape, dtype)

    if not isinstance(results[0], tuple):
        return collected(results, 0, first)
    parts = enumerate(zip(*results, strict=True))
    return tuple([collected(part, k, first and first[k]) for k, part in parts])


def _as_python_holds(a: Any) -> Any:
    dtype = np.result_type(a)
    if np.issubdtype(dtype, np.inexact):
        return as_doubles(a)
    return wide(a) if np.issubdtype(dtype, np.integer) else a
