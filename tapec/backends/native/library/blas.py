"""Calls routines in the BLAS and LAPACK that NumPy has already loaded.

Generated code reads a routine's address from a cell, which is null if there is none, and then does
the work itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tapec.backends.native.library.builder import I64, POINTER, VOID, Builder, Type, Value, select

# Integers are passed as 64 bits, by reference, which suits either width if they stay below this.
LARGEST_INTEGER = 2**31 - 1


@contextmanager
def when_found(b: Builder, condition: Value, name: str) -> Iterator[None]:
    with b.when(condition & ~_address(b, name).is_null()):
        yield


def call(b: Builder, name: str, *arguments: Value) -> None:
    """Call as Fortran does: scalars by reference, and each letter's length at the end."""
    references = [x if x.type == POINTER else _reference(x) for x in arguments]
    lengths = [b.value(I64, 1) for x in arguments if x.type == Type("i8")]
    b.call(VOID, _address(b, name), *references, *lengths)


def letter(condition: Value, yes: str, no: str) -> Value:
    return select(condition, condition.builder.value(Type("i8"), ord(yes)), ord(no))


def _address(b: Builder, name: str) -> Value:
    return b.symbol(f"tapec.data.blas.{name}").load(POINTER)


def _reference(x: Value) -> Value:
    slot = x.builder.allocate(x.type)
    slot.store(x)
    return slot
