"""Rules for products of vectors, matrices and tensors.

Each transpose branches on its operands' ranks alone, so that a compiled adjoint keeps one branch.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array, promoted
from tapec_runtime.samples import ANY, REAL, case
from tapec_runtime.traits import Trait

Axes = tuple[int, ...]

_RANKS = [
    case(ANY(*a), ANY(*b)) for a in [(3,), (2, 3), (2, 1, 2, 3)] for b in [(3,), (3, 2), (2, 3, 2)]
] + [case(REAL(2, 3), ANY(3))]
_SCALARS = [case(ANY(), ANY(2, 3)), case(ANY(3), ANY())]


@linear(
    np.matmul,
    "a",
    also=[operator.matmul, np.linalg.matmul],
    traits=Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=_RANKS,
)
def matmul_a(g: Any, a: Any, b: Any) -> Any:
    if np.ndim(b) == 1:
        if np.ndim(a) == 1:
            return g * b
        return np.outer(g, b) if np.ndim(a) == 2 else g[..., None] * b
    if np.ndim(b) == 2:
        return b @ g if np.ndim(a) == 1 else g @ b.T
    if np.ndim(a) == 1:
        return kernels.unbroadcast((b @ g[..., None])[..., 0], np.shape(a))
    return kernels.unbroadcast(g @ b.mT, np.shape(a))


@linear(np.matmul, "b")
def matmul_b(g: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 1:
        if np.ndim(b) == 1:
            return g * a
        return np.outer(a, g) if np.ndim(b) == 2 else a[:, None] * g[..., None, :]
    if np.ndim(b) == 1:
        return g @ a if np.ndim(a) == 2 else np.ravel(g) @ _rows(a)
    if np.ndim(b) == 2:
        return a.T @ g if np.ndim(a) == 2 else _rows(a).T @ _rows(g)
    return kernels.unbroadcast(a.mT @ g, np.shape(b))


def _rows(a: Any) -> Any:
    """Join a stack of matrices into one, for one large product in place of many small ones."""
    return np.reshape(a, (math.prod(np.shape(a)[:-1]), np.shape(a)[-1]))


@linear(
    np.dot,
    "a",
    method="dot",
    traits=Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=_RANKS + _SCALARS,
)
def dot_a(g: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return kernels.unbroadcast(g * b, np.shape(a))
    if np.ndim(b) <= 2:
        return matmul_a(g, a, b)
    return tensordot_a(g, a, b, (-1, -2))


@linear(np.dot, "b")
def dot_b(g: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return kernels.unbroadcast(g * a, np.shape(b))
    if np.ndim(b) <= 2:
        return matmul_b(g, a, b)
    return tensordot_b(g, a, b, (-1, -2))


@linear(
    np.outer,
    "a",
    also=[np.linalg.outer],
    traits=Trait.ALLOCATES | Trait.RAISES_VALUE_ERROR,
    samples=[case(ANY(2), ANY(3)), case(ANY(2, 2), ANY())],
)
def outer_a(g: Any, a: Any, b: Any) -> Any:
    da = g @ _flat(b)
    return da if np.ndim(a) == 1 else np.reshape(da, np.shape(a))


@linear(np.outer, "b")
def outer_b(g: Any, a: Any, b: Any) -> Any:
    db = _flat(a) @ g
    return db if np.ndim(b) == 1 else np.reshape(db, np.shape(b))


def _flat(a: Any) -> Any:
    return a if np.ndim(a) == 1 else np.ravel(a)


@nondifferentiable
def tensordot_plan(a_ndim: int, b_ndim: int, axes: Any, side: int) -> tuple[Any, Axes]:
    """Return the axes that contract `g` with the other factor, and the order that then gives the
    axes of factor `side`."""
    if isinstance(axes, int | np.integer):
        axes = range(a_ndim - axes, a_ndim), range(axes)
    ndims = a_ndim, b_ndim
    summed = [normalize_axis_tuple(axes[k], ndims[k]) for k in (0, 1)]
    free = [tuple(i for i in range(ndims[k]) if i not in summed[k]) for k in (0, 1)]
    other = 1 - side
    start = len(free[0]) * other
    in_g = tuple(range(start, start + len(free[other])))
    paired = [own for _, own in sorted(zip(summed[other], summed[side], strict=True))]
    found = [*free[side], *paired]
    return (in_g, free[other]), tuple(map(found.index, range(ndims[side])))


@linear(
    np.tensordot,
    "a",
    also=[np.linalg.tensordot],
    samples=[
        case(ANY(4, 2, 3), ANY(2, 3)),
        case(ANY(2), ANY(3), 0),
        case(ANY(2, 3), ANY(3, 2), (0, -1)),
        case(ANY(2, 3, 4), ANY(4, 1, 2), axes=((2, 0), (0, 2))),
    ],
)
def tensordot_a(g: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    summed, order = tensordot_plan(np.ndim(a), np.ndim(b), axes, 0)
    return np.transpose(np.tensordot(g, b, summed), order)


@linear(np.tensordot, "b")
def tensordot_b(g: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    summed, order = tensordot_plan(np.ndim(a), np.ndim(b), axes, 1)
    return np.transpose(np.tensordot(g, a, summed), order)


def conjugate(a: Any) -> Any:
    """Return the complex conjugate, which for a real array is the array itself and no copy."""
    return np.conj(a) if np.iscomplexobj(a) else a


@composite(np.vdot, samples=[case(ANY(3), ANY(3)), case(ANY(2, 3), ANY(3, 2))])
def vdot(a: Any, b: Any) -> Any:
    return np.dot(conjugate(_flat(as_array(a))), _flat(as_array(b)))


@composite(np.inner, samples=[case(ANY(3), ANY(3)), case(ANY(2, 3), ANY(2, 4, 3)), *_SCALARS])
def inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if np.ndim(a) == 0 or np.ndim(b) <= 1:
        return np.dot(a, b)
    return np.dot(a, np.matrix_transpose(b))


@composite(
    np.vecdot,
    also=[np.linalg.vecdot],
    samples=[case(ANY(2, 3), ANY(3)), case(ANY(3, 2), ANY(3), axis=0)],
)
def vecdot(x1: Any, x2: Any, axis: int = -1) -> Any:
    x1, x2 = as_array(x1), as_array(x2)
    if axis != -1:
        x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if np.shape(x1)[-1] != np.shape(x2)[-1]:
        raise ValueError("vecdot: the operands' core dimensions differ in size")
    return np.sum(conjugate(x1) * x2, axis=-1)


def matvec(x1: Any, x2: Any) -> Any:
    x1, x2 = as_array(x1), as_array(x2)
    return x1 @ x2 if np.ndim(x2) == 1 else (x1 @ np.expand_dims(x2, -1))[..., 0]


def vecmat(x1: Any, x2: Any) -> Any:
    x1, x2 = conjugate(as_array(x1)), as_array(x2)
    return x1 @ x2 if np.ndim(x1) == 1 else (np.expand_dims(x1, -2) @ x2)[..., 0, :]


if hasattr(np, "matvec"):  # NumPy 2.2 added both.
    composite(np.matvec, samples=[case(ANY(2, 3), ANY(3)), case(ANY(2, 3), ANY(4, 3))])(matvec)
    composite(np.vecmat, samples=[case(ANY(2), ANY(2, 3)), case(ANY(4, 2), ANY(2, 3))])(vecmat)


@composite(
    np.linalg.multi_dot,
    samples=[case([ANY(2, 3), ANY(3, 4), ANY(4)]), case([ANY(3), ANY(3, 2), ANY(2, 2)])],
)
def multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    given = [as_array(factor) for factor in arrays]
    arrays = [promoted(factor, *given) for factor in given]  # Narrow ones might meet first.
    # Starting from an end that is a vector keeps every step a matrix-vector product.
    if np.ndim(arrays[-1]) == 1:
        product = arrays[-1]
        for factor in arrays[-2::-1]:
            product = np.dot(factor, product)
    else:
        product = arrays[0]
        for factor in arrays[1:]:
            product = np.dot(product, factor)
    if sum([_is_short(factor) for factor in given]) > 1 and _overflows(given, product):
        raise NoRuleError("np.linalg.multi_dot overflows in these integers.", "Make them floats.")
    return product


def _is_short(factor: Any) -> bool:
    dtype = np.result_type(factor)
    return not np.issubdtype(dtype, np.inexact) and dtype != np.int64


@nondifferentiable
def _overflows(factors: Any, product: Any) -> bool:
    """Tell whether NumPy's own order of multiplying gives another result."""
    return not np.allclose(np.linalg.multi_dot(factors), product, equal_nan=True)


