"""Compiles a function as one step of the tape.

A step has inputs and results and nothing else. What the function leaves in outside arrays and
objects becomes further results, which the tape then stores. A function through which a value could
enter or leave in any other way is refused, and runs instrumented.
"""

from __future__ import annotations

import itertools
import types as builtin_types
from collections.abc import Iterator

from tapec.analysis import integers, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.effects import is_outward
from tapec.analysis.text_escapes import Texts
from tapec.artifacts.outcomes import TapeStep
from tapec.frontend import operands, restarts, results
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value, may_be_unbound
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Operand, Var, operands_of, variables_in
from tapec.pipeline.job import Job

# The compiler sees a tensor's data, which has none of these.
_TENSOR_METHODS = frozenset({"numpy", "assign", "assign_add", "assign_sub", "trainable", "name"})


def outputs(job: Job, t: Tracer, value: Value) -> tuple[list[Operand], list[Operand]]:
    """Return the leaves that take cotangents, then each outside float array, and the result."""
    job.changes = restarts.changes(t)
    if any(may_be_unbound(t.heap[each.holder][each.key]) for each in job.changes):
        t.refuse("The function gives an object an attribute on only some paths.")
    whole = Fixed((value, *(Fixed((each.is_made, each.value)) for each in job.changes)))
    refs = list(_containers_in(t, whole))
    if len(set(refs)) < len(refs) or any(each.external for each in refs):
        t.refuse("The function returns a container that has another name.")
    job.result = results.result_nest(t, whole)
    leaves: list[Operand] = list(job.result.leaves())
    job.seeded = tuple(types.is_differentiable(leaf.type) for leaf in leaves)
    arrays = [each for each in t.externals.variables if _is_float_array(each)]
    return [*itertools.compress(leaves, job.seeded), *arrays], [operands.operand(t, whole)]


def _containers_in(t: Tracer, value: Value, depth: int = 0) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    parts = (
        t.heap.get(value, {}).values() if isinstance(value, Ref) else getattr(value, "items", ())
    )
    for part in parts if depth < 20 else ():
        yield from _containers_in(t, part, depth + 1)


def _is_float_array(variable: Var) -> bool:
    return types.is_array(variable.type) and types.is_differentiable(variable.type)


def describe(job: Job) -> None:
    """Check the traced function, and keep as outputs only those of its arrays that it writes."""
    t, program, count = job.tracer, job.program, sum(job.seeded)
    aliases, yields = Aliases(program, DefUse(program.function)), program.function.body.yields
    arrays = list(variables_in(*yields[count : program.outputs]))
    yields[count : program.outputs] = written = list(filter(aliases.is_written, arrays))  # type: ignore[assignment]
    program.outputs = count + len(written)
    aliases = Aliases(program, DefUse(program.function))
    activity, statements = Activity(program, aliases), aliases.def_use.statements
    t.restart = t.restart or restarts.plan(t, program)
    _check(job, aliases, activity)
    maybe_ints = integers.maybe_integers(statements)
    may_be_ints = [leaf in maybe_ints for leaf in yields[:count]]
    if any(may_be_ints) and not t.restart:
        t.refuse("The function has effects, and may return either an int or a float.")
    has_effects, outside = any(map(is_outward, statements)), t.externals.variables
    is_complex = any(types.has_dtype(x.type, "c") for x in (*program.watched, *yields[:-1]))
    if job.request.layers[-1].name != "step" and (has_effects or is_complex):
        t.refuse("Higher derivatives of this part are taken on the tape.")
    groups = [aliases.group(x) for x in variables_in(*yields[:count]) if types.is_mutable(x.type)]
    unwritten = (each for each in arrays if each not in written and each not in program.watched)
    job.step = TapeStep(
        [tensor.term for tensor, _ in t.externals.tensors or ()],
        [outside[each].term for each in outside if _is_read_whole(each, aliases.def_use)],
        [outside[each].term for each in unwritten],
        [outside[each].term for each in written],
        [each.holder.external.term for each in job.changes if each.holder.external],
        [each.key for each in job.changes],
        list(map(activity.is_varied, yields[: program.outputs])),
        may_be_ints,
        any(group.external for group in groups),
        has_effects,
    )


def _is_read_whole(variable: Var, def_use: DefUse) -> bool:
    """Tell whether the code looks into an outside object as it runs."""
    return not isinstance(variable.type, types.Num) and bool(def_use.uses.get(variable))


def _check(job: Job, aliases: Aliases, activity: Activity) -> None:
    """Refuse a function through which a value could pass other than as a tensor or a result."""
    t, program = job.tracer, job.program
    holders = {ref.external for ref, *_ in job.changes if ref.kind is not builtin_types.CellType}
    if t.changed - holders:
        t.span = t.first_outside_write or t.span
        t.refuse("The function changes an object in a way that the tape cannot be told of.")
    names = (name for code in t.units for name in code.co_names)
    if t.externals.has_users_tensors and not _TENSOR_METHODS.isdisjoint(names):
        t.refuse("The function may use a tensor's own methods.")
    if program.overlaps:
        t.refuse("The function writes to an array that overlaps another.")
    for call in aliases.def_use.statements:
        if isinstance(call, Call) and call.effect is Effect.OPAQUE:
            t.span = call.span
            t.refuse("The function runs code that the compiler cannot see, which may use tensors.")
        is_exception = isinstance(call, Call) and operations.makes_exception(call)
        if is_exception and not t.restart and activity.is_varied(*operands_of(call)):
            t.span = call.span
            t.refuse("The function puts an active value in an exception.")
    for result in variables_in(*program.function.body.yields[: program.outputs]):
        if types.is_mutable(result.type) and aliases.group(result).foreign:
            t.refuse("The function returns memory that is not its own.")
    if Texts(aliases.def_use, activity.is_varied).leave(program.function.body.yields):
        t.refuse("The function writes out an active value, whose text the tape has to see.")
    for group in (each for each in aliases.groups if each.writes):
        inputs = [member for member in group.members if member in program.inputs]
        if group.foreign or not all(types.is_array(each.type) for each in inputs):
            t.span = group.writes[0].span
            t.refuse("The function changes a list or a dict that the tape may read later.")


def require_same_tensors(job: Job) -> None:
    if len(job.tracer.externals.tensors or ()) != len(job.primal.watched):
        job.tracer.refuse("A rule that the function uses reads a tensor.")
