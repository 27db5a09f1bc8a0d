"""Keeps a stack's scalars in arrays, with a place for each pass of the loops around its `Push`.

This needs the `Pop` to lie in the same nest of loops, reversed, where each pass takes the record of
its own forward pass. Saving and restoring are then loads and stores like any other, and no longer
tie one pass of a loop to the next.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.buffers import Buffer, Shape, dense_strides, static_size
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

# More arrays than this are more streams than the processor can follow.
_MOST_FIELDS = 24
# Where an inner count varies, the arrays have room for its largest value, up to this size.
_MOST_PADDED = 1 << 22
# The most passes of a nest that get a place for a branch which they may not take.
_MOST_UNTAKEN = 1 << 18


class _Site(NamedTuple):
    """Where a statement lies: the blocks from the outermost in, and the statement in each."""

    blocks: tuple[Block, ...]
    path: tuple[Statement, ...]

    def loops_below(self, depth: int) -> list[nodes.Loop]:
        return [each for each in self.path[depth:] if isinstance(each, nodes.Loop)]


def _sites(block: Block, outer: _Site) -> Iterator[_Site]:
    for statement in block.statements:
        site = _Site((*outer.blocks, block), (*outer.path, statement))
        yield site
        for inner in nodes.blocks_of(statement):
            yield from _sites(inner, site)


def keep_records_in_arrays(program: Program) -> None:
    uses: dict[nodes.Stack, list[_Site]] = {}
    for site in _sites(program.body, _Site((), ())):
        if isinstance(site.path[-1], nodes.Push | nodes.Pop | nodes.Measure):
            uses.setdefault(site.path[-1].stack, []).append(site)
    for stack, sites in uses.items():
        if not stack.shared and [type(site.path[-1]) for site in sites] == [nodes.Push, nodes.Pop]:
            _convert(stack.depth, *sites)


def _room(loops: list[nodes.Loop], depth: int) -> Shape | None:
    counts = [loop.count for loop in loops if loop.count is not None]
    if all(count.depth <= depth for count in counts):
        return tuple(counts)
    shape = tuple(ex.constant(count.interval[1]) for count in counts)
    return shape if (static_size(shape) or 0) <= _MOST_PADDED else None


def _budget_checks(loops: list[nodes.Loop], shape: Shape, fields: int) -> Iterator[nodes.Check]:
    """Yield checks that blame the outermost long loop, if the arrays would be too large."""
    size = math.prod((ex.cast(n, ex.FLOAT) for n in shape), start=ex.constant(8 * fields, ex.FLOAT))
    if 8 * fields * math.prod(n.interval[1] for n in shape) > nodes.BUDGET:
        for loop, count in zip(loops, shape, strict=True):
            if loop.overspent:
                yield nodes.budget_check(size, count, loop.overspent)


def _convert(depth: int, saving: _Site, restoring: _Site) -> None:
    push, pop, forward = saving.path[-1], restoring.path[-1], saving.loops_below(depth)
    assert isinstance(push, nodes.Push) and isinstance(pop, nodes.Pop)
    counters = nodes.mirrored(forward, restoring.loops_below(depth))
    shape = _room(forward, depth)
    fields = [k for k, result in enumerate(pop.results) if isinstance(result, Expr)]
    if not counters or shape is None or len(fields) > _MOST_FIELDS:
        return
    is_conditional = any(isinstance(each, nodes.If) for each in saving.path[depth:])
    if is_conditional and len(forward) > 1 and ex.product(shape).interval[1] > _MOST_UNTAKEN:
        return
    allocations: list[Statement] = list(_budget_checks(forward, shape, len(fields)))
    stores: list[Statement] = []
    loads: list[Statement] = []
    for k in reversed(fields):
        value, result = push.values.pop(k), pop.results.pop(k)
        assert isinstance(value, Expr) and isinstance(result, Expr)
        allocations.append(
            nodes.Allocate(saved := Buffer(value.dtype, shape, dense_strides(shape), depth))
        )
        target = ex.element(saved, [loop.counter for loop in forward])
        stores.append(Kernel((), [Write(target, value)]))
        loads.append(nodes.Let(result, ex.element(saved, [*counters.values()])))
    for block, before, new in (
        (saving.blocks[depth], saving.path[depth], allocations),
        (saving.blocks[-1], push, stores),
        (restoring.blocks[-1], pop, loads),
    ):
        place = block.statements.index(before)
        block.statements[place:place] = new