@composite(np.kron, samples=[case(ANY(2, 3), ANY(3, 2)), case(ANY(2), ANY(2, 1, 3)), *_SCALARS])
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    ndim = max(np.ndim(a), np.ndim(b))
    a = np.expand_dims(a, interleaved(np.ndim(a), ndim, 0))
    b = np.expand_dims(b, interleaved(np.ndim(b), ndim, 1))
    blocks = a * b
    sizes = np.shape(blocks)
    return np.reshape(blocks, tuple([m * n for m, n in zip(sizes[::2], sizes[1::2], strict=True)]))


@nondifferentiable
def interleaved(ndim: int, pairs: int, side: int) -> Axes:
    """Return the axes to add so that a factor's own are one side of the last `ndim` pairs."""
    own = range(2 * (pairs - ndim) + side, 2 * pairs, 2)
    return tuple(axis for axis in range(2 * pairs) if axis not in own)


@composite(
    np.cross,
    samples=[
        case(ANY(3), [0.0, ANY(), 1.0]),
        case(ANY(2, 3), ANY(3)),
        case(ANY(3, 2), ANY(3, 1), axis=0),
    ],
)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_array(a), as_array(b)
    a = a if axisa == -1 else np.moveaxis(a, axisa, -1)
    b = b if axisb == -1 else np.moveaxis(b, axisb, -1)
    m, n = np.shape(a)[-1], np.shape(b)[-1]
    if not (2 <= m <= 3 and 2 <= n <= 3):
        raise ValueError("incompatible dimensions for cross product\n(dimension must be 2 or 3)")
    ax, ay, bx, by = _component(a, 0), _component(a, 1), _component(b, 0), _component(b, 1)
    z = ax * by - ay * bx
    if m == 2 and n == 2:
        return z
    az = _component(a, 2) if m == 3 else np.zeros_like(ax)
    bz = _component(b, 2) if n == 3 else np.zeros_like(bx)
    return np.stack([ay * bz - az * by, az * bx - ax * bz, z], axis=axisc if np.ndim(z) else 0)


@composite(np.linalg.cross, samples=[case(ANY(3, 2), ANY(3, 2), axis=0)])
def spatial_cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    x1, x2 = as_array(x1), as_array(x2)
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


def _component(vectors: Any, k: int) -> Any:
    return vectors[k] if np.ndim(vectors) == 1 else vectors[..., k]


@composite(np.trace, method="trace", samples=[ANY(3, 3), case(ANY(2, 3, 4), 1, axis1=2, axis2=0)])
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(as_array(a), offset, axis1, axis2), axis=-1, dtype=dtype)


@composite(np.linalg.trace, samples=[case(ANY(2, 3, 3), offset=-1)])
def stacked_trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)
