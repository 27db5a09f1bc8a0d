"""What is to blame for a value that is not finite, and a tape's record of where that was."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.errors import user_frames
from tapec_runtime.nans import flaw_in, places
from tapec_runtime.nans.places import Place


class Role(enum.Enum):
    """What a function has had to do with the value."""

    #: It was given it, by an argument or a constant.
    OPERAND = enum.auto()
    #: It made it from finite operands.
    VALUE = enum.auto()
    #: Its derivative did.
    DERIVATIVE = enum.auto()


class Culprit(NamedTuple):
    """The operation at which a NaN or an inf first appeared."""

    role: Role
    #: None for a step that has a pullback of its own.
    function: Any
    operands: Sequence[Any]
    #: What holds it: an operand, the result or a cotangent.
    value: Any
    place: Place
    result: Any = None
    #: The cotangent that reached the result. Where it is zero, elements were discarded.
    cotangent: Any = None
    #: The operand that `value` is, or is the cotangent of.
    position: int = 0


class PlacedSteps(list[Any]):
    """A tape's list of steps, which notes the place of each, and the flaws among its constants."""

    def __init__(self) -> None:
        self.places: dict[Any, Place] = {}
        self._outermost = id(next(user_frames(), None))
        # By the `id` of a value's memory, which is held so that no other takes that `id`.
        self._constants: dict[int, tuple[Any, Culprit]] = {}

    def append(self, step: Any) -> None:
        self.places[step] = places.here(self._outermost)
        super().append(step)

    def note_constant(self, function: Any, operands: Sequence[Any], result: Any) -> None:
        """Hear of an operation that is not recorded, whose result is not finite."""
        made = Culprit(Role.VALUE, function, operands, result, places.here(self._outermost), result)
        flawed = (at for at, operand in enumerate(operands) if flaw_in(operand))
        position = next(flawed, None)
        culprit = made if position is None else self.source_of(made, position)
        for part in result if isinstance(result, tuple) else [result]:
            self._constants.setdefault(id(_memory_of(part)), (_memory_of(part), culprit))

    def source_of(self, reader: Culprit, position: int) -> Culprit:
        """Return the culprit for an operand that no recorded step has made."""
        operand = reader.operands[position]
        if known := self._constants.get(id(_memory_of(operand))):
            return known[1]
        # The tape may have copied it.
        for memory, culprit in self._constants.values():
            if np.ndim(operand) and np.array_equal(memory, operand, equal_nan=True):
                return culprit
        picked = reader.result if reader.function is operator.getitem else operand
        return reader._replace(role=Role.OPERAND, value=picked, position=position)


def _memory_of(value: Any) -> Any:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value
