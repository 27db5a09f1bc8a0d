"""The edge of an instrumented call: stand-ins go in, and none is left behind when it ends."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec.fallback.calls import callee
from tapec.fallback.reach import active_within
from tapec.fallback.routes import hidden_within
from tapec.fallback.session import Compiler, Session, current
from tapec.fallback.unwrapping import Holders, Scrubber
from tapec_runtime import nests
from tapec_runtime.errors import EscapeError
from tapec_runtime.tape.access import ATOMS, copied, exposed, is_active, read
from tapec_runtime.tape.graph import (
    EVERY_THREAD,
    Node,
    Value,
    context,
    escaped,
    is_inexact,
    recorders,
    wrap,
)
from tapec_runtime.tape.labels import has_labels, unwrapped
from tapec_runtime.tape.memory import forget, written
from tapec_runtime.tape.results import kind_of
from tapec_runtime.tape.tensor import Standin, Tensor
from tapec_runtime.tape.variables import Variable
from tapec_runtime.thread_state import restoring


class Run:
    """One instrumented call. Afterwards the user's objects hold no stand-ins."""

    def __init__(self, compiler: Compiler | None, is_forward: bool = False) -> None:
        self.session = Session(compiler, is_forward)
        #: The class in which results go to a `GradientTape` that is recording around the call.
        self.kind: type[Value] = Tensor
        #: Arrays that the user can reach afterwards, and that steps may hold.
        self.shared: list[np.ndarray] = []
        self._copies: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._scrubber = Scrubber(self._left_behind)

    def passed(self, nest: Any, convert: Callable[[Any], Any]) -> Any:
        """Return the nest with each leaf converted. Containers that change are copied."""
        return nests.map_copying(convert, nest, self._note_copy)

    def _note_copy(self, given: Any, twin: Any) -> None:
        self._copies.append((given, twin, _contents(twin)))
        self._scrubber.substitute(twin, given)

    def standin(self, tensor: Any) -> Any:
        """Return a stand-in for one of the user's tensors, whose own data must never change."""
        if not isinstance(tensor, Value) or tensor._mutable:
            return tensor
        self.kind = tensor._tensor if isinstance(tensor, Variable) else tensor._kind
        if has_labels(tensor):
            return tensor._as(Standin)  # type: ignore[attr-defined]
        data = np.array(tensor._primal)
        data, node = data if data.ndim else data[()], tensor._node
        return wrap(Standin, data, node) if is_inexact(data) else data

    def result(self, data: Any, node: Node | None) -> Any:
        """Return bare data, as a tensor if a trace that is still recording follows it."""
        if node is None or not (traces := recorders((node,))):
            return data
        is_inner = current.session or any(trace.owner is EVERY_THREAD for trace in traces)
        return wrap(Standin if is_inner else self.kind, data, node)

    def finish(self, *loose: Any, reachable: Sequence[Any] = ()) -> list[Any]:
        """Pass on the writes to copied containers, and clean the user's objects and `loose`."""
        cleaned = self._scrubber.cleaned
        for given, twin, before in self._copies:
            now = _contents(twin)
            if now.keys() == before.keys() and all(now[key] is before[key] for key in now):
                continue
            if self.session.outer:
                self.session.holders.note(given, Holders.ANYWHERE)
            if isinstance(given, list):
                given[:] = map(cleaned, twin)
            elif isinstance(given, dict):
                given.clear()
                given.update({key: cleaned(part) for key, part in now.items()})
            else:
                for name, part in now.items():
                    object.__setattr__(given, name, cleaned(part))
        if not self.session.outer and self.session.holders.places:
            self._scrubber.clean(self.session.holders)
        results = [each if type(each) in ATOMS else cleaned(each) for each in loose]
        if written and context.traces and not self.session.outer:
            hidden = hidden_within((reachable, results))
            for trace in context.traces:
                forget(trace)
            if hidden:
                error = EscapeError(
                    "The function stored a tensor in a plain array that outlives the call, where "
                    "the tape cannot follow it.",
                    "Allocate the array inside the function, and return it.",
                )
                raise escaped(error, context.traces)
        return results

    def _left_behind(self, standin: Any) -> Any:
        if self.session.outer:
            return standin
        if has_labels(standin):
            return standin._as(self.kind) if is_active(standin) else unwrapped(standin)
        data, node = read(standin)
        if node is not None and recorders((node,)):
            found = self.result(np.array(data)[()], node)
            return standin if type(found) is Standin else found
        if isinstance(data, np.ndarray):
            self.shared.append(standin._primal)
        return standin._primal


def _contents(container: Any) -> dict[Any, Any]:
    parts = nests.children(container) or {}
    return (
        parts if isinstance(container, (list, dict)) else getattr(container, "__dict__", {}) | parts
    )


@contextlib.contextmanager
def _variables_as_arrays() -> Iterator[None]:
    context.kind = Standin
    try:
        yield
    finally:
        context.kind = None


@restoring
def call_on_tape(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    compiler: Compiler | None,
) -> Any:
    """Call a function for the user's own tapes, if any are open: compiled, or else instrumented."""
    if current.session is not None:
        return callee(function)(*args, **kwargs)
    run = Run(compiler)
    tensors = [leaf for leaf in nests.leaves((args, kwargs)) if isinstance(leaf, Value)]
    tensors += active_within((function, args, kwargs))
    if not tensors:
        return function(*args, **kwargs)
    run.kind = kind_of(tensors)
    # A variable stays itself, since the function may assign to it.
    args, kwargs = run.passed(
        (args, kwargs), lambda leaf: leaf if isinstance(leaf, Variable) else run.standin(leaf)
    )
    try:
        with run.session, _variables_as_arrays():
            value = callee(function)(*args, **kwargs)
            outputs = [
                (exposed(leaf), None) if has_labels(leaf) else read(leaf)
                for leaf in nests.leaves(value)
            ]
        leaves = [
            wrap(run.kind, copied(data), node) if is_inexact(data) else run.kind._constant(data)
            for data, node in outputs
        ]
    except BaseException as error:
        run.finish(error)
        raise
    return run.finish(nests.unflatten(value, leaves), reachable=(function, args, kwargs))[0]
