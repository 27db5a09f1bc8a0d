"""Kernels that make a discarded value contribute exactly zero, even if it is inf or NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive


@primitive
def absorb(product: Any, g: Any) -> Any:
    """Return `product`, which is `g` times a derivative, with zero for each `0 * inf` or `0 * nan`.

    Only NaNs are replaced, so the derivative of a finite product with respect to `g` survives.
    """
    lost = product != product
    if isinstance(lost, np.ndarray):
        return np.where(lost & (g == 0), 0, product) if np.count_nonzero(lost) else product
    return type(product)(0) if lost and g == 0 else product


def any_nan(*values: Any) -> bool:
    """Tell whether any of the scalars and arrays holds a NaN."""
    for value in values:
        # A sum of squares is NaN only if a term is, and this is NumPy's quickest reduction.
        total = np.vdot(value, value).real if isinstance(value, np.ndarray) else value
        if total != total:
            return True
    return False
