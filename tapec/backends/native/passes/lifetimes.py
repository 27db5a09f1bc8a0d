"""Allocates each buffer just before its first use, and releases it just after its last.

So the arena hands the same memory, still in the cache, to one temporary after another. A buffer
that is still in use at the end of its block is released by the code generator.
"""

from __future__ import annotations

from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import buffers_of
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.nodes import Block, Program, Source, Statement, Target


def mark_lifetimes(program: Program) -> None:
    _mark(program.body, [], list(nodes.sources_in(program.results)))


def _mark(block: Block, arrivals: list[Target], exits: list[Source]) -> set[Buffer]:
    """Rewrite a block, and return the buffers that it uses."""
    waiting: dict[Buffer, Statement] = {}
    ordered: list[Statement] = []
    # For each of the block's own buffers, how many statements come before its release.
    ends = {target: 0 for target in arrivals if isinstance(target, Buffer)}
    used: set[Buffer] = set()

    def use(buffers: set[Buffer]) -> None:
        used.update(buffers)
        for buffer in sorted(buffers & waiting.keys(), key=lambda buffer: buffer.serial):
            ordered.append(waiting.pop(buffer))
            ends[buffer] = len(ordered)

    for statement in block.statements:
        if isinstance(statement, nodes.Allocate):
            waiting[statement.buffer] = statement
            continue
        buffers = buffers_of(nodes.operands_of(statement))
        for inner in nodes.blocks_of(statement):
            carried = statement.carried if isinstance(statement, nodes.Loop) else []
            buffers |= _mark(inner, carried, inner.yields)
        use(buffers)
        ordered.append(statement)
        results = [each for each in nodes.results_of(statement) if isinstance(each, Buffer)]
        ends.update(dict.fromkeys([*(buffers & ends.keys()), *results], len(ordered)))

    leaving = buffers_of(exits)
    use(leaving)
    releases: dict[int, list[Statement]] = {}
    for buffer, end in ends.items():
        if buffer not in leaving:
            releases.setdefault(end, []).append(nodes.Release(buffer))
    block.statements = releases.get(0, [])
    for count, statement in enumerate(ordered, 1):
        block.statements += [statement, *releases.get(count, [])]
    return used
