"""Makes instances of the user's classes: plain ones, dataclasses and namedtuples.

The `__init__` of a dataclass and the `__new__` of a namedtuple have no source, so their work is
read from the generated function itself.
"""

from __future__ import annotations

import dataclasses
import inspect
import types as builtin_types
from collections.abc import Sequence
from typing import Any

from tapec.frontend import (
    binding,
    calls,
    classes,
    containers,
    descriptors,
    introspection,
    objects,
    outside,
)
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import NEW, Fixed, Maybe, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Const, is_constant
from tapec_runtime import packages


def instantiate(
    t: Tracer, kind: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace `kind(*args, **kwargs)`. Returns None if the instance has to be real."""
    if type(kind).__call__ is not type.__call__ or inspect.isabstract(kind):
        return None
    if classes.is_record(kind):
        return _record(t, kind, args, kwargs)
    is_ours = packages.package_of(kind) == "tapec_runtime" and t.in_library
    if t.site in t.facts.real or not (is_ours or classes.is_plain(kind)):
        return None
    if kind is builtin_types.SimpleNamespace:
        return None if args else t.allocate(kind, dict(kwargs))
    if not classes.defines(kind, ["__new__"]):
        return _initialised(t, t.allocate(kind, {}), args, kwargs)

    def by_new() -> Value:
        made = calls.call(
            t, objects.attribute(t, Const(kind), "__new__"), [Const(kind), *args], kwargs
        )
        possible = introspection.classes_of(t, made)
        if possible and not any(issubclass(each, kind) for each in possible):
            return made
        if not isinstance(made, Ref):
            t.refuse(f"The compiler cannot tell what `{kind.__name__}.__new__` returns.")
        return _initialised(t, made, args, kwargs)

    return t.either(by_new, lambda reason: None)


def blank(t: Tracer, kind: Value, /) -> Value | None:
    """Trace `object.__new__(kind)`."""
    cls = kind.value if isinstance(kind, Const) else None
    is_plain = isinstance(cls, type) and classes.is_plain(cls) and not inspect.isabstract(cls)
    return t.allocate(cls, {}) if is_plain and t.site not in t.facts.real else None  # type: ignore[arg-type]


def _initialised(t: Tracer, instance: Ref, args: Sequence[Value], kwargs: dict[str, Value]) -> Ref:
    kind, initialiser = instance.kind, classes.find(t, instance.kind, "__init__")
    assert initialiser
    if _is_generated(initialiser):
        _initialise_dataclass(t, instance, initialiser, args, kwargs)
    elif initialiser.owner is not object:
        result = calls.call(t, descriptors.get(t, initialiser, instance, kind), args, kwargs)
        may_be_none = isinstance(result, Maybe) or getattr(result, "type", None) == types.ANY
        if not (is_constant(result, None) or may_be_none):
            t.fail(TypeError, "__init__() should return None")
    elif (args or kwargs) and not classes.defines(kind, ["__new__"]):
        t.fail(TypeError, f"{kind.__name__}() takes no arguments")
    return instance


def _record(t: Tracer, kind: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value | None:
    maker = classes.find(t, kind, "__new__")
    assert maker
    function = getattr(maker.raw, "__func__", None)
    is_generated = "_tuple_new" in getattr(function, "__globals__", ())
    if not is_generated or classes.defines(kind, ["__init__"]):
        return None
    if maker.external:
        t.externals.require_identity(maker.external)
    values = _arguments(t, kind, function, args, kwargs)
    fields = (outside.traced(t, v) if isinstance(v, External) else v for v in values.values())
    return Fixed(tuple(fields), kind, NEW)


def _arguments(
    t: Tracer, kind: type, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> dict[str, Value | External]:
    """Bind a call of a generated constructor. A default is left as the object outside."""
    code = function.__code__
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    given: dict[str, Any] = dict(zip(names[: code.co_argcount - 1], args, strict=False))
    fits = len(given) == len(args) and kwargs.keys() <= set(names) - given.keys()
    given |= kwargs
    for name in names:
        if name not in given:
            given[name] = binding.default_of(t, t.externals.constant(function, ""), name)
    if not fits or any(value is None for value in given.values()):
        t.fail(TypeError, f"{kind.__name__}() takes the arguments {', '.join(names)}")
    return {name: given[name] for name in names}


def _is_generated(initialiser: classes.Member) -> bool:
    code = getattr(initialiser.raw, "__code__", None)
    is_dataclass = "__dataclass_fields__" in vars(initialiser.owner)
    return is_dataclass and code is not None and code.co_qualname.startswith("__create_fn__.")


def _initialise_dataclass(
    t: Tracer,
    instance: Ref,
    initialiser: classes.Member,
    args: Sequence[Value],
    kwargs: dict[str, Value],
) -> None:
    """Do as the `__init__` does that was generated for a dataclass, which may be a base class."""
    owner: Any = initialiser.owner
    code = initialiser.raw.__code__
    if initialiser.external:
        t.externals.require_identity(initialiser.external)
    given = _arguments(t, instance.kind, initialiser.raw, args, kwargs)

    def outer(value: Any, name: str) -> Value:
        return outside.traced(t, t.externals.constant(value, name))

    for field in dataclasses.fields(owner):
        name, value = field.name, given.pop(field.name, None)
        if isinstance(value, External) and value.example is dataclasses._HAS_DEFAULT_FACTORY:  # type: ignore[attr-defined]
            t.externals.require_identity(value)
            value = None
        if isinstance(value, External):
            value = outside.traced(t, value)
        elif value is None and field.default_factory is not dataclasses.MISSING:
            with t.step(name):
                value = calls.call(t, outer(field.default_factory, name), [])
        elif value is None and name in (*code.co_names, *code.co_consts):
            value = outer(field.default, name)
        if value is not None:  # Or else the class's attribute serves.
            objects.store(t, instance, name, value, force=owner.__dataclass_params__.frozen)
    if "__post_init__" in code.co_names:
        rest = (given[name] for name in owner.__dataclass_fields__ if name in given)
        variables = [outside.traced(t, v) if isinstance(v, External) else v for v in rest]
        calls.call(t, objects.attribute(t, instance, "__post_init__"), variables)


def replace(t: Tracer, record: Value, /, **changes: Value) -> Value | None:
    """Trace `dataclasses.replace`, for a class whose `__init__` takes its fields and no more."""
    if not (isinstance(record, Ref) and dataclasses.is_dataclass(record.kind)):
        return None
    fields = dataclasses.fields(record.kind)
    taken = [field.name for field in fields if field.init]
    code = getattr(record.kind.__init__, "__code__", None)  # type: ignore[misc]
    has_variables = not code or code.co_argcount + code.co_kwonlyargcount > len(taken) + 1
    if has_variables or changes.keys() - set(taken):
        return None
    kept = {name: objects.attribute(t, record, name) for name in taken if name not in changes}
    return calls.call(t, Const(record.kind), [], kept | changes)


def record_method(
    t: Tracer, record: Fixed, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace a namedtuple's `_replace` or `_asdict`. Returns None for any other call."""
    if name not in ("_replace", "_asdict") or args:
        return None
    maker = next(base for base in record.kind.__mro__ if "_make" in vars(base))
    fields = dict(zip(vars(maker)["_fields"], record.items, strict=True))
    if name == "_replace" and kwargs.keys() <= fields.keys():
        return Fixed(tuple((fields | kwargs).values()), record.kind, NEW)
    if name == "_asdict" and not kwargs:
        return containers.new_dict(t, [(Const(key), item) for key, item in fields.items()])
    return None
