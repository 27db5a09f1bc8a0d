"""Reads and writes the items of fixed lists and dicts, and the attributes of traced instances.

An outside object is read under guard, and again wherever unknown code may have changed it.
"""

from __future__ import annotations

import operator
import types as builtin_types
from typing import Any, NoReturn

import numpy as np

from tapec.analysis.operations import rule_of
from tapec.artifacts import guards
from tapec.frontend import classes, outside
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import TRUE, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    Call,
    Const,
    Effect,
    Operand,
    Store,
    Var,
    operands_of,
    variables_in,
    walk,
)
from tapec_runtime import kernels, packages


def may_have_changed(t: Tracer, ref: Ref) -> bool:
    """Tell whether code that the trace has not followed may have changed an outside object."""
    is_container = bool(ref.sites) and (ref.kind is list or ref.kind in outside.DICTS)
    is_exposed = t.first_unknown_code or (t.has_blind_write and is_container)
    return bool(ref.external and is_exposed and not t.span.derived)


def keys(t: Tracer, ref: Ref) -> list[Any]:
    """Return the positions of a list, or the keys of a dict."""
    record = t.heap.get(ref, {})
    if ref.external is None:
        return list(record)
    example = ref.external.example
    if ref.kind is not list:
        t.externals.require_keys(ref.external)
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
    current = externals.read(guards.applied(tuple, mapping.term), known, "")
    if _is_literal(known):
        externals.require_equal(guards.applied(repr, current.term), repr(known))
        return
    for position, key in enumerate(known):
        if type(key) is not str:
            externals.require_identity(externals.item(current, position))
        classes.admit(t, type(key))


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
    if ref.kind in outside.DICTS:
        if key not in external.example or external.is_argument:  # An export names a missing key.
            externals.require_key(external, key, key in external.example)
        return key in external.example
    is_slot = isinstance(getattr(ref.kind, key, None), builtin_types.MemberDescriptorType)
    if is_slot or ref.kind is builtin_types.CellType:
        return _has_slot(t, external, key)
    if not ref.kind.__dictoffset__:
        return False
    own = externals.read(guards.attribute(external.term, "__dict__"), vars(external.example), "")
    if key not in own.example or classes.defines(ref.kind, [key, "__getattr__"]):
        externals.require_key(own, key, key in own.example)
    return key in own.example


def _has_slot(t: Tracer, holder: External, name: str) -> bool:
    is_filled = _is_filled(holder.example, name)
    if not is_filled and isinstance(holder.example, builtin_types.CellType):
        t.externals.require_equal(holder.term, builtin_types.CellType())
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
    is_container = ref.kind is list or ref.kind in outside.DICTS
    part = (t.externals.item if is_container else t.externals.attribute)(ref.external, key)
    if ref.kind is builtin_types.CellType:
        part.hint = ref.external.hint
    return part


def on_entry(t: Tracer, ref: Ref, key: Any) -> Value:
    """Return a field of an outside object, as it was when the function was called."""
    return outside.traced(t, _part(t, ref, key))


def _load(t: Tracer, ref: Ref, key: Any) -> Value:
    """Read a field of an outside object, again if unknown code may have changed it since entry."""
    part, holder = _part(t, ref, key), ref.external
    assert holder
    if not may_have_changed(t, ref) or holder.watched or _is_import(ref, part):
        return outside.traced(t, part)
    read = operator.getitem if ref.kind is list or ref.kind in outside.DICTS else getattr
    return reread(t, part, read, t.externals.variable(holder), key)


def _is_import(holder: Ref, part: External) -> bool:
    """Tell whether a variable is a library's module or function as `import` has bound it."""
    value = part.example
    if not outside.is_fixed(value) or value is None or not packages.is_stable(value):
        return False
    is_variable = not holder.sites and holder.kind in (dict, builtin_types.CellType)
    is_named = getattr(value, "__name__", None) == part.hint
    return isinstance(value, builtin_types.ModuleType) or (is_variable and is_named)


def reread(t: Tracer, part: External, read: Any, holder: Operand, key: Any) -> Value:
    """Return `read(holder, key)` after unknown code has run. On entry it was `part`."""
    value = outside.traced(t, part)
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
    """Have the compiled code make a change to an outside object that the trace has made.

    If the call can be undone, all such changes wait for its end: see `restarts`.
    """
    assert ref.external
    if t.may_restart:
        t.rely_on("may_restart")
        t.write(t.pending, (ref, key), TRUE)
    else:
        write(t, ref, key, value)
    t.first_outside_write = t.first_outside_write or t.span
    t.changed.add(ref.external)


def write(t: Tracer, ref: Ref, key: Any, value: Operand) -> None:
    assert ref.external
    is_hooked = classes.defines(ref.kind, ["__setattr__"])
    setter: Any = object.__setattr__ if is_hooked else setattr
    setter = operator.setitem if ref.kind is list or ref.kind in outside.DICTS else setter
    holder = t.externals.variable(ref.external)
    t.emit(setter, [holder, Const(key), value], types.NONE, Effect.ORDERED, is_sink=True)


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
                t.externals.require_sameness(other, changed)
            elif t.outside[other] is not t.outside[changed]:
                t.refuse("The function changes an object that it was given under two names.")


def require_unread(t: Tracer) -> None:
    """Refuse a change to an outside object that anything but the trace itself may read."""
    if not t.first_outside_write:
        return
    refs = [ref for ref in t.outside.values() if isinstance(ref, Ref) and ref.external in t.changed]
    instances = {ref.external for ref in refs if classes.is_users(ref.kind)}
    # NumPy would read one through `__index__` or the like, in a step that is free to move.
    is_operand = any(
        t.externals.variables.get(variable) in instances
        for statement in walk(t.block)
        if isinstance(statement, Store)
        or (isinstance(statement, Call) and statement.effect is Effect.PURE and rule_of(statement))
        for variable in variables_in(*operands_of(statement))
    )
    if is_operand or t.first_unknown_code or any(may_have_changed(t, ref) for ref in refs):
        t.span = t.first_outside_write
        t.refuse("The function changes an outside object, and also runs code that may read it.")


def _shares_attributes(a: Any, b: Any) -> bool:
    """Tell whether two objects have one `__dict__`, or one is the other's."""
    first, second = (vars(x) if type(x).__dictoffset__ else x for x in (a, b))
    return a is not b and first is second
