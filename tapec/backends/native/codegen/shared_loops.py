"""Shares the passes of an independent loop among the threads.

The loop becomes a function that runs a range of passes and leaves a *report*: the work that it did,
its totals, and why it stopped, if it did. Where the work of a pass is not known, the caller first
runs a few alone, and then more, until the rest look worth handing over. Work is counted, not timed,
so the chunks and the totals are the same for any number of threads.

A chunk that fails stops those after it, and the caller raises the earliest failure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tapec.backends.native.codegen import parallel
from tapec.backends.native.codegen.frame import FUEL, RETRY, UNWIND, Frame
from tapec.backends.native.codegen.parallel import CHUNK_COST, MOST_CHUNKS
from tapec.backends.native.codegen.schedule import collapsed
from tapec.backends.native.codegen.text import NULL, Code, Writer, i64, type_of
from tapec.backends.native.codegen.work import brief_work
from tapec.backends.native.loading.conventions import EXHAUSTED, LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import buffers_of
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import FLOAT, INT, TRUE, Expr
from tapec.backends.native.loops.nodes import Block, Loop
from tapec.backends.native.passes.independence import MANY_PASSES

# The words of a job, which the captured values follow. `_FAILED` has the first chunk that failed.
_FAILED, _ARENA, _TABLE, _REPORTS, _FIRST, _COUNT, _CHUNKS, _CAPTURED = range(0, 64, 8)
_NO_CHUNK, _INTERRUPTED = MOST_CHUNKS, -1
# The words of a report. The totals follow, or else the details of the failure.
_WORK, _RAISER, _DETAIL_COUNT, _VALUES = range(0, 32, 8)

_JOB, _CHUNK, _THREAD = Code("ptr", "%job"), Code("i64", "%chunk"), Code("i64", "%thread")
_LEAVE = "leave"


def is_worthwhile(loop: Loop) -> bool:
    return loop.independent and (brief_work(loop) or FUEL) >= 2 * CHUNK_COST


def write(frame: Frame, loop: Loop, write_loop: Callable[[Frame, Loop], None]) -> None:
    """`write_loop` writes the statements of an ordinary loop in a function."""
    w, name = frame.w, f"passes{len(frame.extras)}"
    frame.extras.append(_idle_text(name))
    checks = (each for each in nodes.walk(loop.body) if isinstance(each, nodes.Check))
    size = _VALUES + 8 * max([len(loop.carried), *(len(check.details) for check in checks)])
    captured = [key for key in _names_used(loop) if key in w.known]
    chunk = _ChunkFrame(frame, size)
    for k, key in enumerate(captured):
        code = chunk.w.load(w.known[key][0].type, _JOB, _CAPTURED + 8 * k)
        if isinstance(key, Buffer):
            chunk.bind(key, code, chunk.nobody)  # Counts of references are for one thread.
        else:
            chunk.values.bind(key, code)
    frame.extras.append(chunk.text(name, loop, write_loop))

    reports = w.cell(f"[{MOST_CHUNKS * size} x i8]")
    header = [i64(_NO_CHUNK), frame.arena, Code("ptr", "%table"), reports, *[i64(0)] * 3]
    job = w.words([*header, *(w.known[key][0] for key in captured)])
    _Caller(frame, loop, job, reports, size).write(name)


def _names_used(loop: Loop) -> list[Expr | Buffer]:
    sources = [*loop.body.yields]
    for each in nodes.walk(loop.body):
        sources += [*nodes.operands_of(each), *nodes.exits_of(each)]
    buffers = sorted(buffers_of(sources), key=lambda buffer: buffer.serial)
    exprs = [x for each in sources for x in nodes.exprs_of(each)]
    exprs += [x for buffer in buffers for x in (*buffer.shape, *buffer.strides)]
    return [*buffers, *(expr for expr in ex.walk(exprs) if expr.op == "variable")]


def _failed(w: Writer, job: Code) -> Code:
    return w.new("i64", f"load atomic i64, {w.offset(job, _FAILED)} monotonic, align 8")


def _stop_from(w: Writer, chunk: Code) -> None:
    w.new("i64", f"atomicrmw min {w.offset(_JOB, _FAILED)}, {chunk} monotonic")


def _look_for_signals(w: Writer) -> None:
    with w.unless(w.compare("icmp eq", _failed(w, _JOB), _INTERRUPTED)):
        is_calm = w.call("i1", "arena.poll", w.load("ptr", _JOB, _ARENA))
        _stop_from(w, w.select(is_calm, i64(_NO_CHUNK), i64(_INTERRUPTED)))


def _idle_text(name: str) -> str:
    _look_for_signals(w := Writer())
    w.line("  ret void")
    return w.text(f"internal void @{name}.idle({_JOB}) nounwind")


class _ChunkFrame(Frame):
    """The function that runs one chunk. The calling thread keeps its arena, and others make one."""

    def __init__(self, caller: Frame, report_size: int) -> None:
        super().__init__(caller.values.notes, caller.numbers)
        self.table, self.extras = caller.table, caller.extras
        w = self.w
        w.line(f"  %table = load ptr, {w.offset(_JOB, _TABLE)}")
        place = w.binary("mul", _CHUNK, report_size)
        self._report = w.offset(w.load("ptr", _JOB, _REPORTS), place)
        self._is_caller = w.compare("icmp eq", _THREAD, 0)
        w.store(i64(0), self._report, _WORK)
        w.store(w.load("ptr", _JOB, _ARENA), arena := w.cell("ptr"))
        with w.unless(self._is_caller):
            w.store(w.call("ptr", "arena.create"), arena)
        self.arena = w.load("ptr", arena)

    def poll(self) -> None:
        self._add_work(i64(FUEL))
        with self.w.unless(self.w.binary("xor", self._is_caller, 1)):
            _look_for_signals(self.w)
        self._go_on()

    def _go_on(self) -> None:
        self.w.require(self.w.compare("icmp sgt", _failed(self.w, _JOB), _CHUNK), _LEAVE)

    def _add_work(self, work: Code) -> None:
        w = self.w
        w.store(w.binary("add", w.load("i64", self._report, _WORK), work), self._report, _WORK)

    def fail(self, raiser: Code, details: Sequence[Code] = ()) -> None:
        for k, word in enumerate([raiser, i64(len(details)), *details]):
            self.w.store(word, self._report, _RAISER + 8 * k)
        _stop_from(self.w, _CHUNK)
        self.w.jump(_LEAVE)

    def text(self, name: str, loop: Loop, write_loop: Callable[[Frame, Loop], None]) -> str:
        w = self.w
        self.expect(self.arena, EXHAUSTED)
        self._go_on()
        words = (w.load("i64", _JOB, at) for at in (_FIRST, _COUNT, _CHUNKS))
        first, count, chunks, chunk = map(self.values.counter, (*words, _CHUNK))
        start, end = (count * each // ex.maximum(chunks, 1) for each in (chunk, chunk + 1))
        counter = ex.variable(INT, loop.counter.depth, (0, LONGEST))
        statements = [nodes.Let(loop.counter, first + start + counter), *loop.body.statements]
        own = Loop(loop.results, counter, end - start, loop.carried, [], Block(statements))
        own.initial = [ex.constant(0, each.dtype) for each in loop.carried]
        own.body.yields = loop.body.yields
        write_loop(self, own)
        for k, total in enumerate(loop.results):
            w.store(w.known[total][0], self._report, _VALUES + 8 * k)
        self._add_work(w.binary("sub", i64(FUEL), w.load("i64", self._fuel)))
        w.jump(_LEAVE)

        self.write_faults()
        w.start(RETRY)
        self.fail(NULL)
        w.start(_LEAVE)
        with w.unless(w.binary("or", self._is_caller, w.compare("icmp eq", self.arena, NULL))):
            w.call("void", "arena.destroy", self.arena)
        w.line("  ret void")
        return self.function_text(f"internal void @{name}({_JOB}, {_CHUNK}, {_THREAD})")


class _Caller:
    """Hands out the passes in rounds, and gathers the reports."""

    def __init__(self, frame: Frame, loop: Loop, job: Code, reports: Code, size: int) -> None:
        self.frame, self.w, self.values, self.loop = frame, frame.w, frame.values, loop
        self._job, self._reports, self._size = job, reports, size

    def write(self, name: str) -> None:
        w, values, loop = self.w, self.values, self.loop
        assert loop.count is not None
        starts = [ex.ZERO, ex.ZERO, *(x for x in loop.initial if isinstance(x, Expr))]
        done, work, *totals = cells = [(w.cell(type_of(x.dtype)), x.dtype) for x in starts]
        for (cell, _), start in zip(cells, starts, strict=True):
            w.store(values(start), cell)
        with w.loop(None) as (_, after):
            first = self._read(*done)
            w.branch(values(first < loop.count), onward := w.label(), after)
            w.start(onward)
            count, chunks = self._round(first, loop.count - first, self._read(*work))
            for at, word in {_FIRST: first, _COUNT: count, _CHUNKS: chunks}.items():
                w.store(values(word), self._job, at)
            body, idle = Code("ptr", f"@{name}"), Code("ptr", f"@{name}.idle")
            w.call("void", "tapec.parallel_for", body, self._job, values(chunks), idle)
            self._raise_any()
            w.store(values(first + count), done[0])
            with w.loop(values(chunks)) as (chunk, _):
                report = self._report(chunk)
                self.frame.spend(w.load("i64", report, _WORK))
                places = [_WORK, *range(_VALUES, _VALUES + 8 * len(totals), 8)]
                for (cell, dtype), at in zip([work, *totals], places, strict=True):
                    part = self._read(w.offset(report, at), dtype)
                    w.store(values(self._read(cell, dtype) + part), cell)
        for result, (cell, dtype) in zip(loop.results, totals, strict=True):
            w.remember(result, w.load(type_of(dtype), cell))

    def _read(self, cell: Code, dtype: np.dtype) -> Expr:
        variable = ex.variable(dtype, 0)
        self.values.bind(variable, self.w.load(type_of(dtype), cell))
        return variable

    def _report(self, chunk: Code) -> Code:
        return self.w.offset(self._reports, self.w.binary("mul", chunk, self._size))

    def _round(self, done: Expr, left: Expr, work: Expr) -> tuple[Expr, Expr]:
        """Return how many passes to run next, and in how many chunks."""
        known = brief_work(replace(self.loop, count=ex.ONE))
        so_far = ex.cast(work, FLOAT) / ex.cast(ex.maximum(done, 1), FLOAT)
        each = so_far if known is None else ex.constant(known, FLOAT)
        wanted = ex.minimum(each * ex.cast(left, FLOAT) / CHUNK_COST, MOST_CHUNKS)
        chunks = ex.minimum(ex.cast(wanted, INT), left)
        shares = (chunks > 1) & (left >= MANY_PASSES if _has_large_steps(self.loop) else TRUE)
        trial = ex.minimum(ex.maximum(3 * done, left // MOST_CHUNKS + 1), left)
        count = ex.select(shares, left, trial) if known is None else left
        return count, ex.select(shares, chunks, 1)

    def _raise_any(self) -> None:
        w = self.w
        with w.unless(w.compare("icmp eq", failed := _failed(w, self._job), _NO_CHUNK), rare=True):
            w.require(w.compare("icmp ne", failed, _INTERRUPTED), UNWIND)
            report = self._report(failed)
            raiser = self.frame.expect(w.load("ptr", report, _RAISER), RETRY)
            details = w.offset(report, _VALUES), w.load("i64", report, _DETAIL_COUNT)
            w.call("void", "arena.fail", self.frame.arena, raiser, *details)
            w.jump(UNWIND)
            w.start(w.label())


def _has_large_steps(loop: Loop) -> bool:
    """Tell whether a single pass may have work for all the threads."""
    return any(
        parallel.shared_axis(collapsed(each)) is not None
        if isinstance(each, nodes.Kernel)
        else isinstance(each, nodes.Routine) and (brief_work(each) or FUEL) >= 2 * CHUNK_COST
        for each in nodes.walk(loop.body)
    )
