"""The conversions that both engines apply to the operands of an elementwise function.

This is outside `rules`, as only the registry may import that package: it holds a lock as it does.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np


def wide(a: Any) -> Any:
    """Return a number or an array, as `int64` if it is of bools or of other integers.

    Arithmetic on those wraps around or is refused, and their logarithms are in half precision.
    """
    if isinstance(a, (int, float)) or np.result_type(a) == np.int64:
        return a
    return a if np.issubdtype(np.result_type(a), np.inexact) else a * np.int64(1)


@functools.cache
def follows_dtype(ufunc: np.ufunc) -> tuple[bool, ...]:
    """Tell, for each operand, whether `dtype=` converts it. It names the type of the result only.

    So it leaves alone an exponent of `ldexp`, the order of `jv`, and what `abs` and `less` read.
    """
    loops = [loop.split("->") for loop in ufunc.types if not set(loop) & set("mMO")]
    return tuple(all(given[k] == made[0] for given, made in loops) for k in range(ufunc.nin))
