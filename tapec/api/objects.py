"""Differentiates in an argument that is a plain object, a `Module`, a Series or a DataFrame.

A small function is written that takes a flat list of the floats, puts each in its place in a twin
of the argument, and calls the primal. The ordinary transform of that gives lists, which are made
into objects again.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tapec.api.twins import Opened, is_object, lend
from tapec.pipeline.request import TANGENT
from tapec.system.generated import defined
from tapec.system.signatures import Slot
from tapec_runtime import nests, vectors
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import ArgumentError
from tapec_runtime.tape.labels import has_labels

if TYPE_CHECKING:
    from tapec.api.derivative import Derivative

_TWINS = "<twins>"


def are_in(argument: Any) -> bool:
    """Tell whether an argument has to be opened. Beside floats, an object is a setting."""
    leaves = list(nests.leaves(argument))
    if any(has_labels(each) and not isinstance(each, Traced) for each in leaves):
        return True
    return any(map(is_object, leaves)) and not vectors.numbers_in(leaves)


class Call:
    """A call of a derivative with objects, as a call of another with lists."""

    def __init__(
        self, owner: Derivative, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
    ) -> None:
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        #: Each list goes in a dict of its own with such a key, by which its gradient is found.
        self._opened = {f"<{at}>": _opened(given[at], at) for at in slots if are_in(given[at])}
        is_several = isinstance(owner._wrt, tuple)
        tangent = given.pop(TANGENT, None) if owner._takes_tangent else None
        source, holders = self._source(list(given))
        self.derivative = _derivative_of(source, owner, slots)
        if tangent is not None:
            parts = tuple(map(self._flat, slots, tangent if is_several else [tangent]))
            given[TANGENT] = parts if is_several else parts[0]
        for slot in slots:
            if opened := self._opened.get(f"<{slot}>"):
                given[slot] = {f"<{slot}>": opened.leaves}
        self._args = [given.pop(position) for position in range(len(args))]
        self._kwargs = {**given, _TWINS: tuple(holders)}

    def _flat(self, slot: Slot, tangent: Any) -> Any:
        opened = self._opened.get(f"<{slot}>")
        return {f"<{slot}>": opened.flattened(tangent)} if opened else tangent

    def _source(self, slots: list[Slot]) -> tuple[str, list[Any]]:
        """Return the function's source, and the parts of the twins that it refers to."""
        holders: list[Any] = []
        lines, parameters, passed = [f"twins = kwargs[{_TWINS!r}]"], [], []
        for number, slot in enumerate(slots):
            read = f"a{slot}" if type(slot) is int else f"kwargs[{slot!r}]"
            parameters += [read] * (type(slot) is int)
            if opened := self._opened.get(key := f"<{slot}>"):
                lines.append(f"leaves_{number} = {read}[{key!r}]")
                lines += opened.assignments(f"leaves_{number}", holders)
                read, holders = f"twins[{len(holders)}].value", [*holders, opened.twin]
            passed.append(read if type(slot) is int else f"**{{{slot!r}: {read}}}")
        header = f"def with_objects({', '.join([*parameters, '**kwargs'])}):"
        return "\n    ".join([header, *lines, f"return primal({', '.join(passed)})\n"]), holders

    def result(self) -> Any:
        try:
            return self._with_objects(self.derivative(*self._args, **self._kwargs))
        finally:
            for opened in self._opened.values():
                opened.pass_changes_on()

    def _with_objects(self, result: Any) -> Any:
        if type(result) is dict and len(result) == 1 and (opened := self._opened.get(*result)):
            (leaves,) = result.values()
            return opened.like([self._with_objects(each) for each in leaves])
        if hasattr(result, "pull") and self.derivative._name == "vjp":
            return lambda *args, **kwargs: self._with_objects(result(*args, **kwargs))
        for opened in self._opened.values():
            result = opened.originals.get(id(result), result)
        if type(result) not in (list, tuple, dict):
            return result
        parts = nests.children(result) or {}
        mapped = [*map(self._with_objects, parts.values())]
        is_same = all(a is b for a, b in zip(mapped, parts.values(), strict=True))
        return result if is_same else nests.build(type(result), parts, mapped)


def _derivative_of(source: str, owner: Derivative, slots: Sequence[Slot]) -> Derivative:
    if source not in owner._with_objects:
        file = f"<tapec objects {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
        function = defined("with_objects", source, file, {"primal": owner.primal, "lend": lend})
        owner._with_objects[source] = owner._of(function, slots, owner._backend)
    return owner._with_objects[source]


def _opened(argument: Any, slot: Slot) -> Opened:
    if not (opened := Opened(argument)).leaves:
        raise ArgumentError(
            f"Argument {slot!r}, a {type(argument).__name__}, holds nothing to differentiate.",
            "Give it floats or float arrays. Its integers are settings.",
        )
    return opened
