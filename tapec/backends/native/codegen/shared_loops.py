"""Shares the passes of an independent loop among the threads.

The loop becomes a function that runs a range of passes and leaves a *report*: the work that it did,
its totals, and why it stopped, if it did. Where the work of a pass is not known, the caller first
runs a few alone, and then more, until the rest look worth handing over. Work is counted, not timed,
so the chunks and the totals are the same for any number of threads. `partial_totals` has the arrays
that passes add to together, and the totals that keep their order.

A chunk that fails stops those after it, and the caller raises the earliest failure.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tapec.backends.native.codegen import parallel
from tapec.backends.native.codegen.arena import HEADER
from tapec.backends.native.codegen.frame import FUEL, RETRY, UNWIND, Frame
from tapec.backends.native.codegen.parallel import CHUNK_COST, MOST_CHUNKS, WORK_PER_ELEMENT
from tapec.backends.native.codegen.partial_totals import Accumulator, Terms, add_terms
from tapec.backends.native.codegen.schedule import collapsed
from tapec.backends.native.codegen.stacks import StackCode
from tapec.backends.native.codegen.text import NULL, Code, Writer, i64, type_of
from tapec.backends.native.codegen.work import brief_work
from tapec.backends.native.loading.conventions import EXHAUSTED, LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import buffers_of
from tapec.backends.native.loops.buffers import Buffer
from tapec.backends.native.loops.expressions import FLOAT, INT, TRUE, Expr
from tapec.backends.native.loops.nodes import Block, Loop, Stack
from tapec.backends.native.passes.independence import MANY_PASSES, ordered_slots, way_of_total
from tapec.backends.native.passes.ordered_totals import with_terms_pushed

# The words of a job, which the captured values follow. `_FAILED` has the first chunk that failed.
_FAILED, _ARENAS, _TABLE, _REPORTS, _FIRST, _COUNT, _CHUNKS, _CAPTURED = range(0, 64, 8)
_NO_CHUNK, _INTERRUPTED = MOST_CHUNKS, -1
# The words of a report. The parts of the totals follow, or else the details of the failure.
_WORK, _ARENA, _RAISER, _DETAIL_COUNT, _VALUES = range(0, 40, 8)
# The most elements in all the chunks' accumulators, unless there are very few chunks. One thread
# adds them up, and beyond what the arenas keep they are new memory at each call.
_MOST_ELEMENTS, _FEWEST_CHUNKS = 1 << 20, 4
# The most passes in a round that keeps terms, or if each pass has a loop of them, the most work.
_MOST_TERMS, _MOST_WORK_WITH_TERMS = 1 << 20, MOST_CHUNKS * CHUNK_COST

WriteLoop = Callable[[Frame, Loop, Mapping[Stack, StackCode]], None]

_JOB, _CHUNK, _THREAD = Code("ptr", "%job"), Code("i64", "%chunk"), Code("i64", "%thread")
_LEAVE = "leave"


class _Parts:
    """A loop without the totals that keep their order, and all that its chunks add up."""

    def __init__(self, whole: Loop) -> None:
        self.loop = whole
        #: The slot that each such total had, and the stack for its terms.
        self.ordered = {slot: Stack(0) for slot in ordered_slots(whole)}
        for slot, stack in self.ordered.items():
            self.loop = with_terms_pushed(self.loop, slot, stack)
        self.ways = [str(way_of_total(whole, slot)) for slot in range(len(whole.carried))]
        #: The slots of the other totals.
        self.regrouped = [k for k in range(len(whole.carried)) if k not in self.ordered]
        self.accumulators = [Accumulator(*each) for each in whole.accumulators.items()]
        self.words = len(self.loop.carried) + 2 * len(self.ordered) + len(self.accumulators)

    @property
    def has_loop_of_terms(self) -> bool:
        loops = (each for each in nodes.walk(self.loop.body) if isinstance(each, Loop))
        pushes = (x for each in loops for x in nodes.walk(each.body) if isinstance(x, nodes.Push))
        return any(push.stack in self.ordered.values() for push in pushes)


def write(frame: Frame, loop: Loop, write_loop: WriteLoop, stack_notes: str) -> None:
    """`write_loop` writes the statements of an ordinary loop in a function."""
    w, name, parts = frame.w, f"passes{len(frame.extras)}", _Parts(loop)
    frame.extras.append(_idle_text(name))
    checks = (each for each in nodes.walk(loop.body) if isinstance(each, nodes.Check))
    size = _VALUES + 8 * max([parts.words, *(len(check.details) for check in checks)])
    captured = [key for key in _names_used(loop) if key in w.known]
    totals = [w.cell(type_of(total.dtype)) for total in loop.carried]
    words = [*(w.known[key][0] for key in captured), *(totals[slot] for slot in parts.ordered)]

    chunk = _ChunkFrame(frame, size)
    codes = [chunk.w.load(word.type, _JOB, _CAPTURED + 8 * k) for k, word in enumerate(words)]
    for key, code in zip(captured, codes, strict=False):
        if isinstance(key, Buffer):
            chunk.bind(key, code, chunk.nobody)  # Counts of references are for one thread.
        else:
            chunk.values.bind(key, code)
    dtypes = [loop.carried[slot].dtype for slot in parts.ordered]
    ordered = list(zip(codes[len(captured) :], dtypes, strict=True))
    frame.extras.append(chunk.text(name, parts, ordered, write_loop, stack_notes))

    reports = w.cell(f"[{MOST_CHUNKS * size} x i8]")
    arenas = frame.expect(w.call("ptr", "arena.helpers", frame.arena), EXHAUSTED)
    header = [i64(_NO_CHUNK), arenas, Code("ptr", "%table"), reports, *[i64(0)] * 3]
    _Caller(frame, loop, parts, w.words([*header, *words]), reports, size).write(name, totals)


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
        is_calm = w.call("i1", "arena.poll", w.load("ptr", w.load("ptr", _JOB, _ARENAS)))
        _stop_from(w, w.select(is_calm, i64(_NO_CHUNK), i64(_INTERRUPTED)))


def _idle_text(name: str) -> str:
    _look_for_signals(w := Writer())
    w.line("  ret void")
    return w.text(f"internal void @{name}.idle({_JOB}) nounwind")


class _ChunkFrame(Frame):
    """The function that runs one chunk. Each thread has an arena."""

    def __init__(self, caller: Frame, report_size: int) -> None:
        super().__init__(caller.values.notes, caller.numbers)
        self.table, self.extras = caller.table, caller.extras
        w = self.w
        w.line(f"  %table = load ptr, {w.offset(_JOB, _TABLE)}")
        place = w.binary("mul", _CHUNK, report_size)
        self._report = w.offset(w.load("ptr", _JOB, _REPORTS), place)
        self._is_caller = w.compare("icmp eq", _THREAD, 0)
        w.store(i64(0), self._report, _WORK)
        own = w.offset(w.load("ptr", _JOB, _ARENAS), _THREAD, "ptr")
        with w.unless(w.compare("icmp ne", w.load("ptr", own), NULL)):
            w.store(w.call("ptr", "arena.create"), own)
        self.arena = w.load("ptr", own)
        w.store(self.arena, self._report, _ARENA)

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

    def _open(self, accumulator: Accumulator, is_first: Code) -> Code:
        """Return the block that holds this chunk's part."""
        size = self.w.select(is_first, i64(0), self.values(accumulator.bytes))
        block = self.expect(self.w.call("ptr", "arena.allocate", self.arena, size), EXHAUSTED)
        accumulator.open(self.values, is_first, self.w.offset(block, HEADER))
        return block

    def text(
        self,
        name: str,
        parts: _Parts,
        ordered: list[tuple[Code, np.dtype]],
        write_loop: WriteLoop,
        stack_notes: str,
    ) -> str:
        """`ordered` has the address and the dtype of each total that keeps its order."""
        w, loop, is_first = self.w, parts.loop, self.w.compare("icmp eq", _CHUNK, 0)
        self.expect(self.arena, EXHAUSTED)
        self._go_on()
        blocks = [self._open(each, is_first) for each in parts.accumulators]
        terms = [Terms(self, stack_notes, is_first, *total) for total in ordered]
        words = (w.load("i64", _JOB, at) for at in (_FIRST, _COUNT, _CHUNKS))
        first, count, chunks, chunk = map(self.values.counter, (*words, _CHUNK))
        start, end = (count * each // ex.maximum(chunks, 1) for each in (chunk, chunk + 1))
        counter = ex.variable(INT, loop.counter.depth, (0, LONGEST))
        statements = [nodes.Let(loop.counter, first + start + counter), *loop.body.statements]
        own = Loop(loop.results, counter, end - start, loop.carried, [], Block(statements))
        own.initial = [
            ex.identity_of(parts.ways[slot], total.dtype)
            for slot, total in zip(parts.regrouped, loop.carried, strict=True)
        ]
        own.body.yields = loop.body.yields
        write_loop(self, own, dict(zip(parts.ordered.values(), terms, strict=True)))
        found = [w.known[total][0] for total in loop.results]
        found += [word for each in terms for word in (each.block, each.count())]
        for k, word in enumerate([*found, *blocks]):
            w.store(word, self._report, _VALUES + 8 * k)
        self._add_work(w.binary("sub", i64(FUEL), w.load("i64", self._fuel)))
        w.jump(_LEAVE)

        self.write_faults()
        w.start(RETRY)
        self.fail(NULL)
        w.start(_LEAVE)
        w.line("  ret void")
        return self.function_text(f"internal void @{name}({_JOB}, {_CHUNK}, {_THREAD})")


class _Caller:
    """Hands out the passes in rounds, and gathers the reports."""

    def __init__(
        self, frame: Frame, loop: Loop, parts: _Parts, job: Code, reports: Code, size: int
    ) -> None:
        self.frame, self.w, self.values, self.loop = frame, frame.w, frame.values, loop
        self._parts, self._job, self._reports, self._size = parts, job, reports, size

    def write(self, name: str, totals: list[Code]) -> None:
        """`totals` has a cell for each slot of the loop."""
        w, values, loop = self.w, self.values, self.loop
        assert loop.count is not None
        done, work = (w.cell("i64"), INT), (w.cell("i64"), INT)
        starts = [ex.ZERO, ex.ZERO, *(x for x in loop.initial if isinstance(x, Expr))]
        for cell, start in zip([done[0], work[0], *totals], starts, strict=True):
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
                self._add(work[0], w.offset(report, _WORK), INT)
                self._join(report, w.compare("icmp eq", chunk, 0), totals)
                self.frame.spend(w.load("i64", report, _WORK))
        for result, cell in zip(loop.results, totals, strict=True):
            w.remember(result, w.load(type_of(result.dtype), cell))

    def _join(self, report: Code, is_first: Code, totals: list[Code]) -> None:
        w, parts, carried = self.w, self._parts, self.loop.carried
        places = (w.offset(report, _VALUES + 8 * k) for k in range(parts.words))
        arena = w.load("ptr", report, _ARENA)
        for slot in parts.regrouped:
            self._add(totals[slot], next(places), carried[slot].dtype, parts.ways[slot])
        for slot in parts.ordered:
            block, count = w.load("ptr", next(places)), w.load("i64", next(places))
            add_terms(self.frame, totals[slot], carried[slot].dtype, block, count)
            w.call("void", "arena.release", arena, block)
        for accumulator in parts.accumulators:
            block = w.load("ptr", next(places))
            with w.unless(is_first):
                accumulator.join(self.values, w.offset(block, HEADER))
            w.call("void", "arena.release", arena, block)

    def _add(self, cell: Code, part: Code, dtype: np.dtype, way: str = "add") -> None:
        total = ex.apply(way, self._read(cell, dtype), self._read(part, dtype))
        self.w.store(self.values(total), cell)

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
        most = self._longest_round(left, each)
        elements = ex.cast(sum((x.size for x in self._parts.accumulators), ex.ONE), FLOAT)
        least_work = ex.maximum(elements * WORK_PER_ELEMENT, CHUNK_COST)
        room = ex.minimum(ex.maximum(_MOST_ELEMENTS / elements, _FEWEST_CHUNKS), MOST_CHUNKS)
        wanted = ex.minimum(each * ex.cast(most, FLOAT) / least_work, room)
        chunks = ex.minimum(ex.cast(wanted, INT), most)
        shares = (chunks > 1) & (left >= MANY_PASSES if _has_large_steps(self.loop) else TRUE)
        trial = ex.minimum(ex.maximum(3 * done, left // MOST_CHUNKS + 1), left)
        count = ex.select(shares, most, trial if known is None else left)
        return count, ex.select(shares, chunks, 1)

    def _longest_round(self, left: Expr, each: Expr) -> Expr:
        """Return the most passes whose terms, if they keep any, fit in memory together."""
        if self._parts.has_loop_of_terms:
            return ex.minimum(left, ex.cast(_MOST_WORK_WITH_TERMS / ex.maximum(each, 1), INT))
        return ex.minimum(left, _MOST_TERMS) if self._parts.ordered else left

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
        parallel.cut_of(collapsed(each)) is not None
        if isinstance(each, nodes.Kernel)
        else isinstance(each, nodes.Routine) and (brief_work(each) or FUEL) >= 2 * CHUNK_COST
        for each in nodes.walk(loop.body)
    )
