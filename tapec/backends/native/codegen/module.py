"""The LLVM module of a program: one function, `entry`, that CPython calls as a builtin.

It checks that its arguments have the form that it was made for, and if not, passes them on to the
function in the table's first cell. Only then does it touch anything.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from tapec.backends.native import library
from tapec.backends.native.codegen import boxing, operations, runtime, sharing
from tapec.backends.native.codegen.frame import RAISED, RETRY, UNWIND, Frame
from tapec.backends.native.codegen.statements import StatementWriter
from tapec.backends.native.codegen.text import NULL, Code, i64
from tapec.backends.native.loading import objects
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import OBJECT, Buffer, View
from tapec.backends.native.loops.nodes import Program

_MISMATCH, _NO_ARENA = "mismatch", "no_arena"
_ARGUMENTS, _COUNT = Code("ptr", "%arguments"), Code("i64", "%count")


def module_of(program: Program, numbers: Mapping[int, int]) -> tuple[str, list[tuple[Any, ...]]]:
    """Return the module's text, and a description of each object in the table that it needs."""
    aliasing = Aliasing(program)
    notes, stack_notes, metadata = _alias_metadata(program, aliasing)
    frame = Frame(notes, numbers)
    w = frame.w
    _guard(frame, program, aliasing)
    shared = sharing.Sharing(frame, program)
    frame.arena = frame.expect(shared.enter(_MISMATCH, stack_notes), _NO_ARENA)
    body = StatementWriter(frame, program, aliasing, stack_notes)
    body.stacks.update(shared.stacks)
    body.write(program.body)
    frame.hold_gil()
    changes, results = shared.changes(), program.results
    result = boxing.box(frame, results[0] if len(results) == 1 else tuple(results))
    body.give_up_all()
    arguments = [w.load("ptr", _ARGUMENTS, 8 * k) for k in range(len(program.parameters))]
    w.line(f"  ret {shared.leave(result, changes, arguments)}")
    _exits(frame, shared)
    entry = frame.function_text(f"ptr @entry(ptr %table, {_ARGUMENTS}, {_COUNT})")
    declarations = [part.DECLARATIONS for part in (objects, operations, runtime, sharing)]
    return library.link("\n".join([entry, *frame.extras, *declarations, metadata])), list(
        frame.table
    )


def _guard(frame: Frame, program: Program, aliasing: Aliasing) -> None:
    w = frame.w
    stores = (each for each in nodes.walk(program.body) if not isinstance(each, nodes.Callback))
    written = aliasing.origins_of(buffer for each in stores for buffer in aliasing.written_by(each))
    writeable = [view.buffer for view in _views(program) if view.writeable]
    unboxer = boxing.Unboxer(frame, _MISMATCH, frame.borrowed, written.intersection(writeable))
    unboxer.same(_COUNT, i64(len(program.parameters)))
    for k, parameter in enumerate(program.parameters):
        unboxer.unbox(w.load("ptr", _ARGUMENTS, 8 * k), parameter)
    settings = [frame.constant("errstate", part) for part in range(3)]
    w.require(w.call("i1", "arena.is_quiet", *settings), _MISMATCH)
    if program.uses_special:
        w.require(w.call("i1", "arena.ask", frame.constant("special errstate")), _MISMATCH)
    if program.overlapping:
        return
    arrays = [buffer for buffer in aliasing.parameters if buffer.dtype != OBJECT]
    extents = {buffer: _extent(frame, buffer) for buffer in arrays if written.intersection(arrays)}
    for a, b in itertools.combinations(extents, 2):
        if a in written or b in written:
            apart = [
                w.compare("icmp ule", extents[x][1], extents[y][0]) for x, y in ((a, b), (b, a))
            ]
            w.require(w.binary("or", *apart), _MISMATCH)


def _views(program: Program) -> list[View]:
    return [source for source in nodes.sources_in(program.parameters) if isinstance(source, View)]


def _extent(frame: Frame, buffer: Buffer) -> list[Code]:
    """Return the addresses between which an array lies."""
    reaches = [(size - 1) * step for size, step in zip(buffer.shape, buffer.strides, strict=True)]
    low = sum((ex.minimum(reach, 0) for reach in reaches), ex.ZERO)
    high = sum((ex.maximum(reach, 0) for reach in reaches), ex.ONE)
    data = frame.w.known[buffer][0]
    return [frame.w.offset(data, frame.values(end * buffer.dtype.itemsize)) for end in (low, high)]


def _exits(frame: Frame, shared: sharing.Sharing) -> None:
    w = frame.w
    frame.write_faults()
    w.start(UNWIND)
    shared.unwind()
    w.jump(RAISED)
    w.start(RAISED)
    w.line("  ret ptr null")
    w.start(RETRY)
    shared.unwind()
    python = frame.constant("python")
    w.line(f"  ret {w.call('ptr', 'PyObject_Vectorcall', python, _ARGUMENTS, _COUNT, NULL)}")
    w.start(_NO_ARENA)
    w.line(f"  ret {w.call('ptr', 'PyErr_NoMemory')}")
    w.start(_MISMATCH)
    other = w.call("ptr", "PyCell_Get", frame.constant("next"))
    result = w.call("ptr", "PyObject_Vectorcall", other, _ARGUMENTS, _COUNT, NULL)
    w.call("void", "Py_DecRef", other)
    w.line(f"  ret {result}")


def _alias_metadata(program: Program, aliasing: Aliasing) -> tuple[dict[Buffer, str], str, str]:
    """Give each family of buffers that may share memory a type of its own, for LLVM to tell apart.

    Returns the note for each buffer's accesses, the note for stacks, and the metadata itself.
    """
    lines = ['!0 = !{!"branch_weights", i32 2000, i32 1}', '!1 = !{!"tapec"}']

    def new_note() -> str:
        kind = len(lines)
        lines.append(f'!{kind} = !{{!"memory{kind}", !1, i64 0}}')
        lines.append(f"!{kind + 1} = !{{!{kind}, !{kind}, i64 0}}")
        return f", !tbaa !{kind + 1}"

    notes: dict[Buffer, str] = {}
    for buffer in sorted({*aliasing.allocated, *aliasing.parameters}, key=lambda b: b.serial):
        if buffer not in notes:
            note, family = new_note(), [buffer]
            for member in family:
                relatives = aliasing.sharers(member) - notes.keys()
                notes.update(dict.fromkeys(relatives, note))
                family += relatives
    return notes, new_note(), "\n".join(lines)
