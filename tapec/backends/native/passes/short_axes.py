"""Writes out an axis of two to four positions, such as that of a point's coordinates.

    kernel i, j, k < 3: r[i, j] += d(i, j, k)    ->    kernel i, j: r[i, j] += d(i, j, 0) + ...

The kernel then has the shape of its neighbours, and can fuse with them. One that fills a whole
array is left alone, since its stores would no longer be side by side.
"""

from __future__ import annotations

import functools

from tapec.backends.native.codegen.schedule import keeps_order
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import ONE
from tapec.backends.native.loops.nodes import Kernel, Program, Statement, Write

_LONGEST, _MOST_COST, _FEWEST_POSITIONS = 4, 160, 32


def unroll_short_axes(program: Program) -> None:
    for block in nodes.all_blocks(program.body):
        block.statements = [new for old in block.statements for new in _unrolled(old)]


def _unrolled(kernel: Statement) -> list[Statement]:
    if not isinstance(kernel, Kernel) or len(kernel.writes) > 1 or keeps_order(kernel):
        return [kernel]
    (write,), shape = kernel.writes, kernel.shape
    every_axis = sum(1 << k for k, size in enumerate(shape) if size is not ONE)
    for number in reversed(range(len(shape))):
        length, rest = shape[number].known or 0, (*shape[:number], ONE, *shape[number + 1 :])
        if not 2 <= length <= _LONGEST or write.target.axes == every_axis:
            continue
        is_costly = length * costs.per_position(kernel) > _MOST_COST
        if is_costly or ex.product(rest).interval[1] < _FEWEST_POSITIONS:
            continue
        writes = [_at(kernel, number, step) for step in range(length)]
        if not write.target.axes >> number & 1:
            assert write.combine
            values = (each.value for each in writes)
            total = functools.reduce(functools.partial(ex.apply, write.combine), values)
            writes = [write._replace(value=total)]
        return [Kernel(rest, [each]) for each in writes]
    return [kernel]


def _at(kernel: Kernel, number: int, step: int) -> Write:
    axes = enumerate(ex.axes(len(kernel.shape)))
    return kernel.writes_at([ex.constant(step) if k == number else axis for k, axis in axes])[0]
