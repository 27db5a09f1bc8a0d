"""The derivatives that do the work for a sparse matrix: compiled sweeps, or all on the tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.api import directions
from tapec.api.derivative import Derivative
from tapec.api.sparse import layouts, probing
from tapec.api.sparse.layouts import Batch, Layout, Modes
from tapec.pipeline.request import TANGENT, Reads, Sweep
from tapec.system.signatures import Slot
from tapec_runtime import nests, vectors
from tapec_runtime.errors import CompileError, NoRuleError, ResultError

if TYPE_CHECKING:
    from tapec.api.specialisation import Specialisation

#: On the tape, a column with more entries than this is looked for from the other side.
_CROWDED = 64


class Declined(BaseException):
    """A call cannot be made in this way. No handler on the way may take that for a failed call."""

    def __init__(self, error: CompileError | None = None) -> None:
        self.error = error


class _Part(Derivative):
    _first_allowance = math.inf  # The tape's way to a pattern costs hundreds of sweeps.

    def __init__(self, primal: Any, wrt: Any, has_aux: bool, backend: str, sweep: Sweep) -> None:
        super().__init__(primal, wrt, has_aux, backend, sweep)
        self._sweep, self._layers = sweep, ("grad",) * sweep.is_hessian + (self._name,)

    def _new_specialisation(self, *args: Any, **kwargs: Any) -> Specialisation:
        made = super()._new_specialisation(*args, **kwargs)
        made.record.race = None
        return made

    def _counted(self, found: Specialisation | None, caught: Exception | None, *call: Any) -> Any:
        raise Declined(found.error if found else None)

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        raise Declined


class Recorder(_Part):
    """Takes `tangent=(reads, graph, examine)`, and gives what `pipeline.sparse.pattern` says."""

    _name = "pattern"

    @property
    def separates(self) -> bool:
        return self._sweep.reads is Reads.SEPARATE

    def _taped(self, *call: Any) -> Any:  # type: ignore[override]
        raise Declined


class Compressed(_Part):
    """Takes `tangent=(reads, colours)`, and gives a tuple of arrays with a last axis of lanes."""

    _name = "compressed"

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        if self._sweep.reads is not Reads.SHARED:
            raise Declined
        kwargs = dict(kwargs)
        _, colours = kwargs.pop(TANGENT)
        products = _Products(self, args, kwargs, slots, self._sweep.is_hessian)
        found = (products.lanes(self._sweep.is_reverse, colours, self._sweep.lanes),)
        return (found, products.aux) if self._has_aux else found


class Taped(Derivative):
    """Gives the results of all the batches of its `layout`, from one recording.

    Without a layout it probes the recording for one first, and keeps that.
    """

    _name = "jacobian"

    def __init__(
        self, primal: Any, wrt: Any, has_aux: bool, backend: str, is_hessian: bool
    ) -> None:
        super().__init__(primal, wrt, has_aux, backend, is_hessian)
        self._is_hessian, self._layers = is_hessian, ("grad",) * is_hessian + (self._name,)
        self.layout: Layout | None = None

    def pattern(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        return _Products(self, args, kwargs, slots, self._is_hessian).pattern()

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        products = _Products(self, args, kwargs, slots, self._is_hessian)
        if self.layout is None:
            self.modes, pattern = products.modes, products.pattern()
            self.layout = Layout(pattern, layouts.cheapest(pattern, self.modes))
        found = tuple(products.lanes(*_directions(each)) for each in self.layout.batches)
        return (found, products.aux) if self._has_aux else found


def _directions(batch: Batch) -> tuple[bool, np.ndarray, int]:
    return batch.is_reverse, batch.colours, batch.lanes


class _Products:
    """The products of a recorded function's Jacobian with flat vectors, from either side."""

    def __init__(
        self,
        derivative: Derivative,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        slots: Sequence[Slot],
        is_hessian: bool,
    ) -> None:
        from tapec.api import sweeps

        if is_hessian:
            recording, derivative._paths = sweeps.recorded_gradient(derivative, args, kwargs, slots)
        else:
            recording = derivative._record(args, kwargs, slots, delayed=False, is_forward=True)
        sweeps.check_value(recording)
        self._recording, self.aux = recording, recording.aux
        self._inputs = vectors.numbers_in(recording.arguments)
        self._outputs = _plain(filter(directions.is_number, nests.leaves(recording.value)))
        self._is_hessian = is_hessian
        self._transposed = None if is_hessian else sweeps.transposed_recording(recording)
        is_real = not any(map(np.iscomplexobj, self._outputs))
        self.modes = Modes(
            is_hessian or bool(self._transposed), is_real and not is_hessian, is_hessian
        )
        if not any(self.modes):
            raise ResultError(
                "The Jacobian of a complex result needs pullbacks that the tape can follow.",
                "Return the real and imaginary parts separately.",
            )

    def _pulled(self, vector: np.ndarray) -> np.ndarray:
        parts = iter(_split(vector, self._outputs))
        seeds = (
            next(parts) if directions.is_number(x) else None
            for x in nests.leaves(self._recording.value)
        )
        found = self._recording.pullback(nests.unflatten(self._recording.value, seeds), keep=True)
        return flattened(_plain(x for x in nests.leaves(found) if x is not None))

    def _pushed(self, vector: np.ndarray) -> np.ndarray:
        if not self._transposed:
            return self._pulled(vector)  # A Hessian is its own transpose.
        tangents = vectors.with_numbers(self._recording.arguments, _split(vector, self._inputs))
        found = iter(_plain(self._transposed.pullback(tangents, keep=True)[0]))
        is_moved = directions.is_inexact
        return flattened(
            [next(found) if is_moved(x) else np.zeros(np.shape(x)) for x in self._outputs]
        )

    def lanes(self, is_reverse: bool, colours: np.ndarray, count: int) -> np.ndarray:
        product = self._pulled if is_reverse else self._pushed
        return np.stack([product((colours == lane) * 1.0) for lane in range(count)], axis=-1)

    def pattern(self) -> Any:
        """Probe backwards, which always can be done, and then forwards for the dense columns."""
        m, n = (sum(map(np.size, each)) for each in (self._outputs, self._inputs))
        most = _CROWDED if self.modes.forward else math.inf
        if self.modes.reverse or self._is_hessian:
            found, left = probing.bisected(_probe(self._pulled), (n, m), lambda k, _: k > most)
        else:
            found, left = probing.empty((n, m)), np.ones(n, bool)
        found = found.T.tocsr()
        if len(columns := np.flatnonzero(left)):
            spread = probing.selection(columns, n)
            probe = _probe(lambda vector: self._pushed(spread.T @ vector))
            found += probing.bisected(probe, (m, len(columns)), lambda *_: False)[0] @ spread
        return probing.canonical(found + found.T if self._is_hessian else found)


def _probe(product: Callable[[np.ndarray], np.ndarray]) -> probing.Probe:
    return lambda moved: probing.reached(product, moved)


def _plain(leaves: Any) -> list[Any]:
    from tapec_runtime.dispatch import Traced

    found = list(leaves)
    if any(isinstance(each, Traced) for each in found):
        raise NoRuleError(
            "A sparse Jacobian or Hessian cannot be differentiated again.",
            "Use the dense one, or `jvp` or `hvp` for its product with a vector.",
        )
    return found


def _split(vector: np.ndarray, likes: Sequence[Any]) -> list[Any]:
    """Return a part of a vector for each floating-point number, and None for the others."""
    parts = np.split(vector, np.cumsum([np.size(each) for each in likes]))
    return [
        part.reshape(np.shape(like)).astype(directions.dtype_of(like))[
            () if np.isscalar(like) else ...
        ]
        if directions.is_inexact(like)
        else None
        for part, like in zip(parts, likes, strict=False)
    ]


def flattened(arrays: Sequence[Any]) -> np.ndarray:
    if len(arrays) == 1:
        return np.ravel(arrays[0])
    return np.concatenate([*map(np.ravel, arrays)]) if arrays else np.zeros(0)
