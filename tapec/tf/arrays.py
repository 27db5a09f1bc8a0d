"""Making, converting and rearranging tensors, under TensorFlow's names."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tapec.tf import linalg, math
from tapec.tf.tensors import InvalidArgumentError, Tensor, alike, convert_to_tensor, flag, integers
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


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = np.float32,
    name: Any = None,
) -> Any:
    matrix = np.eye(integers(num_rows), integers(num_columns), dtype=dtype)
    return Tensor(np.broadcast_to(matrix, (*(integers(batch_shape) or ()), *matrix.shape)))


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: Any = None
) -> Any:
    bounds = [0, start, delta] if limit is None else [start, limit, delta]
    return Tensor(np.arange(*bounds), Tensor(bounds).dtype if dtype is None else dtype)


def linspace(start: Any, stop: Any, num: Any, name: Any = None, axis: int = 0) -> Any:
    start, stop = alike(start, stop)
    points = np.linspace(start, stop, integers(num), axis=axis)
    return cast(points, start.dtype) if start.dtype.kind == "f" else points


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    name: Any = None,
) -> Any:
    given = [each for each in (on_value, off_value) if each is not None]
    if dtype is None:
        dtype = alike(*given)[0].dtype if given else np.float32
    on = ones((), dtype) if on_value is None else on_value
    off = zeros((), dtype) if off_value is None else off_value
    is_on = np.asarray(plain(indices))[..., None] == np.arange(integers(depth))
    is_on = np.moveaxis(is_on, -1, -1 if axis is None else integers(axis))
    # As in TensorFlow, the two values get no gradient.
    return Tensor(np.where(is_on, *map(plain, alike(on, off, dtype=dtype))), dtype)


def shape(input: Any, out_type: Any = None, name: Any = None) -> Any:
    return Tensor(tuple(convert_to_tensor(input).shape), np.int32 if out_type is None else out_type)


def size(input: Any, out_type: Any = None, name: Any = None) -> Any:
    return Tensor(convert_to_tensor(input).size, np.int32 if out_type is None else out_type)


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
    return np.conj(turned) if flag(conjugate, "conjugate") else turned


def expand_dims(input: Any, axis: Any, name: Any = None) -> Any:
    return np.expand_dims(convert_to_tensor(input), integers(axis))


def squeeze(input: Any, axis: Any = None, name: Any = None) -> Any:
    axes = integers(axis)
    return np.squeeze(convert_to_tensor(input), None if axes == () else axes)


def broadcast_to(input: Any, shape: Any, name: Any = None) -> Any:
    return np.broadcast_to(convert_to_tensor(input), integers(shape))


def tile(input: Any, multiples: Any, name: Any = None) -> Any:
    return np.tile(convert_to_tensor(input), integers(multiples))


def concat(values: Any, axis: Any, name: Any = None) -> Any:
    return np.concatenate(alike(*values), integers(axis))


def stack(values: Any, axis: Any = 0, name: Any = None) -> Any:
    return np.stack(alike(*values), integers(axis))


def unstack(value: Any, num: Any = None, axis: Any = 0, name: Any = None) -> list[Any]:
    return _counted(list(np.moveaxis(convert_to_tensor(value), integers(axis), 0)), num)


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: Any = None
) -> list[Any]:
    x, parts, axis = convert_to_tensor(value), integers(num_or_size_splits), integers(axis)
    if isinstance(parts, tuple):
        rest = x.shape[axis] - sum(parts) - 1
        sizes = [rest if part == -1 else part for part in parts]
        if sum(sizes) != x.shape[axis] or min(sizes) < 0:
            raise InvalidArgumentError(f"The sizes {parts} do not add up to {x.shape[axis]}.")
        parts = np.cumsum(sizes[:-1]).tolist()
    return _counted(list(np.split(x, parts, axis)), num)


def _counted(parts: list[Any], num: Any) -> list[Any]:
    if num is not None and integers(num) != len(parts):
        raise InvalidArgumentError(f"There are {len(parts)} parts, but `num` is {num}.")
    return parts


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: Any = None,
) -> Any:
    x, chosen = convert_to_tensor(params), np.asarray(plain(indices))
    shared = batch_dims + chosen.ndim * (batch_dims < 0)
    along = normalize_axis_index(shared if axis is None else integers(axis), x.ndim)
    if along < shared or x.shape[:shared] != chosen.shape[:shared]:
        raise InvalidArgumentError(
            f"Shapes {x.shape} and {chosen.shape} do not share {shared} axes before axis {along}."
        )
    if not shared:
        return np.take(x, chosen, along)
    return np.stack(
        [gather(*pair, None, along - 1, shared - 1) for pair in zip(x, chosen, strict=True)]
    )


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
