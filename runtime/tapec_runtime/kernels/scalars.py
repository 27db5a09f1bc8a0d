"""Kernels for Python's own numbers, which promote, add and raise unlike NumPy's scalars."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NeedsCare, SpeculationError

INNER_NAN = "An inner derivative holds a NaN."


@primitive
def item(x: Any) -> Any:
    """Return a scalar as Python's number of the same kind."""
    if type(x) is np.float64:  # The same as below, several times as fast.
        return float(x)
    return np.asarray(x).item()


def check_inner(has_nan: bool) -> None:
    """Raise if an inner derivative holds a NaN, where it was compiled on the hope of none."""
    if has_nan:
        raise NeedsCare(INNER_NAN)


def check_power(base: Any, exponent: Any) -> None:
    """Raise if Python would make a power complex, where the code that follows is for reals."""
    if type(base) in (float, int) and base < 0 and type(exponent) is float and exponent % 1 > 0:
        cause = "A negative number to a fractional power is complex, but was taken for real."
        raise SpeculationError(cause, "Write complex(x) ** p if that is meant.")
