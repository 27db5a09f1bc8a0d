"""Attribute lookup and special methods, in the order in which Python tries them.

An instance of a user's class is traced as its fields. The user's classes, enum members and modules
are constants, whose attributes are found by the same rules.
"""

from __future__ import annotations

import enum
import types as builtin_types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.frontend import (
    calls,
    classes,
    containers,
    contents,
    control,
    descriptors,
    introspection,
    iteration,
    labelled,
    libraries,
    names,
    numeric,
    opaque,
    operands,
    outside,
    prelude,
    tables,
    transforms,
    twins,
)
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import Closure, Fixed, Maybe, Partial, Ref, Value, may_be_unbound
from tapec.ir import types
from tapec.ir.nodes import NONE, Call, Const, Effect, Method, Operand, Var, is_constant
from tapec_runtime import packages, registry
from tapec_runtime.introspection import is_immutable

_SLOTS = (builtin_types.MemberDescriptorType, builtin_types.GetSetDescriptorType)
#: What to do with an attribute's value, and what to do if there is none. None raises.
Found = Callable[[Value], Value]
Missing = Callable[[], Value] | None


def is_instance(value: Value) -> bool:
    """Tell whether a value is an instance of a user's class whose fields are traced."""
    if isinstance(value, Fixed):
        return hasattr(value.kind, "_fields")
    builtin = (list, *outside.DICTS, builtin_types.FunctionType)
    return isinstance(value, Ref) and value.kind not in builtin


def class_of(value: Value) -> type | None:
    """Return the class of a value, if that may give it special methods of the user's."""
    if isinstance(value, Const):
        return type(value.value) if classes.is_users(type(value.value)) else None
    return value.kind if isinstance(value, Ref | Fixed) and is_instance(value) else None


def special_member(t: Tracer, value: Value, name: str) -> classes.Member | None:
    """Return a special method, if the value's class has one that can be followed."""
    kind = class_of(value)
    member = kind and classes.find(t, kind, name)
    if not member or is_immutable(member.owner):
        return None
    # `Enum` copies its own methods into the user's class.
    is_librarys = member.raw is not None and packages.is_stable(member.raw)
    return None if isinstance(value, Const) and is_librarys else member


def special_method(t: Tracer, value: Value, name: str) -> Value | None:
    """Return a special method, bound to the value."""
    member, kind = special_member(t, value, name), class_of(value)
    if not (member and kind):
        return None
    bound = descriptors.get(t, member, value, kind)
    if is_constant(bound, None):
        t.fail(TypeError, f"{kind.__name__!r} object does not support {name}")
    return bound


def special(t: Tracer, value: Value, name: str, *args: Value) -> Value | None:
    """Call a special method, if the value's class is the user's and defines it."""
    bound = special_method(t, value, name)
    return None if bound is None else calls.call(t, bound, args)


def truth(t: Tracer, value: Value) -> Operand | None:
    """Trace `bool(value)`, if the value's class is the user's and has a say in it."""
    if (result := special(t, value, "__bool__")) is not None:
        if bool not in (introspection.classes_of(t, result) or [bool]):
            t.fail(TypeError, "__bool__ should return bool")
        return operands.truth(t, result)
    is_sized = special_member(t, value, "__len__")
    return operands.truth(t, iteration.length(t, value)) if is_sized else None


def holds_instance(t: Tracer, value: Value) -> bool:
    """Tell whether a copy of a value would hold an object that is not equal to its original."""
    if isinstance(value, Maybe):
        return holds_instance(t, value.value)
    if isinstance(value, Ref) and not value.external:
        return is_instance(value) or any(holds_instance(t, each) for each in t.heap[value].values())
    return isinstance(value, Fixed) and any(holds_instance(t, item) for item in value.items)


def method(t: Tracer, holder: Value, name: str) -> Value:
    """Trace `holder.name` where it is about to be called."""
    holder = twins.opened(t, operands.not_none(t, holder, AttributeError), name)
    if hasattr(np.ndarray, name):
        holder = labelled.as_plain(t, holder)
    if isinstance(holder, Var) and (
        not isinstance(holder.type, types.Num | types.Tuple) or _is_unforeseen(holder, name)
    ):
        return Partial(Const(Method(name)), (holder,))
    return attribute(t, holder, name)


def _is_unforeseen(holder: Var | Const, name: str) -> bool:
    """Tell whether a value that is taken for numbers is asked for what no array has."""
    is_array_name = hasattr(np.ndarray, name) or name in ("values", "to_numpy")
    return isinstance(holder.type, types.Num) and not is_array_name


