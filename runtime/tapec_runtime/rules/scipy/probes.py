"""Looks at how a user's function depends on recorded values, to choose a solver's steps by it.

What is found here is plain data, and never enters a derivative. The function may close over any
number of recorded values, so they are found on the tape and not among its arguments.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime.tape.access import peeked, read
from tapec_runtime.tape.batches import Batch
from tapec_runtime.tape.graph import Node, Trace, context, wrap
from tapec_runtime.tape.memory import forget
from tapec_runtime.tape.results import refused
from tapec_runtime.tape.sweep import sweep
from tapec_runtime.tape.tensor import Standin

Rate = Callable[[Any, Any], Any]


def bare(value: Any) -> Any:
    """Return a copy of a value's data, through which no derivative flows."""
    return np.array(peeked(value))


def change_in(value: Any) -> Any:
    """Return zero, with the derivatives of `value`."""
    return value - bare(value)


def depth() -> int:
    """Return the highest order of derivative that the open traces may be asked for."""
    return sum(1 + trace.records_itself for trace in context.traces)


def unfollowed(data: Any, inputs: Any, error: Exception) -> Any:
    """Return `data` as a function of the inputs that raises `error` if it is differentiated."""
    return refused(data, [read(each)[1] for each in inputs], error)


def leaf_cotangents(trace: Trace, mark: int, cells: int, node: Any, seed: Any) -> dict[Any, Any]:
    """Pull a seed back to the values that were made before the trace had `mark` steps.

    It then had `cells` cells. A batch of seeds gives each value a stack of cotangents.
    """
    if node is None or trace not in node.traces:
        return {}
    steps = trace.steps[mark:]
    made = {step.node for step in steps} - {trace.cells}
    read_in = [node, *(parent for step in steps for parent in step.parents)]
    leaves = dict.fromkeys(each for each in read_in if each and each not in made)
    found = sweep(trace, steps, [(node, seed)], leaves, selective=True, silent=True)
    arrays = {
        each: np.asarray(getattr(g := found[each], "rows", g)) for each in leaves if each in found
    }
    return {each: g[..., :cells] if each is trace.cells else g for each, g in arrays.items()}


class Probe:
    """Measures one random mixture of a function's derivatives in all the values that it reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._random = np.random.default_rng(0)
        self._weights: dict[Any, Any] = {}
        # Later cells belong to the function's own temporaries.
        self._cells = {trace: trace.cell_count for trace in context.traces}

    def __call__(self, *args: Any) -> tuple[Any, float]:
        """Return the function's value at plain arguments, and the mixture there."""
        marks = {trace: len(trace.steps) for trace in self._cells}
        data, node = read(self._function(*args))
        mixture = 0.0
        for trace, mark in marks.items():
            seed = self._weight(self, data)
            for leaf, g in leaf_cotangents(trace, mark, self._cells[trace], node, seed).items():
                mixture += np.vdot(self._weight(leaf, g), g).real
        return np.array(data), mixture if np.isfinite(mixture) else 0.0

    def _weight(self, key: Any, like: Any) -> Any:
        if key not in self._weights:
            self._weights[key] = self._random.uniform(0.5, 1.5, np.shape(like))
        return self._weights[key]


def jacobian(function: Callable[[Any], Any], y: np.ndarray) -> np.ndarray:
    """Return the Jacobian of a function from vectors to vectors, as plain data."""
    trace, source = Trace(), Node()
    trace.watch(source)
    trace.start(threading.get_ident())
    try:
        _, node = read(function(wrap(Standin, y.copy(), source)))
    finally:
        trace.stop()
        forget(trace)
    seeds = [(node, Batch(np.eye(len(y))))]
    found = sweep(trace, list(trace.steps), seeds, {source}, selective=True, silent=True)
    trace.release()
    rows = found[source].rows if found else np.zeros((len(y), len(y)))
    return np.nan_to_num(rows, posinf=0, neginf=0)
