"""Operand packing: gives a kernel dense copies of the small arrays that it goes over many times.

In `kernel i, j: near[j, 0] += f(x[i, 0] - x[j, 0])`, a vector along `j` would gather from `x` and
scatter to `near`, for every `i`. So that column of `x` is copied first, and the terms are added up
in a dense array, which is added to `near` afterwards.
"""

from __future__ import annotations

from tapec.backends.native.codegen.schedule import (
    collapsed,
    cost_per_position,
    keeps_order,
    step_of,
)
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, loads_of
from tapec.backends.native.loops.buffers import Buffer, dense_strides
from tapec.backends.native.loops.expressions import ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

_FEWEST_POSITIONS, _FEWEST_USES, _WORTHWHILE = 1024, 8, 0.85


def pack_operands(program: Program) -> None:
    if any(map(_is_large_nest, nodes.walk(program.body))):
        _rewrite(program.body, 0, Aliasing(program))


def _is_large_nest(statement: Statement) -> bool:
    if not isinstance(statement, Kernel) or sum(size is not ONE for size in statement.shape) < 2:
        return False
    return ex.product(statement.shape).interval[1] >= _FEWEST_POSITIONS


def _rewrite(block: Block, depth: int, aliasing: Aliasing) -> None:
    statements, block.statements = block.statements, []
    for each in statements:
        for inner in nodes.blocks_of(each):
            _rewrite(inner, depth + 1, aliasing)
        if isinstance(each, Kernel) and _is_large_nest(each) and not keeps_order(each):
            block.statements += _best(each, depth, aliasing)
        else:
            block.statements.append(each)


def _best(kernel: Kernel, depth: int, aliasing: Aliasing) -> list[Statement]:
    """Return the kernel as it is, or packed for vectors along one of its axes."""
    loads = loads_of(kernel)
    written = aliasing.aliases(write.buffer for write in kernel.writes)
    # What is read or plainly written must not have its additions put off.
    fixed = aliasing.aliases(
        [*(x.data for x in loads), *(w.buffer for w in kernel.writes if not w.combine)]
    )
    movable = [load for load in loads if written.isdisjoint(x.data for x in ex.elements_in([load]))]
    movable += [
        write.target
        for write in kernel.writes
        if write.buffer not in fixed and not any(index.loads for index in write.target.args)
        if all(w.combine == write.combine for w in kernel.writes if w.buffer is write.buffer)
    ]
    reused = [each for each in dict.fromkeys(movable) if _uses(kernel, each) >= _FEWEST_USES]
    best: list[Statement] = [kernel]
    least = None
    for number in range(len(kernel.shape)):
        if scattered := [each for each in reused if step_of(each, number) not in (0, 1)]:
            least = least or _WORTHWHILE * cost_per_position(collapsed(kernel))
            before, packed, after = _packed(kernel, scattered, number, depth)
            if (cost := cost_per_position(collapsed(packed))) < least:
                best, least = [*before, packed, *after], cost
    return best


def _uses(kernel: Kernel, element: Expr) -> int:
    lacking = (size for k, size in enumerate(kernel.shape) if not element.axes >> k & 1)
    return ex.product(lacking).interval[1]


def _packed(
    kernel: Kernel, elements: list[Expr], fastest: int, depth: int
) -> tuple[list[Statement], Kernel, list[Statement]]:
    before: list[Statement] = []
    after: list[Statement] = []
    copies: dict[Expr, Expr] = {}
    combines = {write.target: write.combine for write in kernel.writes}
    # Where the kernel has no position at all, its elements need not exist.
    is_filled = ex.all_of(size > 0 for size in kernel.shape)
    order = [*(k for k in range(len(kernel.shape)) if k != fastest), fastest]
    for element in elements:
        has = [bool(element.axes >> k & 1) for k in range(len(kernel.shape))]
        sizes = [size if is_own else ONE for size, is_own in zip(kernel.shape, has, strict=True)]
        buffer = Buffer(element.dtype, (*sizes,), dense_strides((*sizes,), order), depth)
        copy = ex.element(buffer, [ex.axis(k) if is_own else ZERO for k, is_own in enumerate(has)])
        sizes[fastest] = ex.select(is_filled, sizes[fastest], 0)
        combine, copies[element] = combines.get(element), copy
        start = ex.identity_of(combine, element.dtype) if combine else element
        before += [nodes.Allocate(buffer), Kernel((*sizes,), [Write(copy, start)])]
        after += [Kernel((*sizes,), [Write(element, copy, combine)])] if combine else []
    new = iter(ex.replaced(kernel.exprs, copies))
    writes = [Write(next(new), next(new), write.combine) for write in kernel.writes]
    return before, Kernel(kernel.shape, writes), after
