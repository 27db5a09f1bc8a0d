"""Sweeps for a `GradientTape`, which cannot run the user's block again at a singular point.

It replays the recorded steps there instead. If the sweep is itself being recorded, the outer tapes
get one step in its place, whose pullback is settled in the same way when it is asked for.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec_runtime import kernels, vectors
from tapec_runtime.singular import inquiry
from tapec_runtime.singular.events import Events, Kind, Site, noticing
from tapec_runtime.singular.neighbourhood import Neighbourhood
from tapec_runtime.tape.access import read, record
from tapec_runtime.tape.graph import Node, Trace, plain, recorders, wrap
from tapec_runtime.tape.memory import forget
from tapec_runtime.tape.replay import FormulaStep, Replay
from tapec_runtime.tape.results import parts_of
from tapec_runtime.tape.steps import Parts, Step, conjugate
from tapec_runtime.tape.sweep import sweep
from tapec_runtime.tape.tensor import Standin

#: `pull(trace, steps, targets, sources, weights)` gives a cotangent or None for each source.
Pull = Callable[[Trace, list[Step], Sequence[Any], Sequence[Any], Sequence[Any]], list[Any]]
#: Takes a change in each of its inputs, and gives its results.
Formula = Callable[[Sequence[Any]], list[Any]]


def settled_sweep(
    trace: Trace,
    steps: list[Step],
    seeds: Sequence[tuple[Node, Any]],
    sources: dict[Node, Any],
    selective: bool,
) -> dict[Node, Any]:
    """Like `sweep`, for sources that come with their values."""

    def pull(trace: Trace, steps: list[Step], targets: Any, nodes: Any, weights: Any) -> list[Any]:
        pairs = zip(targets, weights, strict=True)
        found = sweep(trace, steps, pairs, set(nodes), selective=selective)
        return [found.get(each) for each in nodes]

    found = settled(pull, trace, steps, [node for node, _ in seeds], sources, [g for _, g in seeds])
    return {node: g for node, g in zip(sources, found, strict=True) if g is not None}


def settled(
    pull: Pull,
    trace: Trace,
    steps: list[Step],
    targets: Sequence[Any],
    sources: dict[Node, Any],
    weights: Sequence[Any] = (),
) -> list[Any]:
    """Return what `pull` gives, made right if the point is singular."""
    with noticing(events := Events()):
        found = pull(trace, list(steps), targets, list(sources), weights)
    connected = [at for at, g in enumerate(found) if g is not None]
    given = [plain(found[at]) for at in connected]
    if not (events.suspects or kernels.any_nan(*given)):
        return found
    replay, sites = Replay(trace, steps, targets), events.of_kind(*Kind)
    followed = {node: value for node, value in replay.inputs.items() if recorders((node,))}
    inputs = followed | sources
    if not replay.is_possible or any(value is None for value in inputs.values()):
        inquiry.report_unchecked(sites)
        return found

    def formula(changes: Sequence[Any]) -> list[Any]:
        moves = dict(zip(inputs, changes, strict=False))
        with _recording(list(sources.values())) as (inner, watched):
            moves |= {node: moves[node] + each for node, each in zip(sources, watched, strict=True)}
            changed = replay.run(moves)
            ends = [read(changed.get(each))[1] for each in targets]
        seeds = [plain(g) + x for g, x in zip(weights, changes[len(inputs) :], strict=True)]
        pulled = pull(inner, inner.steps, ends, [each._node for each in watched], seeds)
        return [_or_zeros(pulled[at], like) for at, like in zip(connected, given, strict=True)]

    nodes = [*inputs, *(read(g)[1] for g in weights)]
    values = _limit(formula, nodes, [*inputs.values(), *map(plain, weights)], given, sites)
    for at, value in zip(connected, values, strict=True):
        found[at] = value
    return found


def _or_zeros(g: Any, like: Any) -> Any:
    return np.zeros_like(like)[()] if g is None else g


@contextlib.contextmanager
def _recording(likes: Sequence[Any]) -> Iterator[tuple[Trace, list[Any]]]:
    """Open a trace that watches zeros like each of some values."""
    trace = Trace()
    trace.start(threading.get_ident())
    try:
        yield trace, [wrap(Standin, np.zeros_like(each)[()], Node((trace,))) for each in likes]
    finally:
        trace.stop()
        forget(trace)


def _limit(
    formula: Formula, nodes: list[Any], likes: list[Any], given: list[Any], sites: Sequence[Site]
) -> list[Any]:
    """Return a formula's results at no change, as values that depend on the nodes."""
    flat = vectors.flattened(given)
    values = vectors.unflattened(
        inquiry.settled(_Replayed(formula, likes, flat), flat, sites), given
    )
    if not (traces := recorders(nodes)):
        return values
    zeros = [np.zeros_like(each)[()] for each in likes]

    def pullback(parts: Parts, wanted: list[bool]) -> list[Any]:
        def pulled(changes: Sequence[Any]) -> list[Any]:
            with _recording(likes) as (trace, watched):
                results = formula([own + x for own, x in zip(watched, changes, strict=False)])
            moved = zip(parts.items(), changes[len(likes) :], strict=True)
            seeds = [(read(results[at])[1], conjugate(plain(g) + x)) for (at, g), x in moved]
            found = sweep(trace, trace.steps, seeds, {x._node for x in watched}, selective=True)
            return [_or_zeros(found.get(x._node), x._primal) for x in watched]

        more = [plain(g) for g in parts.values()]
        with noticing(events := Events()):
            first = [plain(g) for g in pulled([*zeros, *(np.zeros_like(g)[()] for g in more)])]
        all_nodes = [*nodes, *(read(g)[1] for g in parts.values())]
        return _limit(pulled, all_nodes, [*likes, *more], first, events.of_kind(*Kind))

    def changes(given: list[Any]) -> list[Any]:
        moves = [zero if x is None else x for x, zero in zip(given, zeros, strict=True)]
        return [new - old for new, old in zip(formula(moves), values, strict=True)]

    step = FormulaStep(pullback)
    step.node, step.parents, step.changes = Node(traces), nodes, changes
    record(step, traces)
    return parts_of(step.node, values, Standin)


class _Replayed(Neighbourhood):
    def __init__(self, formula: Formula, likes: list[Any], given: np.ndarray) -> None:
        super().__init__(likes)
        self._formula, self._likes, self._given = formula, likes, given

    def look(self, step: float, direction: np.ndarray) -> tuple[Events, np.ndarray] | None:
        changes = vectors.unflattened(step * direction, self._likes)
        with contextlib.suppress(ArithmeticError, ValueError), noticing(events := Events(), step):
            return events, vectors.flattened([plain(each) for each in self._formula(changes)])
        return None

    def by_chain_rule(self) -> np.ndarray:
        return self._given
