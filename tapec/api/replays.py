"""`backend="replay"`: compiles recordings of a function that cannot be compiled itself.

A recording serves the calls whose arguments have its shapes and its other values, and whose
decisions come out as its own did. It is trusted only if a call at a point nearby is recorded the
same, line for line, so that it rests on no tie and holds no number that came from the arguments.
"""

from __future__ import annotations

import collections
import hashlib
import pickle
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tapec.api.calls import Call
from tapec.artifacts.checks import MISS
from tapec.pipeline.request import TANGENT
from tapec.replay import Transcript, transcribe
from tapec.system.signatures import Slot
from tapec_runtime import nests, vectors
from tapec_runtime.errors import CompileError, Diverged, TapecError
from tapec_runtime.singular import moves
from tapec_runtime.tape.access import ATOMS
from tapec_runtime.tape.graph import is_inexact

if TYPE_CHECKING:
    from tapec.api.derivative import Derivative

#: How many recordings are kept, and how many more calls may need a new one than find theirs.
_MOST_RECORDINGS, _MOST_MISSES = 8, 12
# It is a step past any tolerance of a test for a special case, and over few other decisions.
_NEARBY = 2.0**-22


class Replay(NamedTuple):
    #: The arguments whose floats may vary, and what all the arguments have to be otherwise.
    varying: tuple[Slot, ...]
    key: Any
    derivative: Derivative


class Replays:
    """The recordings of one derivative, with the latest that served first."""

    def __init__(self, owner: Derivative) -> None:
        self._owner, self.kept = owner, list[Replay]()
        #: Why the latest call could not be replayed, and whether that is for good.
        self.error: CompileError | None = None
        self.has_given_up = False
        self._misses, self._seen = 0, collections.Counter[str]()

    def entry(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Return the derivative by a recording, or `MISS` if there is none for this call."""
        for replay in self.kept:
            try:
                if _key(args, kwargs, replay.varying) != replay.key:
                    continue
                result = replay.derivative(*args, **kwargs)
            except Exception:  # The function itself may catch this, or never get that far.
                continue
            if replay is not self.kept[0]:
                self.kept = [replay, *(each for each in self.kept if each is not replay)]
            self._misses = max(self._misses - 1, 0)
            return result
        return MISS

    def serving(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Derivative | None:
        """Return the latest recording for such arguments, or with none, for any."""
        kept = [] if self.has_given_up else self.kept
        fits = (x for x in kept if not (args or kwargs) or _key(args, kwargs, x.varying) == x.key)
        return next((each.derivative for each in fits), None)

    def learn(self, call: Call, result: Any) -> None:
        """Record a call that the tape has made, and compile it if that is likely to pay."""
        self._misses += 1
        try:
            transcript, varying = self._trusted(call)
            self._seen[transcript.digest] += 1
            if not self.kept or self._seen[transcript.digest] > 1:
                self._compile(transcript, call, varying, result)
            self.error = None
        except CompileError as error:
            self.error = error.with_traceback(None)
            self.has_given_up = not isinstance(error, Diverged)
        if self._misses > _MOST_MISSES:
            self.error, self.has_given_up = self.error or Diverged(), True

    def _trusted(self, call: Call) -> tuple[Transcript, tuple[Slot, ...]]:
        """Let every float vary or, if that fails, only those that are differentiated."""
        named = [name for name in call.kwargs if name != TANGENT or not self._owner._takes_tangent]
        slots = (*range(len(call.args)), *named)
        every = tuple(slot for slot in slots if vectors.numbers_in(call.at([slot])))
        if set(every) != set(call.slots):
            try:
                return self._stable(call, named, every), every
            except CompileError:
                pass
        return self._stable(call, named, tuple(call.slots)), tuple(call.slots)

    def _stable(self, call: Call, named: list[str], varying: tuple[Slot, ...]) -> Transcript:
        def recorded(given: Call) -> Transcript:
            kwargs = {name: given.kwargs[name] for name in named}
            try:
                with warnings.catch_warnings(action="ignore"):
                    return transcribe(self._owner.primal, given.args, kwargs, varying)
            except CompileError:
                raise
            except TapecError as error:
                raise CompileError(error.cause, location=error.location) from None
            except Exception as error:
                raise Diverged(f"It raises {type(error).__name__} close to this point.") from None

        transcript, nest = recorded(call), call.at(varying)
        point = vectors.numbers_in(nest)
        step = _NEARBY if vectors.precision(point) < 1e-10 else _NEARBY**0.5
        for change in (step * moves.direction(point), -step * moves.direction(point, seed=1)):
            moved = vectors.with_numbers(nest, moves.moved(point, change))
            other = recorded(call.replacing(varying, moved))
            if other.digest == transcript.digest:
                return transcript
        raise Diverged(location=transcript.parting(other))

    def _compile(
        self, transcript: Transcript, call: Call, varying: tuple[Slot, ...], expected: Any
    ) -> None:
        owner, key = self._owner, _key(call.args, call.kwargs, varying)
        made = owner._of(transcript.function(owner.primal), call.slots, "native")
        if not _agree(made(*call.args, **call.kwargs), expected):
            raise Diverged("The chain rule does not give the derivative at this point.")
        self.kept = [Replay(varying, key, made), *self.kept[: _MOST_RECORDINGS - 1]]


def _agree(found: Any, expected: Any) -> bool:
    for a, b in zip(*map(vectors.numbers_in, (found, expected)), strict=True):
        tolerance = vectors.precision([b]) ** 0.4
        scale = np.max(np.abs(b), initial=0, where=np.isfinite(b))
        if np.shape(a) != np.shape(b) or not np.allclose(
            a, b, tolerance, tolerance * scale + 1e-12, True
        ):
            return False
    return True


def _key(args: Sequence[Any], kwargs: dict[str, Any], varying: Sequence[Slot]) -> Any:
    given: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
    return [(slot, _described(value, slot in varying or slot == TANGENT)) for slot, value in given]


def _described(value: Any, varies: bool) -> Any:
    """Return what a recording takes for granted of an argument, as something to compare."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        is_free = varies and value.dtype.kind in "fc"
        return value.dtype, value.shape, is_free or value.tobytes()
    if kind in ATOMS:
        return kind, (varies and is_inexact(value)) or repr(value)
    if (parts := nests.children(value)) is not None:
        return kind, [(key, _described(part, varies)) for key, part in parts.items()]
    if hasattr(value, "__qualname__"):  # A function or a class.
        return value
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:
        cause = f"An argument holds a {type(value).__name__}, whose changes could not be noticed."
        raise CompileError(cause) from None
