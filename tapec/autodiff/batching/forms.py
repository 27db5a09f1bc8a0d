"""Batching rules: what a call becomes when some of its arguments have lanes.

A form gets the call and its arguments by name. It gives None for a case that it does not cover.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tapec.analysis import inference, operations
from tapec.autodiff.batching.lanes import WHOLE, Lanes, extended_shape, shape_of, stacked_type
from tapec.ir import types
from tapec.ir.nodes import NONE, Call, Const, Operand, Pack, Var
from tapec_runtime import kernels, registry
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

Given = dict[str, Operand]
Form = Callable[[Lanes, Call, Given], Operand | None]
_FORMS: dict[Any, Form] = {}
_SCALAR_TYPES = (float, np.float64, np.float32, np.complex128, np.complex64)


def batched(lanes: Lanes, call: Call) -> Operand | None:
    rule = operations.rule_of(call)
    function = rule.function if rule else call.function
    if has_trait(function, Trait.LANEWISE):
        return _with(lanes, call, {0: lanes.stacked(call.args[0])})
    if operations.is_one_of(function, (kernels.gradient, kernels.assigned, *_SCALAR_TYPES)):
        return lanes.rows[call.args[0]] if _has_dtype(call.results[0]) else None
    if operations.is_one_of(function, _FORMS):
        # A rule with no derivative has no signature, and `np.any` takes what `np.sum` does.
        signed = registry.lookup(np.sum) if function is np.any else rule
        given = operations.arguments_of(call, signed) if signed else None
        return _FORMS[function](lanes, call, given) if given else None
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    is_operator = getattr(call.function, "__module__", "") == "_operator" and function not in (
        operator.not_,
        operator.is_,
    )
    if not call.kwargs and (is_ufunc or is_operator or function in (np.where, kernels.absorb)):
        spelling = call.function if is_operator else function
        return lanes.call(spelling, *map(lanes.aligned, call.args))
    return None


def keeps_views(call: Call) -> bool:
    """Tell whether a call's batched form is a view just when the call is."""
    return operations.is_one_of(call.function, (kernels.assigned, kernels.project, np.imag))


def _has_dtype(value: Operand) -> bool:
    return getattr(value.type, "dtype", None) is not None


def _form(*functions: Any) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS.update(dict.fromkeys(functions, form))
        return form

    return register


def _with(lanes: Lanes, call: Call, changed: dict[int | str, Operand]) -> Var:
    """Add the same call with other arguments, by position or keyword."""
    args = [changed.get(position, arg) for position, arg in enumerate(call.args)]
    kwargs = call.kwargs | {name: arg for name, arg in changed.items() if isinstance(name, str)}
    return lanes.b.emit(call.function, args, stacked_type(call.results[0].type), kwargs=kwargs)


def _emit(lanes: Lanes, call: Call, function: Any, *args: Operand, **kwargs: Operand) -> Var:
    """Add another call, whose result is the rows of this one's."""
    return lanes.b.emit(function, args, stacked_type(call.results[0].type), kwargs=kwargs)


def _rank(value: Operand) -> int | None:
    return getattr(value.type, "ndim", None)


def _axes(axis: Operand | None, rank: int | None) -> Operand | None:
    """Return an axis or a tuple of them, such that they mean the same with a last axis added.

    None means every axis. The result is None if that cannot be told.
    """
    if axis is None or axis.type == types.NONE:
        return None if rank is None else Pack(tuple, tuple(map(Const, range(rank))))
    if isinstance(axis, Pack):
        parts = [_axes(item, rank) for item in axis.items]
        return Pack(tuple, tuple(filter(None, parts))) if all(parts) else None
    if not isinstance(axis, Const):
        return None
    if isinstance(axis.value, tuple):
        return _axes(Pack(tuple, tuple(map(Const, axis.value))), rank)
    return Const(axis.value - 1) if axis.value < 0 else axis


# Reading and rearranging.