def attribute(t: Tracer, holder: Value, name: str) -> Value:
    """Trace `holder.name`."""
    holder = twins.opened(t, operands.not_none(t, holder, AttributeError), name)
    is_substitute = isinstance(holder, Ref) and classes.may_disguise(holder.kind)
    if name == "__class__" and not (is_substitute or may_disguise(holder)):
        return calls.call(t, Const(type), [holder])
    if hasattr(np.ndarray, name):
        holder = labelled.as_plain(t, holder)
    if (value := lookup(t, holder, name, lambda value: value, None)) is not None:
        return value
    if isinstance(holder, Var) and isinstance(holder.type, types.Tuple):
        items = tuple(containers.fixed_items(t, holder) or ())
        return attribute(t, Fixed(items, holder.type.kind), name)
    match holder:
        case Var(types.Num()) | Const(int() | float() | complex() | np.number() | np.ndarray()):
            return _array_attribute(t, holder, name)
        case Fixed(items, kind) if kind in (slice, range) and name in ("start", "stop", "step"):
            return items[("start", "stop", "step").index(name)]
        case Partial(Const(transforms.applied)):
            t.refuse("The compiler cannot read an attribute of a derivative that is made here.")
        case Closure():
            t.refuse_whole(_OF_A_CLOSURE)
        case Fixed() | Ref() if isinstance(getattr(holder.kind, name, None), _C_METHODS):
            return Partial(Const(Method(name)), (holder,))
    if (value := tables.attribute(t, holder, name)) is not None:
        return value
    held = operands.operand(t, holder, kept=not containers.is_list(holder))
    return t.emit(getattr, [held, Const(name)], types.ANY, Effect.ORDERED)


_C_METHODS = (builtin_types.MethodDescriptorType, builtin_types.WrapperDescriptorType)
# Each use of such a function outside the trace gets a new one, without its attributes.
_OF_A_CLOSURE = "The compiler cannot follow an attribute of a function that is made here."


def may_disguise(value: Value) -> bool:
    """Tell whether an object that exists at run time may give another class as its `__class__`."""
    kind = value.type if isinstance(value, Var) else None
    return isinstance(kind, types.Object) and (not kind.kind or classes.may_disguise(kind.kind))


def lookup(t: Tracer, holder: Value, name: str, found: Found, missing: Missing) -> Value | None:
    """Trace the search for an attribute. Returns None if only run time can tell of this holder."""
    absent = missing or partial(_fail, t, holder, name)
    match holder:
        case Partial(Const(function), (Const(owner), Ref() | Fixed() as instance)) if (
            function is super
        ):
            member = classes.find(t, instance.kind, name, after=owner)
            return (
                _read(t, member, (instance, instance.kind), found, missing) if member else absent()
            )
        case Partial(Const(function), (Const(owner), Const(kind))) if function is super:
            member = classes.find(t, kind, name, after=owner)
            if member and name == "__new__" and member.owner is object:
                return found(Const(object.__new__))
            return _read(t, member, (None, kind), found, missing) if member else absent()
        case Const(str() as text) if type(text) is str:
            return (
                found(Partial(Const(Method(name)), (holder,))) if hasattr(str, name) else absent()
            )
        case Const() if isinstance(holder.type, types.Num):
            return None
        case Const(value) if not _is_users(t, value):
            read = libraries.attribute(t, value, name)
            return absent() if read is None else found(read)
        case Const(value):
            return _by_protocol(t, holder, type(value), name, found, missing)
        case Ref() | Fixed() if is_instance(holder):
            return _by_protocol(t, holder, holder.kind, name, found, missing)
    return None


def _is_users(t: Tracer, value: Any) -> bool:
    """Tell whether a constant is a class, a module or an instance of the user's."""
    if isinstance(value, type):
        return classes.is_users(value)
    is_module = isinstance(value, builtin_types.ModuleType)
    return not packages.is_stable(value) if is_module else classes.is_users(type(value))


def _fail(t: Tracer, holder: Value, name: str) -> Value:
    match holder:
        case Const(type() | builtin_types.ModuleType() as owner):
            what = owner.__name__
        case Const(value):
            what = f"{type(value).__name__!r} object"
        case _:
            what = f"{getattr(holder, 'kind', super).__name__!r} object"
    return operands.bound(t, None, AttributeError, f"{what} has no attribute {name!r}")


def _read(t: Tracer, member: classes.Member, how: Any, found: Found, missing: Missing) -> Value:
    read = partial(descriptors.get, t, member, *how)
    return _computed(t, read, found, missing if descriptors.runs_code(member) else None)


