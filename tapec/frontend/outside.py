"""Gives the objects that come from outside their traced form, under guard, and writes to them."""

from __future__ import annotations

import collections
import enum
import functools
import operator
import sys
import types as builtin_types
from typing import Any, NoReturn

import numpy as np

from tapec.frontend import classes, effort
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import NONE, Fixed, Partial, Ref, Value, constant
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var
from tapec_runtime import kernels, registry
from tapec_runtime.dispatch import Traced

#: An outside list, tuple or dict longer than this is read at run time, unless it is watched.
LONGEST_UNPACKED = 16
DICTS = (dict, collections.OrderedDict)
_LIBRARIES = frozenset(
    {"numpy", "scipy", "pandas", "matplotlib", "sklearn", "statsmodels", "tapec", "tapec_runtime"}
)
#: Stands in a `functools.partial` for an argument that is yet to come, from Python 3.14.
PLACEHOLDER = getattr(functools, "Placeholder", object())
_SINGLETONS = (None, Ellipsis, NotImplemented, PLACEHOLDER)


def package_of(thing: Any) -> str:
    """Return the top-level package that defines a module, class or function."""
    if isinstance(thing, builtin_types.ModuleType):
        name: str | None = thing.__name__
    elif isinstance(thing, builtin_types.FunctionType):
        name = thing.__globals__.get("__name__")
    else:
        owner = getattr(thing, "__objclass__", None) or getattr(thing, "__self__", None)
        name = (
            getattr(thing, "__module__", None) or type(thing if owner is None else owner).__module__
        )
    return str(name).partition(".")[0]


def is_library(thing: Any) -> bool:
    """Tell whether a module, class or function is taken as it is, and not looked into."""
    package = package_of(thing)
    if package in _LIBRARIES:
        return True
    # A user's own module may have the name of a standard one.
    file = getattr(sys.modules.get(package), "__file__", None)
    standard = file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))
    return package in sys.stdlib_module_names and standard


def traced(t: Tracer, external: External) -> Value:
    """Return the traced form of an outside object, and guard what that form assumes."""
    if external not in t.outside:
        t.outside[external] = _classify(t, external)
    return t.outside[external]


def _classify(t: Tracer, external: External) -> Value:
    example, externals = external.example, t.externals
    kind = type(example)
    classes.admit(t, example if issubclass(kind, type) else kind)  # type: ignore[arg-type]
    if issubclass(kind, Traced):
        externals.require_class(external)
        if externals.tensors is None:
            t.refuse(f"`{external.hint}` is a tensor, which only the tape can follow.")
        return _tensor_data(t, external)
    if kind is types.Sketch:
        return externals.variable(external, example.type)
    if isinstance(types.type_of(example), types.Num) or kind is str:
        externals.require_type(external)
        variable = externals.variable(external, types.type_of(example))
        if not isinstance(example, float | complex | np.inexact):
            t.guardable[variable] = (external.local, example)
        return variable
    if kind is builtin_types.MethodType and not is_fixed(example):
        externals.require_class(external)
        parts = (externals.attribute(external, name) for name in ("__func__", "__self__"))
        function, receiver = (traced(t, _detached(part)) for part in parts)
        return Partial(function, (receiver,), is_method=True, origin=external)
    if kind is functools.partial:
        return _partial(t, external)
    if kind in (slice, range):
        externals.require_class(external)
        ends = (externals.attribute(external, name) for name in ("start", "stop", "step"))
        return Fixed(tuple(_end(t, _detached(end)) for end in ends), kind, external)
    if isinstance(example, np.dtype):
        externals.require_class(external)
        externals.require_equal(external.local, example)
        return constant(example)
    if is_fixed(example):
        bound = isinstance(example, builtin_types.MethodType | builtin_types.BuiltinMethodType)
        if bound:  # Each lookup of a method makes a new object.
            externals.require_class(external)
            externals.require_equal(external.local, example)
        else:
            externals.require_identity(external)
        return NONE if example is None else Const(example)
    externals.require_class(external)
    if kind is tuple or (classes.is_record(kind) and _is_just_its_fields(t, external)):
        return _tuple(t, external)
    if kind in (list, *DICTS, builtin_types.FunctionType) or classes.is_plain(kind):
        return _mutable(t, external)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    if not effort.installed_package(file) and classes.writes_when_read(kind):
        t.first_unknown_code = t.first_unknown_code or t.span
    t.has_other_arithmetic |= isinstance(example, np.ndarray) or hasattr(kind, "tocsr")
    return externals.variable(external)


def _end(t: Tracer, end: External) -> Value:
    if not isinstance(end.example, int | np.integer):
        return traced(t, end)
    t.externals.require_class(end)
    t.externals.require_equal(end.local, end.example)
    return Const(end.example)


