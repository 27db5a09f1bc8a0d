"""Replaces the `Watch` and the `InnerEnd` around each inner function by ordinary code.

The outer transform follows the code of a gradient, so that must need no stack. A few scalars go by
forward mode, which never does. Arrays go by reverse mode, if that saves nothing from a loop.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.autodiff import finishing, forward, reverse, singular_checks
from tapec.autodiff.builder import DerivativeBuilder, derived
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
    Operand,
    Outline,
    Probe,
    Push,
    PushForward,
    Statement,
    Var,
    Watch,
    replace_in,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec.ir.program import Program, enclosed
from tapec.passes import lifting, simplify
from tapec_runtime import kernels

_MOST_SCALARS = 8


def resolve(b: DerivativeBuilder, program: Program, relies_on_order: bool) -> None:
    """Change a settled program in place, innermost derivative first. May raise `CompileError`."""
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
        _resolve(b, program, def_use, end)
    b.block, b.span = block, span
    if has_changed:
        lifting.close_callees(program.function)
        simplify.simplify(program)
        _checked(program)


def _checked(program: Program) -> tuple[Aliases, Activity]:
    aliases = Aliases(program, DefUse(program.function))
    activity = Activity(program, aliases)
    for obstacle in activity.obstacles():
        raise obstacle.error
    return aliases, activity


def _resolve(b: DerivativeBuilder, program: Program, def_use: DefUse, end: InnerEnd) -> None:
    start, blocks = def_use.definitions[end.args[1]], def_use.points[end].blocks
    statements = blocks[-1].statements
    if not isinstance(start, Watch) or start not in statements:
        b.refuse("The compiler cannot follow an inner derivative that ends on another path.")
    body = Block(statements[statements.index(start) + 1 : statements.index(end)], [end.args[0]])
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
        found = [_tangent(b, body, seeds)]
        for statement in walk(body) if isinstance(end, Probe) else ():
            statement.span = dataclasses.replace(statement.span, errstate=(("all", "ignore"),))
    else:
        gradients = _gradients(b, body, start.results)
        b.block = body
        found = [_owned(b, *pair) for pair in zip(gradients, end.results, strict=True)]
    renamed = dict(zip([*kept, *end.results], [*body.yields[1:], *found], strict=True))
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


def _tangent(b: DerivativeBuilder, body: Block, seeds: dict[Var, Operand]) -> Operand:
    """Add to a block the tangent of its first yield."""
    program = dataclasses.replace(enclosed(body, list(seeds)), outputs=1)
    _checked(program)
    (tangent,) = forward.add_tangents(b, program, list(seeds.values()))
    for statement in DefUse(program.function).statements:
        _finish(b, statement)
    return tangent


def _gradients(b: DerivativeBuilder, body: Block, watched: list[Var]) -> list[Operand]:
    """Add to a block the gradients of its first yield."""
    value = body.yields[0]
    if not types.is_real(value.type):
        b.refuse("The compiler cannot tell that the inner function returns a real scalar.")
    if getattr(value.type, "ndim", None) != 0:
        b.block = body
        b.emit(kernels.single_real, [value], types.NONE, Effect.ORDERED, is_sink=True)
        body.yields[0] = b.call(np.sum, value)
    program = dataclasses.replace(enclosed(body, watched), outputs=1)
    aliases, activity = _checked(program)
    # Which outer arrays share memory is not known here, and one of them may be watched.
    has_arrays = any(types.is_mutable(each.type) for each in watched)
    written = [each for each in program.inputs if aliases.is_written(each)]
    if activity.is_varied(*written) or (has_arrays and (written or aliases.runs_unknown_code)):
        b.refuse("The inner function may write to memory that outlives it.")
    are_real = all(
        types.is_scalar(each.type) and types.has_dtype(each.type, "f") for each in watched
    )
    if are_real and len(watched) <= _MOST_SCALARS:
        programs = (dataclasses.replace(program, watched=[each]) for each in watched)
        found = [forward.add_tangents(b, each, [Const(1.0)])[0] for each in programs]
    else:
        found = reverse.append_backward(b, program, [Const(1.0)])
    for statement in DefUse(program.function).statements:
        _finish(b, statement)
    return found


def _finish(b: DerivativeBuilder, statement: Statement) -> None:
    if isinstance(statement, Push):
        b.refuse("The compiler cannot nest the gradient of a loop in an array.")
    if finishing.guards_against_nan(statement):
        # The outer derivative's test for NaN does not look at the inner one's result.
        statement.span = dataclasses.replace(statement.span, derived=False)


def _owned(b: DerivativeBuilder, gradient: Operand, result: Var) -> Operand:
    kind = result.type
    assert isinstance(kind, types.Num)
    if gradient.type == kind and kind.is_scalar:
        return gradient
    if kind.is_scalar:
        copy = b.emit(kind.dtype.type, [gradient], kind)  # type: ignore[union-attr]
    else:
        copy = b.emit(np.array, [gradient, Const(kind.dtype)], kind)
    copy.name = result.name
    return copy
