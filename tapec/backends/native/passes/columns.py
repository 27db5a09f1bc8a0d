"""Stores a matrix by columns if loops go down its columns, as a textbook's factorisations do.

A matrix that Python will get is computed by columns and copied at the end. One that a loop only
reads is copied ahead of the loop.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tapec.backends.native.codegen.schedule import step_of
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer, View, dense_strides, is_tiny
from tapec.backends.native.loops.nodes import Block, Kernel, Loop, Program, Value
from tapec.backends.native.passes.layout import (
    Use,
    by_columns,
    column_copy,
    copying,
    cost_of,
    fill_ahead,
    loops_that_only_read,
    reading,
    uses_in,
)

_WORTHWHILE = 0.8


def store_by_columns(program: Program) -> None:
    uses = list(uses_in(program.body, ()))
    walked = {buffer: None for use in uses if use.loops for buffer in _walked_down(use)}
    aliasing = Aliasing(program) if walked else None
    for buffer in walked:
        assert aliasing
        own = [use for use in uses if buffer in use.buffers]
        if _is_free(buffer, program, aliasing):
            _turn(buffer, own, program)
        else:
            _copy_ahead(buffer, own, aliasing)


def _walked_down(use: Use) -> list[Buffer]:
    """List the matrices of which a kernel takes a column."""
    if not isinstance(kernel := use.statement, Kernel):
        return []
    return [
        each.data
        for each in ex.elements_in(kernel.exprs)
        if len(each.args) == 2 and each.args[0].axes and not each.args[1].axes
        if each.data.strides == dense_strides(each.data.shape) and not is_tiny(each.data.shape)
        if any(step_of(each, k) not in (0, 1) for k in range(len(kernel.shape)))
    ]


def _is_free(buffer: Buffer, program: Program, aliasing: Aliasing) -> bool:
    """Tell whether nothing relies on a buffer's strides, but perhaps one whole result."""
    if buffer not in aliasing.allocated or aliasing.sharers(buffer) != {buffer}:
        return False
    others = (x for x in nodes.walk(program.body) if isinstance(x, nodes.Routine | nodes.Callback))
    views = (
        view
        for each in others
        if getattr(each, "name", "") != "matmul"
        for view in nodes.operands_of(each)
    )
    if buffer in aliasing.visible or any(isinstance(x, View) and x.buffer is buffer for x in views):
        return False
    times = Counter(aliasing.boxed)[buffer]
    return not times or (times == 1 and buffer.whole() in _leaves(program.results))


def _leaves(value: Value) -> list[Value]:
    return (
        [x for each in value for x in _leaves(each)] if isinstance(value, tuple | list) else [value]
    )


def _with_result(value: Value, old: View, new: View) -> Value:
    if isinstance(value, tuple | list):
        return type(value)(_with_result(each, old, new) for each in value)
    return new if value == old else value


def _turn(buffer: Buffer, uses: list[Use], program: Program) -> None:
    before, rows = sum(map(cost_of, uses)), replace(buffer, serial=next(ex.serials))
    buffer.strides = by_columns(buffer)
    last = [copying(rows, buffer)] * (buffer in nodes.buffers_in(program.results))
    if sum(map(cost_of, [*uses, *(Use(each, (), set()) for each in last)])) > _WORTHWHILE * before:
        buffer.strides = rows.strides
    elif last:
        program.body.statements += [nodes.Allocate(rows), *last]
        program.results = [_with_result(x, buffer.whole(), rows.whole()) for x in program.results]


def _copy_ahead(buffer: Buffer, uses: list[Use], aliasing: Aliasing) -> None:
    within: dict[tuple[Loop, Block], list[Use]] = {}
    for use in uses:
        if loops := loops_that_only_read(buffer, use, aliasing):
            within.setdefault(loops[0], []).append(use._replace(loops=loops))
    for (loop, block), found in within.items():
        copy = column_copy(buffer, loop)
        new = [use._replace(statement=reading(use.statement, {buffer: copy})) for use in found]
        # Only a count that is known shows that the loop reads more than the copy does.
        is_repaid = ex.product(buffer.shape).known is not None or loop.count in buffer.shape
        after = sum(map(cost_of, [*new, Use(copying(copy, buffer), (), set())]))
        if is_repaid and after <= _WORTHWHILE * sum(map(cost_of, found)):
            for changed, use in zip(new, found, strict=True):
                vars(use.statement).update(vars(changed.statement))
            fill_ahead(copy, buffer, loop, block)
