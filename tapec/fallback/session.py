"""The state of one instrumented run: what ran where, and where tensors may have been left."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from tapec.artifacts.outcomes import TapeStep
from tapec.fallback.unwrapping import Holders
from tapec_runtime.errors import CompileError
from tapec_runtime.singular import events
from tapec_runtime.tape.decisions import unseen
from tapec_runtime.tape.graph import EVERY_THREAD, Trace, context
from tapec_runtime.thread_state import ThreadState


class Path(NamedTuple):
    """How one of the user's functions ran."""

    code: CodeType
    #: "compiled", "tape", or "tensors" for one with no source, which is not instrumented.
    how: str
    #: Why it was not compiled, if that was tried.
    error: CompileError | None = None
    #: The lines of one stretch of it, if this is not about the whole function.
    lines: range | None = None
    #: What the compiler made of it.
    compiled: Any = None


class Order(enum.Enum):
    """Which derivatives of a compiled step may be asked for."""

    REVERSE = enum.auto()
    FORWARD = enum.auto()
    SECOND = enum.auto()


class CompiledCall(NamedTuple):
    """A call that has been compiled, but has not run."""

    #: It has the real objects of this call in place of terms.
    step: TapeStep
    #: Whether the pullback takes a cotangent for each leaf of the result.
    seeded: Sequence[bool]
    #: Gives the result, and `pullback(*cotangents)`, which gives a gradient for each tensor.
    run: Callable[[], tuple[Any, Callable[..., Sequence[Any]]]]
    #: Saves what a run may change, and returns the way to put that back. None if there is no way.
    save: Callable[[], Callable[[], None]] | None
    #: `push(cotangents, tangents)` gives the tangents of the outputs and then, for the second
    #: order, those of the gradients.
    push: Callable[..., Sequence[Any]] | None
    #: The specialisation, for `.explain()`, and whether it was made just now.
    code: Any
    is_new: bool


#: `compiler(function, args, kwargs, order, allowance)` runs none of the user's code, and may raise
#: `CompileError`.
Compiler = Callable[[Any, Sequence[Any], dict[str, Any], Order, float], CompiledCall]
#: How many stretches one call may wait for, unless it is itself long.
_MOST_COMPILES = 4


class Session:
    """Runs that are nested in one another share their holders, which the outermost cleans."""

    def __init__(self, compiler: Compiler | None, is_forward: bool = False) -> None:
        """With `is_forward`, the run's pullback will itself be recorded, to push tangents."""
        self.outer = current.session
        self.compiler = self.first_compiler = compiler
        self.transposes: int = is_forward + (self.outer.transposes if self.outer else 0)
        #: The work that no step of its own shows: calls of functions, and compiled steps.
        self.work = 0
        #: A share of the work that compiled loops have saved, for the code around them.
        self.spared = 0
        self.compiles_left = _MOST_COMPILES
        #: About how many statements were traced for each callee that this run has offered.
        self.offered: dict[CodeType, int] = {}
        #: What the compiler has refused in this run, and the code of the latest compiled step.
        self.declined: set[Any] = set()
        self.latest: Any = None
        #: The route to each Python function that has been called, with what that was made from.
        self.routes: dict[int, tuple[Any, ...]] = {}
        self.holders: Holders = self.outer.holders if self.outer else Holders()
        self.paths: dict[Any, Path] = {}
        #: What the user's `functools.cache` functions have returned for active arguments.
        self.cached: dict[Any, Any] = {}
        #: The functions in whose globals no tensor was found.
        self.without_tensors: set[CodeType] = set()

    def __enter__(self) -> Session:
        current.session = self
        running.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current.session = self.outer
        running.discard(self)

    @contextlib.contextmanager
    def uncompiled(self) -> Iterator[None]:
        """Offer no callee to the compiler for the length of a block."""
        compiler, self.compiler = self.compiler, None
        try:
            yield
        finally:
            self.compiler = compiler

    def carried(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that runs `function` as part of this session on any thread."""
        unseen("Work on another thread")
        traces = [trace for trace in context.traces if trace.owner is EVERY_THREAD]
        noticing = events.current.events, events.current.step, events.current.budget

        def on_any_thread(*args: Any, **kwargs: Any) -> Any:
            with self._joined(traces), events.noticing(*noticing):
                return function(*args, **kwargs)

        return on_any_thread

    @contextlib.contextmanager
    def _joined(self, traces: list[Trace]) -> Iterator[None]:
        saved = current.session, context.traces
        current.session, context.traces = self, list(traces)
        try:
            yield
        finally:
            current.session, context.traces = saved


class _Current(ThreadState):
    session: Session | None = None

    def restore(self, saved: dict[str, Any]) -> None:
        while self.session and self.session is not saved.get("session"):
            self.session.__exit__()
        super().restore(saved)


current = _Current()
#: The sessions that are open on any thread.
running: set[Session] = set()


def note(holder: Any, key: Any = Holders.ANYWHERE) -> None:
    """Remember that a tensor may have been put in one of the user's containers or objects."""
    session = current.session
    if session is not None:
        session.holders.note(holder, key)
