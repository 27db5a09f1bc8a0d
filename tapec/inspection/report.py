"""What there is to say about one derivative, line by line, before it is laid out."""

from __future__ import annotations

import enum
from dataclasses import field

from tapec.system.lean import dataclass

#: A statement of the user's, as its file and first line.
Place = tuple[str, int]


class Engine(enum.Enum):
    MACHINE = "machine code"
    NUMPY = "NumPy"
    #: Plain Python, or a loop that Python runs, though some of its lines may call machine code.
    PYTHON = "Python"
    TAPE = "tape"
    #: A callee or a stretch that is one step of the tape. It is machine code or NumPy.
    COMPILED = "compiled"


class Mark(enum.IntEnum):
    """How a character of the user's code relates to the differentiated arguments."""

    NONE = 0
    #: It is part of an expression that depends on them.
    EXPRESSION = 1
    #: It is part of the name of a value that does.
    NAME = 2


@dataclass
class Row:
    """A line of the user's source."""

    number: int
    text: str
    #: The statement that the line is part of.
    place: Place
    #: One for each character.
    marks: list[Mark]
    engine: Engine | None = None
    #: Why the line runs where it does.
    reason: str = ""
    #: The expressions of this line that are kept for the backward sweep.
    saved: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        saves = [f"saves {', '.join(self.saved)}"] if self.saved else []
        return saves + [self.reason] * bool(self.reason)


@dataclass
class Excerpt:
    """One of the user's functions."""

    file: str
    name: str
    rows: list[Row]


@dataclass
class AdjointRow:
    """A line of generated source, with the user's statements that it comes from."""

    text: str
    places: list[Place]
    backward: bool


@dataclass
class Report:
    title: str
    #: Short facts about the whole derivative, each under a label.
    facts: dict[str, str]
    excerpts: list[Excerpt]
    #: Empty if the function runs on the tape.
    adjoint: list[AdjointRow]