def _computed(t: Tracer, read: Callable[[], Value], found: Found, missing: Missing) -> Value:
    """Trace a read that runs the user's code, for which an `AttributeError` means none."""
    if missing is None:
        return found(read())
    value = t.catching(AttributeError, read)
    return missing() if value is None else found(value)


def _by_protocol(
    t: Tracer, holder: Value, kind: type, name: str, found: Found, missing: Missing
) -> Value:
    """Try a data descriptor, the holder's own attribute, the class's, and then the hook."""
    if classes.defines(kind, ["__getattribute__"]):
        t.refuse(f"The compiler cannot follow the `__getattribute__` of {kind.__name__}.")
    if name in t.facts.assigned and isinstance(holder, Const):
        if missing:
            t.refuse(f"The compiler cannot tell whether the function has assigned `{name}` yet.")
        return found(opaque.call(t, Const(getattr), [holder, Const(name)], {}))
    missing = _hook(t, holder, kind, name, found, missing) or missing
    absent = missing or partial(_fail, t, holder, name)
    member = classes.find(t, kind, name)

    def from_class() -> Value:
        if member is None or (type(member.raw) is descriptors.SLOT and isinstance(holder, Ref)):
            if t.first_unknown_code and (
                descriptors.is_outside(holder) or name in t.facts.assigned
            ):
                contents.refuse_absent(t)
            t.unbound_reads += 1
            return absent()
        if isinstance(holder, Const) and descriptors.is_builtin(member):
            value = descriptors.of_constant(t, holder.value, name)
            return absent() if value is None else found(value)
        return _read(t, member, (holder, kind, True), found, missing)

    is_slot = member and type(member.raw) is descriptors.SLOT and isinstance(holder, Ref)
    if name == "__dict__" and isinstance(holder, Ref):
        view = attributes(t, holder)
        return found(view or t.refuse("The compiler cannot follow this use of `__dict__`."))
    if member and member.is_data_descriptor and not is_slot:
        return from_class()
    if isinstance(holder, Const) and isinstance(holder.value, type):
        return _of_class(t, holder.value, name, found, missing) or from_class()
    own = _own(t, holder, name)
    if own is not None and may_be_unbound(own):
        there = partial(operands.bound, t, own.value, AttributeError, name)
        return control.choose(t, own.present, lambda: found(there()), from_class)
    return from_class() if own is None else found(operands.bound(t, own, AttributeError, name))


def _own(t: Tracer, holder: Value, name: str) -> Value | None:
    if isinstance(holder, Const) and hasattr(holder.value, "__dict__"):
        holder = outside.namespace(t, vars(holder.value))
    return contents.field(t, holder, name) if isinstance(holder, Ref) else None


def attributes(t: Tracer, instance: Value, /) -> Value | None:
    """Trace `vars(instance)`."""
    if not (isinstance(instance, Ref) and is_instance(instance)) or t.site in t.facts.real:
        return None
    if not instance.kind.__dictoffset__ or classes.defines(instance.kind, ["__slots__"]):
        return None
    return t.allocate(prelude.Attributes, {"instance": instance})


def own_names(t: Tracer, instance: Ref, /) -> Fixed:
    record, known = t.heap.get(instance, {}), []
    if instance.external:
        if contents.may_have_changed(t, instance):
            contents.refuse_absent(t)
        space = guards.attribute(instance.external.term, "__dict__")
        known = list(vars(instance.external.example))
        t.externals.require_keys(t.externals.read(space, vars(instance.external.example), ""))
    if any(map(may_be_unbound, record.values())):
        t.refuse("The compiler cannot tell which attributes this object has.")
    t.unbound_reads += 1
    return Fixed(tuple(map(Const, dict.fromkeys([*known, *record]))))


def own_value(t: Tracer, instance: Ref, key: Value, /, *value: Value) -> Value:
    name = operands.static(t, key)
    if not isinstance(name, str):
        t.try_unrolling()
    member = classes.find(t, instance.kind, name) if isinstance(name, str) else None
    if not isinstance(name, str) or (member and member.is_data_descriptor and instance.external):
        t.refuse("The compiler cannot follow this use of `__dict__`.")
    if value:
        _set_field(t, instance, name, value[0])
        return NONE
    if (found := contents.field(t, instance, name)) is None:
        contents.check_absent(t, instance)
    return operands.bound(t, found, KeyError, name)


def _of_class(t: Tracer, kind: type, name: str, found: Found, missing: Missing) -> Value | None:
    member = classes.find(t, kind, name)
    is_enum_member = isinstance(kind, enum.EnumType) and name in kind.__members__
    if is_enum_member or (member and descriptors.is_builtin(member)):
        value = descriptors.of_constant(t, kind, name)
        return value and found(value)
    return _read(t, member, (None, kind), found, missing) if member else None


