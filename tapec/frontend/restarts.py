"""Works out how a call can be undone, for a program that may have to give it to other code.

Such a program does not catch exceptions, may leave branches out, and makes its changes to outside
objects only as it ends, so that its loops keep them in registers. Until then it may write to arrays
and draw from generators, which are saved on entry, but must do nothing else that shows.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tapec.analysis import effects
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.artifacts.outcomes import Undoing
from tapec.frontend import contents, control, operands
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import TRUE, Ref, Value, may_be_unbound
from tapec.ir import types
from tapec.ir.nodes import Call, Operand, Statement, Var, operands_of, variables_in
from tapec.ir.program import Program

_GENERATORS = (np.random.Generator, np.random.RandomState)


class Change(NamedTuple):
    """The last value of a field of an outside object, and whether the call has assigned to it."""

    holder: Ref
    key: Any
    value: Value
    is_made: Operand


def changes(t: Tracer) -> list[Change]:
    """Return the changes to outside objects that wait for the end of the call."""
    found = []
    for (holder, key), mark in t.heap[t.pending].items():
        value = t.heap[holder][key]
        value = value.value if may_be_unbound(value) else value
        found.append(Change(holder, key, value, mark.present if may_be_unbound(mark) else TRUE))
    return found


def commit(t: Tracer) -> None:
    def write(holder: Ref, key: Any, value: Value) -> None:
        contents.write(t, holder, key, operands.operand(t, value, kept=True))

    for holder, key, value, is_made in changes(t):
        control.branch(t, is_made, partial(write, holder, key, value))


def plan(t: Tracer, program: Program) -> Undoing | None:
    """Return how to undo a call of the program, or None if that cannot be done."""
    aliases = Aliases(program, DefUse(program.function))
    saved: list[Var] = []
    for group in (each for each in aliases.groups if each.writes):
        inputs = [member for member in group.members if member in program.inputs]
        if group.foreign or not all(types.is_array(each.type) for each in inputs):
            return None
        saved += inputs
    statements = [x for x in aliases.def_use.statements if not _is_commit(t, x, program)]
    draws = [each for each in statements if isinstance(each, Call) and each.origin.is_fresh]
    if any(effects.is_outward(each) and each not in draws for each in statements):
        return None
    for variable in dict.fromkeys(
        x for each in statements for x in variables_in(*operands_of(each))
    ):
        external = t.externals.variables.get(variable)
        if external and isinstance(external.example, _GENERATORS):
            saved.append(variable)
        elif external and t.first_outside_write and _may_hold_objects(variable.type):
            return None  # It might lead to an object whose changes are still waiting.
    owners = (getattr(each.function, "__self__", None) for each in draws)
    is_global = any(isinstance(each, np.random.RandomState) for each in owners)
    parameters = list(t.externals.inputs.values())
    places = tuple(place_of(t.externals.variables[each], parameters) for each in saved)
    return Undoing(tuple(t.caught), places, is_global)


def _is_commit(t: Tracer, statement: Statement, program: Program) -> bool:
    """Tell the reads of the arguments' parts, as the call starts, and the writes as it ends."""
    if not isinstance(statement, Call):
        return False
    holder = t.externals.variables.get(statement.args[0]) if statement.args else None  # type: ignore[arg-type]
    is_write = getattr(statement.function, "__name__", "").strip("_") in ("setattr", "setitem")
    return statement.results[0] in program.inputs or (
        is_write and statement.origin.is_sink and holder in t.changed
    )


def _may_hold_objects(kind: types.Type) -> bool:
    return types.is_mutable_object(kind.item if isinstance(kind, types.Container) else kind)


def place_of(external: External, parameters: list[External]) -> tuple[int, tuple[Any, ...]]:
    """Return the position of the parameter that holds an input, and the reads that lead to it."""
    if not external.path:
        return parameters.index(external), ()
    read, parent, key = external.path
    position, reads = place_of(parent, parameters)
    return position, (*reads, (read, key))
