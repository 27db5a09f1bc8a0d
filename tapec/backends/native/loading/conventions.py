"""What generated code and the Python around it agree on: types, limits and faults."""

from __future__ import annotations

from typing import Any

import numpy as np

#: No axis is longer than this, which keeps arithmetic on sizes from overflowing.
LONGEST = 1 << 48
#: A float64 holds every integer up to this one.
EXACT_IN_FLOAT = 2**53
#: The settings of `np.errstate` under which NumPy does more than warn.
RAISING = ("raise", "call", "print", "log")
#: Labels that raise: for want of memory, an empty stack, or a callback's result of the wrong type.
EXHAUSTED, UNDERFLOW, SURPRISED = "exhausted", "underflow", "surprised"


def is_supported(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def packed(items: Any) -> tuple[np.ndarray, None] | tuple[np.ndarray] | None:
    """Return a list as an array, then None if its numbers are Python's; or None if they differ."""
    kinds = set(map(type, items)) if type(items) is list else ()
    if len(kinds) != 1:
        return None
    (kind,) = kinds
    if kind in (bool, int, float):
        try:
            return np.array(items, kind), None
        except OverflowError:
            return None
    is_number = issubclass(kind, np.number) and is_supported(np.dtype(kind))
    return (np.array(items, kind),) if is_number and np.dtype(kind).type is kind else None