def require_class(t: Tracer, external: External) -> None:
    """Hold an object to its class, where it gets no traced form."""
    classes.admit(t, type(external.example))
    t.externals.require_class(external)


def _is_just_its_fields(t: Tracer, record: External) -> bool:
    """Tell whether a namedtuple has no attributes of its own, as one of a subclass may."""
    if not hasattr(record.example, "__dict__"):
        return True
    is_bare = not vars(record.example)
    t.externals.guard.require(f"{'not ' * is_bare}{record.local}.__dict__")
    return is_bare


def _tensor_data(t: Tracer, tensor: External) -> Value:
    """Return a tensor's data, which is differentiated if it is floating-point."""
    expression, bare = f"{tensor.local}._bare", tensor.example._bare
    data = traced(t, t.externals.read(expression, bare, tensor.hint, watched=True))
    if isinstance(data, Var) and types.is_differentiable(data.type):
        assert t.externals.tensors is not None
        t.externals.tensors.append((tensor, data))
    return data


def is_fixed(example: Any) -> bool:
    """Tell whether an object is the same for every call that the compiled code should serve."""
    if any(example is each for each in _SINGLETONS) or registry.lookup(example):
        return True
    if isinstance(example, type | builtin_types.ModuleType | np.ufunc | enum.Enum):
        return True
    if isinstance(example, builtin_types.MethodType | builtin_types.BuiltinMethodType):
        return isinstance(example.__self__, builtin_types.ModuleType | type | None) and (
            is_library(example)
        )
    is_numpys = package_of(type(example)) == "numpy" and type(example).__name__.endswith(
        ("Dispatcher", "Class", "IndexExpression")
    )
    is_function = isinstance(example, builtin_types.FunctionType)
    return is_numpys or (is_function and is_library(example) and not example.__closure__)


def _detached(external: External) -> External:
    """Have the guard pass this object itself, since no reader would look for it in an argument."""
    external.path, external.is_argument = None, False
    return external


def _partial(t: Tracer, external: External) -> Value:
    externals = t.externals
    externals.require_class(external)
    function, args, keywords = (
        _detached(externals.attribute(external, name)) for name in ("func", "args", "keywords")
    )
    externals.require_equal(f"len({args.local})", len(args.example))
    externals.require_equal(f"tuple({keywords.local})", tuple(keywords.example))
    return Partial(
        traced(t, function),
        tuple(traced(t, externals.item(args, i)) for i in range(len(args.example))),
        {name: traced(t, externals.item(keywords, name)) for name in keywords.example},
        origin=external,
    )


def _tuple(t: Tracer, external: External) -> Value:
    example = external.example
    if len(example) > LONGEST_UNPACKED and not external.watched and type(example) is tuple:
        return _sequence_variable(t, external)
    t.externals.require_equal(f"len({external.local})", len(example))
    parts = [t.externals.item(external, position) for position in range(len(example))]
    for part, name in zip(parts, getattr(example, "_fields", ()), strict=False):
        part.hint = name
    return Fixed(tuple(traced(t, part) for part in parts), type(example), external)


def _mutable(t: Tracer, external: External) -> Value:
    example, externals = external.example, t.externals
    kind, site = type(example), ("outside", id(example))
    first = t.identities.setdefault(id(example), external)
    if first is not external and not (external.watched or first.watched):
        externals.guard.require(f"{external.local} is {first.local}")
        return traced(t, first)
    is_container = kind is list or kind in DICTS
    if is_container and not external.watched:
        if ("changed", site) in t.facts.real:
            t.changed.add(external)
            return externals.variable(external, types.Container(kind, types.ANY))
        if site in t.facts.real or (kind is list and len(example) > LONGEST_UNPACKED):
            return _sequence_variable(t, external)
    if kind is list:
        externals.require_equal(f"len({external.local})", len(example))
    return Ref(kind, frozenset([site]), external)


def _sequence_variable(t: Tracer, external: External) -> Var:
    """Return a list, tuple or dict that is read at run time, with the type of its items."""
    example, guard = external.example, t.externals.guard
    is_dict = isinstance(example, dict)
    items = list(example.values() if is_dict else example)
    expression = f"{external.local}.values()" if is_dict else external.local
    item = types.join_all(map(types.type_of, items))
    if types.is_scalar(item):
        kinds = frozenset(map(type, items))
        guard.require(f"{guard.name(kinds)}.issuperset(map(type, {expression}))")
    elif isinstance(item, types.Num | types.Tuple) and _is_numeric(item):
        found = frozenset(map(types.type_of, items))
        guard.require(
            f"{guard.name(found)}.issuperset(map({guard.name(types.type_of)}, {expression}))"
        )
    else:
        item = types.ANY
    site = ("outside", id(example))
    item = types.join(item, t.facts.items.get(site, types.NEVER))
    return t.externals.variable(external, types.Container(type(example), item, frozenset([site])))


