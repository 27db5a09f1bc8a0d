"""Traces Python's operators, on whatever they are applied to."""

from __future__ import annotations

import operator

import gast

from tapec.analysis import inference
from tapec.frontend import (
    calls,
    containers,
    control,
    introspection,
    labelled,
    numeric,
    objects,
    operands,
    outside,
    overloading,
    prelude,
    twins,
)
from tapec.frontend.symbols import BINARY, COMPARISONS, UNARY, function_of
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import DYNAMIC, FALSE, TRUE, Fixed, Ref, Value, is_tuple
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var
from tapec_runtime.errors import EscapeError


def unary(t: Tracer, op: type, value: Value) -> Value:
    value = twins.opened(t, operands.not_none(t, value))
    if (result := objects.special(t, value, f"__{UNARY[op]}__")) is not None:
        return result
    if containers.is_list(value) or is_tuple(value):
        t.fail(TypeError, f"bad operand type for unary {UNARY[op]}: a sequence")
    return numeric.apply(t, function_of(UNARY[op]), [value], {})


def negation(t: Tracer, condition: Operand) -> Operand:
    if isinstance(condition, Const):
        return FALSE if condition.value else TRUE
    negated = t.emit(operator.not_, [condition], types.BOOL)
    t.negations[negated] = condition
    return negated


def binary(t: Tracer, op: type, left: Value, right: Value) -> Value:
    name = BINARY[op]
    sides = [operands.not_none(t, side) for side in (left, right)]
    is_product = name in ("matmul", "mul") and any(
        isinstance(side, Var) and isinstance(side.type, types.Num) and bool(side.type.ndim)
        for side in sides
    )
    left, right = (twins.opened(t, side, has_rule=is_product) for side in sides)
    if (result := overloading.binary(t, name, f"r{name}", left, right)) is not None:
        return result
    if (result := containers.combine(t, name, left, right)) is not None:
        return result
    if _is_text(left) or _is_text(right):
        return calls.text(t, function_of(name), [left, right], {}, guard=name != "mod")
    if op is gast.BitOr and all(_is_class(side) for side in (left, right)):
        return calls.folded(t, operator.or_, [side.value for side in (left, right)], {})  # type: ignore[union-attr]
    return numeric.apply(t, function_of(name), [left, right], {})


def _is_text(value: Value) -> bool:
    return isinstance(value, Var | Const) and value.type == types.Object(str)


def _is_class(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, type | type(int | float))


def update(t: Tracer, op: type, target: Value, value: Value) -> Value:
    """Return the new value of `target op= value`, having changed the target if it is mutable."""
    name = BINARY[op]
    target, value = operands.not_none(t, target), operands.not_none(t, value)
    if (result := objects.special(t, target, f"__i{name}__", value)) is not None:
        return overloading.unless_declined(t, result, lambda: binary(t, op, target, value))
    if containers.is_list(target) and op is gast.Add:
        return _extended(t, target, value)
    if containers.is_list(target) or containers.is_dict(target):
        t.refuse("The compiler cannot differentiate through this operator on a list or dict.")
    if (
        not isinstance(target, Var)
        or not types.is_mutable(target.type)
        or isinstance(target.type, types.Tuple)
    ):
        return binary(t, op, target, value)
    held = operands.operand(t, labelled.as_plain(t, value))
    if not isinstance(target.type, types.Num):
        return t.emit(function_of(f"i{name}"), [target, held], types.ANY, Effect.MUTATES)
    if not isinstance(held.type, types.Num | types.Object) or held.type == types.Object(list):
        held = numeric.as_array(t, held)
    kind = target.type
    if not types.is_array(kind):
        rebound = inference.result_type(function_of(name), [target, held], {})
        kind = types.join(kind, rebound if isinstance(rebound, types.Num) else types.Num())  # type: ignore[assignment]
    return t.emit(function_of(f"i{name}"), [target, held], kind, Effect.MUTATES)


def _extended(t: Tracer, items: Value, more: Value) -> Value:
    """Trace `items += more`. The `__radd__` of `more` comes first, so an array makes an array."""
    kinds = introspection.classes_of(t, more)
    if kinds is None and isinstance(more, Var):
        reflects = calls.sink(t, hasattr, [more, Const("__radd__")], {}, types.BOOL)
        cause = Const("A list is added to an object that has an addition of its own.")
        advice = Const('Convert that to a list or an array first, or use backend="tape".')
        control.branch(
            t, reflects, lambda: t.throw(t.emit(EscapeError, [cause, advice], types.ANY))
        )
    elif any(hasattr(kind, "__radd__") for kind in kinds or ()):
        if not isinstance(getattr(more, "type", None), types.Num):
            t.refuse("The compiler cannot follow `+=` between a list and this object.")
        return binary(t, gast.Add, items, more)
    containers.method(t, items, "extend", [more], {})
    return items


def compare(t: Tracer, op: type, left: Value, right: Value) -> Value:
    if op in (gast.Is, gast.IsNot, gast.In, gast.NotIn):
        test = introspection.identical if op in (gast.Is, gast.IsNot) else _member
        holds = test(t, left, right)
        return negation(t, holds) if op in (gast.IsNot, gast.NotIn) else holds
    name, reflected = COMPARISONS[op]
    function, is_equality = function_of(name), op in (gast.Eq, gast.NotEq)
    if not is_equality:
        left, right = operands.not_none(t, left), operands.not_none(t, right)
    if (result := overloading.binary(t, name, reflected, left, right)) is not None:
        return result
    known = operands.literal(t, Fixed((left, right)), guard=_is_text(left) or _is_text(right))
    if known is not DYNAMIC:
        return calls.folded(t, function, known, {})
    held = [operands.original(t, side) for side in (left, right)]
    kinds = [side.type for side in held]
    if any(isinstance(kind, types.Num) for kind in kinds):
        scalar = next(kind for kind in kinds if isinstance(kind, types.Num))
        if is_equality and scalar.is_scalar and {types.NONE, types.Object(str)} & set(kinds):
            return Const(op is gast.NotEq)
        return numeric.emit(t, function, held, {})
    if types.ANY in kinds or any(
        isinstance(side, Var) and isinstance(side.type, types.Object) for side in held
    ):
        return numeric.emit(t, function, held, {})
    return t.emit(function, held, types.BOOL)


def _member(t: Tracer, item: Value, collection: Value) -> Operand:
    collection = operands.not_none(t, collection)
    if (result := objects.special(t, collection, "__contains__", item)) is not None:
        return operands.truth(t, result)
    if (view := containers.view_of(collection)) and view[1] == "keys":
        collection = view[0]
    if isinstance(collection, Ref) and collection.kind in outside.DICTS:
        return containers.contains(t, collection, item)
    is_fixed = isinstance(collection, Fixed | Ref) and not objects.is_instance(collection)
    if is_fixed and objects.class_of(item):
        return operands.truth(t, calls.inline(t, Const(prelude.contains), [collection, item], {}))
    known = operands.literal(t, Fixed((collection, item)), guard=_is_text(item))
    if known is not DYNAMIC:
        return operands.operand(t, calls.folded(t, operator.contains, known, {}))
    held = [operands.original(t, collection), operands.original(t, item)]
    return t.emit(operator.contains, held, types.BOOL, Effect.ORDERED)
