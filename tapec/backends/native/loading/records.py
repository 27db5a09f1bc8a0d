"""A stack that crosses the edge of a region, so that machine code can fill it and later empty it.

To Python it is a list with `append`, `pop` and `len`. Records from machine code stay packed in
words, as their layout describes, until Python adds one or another layout arrives. An array goes by
reference: the words hold its address, and the stack holds whatever owns its memory.

A layout is plain data: `(slots, form)`. Each slot is a word, given as a dtype's code and a lower
bound; or it is `MEMORY`, an address and a spare word. The form is that of a tuple of values:

    ("number", code, part, is_python)     ("object", slot)     ("items", forms)
    ("array", code, slot, shape, strides or None if dense, writeable)     ("dtype", code or None)
    ("tiny", code, first slot, shape), which is an array that goes as its elements
    ("variant", part, numbers), where the part is the `tag_of` the dtype of the one that counts

where a part is `(constant,)`, or else the number of a slot.
"""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Layout = tuple[Any, ...]

MEMORY = ("P", None)


class Records:
    __slots__ = ("_chunks", "_count", "_items", "_lent", "_owners", "layout")

    def __init__(self) -> None:
        #: None while the records are Python objects, in `_items`.
        self.layout: Layout | None = None
        self._items: list[Any] = []
        self._count = 0
        # Popping only lowers the count, so the last chunk may run on past the top.
        self._chunks: list[bytes] = []
        self._owners: list[Any] = []
        self._lent: np.ndarray | None = None

    def __len__(self) -> int:
        return self._count + len(self._items)

    def __copy__(self) -> Records:
        twin = Records()
        twin.layout, twin._count, twin._lent = self.layout, self._count, self._lent
        twin._items, twin._chunks, twin._owners = self._items[:], self._chunks[:], self._owners[:]
        return twin

    copy = __copy__

    def __iter__(self) -> Iterator[Any]:
        return map(self._record, range(self._count)) if self.layout else iter(self._items)

    def append(self, record: Any) -> None:
        if self.layout:
            self._unpack()
        self._items.append(record)

    def pop(self) -> Any:
        if not self._count:
            return self._items.pop()
        record = self._record(self._count - 1)
        self._count -= 1
        return record

    def deposit(self, layout: Layout, words: bytes, owners: tuple[Any, ...]) -> None:
        """Add the records that machine code pushed, whose arrays the owners keep alive."""
        codec = _codec(layout)
        if layout != self.layout and not len(self):
            self.layout, self._chunks, self._lent = layout, [], None
        if not words:
            return
        if layout != self.layout:
            self._unpack()
            self._items += Records._holding(layout, words, owners)
            return
        if self._lent is not None:  # Some may have been popped since.
            self._chunks, self._lent = [self._chunks[0][: self._count * codec.size]], None
        self._chunks.append(words)
        self._count += len(words) // codec.size
        self._owners += _lasting(owners)

    def lend(self, layout: Layout) -> np.ndarray | None:
        """Return the words if they have the layout, in an array that keeps their arrays alive."""
        if layout != self.layout:
            return None
        if self._lent is None:
            self._chunks = [words := b"".join(self._chunks)]
            address = np.frombuffer(words, np.uint8).ctypes.data
            self._lent = _array(address, "B", (len(words),), None, True, (words, *self._owners))
        return self._lent

    @staticmethod
    def _holding(layout: Layout, words: bytes, owners: tuple[Any, ...]) -> Records:
        records = Records()
        records.deposit(layout, words, owners)
        return records

    def _unpack(self) -> None:
        self._items, self._count, self.layout = list(self), 0, None
        self._chunks, self._owners, self._lent = [], [], None

    def _record(self, number: int) -> Any:
        assert self.layout
        codec, lent = _codec(self.layout), self.lend(self.layout)
        values = _value(
            self.layout[1], codec.unpack_from(self._chunks[0], number * codec.size), lent
        )
        return values[0] if len(values) == 1 else values


def tag_of(dtype: np.dtype) -> int:
    """Return a number that is the same for equal dtypes, as `long` and `longlong` may be."""
    return np.dtype(dtype.str).num


def update(result: Any, changes: tuple[Any, ...], *owners: Any) -> Any:
    """Finish a call of machine code, given for each stack the count left or the words pushed."""
    for records, *change in changes:
        if len(change) == 1:
            (records._count,) = change
        else:
            records.deposit(*change, owners)
    return result


@functools.cache
def _codec(layout: Layout) -> struct.Struct:
    def field(code: str) -> str:
        if code == MEMORY[0]:
            return "P8x"
        # Only the lowest bit of a bool is certain to have been written.
        return f"{'B' if code == '?' else code}{8 - np.dtype(code).itemsize}x"

    return struct.Struct("".join(field(code) for code, _ in layout[0]) or "8x")


def _value(form: Any, words: Sequence[Any], owner: Any) -> Any:
    def read(part: Any) -> Any:
        return part[0] if type(part) is tuple else words[part]

    match form:
        case ("number", code, part, is_python):
            number = np.dtype(code).type(read(part) & 1 if code == "?" else read(part))
            return number.item() if read(is_python) & 1 else number
        case ("variant", tag, cases):
            (case,) = (each for each in cases if tag_of(np.dtype(each[1])) == read(tag))
            return _value(case, words, owner)
        case ("array", code, slot, shape, strides, writeable):
            steps = strides and tuple(read(part) * np.dtype(code).itemsize for part in strides)
            return _array(
                words[slot], code, tuple(map(read, shape)), steps, writeable is not False, owner
            )
        case ("tiny", code, first, shape):
            elements = words[first : first + math.prod(shape)]
            return np.array([x & 1 for x in elements] if code == "?" else elements, code).reshape(
                shape
            )
        case ("object", slot):
            return ctypes.cast(words[slot], ctypes.py_object).value if words[slot] else None
        case ("items", forms):
            return tuple(_value(item, words, owner) for item in forms)
        case (_, code):
            return code and np.dtype(code)


class _Memory:
    def __init__(self, interface: dict[str, Any], owner: Any) -> None:
        self.__array_interface__, self.owner = interface, owner


def _array(
    address: int, code: str, shape: Any, strides: Any, writeable: bool, owner: Any
) -> np.ndarray | Any:
    if not address:  # It stands for a value that this record's reader never looks at.
        return None
    interface = {"data": (address, not writeable), "typestr": np.dtype(code).str, "version": 3}
    return np.asarray(_Memory(interface | {"shape": shape, "strides": strides or None}, owner))


def _lasting(owners: tuple[Any, ...]) -> Iterator[Any]:
    """Put what a stack has lent in place of the stack, which may let go of it, or be this one."""
    for owner in owners:
        if type(owner) is tuple:
            yield from _lasting(owner)
        else:
            yield owner._lent if type(owner) is Records else owner
