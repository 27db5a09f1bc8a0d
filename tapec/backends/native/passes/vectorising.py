"""Loop vectorisation: turns loops over scalars into kernels."""

from __future__ import annotations

from contextlib import suppress

from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.nodes import Block, Program, Statement
from tapec.backends.native.passes.distribution import distributed
from tapec.backends.native.passes.iterations import Irregular
from tapec.backends.native.passes.wavefronts import Wavefronts


def vectorise_loops(program: Program) -> None:
    aliasing = Aliasing(program)
    wavefronts = Wavefronts(program, aliasing)

    def rewritten(statement: Statement, depth: int) -> list[Statement]:
        if isinstance(statement, nodes.Loop):
            with suppress(Irregular):
                return wavefronts.of(statement, depth)
            with suppress(Irregular):
                return distributed(statement, depth, aliasing)
        for inner in nodes.blocks_of(statement):
            rewrite(inner, depth + 1)
        return [statement]

    def rewrite(block: Block, depth: int) -> None:
        block.statements = [new for old in block.statements for new in rewritten(old, depth)]

    rewrite(program.body, 0)
