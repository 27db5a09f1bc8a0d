"""The conversions that both engines apply to the operands of an elementwise function.

This is outside `rules`, as only the registry may import that package: it holds a lock as it does.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

_NARROW = (np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.complex64))


def wide(a: Any) -> Any:
    """Return a number or an array, as `int64` if it is of bools or of other integers.

    Arithmetic on those wraps around or is refused, and their logarithms are in half precision.
    """
    if isinstance(a, (int, float)) or np.result_type(a) == np.int64:
        return a
    return a if np.issubdtype(np.result_type(a), np.inexact) else a * np.int64(1)


def as_precise_as(a: Any, ans: Any) -> Any:
    """Return an operand of narrow floats with the precision of the result that it went into.

    The function itself read it in that precision, and so must any formula for its derivative.
    """
    if isinstance(a, (int, float, complex)) or np.result_type(a) not in _NARROW:
        return a
    return a * np.float64(1) if np.result_type(ans) not in _NARROW else a


@functools.cache
def follows_dtype(ufunc: np.ufunc) -> tuple[bool, ...]:
    """Tell, for each operand, whether `dtype=` converts it. It names the type of the result only.

    So it leaves alone an exponent of `ldexp`, the order of `jv`, and what `abs` and `less` read.
    """
    loops = [loop.split("->") for loop in ufunc.types if not set(loop) & set("mMO")]
    return tuple(all(given[k] == made[0] for given, made in loops) for k in range(ufunc.nin))
