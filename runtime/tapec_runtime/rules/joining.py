"""Rules for joining arrays and splitting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import linear
from tapec_runtime.rules.axes import along
from tapec_runtime.samples import ANY, case


@linear(
    np.stack,
    "arrays",
    sequence=True,
    samples=[case([ANY(), 1.0, ANY()]), case((ANY(3), ANY(3)), axis=-1), case(ANY(2, 3), 1)],
)
def _stack(g: Any, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return g if axis == 0 else np.moveaxis(g, axis, 0)


@linear(
    np.concatenate,
    "arrays",
    sequence=True,
    samples=[
        case([ANY(2), [1.0], ANY(3), [ANY()]]),
        case((ANY(2, 1), ANY(2, 3)), axis=-1),
        case([ANY(2, 2), ANY()], axis=None),
        ANY(2, 3),
    ],
)
def _concatenate(g: Any, arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    pieces, start = [], 0
    for array in arrays:
        if axis is None:
            stop = start + np.size(array)
            pieces.append(np.reshape(g[start:stop], np.shape(array)))
        else:
            stop = start + np.shape(array)[axis]
            pieces.append(g[along(axis, slice(start, stop))])
        start = stop
    return pieces if isinstance(arrays, (list, tuple)) else np.stack(pieces)
