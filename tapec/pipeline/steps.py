"""Checks that a compiled function can be one step on the tape.

A step has inputs and results and nothing else, so a function through which a value could enter or
leave in any other way is refused, and runs instrumented.
"""

from __future__ import annotations

import numpy as np

from tapec.analysis import integers, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.effects import is_outward
from tapec.analysis.text_escapes import Texts
from tapec.artifacts.outcomes import TapeStep
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Var, variables_in
from tapec.ir.program import Program

# The compiler sees a tensor's data, which has none of these.
_TENSOR_METHODS = frozenset({"numpy", "assign", "assign_add", "assign_sub", "trainable", "name"})


def checked(t: Tracer, program: Program) -> TapeStep:
    aliases = Aliases(program, DefUse(program.function))
    activity, statements = Activity(program, aliases), aliases.def_use.statements
    _check(t, program, aliases, activity)
    results, has_effects = program.function.body.yields, any(map(is_outward, statements))
    may_give_ints = not integers.maybe_integers(statements).isdisjoint(variables_in(*results))
    if may_give_ints and has_effects:
        t.refuse("The function has effects, and may return either an int or a float.")
    return TapeStep(
        [tensor.term for tensor, _ in t.externals.tensors or ()],
        [each.term for each in _taken_as_constants(t, program, aliases.def_use)],
        list(map(activity.is_varied, results[: program.outputs])),
        has_effects,
        may_give_ints,
    )


def _check(t: Tracer, program: Program, aliases: Aliases, activity: Activity) -> None:
    """Refuse a function through which a value could pass other than as a tensor or a result."""
    if len(t.externals.tensors or ()) != len(program.watched):
        t.refuse("A rule that the function uses reads a tensor.")
    if t.changed:
        t.span = t.first_outside_write or t.span
        t.refuse("The function changes an object that the tape may read later.")
    if any(_TENSOR_METHODS.intersection(code.co_names) for code in t.units):
        t.refuse("The function may use a tensor's own methods.")
    for result in variables_in(*program.function.body.yields):
        if not isinstance(result.type, types.Num):
            is_shared = result in program.inputs
        else:
            group = aliases.group(result)
            is_shared = types.is_mutable(result.type) and (group.external or group.foreign)
        if is_shared:
            t.refuse("The function returns memory that is not its own.")
    if Texts(aliases.def_use, activity.is_varied).leave(program.function.body.yields):
        t.refuse("The function writes out an active value, whose text the tape has to see.")
    for group in aliases.groups:
        if group.writes and (group.external or group.foreign):
            t.span = group.writes[0].span
            t.refuse("The function writes to an array that the tape may read later.")
    for call in aliases.def_use.statements:
        if not isinstance(call, Call):
            continue
        t.span = call.span
        if call.effect is Effect.OPAQUE:
            t.refuse("The function runs code that the compiler cannot see, which may use tensors.")
        if operations.makes_exception(call) and activity.is_varied(*call.args):
            t.refuse("The function puts an active value in an exception.")


def _taken_as_constants(t: Tracer, program: Program, def_use: DefUse) -> list[External]:
    """Return the arrays, and the objects read as the code runs, that must hold nothing active."""

    def is_read(variable: Var) -> bool:
        users = [use.user for use in def_use.uses.get(variable, ())]
        is_unpacked = all(isinstance(u, Call) and u.results[0] in program.inputs for u in users)
        return not (is_unpacked or isinstance(variable.type, types.Num))

    externals = t.externals.variables.values()
    found = [each for each in externals if type(each.example) is np.ndarray and not each.watched]
    # The program is a copy, whose parameters come in the order of the tracer's.
    for parameter, root in zip(
        program.function.parameters, t.externals.inputs.values(), strict=False
    ):
        if any(map(is_read, _parts_of(parameter, def_use, program))):
            found.append(root)
    return found


def _parts_of(variable: Var, def_use: DefUse, program: Program) -> list[Var]:
    """Return an input, and the inputs that are read out of it."""
    parts = [variable]
    for part in parts:
        users = [use.user for use in def_use.uses.get(part, ())]
        parts += [
            u.results[0] for u in users if isinstance(u, Call) and u.results[0] in program.inputs
        ]
    return parts