def _is_numeric(kind: types.Type) -> bool:
    if isinstance(kind, types.Tuple):
        return all(map(_is_numeric, kind.items))
    return isinstance(kind, types.Num)


def may_have_changed(t: Tracer, ref: Ref) -> bool:
    """Tell whether code that the trace has not followed may have changed an outside object."""
    is_container = bool(ref.sites) and (ref.kind is list or ref.kind in DICTS)
    is_exposed = t.first_unknown_code or (t.has_blind_write and is_container)
    return bool(ref.external and is_exposed and not t.span.derived)


def keys(t: Tracer, ref: Ref) -> list[Any]:
    """Return the positions of a list, or the keys of a dict."""
    record = t.heap.get(ref, {})
    if ref.external is None:
        return list(record)
    example, local = ref.external.example, ref.external.local
    if ref.kind is not list:
        t.externals.require_equal(f"tuple({local})", tuple(example))
    if may_have_changed(t, ref):
        size = t.emit(len, [t.externals.variable(ref.external)], types.INT, Effect.ORDERED)
        known = len(example) + sum(key not in example for key in record if ref.kind is not list)
        _expect(t, size, Const(known), f"len({ref.external.hint})")
    return list(dict.fromkeys([*(range(len(example)) if ref.kind is list else example), *record]))


def require_same_keys(t: Tracer, mapping: External) -> None:
    """Guard a dict's keys where they are used as values: 1 and 1.0 are equal, but differ."""
    known, externals = tuple(mapping.example), t.externals
    if all(type(key) is str for key in known):
        return
    current = externals.read(f"tuple({mapping.local})", known, "")
    if _is_literal(known):
        externals.require_equal(f"repr({current.local})", repr(known))
        return
    for position, key in enumerate(known):
        classes.admit(t, type(key))
        if type(key) is not str:
            externals.require_identity(externals.item(current, position))


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return type(value) in (bool, int, float, str) or isinstance(value, np.generic | None)


def fields(t: Tracer, ref: Ref) -> dict[Any, Value]:
    """Return all the fields of a list or dict."""
    record = t.heap.get(ref, {})
    if ref.external is None:
        return record
    return {key: record[key] if key in record else _load(t, ref, key) for key in keys(t, ref)}


def field(t: Tracer, ref: Ref, key: Any) -> Value | None:
    """Return an item of a list or dict or an instance's own attribute, or None if there is none."""
    record = t.heap.get(ref, {})
    if key in record or ref.external is None:
        return record.get(key)
    return _load(t, ref, key) if has_field(t, ref, key) else None


def check_absent(t: Tracer, ref: Ref) -> None:
    """Rely on an object's lacking a field, unless unknown code may have given it one since."""
    t.unbound_reads += 1
    if may_have_changed(t, ref):
        refuse_absent(t)


def refuse_absent(t: Tracer) -> NoReturn:
    t.refuse("The compiler cannot tell what code that it cannot see into has added here.")


def has_field(t: Tracer, ref: Ref, key: Any) -> bool:
    """Tell whether an outside object had a field on entry.

    Where it had, the guard's read of the field checks that too, unless the class could answer.
    """
    external, externals = ref.external, t.externals
    assert external
    if ref.kind is list:
        return 0 <= key < len(external.example)
    if ref.kind in DICTS:
        if key not in external.example or external.is_argument:  # An export names a missing key.
            externals.require_key(external, key, key in external.example)
        return key in external.example
    is_slot = isinstance(getattr(ref.kind, key, None), builtin_types.MemberDescriptorType)
    if is_slot or ref.kind is builtin_types.CellType:
        return _has_slot(t, external, key)
    if not ref.kind.__dictoffset__:
        return False
    own = externals.read(f"{external.local}.__dict__", vars(external.example), "")
    if key not in own.example or classes.defines(ref.kind, [key, "__getattr__"]):
        externals.require_key(own, key, key in own.example)
    return key in own.example


def _has_slot(t: Tracer, holder: External, name: str) -> bool:
    is_filled = _is_filled(holder.example, name)
    if not is_filled and isinstance(holder.example, builtin_types.CellType):
        t.externals.require_equal(holder.local, builtin_types.CellType())
    elif not is_filled:
        if classes.defines(type(holder.example), ["__getattr__"]):
            t.refuse(f"The compiler cannot tell whether this object has `{name}`.")
        t.externals.require_attribute(holder, name, False)
    return is_filled


