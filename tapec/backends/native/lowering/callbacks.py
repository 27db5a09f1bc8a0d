"""A statement with no lowering, inside a loop or a branch, is run by calling back into Python.

Its results come back as numbers and arrays if their types are certain, and otherwise as objects
that machine code can only hand to other callbacks.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tapec.analysis.inference import result_type
from tapec.backends.native.loading.conventions import LONGEST, is_supported
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import OBJECT, Buffer, Shape, View, dense_strides
from tapec.backends.native.loops.expressions import COMPLEX, FALSE, FLOAT, INT, TRUE, Expr
from tapec.backends.native.loops.nodes import (
    Boxed,
    Callback,
    Complex,
    Known,
    Scalar,
    Target,
    Value,
    buffers_in,
)
from tapec.backends.native.lowering.broadcasting import common_shape, memory_order
from tapec.backends.native.lowering.builder import Builder, Unsupported
from tapec.backends.native.lowering.complex_values import for_python, interleaved, planar_views
from tapec.backends.native.lowering.indexing import snapshot
from tapec.backends.native.lowering.operands import element_of, shape_of
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime import kernels, registry

_FORMS = {TRUE: types.Form.PYTHON, FALSE: types.Form.NUMPY}


def inputs_of(statement: ir.Statement) -> list[ir.Var]:
    """Return the variables that a callback is given, in order."""
    return list(dict.fromkeys(ir.variables_in(*ir.operands_of(statement))))


def call_back(b: Builder, statement: ir.Statement, values: Mapping[ir.Var, Value]) -> list[Value]:
    """Emit a callback, and return the values of the statement's results."""
    arguments = [values[variable] for variable in inputs_of(statement)]
    kinds = [result.type for result in ir.results_of(statement)]
    fresh, writes, shape = False, isinstance(statement, ir.Store), None
    if isinstance(statement, ir.Call):
        writes = statement.effect >= ir.Effect.MUTATES
        if statement.effect == ir.Effect.PURE:
            kinds = _refined(statement, values) or kinds
            fresh = _is_fresh(statement)
            shape = _ufunc_shape(b, statement, values)
    if planar_views(arguments) and (writes or (kinds and not fresh)):
        raise Unsupported("a copy of a complex array cannot stand for it")
    arguments = [for_python(b, argument) for argument in arguments]
    defines: list[Target] = []
    results = [_result(kind, b.depth, defines, fresh, shape) for kind in kinds]
    b.emit(Callback(statement, arguments, results, defines, writes, fresh))
    return results


def repaired_by(branch: ir.If) -> ir.Operand | None:
    """Return the product that a branch computes again, more carefully, if it holds a NaN."""
    match branch:
        case ir.If(then=ir.Block([ir.Call(function=function)]), orelse=ir.Block([], [product])):
            return product if function is kernels.absorbing else None
    return None


def repair(
    b: Builder,
    statement: ir.Statement,
    values: Mapping[ir.Var, Value],
    product: Scalar | View | Complex,
) -> Value:
    """Emit a callback whose result is like `product`, at no cost to the path that skips it.

    Python gets copies and its result is copied, so that no array outside has to be an object.
    """

    def copied(value: Value) -> Value:
        if isinstance(value, Complex):
            return for_python(b, Complex(snapshot(b, value.real), snapshot(b, value.imag)))
        return snapshot(b, value) if isinstance(value, View) else value

    arguments = [copied(values[variable]) for variable in inputs_of(statement)]
    model = product.real if isinstance(product, Complex) else product
    form = types.Form.ARRAY if isinstance(model, View) else types.Form.NUMPY
    shape, defines = shape_of(model), list[Target]()
    found: Any = _result(types.Num(product.dtype, len(shape), form), b.depth, defines, True, shape)
    b.emit(Callback(statement, arguments, [found], defines, writes=False, fresh=True))
    parts = [found.real, found.imag] if isinstance(found, Complex) else [found]
    own = [b.result(shape, element_of(part), memory_order([model], shape)) for part in parts]
    return Complex(*own) if isinstance(found, Complex) else own[0]


def _is_fresh(call: ir.Call) -> bool:
    rule = registry.lookup(call.function)
    is_new = isinstance(rule, registry.Adjoint) or (
        isinstance(rule, registry.Linear) and not rule.view
    )
    return (is_new or isinstance(call.function, np.ufunc)) and "out" not in call.kwargs


