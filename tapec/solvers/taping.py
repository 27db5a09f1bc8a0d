"""An implicit solver on the tape: it runs unrecorded, and its chord steps are recorded."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tapec import fallback
from tapec.fallback.reach import active_within
from tapec.fallback.session import current, running
from tapec.solvers.chord import stepped
from tapec.solvers.problem import Problem
from tapec_runtime import nests
from tapec_runtime.detaching import detached, is_number
from tapec_runtime.errors import SolutionError
from tapec_runtime.locks import freed_by_fork
from tapec_runtime.tape.access import exposed, read
from tapec_runtime.tape.graph import EVERY_THREAD, Trace, context, recorders
from tapec_runtime.tape.results import kind_of, tripwire

# A persistent tape can differentiate its own gradients any number of times. It gets this many
# orders beyond the first, and an error past them.
_SPARE_ORDERS = 4
_pausing = freed_by_fork()


def solution(problem: Problem, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not (context.traces or running):
        return _in_kind(problem.solve(args, kwargs), (args, kwargs))
    bare = detached((args, kwargs))
    hidden = list(active_within((problem.solver, problem.residual, bare)))
    with _unrecorded(hidden):
        found = detached(problem.solve(*bare))
    if not hidden and next(active_within((args, kwargs)), None) is None:
        return _in_kind(found, (args, kwargs))
    found = problem.checked(found)
    residuals = _residuals(problem, found, args, kwargs)
    traces = recorders(read(each)[1] for each in residuals)
    if not traces:
        return _in_kind(found, (args, kwargs))
    with _unrecorded(hidden):
        inverse = problem.inverse(found, *bare)
    is_unbounded = any(trace.records_itself for trace in traces)
    order = len(traces) + _SPARE_ORDERS * is_unbounded
    leaves = stepped(list(filter(is_number, nests.leaves(found))), residuals, *inverse)
    for _ in range(order - 1):
        leaves = stepped(
            leaves, _residuals(problem, _filled(found, leaves), args, kwargs), *inverse
        )
    if is_unbounded:
        error = SolutionError(
            f"One persistent tape differentiates an implicit solver only to order {order}.",
            "Nest a tape, or a transform, for each further order.",
        )
        leaves = [leaf + tripwire(leaf, order, error) for leaf in leaves]
    return _filled(found, leaves)


def _in_kind(found: Any, arguments: Any) -> Any:
    """Return a constant solution as tensors, if the user's tensors went in."""
    kind = kind_of(nests.leaves(arguments))
    if kind._mutable:
        return found
    return nests.map_leaves(lambda leaf: kind._constant(leaf) if is_number(leaf) else leaf, found)


def _filled(found: Any, numbers: list[Any]) -> Any:
    remaining = iter(numbers)
    return nests.map_leaves(lambda leaf: next(remaining) if is_number(leaf) else leaf, found)


def _residuals(problem: Problem, at: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given, keywords = problem.residual_call(at, args, kwargs)
    value = fallback.call_on_tape(problem.residual, given, keywords, None)
    return [exposed(leaf) for leaf in nests.leaves(value)]


class _OtherThreads:
    """As the owner of a trace, it equals every thread but those that are in a solver."""

    def __init__(self) -> None:
        self.paused: list[int] = []

    def __eq__(self, thread: object) -> bool:
        return isinstance(thread, int) and thread not in self.paused

    __hash__ = object.__hash__


@contextlib.contextmanager
def _unrecorded(hidden: list[Any]) -> Iterator[None]:
    """Run code as if nothing were recording, though it can reach the active values `hidden`."""
    saved = context.traces, current.session
    with contextlib.ExitStack() as stack:
        for trace in recorders(read(each)[1] for each in hidden):
            stack.enter_context(_paused(trace))
        # A run in no session would clear away the stand-ins that it finds in the user's objects.
        context.traces, current.session = [], current.session if hidden else None
        try:
            yield
        finally:
            context.traces, current.session = saved


@contextlib.contextmanager
def _paused(trace: Trace) -> Iterator[None]:
    thread = threading.get_ident()
    with _pausing:
        owner = _OtherThreads() if trace.owner is EVERY_THREAD else trace.owner
        if isinstance(owner, _OtherThreads):
            owner.paused.append(thread)
        trace.owner = owner if isinstance(owner, _OtherThreads) else None
    try:
        yield
    finally:
        with _pausing:
            if isinstance(owner, _OtherThreads):
                owner.paused.remove(thread)
                owner = owner if owner.paused else EVERY_THREAD
            trace.owner = owner
