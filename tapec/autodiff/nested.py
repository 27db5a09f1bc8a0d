"""Replaces the `Watch` and `Differentiate` around each inner function by the code of its gradient.

That code is then ordinary IR to the outer transform, so it must need no stack. A few scalars go by
forward mode, which never does. Arrays go by reverse mode, if that saves nothing from a loop.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.autodiff import finishing, forward, reverse
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.ir.nodes import (
    Block,
    Const,
    Differentiate,
    Effect,
    Invoke,
    Operand,
    Push,
    Statement,
    Var,
    Watch,
    replace_in,
    results_of,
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
        end = next((each for each in def_use.statements if isinstance(each, Differentiate)), None)
        if end is None:
            break
        b.span, has_changed = derived(end.span), True
        if relies_on_order and any(isinstance(each, Invoke) for each in def_use.statements):
            b.refuse("The compiler cannot tell to which order a callee is differentiated here.")
        _resolve(b, def_use, end)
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


def _resolve(b: DerivativeBuilder, def_use: DefUse, end: Differentiate) -> None:
    value, watched = end.args[0], [each for each in end.args[1:] if isinstance(each, Var)]
    start, blocks = def_use.definitions[watched[0]], def_use.points[end].blocks
    statements = blocks[-1].statements
    if not types.is_real(value.type):
        b.refuse("The compiler cannot tell that the inner function returns a real scalar.")
    if not isinstance(start, Watch) or start not in statements:
        b.refuse("The compiler cannot follow an inner derivative that ends on another path.")
    first, last = statements.index(start), statements.index(end)
    body = Block(statements[first + 1 : last], [value])
    if getattr(value.type, "ndim", None) != 0:
        b.block = body
        b.emit(kernels.single_real, [value], types.NONE, Effect.ORDERED, is_sink=True)
        body.yields = [b.call(np.sum, value)]
    limit = def_use.points[end].position
    kept = [
        variable
        for statement in body.statements
        for variable in results_of(statement)
        if any(use.point.position > limit for use in def_use.uses[variable])
    ]
    body.yields += kept
    gradients = _gradients(b, body, watched)
    renamed: dict[Var, Operand] = dict(zip(kept, body.yields[1:], strict=True))
    b.block = body
    for result, gradient in zip(end.results, gradients, strict=True):
        renamed[result] = _owned(b, gradient, result)
    statements[first : last + 1] = body.statements
    replace_in(blocks[0], renamed)
    replace_in(blocks[0], dict(zip(start.results, start.args, strict=True)))


def _gradients(b: DerivativeBuilder, body: Block, watched: list[Var]) -> list[Operand]:
    """Add to a block the gradients of its first yield."""
    for statement in walk(body):
        if isinstance(statement, Invoke):  # Other calls may share the callee.
            statement.callee = copy_function(statement.callee)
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
