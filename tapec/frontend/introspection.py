"""Questions about objects: their class, their attributes by name, and their identity."""

from __future__ import annotations

import abc
import collections
import functools
import operator
import types as builtin_types
import typing
from typing import Any

from tapec.artifacts import guards
from tapec.artifacts.guards import Truth
from tapec.frontend import (
    calls,
    classes,
    control,
    iterators,
    labelled,
    objects,
    operands,
    operators,
    prelude,
)
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    NEW,
    TRUE,
    Closure,
    Fixed,
    Lazy,
    Maybe,
    Partial,
    Ref,
    Value,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Operand, Var, is_constant
from tapec_runtime.dispatch import Transient

_BY_CLASS_ALONE = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)


def classes_of(t: Tracer, value: Value) -> list[type] | None:
    """Return the classes that a value may have, or None if that is not known."""
    match value:
        case Const(constant):
            return [type(constant)]
        case Ref(kind=prelude.DefaultDict):
            return [collections.defaultdict]
        case Ref(kind=prelude.Attributes):
            return [dict]
        case Fixed(kind=kind) | Ref(kind=kind):
            return [kind]
        case Closure():
            return [builtin_types.FunctionType]
        case Partial(is_method=True):
            return [builtin_types.MethodType]
        case Partial(origin=External()):
            return [functools.partial]
        case Lazy(maker):
            return iterators.classes_made_by(maker)
        case Var(types.Num() as number) if not labelled.hides_class(t, number):
            return types.classes_of(number, is_guarded=value in t.externals.variables)
        case Var(types.Tuple(kind=kind) | types.Container(kind=kind) | types.Object(kind=kind)):
            return [kind] if kind else None
    return None


def is_instance(t: Tracer, value: Value, wanted: Value, /) -> Value:
    """Trace `isinstance(value, wanted)`."""
    known = operands.literal(t, wanted)
    if isinstance(value, Maybe):
        arms = (functools.partial(is_instance, t, each, wanted) for each in (value.value, NONE))
        return control.choose(t, value.present, *arms)
    possible = classes_of(t, value) if known is not DYNAMIC and _asks_class_alone(known) else None
    if possible and isinstance(value, Ref) and classes.may_disguise(value.kind):
        possible = possible if _is_subclass(t, value.kind, known) else _disguise(t, value)
    answers = {_is_subclass(t, kind, known) for kind in possible or ()}
    if answers == {True} or (answers == {False} and not objects.may_disguise(value)):
        return TRUE if answers.pop() else FALSE
    return calls.sink(t, isinstance, [value, wanted], {}, types.BOOL)


def is_subclass(t: Tracer, kind: Value, wanted: Value, /) -> Value:
    """Trace `issubclass(kind, wanted)`."""
    known = operands.literal(t, wanted)
    is_plain = all(type(each) in (type, abc.ABCMeta) for each in _members(known))
    if is_plain and isinstance(kind, Const) and isinstance(kind.value, type):
        return Const(_is_subclass(t, kind.value, known))
    return calls.sink(t, issubclass, [kind, wanted], {}, types.BOOL)


def _disguise(t: Tracer, substitute: Ref) -> list[type]:
    """Return the class of the library's object that a rule's substitute stands for."""
    shown = operands.literal(t, objects.attribute(t, substitute, "__class__"))
    if not isinstance(shown, type) or shown is substitute.kind:
        t.refuse_whole("The compiler cannot tell the class of what this call of a library made.")
    return [shown]


def _members(wanted: Any) -> list[Any]:
    parts = wanted if isinstance(wanted, tuple) else None
    if typing.get_origin(wanted) in (typing.Union, builtin_types.UnionType):
        parts = typing.get_args(wanted)
    return [wanted] if parts is None else [each for part in parts for each in _members(part)]


def _asks_class_alone(wanted: Any) -> bool:
    """Tell whether `isinstance` looks at no more of an object than its class."""
    checks = (getattr(type(each), "__instancecheck__", None) for each in _members(wanted))
    return all(check in _BY_CLASS_ALONE for check in checks)


def _is_subclass(t: Tracer, kind: type, wanted: Any) -> bool:
    for abstract in _members(wanted):
        # It may be registered yet or, in another process, not at all.
        if isinstance(abstract, abc.ABCMeta) and abstract not in kind.__mro__ and not t.in_library:
            outcome = issubclass(kind, abstract)
            t.externals.guard.require(Truth(guards.applied(issubclass, kind, abstract), outcome))
    return issubclass(kind, wanted)


