"""`tf.linalg`: products and solves."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf.namespaces import refusing
from tapec.tf.tensors import InvalidArgumentError, alike, convert_to_tensor, flag, integers
from tapec_runtime.errors import OptionError

__getattr__ = refusing(__name__)


def _turned(matrix: Any, transpose: Any, adjoint: Any, suffix: str = "") -> Any:
    transpose, adjoint = flag(transpose, f"transpose{suffix}"), flag(adjoint, f"adjoint{suffix}")
    if transpose and adjoint:
        raise OptionError(f"Only one of transpose{suffix} and adjoint{suffix} can be True.")
    return np.conj(matrix.mT) if adjoint else matrix.mT if transpose else matrix


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    *,
    name: Any = None,
) -> Any:
    a, b = alike(a, b)
    if min(a.ndim, b.ndim) < 2:
        raise InvalidArgumentError(f"matmul needs matrices, not shapes {a.shape} and {b.shape}.")
    return _turned(a, transpose_a, adjoint_a, "_a") @ _turned(b, transpose_b, adjoint_b, "_b")


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: Any = None,
) -> Any:
    a, b = alike(a, b)
    return matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a)[..., 0]


def tensordot(a: Any, b: Any, axes: Any, name: Any = None) -> Any:
    a, b = alike(a, b)
    return np.tensordot(a, b, axes)


def einsum(equation: str, *inputs: Any, optimize: Any = None, name: Any = None) -> Any:
    return np.einsum(equation, *alike(*inputs))


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: Any = None,
) -> Any:
    x, order = convert_to_tensor(tensor), None if ord == "euclidean" else ord
    if axis is not None:
        return np.linalg.norm(x, order, integers(axis), bool(keepdims))
    return np.reshape(np.linalg.norm(np.ravel(x), order), (1,) * x.ndim if keepdims else ())


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: Any = None) -> Any:
    matrix, rhs = alike(matrix, rhs)
    return np.linalg.solve(_turned(matrix, False, adjoint), rhs)


def inv(input: Any, adjoint: bool = False, name: Any = None) -> Any:
    return np.linalg.inv(_turned(convert_to_tensor(input), False, adjoint))


def det(input: Any, name: Any = None) -> Any:
    return np.linalg.det(convert_to_tensor(input))


def trace(x: Any, name: Any = None) -> Any:
    return np.linalg.trace(convert_to_tensor(x))


def diag_part(input: Any, name: Any = None, k: Any = 0) -> Any:
    if isinstance(offset := integers(k), tuple):
        raise OptionError(f"tapec.tf takes one diagonal at a time, not the band {offset}.")
    return np.diagonal(convert_to_tensor(input), offset, -2, -1)
