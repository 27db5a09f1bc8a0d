"""Replaces the `Watch` and the `InnerEnd` around each inner function by ordinary code.

The innermost goes first, so each transform meets only ordinary code, and no level can be confused
with another. What an inner gradient saves is on stacks, which both modes can follow in their turn.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.autodiff import finishing, forward, reverse, singular_checks
from tapec.autodiff.batching.bases import Basis
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.autodiff.forward.tangents import tangent_type
from tapec.autodiff.writing import Writer
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Differentiate,
    Effect,
    Function,
    InnerEnd,
    Invoke,
    Loop,
    Operand,
    Outline,
    Pack,
    Probe,
    Push,
    PushForward,
    Statement,
    TakeJacobian,
    Var,
    Watch,
    inner_depths,
    replace_in,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec.ir.program import Input, Program, enclosed
from tapec.passes import lifting, simplify, value_numbering
from tapec_runtime import kernels

#: A gradient in so few scalars goes by forward mode, whose code is cheaper to differentiate again.
_MOST_SCALARS = 8
#: A Jacobian that is known to have so few rows goes by reverse mode.
_FEW_ROWS = 16


def resolve(
    b: DerivativeBuilder, program: Program, relies_on_order: bool, is_optimistic: bool
) -> bool:
    """Change a settled program in place, innermost derivative first. May raise `CompileError`.

    With `is_optimistic`, a derivative that is differentiated again absorbs nothing, and is checked
    for NaN instead. Returns whether there is such a check.
    """
    block, span, has_changed = b.block, b.span, False
    while True:
        def_use = DefUse(program.function)
        end = next((each for each in def_use.statements if isinstance(each, InnerEnd)), None)
        if end is None:
            break
        b.span, has_changed = derived(end.span), True
        has_callees = any(isinstance(each, Invoke) for each in def_use.statements)
        if relies_on_order and has_callees and isinstance(end, Differentiate):
            b.refuse("The compiler cannot tell to which order a callee is differentiated here.")
        _resolve(b, program, def_use, end, is_optimistic)
    b.block, b.span, b.is_inner = block, span, False
    if has_changed:
        lifting.close_callees(program.function)
        simplify.simplify(program)
        value_numbering.share_repeated_arrays(program)
        _check(program)
    calls = (each for each in DefUse(program.function).statements if isinstance(each, Call))
    return any(call.function is kernels.check_inner for call in calls)


def _check(program: Program) -> None:
    for obstacle in Activity(program, Aliases(program, DefUse(program.function))).obstacles():
        raise obstacle.error


def _resolve(
    b: DerivativeBuilder, program: Program, def_use: DefUse, end: InnerEnd, is_optimistic: bool
) -> None:
    start, blocks = def_use.definitions[end.args[1]], def_use.points[end].blocks
    statements = blocks[-1].statements
    if not isinstance(start, Watch) or start not in statements:
        b.refuse("The compiler cannot follow an inner derivative that ends on another path.")
    value, is_users = end.args[0], isinstance(end, Differentiate)
    values = list(value.items) if is_users and isinstance(value, Pack) else [value]
    body = Block(statements[statements.index(start) + 1 : statements.index(end)], [*values])
    if is_users:
        _require_known_writes(b, Aliases(program, def_use), enclosed(body, start.results))
    is_last = not program.watched and inner_depths(program.function)[end] == 1
    b.is_inner = is_users and not (is_last or is_optimistic)
    limit = def_use.points[end].position
    kept = [
        variable
        for statement in body.statements
        for variable in results_of(statement)
        if any(use.point.position > limit for use in def_use.uses[variable])
    ]
    body.yields += kept
    for statement in walk(body):
        if isinstance(statement, Invoke):  # Other calls may share the callee.
            statement.callee = copy_function(statement.callee)
    found: list[Operand]
    if isinstance(end, Outline):
        found = [_outlined(b, body, start.results, end.results[0])]
    elif isinstance(end, PushForward):
        seeds = dict(zip(start.results, end.args[1 + len(start.results) :], strict=True))
        if isinstance(end, Probe):
            seeds |= _arbitrary_seeds(b, program, def_use, enclosed(body, start.results))
        found = _tangents(b, body, seeds, len(values))
        for statement in walk(body) if isinstance(end, Probe) else ():
            statement.span = dataclasses.replace(statement.span, errstate=(("all", "ignore"),))
    elif isinstance(end, TakeJacobian):
        found = _jacobian(b, body, start.results, len(values))
    else:
        found = _gradients(b, body, start.results, 1 if is_last else _MOST_SCALARS)
    if is_users:
        b.block = body
        if is_optimistic and not is_last:
            found = _without_absorbing(b, body, found)
        found = [_owned(b, *pair) for pair in zip(found, end.results, strict=True)]
    if not isinstance(end, Outline):
        _finish(enclosed(body, []))
    renamed = dict(zip([*kept, *end.results], [*body.yields[len(values) :], *found], strict=True))
    statements[statements.index(start) : statements.index(end) + 1] = body.statements
    replace_in(blocks[0], renamed)
    replace_in(blocks[0], dict(zip(start.results, start.args, strict=True)))


def _outlined(b: DerivativeBuilder, body: Block, parameters: list[Var], result: Var) -> Var:
    """Turn a block into the code that makes a callable of it, and gives its further yields."""
    program = enclosed(Block(body.statements, body.yields[:1]), parameters)
    function, aliases = program.function, Aliases(program, DefUse(program.function))
    written = [x for group in aliases.groups for x in group.members if aliases.is_written(x)]
    outer = function.parameters[len(parameters) :]
    function = copy_function(Function(result.name, [*outer, *parameters], function.body))
    function = singular_checks.without_notes(function)
    simplify.simplify_function(function)
    # Simplification may have had later code share a value that was first computed here.
    body.statements = _needed(body.statements, body.yields[1:], {*parameters, *written})
    b.block = body
    given: list[Operand] = [Const(function), *outer]
    return b.emit(functools.partial, given, result.type, Effect.ORDERED, is_sink=True)


def _needed(statements: list[Statement], values: list[Operand], inner: set[Var]) -> list[Statement]:
    """Return the statements behind some values, and the notes that need nothing `inner`."""
    notes = []
    for statement in statements:
        if not inner.isdisjoint(used_in(Block([statement]))):
            inner.update(results_of(statement))
        elif isinstance(statement, Call) and statement.function is singular_checks.note:
            notes.append(statement)
    wanted, found = set(variables_in(*values)), []
    for statement in reversed(statements):
        if statement in notes or not wanted.isdisjoint(results_of(statement)):
            wanted.update(used_in(Block([statement])))
            found.append(statement)
    return found[::-1]


def _arbitrary_seeds(
    b: DerivativeBuilder, program: Program, def_use: DefUse, inner: Program
) -> dict[Var, Operand]:
    """Return a tangent for each active value that an inner function reads, made where it is."""
    starts = [x for x in def_use.statements if isinstance(x, Watch) and x.end is not Outline]
    watched = [*program.watched, *(each for start in starts for each in start.results)]
    activity = Activity(dataclasses.replace(program, watched=watched), Aliases(program, def_use))
    seeds: dict[Var, Operand] = {}
    for value in inner.function.parameters[len(inner.watched) :]:
        if not activity.is_varied(value):
            continue
        b.block = Block()
        given: list[Operand] = [value, Const(float(len(seeds)))]
        seed = b.inliner.inline(b, value, kernels.arbitrary_direction, given, {})
        if seed is None or not isinstance(value.type, types.Num):
            b.refuse("The compiler cannot follow a solver's callback into this container.")
        seeds[value], statements = seed, def_use.births[value].blocks[-1].statements
        maker = def_use.definitions.get(value)
        after = statements.index(maker) + 1 if maker in statements else 0
        statements[after:after] = b.block.statements
    return seeds


def _require_known_writes(b: DerivativeBuilder, outer: Aliases, inner: Program) -> None:
    """Refuse an inner function that may change one of its inputs under another name."""
    aliases = Aliases(inner, DefUse(inner.function))
    arrays = [each for each in inner.inputs if types.is_mutable(each.type)]
    groups = [outer.group(each) for each in arrays]
    written = [each for each in arrays if aliases.is_written(each)]
    if set(arrays).isdisjoint(inner.watched) and not Activity(inner, aliases).is_varied(*written):
        return
    is_unclear = any(group.foreign for group in groups)
    if (aliases.runs_unknown_code and not set(arrays).isdisjoint(inner.watched)) or any(
        is_unclear or groups.count(outer.group(each)) > 1 or not types.is_array(each.type)
        for each in written
    ):
        b.refuse("The inner function may write to memory that it also reads by another name.")


def _inner_program(body: Block, watched: list[Var], outputs: int) -> Program:
    program = dataclasses.replace(enclosed(body, watched), outputs=outputs)
    _check(program)
    return program


def _tangents(
    b: DerivativeBuilder, body: Block, seeds: dict[Var, Operand], count: int
) -> list[Operand]:
    """Add to a block the tangents of its first yields."""
    program = _inner_program(body, list(seeds), count)
    return forward.add_tangents(b, program, list(seeds.values()))


def _gradients(
    b: DerivativeBuilder, body: Block, watched: list[Var], most_scalars: int
) -> list[Operand]:
    """Add to a block the gradients of its first yield."""
    value = body.yields[0]
    if not types.is_real(value.type):
        b.refuse("The compiler cannot tell that the inner function returns a real scalar.")
    if getattr(value.type, "ndim", None) != 0:
        b.block = body
        b.emit(kernels.single_real, [value], types.NONE, Effect.ORDERED, is_sink=True)
        body.yields[0] = b.call(np.sum, value)
    program = _inner_program(body, watched, 1)
    if _are_real_scalars(watched) and len(watched) <= most_scalars:
        programs = (dataclasses.replace(program, watched=[each]) for each in watched)
        return [forward.add_tangents(b, each, [Const(1.0)])[0] for each in programs]
    return reverse.append_backward(b, program, [Const(1.0)])


def _are_real_scalars(values: list[Var]) -> bool:
    return all(types.is_scalar(each.type) and types.has_dtype(each.type, "f") for each in values)


def _jacobian(b: DerivativeBuilder, body: Block, watched: list[Var], count: int) -> list[Operand]:
    """Add to a block the Jacobian of its first yields, with all the directions in one pass."""
    if not all(types.has_dtype(each.type, "f") for each in watched):
        b.refuse("The compiler cannot nest the Jacobian of complex arguments.")
    program = _inner_program(body, watched, count)
    writer, outputs = Writer(b, program), body.yields[:count]
    rows = [writer.shapes.size_of(each) for each in outputs]
    columns = [writer.shapes.size_of(each) for each in watched]
    is_reverse = (
        all(types.has_dtype(each.type, "f") for each in outputs)
        and 2 * sum(rows) < sum(columns)
        and sum(rows) <= _FEW_ROWS
    )
    likes: list[Operand] = outputs if is_reverse else [*watched]
    basis = Basis(writer, [each.type for each in likes], None)
    seeds = [Const(1.0) if basis.is_trivial else Var(tangent_type(each.type)) for each in likes]
    program.function.parameters += variables_in(*seeds)
    program.inputs |= dict.fromkeys(variables_in(*seeds), Input(is_argument=True))
    if is_reverse:
        found = reverse.append_backward(b, program, seeds, keeps_boundary=True)
        position = len(body.statements) - len(finishing.backward_part(program.function)) - 1
        finishing.remove_boundary(program.function)
    else:
        found, position = forward.add_tangents(b, program, seeds), 0
    found = basis.seed(body.yields[:count] if is_reverse else likes, seeds, found, position)
    b.block = body
    return basis.jacobian(found, body.yields[:count], watched, is_reverse)


def _without_absorbing(b: DerivativeBuilder, body: Block, found: list[Operand]) -> list[Operand]:
    """Drop the absorbing from a block, and check the derivatives that it has `found` instead."""
    if not finishing.is_careful(Function("", [], body)):
        return found
    count, body.yields = len(body.yields), [*body.yields, *found]
    finishing.make_optimistic(enclosed(body, []).function)
    body.yields, found = body.yields[:count], body.yields[count:]
    has_nan = b.emit(kernels.any_nan, found, types.BOOL)
    has_nan.name = "has_nan"
    b.emit(kernels.check_inner, [has_nan], types.NONE, Effect.ORDERED, is_sink=True)
    return found


def _finish(program: Program) -> None:
    for statement in DefUse(program.function).statements:
        if finishing.guards_against_nan(statement):
            # The outer derivative's test for NaN does not look at the inner one's result.
            statement.span = dataclasses.replace(statement.span, derived=False)
        elif isinstance(statement, Loop) and any(
            isinstance(each, Push) for each in walk(statement.body)
        ):
            statement.recomputed = False  # A second run would push again.


def _owned(b: DerivativeBuilder, derivative: Operand, result: Var) -> Operand:
    kind = result.type
    if not isinstance(kind, types.Num) or kind.dtype is None:
        b.refuse("The compiler cannot tell the dtype of the inner function's result.")
    if derivative.type == kind and kind.is_scalar:
        return derivative
    if kind.is_scalar:
        copy = b.emit(kind.dtype.type, [derivative], kind)
    else:
        copy = b.emit(np.array, [derivative, Const(kind.dtype)], kind)
    copy.name = result.name
    return copy
