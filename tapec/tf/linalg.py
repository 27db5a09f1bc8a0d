"""`tf.linalg`: products and solves."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf.namespaces import refusing
from tapec.tf.tensors import InvalidArgumentError, alike, convert_to_tensor, integers

__getattr__ = refusing(__name__)


def matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, name: Any = None
) -> Any:
    a, b = alike(a, b)
    if min(a.ndim, b.ndim) < 2:
        raise InvalidArgumentError(f"matmul needs matrices, not shapes {a.shape} and {b.shape}.")
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def matvec(a: Any, b: Any, transpose_a: bool = False, name: Any = None) -> Any:
    a, b = alike(a, b)
    return matmul(a, b[..., None], transpose_a)[..., 0]


def tensordot(a: Any, b: Any, axes: Any, name: Any = None) -> Any:
    a, b = alike(a, b)
    return np.tensordot(a, b, axes)


def einsum(equation: str, *inputs: Any) -> Any:
    return np.einsum(equation, *alike(*inputs))


def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None
) -> Any:
    x, order = convert_to_tensor(tensor), None if ord == "euclidean" else ord
    if axis is not None:
        return np.linalg.norm(x, order, integers(axis), bool(keepdims))
    return np.reshape(np.linalg.norm(np.ravel(x), order), (1,) * x.ndim if keepdims else ())


def solve(matrix: Any, rhs: Any, name: Any = None) -> Any:
    return np.linalg.solve(*alike(matrix, rhs))


def inv(input: Any, name: Any = None) -> Any:
    return np.linalg.inv(convert_to_tensor(input))


def det(input: Any, name: Any = None) -> Any:
    return np.linalg.det(convert_to_tensor(input))


def trace(x: Any, name: Any = None) -> Any:
    return np.linalg.trace(convert_to_tensor(x))


def diag_part(input: Any, name: Any = None) -> Any:
    return np.diagonal(convert_to_tensor(input), 0, -2, -1)
