"""Turns several additions to shifted slices of an array into one pass over the array.

The adjoint of a stencil adds to `a[1:]`, then to `a[:-1]`, and so on. Here each element gathers all
its terms at once. The few columns that lack some term get a kernel of their own, and along the
other axes a missing term is selected away, so that nothing is read out of bounds.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tapec.backends.native.codegen.schedule import forwards, keeps_order
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing, loads_of
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

_FARTHEST_SHIFT, _SHORTEST_ROW, _MOST_COST, _REACH = 4, 24, 60, 100


class _Term(NamedTuple):
    """A kernel that writes to a box of its buffer, whose corners are `low` and `high`."""

    kernel: Kernel
    low: tuple[Expr, ...]
    high: tuple[Expr, ...]

    @property
    def write(self) -> Write:
        return self.kernel.writes[0]

    def is_near(self, other: _Term) -> bool:
        gaps = [
            (a - b).known for a, b in zip(self.low + self.high, other.low + other.high, strict=True)
        ]
        return all(gap is not None and abs(gap) <= _FARTHEST_SHIFT for gap in gaps)


def gather_stencils(program: Program) -> None:
    aliasing = Aliasing(program)
    for block in nodes.all_blocks(program.body):
        _gather_in(block, aliasing)


def gather_neighbours(program: Program) -> None:
    """Do the same for loops over neighbours, each of which has become one kernel."""
    aliasing = Aliasing(program)
    for block in nodes.all_blocks(program.body):
        parts = [part for each in block.statements for part in _parts(each, aliasing)]
        if len(parts) > len(block.statements):
            block.statements = parts
            _gather_in(block, aliasing)


def _gather_in(block: Block, aliasing: Aliasing) -> None:
    done: list[Statement] = []
    waiting = list(block.statements)
    while waiting:
        statement = waiting.pop()
        terms = _group(statement, waiting, aliasing)
        if len({(term.low, term.high) for term in terms if term.write.combine}) < 2:
            done.append(statement)
            continue
        for term in terms[:-1]:
            waiting.remove(term.kernel)
        done += reversed(_gathered(terms))
    block.statements = done[::-1]


def _parts(statement: Statement, aliasing: Aliasing) -> list[Statement]:
    """Split off a kernel's additions to shifted slices of one array, as a kernel for each.

    Together they would stall: each vector that is loaded straddles two that were just stored.
    """
    if not isinstance(statement, Kernel) or keeps_order(statement):
        return [statement]
    for buffer, count in Counter(write.buffer for write in statement.writes).items():
        if count < 2:
            continue
        kernel = forwards(statement)
        parts: list[Statement] = [
            replace(kernel, writes=[write]) for write in kernel.writes if write.buffer is buffer
        ]
        terms = _group(parts[-1], parts[:-1], aliasing)
        is_stencil = len(terms) == count and all(term.write.combine for term in terms)
        if not is_stencil or len({term.low for term in terms}) < 2:
            continue
        rest = replace(kernel, writes=[x for x in kernel.writes if x.buffer is not buffer])
        if aliasing.aliases([buffer]).isdisjoint(aliasing.effects(rest).reads):
            return [*parts, *_parts(rest, aliasing)] if rest.writes else parts
    return [statement]


def _term(statement: Statement, aliasing: Aliasing) -> _Term | None:
    if not isinstance(statement, Kernel) or len(statement.writes) > 1:
        return None
    target, shape = statement.writes[0].target, statement.shape
    if not shape or len(shape) != len(target.args) or shape[-1].interval[1] < _SHORTEST_ROW:
        return None
    low = tuple(index - axis for index, axis in zip(target.args, ex.axes(len(shape)), strict=True))
    if any(corner.axes or corner.loads for corner in low) or target.data.strides[-1] is not ONE:
        return None
    if any(aliasing.may_alias(load.data, target.data) for load in loads_of(statement)):
        return None
    return _Term(statement, low, tuple(map(operator.add, low, shape)))


def _group(last: Statement, earlier: list[Statement], aliasing: Aliasing) -> list[_Term]:
    """Return the additions that can wait for this one, in order, after any fill that they cover."""
    term = _term(last, aliasing)
    if term is None or term.write.combine != "add":
        return []
    buffer, terms = term.write.buffer, [term]
    target = aliasing.aliases([buffer])
    if not aliasing.visible.isdisjoint(aliasing.origins(buffer)):
        return []
    clobbered: set[Buffer] = set()
    is_alone, cost = True, costs.per_position(term.kernel)
    for statement in earlier[: -_REACH - 1 : -1]:
        other = _term(statement, aliasing)
        if other and other.write.buffer is buffer and other.is_near(term):
            cost += costs.per_position(other.kernel)
            can_wait = clobbered.isdisjoint(load.data for load in loads_of(other.kernel))
            if can_wait and cost <= _MOST_COST and other.write.combine == "add":
                terms.insert(0, other)
                continue
            covers = (other.low, other.high) == _bounds([other, *terms])
            if can_wait and is_alone and covers and not other.write.combine:
                return [other, *terms]
        if not target.isdisjoint(aliasing.effects(statement).reads):
            is_alone = False
            if not _only_adds(statement, target):
                break
        clobbered |= aliasing.clobbered_by(statement)
    return terms


def _only_adds(statement: Statement, target: set[Buffer]) -> bool:
    if not isinstance(statement, Kernel) or any(w.combine != "add" for w in statement.writes):
        return False
    return target.isdisjoint(load.data for load in loads_of(statement))


def _bounds(terms: list[_Term]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    lows, highs = (
        zip(*(t.low for t in terms), strict=True),
        zip(*(t.high for t in terms), strict=True),
    )
    return (
        tuple(functools.reduce(ex.minimum, corners) for corners in lows),
        tuple(functools.reduce(ex.maximum, corners) for corners in highs),
    )


def _gathered(terms: list[_Term]) -> list[Statement]:
    low, high = _bounds(terms)
    first = functools.reduce(ex.maximum, (term.low[-1] for term in terms))
    last = functools.reduce(ex.minimum, (term.high[-1] for term in terms))
    rows = tuple(map(operator.sub, high[:-1], low[:-1]))
    row = list(map(operator.add, low, ex.axes(len(rows))))

    def write(column: Expr, present: list[_Term]) -> Write:
        values = [_value_at(term, [*row, column], low, high) for term in present]
        total = functools.reduce(operator.add, [x for x in values if x.known != 0] or values)
        return Write(
            ex.element(terms[0].write.buffer, [*row, column]), total, terms[0].write.combine
        )

    edges = []
    for column in (low[-1] + k for k in range((first - low[-1]).data)):
        edges.append(write(column, [term for term in terms if (term.low[-1] <= column) is TRUE]))
    for column in (last + k for k in range((high[-1] - last).data)):
        edges.append(write(column, [term for term in terms if (term.high[-1] > column) is TRUE]))
    middle = Kernel(
        (*rows, ex.maximum(last - first, 0)), [write(first + ex.axis(len(rows)), terms)]
    )
    gathered: list[Statement] = [middle, *(Kernel(rows, [edge]) for edge in edges)]
    is_roomy = (last >= first) & ex.all_of(size > 0 for term in terms for size in term.kernel.shape)
    if is_roomy is TRUE:
        return gathered
    return [nodes.If([], is_roomy, Block(gathered), Block([term.kernel for term in terms]))]


def _value_at(
    term: _Term, position: list[Expr], low: tuple[Expr, ...], high: tuple[Expr, ...]
) -> Expr:
    own, inside = list(map(operator.sub, position, term.low)), TRUE
    for k, size in enumerate(term.kernel.shape[:-1]):
        if term.low[k] is not low[k]:
            own[k], inside = ex.maximum(own[k], ZERO), inside & (position[k] >= term.low[k])
        if term.high[k] is not high[k]:
            own[k], inside = ex.minimum(own[k], size - 1), inside & (position[k] < term.high[k])
    return ex.select(inside, ex.at_position([term.write.value], own)[0], 0)
