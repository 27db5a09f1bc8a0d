"""Rules for diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear
from tapec_runtime.rules.axes import axes_of
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case


@linear(
    np.diagonal,
    "a",
    method="diagonal",
    view="always",
    discards=True,
    samples=[ANY(2, 3), case(ANY(3, 2, 3), -1, -1, 0), case(ANY(2, 3, 2), 1)],
)
def _diagonal(g: Any, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    steps = np.arange(np.shape(g)[-1])
    index = (steps - offset, steps) if offset < 0 else (steps, steps + offset if offset else steps)
    axes = axes_of((axis1, axis2), np.ndim(a))
    if np.ndim(a) == 2 and axes == (0, 1):
        return kernels.scatter(g, np.shape(a), index)
    shape = (*np.shape(g)[:-1], np.shape(a)[axis1], np.shape(a)[axis2])
    return np.moveaxis(kernels.scatter(g, shape, (..., *index)), (-2, -1), axes)


@composite(np.linalg.diagonal, samples=[case(ANY(2, 2, 3), offset=1)])
def _last_diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(as_array(x), offset, -2, -1)


@linear(
    np.diag,
    "v",
    view="maybe",
    discards=True,
    samples=[ANY(3), case(ANY(2), -1), ANY(3, 3), case(ANY(2, 4), k=1)],
)
def _diag(g: Any, v: Any, k: int = 0) -> Any:
    return np.diag(g, k) if np.ndim(v) == 1 else _diagonal(g, v, k)


@composite(np.diagflat, samples=[ANY(2, 2), case(ANY(2), 1)])
def _diagflat(v: Any, k: int = 0) -> Any:
    return np.diag(np.ravel(as_array(v)), k)


def _above_diagonal(m: Any, k: Any) -> Any:
    """Return how far each place in the last two axes lies above diagonal `k`."""
    if not isinstance(k, int) and k != int(k):
        raise NoRuleError("The number of a diagonal must be whole.")
    rows = np.shape(m)[-2 if np.ndim(m) > 1 else -1]
    return np.arange(np.shape(m)[-1]) - np.arange(rows)[:, None] - k


_TRIANGLES = (ANY(3), case(ANY(2, 2, 3), 1), case(ANY(3, 2), k=-1))


@composite(np.tril, samples=_TRIANGLES)
def _tril(m: Any, k: int = 0) -> Any:
    m = as_array(m)
    return np.where(_above_diagonal(m, k) <= 0, m, 0.0)


@composite(np.triu, samples=_TRIANGLES)
def _triu(m: Any, k: int = 0) -> Any:
    m = as_array(m)
    return np.where(_above_diagonal(m, k) >= 0, m, 0.0)