def _hook(
    t: Tracer, holder: Value, kind: type, name: str, found: Found, missing: Missing
) -> Missing:
    """Return the way to ask the holder's `__getattr__`, if it has one."""
    module = holder.value if isinstance(holder, Const) else None
    if isinstance(module, builtin_types.ModuleType) and name not in vars(module):
        hook = contents.field(t, outside.namespace(t, vars(module)), "__getattr__")
        code = getattr(vars(module).get("__getattr__"), "__code__", None)
        if (
            code
            and t.facts.effort.is_foreign(code)
            and (value := libraries.attribute(t, module, name))
        ):
            return lambda: found(value)  # An installed package that imports its parts late.
        if hook:
            return partial(
                _computed, t, partial(calls.call, t, hook, [Const(name)]), found, missing
            )
    if not hasattr(kind, "__getattr__") or not special_member(t, holder, "__getattr__"):
        return None
    ask: Any = partial(special, t, holder, "__getattr__", Const(name))
    return partial(_computed, t, ask, found, missing)


def _array_attribute(t: Tracer, array: Var | Const, name: str) -> Value:
    assert isinstance(array.type, types.Num)
    if name in ("values", "to_numpy") and labelled.may_have_labels(t, array):
        return (
            labelled.values_of(t, array)
            if name == "values"
            else Partial(Const(np.asarray), (array,))
        )
    if array.type.form is types.Form.PYTHON and not (t.in_library or t.span.derived):
        kinds = types.classes_of(array.type)
        if not any(hasattr(kind, name) for kind in kinds):
            t.fail(AttributeError, f"{kinds[0].__name__!r} object has no attribute {name!r}")
    member = getattr(np.ndarray, name, None)
    rule = registry.lookup(member)
    if name == "dtype":
        t.dtype_reads.append(Call([], type, [array], {}, t.span))
    labelled.check_attribute(t, array, name)
    if isinstance(member, _SLOTS) or (isinstance(array, Var) and _is_unforeseen(array, name)):
        if rule:
            return numeric.apply(t, rule.function, [array], {})
        return t.emit(getattr, [array, Const(name)], types.ANY, Effect.OPAQUE)
    return Partial(Const(member if rule else Method(name)), (array,))


def store(t: Tracer, holder: Value, name: str, value: Value, force: bool = False) -> None:
    """Trace `holder.name = value`. With `force`, as `object.__setattr__` does it."""
    holder = operands.not_none(t, holder, AttributeError)
    is_array = isinstance(getattr(holder, "type", None), types.Num)
    if name in (("shape", "dtype", "strides") if is_array else ("__class__", "__bases__")):
        t.refuse_whole(f"The compiler cannot follow an assignment to `{name}`.")
    if isinstance(holder, Closure):
        t.refuse_whole(_OF_A_CLOSURE)
    if isinstance(holder, Fixed) and holder.kind.__dictoffset__:
        t.refuse_whole("The compiler cannot follow an assignment to an attribute of a namedtuple.")
    if not (isinstance(holder, Ref) and is_instance(holder)):
        if isinstance(holder, Const) and name not in t.facts.assigned:
            t.facts.assigned.add(name)
            raise Restart
        setter = object.__setattr__ if force else setattr
        opaque.call(t, Const(setter), [holder, Const(name), value], {})
        return
    kind, member = holder.kind, classes.find(t, holder.kind, name)
    is_slot = member and type(member.raw) is descriptors.SLOT
    is_hooked = (
        kind is not builtin_types.SimpleNamespace and kind.__setattr__ is not object.__setattr__
    )
    if is_hooked and not force:
        if special(t, holder, "__setattr__", Const(name), value) is None:
            t.refuse(f"The compiler cannot follow this assignment to `{name}`.")
        return
    if member and member.is_data_descriptor and not is_slot:
        descriptors.put(t, member, holder, value)
        return
    if not (is_slot or kind.__dictoffset__):
        t.fail(AttributeError, f"{kind.__name__!r} object has no attribute {name!r}")
    _set_field(t, holder, name, value)


def _set_field(t: Tracer, holder: Ref, name: str, value: Value) -> None:
    if holder.frozen:
        t.try_unrolling()
        t.make_real(holder.sites, "is changed after paths have joined")
    if holder.external:
        contents.write_through(t, holder, name, operands.operand(t, value, kept=True))
    names.suggest(value, name)
    t.write(holder, name, value)
