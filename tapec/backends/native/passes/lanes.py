"""Outer-loop vectorisation: runs an inner loop for several passes of the outer one, in lanes.

The inner loop may end at a different time for each pass, as a search does. If it only computes
numbers, it runs ahead of the outer loop, a tile of passes at a time, and its results go in arrays.

    for i in range(n):                 for each tile:
        x = a[i]                           kernel lane: x[lane] = a[i]; runs[lane] = x[lane] > 1
        while x > 1:            ->         while any(runs):
            x = f(x)                           kernel lane: x[lane] = f(x[lane]) if runs[lane] ...
        out[i] = x                         kernel lane: t[i] = x[lane]
                                       for i in range(n): out[i] = t[i]

A check that fails stops its lane, which keeps the check's number for the outer loop to raise.
While the tile's statements are being made, axis 0 is the outer pass and axis 1 is the lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tapec.backends.native.loading import jit
from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, loads_of
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import BOOL, FALSE, INT, ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Statement, Write
from tapec.backends.native.passes.independence import is_total
from tapec.backends.native.passes.iterations import Guard, Irregular, Iteration, guards_memory
from tapec.backends.native.passes.recurrences import Surroundings, border

#: The vectors in a tile. One hides the other's latency, and more would wait for more stragglers.
_VECTORS = 2
_LANE = ex.axis(1)


class Hoisted(NamedTuple):
    statements: list[Statement]
    #: What they compute from outside, in the terms of a pass, and how many guards precede them.
    inputs: list[Expr]
    guards: int


class Hoisting(Iteration):
    """Follows a pass of a loop that is `depth` deep, and takes out the loops in it."""

    def __init__(
        self, aliasing: Aliasing, values: dict[Expr, Expr], loop: nodes.Loop, depth: int
    ) -> None:
        super().__init__(aliasing, values, loop)
        self._depth = depth
        self.hoisted: list[Hoisted] = []

    def inner_loop(self, loop: nodes.Loop) -> None:
        count, depth, aliasing = self._loop.count, self._depth, self._aliasing
        assert count is not None
        reads, writes = aliasing.effects(loop)
        if writes or reads & aliasing.clobbered_by(self._loop) or _only_adds_up(loop):
            raise Irregular
        tile = _Tile(aliasing, dict(self.values), loop, depth + 1)
        tile.enter(self._condition & ex.all_of(guard.condition for guard in self.guards))
        numbers = [each for each in loop.results if isinstance(each, Expr)]
        around, found = Surroundings(depth), [*tile.evaluate(numbers), tile.fault]
        *results, fault = places = [around.array(each.dtype, (count,)) for each in found]
        tiles = tile.for_each(count, [*map(Write, places, found)][: None if tile.checks else -1])
        self.hoisted.append(Hoisted([*around.before, tiles], tile.inputs, len(self.guards)))
        self.bind(loop.results, results)
        self.guards += [Guard(fault.differs(k), check, ()) for check, k in tile.checks.items()]


def _only_adds_up(loop: nodes.Loop) -> bool:
    """Such a loop's own passes can share vectors, however few the outer loop has."""
    inner = any(isinstance(each, nodes.Loop) for each in nodes.walk(loop.body))
    is_counted = loop.stop is None and loop.count is not None
    return is_counted and not inner and all(is_total(loop, k) for k in range(len(loop.carried)))