def exact_class(t: Tracer, value: Value, /) -> Value:
    """Trace `type(value)`."""
    if isinstance(value, Ref) and issubclass(value.kind, Transient) and not t.in_library:
        return Const(_disguise(t, value)[0])
    possible = set(classes_of(t, value) or ())
    if len(possible) == 1:
        return Const(possible.pop())
    return calls.sink(t, type, [value], {}, types.ANY)


def is_callable(t: Tracer, value: Value, /) -> Value | None:
    if isinstance(value, Partial):
        return TRUE
    possible = classes_of(t, value)
    return possible and Const(any("__call__" in vars(base) for base in possible[0].__mro__))  # type: ignore[return-value]


def get_attribute(t: Tracer, holder: Value, name: Value, /, *default: Value) -> Value | None:
    """Trace `getattr`."""
    text = operands.static(t, name)
    if not isinstance(text, str):
        t.try_unrolling()
        return None
    if not default:
        return objects.attribute(t, holder, text)
    found = objects.lookup(t, holder, text, lambda value: value, lambda: default[0])
    if found is None and isinstance(is_there := has_attribute(t, holder, name), Const):
        return objects.attribute(t, holder, text) if is_there.value else default[0]
    return found


def has_attribute(t: Tracer, holder: Value, name: Value, /) -> Value | None:
    """Trace `hasattr`."""
    text = operands.static(t, name)
    is_unknown = isinstance(holder, Var) and isinstance(holder.type, types.Object)
    if not isinstance(text, str) or is_unknown:
        return None
    if (found := objects.lookup(t, holder, text, lambda _: TRUE, lambda: FALSE)) is not None:
        return found
    if isinstance(holder, Closure):
        return objects.attribute(t, holder, text)
    possible = classes_of(t, holder) or ()
    answers = {hasattr(kind, text) for kind in possible}
    if len(answers) == 1 and not any(kind.__dictoffset__ for kind in possible):
        return Const(answers.pop())
    return calls.sink(t, hasattr, [holder, name], {}, types.BOOL)


def identical(t: Tracer, left: Value, right: Value) -> Operand:
    """Trace `left is right`."""
    if is_constant(left, None):
        left, right = right, left
    holds_no_none = isinstance(left, Maybe) and getattr(left.value, "type", None) != types.ANY
    if isinstance(left, Maybe) and holds_no_none and is_constant(right, None):
        return operators.negation(t, left.present)
    for side, other in ((left, right), (right, left)):
        if isinstance(side, Maybe) and not isinstance(side.value, Var | Const):
            arms = (functools.partial(identical, t, each, other) for each in (side.value, NONE))
            return operands.operand(t, control.choose(t, side.present, *arms))
    if isinstance(right, Const) and isinstance(right.value, bool):
        left = left if (known := operands.static(t, left)) is DYNAMIC else Const(known)
    if isinstance(left, Const) and isinstance(right, Const):
        return Const(left.value is right.value)
    sides = (left, right)
    if any(isinstance(side, Lazy) for side in sides):  # It exists nowhere at run time.
        return Const(left is right)
    if any(isinstance(side, Fixed | Partial | Closure) for side in sides):
        return _same_immutable(t, left, right)
    if not any(isinstance(side, Var | Maybe) for side in sides):
        is_merged = any(isinstance(side, Ref) and side.frozen for side in sides)
        if is_merged and not is_constant(right, None):
            t.refuse("The compiler cannot tell whether these are one object.")
        if not all(isinstance(side, Ref) and side.external for side in sides):
            return Const(left is right)
    if isinstance(left, Var) and is_constant(right, None) and left.type != types.ANY:
        return Const(left.type == types.NONE)
    return t.emit(operator.is_, [operands.operand(t, side, True) for side in sides], types.BOOL)


def _same_immutable(t: Tracer, left: Value, right: Value) -> Operand:
    """Compare a tuple or a function by its origin, since each use at run time gets a copy."""
    kinds = [classes_of(t, side) for side in (left, right)]
    if left is right or (kinds[0] and kinds[1] and set(kinds[0]).isdisjoint(kinds[1])):
        return Const(left is right)
    first, second = (_origin(t, side) for side in (left, right))
    if isinstance(first, External) and isinstance(second, External):
        return Const(t.externals.require_sameness(first, second))
    if first is None or second is None:
        t.refuse_whole("The compiler cannot tell whether these are one object.")
    return FALSE


def _origin(t: Tracer, value: Value) -> Any:
    """Return the outside object that a value is, or `NEW` if it is no other, or None if unknown."""
    match value:
        case Fixed(origin=origin) | Partial(origin=origin):
            return origin
        case Var():
            return t.externals.variables.get(value)
        case Const(constant):
            return t.externals.constant(constant, "")
    return None if isinstance(value, Maybe) else NEW
