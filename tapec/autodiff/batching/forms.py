"""Adds the batched form of one call, most often by inlining the function's batching rule."""

from __future__ import annotations

import operator

import numpy as np

from tapec.analysis import inference, operations
from tapec.autodiff.batching.lanes import Lanes, extended_shape, stacked_type
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Effect, If, Operand, Pack, Var, walk
from tapec_runtime import batching, kernels
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

_SCALAR_TYPES = (float, np.float64, np.float32, np.complex128, np.complex64)


def batched(lanes: Lanes, call: Call) -> Operand | None:
    """Return the lanes of a call's result, or None if it has to be made once for each."""
    rule = operations.rule_of(call)
    function, kind = rule.function if rule else call.function, stacked_type(call.results[0].type)
    is_conversion = operations.is_one_of(function, (np.array, np.asarray))
    if call.args and (is_conversion or has_trait(function, Trait.LANEWISE)):
        args = [lanes.stacked(call.args[0]), *call.args[1:]]
        found = lanes.b.emit(call.function, args, kind, kwargs=call.kwargs)
        is_list = isinstance(args[0], Var) and isinstance(args[0].type, types.Container)
        if not (is_conversion and is_list and getattr(kind, "ndim", None) == 2):
            return found
        shape = Pack(tuple, (lanes.call(len, found), lanes.width))  # An empty list has no lanes.
        return lanes.b.emit(np.reshape, [found, shape], kind)
    if operations.is_one_of(function, (kernels.gradient, kernels.assigned, *_SCALAR_TYPES)):
        return lanes.rows[call.args[0]] if _has_dtype(call.results[0]) else None
    if function is operator.getitem:
        return _getitem(lanes, call)
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    is_operator = getattr(call.function, "__module__", "") == "_operator" and function not in (
        operator.not_,
        operator.is_,
        np.matmul,
    )
    if not call.kwargs and (is_ufunc or is_operator or function in (np.where, kernels.absorb)):
        spelling = call.function if is_operator else function
        return lanes.call(spelling, *map(lanes.aligned, call.args))
    return _by_rule(lanes, call, function) if rule else None


def keeps_views(call: Call) -> bool:
    """Tell whether a call's batched form is a view just when the call is."""
    return operations.is_one_of(call.function, (kernels.assigned, kernels.project, np.imag))


def _has_dtype(value: Operand) -> bool:
    return getattr(value.type, "dtype", None) is not None


def _getitem(lanes: Lanes, call: Call) -> Operand:
    (base, index), (result,) = call.args, call.results
    args = [lanes.stacked(base), lanes.index(index)]
    found = lanes.b.emit(operator.getitem, args, stacked_type(result.type))
    # An element was a copy, but its lanes are a view.
    is_element = not types.is_array(result.type) and not inference.is_advanced(index)
    if is_element and isinstance(base, Var) and lanes.aliases.is_written(base):
        if not types.is_scalar(result.type):
            lanes.refuse("a written array of unknown rank")
        return lanes.call(np.copy, found)
    return found


def _by_rule(lanes: Lanes, call: Call, function: object) -> Operand | None:
    places = [place for place, arg in enumerate(call.args) if lanes.is_batched(arg)]
    rule = next((f for key, f in batching.RULES.items() if key == (function, *places)), None)
    if not rule or lanes.is_batched(*call.kwargs.values()):
        return None
    b, block = lanes.b, Block()
    with b.inside(block):
        args = [lanes.stacked(arg) if lanes.is_batched(arg) else arg for arg in call.args]
        given = batching.extended(
            rule,
            args,
            call.kwargs,
            shape=lambda shape: extended_shape(lanes, shape, lanes.width),
            index=lanes.index,
        )
        found = b.inliner.inline(b, (b.primal, rule), rule, *given)
    if not (isinstance(found, Var) and isinstance(found.type, types.Num)):
        return None
    for each in (each for each in walk(block) if not isinstance(each, If)):
        if not isinstance(each, Call) or each.effect > Effect.ORDERED:
            return None
        each.effect = Effect.PURE  # The front end fears that a shape may run the user's code.
    b.block.statements += block.statements
    return found