@_form(operator.getitem)
def _getitem(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    (base, index), (result,) = call.args, call.results
    found = _emit(lanes, call, operator.getitem, lanes.stacked(base), lanes.index(index))
    # An element was a copy, but its lanes are a view.
    is_element = not types.is_array(result.type) and not inference.is_advanced(index)
    if is_element and isinstance(base, Var) and lanes.aliases.is_written(base):
        if not types.is_scalar(result.type):
            lanes.refuse("a written array of unknown rank")
        return lanes.call(np.copy, found)
    return found


@_form(np.reshape, np.broadcast_to, kernels.unbroadcast)
def _to_shape(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    array, shape = list(given.values())[:2]
    function = operations.rule_of(call).function  # type: ignore[union-attr]
    return _emit(
        lanes, call, function, lanes.rows[array], extended_shape(lanes, shape, lanes.width)
    )


@_form(np.ravel, np.squeeze)
def _reshaped(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    array = given["a"]
    if given.get("axis", NONE).type != types.NONE:
        axis = _axes(given["axis"], None)
        return axis and _emit(lanes, call, np.squeeze, lanes.rows[array], axis)
    if lanes.aliases.is_shadowed(call.results[0]):
        return None
    shape = shape_of(lanes, lanes.call(call.function, lanes.lane(array, Const(0))))
    return _emit(
        lanes, call, np.reshape, lanes.rows[array], extended_shape(lanes, shape, lanes.width)
    )


@_form(np.full)
def _full(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    shape = extended_shape(lanes, given["shape"], lanes.width)
    return _emit(
        lanes, call, np.full, shape, lanes.rows[given["fill_value"]], given.get("dtype", NONE)
    )


@_form(kernels.scatter)
def _scatter(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    shape = extended_shape(lanes, given["shape"], lanes.width)
    return _emit(
        lanes, call, kernels.scatter, lanes.rows[given["g"]], shape, lanes.index(given["index"])
    )


@_form(np.transpose)
def _transpose(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    array, axes = given["a"], given.get("axes", NONE)
    rank, order = _rank(array), _axes(axes, _rank(array))
    if rank is None or not isinstance(order, Pack):
        return None
    items = order.items[::-1] if axes.type == types.NONE else order.items
    return _emit(lanes, call, np.transpose, lanes.rows[array], Pack(tuple, (*items, Const(rank))))


@_form(np.swapaxes, np.moveaxis, np.expand_dims)
def _by_axes(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    array, *others = given.values()
    axes = [_axes(each, None) for each in others]
    function = operations.rule_of(call).function  # type: ignore[union-attr]
    return (
        _emit(lanes, call, function, lanes.rows[array], *filter(None, axes)) if all(axes) else None
    )


@_form(np.diagonal)
def _diagonal(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    axes = [_axes(given.get(f"axis{i + 1}", Const(i)), None) for i in range(2)]
    if not all(axes):
        return None
    offset = given.get("offset", Const(0))
    found = _emit(lanes, call, np.diagonal, lanes.rows[given["a"]], offset, *filter(None, axes))
    return _emit(lanes, call, np.swapaxes, found, Const(-1), Const(-2))


@_form(np.diag)
def _diag(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    array, offset = given["v"], given.get("k", Const(0))
    if _rank(array) == 2:
        return _diagonal(lanes, call, {"a": array, "offset": offset})
    if _rank(array) != 1 or not isinstance(offset, Const) or offset.value:
        return None
    rows = lanes.rows[array]
    mask = lanes.call(np.eye, lanes.call(len, rows), dtype=np.dtype(bool))
    return _emit(lanes, call, np.where, lanes.aligned(mask), rows, Const(0.0))


@_form(np.array, np.asarray)
def _array(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    return _with(lanes, call, {0: lanes.stacked(call.args[0])}) if call.args else None


@_form(np.stack, np.concatenate)
def _joined(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    axis = given.get("axis", Const(0))
    if axis.type == types.NONE or (moved := _axes(axis, None)) is None:
        return None
    dtype = {"dtype": given["dtype"]} if "dtype" in given else {}
    return _emit(lanes, call, call.function, lanes.stacked(given["arrays"]), axis=moved, **dtype)


# Reductions.


@_form(np.sum, np.mean, np.cumsum, np.any)
def _reduction(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    function, array = operations.rule_of(call).function, given["a"]  # type: ignore[union-attr]
    axes = _axes(given.get("axis"), _rank(array))
    if isinstance(axes, Pack) and len(axes.items) == 1:
        axes = axes.items[0]
    if axes is None or (function is np.cumsum and isinstance(axes, Pack)):
        return None
    others = {name: given[name] for name in ("dtype", "keepdims") if name in given}
    return _emit(lanes, call, function, lanes.rows[array], axis=axes, **others)


@_form(kernels.unreduce)
def _unreduce(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    g, axis, keeps = given["g"], given.get("axis", NONE), given.get("keepdims", Const(False))
    rows, axes = lanes.rows[g], _axes(axis, None)
    if axis.type != types.NONE and _rank(call.results[0]) != 0:
        if axes is None or not isinstance(keeps, Const):
            return None
        rows = rows if keeps.value else lanes.call(np.expand_dims, rows, axes)
    return _emit(
        lanes, call, np.broadcast_to, rows, extended_shape(lanes, given["shape"], lanes.width)
    )


# Products and solves, which are linear, so that only one operand has lanes.


def _on_columns(lanes: Lanes, rows: Operand, apply: Callable[[Operand], Operand]) -> Operand:
    """Apply a matrix to the lanes of a vector or of a matrix, as to so many more columns."""
    if _rank(rows) == 2:
        return apply(rows)
    length, count, _ = extended_shape(lanes, lanes.call(np.shape, rows)).items  # type: ignore[union-attr]
    columns = lanes.call(operator.mul, count, lanes.width)
    packed = lanes.b.emit(np.copy, [rows, Const("C")], rows.type)
    found = apply(_reshape(lanes, packed, length, columns))
    first = [lanes.call(len, found)] * (_rank(found) == 2)
    return _reshape(lanes, found, *first, count, lanes.width)


def _reshape(lanes: Lanes, array: Operand, *sizes: Operand) -> Operand:
    kind = types.Num(getattr(array.type, "dtype", None), len(sizes), types.Form.ARRAY)
    return lanes.b.emit(np.reshape, [array, Pack(tuple, sizes)], kind)


@_form(np.matmul, np.dot)
def _matmul(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    a, b = given.values()
    if not {_rank(a), _rank(b)} <= {1, 2} or lanes.is_batched(a) == lanes.is_batched(b):
        return None
    if lanes.is_batched(b):
        return _on_columns(lanes, lanes.rows[b], partial(lanes.call, operator.matmul, a))
    flipped = lanes.call(np.transpose, b) if _rank(b) == 2 else b
    return _emit(lanes, call, operator.matmul, flipped, lanes.rows[a])


@_form(np.outer)
def _outer(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    a, b = given.values()
    if not _rank(a) == _rank(b) == 1:
        return None
    column = lanes.call(operator.getitem, lanes.aligned(a), Pack(tuple, (WHOLE, NONE)))
    return lanes.call(operator.mul, column, lanes.aligned(b))


@_form(np.linalg.solve, kernels.solve_triangular)
def _solve(lanes: Lanes, call: Call, given: Given) -> Operand | None:
    a, b, *options = given.values()
    if lanes.is_batched(a) or _rank(a) != 2 or _rank(b) not in (1, 2):
        return None
    kind = types.Num(getattr(call.results[0].type, "dtype", None), 2, types.Form.ARRAY)
    return _on_columns(
        lanes,
        lanes.rows[b],
        lambda columns: lanes.b.emit(call.function, [a, columns, *options], kind),
    )
