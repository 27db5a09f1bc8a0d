"""Stores tall, thin temporaries by columns, where that suits the kernels that use them.

A row of three or ten numbers fills vectors badly, and summing it takes shuffles. By columns,
vectors run down the long axis. Arrays that meet in a kernel change together or not at all, and an
array that cannot change, but that a loop only reads, is copied once ahead of the loop.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tapec.backends.native.codegen.schedule import collapsed, cost_per_position
from tapec.backends.native.loading import jit
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, buffers_of, flows
from tapec.backends.native.loops.buffers import Buffer, View, dense_strides, positions
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Loop, Program, Routine, Write

_THINNEST, _WIDEST, _SHORTEST = 2, 12, 64
# What is assumed of a count that is not a constant, and what a change has to save.
_TYPICAL, _WORTHWHILE = 256, 0.85


class Use(NamedTuple):
    statement: Kernel | Routine
    #: The loops around it, outermost first, each with the block that it is in.
    loops: tuple[tuple[Loop, Block], ...]
    buffers: set[Buffer]


def choose_layouts(program: Program) -> None:
    statements = nodes.walk(program.body)
    if not any(isinstance(each, nodes.Allocate) and _is_thin(each.buffer) for each in statements):
        return
    aliasing, uses = Aliasing(program), list(uses_in(program.body, ()))
    free = _free_to_change(program, aliasing)
    while free:
        group = {min(free, key=lambda buffer: buffer.serial)}
        size = None
        while size != (size := len(group)):
            related = [use for use in uses if not group.isdisjoint(use.buffers)]
            group |= free & {buffer for use in related for buffer in use.buffers}
            group |= {other for buffer in group for other in aliasing.sharers(buffer)}
        free -= group
        _try_columns(group, related, aliasing)


def _is_thin(buffer: Buffer) -> bool:
    if len(buffer.shape) < 2 or buffer.dtype.kind != "f" or buffer.room:
        return False
    rows, columns = ex.product(buffer.shape[:-1]), buffer.shape[-1]
    is_tall = rows.interval[1] >= _SHORTEST and _THINNEST <= (columns.known or 0) <= _WIDEST
    return is_tall and buffer.strides == dense_strides(buffer.shape)


def by_columns(buffer: Buffer) -> tuple[Expr, ...]:
    """Return the strides that put the last axis outermost."""
    last = len(buffer.shape) - 1
    return dense_strides(buffer.shape, [last, *range(last)])


def uses_in(block: Block, loops: tuple[tuple[Loop, Block], ...]) -> Iterator[Use]:
    for statement in block.statements:
        if isinstance(statement, Kernel | Routine):
            yield Use(statement, loops, buffers_of(nodes.operands_of(statement)))
        for inner in nodes.blocks_of(statement):
            yield from uses_in(
                inner, (*loops, (statement, block)) if isinstance(statement, Loop) else loops
            )


def _free_to_change(program: Program, aliasing: Aliasing) -> set[Buffer]:
    """Return the thin buffers whose strides nothing relies on, beyond others of them."""
    fixed = {*aliasing.boxed, *aliasing.visible}
    for statement in nodes.walk(program.body):
        if isinstance(statement, nodes.Alias):
            fixed.add(statement.buffer)
        elif isinstance(statement, Routine) and statement.name != "matmul":
            fixed |= buffers_of(nodes.operands_of(statement))
    for _, source in flows(program):
        if isinstance(source, View) and source != source.buffer.whole(source.writeable):
            fixed.add(source.buffer)
    free = {
        other
        for buffer in aliasing.allocated
        for other in aliasing.sharers(buffer)
        if _is_thin(other)
    } - fixed
    while stuck := {buffer for buffer in free if not free >= aliasing.sharers(buffer)}:
        free -= stuck
    return free


def _try_columns(group: set[Buffer], uses: list[Use], aliasing: Aliasing) -> None:
    before = sum(map(cost_of, uses))
    for buffer in group:
        buffer.strides = by_columns(buffer)
    copies: dict[tuple[Buffer, Loop, Block], Buffer] = {}
    changed = [_reading_copies(use, aliasing, copies) for use in uses]
    after = (cost_of(use._replace(statement=new)) for new, use in zip(changed, uses, strict=True))
    if sum(after) > _WORTHWHILE * before:
        for buffer in group:
            buffer.strides = dense_strides(buffer.shape)
        return
    for new, use in zip(changed, uses, strict=True):
        vars(use.statement).update(vars(new))
    for (original, loop, block), copy in copies.items():
        fill_ahead(copy, original, loop, block)


def _reading_copies(
    use: Use, aliasing: Aliasing, copies: dict[tuple[Buffer, Loop, Block], Buffer]
) -> Kernel | Routine:
    """Return a statement that reads, for each invariant array of rows, a copy made of columns."""
    swaps = {}
    for buffer in filter(_is_thin, sorted(use.buffers, key=lambda buffer: buffer.serial)):
        if loops := loops_that_only_read(buffer, use, aliasing):
            loop, block = loops[0]
            swaps[buffer] = copies.setdefault((buffer, loop, block), column_copy(buffer, loop))
    return reading(use.statement, swaps)


def loops_that_only_read(
    buffer: Buffer, use: Use, aliasing: Aliasing
) -> tuple[tuple[Loop, Block], ...]:
    """Return the loops around a use, from the outermost ahead of which a buffer can be copied."""
    # Any other buffer may have no memory at all, on a path where the loop never reads it.
    if buffer in aliasing.allocated or buffer in aliasing.parameters:
        for level, (loop, _) in enumerate(use.loops):
            if buffer.depth < loop.counter.depth and buffer not in aliasing.clobbered_by(loop):
                return use.loops[level:]
    return ()


def column_copy(buffer: Buffer, loop: Loop) -> Buffer:
    """Return a buffer of the same shape, stored by columns, for the block that has a loop."""
    return Buffer(buffer.dtype, buffer.shape, by_columns(buffer), loop.counter.depth - 1)


def copying(target: Buffer, source: Buffer) -> Kernel:
    into, of = (each.whole().at(positions(source.shape)) for each in (target, source))
    return Kernel(source.shape, [Write(into, of)])


def fill_ahead(copy: Buffer, original: Buffer, loop: Loop, block: Block) -> None:
    place = block.statements.index(loop)
    block.statements[place:place] = [nodes.Allocate(copy), copying(copy, original)]


def reading(statement: Kernel | Routine, swaps: dict[Buffer, Buffer]) -> Kernel | Routine:
    """Return a copy of a statement that reads other buffers."""

    def swapped(element: Expr) -> Expr:
        return ex.element(swaps.get(element.data, element.data), element.args)

    if isinstance(statement, Routine):
        inputs = [replace(x, buffer=swaps.get(x.buffer, x.buffer)) for x in statement.inputs]
        return replace(statement, inputs=inputs)
    writes = [w._replace(value=ex.with_elements([w.value], swapped)[0]) for w in statement.writes]
    return replace(statement, writes=writes)


def _length(size: Expr | None) -> int:
    return _TYPICAL if size is None else size.known or min(size.interval[1], _TYPICAL)


def cost_of(use: Use) -> float:
    return _cost(use.statement) * math.prod(_length(loop.count) for loop, _ in use.loops)


def _cost(statement: Kernel | Routine) -> float:
    if isinstance(statement, Kernel):
        return math.prod(map(_length, statement.shape)) * cost_per_position(collapsed(statement))
    if statement.name != "matmul":
        return 0.0
    (left, right), (result,) = statement.inputs, statement.outputs
    if ex.ONE not in result.strides:  # The library then goes one element at a time.
        return 4.0 * math.prod(map(_length, (*left.shape, right.shape[1])))
    if result.strides[1] is not ex.ONE:
        left, right = right.transposed([1, 0]), left.transposed([1, 0])
    (m, k), n = map(_length, left.shape), _length(right.shape[1])
    lanes = jit.host().vector_bytes // result.dtype.itemsize
    if right.strides[1] is ex.ONE:
        return m * k * math.ceil(n / lanes)
    are_dots = left.strides[1] is ex.ONE and k >= _SHORTEST
    return m * n * k / lanes if are_dots else m * k * math.ceil(n / lanes) + k * n
