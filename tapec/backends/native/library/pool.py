"""`parallel_for(body, context, chunks, idle)`: calls `body(context, chunk, thread)` for each chunk.

The caller works too, as thread 0. Each thread has a run of chunks, the same from one loop to the
next so that its cache stays useful, and then takes what the others have left: a slow or sleeping
worker delays nobody. While the caller waits for the last chunks, it calls `idle(context)` now and
then, unless that is null. The pool serves one loop at a time, and any other caller runs its own
loop alone. An idle worker polls briefly, yielding its core to whoever wants it (BLAS, for one), and
then sleeps. `retire()` ends the workers, unless a loop is running.

Threads and locks come from Python's portable C API, but workers have no interpreter state and never
take the GIL.
"""

from __future__ import annotations

from tapec.backends.native.library.builder import (
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Operand,
    Value,
    Variable,
    at_most,
    select,
)
from tapec.backends.native.loading.jit import Target
from tapec.backends.native.loading.workers import HEADER_WORDS, LINE_WORDS, NATIVE_ID

# The state starts with two lines of words.
_BUSY, _WORKERS, _BODY, _CONTEXT, _TEAM = range(5)
_UNFINISHED = LINE_WORDS
# Then each thread has a line. Its next chunk is its end less its tickets.
_TICKETS, _END, _ASLEEP, _LOCK, _RETIRING = range(NATIVE_ID + 1, NATIVE_ID + 6)

_POLLS, _PAUSES = 400, 8  # About 0.2 ms, which bridges the serial code between a function's loops.
_POLLS_PER_IDLE = 2048

_DECLARATIONS = """
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i64 @PyThread_get_thread_native_id()
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
"""


def define(symbol: str, target: Target) -> str:
    parts = _parallel_for(symbol, target), *(f(target) for f in (_start, _retire, _work, _drain))
    return "\n".join([*parts, f"declare i32 @{_yield_name(target)}()", _DECLARATIONS])


class _Word:
    """A word of the state. Every access is atomic and sequentially consistent."""

    def __init__(self, b: Builder, field: int, thread: Value | None = None) -> None:
        index = field if thread is None else thread * LINE_WORDS + (HEADER_WORDS + field)
        self._b, self._address = b, b.symbol("tapec.data.pool").offset(I64, index)

    def get(self) -> Value:
        return self._b.emit(I64, f"load atomic i64, {self._address} seq_cst, align 8")

    def pointer(self) -> Value:
        return self.get().cast("inttoptr", "ptr")

    def swap(self, new: Operand) -> Value:
        value = self._b.value(I64, new)
        return self._update(
            "xchg", value.cast("ptrtoint", "i64") if value.type == POINTER else value
        )

    def decrement(self) -> Value:
        """Return the value from before."""
        return self._update("sub", self._b.value(I64, 1))

    def _update(self, operation: str, value: Value) -> Value:
        return self._b.emit(I64, f"atomicrmw {operation} {self._address}, {value} seq_cst")


