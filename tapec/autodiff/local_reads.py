"""Gives each read of an input, in a loop or through an index array, variables of its own.

Passes that read the same input then share no variable. If they are otherwise independent, the
Jacobian or the Hessian in the new variables is made of small *local blocks*, and needs no more
directions than one block has columns, however often an input is read. The caller adds them up.

    for i, j in edges:            for i, j in edges:
        e += f(x[i], x[j])            e += f(valued(x[i], reads[k]), valued(x[j], reads[k + 1]))
                                      k += 2
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.autodiff.writing import Writer
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    Block,
    Call,
    Const,
    If,
    Loop,
    Operand,
    Pack,
    Var,
    replace_exits,
    replace_operands,
    substituted,
)
from tapec.ir.program import Program
from tapec_runtime import kernels
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

_CURSOR = types.Num(np.dtype(np.int64), 1, types.Form.ARRAY)


def separate(b: DerivativeBuilder, program: Program, reads: Var) -> None:
    """Have each read take its derivatives from the next elements of the vector `reads`."""

    def redirected(writer: Writer, value: Var, place: Operand, stop: Operand) -> Operand:
        own = writer.call(operator.getitem, reads, place)
        if not types.is_scalar(value.type):
            own = writer.call(np.reshape, own, writer.call(np.shape, value))
        return writer.call(kernels.valued, value, own)

    _at_each_read(b, program, redirected)


def list_reads(b: DerivativeBuilder, program: Program, reads: Var) -> None:
    """Have the function give, as far as `reads` has room, all that it reads, and their number."""

    def noted(writer: Writer, value: Var, place: Operand, stop: Operand) -> Operand:
        fits = writer.call(operator.le, stop, writer.call(len, log))
        with b.inside(then := Block()):
            flat = value if types.is_scalar(value.type) else writer.call(np.ravel, value)
            writer.store(log, place, flat)
        b.add(If([], fits, then, Block(), b.span))
        return value

    body = program.function.body
    with b.inside(opening := Block()):
        log = b.emit(np.zeros_like, [reads], reads.type)
    body.statements[:0] = opening.statements
    cursor = _at_each_read(b, program, noted)
    with b.inside(body):
        body.yields, program.outputs = [log, b.call(operator.getitem, cursor, 0)], 1


def _at_each_read(
    b: DerivativeBuilder,
    program: Program,
    visit: Callable[[Writer, Var, Operand, Operand], Operand],
) -> Var:
    """Replace each read by what `visit` makes of it and its place. Returns what counts them."""
    def_use, span = DefUse(program.function), b.span
    writer, found = Writer(b, program), list(_reads(program, def_use))
    with b.inside(opening := Block()):
        cursor = b.emit(np.zeros, [Const(1), Const(np.int64)], _CURSOR)
        cursor.name = "cursor"
    for call in found:
        (value,), b.span = call.results, derived(call.span)
        with b.inside(added := Block()):
            start = writer.call(operator.getitem, cursor, 0)
            is_scalar = types.is_scalar(value.type)
            stop = writer.call(operator.add, start, 1 if is_scalar else writer.call(np.size, value))
            writer.store(cursor, Const(0), stop)
            place = start if is_scalar else Pack(slice, (start, stop, NONE))
            _redirect(def_use, value, visit(writer, value, place, stop))
        statements = def_use.points[call].blocks[-1].statements
        after = statements.index(call) + 1
        statements[after:after] = added.statements
    program.function.body.statements[:0] = opening.statements
    b.span = span
    return cursor


def _selected_from(user: object) -> Operand | None:
    """Return the array of which a statement takes some elements as they are."""
    if not isinstance(user, Call) or not isinstance(user.results[0].type, types.Num):
        return None
    if user.function is operator.getitem:
        return user.args[0]
    view = operations.view_of(user)
    return view[0] if view and types.same_dtype(view[0].type, user.results[0].type) else None


def _computes(user: object, value: Var) -> bool:
    is_query = isinstance(user, Call) and has_trait(user.function, Trait.QUERY)
    return not is_query and _selected_from(user) is not value


def _reads(program: Program, def_use: DefUse) -> Iterator[Call]:
    """Yield the last call of each chain that only selects, if it may take an element again."""
    aliases = Aliases(program, def_use)
    repeats: dict[Operand | None, bool] = {
        each: False
        for each in program.watched
        if types.has_dtype(each.type, "f") and not aliases.is_written(each)
    }
    for call in def_use.statements:
        if not isinstance(call, Call) or (base := _selected_from(call)) not in repeats:
            continue
        (result,), point = call.results, def_use.points[call]
        loops = [x for x in map(def_use.owners.get, point.blocks) if isinstance(x, Loop)]
        is_exact = isinstance(result.type, types.Num) and result.type.is_exact
        if not is_exact or aliases.is_written(result) or any(x.recomputed for x in loops):
            continue
        gathers = call.function is operator.getitem and inference.is_advanced(call.args[1])
        repeats[result] = repeats[base] or gathers or bool(loops)
        if repeats[result] and any(_computes(use.user, result) for use in def_use.uses[result]):
            yield call


def _redirect(def_use: DefUse, value: Var, new: Operand) -> None:
    def replace(variable: Var) -> Operand:
        return new if variable is value else variable

    for _, user in def_use.uses[value]:
        if isinstance(user, Block):
            user.yields = [substituted(each, replace) for each in user.yields]
        elif _computes(user, value):
            replace_operands(user, replace)
            replace_exits(user, replace)
