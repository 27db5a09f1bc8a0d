"""Reads and binds names: locals, closure cells, globals and builtins."""

from __future__ import annotations

import builtins
from typing import Any

from tapec.frontend import contents, libraries, operands, outside
from tapec.frontend.frames import Frame, declared_global
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import UNBOUND, Fixed, Maybe, Ref, Value, constant, may_be_unbound
from tapec.ir.nodes import Var

_CONTENTS = "cell_contents"


def _cell(t: Tracer, frame: Frame, name: str) -> Ref | None:
    free = frame.unit.code.co_freevars
    if name not in free or name in declared_global(frame.node):
        return None
    return outside.cell(t, frame.unit.function, free.index(name), name)


def _local(t: Tracer, owner: Frame, name: str) -> Value | None:
    """Return a variable, or None if it is unbound. A loop's earlier pass may have bound it."""
    value = t.heap[owner.scope].get(name, UNBOUND)
    if value is UNBOUND:
        t.unbound_reads += 1
        return None
    if may_be_unbound(value) and name in t.forgotten:
        t.facts.remembered.add(name)
        raise Restart
    return value


def current(t: Tracer, frame: Frame, name: str) -> Value | None:
    """Return the value of a local or enclosed variable, or None if it is global or unbound."""
    if owner := frame.owner(name):
        return _local(t, owner, name)
    cell = _cell(t, frame, name)
    return contents.field(t, cell, _CONTENTS) if cell else None


def load(t: Tracer, name: str) -> Value:
    frame, unit = t.frame, t.frame.unit
    if owner := frame.owner(name):
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        error = UnboundLocalError if owner is frame else NameError
        return operands.bound(t, _local(t, owner, name), error, message)
    if unit.library:
        return constant(_library_name(frame, name))
    name = unit.mangled(name)
    if cell := _cell(t, frame, name):
        found = contents.field(t, cell, _CONTENTS)
    else:
        found = contents.field(t, outside.namespace(t, unit.namespace), name)
        found = found or libraries.builtin(t, name)
        if found is None:
            contents.check_absent(t, outside.namespace(t, unit.namespace))
    return operands.bound(t, found, NameError, f"name '{name}' is not defined")


def _library_name(frame: Frame, name: str) -> Any:
    unit = frame.unit
    if name in unit.code.co_freevars:
        return unit.function.example.__closure__[unit.code.co_freevars.index(name)].cell_contents
    return unit.namespace[name] if name in unit.namespace else getattr(builtins, name)


def store(t: Tracer, name: str, value: Value) -> None:
    frame = t.frame
    if not frame.unit.library:
        t.externals.name_item(value, name)
        suggest(value, name)
    if owner := frame.owner(name):
        t.write(owner.scope, name, value)
        return
    name = frame.unit.mangled(name)
    cell = _cell(t, frame, name)
    holder, key = (cell, _CONTENTS) if cell else (outside.namespace(t, frame.unit.namespace), name)
    contents.write_through(t, holder, key, operands.operand(t, value, kept=True))
    t.write(holder, key, value)


def suggest(value: Value, name: str) -> None:
    """Give the user's name to a value that has none yet."""
    if isinstance(value, Var):
        value.name = value.name or name
    elif isinstance(value, Maybe):
        suggest(value.value, name)
    elif isinstance(value, Fixed) and hasattr(value.kind, "_fields"):
        for item, field in zip(value.items, value.kind._fields, strict=True):
            suggest(item, field)
