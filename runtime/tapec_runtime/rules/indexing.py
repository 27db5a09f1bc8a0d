"""Rules for reading elements by index or by mask."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import linear
from tapec_runtime.samples import ANY, case

_REPEATS = np.array([0, 2, 0])
_MASK = np.array([True, False, True])


@linear(
    operator.getitem,
    "a",
    method="__getitem__",
    view="maybe",
    discards=True,
    samples=[
        case(ANY(3), -1),
        case(ANY(3, 3), np.s_[::-1, None, 1:]),
        case(ANY(3, 2), _REPEATS),
        case(ANY(3, 2, 3), np.s_[_REPEATS, :, [1, 1, 1]]),
        case(ANY(2, 3), np.s_[..., _MASK]),
    ],
)
def _getitem(g: Any, a: Any, index: Any, /) -> Any:
    return kernels.scatter(g, np.shape(a), index)
