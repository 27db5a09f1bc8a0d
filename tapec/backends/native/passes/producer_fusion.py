"""Producer fusion: computes an array's elements where they are read, so it need not exist.

A kernel that fills a fresh buffer is a producer. A load from that buffer becomes the producer's
value, if nothing has changed what the value reads, and if that is no more work than the load.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing, is_one_to_one, loads_of
from tapec.backends.native.loops.buffers import Buffer, Shape, View, positions
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Write

# What may be computed again for each reader, and what may go into one expression at all.
_CHEAP, _CHEAP_LOADS, _LARGEST = 5, 2, 400


class _Producer(NamedTuple):
    value: Expr
    reads: set[Buffer]
    #: The value is no dearer than a load, and so suits even a reader that repeats it.
    is_free: bool


def inline_producers(program: Program) -> None:
    _Inliner(program).rewrite(program.body, {})


class _Inliner:
    def __init__(self, program: Program) -> None:
        self._aliasing = Aliasing(program)
        self._readers: Counter[Buffer] = Counter()
        #: Buffers that will exist whatever is inlined.
        self._pinned = set(nodes.buffers_in(program.results))
        self._survey(program.body, 0, set())

    def _survey(self, block: Block, depth: int, written: set[Buffer]) -> None:
        for statement in block.statements:
            sources = [*nodes.operands_of(statement), *nodes.exits_of(statement)]
            self._pinned.update(source.buffer for source in sources if isinstance(source, View))
            for buffer in self._aliasing.written_by(statement):
                (self._pinned if buffer in written else written).add(buffer)
            if isinstance(statement, Kernel):
                loads = loads_of(statement)
            else:
                loads = ex.elements_in(source for source in sources if isinstance(source, Expr))
            self._readers.update(load.data for load in loads)
            self._pinned.update(load.data for load in loads if load.data.depth < depth)
            for inner in nodes.blocks_of(statement):
                self._survey(inner, depth + 1, written)

    def rewrite(self, block: Block, producers: dict[Buffer, _Producer]) -> None:
        for statement in block.statements:
            if isinstance(statement, Kernel):
                (write,) = statement.writes
                statement.writes = [self._inlined(write, statement.shape, producers)]
            elif isinstance(statement, nodes.Let):
                (statement.value,) = ex.with_elements(
                    [statement.value], lambda load: _value_at(load, producers.get(load.data))
                )
            if clobbered := self._aliasing.clobbered_by(statement):
                for buffer, producer in list(producers.items()):
                    if buffer in clobbered or not clobbered.isdisjoint(producer.reads):
                        del producers[buffer]
            for inner in nodes.blocks_of(statement):
                self.rewrite(inner, {b: p for b, p in producers.items() if not p.reads})
            if isinstance(statement, Kernel) and (new := self._producer(statement)):
                producers[statement.writes[0].buffer] = new

    def _producer(self, kernel: Kernel) -> _Producer | None:
        ((target, value, combine),) = kernel.writes
        buffer = target.data
        fills = kernel.shape == buffer.shape and target.args == positions(buffer.shape)
        if combine or not fills or buffer not in self._aliasing.allocated:
            return None
        loads = ex.elements_in([value])
        reads = {load.data for load in loads}
        if buffer in self._aliasing.aliases(reads):
            return None
        cost = costs.arithmetic([value])
        gathers = any(index.loads for load in loads for index in load.args)
        is_free = not gathers and (cost <= 2 if not loads else len(loads) == 1 and not cost)
        streams = sum(load.axes == target.axes for load in loads)
        is_cheap = not gathers and cost <= _CHEAP and streams <= _CHEAP_LOADS
        is_wanted_once = self._readers[buffer] == 1 and cost <= _LARGEST
        if buffer in self._pinned:
            return _Producer(value, reads, True) if is_free and not loads else None
        return _Producer(value, reads, is_free) if is_free or is_cheap or is_wanted_once else None

    def _inlined(self, write: Write, shape: Shape, producers: dict[Buffer, _Producer]) -> Write:
        every_axis = sum(1 << k for k, size in enumerate(shape) if size is not ONE)
        overwritten = self._aliasing.aliases([write.buffer])

        def replacement(load: Expr) -> Expr:
            producer = producers.get(load.data)
            repeats = load.axes != every_axis or any(index.loads for index in load.args)
            repeats &= (ex.product(shape) <= ex.product(load.data.shape)) is not ex.TRUE
            if producer is None or (repeats and not producer.is_free):
                return load
            value = _value_at(load, producer)
            if overwritten.isdisjoint(producer.reads):
                return value
            clashes = {each for each in ex.elements_in([value]) if each.data in overwritten}
            is_own = clashes <= {write.target} and is_one_to_one(write.target, shape)
            return value if is_own else load

        value, *index = ex.with_elements([write.value, *write.target.args], replacement)
        return Write(ex.element(write.buffer, index), value, write.combine)


def _value_at(load: Expr, producer: _Producer | None) -> Expr:
    return load if producer is None else ex.at_position([producer.value], load.args)[0]
