"""Traces Python's operators, on whatever they are applied to."""

from __future__ import annotations

import operator

import gast

from tapec.analysis import inference
from tapec.frontend import calls, containers, labelled, numeric, objects, operands, outside
from tapec.frontend.symbols import BINARY, COMPARISONS, UNARY, function_of
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import DYNAMIC, FALSE, TRUE, Fixed, Maybe, Ref, Value, is_constant
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var
from tapec_runtime import registry


def unary(t: Tracer, op: type, value: Value) -> Value:
    value = operands.not_none(t, value)
    if (result := objects.special(t, value, f"__{UNARY[op]}__")) is not None:
        return result
    return numeric.apply(t, function_of(UNARY[op]), [value], {})


def negation(t: Tracer, condition: Operand) -> Operand:
    if isinstance(condition, Const):
        return FALSE if condition.value else TRUE
    negated = t.emit(operator.not_, [condition], types.BOOL)
    t.negations[negated] = condition
    return negated


def binary(t: Tracer, op: type, left: Value, right: Value) -> Value:
    name = BINARY[op]
    left, right = operands.not_none(t, left), operands.not_none(t, right)
    if (result := _overloaded(t, name, f"r{name}", left, right)) is not None:
        return result
    if (result := containers.combine(t, name, left, right)) is not None:
        return result
    if _is_text(left) or _is_text(right):
        known = operands.literal(t, Fixed((left, right)), guard=name != "mod")
        if known is not DYNAMIC:
            return calls.folded(t, function_of(name), known, {})
        return calls.sink(t, function_of(name), [left, right], {}, types.Object(str))
    if op is gast.BitOr and all(_is_class(side) for side in (left, right)):
        return calls.folded(t, operator.or_, operands.literal(t, Fixed((left, right))), {})
    return numeric.apply(t, function_of(name), [left, right], {})


def _is_text(value: Value) -> bool:
    return isinstance(value, Var | Const) and value.type == types.Object(str)


def _is_class(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, type | type(int | float))


def _overloaded(t: Tracer, name: str, reflected: str, left: Value, right: Value) -> Value | None:
    """Apply an operator that one of its operands' classes defines."""
    for own, other, method in ((left, right, name), (right, left, reflected)):
        if (
            own is right
            and objects.is_instance(right)
            and types.is_array(getattr(left, "type", types.ANY))
        ):
            t.refuse(
                "The compiler cannot differentiate an operator between an array and an object."
            )
        result = objects.special(t, own, f"__{method}__", other)
        if result is not None and not is_constant(result, NotImplemented):
            return result
        kind = (
            own.type.kind if isinstance(own, Var) and isinstance(own.type, types.Object) else None
        )
        if kind and registry.lookup(function := getattr(kind, f"__{method}__", None)):
            return numeric.apply(t, function, [own, other], {})
    return None


def update(t: Tracer, op: type, target: Value, value: Value) -> Value:
    """Return the new value of `target op= value`, having changed the target if it is mutable."""
    name = BINARY[op]
    target, value = operands.not_none(t, target), operands.not_none(t, value)
    if (result := objects.special(t, target, f"__i{name}__", value)) is not None:
        return result
    if containers.is_list(target) and op is gast.Add:
        containers.method(t, target, "extend", [value], {})
        return target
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


def compare(t: Tracer, op: type, left: Value, right: Value) -> Value:
    if op in (gast.Is, gast.IsNot, gast.In, gast.NotIn):
        holds = (
            _identical(t, left, right) if op in (gast.Is, gast.IsNot) else _member(t, left, right)
        )
        return negation(t, holds) if op in (gast.IsNot, gast.NotIn) else holds
    name, reflected = COMPARISONS[op]
    function, is_equality = function_of(name), op in (gast.Eq, gast.NotEq)
    if not is_equality:
        left, right = operands.not_none(t, left), operands.not_none(t, right)
    if (result := _overloaded(t, name, reflected, left, right)) is not None:
        return result
    known = operands.literal(t, Fixed((left, right)), guard=_is_text(left) or _is_text(right))
    if known is not DYNAMIC:
        return calls.folded(t, function, known, {})
    held = [operands.operand(t, side) for side in (left, right)]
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


def _identical(t: Tracer, left: Value, right: Value) -> Operand:
    if is_constant(left, None):
        left, right = right, left
    holds_no_none = isinstance(left, Maybe) and getattr(left.value, "type", None) != types.ANY
    if isinstance(left, Maybe) and holds_no_none and is_constant(right, None):
        return negation(t, left.present)
    if isinstance(right, Const) and isinstance(right.value, bool):
        left = left if (known := operands.static(t, left)) is DYNAMIC else Const(known)
    if isinstance(left, Const) and isinstance(right, Const):
        return Const(left.value is right.value)
    sides = (left, right)
    if not any(isinstance(side, Var | Maybe) for side in sides):
        if any(isinstance(side, Ref) and side.frozen for side in sides) and not is_constant(
            right, None
        ):
            t.refuse("The compiler cannot tell whether these are one object.")
        if all(isinstance(side, Ref) and side.external for side in sides):
            return t.emit(
                operator.is_, [operands.operand(t, side, True) for side in sides], types.BOOL
            )
        return Const(left is right)
    if isinstance(left, Var) and is_constant(right, None) and left.type != types.ANY:
        return Const(left.type == types.NONE)
    return t.emit(operator.is_, [operands.operand(t, side, True) for side in sides], types.BOOL)


def _member(t: Tracer, item: Value, collection: Value) -> Operand:
    collection = operands.not_none(t, collection)
    if (result := objects.special(t, collection, "__contains__", item)) is not None:
        return operands.truth(t, result)
    if isinstance(collection, Ref) and collection.kind in outside.DICTS:
        if (key := operands.static(t, item)) is not DYNAMIC:
            is_there = outside.field(t, collection, key) is not None
            if not is_there:
                outside.check_absent(t, collection)
            return Const(is_there)
        keys = Const(tuple(outside.fields(t, collection)))
        return t.emit(operator.contains, [keys, operands.operand(t, item)], types.BOOL)
    known = operands.literal(t, Fixed((collection, item)), guard=_is_text(item))
    if known is not DYNAMIC:
        return operands.operand(t, calls.folded(t, operator.contains, known, {}))
    held = [operands.operand(t, collection), operands.operand(t, item)]
    return t.emit(operator.contains, held, types.BOOL, Effect.ORDERED)
