"""Automatic checkpoints: which loops may get them, and how a loop is cut into segments for them.

A long loop is first compiled to save all that it needs, under a budget. If machine code finds the
budget spent, the call is made again, with that loop as `tapec.checkpoint` would have made it. So
this is only for loops that end before the call has done anything that shows.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Container
from typing import Any

import numpy as np

from tapec.analysis import effects
from tapec.analysis.aliases import Aliases, Group
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.builder import Builder
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Invoke,
    Loop,
    Operand,
    Statement,
    Store,
    Var,
    operands_of,
    results_of,
    variables_in,
    walk,
)
from tapec.ir.program import Program

# Where the count is not known ahead, each segment has this many more passes than the last.
_GROWTH = 4


def bound(program: Program, crowded: Container[str], may_give_up: bool) -> bool:
    """Cut the `crowded` loops, and tell if there were any. If it `may_give_up`, mark the rest."""
    if not any(isinstance(each, Loop) for each in walk(program.function.body)):
        return False
    def_use, was_cut = DefUse(program.function), False
    for loop in _repeatable_loops(program, def_use):
        name = f"{loop.span.location.function}, line {loop.span.location.line}"
        if name not in crowded:
            loop.budget = name * may_give_up
        else:
            block, was_cut = def_use.points[loop].blocks[-1], True
            place = block.statements.index(loop)
            block.statements[place : place + 1] = _in_segments(loop)
    return was_cut


def _repeatable_loops(program: Program, def_use: DefUse) -> list[Loop]:
    """List the loops that end before the first effect, from the innermost of a nest."""
    aliases = Aliases(program, def_use)
    shown = {x for group in aliases.groups if group.external or group.foreign for x in group.writes}
    own_generators: set[Operand] = set()
    loops: list[Loop] = []
    for each in walk(program.function.body):
        if _makes_seeded_generator(each):
            assert isinstance(each, Call)
            own_generators.update(each.results)
        elif isinstance(each, Call) and each.origin.is_fresh and own_generators & {*each.args[:1]}:
            continue
        elif each in shown or effects.is_outward(each) or isinstance(each, Invoke):
            loops = [x for x in loops if x not in def_use.loops(def_use.points[each])]
            break
        elif isinstance(each, Loop):
            loops.append(each)
    marked = [each for each in loops if each.recomputed]
    near = {x for each in marked for x in (*def_use.loops(def_use.points[each]), *walk(each.body))}
    loops = [each for each in reversed(loops) if each not in near and not each.recomputed]
    return [each for each in loops if not _reads_its_history(each, aliases)]


def _reads_its_history(loop: Loop, aliases: Aliases) -> bool:
    """Tell whether a loop works its way along an array that changes.

    Each checkpoint would be a copy of the whole array, which is more than the loop saves.
    """
    def_use, read, walked = aliases.def_use, set[Group](), set[Group]()
    moving = {loop.index, *(x for x in loop.carried if x.type == types.INT)}
    start = def_use.births[loop.index]
    for each in walk(loop.body):
        operands = operands_of(each)
        read.update(map(aliases.group, variables_in(*operands[isinstance(each, Store) :])))
        is_subscript = isinstance(each, Store) or getattr(each, "function", 0) is operator.getitem
        if is_subscript and not moving.isdisjoint(variables_in(operands[1])):
            array = operands[0]
            if isinstance(array, Var) and loop.body not in def_use.births[array].blocks:
                walked.update([aliases.group(array)] * aliases.is_overwritten(array, start))
        if not moving.isdisjoint(variables_in(*operands)):
            made = [each.index] if isinstance(each, Loop) else results_of(each)
            moving.update(x for x in made if types.has_dtype(x.type, "iu"))
    return not read.isdisjoint(walked)


def _makes_seeded_generator(statement: Statement) -> bool:
    if not isinstance(statement, Call) or len(statement.args) != 1:
        return False
    is_maker = (
        statement.function is np.random.default_rng or statement.function is np.random.RandomState
    )
    return is_maker and types.has_dtype(statement.args[0].type, "iu")


def _in_segments(loop: Loop) -> list[Statement]:
    """Return a loop of segments, each of which is run again, around a loop of their passes."""
    b = Builder(loop.span)
    segment, number = Var(types.INT, "segment"), Var(types.INT)
    state = [dataclasses.replace(each) for each in loop.carried]
    ends = [dataclasses.replace(each) for each in loop.results]

    def integer(function: Any, *args: Operand | int) -> Operand:
        return b.emit(function, [Const(x) if isinstance(x, int) else x for x in args], types.INT)

    bounds = None
    if loop.bounds:
        start, stop, step = loop.bounds
        count = integer(len, b.emit(range, [start, stop, step], types.Object(range)))
        root = b.emit(np.sqrt, [count], types.Num(np.dtype(float), 0, types.Form.NUMPY))
        length = integer(operator.add, integer(int, root), 1)
        bounds = Const(0), count, length
    with b.inside(body := Block()):
        if bounds:
            first: Operand = segment
            last = integer(min, integer(operator.add, segment, length), count)
        else:
            following = integer(operator.add, segment, 1)
            first, last = (
                integer(operator.mul, integer(operator.mul, n, n), _GROWTH // 2)
                for n in (segment, following)
            )
        inner = Loop(
            ends, loop.index, (first, last, Const(1)), loop.carried, [*state], loop.body, loop.span
        )
        b.add(inner)
    if loop.bounds:
        with b.inside(opening := Block()):
            passed: Operand = number
            if loop.reverse:
                passed = integer(operator.sub, integer(operator.sub, count, 1), number)
            integer(operator.add, start, integer(operator.mul, passed, step))
            b.last_call.results = [loop.index]
        inner.index, inner.body.statements[:0] = number, opening.statements
    body.yields = [*ends]
    outer = Loop(
        loop.results, segment, bounds, state, loop.initial, body, loop.span, recomputed=True
    )
    if loop.stop:
        inner.stop, outer.stop = loop.stop, Var(loop.stop.type, "done")
        inner.carried = [*inner.carried, Var(loop.stop.type, "done")]
        inner.results = [*inner.results, outer.stop]
        inner.initial.append(Const(False))
        inner.body.yields.append(loop.stop)
    b.add(outer)
    return b.block.statements
