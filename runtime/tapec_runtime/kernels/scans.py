"""The linear recurrence, which is the adjoint of every accumulation."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive


def _times(factor: Any, value: Any) -> Any:
    """Multiply, letting a zero on either side absorb an infinity or a NaN."""
    product = factor * value
    lost = product != product
    return np.where(lost & ((factor == 0) | (value == 0)), 0, product) if lost.any() else product


def _solve(factors: Any, terms: Any) -> Any:
    y = np.array(terms, np.result_type(factors, terms))
    if y.shape[-1] > 1:
        # The odd elements obey a recurrence half as long, and the even ones follow from them.
        odd, even = factors[..., 1::2], factors[..., :-1:2]
        y[..., 1::2] = _solve(_times(odd, even), _times(odd, y[..., :-1:2]) + y[..., 1::2])
        y[..., 2::2] += _times(factors[..., 2::2], y[..., 1:-1:2])
    return y


@primitive
def recurrence(factors: Any, terms: Any) -> Any:
    """Return `y`, where `y[i] = factors[i] * y[i - 1] + terms[i]` along the last axis.

    The arguments have one shape, and `y[0]` is `terms[0]`. Nothing is divided, so zeros are exact.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        return _solve(factors, terms)
