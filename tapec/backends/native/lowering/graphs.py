"""The kernels that record a dependence graph."""

from __future__ import annotations

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Shape, View, dense_strides, positions
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.broadcasting import common_shape, element_in
from tapec.backends.native.lowering.builder import Builder, lowers
from tapec.backends.native.lowering.operands import array, number, shape_from, shape_of
from tapec_runtime import dependence_graph


def _numbered(b: Builder, graph: View, counter: Expr, shape: Shape) -> tuple[Expr, Expr]:
    """Advance one of a graph's counters. Returns each position's number, and the new count."""
    cell = graph.at([ZERO, counter])
    first = b.let(ex.cast(cell, INT), (0, 1 << 31))
    b.write((), cell, count := first + ex.product(shape))
    steps = zip(positions(shape), dense_strides(shape), strict=True)
    return sum((position * stride for position, stride in steps), first), count


@lowers(dependence_graph.connect)
def _connect(b: Builder, graph: Value, nodes: Value, sources: Value) -> None:
    graph, ends = array(b, graph), [number(b, nodes), number(b, sources)]
    shape = common_shape(b, *map(shape_of, ends))
    row, count = _numbered(b, graph, ZERO, shape)
    b.check(count <= graph.shape[0], BufferError, dependence_graph.FULL)
    for column, end in zip((ZERO, ONE), ends, strict=True):
        b.write(shape, graph.at([row, column]), element_in(end, shape))


@lowers(dependence_graph.new_nodes)
def _new_nodes(b: Builder, graph: Value, shape: Value, *sources: Value) -> Value:
    sizes = shape_from(b, shape)
    nodes = b.result(sizes, ex.cast(_numbered(b, array(b, graph), ONE, sizes)[0], FLOAT))
    for each in sources:
        _connect(b, graph, nodes, each)
    return nodes