def _parallel_for(symbol: str, target: Target) -> str:
    b = Builder(target)
    body, context, chunks = b.parameter(POINTER), b.parameter(POINTER), b.parameter(I64)
    idle, caller = b.parameter(POINTER), b.value(I64, 0)
    wanted = at_most(b.symbol("tapec.data.threads").load(I64), chunks)
    with b.when(wanted > 1), b.when(_Word(b, _BUSY).swap(1).equals(0)):
        team = at_most(b.call(I64, "start", wanted - 1) + 1, wanted)
        for field, value in {_BODY: body, _CONTEXT: context, _TEAM: team}.items():
            _Word(b, field).swap(value)
        _Word(b, _UNFINISHED).swap(chunks)
        with b.loop(0, team) as thread:
            end = chunks * (thread + 1) // team
            _Word(b, _END, thread).swap(end)
            _Word(b, _TICKETS, thread).swap(end - chunks * thread // team)
            with b.when(_Word(b, _ASLEEP, thread).swap(0).equals(1)):
                b.call(VOID, "PyThread_release_lock", _Word(b, _LOCK, thread).pointer())
        b.call(VOID, "drain", caller)
        with b.forever() as done:
            with b.loop(0, _POLLS_PER_IDLE):
                _poll(b, done, _Word(b, _UNFINISHED), until_zero=True)
            with b.when(~idle.is_null()):
                b.call(VOID, idle, context)
        _Word(b, _BUSY).swap(0)
        b.finish()
    with b.loop(0, chunks) as chunk:
        b.call(VOID, body, context, chunk, caller)
    b.finish()
    return b.define(symbol, VOID, internal=False)


def _start(target: Target) -> str:
    """Start workers until there are as many as wanted, or the system refuses; return how many."""
    b = Builder(target)
    wanted, workers = b.parameter(I64), _Word(b, _WORKERS)
    with b.forever() as done:
        thread = workers.get() + 1
        b.leave(done, thread > wanted)
        with b.when(_Word(b, _LOCK, thread).get().equals(0)):  # A retired worker leaves its own.
            lock = b.call(POINTER, "PyThread_allocate_lock")
            b.leave(done, lock.is_null())
            b.call(I32, "PyThread_acquire_lock", lock, b.value(I32, 1))
            _Word(b, _LOCK, thread).swap(lock)
        # Starting a thread reads the interpreter's settings.
        gil = b.call(I32, "PyGILState_Ensure")
        argument = thread.cast("inttoptr", "ptr")
        identity = b.call(I64, "PyThread_start_new_thread", b.symbol("work"), argument)
        b.call(VOID, "PyGILState_Release", gil)
        b.leave(done, identity.cast("trunc", "i32").equals(-1))  # A C long may be 32 bits.
        workers.swap(thread)
    b.finish(workers.get())
    return b.define("start", I64)


def _retire(target: Target) -> str:
    """Wake each worker, once it sleeps, to return. Return how many there were."""
    b = Builder(target)
    with b.when(_Word(b, _BUSY).swap(1).equals(1)):
        b.finish(b.value(I64, 0))
    count = _Word(b, _WORKERS).swap(0)
    with b.loop(1, count + 1) as thread:
        with b.forever() as asleep:
            b.leave(asleep, _Word(b, _ASLEEP, thread).swap(0).equals(1))
            b.call(I32, _yield_name(target))
        _Word(b, _RETIRING, thread).swap(1)
        b.call(VOID, "PyThread_release_lock", _Word(b, _LOCK, thread).pointer())
        with b.forever() as gone:
            _poll(b, gone, _Word(b, _RETIRING, thread), until_zero=True)
    _Word(b, _BUSY).swap(0)
    b.finish(count)
    return b.define("retire", I64, internal=False)


def _work(target: Target) -> str:
    b = Builder(target)
    thread = b.parameter(POINTER).cast("ptrtoint", "i64")
    if "linux" in target.triple:
        _Word(b, NATIVE_ID, thread).swap(b.call(I64, "PyThread_get_thread_native_id"))
        affinity = b.symbol("tapec.data.affinity")
        with b.when((size := affinity.load(I64)) > 0):
            b.call(I32, "sched_setaffinity", b.value(I32, 0), size, affinity.offset(I64, 1))
    tickets, asleep, team = _Word(b, _TICKETS, thread), _Word(b, _ASLEEP, thread), _Word(b, _TEAM)
    with b.forever():
        with b.forever() as awake:
            with b.loop(0, _POLLS):
                _poll(b, awake, tickets, until_zero=False)
            asleep.swap(1)
            # Work may have come just before the flag rose. If its giver has lowered the flag, a
            # release is on its way and has to be consumed.
            with b.when(tickets.get() > 0):
                b.leave(awake, asleep.swap(0).equals(1))
            b.call(I32, "PyThread_acquire_lock", _Word(b, _LOCK, thread).pointer(), b.value(I32, 1))
            with b.when(_Word(b, _RETIRING, thread).swap(0).equals(1)):
                b.finish()
        with b.when(thread < team.get()):
            b.call(VOID, "drain", thread)
    return b.define("work", VOID)


def _drain(target: Target) -> str:
    """Run chunks until none is left. A ticket holds its loop open, so the loop is read after it."""
    b = Builder(target)
    thread, team = b.parameter(I64), _Word(b, _TEAM).get()
    owner = Variable(thread)
    with b.loop(0, team):
        tickets, end = _Word(b, _TICKETS, owner.get()), _Word(b, _END, owner.get())
        with b.forever() as empty:
            b.leave(empty, tickets.get() <= 0)
            ticket = tickets.decrement()
            b.leave(empty, ticket <= 0)
            body, context = _Word(b, _BODY).pointer(), _Word(b, _CONTEXT).pointer()
            b.call(VOID, body, context, end.get() - ticket, thread)
            _Word(b, _UNFINISHED).decrement()
        following = owner.get() + 1
        owner.set(select(following < team, following, 0))
    b.finish()
    return b.define("drain", VOID, "noinline")


def _poll(b: Builder, label: str, word: _Word, until_zero: bool) -> None:
    """Watch a word for a moment, leaving if it is zero, or else positive; then yield the core."""
    with b.loop(0, _PAUSES):
        b.leave(label, word.get().equals(0) if until_zero else word.get() > 0)
        if b.target.is_x86:
            b.call(VOID, "llvm.x86.sse2.pause")
    b.call(I32, _yield_name(b.target))


def _yield_name(target: Target) -> str:
    return "SwitchToThread" if "windows" in target.triple else "sched_yield"
