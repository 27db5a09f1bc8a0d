"""Finds the arrays that belong in one core's cache, since a loop goes through them in order.

Sharing a kernel on such an array moves half of it to another core, and back for the loop.
"""

from __future__ import annotations

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, buffers_of
from tapec.backends.native.loops.buffers import Buffer

# A loop goes through an array if it may touch one element in so many.
_SPARSEST = 8


def serial_buffers(program: nodes.Program, aliasing: Aliasing) -> set[Buffer]:
    """Return the written buffers that a loop goes through, an element at a time, on one thread."""
    found: set[Buffer] = set()

    def visit(block: nodes.Block, passes: float) -> None:
        for each in block.statements:
            if isinstance(each, nodes.Loop):
                if not each.independent:
                    count = each.count.interval[1] if each.count is not None else float("inf")
                    visit(each.body, passes * count)
            elif isinstance(each, nodes.If):
                visit(each.then, passes)
                visit(each.orelse, passes)
            elif isinstance(each, nodes.Let | nodes.Kernel) and not getattr(each, "shape", ()):
                touched = buffers_of(nodes.operands_of(each))
                found.update(x for x in touched if _size(x) <= _SPARSEST * passes)

    visit(program.body, 1)
    statements = nodes.walk(program.body)
    written = aliasing.aliases({x for each in statements for x in aliasing.written_by(each)})
    return aliasing.aliases(x for x in found if _size(x) > _SPARSEST) & written


def _size(buffer: Buffer) -> float:
    return ex.product(buffer.shape).interval[1]
