"""What a version of a region assumes of its arguments.

The first version takes every size and integer as a constant. Once one has varied, the next version
makes it a symbol, shared with whichever others have always been equal to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST, is_supported
from tapec.backends.native.loading.records import Layout, Records

#: A constant, or the name of a symbol for a size of at least two.
Size = int | str


class Number(NamedTuple):
    code: str
    python: bool


class Integer(NamedTuple):
    """A Python int. None stands for any that has the range of a size, and "wide" for any other."""

    value: Size | None


class Array(NamedTuple):
    code: str
    shape: tuple[Size, ...]
    #: "C" or "F" if it has no gaps, and otherwise each stride that is a constant.
    strides: str | tuple[int | None, ...]
    writeable: bool


class Items(NamedTuple):
    items: tuple[Kind, ...]


class Other(NamedTuple):
    """None, a dtype by its code, or an object that machine code does not look into."""

    name: str


class Saved(NamedTuple):
    """A stack that the host made."""

    layout: Layout | None


Kind = Number | Integer | Array | Items | Saved | Other


class Signature(NamedTuple):
    arguments: Kind
    #: The arrays may share memory.
    overlapping: bool


ANY_OBJECT = Other("object")
# Well below the longest axis, so that a size such as `4 * n + 1` is known to be a valid one.
LARGEST = LONGEST >> 8
WIDE, _LONGEST_TUPLE = "wide", 32


def kind_of(value: Any) -> Kind:
    kind = type(value)
    if kind is int and -(2**63) <= value < 2**63:
        return Integer(value)
    if kind in (bool, float, complex):
        return Number(np.dtype(kind).char, True)
    if isinstance(value, np.generic) and kind is value.dtype.type and _is_numeric(value.dtype):
        return Number(value.dtype.char, False)
    if kind is np.ndarray and _is_numeric(value.dtype) and value.flags.aligned:
        return _array_kind(value)
    if kind is tuple and len(value) <= _LONGEST_TUPLE:
        return Items(tuple(map(kind_of, value)))
    if kind is Records:
        return Saved(value.layout)
    if isinstance(value, np.dtype) and _is_numeric(value):
        return Other(value.char)
    return Other("none") if value is None else ANY_OBJECT


def _is_numeric(dtype: np.dtype) -> bool:
    return is_supported(dtype) or dtype == np.complex128


def _array_kind(array: np.ndarray) -> Kind:
    flags, axes = array.flags, zip(array.shape, array.strides, strict=True)
    steps = [divmod(stride, array.itemsize) if size > 1 else (1, 0) for size, stride in axes]
    if any(left for _, left in steps):
        return ANY_OBJECT
    strides = tuple(step for step, _ in steps)
    layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else strides
    # Reading the flag itself would warn, for the arrays that `np.broadcast_arrays` makes.
    writeable = bool(flags.num & 0x400) and (0 not in strides or not array.size)
    return Array(array.dtype.char, array.shape, layout, writeable)


def outline(kind: Kind) -> Any:
    """Return what is left of a kind without its sizes, strides and values."""
    match kind:
        case Integer():
            return "int"
        case Array():
            return "array", kind.code, len(kind.shape)
        case Items():
            return tuple(map(outline, kind.items))
    return kind


def generalised(kind: Kind, earlier: Sequence[Kind], symbols: dict[Any, str] | None = None) -> Kind:
    """Loosen a kind wherever it differs from earlier ones with the same outline."""
    symbols = {} if symbols is None else symbols

    def size(now: Any, before: Sequence[Any]) -> Size:
        if now < 2 or all(old == now for old in before):
            return now
        return symbols.setdefault((now, *before), f"n{len(symbols)}")

    olds: Sequence[Any] = earlier
    match kind:
        case Integer(int(value)) if any(old.value != value for old in olds):
            if abs(value) > LARGEST:
                return Integer(WIDE)
            is_size = value >= 2 and not any(_is_no_size(old.value) for old in olds)
            return Integer(size(value, [old.value for old in olds]) if is_size else None)
        case Array():
            shape = tuple(size(n, [old.shape[k] for old in olds]) for k, n in enumerate(kind.shape))
            if isinstance(kind.strides, str):
                return kind._replace(shape=shape)
            strided = [old.strides for old in olds if not isinstance(old.strides, str)]
            strides = tuple(
                step if all(old[k] == step for old in strided) else None
                for k, step in enumerate(kind.strides)
            )
            return kind._replace(shape=shape, strides=strides)
        case Items(items):
            columns = ([old.items[k] for old in olds] for k in range(len(items)))
            return Items(
                tuple(generalised(*pair, symbols) for pair in zip(items, columns, strict=True))
            )
    return kind


def _is_no_size(value: Size | None) -> bool:
    return value is None or value == WIDE or (isinstance(value, int) and value < 2)
