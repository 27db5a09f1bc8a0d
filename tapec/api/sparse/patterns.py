"""Finds a pattern by compiled code, and keeps it until something that bears on it changes."""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tapec.api.calls import Call
from tapec.api.sparse import graphs, probing
from tapec.api.sparse.sweeps import Declined, Recorder, flattened
from tapec.artifacts.checks import MISS
from tapec.pipeline.request import TANGENT
from tapec_runtime import dependence_graph, vectors
from tapec_runtime.errors import ResultError

if TYPE_CHECKING:
    from tapec.api.specialisation import Specialisation

NO_READS = np.zeros(0)
#: The rows that a first graph has room for, beside some for each input, and that any can have.
_FIRST_ROOM, _MOST_ROOM = 1 << 16, 2**31 - 1
#: The most for a search that the user has not asked for, which takes half a gigabyte.
_SPARE_ROOM = 1 << 26


class Found(NamedTuple):
    pattern: Any
    #: How many elements the function reads, if they were listed.
    reads: int
    #: The outputs hold no complex numbers.
    is_real: bool
    code: Specialisation
    #: Where the inputs that steer are, and the sizes and the values that the pattern is for.
    places: Any
    key: Any
    graph: np.ndarray
    outputs: np.ndarray


class Finder:
    """A pattern that has not changed is the same object."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._latest: Found | None = None

    def code_for(self, call: Call, reads: np.ndarray = NO_READS) -> tuple[Specialisation, Any]:
        """Return the code that would record a call, and its inputs. May raise `Declined`."""
        recorder, kwargs = self._recorder, call.kwargs | {TANGENT: (reads, None, None)}
        code = recorder._latest
        if not code or (inputs := code.inputs_of(recorder.primal, call.args, kwargs)) is MISS:
            code = recorder._latest = recorder._specialise(call.args, kwargs, call.slots)
            inputs = code.inputs_of(recorder.primal, call.args, kwargs)
        if code.error or inputs is MISS:
            raise Declined(code.error)
        return code, inputs

    def kept(self, code: Specialisation, inputs: Any) -> Found | None:
        """Return the latest pattern if it is sure to hold for these inputs."""
        latest = self._latest
        if latest and latest.code is code and latest.key:
            return latest if latest.key == _key(inputs, latest.places) else None
        return None

    def find(
        self,
        call: Call,
        rewind: Callable[[], None],
        reads: np.ndarray = NO_READS,
        most: Callable[[int, int], float] | None = None,
    ) -> Found:
        """`rewind` is called before each run of the function.

        The search is `Declined` if it is long, or finds `most(rows, columns)` entries.
        """
        latest = self._latest
        if kept := self.kept(*self.code_for(call, reads)):
            return kept
        width = len(reads) * self._recorder.separates + sum(
            map(np.size, vectors.numbers_in(call.at(call.slots)))
        )
        room = len(latest.graph) * 9 // 8 + 64 if latest else _FIRST_ROOM + 16 * width
        rooms = room, _SPARE_ROOM if most else _MOST_ROOM
        graph, (nodes, places, count, is_real) = self._recorded(call, rewind, reads, *rooms)
        outputs = flattened(nodes).astype(np.int32)
        is_same = (
            latest and latest.pattern.shape[1] == width and np.array_equal(outputs, latest.outputs)
        )
        if latest and is_same and np.array_equal(graph, latest.graph):
            pattern = latest.pattern
        else:
            limit = most(len(outputs), width) if most else math.inf
            if (pattern := graphs.pattern_of(graph, outputs, width, limit)) is None:
                raise Declined
            if self._recorder._sweep.is_hessian:
                pattern = probing.canonical(pattern + pattern.T)
            pattern = latest.pattern if latest and are_equal(pattern, latest.pattern) else pattern
        rewind()
        code, inputs = self.code_for(call, reads)
        key = None if places is None else _key(inputs, places)
        found = self._latest = Found(
            pattern, int(count), is_real, code, places, key, graph, outputs
        )
        return found

    def _recorded(
        self, call: Call, rewind: Callable[[], None], reads: np.ndarray, room: int, most: int
    ) -> tuple[np.ndarray, Any]:
        while True:
            rewind()
            graph = dependence_graph.new_graph(min(room, most))
            try:
                with np.errstate(all="ignore"):
                    given = {TANGENT: (reads, graph, probing.Examiner())}
                    result = self._recorder(*call.args, **call.kwargs, **given)
                return graph[: graph[0, 0]], result
            except BufferError as error:
                if dependence_graph.FULL not in str(error):
                    raise
            if room >= most < _MOST_ROOM:
                raise Declined
            if room >= most:
                raise ResultError(
                    "The function makes more than 2**31 additions, too many to find its pattern.",
                    "Use `jvp` or `hvp` for the products of the matrix with vectors.",
                )
            room *= 4


def are_equal(a: Any, b: Any) -> bool:
    is_alike = a.shape == b.shape and np.array_equal(a.indptr, b.indptr)
    return is_alike and np.array_equal(a.indices, b.indices)


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_shapes, value)]
    if isinstance(value, dict):
        return [(key, _shapes(item)) for key, item in value.items()]
    return value.shape if isinstance(value, np.ndarray) else None


def _key(inputs: Any, places: Any) -> Any:
    """Return what is equal only for inputs that give the same graph, or None."""
    shaped, steering = (
        [
            functools.reduce(lambda x, step: step[0](x, step[1]), reads, inputs[at])
            for at, reads in each
        ]
        for each in places
    )
    try:
        return _shapes(shaped), steering and pickle.dumps(steering)
    except Exception:  # Pickling runs the objects' own code.
        return None
