"""Alias analysis for buffers: which may share memory, and which each statement reads and writes.

A buffer's origins are the allocations, parameters and callbacks' results whose memory it may have.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.buffers import Buffer, View
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Program, Source, Statement, Target


class Effects(NamedTuple):
    reads: set[Buffer]
    writes: set[Buffer]


def flows(program: Program) -> Iterator[tuple[Target, Source]]:
    """Pair the target of every slot with each source that can fill it."""
    pushes = {}
    for statement in nodes.walk(program.body):
        match statement:
            case nodes.Alias():
                yield statement.buffer, statement.source
            case nodes.If():
                for arm in (statement.then, statement.orelse):
                    yield from zip(statement.results, arm.yields, strict=True)
            case nodes.Loop(count=count):
                for targets in (statement.carried, statement.results):
                    yield from zip(targets, statement.body.yields, strict=True)
                yield from zip(statement.carried, statement.initial, strict=True)
                if count is not None and count.interval[0] < 1:
                    yield from zip(statement.results, statement.initial, strict=True)
            case nodes.Push():
                pushes[statement.stack] = statement
            case nodes.Pop() if statement.stack in pushes:
                yield from zip(statement.results, pushes[statement.stack].values, strict=True)


def buffers_of(sources: Iterable[Source]) -> set[Buffer]:
    """Return the buffers that the sources view or load from."""
    exprs, found = [], set()
    for source in sources:
        if isinstance(source, View):
            found.add(source.buffer)
        elif source is not None:
            exprs.append(source)
    return found | {element.data for element in ex.elements_in(exprs)}


def loads_of(kernel: nodes.Kernel) -> list[Expr]:
    """List the elements that a kernel reads, leaving out the targets that it combines into."""
    return ex.elements_in(
        expr for write in kernel.writes for expr in (write.value, *write.target.args)
    )


def ways_of_use(block: nodes.Block) -> dict[Buffer, set[str | None]]:
    """Return how a block combines into each buffer that it touches. None is any other use."""
    ways: dict[Buffer, set[str | None]] = {}
    for statement in nodes.walk(block):
        others = [*nodes.operands_of(statement), *nodes.exits_of(statement)]
        uses: list[tuple[Buffer, str | None]] = []
        if isinstance(statement, nodes.Kernel):
            uses, others = [(x.buffer, x.combine) for x in statement.writes], [*loads_of(statement)]
        elif isinstance(statement, nodes.Routine) and statement.options.get("accumulate"):
            uses, others = [(statement.outputs[0].buffer, "add")], [*statement.inputs]
        for buffer, way in (*uses, *((buffer, None) for buffer in buffers_of(others))):
            ways.setdefault(buffer, set()).add(way)
    for buffer in buffers_of(block.yields):
        ways.setdefault(buffer, set()).add(None)
    return ways


def distinct_axes(target: Expr, shape: Sequence[Expr]) -> int:
    """Return a bit for each axis of a kernel along which no two positions share an element.

    That is so if the element's index gives the position away, as `i` or `4 * i + j` with `j < 4`
    does. `i + j` does so only once another index has given `j` away.
    """
    found, before = sum(1 << k for k, size in enumerate(shape) if size is ex.ONE), None
    while before != (before := found):
        for index in target.args:
            found |= _leading_axis(index, shape, index.axes & ~found)
    return found


def _leading_axis(index: Expr, shape: Sequence[Expr], axes: int) -> int:
    """Return the bit of the axis along which one step moves an index further than the rest can."""
    steps = {}
    for number in (k for k in range(len(shape)) if axes >> k & 1):
        slope = ex.slope(index, number)
        if slope is None or not slope.known:
            return 0
        steps[number] = abs(slope.data)
    if not steps:
        return 0
    leader = max(steps, key=steps.__getitem__)
    rest = sum(step * (shape[k].interval[1] - 1) for k, step in steps.items() if k != leader)
    return (steps[leader] > rest) << leader


def is_one_to_one(target: Expr, shape: Sequence[Expr]) -> bool:
    """Tell whether each position of a kernel has an element of `target` to itself."""
    is_gathered = any(index.loads for index in target.args)
    return not is_gathered and distinct_axes(target, shape) == (1 << len(shape)) - 1


def _shared_with_host(statements: list[Statement]) -> tuple[list[Buffer], list[Buffer]]:
    """List the buffers that are popped from shared stacks, and those that are pushed to them."""
    pops = (each for each in statements if isinstance(each, nodes.Pop) and each.stack.shared)
    pushes = (each for each in statements if isinstance(each, nodes.Push) and each.stack.shared)
    return (
        [target for pop in pops for target in pop.results if isinstance(target, Buffer)],
        [source.buffer for push in pushes for source in push.values if isinstance(source, View)],
    )


class Aliasing:
    def __init__(self, program: Program) -> None:
        statements = list(nodes.walk(program.body))
        callbacks = [each for each in statements if isinstance(each, nodes.Callback)]
        self.allocated = {each.buffer for each in statements if isinstance(each, nodes.Allocate)}
        self.parameters = nodes.buffers_in(program.parameters)
        received = [buffer for call in callbacks for buffer in nodes.buffers_in(call.results)]
        given = [buffer for call in callbacks for buffer in nodes.buffers_in(call.arguments)]
        #: The buffers that become Python objects.
        self.boxed = [*nodes.buffers_in(program.results), *given]

        self._origins = {buffer: {buffer} for buffer in (*self.allocated, *received)}
        for buffer in self.parameters:
            self._origins[buffer] = set(self.parameters) if program.overlapping else {buffer}
        # What a shared stack brings may be anything from outside. What it takes lives on there.
        popped, pushed = _shared_with_host(statements)
        for buffer in popped:
            self._origins[buffer] = {*popped, *self.parameters, *received}
        edges = [(to, at.buffer) for to, at in flows(program) if isinstance(at, View)]
        #: What a callback can reach, through its arguments or through anything that it has kept.
        self.exposed = {*self.parameters, *given, *received, *popped} if callbacks else set()
        for call in callbacks:
            if not call.fresh:
                edges += [(to, at) for to in nodes.buffers_in(call.results) for at in self.exposed]
        edges += [(Buffer(at.dtype, at.shape, at.strides, 0), at) for at in pushed]
        self._propagate(edges)
        #: The origins that another region may reach through a shared stack.
        self.shared = self.origins_of([*popped, *pushed])

        #: The origins that Python may look at while the code runs, or after it has raised.
        self.visible = self.origins_of([*self.parameters, *self.exposed]) | self.shared
        self._sharers: dict[Buffer, list[Buffer]] = {}
        for buffer, origins in self._origins.items():
            for origin in origins:
                self._sharers.setdefault(origin, []).append(buffer)

    def _propagate(self, edges: list[tuple[Target, Buffer]]) -> None:
        changed = True
        while changed:
            changed = False
            for target, source in edges:
                assert isinstance(target, Buffer)
                found = self._origins.setdefault(target, set())
                changed |= not found >= self.origins(source)
                found |= self.origins(source)

    def origins(self, buffer: Buffer) -> set[Buffer]:
        return self._origins.get(buffer, set())

    def origins_of(self, buffers: Iterable[Buffer]) -> set[Buffer]:
        return {origin for buffer in buffers for origin in self.origins(buffer)}

    def sharers(self, buffer: Buffer) -> set[Buffer]:
        """Return the buffers that have an origin in common with this one, and itself."""
        return {buffer, *(other for at in self.origins(buffer) for other in self._sharers[at])}

    def may_alias(self, a: Buffer, b: Buffer) -> bool:
        older, newer = (a, b) if a.serial < b.serial else (b, a)
        # Fresh memory is not that of a buffer from before, even one from the last pass of a loop.
        return a is b or (
            newer not in self.allocated and not self.origins(older).isdisjoint(self.origins(newer))
        )

    def aliases(self, buffers: Iterable[Buffer]) -> set[Buffer]:
        """Return every buffer that may alias one of these."""
        return {b for a in buffers for b in self.sharers(a) if self.may_alias(a, b)}

    def effects(self, statement: Statement) -> Effects:
        """Return the buffers that a statement, with all that is nested in it, reads and writes."""
        reads: set[Buffer] = set()
        writes: set[Buffer] = set()
        for each in nodes.walk(nodes.Block([statement])):
            reads |= buffers_of([*nodes.operands_of(each), *nodes.exits_of(each)])
            writes.update(self.written_by(each))
            if isinstance(each, nodes.Callback):
                reads |= self.exposed
        return Effects(reads, writes)

    def written_by(self, statement: Statement) -> list[Buffer]:
        """List the buffers that a statement itself writes."""
        match statement:
            case nodes.Kernel():
                return [write.buffer for write in statement.writes]
            case nodes.Routine():
                return [view.buffer for view in statement.outputs]
            case nodes.Callback() if statement.writes:
                return list(self.exposed)
        return []

    def clobbered_by(self, statement: Statement) -> set[Buffer]:
        """Return the buffers whose contents a statement, or one nested in it, may change."""
        nested = nodes.walk(nodes.Block([statement]))
        return self.aliases({buffer for each in nested for buffer in self.written_by(each)})
