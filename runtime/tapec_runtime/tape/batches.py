"""Carries many cotangents through a rule at once, along a leading axis that the rule cannot see.

A rule is linear in its cotangent, so few functions ever meet a batch. Any other raises
`Unbatchable`, and the sweep then takes that one step a cotangent at a time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced
from tapec_runtime.tape.steps import Parts, Picked


class Unbatchable(TypeError):
    """A rule used its cotangent in a way that has no batched form."""


class Batch(NDArrayOperatorsMixin, Traced):
    """Looks like one array of `rows.shape[1:]`."""

    __slots__ = ("rows",)

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    shape = property(lambda self: self.rows.shape[1:])
    ndim = property(lambda self: self.rows.ndim - 1)
    dtype = property(lambda self: self.rows.dtype)
    T = property(lambda self: _transpose(self))
    mT = property(lambda self: _swapaxes(self, -1, -2))

    def __getitem__(self, index: Any) -> Batch:
        return from_last_axis(np.moveaxis(self.rows, 0, -1)[sparing_last_axis(index)])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.nout != 1:
            raise Unbatchable
        if ufunc is np.matmul:
            return _matmul(*args)
        if ufunc.signature:
            raise Unbatchable
        return Batch(ufunc(*_aligned(args)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _BATCHED:
            raise Unbatchable
        return _BATCHED[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unbatchable

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise Unbatchable

    def __bool__(self) -> bool:
        raise Unbatchable


def sparing_last_axis(index: Any) -> tuple[Any, ...]:
    """Extend a subscript to an array with one more axis at the end, which stays at the end."""
    return (*index, slice(None)) if type(index) is tuple else (index, slice(None))


def from_last_axis(rows: np.ndarray) -> Batch:
    return Batch(np.moveaxis(rows, -1, 0))


def row_by_row(pull: Callable[[Any], Sequence[Any]], g: Any) -> list[Any]:
    """Return what `pull(g)` would for a batch, or for the batches of several results."""
    if type(g) is Parts:
        count = len(next(iter(g.values())).rows)
        rows: Any = [Parts({key: part.rows[i] for key, part in g.items()}) for i in range(count)]
    else:
        rows = g.rows
    return [_stacked(column) for column in zip(*[pull(row) for row in rows], strict=True)]


def _stacked(column: Sequence[Any]) -> Any:
    first = next((each for each in column if each is not None), None)
    if first is None:
        return None
    if type(first) is Picked:
        return first._replace(g=_stacked([each.g for each in column]))
    return Batch(np.stack([np.zeros_like(first) if each is None else each for each in column]))


def _aligned(args: Sequence[Any], ndim: int = 0) -> list[Any]:
    """Return the arguments with each batch's axis in front of all that broadcast."""
    ndim = max(ndim, *map(np.ndim, args))
    return [
        np.expand_dims(arg.rows, tuple(range(1, 1 + ndim - arg.ndim)))
        if type(arg) is Batch
        else arg
        for arg in args
    ]


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim)
    return tuple(each + 1 for each in axes)


def _matmul(a: Any, b: Any) -> Any:
    if type(a) is Batch and type(b) is not Batch and np.ndim(b) <= 2:
        return Batch(a.rows @ b)
    if np.ndim(b) == 1:
        return _matmul(a, b[:, None])[..., 0]
    if np.ndim(a) == 1:
        return _matmul(a[None], b)[..., 0, :]
    return Batch(np.matmul(*_aligned((a, b))))


def _reshape(a: Batch, shape: Any) -> Batch:
    one = np.broadcast_to(False, a.shape).reshape(shape)
    return Batch(a.rows.reshape(len(a.rows), *one.shape))


def _transpose(a: Batch, axes: Any = None) -> Batch:
    order = _axes(axes, a.ndim)
    return Batch(a.rows.transpose(0, *(order[::-1] if axes is None else order)))


def _swapaxes(a: Batch, first: int, second: int) -> Batch:
    return Batch(a.rows.swapaxes(*_axes(first, a.ndim), *_axes(second, a.ndim)))


def _expand_dims(a: Batch, axis: Any) -> Batch:
    return Batch(np.expand_dims(a.rows, _axes(axis, a.ndim + np.size(axis))))


def _broadcast_to(a: Batch, shape: tuple[int, ...]) -> Batch:
    return Batch(np.broadcast_to(_aligned((a,), len(shape))[0], (len(a.rows), *shape)))


def _sum(a: Batch, axis: Any = None, *, keepdims: bool = False) -> Batch:
    return Batch(a.rows.sum(_axes(axis, a.ndim), keepdims=keepdims))


def _unbroadcast(g: Batch, shape: tuple[int, ...]) -> Batch:
    padded = (1,) * (g.ndim - len(shape)) + shape
    summed = kernels.unbroadcast(_aligned((g,), len(shape))[0], (len(g.rows), *padded))
    return Batch(summed.reshape(len(g.rows), *shape))


def _unreduce(g: Batch, shape: Any, axis: Any = None, keepdims: bool = False) -> Batch:
    kept = g if axis is None or keepdims or not shape else _expand_dims(g, axis)
    return _broadcast_to(kept, shape)


def _along_axis(function: Callable[..., Any]) -> Callable[..., Batch]:
    def batched(a: Batch, axis: Any = None) -> Batch:
        if not isinstance(axis, int):
            raise Unbatchable
        return Batch(function(a.rows, *_axes(axis, a.ndim)))

    return batched


def _elementwise(function: Callable[..., Any]) -> Callable[..., Batch]:
    return lambda *args: Batch(function(*_aligned(args)))


def _solve(a: Any, b: Any) -> Batch:
    if type(a) is Batch:
        raise Unbatchable
    if b.ndim == 1 and np.ndim(a) == 2:
        return Batch(np.linalg.solve(a, b.rows.T).T)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _elementwise(np.linalg.solve)(a, b)


_BATCHED: dict[Any, Callable[..., Any]] = {
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
    np.size: lambda a: int(np.prod(a.shape)),
    np.iscomplexobj: lambda a: a.dtype.kind == "c",
    np.result_type: lambda *args: np.result_type(*[getattr(arg, "dtype", arg) for arg in args]),
    np.reshape: _reshape,
    np.ravel: lambda a: _reshape(a, -1),
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.matrix_transpose: lambda a: _swapaxes(a, -1, -2),
    np.moveaxis: lambda a, old, new: Batch(
        np.moveaxis(a.rows, _axes(old, a.ndim), _axes(new, a.ndim))
    ),
    np.expand_dims: _expand_dims,
    np.broadcast_to: _broadcast_to,
    np.sum: _sum,
    np.cumsum: _along_axis(np.cumsum),
    np.flip: _along_axis(np.flip),
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.linalg.solve: _solve,
    np.where: _elementwise(np.where),
    np.real: _elementwise(np.real),
    np.imag: _elementwise(np.imag),
    np.zeros_like: _elementwise(np.zeros_like),
    # Rules ask this only to skip work that no row needs.
    np.any: lambda a: a.rows.any(),
    kernels.absorb: _elementwise(kernels.absorb),
    kernels.unbroadcast: _unbroadcast,
    kernels.unreduce: _unreduce,
}