def _ufunc_shape(b: Builder, call: ir.Call, values: Mapping[ir.Var, Value]) -> Shape | None:
    function = call.function
    if not isinstance(function, np.ufunc) or function.signature or call.kwargs:
        return None
    operands = [values[arg] for arg in call.args if isinstance(arg, ir.Var)]
    others = [arg for arg in call.args if not isinstance(arg, ir.Var)]
    numbers = [operand for operand in operands if isinstance(operand, Scalar | View)]
    if len(numbers) < len(operands) or not all(types.is_scalar(arg.type) for arg in others):
        return None
    return common_shape(b, (), *map(shape_of, numbers))


def _refined(call: ir.Call, values: Mapping[ir.Var, Value]) -> list[types.Type] | None:
    """Infer the results' types again, now that the operands' real types are known."""

    def exact(operand: ir.Operand) -> ir.Operand:
        return ir.substituted(operand, lambda variable: _operand_for(values[variable], variable))

    args = [exact(arg) for arg in call.args]
    kwargs = {name: exact(arg) for name, arg in call.kwargs.items()}
    found = result_type(call.function, args, kwargs)
    if call.function in (operator.pow, pow) and all(arg.type == types.INT for arg in args):
        exponent = values.get(call.args[1])  # type: ignore[arg-type]
        is_natural = isinstance(exponent, Scalar) and (exponent.expr >= 0) is TRUE
        found = types.INT if is_natural else call.results[0].type
    kinds = list(found.items) if call.unpacks and isinstance(found, types.Tuple) else [found]
    if call.unpacks != isinstance(found, types.Tuple) or len(kinds) != len(call.results):
        return None
    return [
        new if _is_exact(new) else old.type for new, old in zip(kinds, call.results, strict=True)
    ]


def _operand_for(value: Value, original: ir.Var) -> ir.Operand:
    match value:
        case Scalar(expr, python) if expr.op == "constant" and python is TRUE:
            return ir.Const(expr.data)
        case Scalar(expr, python):
            return ir.Var(types.Num(expr.dtype, 0, _FORMS.get(python, types.Form.SCALAR)))
        case View():
            return ir.Var(types.Num(value.dtype, value.ndim, types.Form.ARRAY))
        case Complex(real):
            kind = _operand_for(real, original).type
            return ir.Var(replace(kind, dtype=COMPLEX)) if isinstance(kind, types.Num) else original
        case tuple():
            return ir.Pack(tuple, tuple(_operand_for(item, ir.Var(types.ANY)) for item in value))
        case Known() | None:
            return ir.Const(value and value.value)
    return original


def _is_exact(kind: types.Type) -> bool:
    if not isinstance(kind, types.Num) or kind.dtype is None or kind.form is None:
        return False
    return kind.ndim is not None and (is_supported(kind.dtype) or kind.dtype == COMPLEX)


def _result(
    kind: types.Type, depth: int, defines: list[Target], fresh: bool, shape: Shape | None
) -> Value:
    def new(dtype: np.dtype, interval: tuple[int, int] | None = None) -> Expr:
        defines.append(variable := ex.variable(dtype, depth, interval))
        return variable

    if isinstance(kind, types.Num) and kind.dtype is not None and _is_exact(kind):
        is_complex, python = (
            kind.dtype == COMPLEX,
            TRUE if kind.form is types.Form.PYTHON else FALSE,
        )
        if kind.is_scalar and is_complex:
            return Complex(Scalar(new(FLOAT), python), Scalar(new(FLOAT), python))
        if kind.is_scalar:
            return Scalar(new(kind.dtype), python)
        if is_complex and not fresh:
            raise Unsupported("its result may be a view of a complex array")
        if shape is None:
            shape = tuple(new(INT, (0, LONGEST)) for _ in range(kind.ndim or 0))
        if is_complex:
            value = interleaved(shape, dense_strides(shape), depth, True)
            defines += buffers_in(value.real)
            return value
        strides = dense_strides(shape) if fresh else tuple(new(INT) for _ in shape)
        defines.append(buffer := Buffer(kind.dtype, shape, strides, depth))
        return buffer.whole(writeable=fresh or None)
    if kind == types.NONE:
        return None
    defines.append(buffer := Buffer(OBJECT, (), (), depth))
    return Boxed(buffer)
