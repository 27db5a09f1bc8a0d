"""The tests by which a guard tells whether arrays share memory."""

from __future__ import annotations

from typing import Any

import numpy as np


def overlaps_itself(array: Any) -> bool:
    """Tell whether a write to one element could change another, as `as_strided` allows."""
    flags = array.flags
    # Reading `writeable` itself would warn, for the arrays that `np.broadcast_arrays` makes.
    if flags.forc or not flags.num & 0x400:
        return False
    extent = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def overlap(a: Any, b: Any) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
