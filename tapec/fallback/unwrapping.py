"""Unwraps the tensors that a run has left in objects, containers, globals and cells.

Only the places that were written are searched, so the cost does not grow with the user's data.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import operator
from collections.abc import Callable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.dispatch import Transient
from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import ATOMS
from tapec_runtime.tape.graph import Value, context
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.tensor import Standin

# Besides containers, the library objects that exist to hold the user's values.
_HOLDING_PACKAGES = (None, "types", "argparse", "collections", "queue", "builtins")


class Appended(NamedTuple):
    """The key of a list's elements from `start` on."""

    start: int


class Holders:
    """The places that were given something other than a plain number or string."""

    ANYWHERE = object()

    def __init__(self) -> None:
        #: By `id`: the holder, and its keys that were written, its `Appended` part, or ANYWHERE.
        self.places: dict[int, tuple[Any, Any]] = {}

    def note(self, holder: Any, key: Any) -> None:
        """`key` is a dict's key, an `Appended`, or ANYWHERE."""
        known = self.places.get(id(holder))
        if key is self.ANYWHERE or (known is None and type(key) is Appended):
            self.places[id(holder)] = holder, key
        elif known is None:
            self.places[id(holder)] = holder, {key}
        elif type(known[1]) is set:
            known[1].add(key)
        elif type(known[1]) is Appended and key.start < known[1].start:
            self.places[id(holder)] = holder, key


class Scrubber:
    """Replaces each stand-in by `convert(standin)`, in place wherever its container is mutable."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._done: dict[int, tuple[Any, Any]] = {}
        self._pending: list[Any] = []

    def substitute(self, passed: Any, original: Any) -> None:
        """Have `original` take the place of `passed` wherever that is found."""
        self._done[id(passed)] = passed, original

    def clean(self, holders: Holders) -> None:
        for holder, keys in holders.places.values():
            if type(keys) is Appended:
                holder[keys.start :] = map(self._replaced, holder[keys.start :])
            elif type(keys) is set:
                self._entries(holder, [key for key in keys if key in holder])
            elif id(holder) not in self._done:
                self._done[id(holder)] = holder, holder
                self._pending.append(holder)
        self._drain()

    def cleaned(self, thing: Any) -> Any:
        replaced = self._replaced(thing)
        self._drain()
        return replaced

    def _replaced(self, thing: Any) -> Any:
        cls = type(thing)
        if cls in ATOMS:
            return thing
        if id(thing) in self._done:
            return self._done[id(thing)][1]
        replaced = thing
        if cls is Standin or (issubclass(cls, Value) and has_labels(thing)):
            replaced = self._convert(thing)
        elif issubclass(cls, (tuple, frozenset)):
            parts = [self._replaced(part) for part in thing]
            if not all(map(operator.is_, parts, thing)):
                base: Any = tuple if issubclass(cls, tuple) else frozenset
                replaced = base.__new__(cls, parts)
        elif issubclass(cls, Transient):
            replaced = thing if context.traces else thing._left_behind()
        elif not issubclass(cls, (type, ModuleType)):
            self._pending.append(thing)
        self._done[id(thing)] = thing, replaced
        return replaced

    def _drain(self) -> None:
        while self._pending:
            self._within(self._pending.pop())

    def _within(self, holder: Any) -> None:
        if isinstance(holder, dict):
            self._entries(holder, list(dict.keys(holder)))
        elif isinstance(holder, (list, collections.deque, set)):
            self._elements(holder)
        elif isinstance(holder, np.ndarray):
            for index in np.ndindex(holder.shape) if holder.dtype == object else ():
                holder[index] = self._replaced(holder[index])
        elif isinstance(holder, CellType):
            with contextlib.suppress(ValueError):  # The variable is unbound.
                holder.cell_contents = self._replaced(holder.cell_contents)
        elif isinstance(holder, MethodType):
            self._replaced(holder.__self__)
        elif isinstance(holder, FunctionType):
            if library_of(holder) is None:
                self._replaced((holder.__closure__, vars(holder)))
                holder.__defaults__ = self._replaced(holder.__defaults__)
        elif isinstance(holder, type):
            for name, value in list(vars(holder).items()):
                if (replaced := self._replaced(value)) is not value:
                    setattr(holder, name, replaced)
        elif isinstance(holder, BaseException):
            holder.args = self._replaced(holder.args)
        if not isinstance(holder, (type, FunctionType, MethodType)):
            self._attributes(holder)

    def _attributes(self, holder: Any) -> None:
        cls = type(holder)
        if library_of(cls) not in _HOLDING_PACKAGES:
            return
        self._replaced(getattr(holder, "__dict__", None) if cls.__dictoffset__ else None)
        spaces = (vars(base).values() for base in cls.__mro__ if "__slots__" in vars(base))
        for slot in itertools.chain.from_iterable(spaces):
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    slot.__set__(holder, self._replaced(slot.__get__(holder)))

    def _elements(self, holder: Any) -> None:
        if ATOMS.issuperset(map(type, holder)):
            return
        parts = [self._replaced(part) for part in holder]
        if not all(map(operator.is_, parts, holder)):
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(parts)

    def _entries(self, holder: dict[Any, Any], keys: list[Any]) -> None:
        for key in keys:
            value = dict.__getitem__(holder, key)
            if (replaced := self._replaced(value)) is not value:
                dict.__setitem__(holder, key, replaced)
        if any(self._replaced(key) is not key for key in keys):
            entries = [(self._replaced(key), value) for key, value in holder.items()]
            holder.clear()
            for key, value in entries:
                holder[key] = value