class _Tile(Iteration):
    """Makes the statements that run a loop for one tile."""

    def __init__(
        self, aliasing: Aliasing, values: dict[Expr, Expr], loop: nodes.Loop, depth: int
    ) -> None:
        super().__init__(aliasing, values, loop)
        self._width = ex.constant(_VECTORS * jit.host().vector_bytes // 8)
        self._block, self._depth, self._first = Block(), depth, next(ex.serials)
        #: The number of each check, and that of the first to have failed in a lane, or zero.
        self.checks: dict[nodes.Check, int] = {}
        self.fault = ZERO
        self.inputs: list[Expr] = []

    def enter(self, condition: Expr) -> None:
        self._condition = condition
        self.inner_loop(self._loop)

    def step(self, statement: Statement) -> None:
        if not isinstance(statement, nodes.Check):
            return super().step(statement)
        if guards_memory(statement):
            raise Irregular
        number = self.checks.setdefault(statement, len(self.checks) + 1)
        fails = self._is_running() & ~self.evaluate([statement.condition])[0]
        self.fault = ex.select(fails, number, self.fault)
        return None

    def _is_running(self) -> Expr:
        return self._condition & self.fault.equals(0)

    def inner_loop(self, loop: nodes.Loop) -> None:
        first, outer, condition = next(ex.serials), self._block, self._condition
        (count,) = self.evaluate([ex.constant(LONGEST) if loop.count is None else loop.count])
        has_checks = any(isinstance(each, nodes.Check) for each in nodes.walk(loop.body))
        initial = [self._is_running() & (count > 0), *self.evaluate(loop.initial)]
        initial += [self.fault] * has_checks
        runs, *state = places = [self._array(each) for each in initial]
        counter = ex.variable(INT, self._depth + 2, (0, max(count.interval[1], 0)))

        before, self._block, self._depth = self.fault, Block(), self._depth + 2
        self.bind([loop.counter, *loop.carried], [counter, *state[: len(loop.carried)]])
        self.fault = state[-1] if has_checks else ZERO
        following = [*self.run(loop.body, runs), *[self.fault] * has_checks]
        self._condition = runs
        goes_on = (
            self._is_running() & ~self.evaluate([FALSE if loop.stop is None else loop.stop])[0]
        )
        goes_on &= TRUE if loop.count is None else counter + 1 < count
        following = [ex.select(runs, new, old) for new, old in zip(following, state, strict=True)]
        stop = ~self._any([*map(Write, places, [goes_on, *following])])

        body, self._block, self._depth = self._block, outer, self._depth - 2
        starts = self._any([*map(Write, places, initial), *self._staged(body, first)])
        repeat = nodes.Loop([], counter, None, [], [], body, stop)
        outer.statements.append(nodes.If([], starts, Block([repeat]), Block()))
        self.bind(loop.results, state[: len(loop.results)])
        self._condition, self.fault = condition, state[-1] if has_checks else before

    def _array(self, like: Expr) -> Expr:
        buffer = Buffer(like.dtype, (self._width,), (ONE,), self._depth)
        self._block.statements.append(nodes.Allocate(buffer))
        return ex.element(buffer, [_LANE])

    def _any(self, writes: list[Write]) -> Expr:
        """Make the writes in each lane, and return whether the first was true in any."""
        around, found = Surroundings(self._depth), ex.variable(BOOL, self._depth)
        total = around.reduction(found, FALSE, writes[0].value, "add")
        kernel = Kernel((self._width,), [*writes, total])
        self._block.statements += [*around.before, kernel, *around.after]
        return found

    def _staged(self, body: Block, first: int) -> list[Write]:
        """Return writes that compute ahead what differs between lanes but not between passes."""
        kernels = _kernels(body)
        found = [each for each in _older(kernels, first) if each.axes and each is not _LANE]
        places = {each: self._array(each) for each in found if each.args != (_LANE,)}
        for kernel in kernels:
            values = ex.replaced([write.value for write in kernel.writes], places)
            kernel.writes = [
                w._replace(value=x) for w, x in zip(kernel.writes, values, strict=True)
            ]
            if not _suits_vectors(kernel):
                raise Irregular
        return [Write(place, value) for value, place in places.items()]

    def for_each(self, count: Expr, results: list[Write]) -> nodes.Loop:
        """Return the loop over the tiles. The last one's spare lanes repeat the last pass."""
        kernels, tiles = _kernels(self._block), (count + self._width - 1) // self._width
        self.inputs = [each for each in _older(kernels, self._first) if each is not _LANE]
        tile, lane = ex.variable(INT, self._depth, (0, tiles.interval[1])), ex.axis(0)
        start = tile * self._width
        for kernel in kernels:
            kernel.writes = kernel.writes_at([ex.minimum(start + lane, count - 1), lane])
        last = Kernel((ex.minimum(count - start, self._width),), results)
        last.writes = last.writes_at([start + lane, lane])
        return nodes.Loop([], tile, tiles, [], [], Block([*self._block.statements, last]))


def _kernels(block: Block) -> list[Kernel]:
    return [each for each in nodes.walk(block) if isinstance(each, Kernel) and each.shape]


def _older(kernels: Sequence[Kernel], first: int) -> list[Expr]:
    """List the largest parts of the kernels' values that use no name from serial `first` on."""
    values = [write.value for kernel in kernels for write in kernel.writes]
    newer: set[Expr] = set()
    for expr in ex.walk(values):
        name = expr.data if expr.op == "element" else expr if expr.op == "variable" else None
        if (name is not None and name.serial >= first) or not newer.isdisjoint(expr.args):
            newer.add(expr)
    return border(values, lambda expr: expr not in newer)


def _suits_vectors(kernel: Kernel) -> bool:
    """A lane that has stopped may have any index. Vectors cannot divide integers."""
    if any(load.axes and load.args != (_LANE,) for load in loads_of(kernel)):
        return False
    return not any(
        expr.op == "fmod" or (expr.op in ("floor_divide", "remainder") and not expr.args[1].known)
        for expr in ex.walk(kernel.exprs, lambda expr: expr.axes)
    )
