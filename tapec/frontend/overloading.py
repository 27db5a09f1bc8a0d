"""Binary operators that an operand's class defines, in the order in which Python tries them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from tapec.frontend import (
    calls,
    classes,
    control,
    introspection,
    numeric,
    objects,
    opaque,
    operands,
    operators,
    symbols,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Const, Var, is_constant
from tapec_runtime.errors import USE_AUTO, CompileError

_EQUALITIES = ("eq", "ne")
_COMPARISONS = (*_EQUALITIES, "lt", "le", "gt", "ge")
# Instances of these take no part in an operator with an object of the user's.
_ALOOF = (bool, int, float, complex, type(None), str)


def binary(t: Tracer, name: str, reflected: str, left: Value, right: Value) -> Value | None:
    """Apply an operator, or return None if no class of the user's, and no rule, has a say in it."""
    attempts = [(left, name, right), (right, reflected, left)]
    first, second = objects.class_of(left), objects.class_of(right)
    if first and first is second and name not in _COMPARISONS:
        attempts.pop()
    elif first and second and second is not first and issubclass(second, first):
        methods = (getattr(kind, f"__{reflected}__", None) for kind in (first, second))
        if name in _COMPARISONS or operator.is_not(*methods):
            attempts.reverse()
    asked: list[Value] = []

    def attempt(position: int) -> Value | None:
        if position == len(attempts):
            return _by_default(t, name, left, right, asked)
        own, method, other = attempts[position]
        kind = getattr(own.type, "kind", None) if _is_unknown(own) else None  # type: ignore[union-attr]
        if kind and (function := calls.registered_method(t, kind, f"__{method}__")):
            return numeric.apply(t, function, [own, other], {})
        inverts = method == "ne" and _inherits(t, own, "__ne__")
        method = "__eq__" if inverts else f"__{method}__"
        if not objects.special_member(t, own, method):
            return attempt(position + 1)
        if own is right and position and not _gives_way(t, left, right, name):
            cause = "The compiler cannot differentiate an operator between an array and an object."
            if asked:
                t.refuse(cause)
            reason = CompileError(cause, USE_AUTO, t.span.location)
            return opaque.call(t, Const(symbols.function_of(name)), [left, right], {}, reason)
        asked.append(own)
        result = objects.special(t, own, method, other)
        assert result is not None
        return unless_declined(t, result, partial(attempt, position + 1), inverts)  # type: ignore[arg-type]

    return attempt(0)


def unless_declined(
    t: Tracer, result: Value, otherwise: Callable[[], Value], inverts: bool = False
) -> Value:
    """Return what a special method gave, or trace `otherwise` where that is `NotImplemented`."""

    def taken() -> Value:
        return operators.negation(t, operands.truth(t, result)) if inverts else result

    if not (isinstance(result, Var) and result.type == types.ANY):
        return otherwise() if is_constant(result, NotImplemented) else taken()
    declined = calls.sink(t, operator.is_, [result, Const(NotImplemented)], {}, types.BOOL)
    return control.choose(t, declined, otherwise, taken)


def _is_unknown(value: Value) -> bool:
    return isinstance(value, Var) and isinstance(value.type, types.Object)


def _inherits(t: Tracer, value: Value, name: str) -> bool:
    """Tell whether an object of the user's has this method from `object`."""
    kind = objects.class_of(value)
    member = kind and classes.find(t, kind, name)
    return bool(member and member.owner is object)


def _gives_way(t: Tracer, left: Value, right: Value, name: str) -> bool:
    """Tell whether the left operand's own method certainly declines this object of the user's."""
    kind = getattr(left, "type", None)
    if not isinstance(kind, types.Num):
        return name != "mod" if kind == types.Object(str) else not _is_unknown(left)
    owner = objects.class_of(right)
    assert owner
    if ufuncs := classes.find(t, owner, "__array_ufunc__"):
        return kind.form is types.Form.PYTHON or ufuncs.raw is None
    hooks = ("__array__", "__array_interface__", "__array_struct__", "__getitem__")
    is_array_like = any(hasattr(owner, hook) for hook in hooks)
    return kind.form is types.Form.PYTHON or (kind.is_scalar and not is_array_like)


def _by_default(
    t: Tracer, name: str, left: Value, right: Value, asked: list[Value]
) -> Value | None:
    """Trace an operator that the methods of the user's classes, if there are any, have declined."""

    def has_no_say(side: Value) -> bool:
        if isinstance(side, Ref | Const) and objects.class_of(side):
            return side in asked or _inherits(t, side, "__eq__")
        if isinstance(side, Fixed) and side in asked:
            return True
        return all(kind in _ALOOF for kind in introspection.classes_of(t, side) or [object])

    is_settled = (
        any(map(objects.class_of, (left, right))) and has_no_say(left) and has_no_say(right)
    )
    if is_settled and name in _EQUALITIES:
        same = introspection.identical(t, left, right)
        return same if name == "eq" else operators.negation(t, same)
    if asked and not is_settled:
        t.refuse("The compiler cannot tell what this operator does once an object has declined it.")
    if asked:
        t.fail(TypeError, f"unsupported operand types for __{name}__")
    return None
