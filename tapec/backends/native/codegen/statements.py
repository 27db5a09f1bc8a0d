"""Writes the statements of the loop IR.

A buffer owns one count of its memory, from its definition to its `Release` or its block's end.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from tapec.backends.native import deoptimisation
from tapec.backends.native.codegen import arena, boxing, parallel, runtime, shared_loops
from tapec.backends.native.codegen.frame import FUEL, RETRY, Frame
from tapec.backends.native.codegen.kernels import write_kernel
from tapec.backends.native.codegen.locality import serial_buffers
from tapec.backends.native.codegen.routines import write_routine
from tapec.backends.native.codegen.schedule import collapsed, unless_broadcast
from tapec.backends.native.codegen.stacks import StackCode
from tapec.backends.native.codegen.text import NULL, Code, i64, type_of
from tapec.backends.native.codegen.work import brief_work, work_of
from tapec.backends.native.loading.conventions import EXHAUSTED, SURPRISED
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer, View, dense_strides, is_tiny, static_size
from tapec.backends.native.loops.expressions import INT, TRUE, Expr
from tapec.backends.native.loops.nodes import Block, Program, Scalar, Source, Target, Value

# The largest buffer, and the most bytes in all, that go in the function's frame.
_LARGEST_LOCAL, _FRAME_BYTES = 4096, 48 * 1024


def _types_of(targets: Sequence[Target]) -> list[str]:
    """List the words of the slots: a buffer takes an address and a block."""
    pairs = (["ptr", "ptr"] if isinstance(t, Buffer) else [type_of(t.dtype)] for t in targets)
    return [type_ for types in pairs for type_ in types]


class StatementWriter:
    def __init__(
        self, frame: Frame, program: Program, aliasing: Aliasing, stack_notes: str
    ) -> None:
        self.frame, self.w, self.values = frame, frame.w, frame.values
        self._aliasing, self._stack_notes = aliasing, stack_notes
        statements = list(nodes.walk(program.body))
        self._pushes = {each.stack: each for each in statements if isinstance(each, nodes.Push)}
        self._reshaped = {each.buffer for each in statements if isinstance(each, nodes.Alias)}
        self._boxed = aliasing.origins_of(aliasing.boxed)
        self._serial = serial_buffers(program, aliasing)
        self.stacks: dict[nodes.Stack, Any] = {}
        written = aliasing.origins_of(at for each in statements for at in aliasing.written_by(each))
        foreign = aliasing.origins_of(aliasing.exposed - aliasing.allocated)
        self._only_reads = written.isdisjoint(foreign)
        self._may_retry = bool(program.saved) or deoptimisation.traces(program, aliasing) == set()
        self._local_bytes = 0
        #: The buffers and stacks that the current block has yet to give up.
        self._owned: dict[Buffer | nodes.Stack, None] = {}
        # The work of the current block has been accounted for by a block around it.
        self._is_paid = False

    def write(self, block: Block) -> None:
        was_paid = self._is_paid
        works = [0 if was_paid else brief_work(statement) for statement in block.statements]
        if not was_paid:
            self.frame.spend(i64(1 + sum(filter(None, works))))
        for statement, work in zip(block.statements, works, strict=True):
            self._is_paid = work is not None
            if not self._is_paid and isinstance(statement, nodes.Loop) and statement.atomic:
                self._is_paid = True
                self.frame.spend(i64(FUEL))
            elif not self._is_paid and not nodes.blocks_of(statement):
                self.frame.spend(self.values(work_of(statement)))
            self._statement(statement)
        self._is_paid = was_paid

    def give_up_all(self) -> None:
        for owned in self._owned:
            if isinstance(owned, Buffer):
                self.frame.release(self.frame.block_of(owned))
            else:
                self.stacks[owned].close()

    def _statement(self, statement: nodes.Statement) -> None:
        frame, w, values = self.frame, self.w, self.values
        match statement:
            case nodes.Let(variable, value):
                with values.statement():
                    w.remember(variable, *values.find(value))
            case nodes.Kernel():
                self._kernel(statement)
            case nodes.Allocate(buffer):
                self._own(buffer, *self._allocate(buffer))
            case nodes.Alias(buffer, source):
                self._receive([buffer], self._send([source]))
            case nodes.Release(buffer):
                del self._owned[buffer]
                frame.release(frame.block_of(buffer))
            case nodes.Check():
                self._check(statement)
            case nodes.If():
                self._branch(statement)
            case nodes.Loop(independent=True):
                shared_loops.write(frame, statement, self._write_in, self._stack_notes)
            case nodes.Loop():
                self._loop(statement)
            case nodes.Open(stack):
                sources = self._pushes[stack].values if stack in self._pushes else []
                words = sum(1 if isinstance(source, Expr) else 2 for source in sources)
                self.stacks[stack] = StackCode(frame, words, self._stack_notes)
                self._owned[stack] = None
            case nodes.Push(stack, sources):
                self.stacks[stack].push(self._send(sources))
            case nodes.Pop(results, stack):
                self._receive(results, self.stacks[stack].pop(_types_of(results)))
            case nodes.Measure(variable, stack):
                values.bind(variable, self.stacks[stack].count())
            case nodes.Routine():
                write_routine(values, statement)
            case nodes.Callback():
                self._call_back(statement)

    def _kernel(self, kernel: nodes.Kernel) -> None:
        """A size that is only known to be right or else 1 makes a stride of 1 or 0, rarely 0."""
        frame, w = self.frame, self.w
        if flags := unless_broadcast(kernel):
            is_usual = ex.all_of(flag.args[0] for flag in flags)
            with w.unless(self.values(is_usual), rare=True):
                write_kernel(self.values, kernel, is_rare=True)
            new = iter(ex.replaced(kernel.exprs, dict.fromkeys(flags, ex.ONE)))
            writes = [nodes.Write(next(new), next(new), each.combine) for each in kernel.writes]
            with w.unless(self.values(~is_usual)):
                self._kernel(nodes.Kernel(kernel.shape, writes))
        elif cut := parallel.cut_of(kernel := collapsed(kernel), self._serial):
            name = f"chunk{len(frame.extras)}"
            frame.extras.append(parallel.write_in_chunks(frame, kernel, cut, name))
        else:
            write_kernel(self.values, kernel)

    def _own(self, buffer: Buffer, data: Code, block: Code) -> None:
        self.frame.bind(buffer, data, block)
        self._owned[buffer] = None

    def _allocate(self, buffer: Buffer) -> tuple[Code, Code]:
        frame, w = self.frame, self.w
        if buffer in self._boxed:
            return boxing.new_array(frame, buffer)
        size = static_size(buffer.room or buffer.shape)
        if size is not None and self._aliasing.sharers(buffer) - self._reshaped == {buffer}:
            wanted = size * buffer.dtype.itemsize
            if is_tiny(buffer.shape) or wanted <= min(
                _LARGEST_LOCAL, _FRAME_BYTES - self._local_bytes
            ):
                self._local_bytes += wanted
                return w.cell(f"[{size} x {type_of(buffer.dtype, stored=True)}]", 64), frame.nobody
        total, is_exact = ex.constant(buffer.dtype.itemsize), TRUE
        for length in buffer.room or buffer.shape:
            total, is_exact = total * length, is_exact & ~ex.overflows("multiply", total, length)
        wanted_bytes = self.values(ex.select(is_exact, total, -1))
        block = frame.expect(w.call("ptr", "arena.allocate", frame.arena, wanted_bytes), EXHAUSTED)
        return w.offset(block, runtime.HEADER), block

    def _send(self, sources: Sequence[Source], *, is_last: bool = False) -> list[Code]:
        """Return the words for slots. As a block ends, its buffers hand over their own counts."""
        words = []
        for source in sources:
            if isinstance(source, View):
                block = self.frame.block_of(source.buffer)
                if is_last and source.buffer in self._owned:
                    del self._owned[source.buffer]
                else:
                    self.frame.retain(block)
                words += [self.values.address(source), block]
            else:
                words += [NULL, self.frame.nobody] if source is None else [self.values(source)]
        return words

    def _receive(self, targets: Sequence[Target], words: list[Code]) -> None:
        remaining = iter(words)
        for target in targets:
            if isinstance(target, Buffer):
                self._own(target, next(remaining), next(remaining))
            else:
                self.values.bind(target, next(remaining))

    def _fill(self, cells: list[Code], words: list[Code]) -> None:
        for cell, word in zip(cells, words, strict=True):
            self.w.store(word, cell)

    def _take(self, targets: Sequence[Target], cells: list[Code]) -> None:
        types = _types_of(targets)
        self._receive(targets, [self.w.load(*pair) for pair in zip(types, cells, strict=True)])

    def _nested(self, block: Block, arrivals: Sequence[Target], cells: list[Code]) -> None:
        outer, self._owned = self._owned, {}
        if arrivals:
            self._take(arrivals, cells)
        self.write(block)
        self._fill(cells, self._send(block.yields, is_last=True))
        self.give_up_all()
        self._owned = outer

    def _branch(self, branch: nodes.If) -> None:
        w = self.w
        cells = [w.cell(type_) for type_ in _types_of(branch.results)]
        condition, labels, after = self.values(branch.condition), (w.label(), w.label()), w.label()
        w.branch(condition, *labels)
        for label, arm in zip(labels, (branch.then, branch.orelse), strict=True):
            with w.scope():
                w.start(label)
                self._nested(arm, [], cells)
                w.jump(after)
        w.start(after)
        self._take(branch.results, cells)

    def _loop(self, loop: nodes.Loop) -> None:
        w, values = self.w, self.values
        cells = [w.cell(type_) for type_ in _types_of(loop.carried)]
        self._fill(cells, self._send(loop.initial))
        before = self._bytes_taken() if loop.overspent and _keeps_records(loop) else None
        with w.loop(None if loop.count is None else values(loop.count)) as (counter, after):
            values.bind(loop.counter, counter)
            if before is not None and loop.overspent:
                passes = loop.counter if loop.count is None else loop.count
                self._check(
                    nodes.budget_check(self._bytes_taken() - before, passes, loop.overspent)
                )
            self._nested(loop.body, loop.carried, cells)
            if loop.stop is not None:
                w.branch(values(loop.stop), after, onward := w.label())
                w.start(onward)
        self._take(loop.results, cells)

    def _bytes_taken(self) -> Expr:
        """Return how much memory the arena has from the system."""
        return self.values.counter(self.w.load("i64", self.frame.arena, arena.BYTES))

    def _write_in(
        self, frame: Frame, loop: nodes.Loop, stacks: Mapping[nodes.Stack, StackCode]
    ) -> None:
        """Write a loop in another function, which has opened some stacks for it."""
        other = copy.copy(self)
        other.stacks = dict(stacks)
        other.frame, other.w, other.values = frame, frame.w, frame.values
        other._owned, other._local_bytes, other._is_paid = {}, 0, False
        other.write(Block([loop]))

    def _check(self, check: nodes.Check) -> None:
        frame, w = self.frame, self.w
        statement, exception, message = check.failure
        with w.unless(self.values(check.condition), rare=True):
            if isinstance(message, nodes.Limitation) and self._may_retry:
                w.jump(RETRY)
                w.start(w.label())
                return
            details = [self.values(ex.cast(detail, INT)) for detail in check.details]
            place = frame.numbers[id(statement)]
            raiser = frame.constant(
                "failure", place, exception.__module__, exception.__name__, message[:]
            )
            frame.fail(raiser, details)
            w.start(w.label())

    def _call_back(self, callback: nodes.Callback) -> None:
        frame, w = self.frame, self.w
        frame.hold_gil()
        arguments = boxing.box(frame, tuple(callback.arguments))
        forms = tuple(_form_of(result, self._only_reads) for result in callback.results)
        place = frame.numbers[id(callback.statement)]
        found = boxing.call_python(frame, frame.constant("callback", place, forms), arguments)
        results = frame.expect(
            w.call("ptr", "arena.adopt", frame.arena, frame.expect(found)), EXHAUSTED
        )

        def keep(item: Code) -> Code:
            w.call("void", "Py_IncRef", item)
            return frame.expect(w.call("ptr", "arena.adopt", frame.arena, item), EXHAUSTED)

        boxing.Unboxer(frame, RETRY if self._may_retry else SURPRISED, keep).unbox(
            found, tuple(callback.results)
        )
        self._owned.update(dict.fromkeys(nodes.buffers_in(callback.results)))
        frame.release(results)


def _keeps_records(loop: nodes.Loop) -> bool:
    pushes = (each for each in nodes.walk(loop.body) if isinstance(each, nodes.Push))
    return any(push.stack.depth < loop.counter.depth for push in pushes)


def _form_of(result: Value, only_reads: bool) -> tuple[str, ...]:
    """Describe what a callback's result must be made into."""
    match result:
        case Scalar():
            return "python" if result.python is TRUE else "numpy", result.dtype.char
        case nodes.Complex(real):
            return _form_of(real, only_reads)[0] if isinstance(real, Scalar) else "dense", "D"
        case View():
            is_dense = result.strides == dense_strides(result.shape)
            return (
                "dense" if is_dense else "readable" if only_reads else "strided",
                result.dtype.char,
            )
    return ("object", "")
