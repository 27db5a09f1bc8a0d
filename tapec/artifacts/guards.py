"""A guard: the conditions under which compiled code is right for a call, as data.

A *term* says how to get a value from the call, such as `args[0].shape`. A *condition* says what
must be true of some terms. A guard is a list of both, in which each step may rely on those before
it. The front end only writes guards. The check that runs at each call, and an exported module's
checks, are both made from them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tapec.system.lean import dataclass


@dataclass(frozen=True)
class Given:
    """The function that is called, or the call's arguments, or its keywords."""

    name: str


FUNCTION, ARGS, KWARGS = Given("function"), Given("args"), Given("kwargs")


class Known:
    """An object that is the same at every call, though its contents may not be."""

    def __init__(self, value: Any, is_literal: bool = False) -> None:
        self.value = value
        #: It is an int or a string, and any equal one would do. Others count by their identity.
        self.is_literal = is_literal
        self._key = (value,) if self.is_literal else id(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Known and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> Any:
        return Known, (self.value, self.is_literal)

    def __repr__(self) -> str:
        return f"Known({self.value!r:.60})"


@dataclass(frozen=True)
class Apply:
    """A call that has no effects, and runs none of the user's code."""

    function: Callable[..., Any]
    operands: tuple[Term, ...]


@dataclass(eq=False)
class Read:
    """A step that evaluates a term once. As a term, it stands for that value."""

    term: Term
    number: int


Term = Given | Known | Apply | Read


def known(value: Any) -> Known:
    """Return a constant whose identity does not matter."""
    return Known(value, is_literal=type(value) in (int, str))


def applied(function: Callable[..., Any], *operands: Any) -> Apply:
    """Return a call as a term. An operand that is no term is a constant."""
    terms = (x if type(x) in (Given, Known, Apply, Read) else known(x) for x in operands)
    return Apply(function, tuple(terms))


def item(owner: Term, key: Any) -> Apply:
    return applied(operator.getitem, owner, key)


def attribute(owner: Term, name: str) -> Apply:
    return applied(getattr, owner, name)


@dataclass(frozen=True)
class Is:
    """Two terms are one object or, if not `holds`, two."""

    subject: Term
    other: Term
    holds: bool = True


@dataclass(frozen=True)
class Equals:
    subject: Term
    other: Term


@dataclass(frozen=True)
class HasClass:
    """An object has exactly this class."""

    subject: Term
    kind: Known


@dataclass(frozen=True)
class IsArray:
    """An array, whose class an earlier step has fixed, has this dtype and rank."""

    subject: Term
    dtype: np.dtype[Any]
    #: Whether each axis has length one.
    unit_axes: tuple[bool, ...]


@dataclass(frozen=True)
class HasKey:
    subject: Term
    key: Known
    holds: bool


@dataclass(frozen=True)
class ItemsAre:
    """`classify` gives one of `kinds` for each item of a container."""

    subject: Term
    classify: Callable[[Any], Any]
    kinds: frozenset[Any]


@dataclass(frozen=True)
class Truth:
    """A term is true or, if not `holds`, false."""

    subject: Term
    holds: bool = True


Condition = Is | Equals | HasClass | IsArray | HasKey | ItemsAre | Truth
Step = Read | Condition


class Guard:
    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self._steps: dict[Step, None] = dict.fromkeys(steps)
        self._reads: dict[Term, Read] = {x.term: x for x in self._steps if isinstance(x, Read)}
        #: False if the code is not to be saved for another process. It may rest on more than the
        #: guard says, such as the callees of a function that has a custom derivative.
        self.is_portable = True

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def read(self, term: Term) -> Read:
        """Return the step that evaluates a term, adding it if there is none."""
        if (read := self._reads.get(term)) is None:
            read = self._reads[term] = Read(term, len(self._reads))
            self._steps[read] = None
        return read

    def require(self, condition: Condition) -> None:
        self._steps[condition] = None


def leaves_of(part: Term | Condition) -> Iterator[Given | Known | Read]:
    """Yield what a term or a condition is made from. A `Read` counts as a leaf."""
    match part:
        case Given() | Known() | Read():
            yield part
        case Apply(_, operands):
            for operand in operands:
                yield from leaves_of(operand)
        case Is(subject, other) | Equals(subject, other) | HasClass(subject, other):
            yield from leaves_of(subject)
            yield from leaves_of(other)
        case HasKey(subject, key):
            yield from leaves_of(subject)
            yield key
        case _:
            yield from leaves_of(part.subject)
