"""Outer-loop vectorisation: runs a tile of independent passes in step, one in each vector lane.

    for i in range(n):                      for each tile:
        u = a[i]                                kernel lane: u[lane] = a[first + lane]
        for t in range(m):          ->          for t in range(m):
            u = f(u)                                kernel lane: u[lane] = f(u[lane])
        out[i] = u                              kernel lane: out[first + lane] = u[lane]

Each number that differs between passes becomes an array, and each array of a pass gets one more
axis. Inner loops must be as long in every pass; `lanes` has the searches that are not. The passes
that fill no tile are left to the loop itself. This pays where an inner loop is a recurrence, or
where a pass goes down a column.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from tapec.backends.native.codegen.schedule import collapsed, cost_per_position
from tapec.backends.native.codegen.work import brief_work
from tapec.backends.native.loading import jit
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.expressions import FLOAT, INT, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Loop, Program, Statement
from tapec.backends.native.passes.independence import accumulators_of
from tapec.backends.native.passes.iterations import Irregular
from tapec.backends.native.passes.tile_passes import TileOfPasses

# The vectors in a tile, so that one hides the other's latency.
_VECTORS = 2
_LEAST_WORK, _MOST_STATEMENTS, _WORTHWHILE = 20_000, 600, 0.7
# The most bytes that the arrays of one pass may take, since a tile has them many times over.
_MOST_BYTES = 1 << 19
# What is assumed of a count that is not a constant.
_TYPICAL = 64
# What a scalar operation costs where it waits for the last, and where a later pass vectorises it.
_IN_RECURRENCE, _IN_VECTORS = 2.0, 0.3


def widen_loops(program: Program) -> None:
    if any(map(_is_candidate, nodes.walk(program.body))):
        _rewrite(program.body, 0, Aliasing(program))


def _width() -> int:
    return _VECTORS * jit.host().vector_bytes // 8


def _is_candidate(loop: Statement) -> bool:
    if not isinstance(loop, Loop) or loop.count is None or loop.count.interval[1] < _width():
        return False
    inside = list(nodes.walk(loop.body))
    is_nest = any(isinstance(x, Loop) or (isinstance(x, Kernel) and x.shape) for x in inside)
    is_long = (brief_work(loop) or _LEAST_WORK) >= _LEAST_WORK
    return is_nest and is_long and len(inside) <= _MOST_STATEMENTS


def _rewrite(block: Block, depth: int, aliasing: Aliasing) -> None:
    statements, block.statements = block.statements, []
    for each in statements:
        if isinstance(each, Loop) and _is_candidate(each):
            with suppress(Irregular):
                block.statements += _widened(each, depth, aliasing)
                continue
        for inner in nodes.blocks_of(each):
            _rewrite(inner, depth + 1, aliasing)
        block.statements.append(each)


def _widened(loop: Loop, depth: int, aliasing: Aliasing) -> list[Statement]:
    accumulators, width, count = accumulators_of(loop, aliasing), _width(), loop.count
    if accumulators is None or count is None or not _may_gain(loop, aliasing):
        raise Irregular
    tiles = ex.select(_bytes_of(loop, depth) <= _MOST_BYTES, count // width, 0)
    if tiles is ex.ZERO:
        raise Irregular
    wide = TileOfPasses(loop, tiles, width, accumulators, aliasing).loop()
    if _cost(wide.body, 1.0, None) / width > _WORTHWHILE * _cost(loop.body, 1.0, aliasing):
        raise Irregular
    left = ex.maximum(count - tiles * width, 0)
    if left is ex.ZERO:
        return [replace(wide, results=loop.results)]
    most = left.interval[1] if tiles.op == "select" else min(left.interval[1], width - 1)
    left, counter = ex.minimum(left, most), ex.variable(INT, depth + 1, (0, most - 1))
    statements = [nodes.Let(loop.counter, tiles * width + counter), *loop.body.statements]
    body = Block(statements, loop.body.yields)
    totals: list[nodes.Source] = [each for each in wide.results if isinstance(each, Expr)]
    return [wide, replace(loop, counter=counter, count=left, initial=totals, body=body)]


def _may_gain(loop: Loop, aliasing: Aliasing) -> bool:
    """Tell whether a pass has a recurrence, or a kernel that does not fill its vectors."""
    for each in nodes.walk(loop.body):
        if isinstance(each, Loop) and accumulators_of(each, aliasing) is None:
            return True
        is_kernel = isinstance(each, Kernel) and each.shape
        if is_kernel and 2 * _cost_at(each) > costs.per_position(each):  # type: ignore[arg-type]
            return True
    return False


def _bytes_of(loop: Loop, depth: int) -> Expr:
    """Return how much memory a pass allocates, which must be known ahead of the loop."""
    total = ex.constant(0, FLOAT)
    for each in (x.buffer for x in nodes.walk(loop.body) if isinstance(x, nodes.Allocate)):
        sizes = (n if n.depth <= depth else ex.constant(n.interval[1]) for n in each.shape)
        start = ex.constant(each.dtype.itemsize, FLOAT)
        total += math.prod((ex.cast(size, FLOAT) for size in sizes), start=start)
    return total


def _cost(block: Block, scalar: float, aliasing: Aliasing | None) -> float:
    """Estimate a block's time. Without `aliasing`, its loops will stay as they are."""
    total = 0.0
    for each in block.statements:
        match each:
            case Kernel(shape) if shape:
                total += math.prod(map(_length, shape)) * _cost_at(each)
            case Kernel() | nodes.Let():
                exprs = each.exprs if isinstance(each, Kernel) else [each.value]
                total += scalar * sum(costs.cost_of(x) + x.loads for x in exprs)
            case Loop():
                is_free = aliasing and accumulators_of(each, aliasing) is not None
                inner = 1.0 if not aliasing else _IN_VECTORS if is_free else _IN_RECURRENCE
                total += _length(each.count) * _cost(each.body, inner, aliasing)
            case nodes.If():
                total += max(_cost(arm, scalar, aliasing) for arm in nodes.blocks_of(each))
    return total


def _cost_at(kernel: Kernel) -> float:
    return cost_per_position(collapsed(kernel))


def _length(size: Expr | None) -> int:
    return _TYPICAL if size is None else size.known or min(size.interval[1], _TYPICAL)
