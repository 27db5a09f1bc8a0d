"""Batching rules: what a call becomes when an argument is many values, along a new last axis.

The positions along that axis are *lanes*, and the result has them last too. A rule is runnable
NumPy with the function's own parameters, so the tape calls it and the compiler inlines it. It gives
None for a case that it does not cover, and the call is then made once for each lane. A parameter
called `shape` or `index` has been extended over the lanes by the time that the rule gets it.

Elementwise functions need no rule, and nor do those with the trait `LANEWISE`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import kernels

Function = Callable[..., Any]

#: By the function, and the position of the one argument that has lanes.
RULES: dict[tuple[Function, int], Function] = {}


def _rule(*functions: Function, position: int = 0) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        RULES.update({(function, position): rule for function in functions})
        return rule

    return register


def extended(
    rule: Function, args: Sequence[Any], kwargs: dict[str, Any], **extend: Function
) -> tuple[list[Any], dict[str, Any]]:
    """Return a rule's arguments, after applying `extend[name]` to those with these names."""

    def given(name: str, arg: Any) -> Any:
        return extend[name](arg) if name in extend else arg

    names = itertools.chain(rule.__code__.co_varnames, itertools.repeat(""))
    return [*map(given, names, args)], {name: given(name, arg) for name, arg in kwargs.items()}


def sparing_lanes(index: Any) -> tuple[Any, ...]:
    """Extend a subscript, so that it leaves the last axis alone."""
    return (*index, slice(None)) if isinstance(index, tuple) else (index, slice(None))


def _axes(axis: Any) -> Any:
    """Return an axis, or several, such that they mean the same with a last axis added."""
    if isinstance(axis, (tuple, list)):
        return tuple([each - (each < 0) for each in axis])
    return axis - (axis < 0)


def _axes_or_all(a: Any, axis: Any) -> Any:
    if axis is None:
        return 0 if np.ndim(a) == 2 else tuple(range(np.ndim(a) - 1))
    return _axes(axis)


# Shapes.

_rule(np.reshape)(lambda a, shape: np.reshape(a, shape))
_rule(np.ravel)(lambda a: np.reshape(a, (np.size(a[..., 0]), np.shape(a)[-1])))
_rule(np.broadcast_to)(lambda array, shape: np.broadcast_to(array, shape))
_rule(kernels.unbroadcast)(lambda g, shape: kernels.unbroadcast(g, shape))
_rule(np.full, position=1)(lambda shape, fill_value, dtype=None: np.full(shape, fill_value, dtype))
_rule(kernels.scatter)(lambda g, shape, index: kernels.scatter(g, shape, index))
_rule(np.expand_dims)(lambda a, axis: np.expand_dims(a, _axes(axis)))


@_rule(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.reshape(a, np.shape(np.squeeze(a[..., 0])) + np.shape(a)[-1:])
    return np.squeeze(a, _axes(axis))


@_rule(kernels.unreduce)
def _unreduce(g: Any, shape: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is not None and not keepdims and np.ndim(g) > 1:
        g = np.expand_dims(g, _axes(axis))
    return np.broadcast_to(g, shape)


# Rearranging.

_rule(np.swapaxes)(lambda a, axis1, axis2: np.swapaxes(a, _axes(axis1), _axes(axis2)))
_rule(np.matrix_transpose)(lambda x: np.swapaxes(x, -2, -3))
_rule(np.moveaxis)(lambda a, source, destination: np.moveaxis(a, _axes(source), _axes(destination)))
_rule(np.flip)(lambda m, axis=None: np.flip(m, _axes_or_all(m, axis)))


@_rule(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    last = np.ndim(a) - 1
    return np.transpose(a, (*(range(last - 1, -1, -1) if axes is None else _axes(axes)), last))


@_rule(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.swapaxes(np.diagonal(a, offset, _axes(axis1), _axes(axis2)), -1, -2)


@_rule(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if np.ndim(v) == 3:
        return _diagonal(v, k)
    return None if k else np.where(np.eye(len(v), dtype=bool)[..., None], v, 0.0)


def _joining(function: Function) -> None:
    @_rule(function)
    def rule(arrays: Any, axis: Any = 0, **options: Any) -> Any:
        return None if axis is None else function(arrays, axis=_axes(axis), **options)


_joining(np.stack)
_joining(np.concatenate)

# Reductions.


def _reducing(function: Function) -> None:
    @_rule(function)
    def rule(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        if function is np.cumsum and axis is None and np.ndim(a) != 2:
            return None
        options = {} if dtype is None else {"dtype": dtype}
        if keepdims:
            options["keepdims"] = True
        return function(a, axis=_axes_or_all(a, axis), **options)


for _function in (np.sum, np.mean, np.any, np.cumsum):
    _reducing(_function)

# Products and solves. A derivative is linear, so only one of their operands has lanes.


def _on_columns(function: Function, a: Any, b: Any, *options: Any) -> Any:
    """Apply a matrix to the lanes of a vector or of a matrix, as to so many more columns."""
    if np.ndim(b) == 2:
        return function(a, b, *options)
    *outer, count, width = np.shape(b)
    found = function(a, np.reshape(np.copy(b, "C"), (*outer, count * width)), *options)
    return np.reshape(found, (*np.shape(found)[:-1], count, width))


@_rule(np.matmul)
def _matmul_left(a: Any, b: Any, /) -> Any:
    if np.ndim(b) <= 2:
        return (b if np.ndim(b) == 1 else np.transpose(b)) @ a
    flipped = np.swapaxes(b, -1, -2)
    return (flipped if np.ndim(a) == 2 else flipped[..., None, :, :]) @ a


@_rule(np.matmul, position=1)
def _matmul_right(a: Any, b: Any, /) -> Any:
    return _on_columns(operator.matmul, a, b)


@_rule(np.dot)
def _dot_left(a: Any, b: Any) -> Any:
    return _matmul_left(a, b) if np.ndim(a) > 1 and np.ndim(b) in (1, 2) else None


@_rule(np.dot, position=1)
def _dot_right(a: Any, b: Any) -> Any:
    return _matmul_right(a, b) if np.ndim(a) > 0 and np.ndim(b) in (2, 3) else None


@_rule(np.outer)
def _outer_left(a: Any, b: Any) -> Any:
    return a[:, None] * np.expand_dims(b, -1) if (np.ndim(a), np.ndim(b)) == (2, 1) else None


@_rule(np.outer, position=1)
def _outer_right(a: Any, b: Any) -> Any:
    return np.expand_dims(a, (1, 2)) * b if (np.ndim(a), np.ndim(b)) == (1, 2) else None


@_rule(np.linalg.solve, position=1)
def _solve(a: Any, b: Any) -> Any:
    return _on_columns(np.linalg.solve, a, b)


@_rule(kernels.solve_triangular, position=1)
def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    return _on_columns(kernels.solve_triangular, a, b, lower)
