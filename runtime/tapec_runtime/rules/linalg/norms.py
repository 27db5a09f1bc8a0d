"""Norms of vectors and matrices, in all their orders. Each has derivative 0 at 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import composite, elementwise, nondifferentiable
from tapec_runtime.rules.axes import axes_of
from tapec_runtime.rules.linalg.parts import regular
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, over
from tapec_runtime.singular.events import KINK_AT_ZERO, tie


def _lacks_rank(ans: Any, A: Any, *args: Any, **kwargs: Any) -> Any:
    return ans < min(np.shape(A)[-2:]) if np.ndim(A) > 1 else ans == 0


nondifferentiable(np.linalg.matrix_rank, singularity=tie(_lacks_rank))

elementwise(
    kernels.root,
    lambda g, ans, squares: g * (ans != 0) / (2 * ans + (ans == 0)),
    singularity=KINK_AT_ZERO,
    samples=over(POSITIVE),
)


def squared_magnitude(x: Any) -> Any:
    return np.real(x) ** 2 + np.imag(x) ** 2 if np.iscomplexobj(x) else x**2


def scaled_length(x: Any) -> Any:
    """Return the length of a vector, even if its square is out of range, as BLAS does."""
    with np.errstate(over="ignore", under="ignore"):
        squares = np.sum(squared_magnitude(x))
    if float(np.finfo(np.result_type(squares)).tiny) ** 0.75 < squares < np.inf:
        return kernels.root(squares)
    scale = magnitude(x)
    return scale * kernels.root(np.sum(squared_magnitude(x / scale)))


@nondifferentiable
def magnitude(x: Any) -> Any:
    """Return a power of two near the largest element, or a half if that is zero or not finite."""
    largest = np.max(np.abs(x), initial=0)
    return np.ldexp(np.ones_like(largest), np.frexp(largest)[1] - 1)


def vector_norm(x: Any, ord: Any, axis: Any, keepdims: bool = False) -> Any:
    keepdims = bool(keepdims)
    if ord is None or ord == 2:
        return kernels.root(np.sum(squared_magnitude(x), axis=axis, keepdims=keepdims))
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    size = np.abs(x)
    if ord == np.inf:
        return np.max(size, axis=axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.min(size, axis=axis, keepdims=keepdims)
    if ord == 1:
        return np.sum(size, axis=axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(size != 0, axis=axis, dtype=np.result_type(size), keepdims=keepdims)
    return _power(np.sum(_power(size, ord), axis=axis, keepdims=keepdims), 1 / ord)


def _power(size: Any, exponent: Any) -> Any:
    """Return `size ** exponent`, taking the derivative at zero to be zero."""
    if exponent < 0 or exponent > 1:
        return size**exponent
    return (size + (size == 0)) ** exponent * (size != 0)


def _matrix_norm(x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    if ord is None or ord in ("fro", "f"):
        return vector_norm(x, 2, axis, keepdims)
    stack = np.moveaxis(x, axis, (-2, -1))
    if ord == "nuc":
        sizes = np.sum(np.linalg.svdvals(stack), axis=-1, keepdims=True)
    elif ord in (2, -2):
        sizes = np.linalg.svdvals(stack)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(stack), axis=-2 if ord in (1, -1) else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    norm = np.abs(np.max(sizes, axis=-1) if ord == "nuc" or ord > 0 else np.min(sizes, axis=-1))
    return np.expand_dims(norm, axes_of(axis, np.ndim(x))) if keepdims else norm


@composite(
    np.linalg.norm,
    samples=[
        ANY(3),
        case([ANY(), 1.0]),
        case(ANY(2, 3, 2), keepdims=True),
        case(ANY(2, 3), axis=-1, keepdims=True),
        *(case(ANY(2, 3), ord, 1) for ord in (1, 3, 0.5, -2, np.inf, -np.inf)),
        *(case(ANY(2, 3), ord) for ord in ("fro", "nuc", 2, -2, 1, -np.inf)),
        case(ANY(3, 2, 2), np.inf, (2, 0), True),
    ],
)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    if axis is None and ord is None:
        return vector_norm(x, 2, None, keepdims)
    count = len(axes_of(axis, np.ndim(x)))
    if count == 1:
        return vector_norm(x, ord, axis, keepdims)
    if count != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _matrix_norm(x, ord, (0, 1) if axis is None else axis, keepdims)


@composite(np.linalg.vector_norm, samples=[ANY(2, 3), case(ANY(2, 3, 2), axis=(0, 2), ord=3)])
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return vector_norm(as_array(x), ord, axis, keepdims)


@composite(np.linalg.matrix_norm, samples=[ANY(2, 2, 3), case(ANY(2, 3), ord=1, keepdims=True)])
def _stacked_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _matrix_norm(as_array(x), ord, (-2, -1), keepdims)


@composite(
    np.linalg.cond, samples=[case(regular(2, 3, 3, domain=REAL), p) for p in (None, -2, 1, "fro")]
)
def _cond(x: Any, p: Any = None) -> Any:
    x = as_array(x)
    if p is None or p in (2, -2):
        s = np.linalg.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return _matrix_norm(x, p, (-2, -1), False) * _matrix_norm(np.linalg.inv(x), p, (-2, -1), False)
