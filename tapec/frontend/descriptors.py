"""The descriptor protocol: what reading or setting a member of a class does."""

from __future__ import annotations

import collections
import functools
import inspect
import types as builtin_types
import typing
from typing import Any, NoReturn

from tapec.frontend import calls, classes, contents, libraries, objects, operands, outside
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Partial, Ref, Value, constant
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect, Method, Operand
from tapec_runtime import packages

SLOT = builtin_types.MemberDescriptorType
_RECORD: Any = typing.cast(Any, collections).namedtuple("Record", "field")
_FIELD = type(_RECORD.field)
_RECORD_METHODS = (_RECORD._replace.__code__, _RECORD._asdict.__code__)
_C_METHODS = (builtin_types.WrapperDescriptorType, builtin_types.MethodDescriptorType)


def get(
    t: Tracer, member: classes.Member, instance: Value | None, kind: type, hides: bool = False
) -> Value:
    """Trace the read of a member through an instance of `kind`, or through `kind` itself.

    With `hides`, an attribute of the instance's own would have come first.
    """
    raw, wrapper = member.raw, type(member.raw)
    if not hasattr(wrapper, "__get__") or wrapper is builtin_types.FunctionType:
        return _plain(t, member, instance, kind, hides)
    if member.external and t.first_unknown_code and not t.span.derived and wrapper is not _FIELD:
        # Unknown code may have replaced it. A property is quick to read, since it gives itself.
        is_quick = wrapper is property
        holder = _holder(t, member, None if is_quick and hides else instance, kind, hides)
        read = getattr if is_quick else inspect.getattr_static
        contents.reread(t, member.external, read, holder, member.name)
    if wrapper is staticmethod:
        return _inner(t, member, "__func__")
    if wrapper is classmethod and isinstance(raw.__func__, builtin_types.FunctionType):
        return Partial(_inner(t, member, "__func__"), (Const(kind),), is_method=True)
    if not packages.is_stable(wrapper):
        got = objects.special(t, _value(t, member), "__get__", instance or NONE, Const(kind))
        return got or _refuse(t, member)
    if instance is None:
        return _value(t, member) if _gives_itself(raw, kind) else _refuse(t, member)
    if wrapper is property:
        return calls.call(t, _accessor(t, member, "fget"), [instance])
    if wrapper is _FIELD and isinstance(instance, Fixed):
        if member.external:
            t.externals.require_identity(member.external)
        return instance.items[raw.__reduce__()[1][0]]
    if wrapper is functools.cached_property and isinstance(instance, Ref) and not instance.external:
        computed = calls.call(t, _inner(t, member, "func"), [instance])
        objects.store(t, instance, raw.attrname, computed, force=True)
        return computed
    if wrapper in _C_METHODS:
        is_tuples = isinstance(instance, Fixed) and hides
        return Partial(Const(Method(member.name) if is_tuples else raw), (instance,))
    _refuse(t, member)


def put(t: Tracer, member: classes.Member, instance: Value, value: Value) -> None:
    """Trace an assignment that a data descriptor takes over."""
    if type(member.raw) is property:
        calls.call(t, _accessor(t, member, "fset"), [instance, value])
    elif objects.special(t, _value(t, member), "__set__", instance, value) is None:
        _refuse(t, member)


def is_builtin(member: classes.Member) -> bool:
    """Tell whether a member is a library's own, so that reading it runs no code of the user's."""
    return member.external is None and packages.package_of(member.owner) != "tapec_runtime"


def runs_code(member: classes.Member) -> bool:
    """Tell whether reading a member calls the user's code, which may raise `AttributeError`."""
    wrapper = type(member.raw)
    binds = wrapper in (builtin_types.FunctionType, staticmethod, classmethod, _FIELD)
    return member.external is not None and hasattr(wrapper, "__get__") and not binds


def of_constant(t: Tracer, owner: Any, name: str) -> Value | None:
    """Return what a library's member gives for a user's class or enum, such as its name."""
    part = libraries.read(t, owner, name)
    return outside.traced(t, part) if part else None


def _plain(
    t: Tracer, member: classes.Member, instance: Value | None, kind: type, hides: bool
) -> Value:
    """Read a function, or a member that is no descriptor. Unknown code may have replaced either."""
    is_function = type(member.raw) is builtin_types.FunctionType
    if is_function and isinstance(instance, Fixed) and member.raw.__code__ in _RECORD_METHODS:
        if member.external:
            t.externals.require_identity(member.external)
        if hides:
            return Partial(Const(Method(member.name)), (instance,))
    value = _value(t, member)
    if member.external and t.first_unknown_code and not t.span.derived:
        holder = _holder(t, member, instance, kind, hides)
        name, read = member.name, [holder, Const(member.name)]
        if is_function and hides and is_outside(instance):
            holder, name = t.emit(getattr, read, types.ANY, Effect.ORDERED), "__func__"
        value = contents.reread(t, member.external, getattr, holder, name)
    return Partial(value, (instance,), is_method=True) if instance and is_function else value


def is_outside(instance: Value | None) -> bool:
    return isinstance(instance, Const) or (isinstance(instance, Ref) and bool(instance.external))


def _holder(
    t: Tracer, member: classes.Member, instance: Value | None, kind: type, hides: bool
) -> Operand:
    """Return the object from which the search for a member is repeated at run time."""
    if instance and hides and is_outside(instance):
        return operands.operand(t, instance)
    return Const(kind if hides or instance is None else member.owner)


def _value(t: Tracer, member: classes.Member) -> Value:
    return outside.traced(t, member.external) if member.external else constant(member.raw)


def _inner(t: Tracer, member: classes.Member, name: str) -> Value:
    """Return the function that a member wraps."""
    if member.external:
        return outside.traced(t, t.externals.attribute(member.external, name))
    return constant(getattr(member.raw, name))


def _accessor(t: Tracer, member: classes.Member, name: str) -> Value:
    function = _inner(t, member, name)
    if getattr(member.raw, name) is None:
        role = "getter" if name == "fget" else "setter"
        t.fail(AttributeError, f"property {member.name!r} has no {role}")
    return function


def _gives_itself(descriptor: Any, kind: type) -> bool:
    if isinstance(descriptor, classmethod):  # It may wrap a property.
        return False
    try:
        return descriptor.__get__(None, kind) is descriptor
    except AttributeError:
        return False


def _refuse(t: Tracer, member: classes.Member) -> NoReturn:
    t.refuse(f"The compiler cannot differentiate through a {type(member.raw).__name__} attribute.")
