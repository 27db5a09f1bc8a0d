"""Makes bools and narrow or unsigned integers fit for a formula.

Arithmetic on them wraps around or is refused, and their logarithms are in half precision. This is
outside `rules`, since only the registry may import that package: it holds a lock as it does.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def wide(a: Any) -> Any:
    """Return a number or an array, as `int64` if it is of bools or of other integers."""
    if isinstance(a, (int, float)) or np.result_type(a) == np.int64:
        return a
    return a if np.issubdtype(np.result_type(a), np.inexact) else a * np.int64(1)
