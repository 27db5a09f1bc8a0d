"""Loop skewing: runs a nest of two loops along its diagonals, if each cell needs its neighbours.

In a dynamic program or a Gauss-Seidel sweep neither loop can be vectorised, but the cells of one
diagonal are independent. Arrays that only machine code sees are given strides under which a
diagonal lies in one piece.

    for i in range(n):                          for d in range(n + m - 1):
        for j in range(m):              ->          kernel i in the rows that cross diagonal d:
            a[i+1, j+1] =                               j = d - i
                f(a[i, j+1], a[i+1, j])                 a[i+1, j+1] = f(a[i, j+1], a[i+1, j])

A cell that also read `a[i, j+2]` would need each row to lag two columns behind the one above: a
skew of two.
"""

from __future__ import annotations

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing, loads_of
from tapec.backends.native.loops.buffers import Buffer, View, dense_strides
from tapec.backends.native.loops.expressions import ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write
from tapec.backends.native.passes.iterations import (
    Irregular,
    Iteration,
    guards_memory,
    may_regroup,
    meetings,
)
from tapec.backends.native.passes.recurrences import Surroundings, carried_by, closed_form, summand

_SHORTEST, _STEEPEST = 12, 3
# What it costs a cell to wait for the last one, and to make a strided access.
_WAITING, _STRIDED = 6, 2


