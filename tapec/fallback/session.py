"""The state of one instrumented run: what ran where, and where tensors may have been left."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from tapec.fallback.unwrapping import Holders
from tapec_runtime.errors import CompileError
from tapec_runtime.singular import events
from tapec_runtime.tape.graph import EVERY_THREAD, Trace, context


class Path(NamedTuple):
    """How one of the user's functions ran."""

    code: CodeType
    #: "compiled", "tape", or "tensors" for one with no source, which is not instrumented.
    how: str
    #: Why it was not compiled, if that was tried.
    error: CompileError | None = None


class CompiledCall(NamedTuple):
    """A call that has been compiled, but has not run."""

    #: The tensors whose data it reads, and the arrays and objects that it takes as constants.
    tensors: Sequence[Any]
    objects: Sequence[Any]
    #: For each leaf of the result: the pullback takes a cotangent for it; it depends on a tensor.
    seeded: Sequence[bool]
    varied: Sequence[bool]
    #: Gives the result, and `pullback(*cotangents)`, which gives a gradient for each tensor.
    run: Callable[[], tuple[Any, Callable[..., Sequence[Any]]]]
    #: It prints, logs or draws.
    has_effects: bool
    #: A float in its result that is a whole number may stand for an int. It then has no effects.
    may_give_ints: bool


#: `compiler(function, args, kwargs)` runs none of the user's code, and may raise `CompileError`.
Compiler = Callable[[Any, Sequence[Any], dict[str, Any]], CompiledCall]


class Session:
    """Runs that are nested in one another share their holders, which the outermost cleans."""

    def __init__(self, compiler: Compiler | None) -> None:
        self.outer = current.session
        self.compiler = compiler
        self.holders: Holders = self.outer.holders if self.outer else Holders()
        self.paths: dict[int, Path] = {}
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


class _Current(threading.local):
    session: Session | None = None


current = _Current()
#: The sessions that are open on any thread.
running: set[Session] = set()


def note(holder: Any, key: Any = Holders.ANYWHERE) -> None:
    """Remember that a tensor may have been put in one of the user's containers or objects."""
    session = current.session
    if session is not None:
        session.holders.note(holder, key)
