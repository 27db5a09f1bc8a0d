"""Making, converting and rearranging tensors, under TensorFlow's names."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf import linalg, math
from tapec.tf.tensors import Tensor, alike, convert_to_tensor, integers
from tapec_runtime import kernels
from tapec_runtime.tape.graph import plain


def zeros(shape: Any, dtype: Any = np.float32, name: Any = None) -> Any:
    return Tensor(np.zeros(integers(shape), dtype))


def ones(shape: Any, dtype: Any = np.float32, name: Any = None) -> Any:
    return Tensor(np.ones(integers(shape), dtype))


def zeros_like(input: Any, dtype: Any = None, name: Any = None) -> Any:
    return Tensor(np.zeros_like(plain(convert_to_tensor(input)), dtype))


def ones_like(input: Any, dtype: Any = None, name: Any = None) -> Any:
    return Tensor(np.ones_like(plain(convert_to_tensor(input)), dtype))


def fill(dims: Any, value: Any, name: Any = None) -> Any:
    return broadcast_to(value, dims)


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = np.float32, name: Any = None) -> Any:
    return Tensor(np.eye(integers(num_rows), integers(num_columns), dtype=dtype))


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: Any = None
) -> Any:
    bounds = [0, start, delta] if limit is None else [start, limit, delta]
    return Tensor(np.arange(*bounds), Tensor(bounds).dtype if dtype is None else dtype)


def linspace(start: Any, stop: Any, num: Any, name: Any = None, axis: int = 0) -> Any:
    start, stop = alike(start, stop)
    points = np.linspace(start, stop, integers(num), axis=axis)
    return cast(points, start.dtype) if start.dtype.kind == "f" else points


def one_hot(indices: Any, depth: Any, dtype: Any = np.float32, name: Any = None) -> Any:
    return Tensor(np.asarray(plain(indices))[..., None] == np.arange(integers(depth)), dtype)


def shape(input: Any, out_type: Any = np.int32, name: Any = None) -> Any:
    return Tensor(tuple(convert_to_tensor(input).shape), out_type)


def size(input: Any, out_type: Any = np.int32, name: Any = None) -> Any:
    return Tensor(convert_to_tensor(input).size, out_type)


def rank(input: Any, name: Any = None) -> Any:
    return Tensor(convert_to_tensor(input).ndim)


def cast(x: Any, dtype: Any, name: Any = None) -> Any:
    x = convert_to_tensor(x)
    return kernels.cast(x if np.dtype(dtype).kind == "c" else np.real(x), dtype)


def identity(input: Any, name: Any = None) -> Any:
    return np.copy(convert_to_tensor(input))


def complex(real: Any, imag: Any, name: Any = None) -> Any:
    real, imag = alike(real, imag)
    dtype = np.result_type(real.dtype, np.complex64)
    return cast(real, dtype) + 1j * cast(imag, dtype)


def reshape(tensor: Any, shape: Any, name: Any = None) -> Any:
    return np.reshape(convert_to_tensor(tensor), integers(shape))


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: Any = None) -> Any:
    turned = np.transpose(convert_to_tensor(a), integers(perm))
    return np.conj(turned) if conjugate else turned


def expand_dims(input: Any, axis: Any, name: Any = None) -> Any:
    return np.expand_dims(convert_to_tensor(input), integers(axis))


def squeeze(input: Any, axis: Any = None, name: Any = None) -> Any:
    return np.squeeze(convert_to_tensor(input), integers(axis))


def broadcast_to(input: Any, shape: Any, name: Any = None) -> Any:
    return np.broadcast_to(convert_to_tensor(input), integers(shape))


def tile(input: Any, multiples: Any, name: Any = None) -> Any:
    return np.tile(convert_to_tensor(input), integers(multiples))


def concat(values: Any, axis: Any, name: Any = None) -> Any:
    return np.concatenate(alike(*values), integers(axis))


def stack(values: Any, axis: Any = 0, name: Any = None) -> Any:
    return np.stack(alike(*values), integers(axis))


def unstack(value: Any, num: Any = None, axis: Any = 0, name: Any = None) -> list[Any]:
    return list(np.moveaxis(convert_to_tensor(value), integers(axis), 0))


def split(value: Any, num_or_size_splits: Any, axis: Any = 0, name: Any = None) -> list[Any]:
    x, parts, axis = convert_to_tensor(value), integers(num_or_size_splits), integers(axis)
    if isinstance(parts, tuple):
        rest = x.shape[axis] - sum(parts) - 1
        parts = np.cumsum([rest if part == -1 else part for part in parts[:-1]]).tolist()
    return list(np.split(x, parts, axis))


def gather(params: Any, indices: Any, *, axis: Any = None, name: Any = None) -> Any:
    return np.take(convert_to_tensor(params), np.asarray(plain(indices)), integers(axis) or 0)


def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    condition = np.asarray(plain(condition))
    if x is None and y is None:
        return Tensor(np.argwhere(condition))
    return np.where(condition, *alike(x, y))


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: Any = None) -> Any:
    return math.maximum(math.minimum(t, clip_value_max), clip_value_min)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: Any = None) -> Any:
    t, limit = alike(t, clip_norm)
    return t * limit / math.maximum(linalg.norm(t, axis=axes, keepdims=True), limit)
