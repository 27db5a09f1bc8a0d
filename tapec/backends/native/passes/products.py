"""Folds a matrix product into the one kernel that reads it.

A product that is only added to an array is accumulated there by the library. One that is only
summed along an axis is not computed at all: the factor is summed instead, which leaves a product
with a vector. Both come from the adjoints of parameters that a loop or a broadcast shares.
"""

from __future__ import annotations

from collections import defaultdict

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, buffers_of, is_one_to_one
from tapec.backends.native.loops.buffers import Buffer, View
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Routine, Statement, Write


def fold_products(program: Program) -> None:
    statements = list(nodes.walk(program.body))
    if not any(map(_is_product, statements)):
        return
    aliasing, users = Aliasing(program), defaultdict[Buffer, list[Statement]](list)
    for statement in statements:
        for buffer in buffers_of([*nodes.operands_of(statement), *nodes.exits_of(statement)]):
            users[buffer].append(statement)
    for block in nodes.all_blocks(program.body):
        for product in [
            each for each in block.statements if isinstance(each, Routine) and _is_product(each)
        ]:
            result = product.outputs[0].buffer
            is_temporary = result in aliasing.allocated and result not in aliasing.boxed
            match users[result]:
                case [first, Kernel(_, [Write(combine="add")]) as reader] if first is product:
                    if (
                        is_temporary
                        and product.outputs[0] == result.whole()
                        and reader in block.statements
                    ):
                        _fold(block, product, reader, aliasing)


def _is_product(statement: Statement) -> bool:
    return isinstance(statement, Routine) and statement.name == "matmul" and not statement.options


def _fold(block: Block, product: Routine, reader: Kernel, aliasing: Aliasing) -> None:
    (left, right), (result,), ((target, value, _),) = product.inputs, product.outputs, reader.writes
    element = value.args[0] if value.op == "negative" else value
    if len(reader.shape) == 2 and element is result.at(ex.axes(2)[::-1]):
        left, right, result = (view.transposed([1, 0]) for view in (right, left, result))
    if reader.shape != result.shape or element is not result.at(ex.axes(2)):
        return
    if any(index.loads for index in target.args) or ONE in result.shape:
        return
    start, end = block.statements.index(product), block.statements.index(reader)
    if target.axes in (0b01, 0b10):
        if target.axes == 0b01:
            left, right = right.transposed([1, 0]), left.transposed([1, 0])
        steps, totals = _column_sums(left, right, result.buffer.depth)
        (place,) = ex.at_position([target], [ex.axis(0)] * 2)
        total = totals.at(ex.axes(1))
        block.statements[end] = Kernel(
            totals.shape, [Write(place, total if value is element else -total, "add")]
        )
        block.statements[start : start + 1] = steps
        return
    is_linear = all(ex.slope(index, k) is not None for index in target.args for k in range(2))
    if value is element and is_linear and is_one_to_one(target, reader.shape):
        into = View(target.data, reader.shape, target.args)
        changed = aliasing.clobbered_by(
            nodes.If([], ex.TRUE, Block(block.statements[start + 1 : end + 1]), Block())
        )
        if ONE in into.strides and changed.isdisjoint([left.buffer, right.buffer]):
            block.statements[end] = Routine("matmul", [left, right], [into], {"accumulate": True})
            del block.statements[start]


def _column_sums(left: View, right: View, depth: int) -> tuple[list[Statement], View]:
    """Return statements that compute `left.sum(axis=0) @ right`, and where they leave it."""
    steps: list[Statement] = []
    i, j = ex.axes(2)

    def summed(shape: tuple[Expr, ...], term: Expr) -> View:
        totals = Buffer(term.dtype, shape[1:], (ONE,), depth).whole()
        steps.append(nodes.Allocate(totals.buffer))
        steps.append(Kernel(totals.shape, [Write(totals.at([i]), ex.constant(0, term.dtype))]))
        steps.append(Kernel(shape, [Write(totals.at([j]), term, "add")]))
        return totals

    row = summed(left.shape, left.at([i, j]))
    # With no rows there are no terms, not even those in which a zero would meet an infinity.
    term = ex.select(left.shape[0] > 0, row.at([i]) * right.at([i, j]), 0)
    return steps, summed(right.shape, term)
