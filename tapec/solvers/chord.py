"""One chord step, as code that the tape runs and the compiler inlines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.tape.custom import stop_gradient


def stepped(
    leaves: Sequence[Any], residuals: Sequence[Any], inverse: Any, factors: Any
) -> list[Any]:
    """Return the solution's leaves with the same values, and derivatives one order better.

    A large Jacobian has `factors`, and an empty `inverse`.
    """
    if len(leaves) == len(residuals) == 1 and np.ndim(leaves[0]) == np.ndim(residuals[0]) == 0:
        return [_moved(leaves[0], inverse[0, 0] * (stop_gradient(residuals[0]) - residuals[0]))]
    if len(residuals) == 1 and np.ndim(residuals[0]) == 1:
        residual = residuals[0]
    else:
        residual = np.concatenate([np.ravel(each) for each in residuals])
    change = stop_gradient(residual) - residual
    if len(inverse) or not len(change):
        step = inverse @ change
    else:
        step = kernels.solved(kernels.cast(change, np.result_type(change, inverse)), factors, 0)
    moved, start = [], 0
    for leaf in leaves:
        if np.ndim(leaf) == 0:
            part = step[start]
        else:
            part = step if len(leaves) == 1 else step[start : start + np.size(leaf)]
            part = part if np.ndim(leaf) == 1 else np.reshape(part, np.shape(leaf))
        moved.append(_moved(leaf, part))
        start += np.size(leaf)
    return moved


def _moved(leaf: Any, step: Any) -> Any:
    if np.result_type(step) == np.result_type(leaf):
        return leaf + step
    return leaf + kernels.cast(
        step if np.iscomplexobj(leaf) else np.real(step), np.result_type(leaf)
    )
