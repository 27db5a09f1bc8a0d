"""Makes an array of a composite's operand, which may be a list, or data such as a pandas column."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced


def as_array(a: Any) -> Any:
    """Return `a` if it is an array, a number or None, and otherwise an array made of it."""
    if a is None or isinstance(a, (np.ndarray, np.generic, float, int, complex, Traced)):
        return a
    return kernels.array(a)