def _is_filled(holder: Any, slot: str) -> bool:
    try:
        getattr(type(holder), slot).__get__(holder)
    except (AttributeError, ValueError):
        return False
    return True


def _part(t: Tracer, ref: Ref, key: Any) -> External:
    assert ref.external
    is_container = ref.kind is list or ref.kind in DICTS
    part = (t.externals.item if is_container else t.externals.attribute)(ref.external, key)
    if ref.kind is builtin_types.CellType:
        part.hint = ref.external.hint
    return part


def on_entry(t: Tracer, ref: Ref, key: Any) -> Value:
    """Return a field of an outside object, as it was when the function was called."""
    return traced(t, _part(t, ref, key))


def _load(t: Tracer, ref: Ref, key: Any) -> Value:
    """Read a field of an outside object, again if unknown code may have changed it since entry."""
    part, holder = _part(t, ref, key), ref.external
    assert holder
    if not may_have_changed(t, ref) or holder.watched or _is_import(ref, part):
        return traced(t, part)
    read = operator.getitem if ref.kind is list or ref.kind in DICTS else getattr
    return reread(t, part, read, t.externals.variable(holder), key)


def _is_import(holder: Ref, part: External) -> bool:
    """Tell whether a variable is a library's module or function as `import` has bound it."""
    value = part.example
    if not is_fixed(value) or value is None or not is_library(value):
        return False
    is_variable = not holder.sites and holder.kind in (dict, builtin_types.CellType)
    is_named = getattr(value, "__name__", None) == part.hint
    return isinstance(value, builtin_types.ModuleType) or (is_variable and is_named)


def reread(t: Tracer, part: External, read: Any, holder: Operand, key: Any) -> Value:
    """Return `read(holder, key)` after unknown code has run. On entry it was `part`."""
    value = traced(t, part)
    current = t.emit(read, [holder, Const(key)], types.ANY, Effect.ORDERED)
    if isinstance(value, Var) and (isinstance(value.type, types.Num) or type(part.example) is str):
        args: list[Operand] = [current, value, Const(part.hint)]
        return t.emit(kernels.still_like, args, value.type, Effect.ORDERED)
    if value is NONE:  # It may be waiting to be filled in.
        return current
    _expect(t, current, t.externals.variable(part), part.hint)
    return value


def _expect(t: Tracer, current: Operand, expected: Operand, what: str) -> None:
    t.emit(
        kernels.unchanged,
        [current, expected, Const(what)],
        types.NONE,
        Effect.ORDERED,
        is_sink=True,
    )


def write_through(t: Tracer, ref: Ref, key: Any, value: Operand) -> None:
    """Have the compiled code make a change to an outside object that the trace has made."""
    assert ref.external
    holder = t.externals.variable(ref.external)
    write = operator.setitem if ref.kind is list or ref.kind in DICTS else setattr
    t.emit(write, [holder, Const(key), value], types.NONE, Effect.ORDERED, is_sink=True)
    t.first_outside_write = t.first_outside_write or t.span
    t.changed.add(ref.external)


def require_distinct(t: Tracer) -> None:
    """Guard that the outside objects which the function changes have no second name."""
    for changed in t.changed:
        for other in t.outside:
            if isinstance(t.outside[other], Ref) and _shares_attributes(
                changed.example, other.example
            ):
                t.refuse("The function changes an object that it was given under two names.")
            if other is changed or type(other.example) is not type(changed.example):
                continue
            if other.example is not changed.example:
                t.externals.guard.require(f"{other.local} is not {changed.local}")
            elif t.outside[other] is not t.outside[changed]:
                t.refuse("The function changes an object that it was given under two names.")


def _shares_attributes(a: Any, b: Any) -> bool:
    """Tell whether two objects have one `__dict__`, or one is the other's."""
    first, second = (vars(x) if type(x).__dictoffset__ else x for x in (a, b))
    return a is not b and first is second


def namespace(t: Tracer, variables: dict[str, Any]) -> Ref:
    """Return the globals of a module, or the attributes of some other constant, as a dict."""
    external = t.externals.constant(variables, "module")
    ref = t.outside.setdefault(external, Ref(dict, external=external))
    assert isinstance(ref, Ref)
    return ref


def cell(t: Tracer, function: External, position: int, name: str) -> Ref:
    """Return a cell of a real function's closure, as an object with `cell_contents`."""
    example = function.example.__closure__[position]
    external = t.externals.read(f"{function.local}.__closure__[{position}]", example, name)
    first = t.identities.setdefault(id(example), external)
    if first is not external:
        t.externals.guard.require(f"{external.local} is {first.local}")
    if first not in t.outside:
        t.outside[first] = Ref(builtin_types.CellType, external=first)
    ref = t.outside[first]
    assert isinstance(ref, Ref)
    return ref
