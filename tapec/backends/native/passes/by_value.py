"""Scalar replacement: passes tiny arrays as their elements, so that they can live in registers.

A copy stands for an array only if nothing writes to the array once it has gone through a slot, and
Python never gets to compare the two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, flows
from tapec.backends.native.loops.buffers import (
    OBJECT,
    Buffer,
    View,
    dense_strides,
    is_tiny,
    points,
)
from tapec.backends.native.loops.nodes import Block, Program, Source, Statement, Target


def pass_by_value(program: Program) -> None:
    chosen = _choose(program)
    for buffer in chosen:
        buffer.strides = dense_strides(buffer.shape)
    if chosen:
        pops = (each for each in nodes.walk(program.body) if isinstance(each, nodes.Pop))
        _rewrite(program.body, 0, chosen, {pop.stack: pop.results for pop in pops})


def _choose(program: Program) -> set[Buffer]:
    aliasing = Aliasing(program)
    barred = _changed_after_crossing(program, aliasing) | _told_apart(aliasing) | aliasing.shared
    groups: list[tuple[Target, ...]] = []
    for statement in nodes.walk(program.body):
        if isinstance(statement, nodes.Loop):
            groups += zip(statement.carried, statement.results, strict=True)
        elif isinstance(statement, nodes.If) or (
            isinstance(statement, nodes.Pop) and not statement.stack.shared
        ):
            groups += zip(statement.results)
    chosen = {
        buffer
        for group in groups
        for buffer in group
        if isinstance(buffer, Buffer) and buffer.dtype != OBJECT and is_tiny(buffer.shape)
        if barred.isdisjoint(aliasing.origins(buffer))
    }
    # A copy has strides of its own, which whatever still takes its memory would not know of.
    links = [
        (target, source.buffer) for target, source in flows(program) if isinstance(source, View)
    ]
    size = None
    while size != (size := len(chosen)):
        for target, source in links:
            if target not in chosen and source.strides != dense_strides(source.shape):
                chosen.discard(source)
        for group in groups:
            if not chosen.issuperset(group):
                chosen.difference_update(group)
    return chosen


def _changed_after_crossing(program: Program, aliasing: Aliasing) -> set[Buffer]:
    crossed: set[Buffer] = set()
    changed: set[Buffer] = set()

    def crossing(statement: Statement) -> list[Buffer]:
        is_slotted = isinstance(statement, nodes.Loop | nodes.Push)
        sources = [
            *(nodes.operands_of(statement) if is_slotted else ()),
            *nodes.exits_of(statement),
        ]
        return [source.buffer for source in sources if isinstance(source, View)]

    def scan(block: Block, depth: int) -> None:
        for statement in block.statements:
            if isinstance(statement, nodes.Loop):  # Its later passes come after all of its first.
                inner = [b for each in nodes.walk(Block([statement])) for b in crossing(each)]
                crossed.update(at for at in aliasing.origins_of(inner) if at.depth <= depth)
            for buffer in aliasing.written_by(statement):
                origins = aliasing.origins(buffer)
                changed.update(origins & crossed if buffer in origins else origins)
            for nested in nodes.blocks_of(statement):
                scan(nested, depth + 1)
            crossed.update(aliasing.origins_of(crossing(statement)))

    scan(program.body, 0)
    return changed


def _told_apart(aliasing: Aliasing) -> set[Buffer]:
    """Return the origins that Python may reach by two ways."""
    ways = Counter(at for buffer in set(aliasing.boxed) for at in aliasing.origins(buffer))
    return {at for at, count in ways.items() if count > 1 or at not in aliasing.allocated}


def _rewrite(
    block: Block, depth: int, chosen: set[Buffer], fields: dict[nodes.Stack, list[Target]]
) -> None:
    def send(
        targets: Sequence[Target], sources: list[Source], into: list[Statement], depth: int
    ) -> list[Source]:
        sent: list[Source] = []
        for target, source in zip(targets, sources, strict=True):
            if isinstance(source, View) and target in chosen:
                for point in points(target.shape):
                    sent.append(variable := ex.variable(source.dtype, depth))
                    into.append(nodes.Let(variable, source.at(point)))
            else:
                sent.append(source)
        return sent

    def receive(targets: list[Target], into: list[Statement]) -> list[Target]:
        received: list[Target] = []
        for target in targets:
            if isinstance(target, Buffer) and target in chosen:
                into.append(nodes.Allocate(target))
                for point in points(target.shape):
                    received.append(variable := ex.variable(target.dtype, target.depth))
                    into.append(
                        nodes.Kernel((), [nodes.Write(ex.element(target, point), variable)])
                    )
            else:
                received.append(target)
        return received

    new: list[Statement] = []
    for statement in block.statements:
        for inner in nodes.blocks_of(statement):
            _rewrite(inner, depth + 1, chosen, fields)
            inner.yields = send(
                nodes.results_of(statement), inner.yields, inner.statements, depth + 1
            )
        if isinstance(statement, nodes.Loop):
            statement.initial = send(statement.carried, statement.initial, new, depth)
            arrivals: list[Statement] = []
            statement.carried = receive(statement.carried, arrivals)
            statement.body.statements[:0] = arrivals
        elif isinstance(statement, nodes.Push) and statement.stack in fields:
            statement.values = send(fields[statement.stack], statement.values, new, depth)
        new.append(statement)
        if isinstance(statement, nodes.If | nodes.Loop | nodes.Pop):
            statement.results = receive(statement.results, new)
    block.statements = new
