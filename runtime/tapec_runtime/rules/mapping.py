"""Composites for the functions that apply a user's function in a loop."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import Function, composite
from tapec_runtime.rules.axes import axes_of, count
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, REAL, case, via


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
    (axis,) = axes_of(axis, np.ndim(arr))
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

    def apply(index: tuple[int, ...]) -> Any:
        values = given | {
            name: a[index] if shape else a for name, a in zip(names, arrays, strict=True)
        }
        return self.pyfunc(*[values[k] for k in range(len(args))], **{k: values[k] for k in kwargs})

    if self.otypes is None and not self.cache:
        apply(
            (0,) * len(shape)
        )  # NumPy makes this call to learn the type, and it may have effects.
    results = [apply(index) for index in np.ndindex(shape)]
    if not isinstance(results[0], tuple):
        return _collected(results, shape, self.otypes and self.otypes[0])
    outputs = enumerate(zip(*results, strict=True))
    return tuple(
        [_collected(list(out), shape, self.otypes and self.otypes[k]) for k, out in outputs]
    )