class Wavefronts:
    def __init__(self, program: Program, aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        sources = [
            source
            for statement in nodes.walk(program.body)
            for source in (*nodes.operands_of(statement), *nodes.exits_of(statement))
        ]
        viewed = {source.buffer for source in sources if isinstance(source, View)}
        #: The buffers whose strides nothing depends on.
        self._private = aliasing.allocated - viewed - set(aliasing.boxed)

    def of(self, outer: nodes.Loop, depth: int) -> list[Statement]:
        """Return the statements that replace a nest, or raise `Irregular` if it is best left."""
        inners = [each for each in outer.body.statements if isinstance(each, nodes.Loop)]
        inner = (
            max(inners, key=lambda loop: (ZERO if loop.count is None else loop.count).interval[1])
            if inners
            else outer
        )
        rows, columns = outer.count, inner.count
        if inner is outer or rows is None or columns is None or columns.depth > depth:
            raise Irregular
        if outer.stop is not None or inner.stop is not None:
            raise Irregular
        if min(rows.interval[1], columns.interval[1]) < _SHORTEST:
            raise Irregular
        around = Surroundings(depth)
        cell = Kernel((rows, columns), self._cell(outer, inner, around, rows, columns))
        skew = self._skew(cell, depth)

        accesses = [*loads_of(cell), *(write.target for write in cell.writes)]
        directions = {element: _direction(element) for element in accesses if element.axes == 3}
        skewed = {element.data for element, way in directions.items() if way} & self._private
        strided = sum(element.data not in skewed for element in directions)
        if strided * _STRIDED > costs.per_position(cell) + _WAITING:
            raise Irregular
        for buffer in skewed:
            _lay_diagonally(buffer, skew)

        count = ex.select((rows > 0) & (columns > 0), (rows - 1) * skew + columns, 0)
        diagonal = ex.variable(ex.INT, depth + 1, (0, LONGEST))
        first = ex.maximum((diagonal - columns + skew) // skew, 0)
        last = ex.minimum(diagonal // skew, rows - 1)
        row = first + ex.axis(0) if sum(directions.values()) >= 0 else last - ex.axis(0)
        length = ex.minimum(ex.maximum(last - first + 1, 0), ex.minimum(rows, columns))
        kernel = Kernel((length,), cell.writes_at([row, diagonal - row * skew]))
        loop = nodes.Loop([], diagonal, count, [], [], Block([kernel]), atomic=True)
        return [*around.before, loop, *around.after]

    def _cell(
        self, outer: nodes.Loop, inner: nodes.Loop, around: Surroundings, rows: Expr, columns: Expr
    ) -> list[Write]:
        """Return the writes of one cell, if the outer loop does no more than look up and add up."""
        place = outer.body.statements.index(inner)
        iteration = Iteration(
            self._aliasing, {outer.counter: ex.axis(0), inner.counter: ex.axis(1)}, inner
        )
        iteration.run(Block(outer.body.statements[:place]))
        lookups = ex.elements_in(iteration.values.values())
        if iteration.writes or iteration.guards:
            raise Irregular
        initial = iteration.evaluate(inner.initial)
        totals = carried_by(inner, iteration.run(inner.body))
        writes, guards = list(iteration.writes.values()), iteration.guards
        rest = Iteration(self._aliasing, iteration.values, outer)
        outermost = carried_by(
            outer, rest.run(Block(outer.body.statements[place + 1 :], outer.body.yields))
        )
        written = self._aliasing.origins_of(w.buffer for w in (*writes, *rest.writes.values()))
        if rest.guards or not written.isdisjoint(
            self._aliasing.origins_of(x.data for x in lookups)
        ):
            raise Irregular
        if guards and not self._aliasing.visible.isdisjoint(written):
            raise Irregular
        if any(guards_memory(guard.check) for guard in guards):
            raise Irregular
        writes += around.deferred(guards, ex.axis(0) * columns + ex.axis(1))

        used = [*Kernel((), writes).exprs, *(guard.condition for guard in guards)]
        sums = {write.value: write for write in rest.writes.values() if write.combine == "add"}
        threaded = {each.following: each for each in outermost}
        if len(sums) < len(rest.writes) or len(threaded) < len(outermost):
            raise Irregular
        ordered = []
        for total, start in zip(totals, initial, strict=True):
            added = summand(total, [*used, *(x.following for x in totals if x is not total)])
            settled = closed_form(total._replace(initial=start), rows * columns, around.depth)
            if (through := threaded.pop(total.result, None)) and start is through.variable:
                if added is not None and may_regroup(inner, total.variable):
                    writes.append(around.reduction(through.result, through.initial, *added))
                    continue
                if added is not None:
                    ordered.append(total._replace(initial=through.initial, result=through.result))
                    continue
                if settled is not None:
                    around.after.append(
                        nodes.Let(
                            through.result, ex.replaced([settled], {start: through.initial})[0]
                        )
                    )
                    continue
            elif not through and added and start.known == 0 and total.result in sums:
                term, way = added
                if way == "add":
                    writes.append(sums.pop(total.result)._replace(value=term))
                    continue
            raise Irregular
        if ordered:
            writes += around.replayed(ordered, (rows, columns))
        exprs = Kernel((), writes).exprs
        if sums or threaded or any(expr.depth > around.depth for expr in exprs):
            raise Irregular
        return writes

    def _skew(self, cell: Kernel, depth: int) -> int:
        """Return how many columns each row must lag behind the one before it."""
        skew, recurs = 1, False
        for _, other, (down, across) in meetings(
            self._aliasing, cell.writes, loads_of(cell), 2, depth
        ):
            if down is None or across is None:
                raise Irregular
            recurs |= down == 0 and (across != 0 if isinstance(other, Write) else across > 0)
            down, across = max((down, across), (-down, -across))
            if down:
                skew = max(skew, -across // down + 1)
        if not recurs or skew > _STEEPEST:  # Otherwise the inner loop is a kernel as it stands.
            raise Irregular
        return skew


def _direction(element: Expr) -> int:
    """Return 1 or -1 if the last two indices follow the two loops forwards or backwards, else 0."""
    if len(element.args) < 2 or [index.axes for index in element.args[-2:]] != [1, 2]:
        return 0
    down, across = (ex.slope(index, k) for k, index in enumerate(element.args[-2:]))
    return down.data if down is not None and down is across and down.known in (1, -1) else 0


def _lay_diagonally(buffer: Buffer, skew: int) -> None:
    *outer, rows, columns = buffer.shape
    width = ex.maximum(ex.minimum(rows, columns), 1)
    buffer.room = (*outer, (rows * skew + columns) * width + rows)
    buffer.strides = (*dense_strides(buffer.room)[:-1], width * skew + 1, width)
