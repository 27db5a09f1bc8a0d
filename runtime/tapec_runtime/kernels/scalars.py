"""Kernels for Python's own numbers, which promote, add and raise unlike NumPy's scalars."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import SpeculationError


@primitive
def item(x: Any) -> Any:
    """Return a scalar as Python's number of the same kind."""
    return np.asarray(x).item()


def check_real(power: Any) -> None:
    """Raise if a power of Python's floats is complex, where the code that follows is for reals."""
    if type(power) is complex:
        cause = "A negative float to a fractional power is complex, and this one was taken as real."
        raise SpeculationError(cause, "Write complex(x) ** p if that is meant.")
