"""Attributes, and instances of the user's classes, which are traced as their fields."""

from __future__ import annotations

import dataclasses
import functools
import types as builtin_types
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.frontend import (
    calls,
    containers,
    labelled,
    names,
    nesting,
    numeric,
    opaque,
    operands,
    outside,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import NONE, Fixed, Partial, Ref, Value, constant, is_constant
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Method, Var
from tapec_runtime import registry

_SLOTS = (builtin_types.MemberDescriptorType, builtin_types.GetSetDescriptorType)


def is_instance(value: Value) -> bool:
    """Tell whether a value is an instance of a user's class whose fields are traced."""
    if isinstance(value, Fixed):
        return hasattr(value.kind, "_fields")
    builtin = (list, *outside.DICTS, builtin_types.FunctionType)
    return isinstance(value, Ref) and value.kind not in builtin


def is_inert_class(kind: type) -> bool:
    """Tell whether iterating over an instance of a class runs none of the user's code."""
    return outside.is_library(kind) and not hasattr(kind, "__next__")


def _find(t: Tracer, classes: Sequence[type], name: str) -> tuple[Any, Value] | None:
    """Return a class attribute as it is written in the class, both real and traced."""
    for kind in classes:
        if outside.is_library(kind):
            if name in vars(kind):
                return vars(kind)[name], constant(vars(kind)[name])
            continue
        members = outside.class_namespace(t, kind)
        assert members.external
        if not outside.has_field(t, members, name):
            continue
        raw = vars(kind)[name]
        inner = "fget" if isinstance(raw, property) else "__func__"
        inner = "func" if isinstance(raw, functools.cached_property) else inner
        if isinstance(raw, property | functools.cached_property | staticmethod | classmethod):
            wrapper = t.externals.item(members.external, name)
            t.externals.require_class(wrapper)
            return raw, outside.traced(t, t.externals.attribute(wrapper, inner))
        return raw, outside.field(t, members, name) or NONE
    return None


def _bind(t: Tracer, found: tuple[Any, Value], instance: Value | None, kind: type) -> Value:
    """Apply the descriptor protocol to a class attribute."""
    raw, value = found
    if isinstance(raw, staticmethod):
        return value
    if isinstance(raw, classmethod):
        return Partial(value, (Const(kind),))
    if instance is None or not hasattr(type(raw), "__get__"):
        return value
    if isinstance(raw, property):
        return calls.call(t, Const(raw.fget) if is_constant(value, raw) else value, [instance])
    is_own = isinstance(instance, Ref) and not instance.external
    if isinstance(raw, functools.cached_property) and raw.attrname and is_own:
        computed = calls.call(t, value, [instance])
        store(t, instance, raw.attrname, computed, force=True)
        return computed
    if isinstance(raw, builtin_types.FunctionType) or raw is object.__init__:
        return Partial(value, (instance,))
    t.refuse(f"The compiler cannot differentiate through a {type(raw).__name__} attribute.")


def class_attribute(t: Tracer, instance: Value, name: str) -> Value | None:
    """Return an attribute that a user's class defines, bound to the instance."""
    if not is_instance(instance):
        return None
    assert isinstance(instance, Ref | Fixed)
    own = [kind for kind in instance.kind.__mro__ if kind not in (object, tuple)]
    found = _find(t, own, name)
    return _bind(t, found, instance, instance.kind) if found else None


def special(t: Tracer, value: Value, name: str, *args: Value) -> Value | None:
    """Call a special method, if the value's class is the user's and defines it."""
    bound = class_attribute(t, value, name)
    return None if bound is None else calls.call(t, bound, args)


def method(t: Tracer, holder: Value, name: str) -> Value:
    """Trace `holder.name` where it is about to be called."""
    holder = operands.not_none(t, holder, AttributeError)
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
    holder = operands.not_none(t, holder, AttributeError)
    if name == "__class__":
        return calls.call(t, Const(type), [holder])
    if hasattr(np.ndarray, name):
        holder = labelled.as_plain(t, holder)
    if isinstance(holder, Var) and isinstance(holder.type, types.Tuple):
        holder = Fixed(tuple(containers.fixed_items(t, holder) or ()), holder.type.kind)
    match holder:
        case Var(types.Num()) | Const(int() | float() | complex() | np.number()):
            return _array_attribute(t, holder, name)
        case Const(builtin_types.ModuleType() as module) if not outside.is_library(module):
            found = outside.field(t, outside.namespace(t, vars(module)), name)
            return found or _library_attribute(t, module, name)
        case Const(type() as kind) if not outside.is_library(kind) and (
            raw := _find(t, kind.__mro__[:-1], name)
        ):
            return _bind(t, raw, None, kind)
        case Const(str()):
            return Partial(Const(Method(name)), (holder,))
        case Const(value):
            return _library_attribute(t, value, name)
        case Fixed(items, kind) if name in getattr(kind, "_fields", ()):
            return items[kind._fields.index(name)]  # type: ignore[attr-defined]
        case Fixed(items, kind) if kind in (slice, range) and name in ("start", "stop", "step"):
            return items[("start", "stop", "step").index(name)]
        case Fixed(kind=kind) if name in ("_replace", "_asdict") and hasattr(kind, "_fields"):
            return Partial(Const(getattr(dataclasses, name.strip("_"))), (holder,))
        case Partial(Const(function), (Const(owner), Ref() | Fixed() as instance)) if (
            function is super
        ):
            classes = instance.kind.__mro__
            if found_above := _find(t, classes[classes.index(owner) + 1 :], name):
                return _bind(t, found_above, instance, classes[0])
        case Partial(Const(nesting.applied)):
            t.refuse("The compiler cannot read an attribute of a derivative that is made here.")
        case Ref() if is_instance(holder):
            return _instance_attribute(t, holder, name)
        case Fixed() if (inherited := class_attribute(t, holder, name)) is not None:
            return inherited
        case Fixed() | Ref() if callable(getattr(holder.kind, name, None)):
            return Partial(Const(Method(name)), (holder,))
    return t.emit(
        getattr, [operands.operand(t, holder, True), Const(name)], types.ANY, Effect.ORDERED
    )


def _library_attribute(t: Tracer, owner: Any, name: str) -> Value:
    if not hasattr(owner, name):
        t.fail(
            AttributeError,
            f"{getattr(owner, '__name__', type(owner).__name__)} has no attribute {name!r}",
        )
    value = getattr(owner, name)
    if callable(value) or isinstance(
        value, builtin_types.ModuleType | float | int | str | tuple | np.generic | None
    ):
        return NONE if value is None else constant(value)
    if t.in_library or outside.package_of(type(value)) in ("numpy", "scipy"):
        return Const(value)
    return t.emit(getattr, [Const(owner), Const(name)], types.ANY, Effect.ORDERED)


def _array_attribute(t: Tracer, array: Var | Const, name: str) -> Value:
    assert isinstance(array.type, types.Num)
    if name in ("values", "to_numpy") and labelled.may_have_labels(t, array):
        return (
            labelled.values_of(t, array)
            if name == "values"
            else Partial(Const(np.asarray), (array,))
        )
    if array.type.form is types.Form.PYTHON and not (t.in_library or t.span.derived):
        classes = types.classes_of(array.type)
        if not any(hasattr(kind, name) for kind in classes):
            t.fail(AttributeError, f"{classes[0].__name__!r} object has no attribute {name!r}")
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


def _instance_attribute(t: Tracer, instance: Ref, name: str) -> Value:
    found = _find(t, instance.kind.__mro__[:-1], name)
    if not (found and isinstance(found[0], property)):
        own = outside.field(t, instance, name)
        if own is not None or not found or isinstance(found[0], _SLOTS):
            if own is None and name != "__dict__":
                outside.check_absent(t, instance)
                if (computed := special(t, instance, "__getattr__", Const(name))) is not None:
                    return computed
            if own is None and name == "__dict__":
                t.refuse(f"The compiler cannot follow the attribute `{name}`.")
            if found and own is not None and hasattr(own, "absent"):
                t.refuse(
                    f"The compiler cannot tell whether `{name}` is the instance's or the class's."
                )
            message = f"{instance.kind.__name__!r} object has no attribute {name!r}"
            return operands.bound(t, own, AttributeError, message)
    return _bind(t, found, instance, instance.kind)


def store(t: Tracer, holder: Value, name: str, value: Value, force: bool = False) -> None:
    """Trace `holder.name = value`. With `force`, as `object.__setattr__` does it."""
    holder = operands.not_none(t, holder, AttributeError)
    if not (isinstance(holder, Ref) and is_instance(holder)):
        opaque.call(t, Const(setattr), [holder, Const(name), value], {})
        t.first_unknown_code = t.first_unknown_code or t.span
        return
    found = _find(t, holder.kind.__mro__[:-1], name)
    if found and isinstance(found[0], property) and found[0].fset:
        calls.call(t, outside.traced(t, t.externals.constant(found[0].fset, name)), [holder, value])
        return
    is_guarded = holder.kind.__setattr__ not in (
        object.__setattr__,
        builtin_types.SimpleNamespace.__setattr__,
    )
    has_setter = found and hasattr(found[0], "__set__") and not isinstance(found[0], _SLOTS)
    if has_setter or (is_guarded and (holder.external or not force)):
        t.refuse(f"The compiler cannot follow this assignment to `{name}`.")
    if holder.frozen:
        t.try_unrolling()
        t.make_real(holder.sites, "is changed after paths have joined")
    if holder.external:
        outside.write_through(t, holder, name, operands.operand(t, value, kept=True))
    names.suggest(value, name)
    t.write(holder, name, value)


def instantiate(
    t: Tracer, kind: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace `kind(*args, **kwargs)`. Returns None if the instance has to be real."""
    if tuple in kind.__mro__ and hasattr(kind, "_fields"):
        maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
        if not {"_fields", "_make"} <= vars(maker).keys():
            return None
        defaults = {
            k: outside.traced(t, t.externals.constant(v, k))
            for k, v in kind._field_defaults.items()
        }
        return Fixed(tuple(_by_name(t, kind, kind._fields, args, kwargs, defaults).values()), kind)
    is_ours = outside.package_of(kind) == "tapec_runtime" and t.in_library
    if (
        t.site in t.facts.real
        or not (is_ours or outside.is_plain_class(kind))
        or type(kind).__call__ is not type.__call__
    ):
        return None
    if kind is builtin_types.SimpleNamespace:
        return None if args else t.allocate(kind, dict(kwargs))
    instance = t.allocate(kind, {})
    initialiser = getattr(kind.__init__, "__code__", None)
    if dataclasses.is_dataclass(kind) and initialiser and initialiser.co_filename == "<string>":
        _initialise_dataclass(t, instance, args, kwargs)
    elif (found := _find(t, kind.__mro__[:-1], "__init__")) is not None:
        calls.call(t, _bind(t, found, instance, kind), args, kwargs)
    elif args or kwargs:
        t.fail(TypeError, f"{kind.__name__}() takes no arguments")
    return instance


def _by_name(
    t: Tracer,
    kind: type,
    fields: Sequence[str],
    args: Sequence[Value],
    kwargs: dict[str, Value],
    defaults: dict[str, Value],
) -> dict[str, Value]:
    given = dict(zip(fields, args, strict=False))
    values = defaults | given | kwargs
    if len(args) > len(fields) or given.keys() & kwargs.keys() or values.keys() != set(fields):
        t.fail(TypeError, f"{kind.__name__}() takes the arguments {', '.join(fields)}")
    return {name: values[name] for name in fields}


def _initialise_dataclass(
    t: Tracer, instance: Ref, args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    kind: Any = instance.kind
    fields = dataclasses.fields(kind)
    taken = [each.name for each in sorted(fields, key=lambda each: bool(each.kw_only)) if each.init]
    code = kind.__init__.__code__
    if list(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]) != taken:
        t.refuse("The compiler cannot follow a dataclass that has an InitVar.")
    defaults: dict[str, Value] = {}
    for each in fields:
        if each.name in kwargs or each.name in taken[: len(args)]:
            continue
        if each.default is not dataclasses.MISSING:
            defaults[each.name] = outside.traced(t, t.externals.constant(each.default, each.name))
        elif each.default_factory is not dataclasses.MISSING:
            factory = outside.traced(t, t.externals.constant(each.default_factory, each.name))
            with t.step(each.name):
                defaults[each.name] = calls.call(t, factory, [])
    values = defaults | _by_name(
        t, kind, taken, args, kwargs, {k: v for k, v in defaults.items() if k in taken}
    )
    for each in fields:
        if each.name in values:
            store(t, instance, each.name, values[each.name], force=True)
    special(t, instance, "__post_init__")
