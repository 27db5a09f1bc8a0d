"""Kernels for Python's own numbers, which promote, add and raise unlike NumPy's scalars."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive


@primitive
def item(x: Any) -> Any:
    """Return a scalar as Python's number of the same kind."""
    return np.asarray(x).item()
