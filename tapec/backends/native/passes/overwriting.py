"""Buffer reuse: lets a kernel write its result over an operand that it is the last to read.

The result then needs no memory of its own, and finds its lines in the cache already.
"""

from __future__ import annotations

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, buffers_of, loads_of
from tapec.backends.native.loops.buffers import Buffer, positions
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

# A smaller buffer stays in the cache anyway.
_SMALLEST_BYTES = 16 * 1024


def overwrite_dead_operands(program: Program) -> None:
    aliasing = Aliasing(program)
    for block in nodes.all_blocks(program.body):
        if any(isinstance(statement, Kernel) and statement.shape for statement in block.statements):
            _rewrite(block, aliasing)


def _rewrite(block: Block, aliasing: Aliasing) -> None:
    first: dict[Buffer, Statement] = {}
    last: dict[Buffer, Statement] = {}
    for statement in block.statements:
        used = aliasing.effects(statement).reads
        last.update(dict.fromkeys(used, statement))
        first.update(dict.fromkeys(used - first.keys(), statement))
    own = {each.buffer: each for each in block.statements if isinstance(each, nodes.Allocate)}
    kept = {*aliasing.boxed, *buffers_of(block.yields)}
    spare = {buffer for buffer in own.keys() - kept if aliasing.sharers(buffer) == {buffer}}
    for kernel in [statement for statement in block.statements if isinstance(statement, Kernel)]:
        loads = loads_of(kernel)
        for target, value, combine in list(kernel.writes):
            new = target.data
            if combine or new not in own or first[new] is not kernel or not _is_large(new):
                continue
            is_whole = kernel.shape == new.shape and target.args == positions(new.shape)
            for old in dict.fromkeys(load.data for load in loads if is_whole):
                is_alike = (old.dtype, old.shape, old.strides) == (
                    new.dtype,
                    new.shape,
                    new.strides,
                )
                in_step = all(load.args == target.args for load in loads if load.data is old)
                is_written = any(write.buffer is old for write in kernel.writes)
                if old in spare and last[old] is kernel and is_alike and in_step and not is_written:
                    spare.remove(old)
                    block.statements.remove(own.pop(new))
                    block.statements.insert(
                        block.statements.index(kernel), nodes.Alias(new, old.whole())
                    )
                    if value is ex.element(old, target.args):  # The copy is there already.
                        kernel.writes.remove(Write(target, value))
                    break
        if not kernel.writes:
            block.statements.remove(kernel)


def _is_large(buffer: Buffer) -> bool:
    return ex.product(buffer.shape).interval[1] * buffer.dtype.itemsize >= _SMALLEST_BYTES
