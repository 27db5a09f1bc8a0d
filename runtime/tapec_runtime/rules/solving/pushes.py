"""Forward mode for one call of a function, in the middle of a recording.

The function may close over any number of active values, so they are found on the tape. The call's
own steps are swept with a cotangent that is itself recorded. That is linear, so a sweep of the
sweep gives a tangent.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, Trace, context, plain, recorders, wrap
from tapec_runtime.tape.memory import forget
from tapec_runtime.tape.sweep import sweep
from tapec_runtime.tape.tensor import Standin


class _Source(Node):
    """The node of a value that is followed only so that its cotangent can be asked for."""

    __slots__ = ()


def followed(value: Any) -> Any:
    """Return a value that every open trace follows, though it may depend on nothing."""
    data = plain(value)
    node = _Source(recorders([Node(tuple(context.traces))]))
    source = wrap(Standin, np.zeros_like(data, np.result_type(data, 0.0))[()], node)
    return source + value if is_active(value) else wrap(Standin, np.array(data)[()], node)


class Linearisation:
    """A function of one array, recorded at a point. Its products with vectors are plain values.

    They come from the recording, so they may be asked for after the function's data has changed.
    """

    def __init__(self, function: Callable[[Any], Any], x: np.ndarray) -> None:
        self._trace, self._source, self._like = Trace(), Node(), np.zeros_like(x)
        self._trace.watch(self._source)
        self._trace.start(threading.get_ident())
        context.transposes += 1
        try:
            self._value, self._result = read(function(wrap(Standin, x.copy(), self._source)))
        finally:
            context.transposes -= 1
            self._trace.stop()
            forget(self._trace)

    def pulled(self, g: Any, silent: bool) -> Any:
        trace, seeds = self._trace, [(self._result, g)]
        found = sweep(
            trace, list(trace.steps), seeds, {self._source}, selective=True, silent=silent
        )
        return found.get(self._source, self._like)

    def transposed(self, g: np.ndarray) -> Any:
        return np.array(plain(self.pulled(np.conj(g), True)))

    @functools.cached_property
    def _transpose(self) -> Linearisation:
        return Linearisation(lambda g: self.pulled(np.conj(g), False), np.ones_like(self._value))

    def applied(self, v: np.ndarray) -> Any:
        return self._transpose.transposed(v)


def gradient_at(function: Callable[[Any], Any], x: Any) -> Any:
    """Return a gradient, which the open traces record."""
    inner = Linearisation(lambda shift: function(x + shift), np.zeros(np.shape(x))[()])
    return inner.pulled(np.float64(1.0), False)


class Pusher:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._directions: dict[Any, Any] = {}
        # Later cells belong to the function's own temporaries.
        self._cells = {trace: trace.cell_count for trace in context.traces}

    def pushed(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        tangents: Sequence[Any],
        probes: bool,
    ) -> tuple[Any, Any]:
        given = [followed(arg) for arg in args]
        seeds = {each._node: tangent for each, tangent in zip(given, tangents, strict=True)}
        marks = {trace: len(trace.steps) for trace in context.traces}
        context.transposes += 1
        try:
            value = function(*given)
        finally:
            context.transposes -= 1
        data, node = read(value)
        steps = {trace: trace.steps[mark:] for trace, mark in marks.items()}
        transposing, source = Trace(), Node()
        transposing.watch(source)
        transposing.start(threading.get_ident())
        try:
            cotangent, pairs = wrap(Standin, np.ones_like(data, float)[()], source), []
            for trace in list(marks)[:: -1 if probes else -len(marks)]:
                pairs += self._pulled(trace, steps[trace], node, cotangent, seeds, probes)
                seeds = dict.fromkeys(seeds)
        finally:
            transposing.stop()
            forget(transposing)
        found = sweep(transposing, list(transposing.steps), pairs, {source}, selective=True)
        transposing.release()
        return value, found.get(source, np.zeros_like(data, float)[()])

    def _pulled(
        self, trace: Trace, steps: list[Any], node: Any, cotangent: Any, seeds: Any, probes: bool
    ) -> list[tuple[Any, Any]]:
        """Pull a cotangent back through some steps, and pair each result with its tangent."""
        if node is None or trace not in node.traces:
            return []
        made = {step.node for step in steps} - {trace.cells}
        read_in = [node, *(parent for step in steps for parent in step.parents)]
        outer = [x for x in read_in if x and not (x in made or x in seeds or type(x) is _Source)]
        leaves = dict.fromkeys([*(x for x in seeds if seeds[x] is not None), *outer * probes])
        found = sweep(trace, steps, [(node, cotangent)], leaves, selective=True)
        pairs = []
        for leaf, g in found.items():
            g = g[: self._cells[trace]] if leaf is trace.cells else g
            pairs.append((read(g)[1], seeds[leaf] if leaf in seeds else self._direction(leaf, g)))
        return pairs

    def _direction(self, leaf: Node, like: Any) -> Any:
        if leaf not in self._directions:
            drawn = self._random.uniform(0.5, 1.5, np.shape(like))
            self._directions[leaf] = np.asarray(drawn, np.result_type(like))[()]
        return self._directions[leaf]
