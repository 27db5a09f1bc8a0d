"""Cuts a large kernel into chunks for the threads.

The chunks depend on the kernel's size alone, and each has totals of its own, which are combined in
order afterwards. So the results are the same for any number of threads.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from tapec.backends.native.codegen import arena
from tapec.backends.native.codegen.frame import Frame
from tapec.backends.native.codegen.kernels import write_kernel
from tapec.backends.native.codegen.partial_totals import Accumulator
from tapec.backends.native.codegen.schedule import JAM, Schedule, keeps_order, schedule
from tapec.backends.native.codegen.text import NULL, Code, Writer, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.loading.conventions import EXHAUSTED
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import buffers_of, distinct_axes, loads_of
from tapec.backends.native.loops.buffers import Buffer, is_dense
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Kernel, Write

# A chunk costs at least this much, some tens of microseconds, or it is not worth handing over.
CHUNK_COST = 400_000
MOST_CHUNKS = arena.MOST_HELPERS
#: The least work that a chunk does for each element of its own accumulators.
WORK_PER_ELEMENT = 32
# An axis that has room for fewer chunks than this is cut only if no other can be.
_LONG = 4
# Light kernels are shared from about the size of their heavy neighbours. Otherwise an array would
# move from one core's cache to another's at every step.
_LEAST_PER_POSITION = 16
# What a position must cost, for each element that sharing takes from a serial loop's cache.
_MOVING = 32


class Cut(NamedTuple):
    axis: int
    #: How many positions of the axis go together.
    multiple: int
    #: The arrays that several chunks combine into.
    accumulators: list[Accumulator]


def cut_of(kernel: Kernel, serial: Set[Buffer] = frozenset()) -> Cut | None:
    """Return how to cut a kernel, if it may be large and its writes allow it.

    `serial` has the buffers that are best left in this core's cache; see `locality`.
    """
    most = ex.product(kernel.shape).interval[1] * _per_position(kernel)
    if most < 2 * CHUNK_COST or keeps_order(kernel):
        return None
    if _per_position(kernel) < _MOVING * len(buffers_of(kernel.exprs) & serial):
        return None
    plan = schedule(kernel)
    lengths = {k: kernel.shape[k].interval[1] // _multiple(plan, k) for k in plan.order}
    axes = sorted(plan.order, key=lambda k: lengths[k] < _LONG)
    cuts = (_cut_along(kernel, number, _multiple(plan, number), most) for number in axes)
    return next(filter(None, cuts), None)


def _per_position(kernel: Kernel) -> int:
    return max(costs.per_position(kernel), _LEAST_PER_POSITION)


def _cut_along(kernel: Kernel, number: int, multiple: int, most: int) -> Cut | None:
    accumulators, read = [], {load.data for load in loads_of(kernel)}
    for buffer in dict.fromkeys(write.buffer for write in kernel.writes if write.target.axes):
        writes = [write for write in kernel.writes if write.buffer is buffer]
        if _are_apart([write.target for write in writes], kernel, number):
            continue
        combine, *others = {write.combine for write in writes}
        if others or not combine or buffer in read or not is_dense(buffer):
            return None
        accumulators.append(Accumulator(buffer, combine))
    least = sum(each.size.interval[0] for each in accumulators)
    return Cut(number, multiple, accumulators) if most >= 2 * WORK_PER_ELEMENT * least else None


def _are_apart(targets: list[Expr], kernel: Kernel, number: int) -> bool:
    """Tell whether no element is written from two positions along an axis."""
    if not all(distinct_axes(target, kernel.shape) >> number & 1 for target in targets):
        return False
    indices = zip(*(target.args for target in targets), strict=True)
    return len(targets) == 1 or any(
        len(set(along)) == 1 and along[0].axes == 1 << number and ex.slope(along[0], number) is ONE
        for along in indices
    )


def write_in_chunks(frame: Frame, kernel: Kernel, cut: Cut, name: str) -> str:
    """Emit a call that runs the chunks, and return the text of the function that runs one."""
    w, values, (number, _, accumulators) = frame.w, frame.values, cut
    length, rows = kernel.shape[number], _rows_per_chunk(kernel, cut)
    count = (length + rows - 1) // rows

    chunk = ex.variable(ex.INT, 0, (0, MOST_CHUNKS))
    position = [
        axis + chunk * rows if k == number else axis
        for k, axis in enumerate(ex.axes(len(kernel.shape)))
    ]
    shape = list(kernel.shape)
    shape[number] = ex.minimum(rows, length - chunk * rows)
    writes, starts, totals = [], [], []
    for original, write in zip(kernel.writes, kernel.writes_at(position), strict=True):
        if (combine := write.combine) and not original.target.axes:
            dtype = write.target.dtype
            parts = Buffer(dtype, (ex.constant(MOST_CHUNKS),), (ONE,), 0)
            w.remember(parts, w.cell(f"[{MOST_CHUNKS} x {type_of(dtype, stored=True)}]"))
            totals.append(write._replace(value=ex.element(parts, ex.axes(1))))
            write = write._replace(target=ex.element(parts, [chunk]))
            starts.append(Write(write.target, ex.identity_of(combine, dtype)))
        writes.append(write)
    piece = Kernel(tuple(shape), writes)

    wanted = (ex.maximum(count - 1, 0) * each.bytes for each in accumulators)
    blocks = [w.call("ptr", "arena.allocate", frame.arena, values(each)) for each in wanted]
    blocks = [frame.expect(block, EXHAUSTED) for block in blocks]
    keys = _captures(piece, chunk, accumulators)
    captured = [*(w.known[key][0] for key in keys), *blocks]

    inner = Values(Writer(), values.notes)
    inner.bind(chunk, Code("i64", "%chunk"))
    codes = [inner.w.load(x.type, Code("ptr", "%captured"), 8 * k) for k, x in enumerate(captured)]
    for key, code in zip(keys, codes, strict=False):
        inner.w.remember(key, code)
    for each, block in zip(accumulators, codes[len(keys) :], strict=True):
        each.open(inner, inner(chunk.equals(0)), _part(inner, each, block, chunk - 1))
    write_kernel(inner, Kernel((), starts))
    write_kernel(inner, piece)
    inner.w.line("  ret void")

    body = Code("ptr", f"@{name}")
    w.call("void", "tapec.parallel_for", body, w.words(captured), values(count), NULL)
    if totals:
        write_kernel(values, Kernel((count,), totals))
    for each, block in zip(accumulators, blocks, strict=True):
        with w.loop(values(count - 1)) as (counter, _):
            each.join(values, _part(values, each, block, values.counter(counter)))
        frame.release(block)
    return inner.w.text(f"internal void @{name}(ptr %captured, i64 %chunk, i64 %thread) nounwind")


def _rows_per_chunk(kernel: Kernel, cut: Cut) -> Expr:
    shape, number = kernel.shape, cut.axis
    row = ex.product(shape[:number] + shape[number + 1 :]) * _per_position(kernel)
    elements = sum((each.size for each in cut.accumulators), ex.ZERO)
    least = ex.maximum(elements * WORK_PER_ELEMENT, CHUNK_COST)
    chunks = ex.minimum(shape[number] // (least // ex.maximum(row, 1) + 1), MOST_CHUNKS)
    # An even number of equal chunks gives each of two threads the same half of every array.
    rows = shape[number] // ex.maximum(chunks // 2 * 2, 1) + 1
    return (rows + cut.multiple - 1) // cut.multiple * cut.multiple


def _multiple(plan: Schedule, number: int) -> int:
    """Return how many positions of an axis go together."""
    return 64 if plan.vectorised == number else JAM if plan.jammed == number else 1


def _part(values: Values, accumulator: Accumulator, block: Code, number: Expr) -> Code:
    return values.w.offset(block, values(number * accumulator.bytes + arena.HEADER))


def _captures(kernel: Kernel, chunk: Expr, accumulators: list[Accumulator]) -> list[Expr | Buffer]:
    operands = [operand for operand in nodes.operands_of(kernel) if isinstance(operand, Expr)]
    buffers = sorted(buffers_of(operands), key=lambda buffer: buffer.serial)
    # Only the strides that reach an address are sure to have been kept.
    offsets = [element.data.offset(element.args) for element in ex.elements_in(operands)]
    found = ex.walk([*operands, *offsets, *(each.size for each in accumulators)])
    return [*buffers, *(expr for expr in found if expr.op == "variable" and expr is not chunk)]
