"""Kernels for products of two arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.kernels.shapes import Shape, unbroadcast

# Below this many pairs of elements, planning a call of BLAS takes longer than einsum's own loop.
_WORTH_PLANNING = 500_000


@primitive
def contract(subscripts: str, a: Any, b: Any, shape: Shape | None = None) -> Any:
    """Return `np.einsum(subscripts, a, b)`, summed or repeated along axes of length one to `shape`.

    The subscripts are explicit, and each letter is in two or three of the terms, once in each.
    """
    product = np.einsum(subscripts, a, b, optimize=a.size * b.size > _WORTH_PLANNING)
    if shape is None or product.shape == shape:
        return product
    full = np.broadcast_shapes(product.shape, shape)
    return unbroadcast(np.broadcast_to(product, full), shape).copy()


@primitive
def diagonals(a: Any, subscripts: str) -> Any:
    """Return the view `np.einsum(subscripts, a)`, for subscripts that sum nothing."""
    return np.einsum(subscripts, a)


def absorbing(transpose: Callable[..., Any], g: Any, *args: Any, **kwargs: Any) -> Any:
    """Return `transpose(g, *args, **kwargs)`, leaving out the terms in which `g` is zero.

    So `0 * inf` and `0 * nan` add nothing to a product's cotangent, while a NaN that meets a
    nonzero element of `g` stays. The transpose must only multiply and add.
    """
    with np.errstate(invalid="ignore"):
        cotangent = transpose(g, *args, **kwargs)
    lost = np.isnan(cotangent)
    if not np.any(lost):
        return cotangent

    def evaluate(g: Any, change: Callable[[Any], Any]) -> Any:
        def factor(arg: Any) -> Any:
            inexact = np.dtype(getattr(arg, "dtype", type(arg))).kind in "fc"
            return change(arg) if inexact else arg

        return transpose(g, *map(factor, args), **{k: factor(v) for k, v in kwargs.items()})

    # On arrays of zeros and ones, the transpose counts the terms of each sum.
    used = np.not_equal(g, 0) * 1.0
    terms = evaluate(used, lambda factor: np.ones(np.shape(factor)))
    finite_terms = evaluate(used, lambda factor: np.isfinite(factor) * 1.0)
    finite_part = evaluate(g, lambda factor: np.where(np.isfinite(factor), factor, 0))
    return np.where(lost & (terms - finite_terms < 0.5), finite_part, cotangent)[()]
