"""Saves a compiled derivative, and finds it for a call in a later process.

An entry of the cache lists the derivatives of one function for one kind of arguments, newest first.
Each has two pickles: its guard, and its artifact. Loading checks the guard a step at a time against
the call, and a step that holds an object to its identity takes the one that is there now, if its
fingerprint is the same. So the guard covers the code of every callee, and every constant.

Whatever stands in the way of saving or loading, the cost is a compile.
"""

from __future__ import annotations

import functools
import marshal
import types
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tapec.artifacts import disk
from tapec.artifacts.checks import python_of
from tapec.artifacts.guards import (
    ARGS,
    FUNCTION,
    KWARGS,
    Condition,
    Given,
    Guard,
    HasClass,
    Is,
    Known,
    Read,
    Step,
    Term,
    applied,
)
from tapec.artifacts.identities import Census
from tapec.artifacts.outcomes import Artifact
from tapec.artifacts.pickles import Reader, Stream, Writer

_MOST_VARIANTS, _MOST_BYTES = 8, 16 * 2**20

Call = tuple[Any, Sequence[Any], dict[str, Any]]


class CacheSlot:
    """The place in the cache of the derivative with one guard."""

    def __init__(self, key: object, guard: Stream, census: Census) -> None:
        self._key, self._guard, self._census = key, guard, census

    def save(self, artifact: Artifact) -> None:
        with suppress(Exception):
            writer = Writer(self._census)
            writer.dump(artifact)
            stream = writer.finish()
            if len(stream[1]) <= _MOST_BYTES:
                others = [each for each in _variants(self._key) if each[0] != self._guard]
                variants = [(self._guard, stream), *others][:_MOST_VARIANTS]
                disk.write(self._key, marshal.dumps(variants))


def slot_for(key: object, guard: Guard, call: Call) -> CacheSlot | None:
    """Return the place for a derivative that has been compiled for a call, and is yet to run."""
    with suppress(Exception):
        walk = _Walk(call)
        writer = Writer(walk.census)
        writer.dump(walk.census.of_library_rules())
        for step in guard:
            term, is_fixed = _watched_by(step)
            # The term is saved before the census can take its value in.
            writer.dump((term, is_fixed))
            writer.dump(walk.fingerprint(term, is_fixed))
            writer.dump(step)
            if not walk.take(step):
                return None
        writer.dump(None)
        walk.census.add(guard)
        return CacheSlot(key, writer.finish(), walk.census)
    return None


def find(key: object, call: Call) -> tuple[Artifact, CacheSlot] | None:
    """Return a saved derivative whose guard admits a call."""
    for guard, artifact in _variants(key):
        with suppress(Exception):
            if census := _admitted(guard, call):
                return Reader(artifact, census).load(), CacheSlot(key, guard, census)
    return None


def _admitted(stream: Stream, call: Call) -> Census | None:
    walk, steps = _Walk(call), []
    reader = Reader(stream, walk.census)
    if reader.load() != walk.census.of_library_rules():
        return None
    while watched := reader.load():
        if walk.fingerprint(*watched) != reader.load():
            return None
        steps.append(reader.load())
        if not walk.take(steps[-1]):
            return None
    walk.census.add(Guard(steps))
    return walk.census


def _variants(key: object) -> list[tuple[Stream, Stream]]:
    found = disk.read(key)
    return marshal.loads(found) if found else []  # type: ignore[no-any-return]


def _watched_by(step: Step) -> tuple[Term | None, bool]:
    """Return the term whose value a step's fingerprint is of, and whether the step fixes that."""
    match step:
        case Read(term):
            return term, False
        case Is(subject, Known(), True):
            return subject, True
        case HasClass(subject):
            return applied(type, subject), True
    return None, False


class _Walk:
    """Goes through a guard for one call."""

    def __init__(self, call: Call) -> None:
        self.census = Census()
        self._values: dict[Given | Read, Any] = dict(
            zip((FUNCTION, ARGS, KWARGS), call, strict=True)
        )

    def fingerprint(self, term: Term | None, is_fixed: bool) -> bytes:
        if term is None:
            return b""
        value = self._watched = self._evaluate(term)
        return self.census.of_rule(value) + (self.census.of_identity(value) if is_fixed else b"")

    def take(self, step: Step) -> bool:
        """Make the step that has just been fingerprinted, and tell whether it holds."""
        self.census.add(step)
        if isinstance(step, Read):
            self._values[step] = self._watched
            return True
        return bool(self._evaluate(step))

    def _evaluate(self, part: Term | Condition) -> Any:
        scope: dict[str, Any] = {}

        def spell(leaf: Given | Known | Read) -> str:
            scope[name := f"v{len(scope)}"] = (
                leaf.value if isinstance(leaf, Known) else self._values[leaf]
            )
            return name

        return eval(_compiled(python_of(part, spell)), scope)


@functools.lru_cache(maxsize=1024)
def _compiled(expression: str) -> types.CodeType:
    return compile(expression, "<tapec guard>", "eval")
