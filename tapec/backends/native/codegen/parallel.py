"""Cuts a large kernel into chunks for the threads.

The chunks depend on the kernel's size alone, and each has totals of its own, which are combined in
order afterwards. So the results are the same for any number of threads.
"""

from __future__ import annotations

from tapec.backends.native.codegen import arena
from tapec.backends.native.codegen.kernels import write_kernel
from tapec.backends.native.codegen.schedule import keeps_order, schedule
from tapec.backends.native.codegen.text import NULL, Code, Writer, type_of
from tapec.backends.native.codegen.values import Values
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import buffers_of, distinct_axes
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import ONE, Expr
from tapec.backends.native.loops.nodes import Kernel, Write

# A chunk costs at least this much, some tens of microseconds, or it is not worth handing over.
CHUNK_COST = 400_000
MOST_CHUNKS = arena.MOST_HELPERS


def shared_axis(kernel: Kernel) -> int | None:
    """Return the axis to cut a kernel along, if it may be large and its writes allow it."""
    most = ex.product(kernel.shape).interval[1] * costs.per_position(kernel)
    if most < 2 * CHUNK_COST or keeps_order(kernel):
        return None
    number = schedule(kernel).order[0]
    for target, _, _ in kernel.writes:
        if target.axes and not distinct_axes(target, kernel.shape) >> number & 1:
            return None
    # Writes to one buffer at different offsets would meet at the edges of the chunks.
    spread = [write.buffer for write in kernel.writes if write.target.axes]
    return number if len(spread) == len(set(spread)) else None


def write_in_chunks(values: Values, kernel: Kernel, number: int, name: str) -> str:
    """Emit a call that runs the chunks, and return the text of the function that runs one."""
    w, length = values.w, kernel.shape[number]
    row = ex.product(kernel.shape[:number] + kernel.shape[number + 1 :]) * costs.per_position(
        kernel
    )
    rows = ex.maximum(ex.constant(CHUNK_COST) // ex.maximum(row, 1), length // MOST_CHUNKS) + 1
    if schedule(kernel).vectorised == number:
        rows = (rows + 63) // 64 * 64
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

    inner = Values(Writer(), values.notes)
    inner.bind(chunk, Code("i64", "%chunk"))
    captured = [w.known[key][0] for key in _captures(piece, chunk)]
    for k, (key, code) in enumerate(zip(_captures(piece, chunk), captured, strict=True)):
        inner.w.remember(key, inner.w.load(code.type, Code("ptr", "%captured"), 8 * k))
    write_kernel(inner, Kernel((), starts))
    write_kernel(inner, piece)
    inner.w.line("  ret void")

    body = Code("ptr", f"@{name}")
    w.call("void", "tapec.parallel_for", body, w.words(captured), values(count), NULL)
    if totals:
        write_kernel(values, Kernel((count,), totals))
    return inner.w.text(f"internal void @{name}(ptr %captured, i64 %chunk, i64 %thread) nounwind")


def _captures(kernel: Kernel, chunk: Expr) -> list[Expr | Buffer]:
    operands = [operand for operand in nodes.operands_of(kernel) if isinstance(operand, Expr)]
    buffers = sorted(buffers_of(operands), key=lambda buffer: buffer.serial)
    # Only the strides that reach an address are sure to have been kept.
    offsets = [element.data.offset(element.args) for element in ex.elements_in(operands)]
    found = ex.walk([*operands, *offsets])
    return [*buffers, *(expr for expr in found if expr.op == "variable" and expr is not chunk)]
