"""Kernels that make and fill the memory of a compiled adjoint, where types leave it open."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tapec_runtime.errors import EscapeError, Location, ResultError, RuleError


def shadow(value: Any) -> Any:
    """Return zeros to collect a value's cotangent, laid out in memory as the value is."""
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "fc" else np.dtype(float)
    strides = _in_elements(array.strides, array)
    repeats = any(
        size > 1 and stride == 0 for size, stride in zip(array.shape, strides, strict=True)
    )
    if array.flags.forc or repeats or array.size == 0:
        return np.zeros_like(array, dtype)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    memory = np.zeros(sum(map(abs, reaches)) + 1, dtype)
    start = -sum(reach for reach in reaches if reach < 0)
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(array.shape, dtype, memory, start * dtype.itemsize, steps)


def blank(value: Any) -> Any:
    """Return a zero tangent for a number, an array, or a list, tuple or dict of them."""
    if isinstance(value, dict):
        return {key: blank(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(blank, value))
    return shadow(value) if isinstance(value, np.ndarray) else 0.0


def _in_elements(strides: tuple[int, ...], array: Any) -> list[int]:
    return [stride // array.itemsize for stride in strides]


def mirror(result: Any, base: Any, base_shadow: Any) -> Any:
    """Return, for a result that may be a view of `base`, that view of its shadow, or else zeros.

    Whether `reshape` and its kin copy depends on the layout, so the real result is asked.
    """
    if not (isinstance(result, np.ndarray) and np.may_share_memory(result, base)):
        return shadow(result)
    memory = base_shadow
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    size = base_shadow.itemsize
    offset = (result.ctypes.data - base.ctypes.data) // base.itemsize * size
    start = base_shadow.ctypes.data - memory.ctypes.data + offset
    steps = [stride * size for stride in _in_elements(result.strides, base)]
    return np.ndarray(result.shape, base_shadow.dtype, memory.ravel("K"), start, steps)


def overlapping_shadows(*arrays: Any) -> tuple[Any, ...]:
    """Return a pool of memory, and in it a shadow for each of some arrays that overlap.

    Each has a row of the pool to itself, so that reads count towards the argument that was read.
    A column stands for one element of memory, which a store through any of them overwrites.
    """
    size, bounds = arrays[0].itemsize, [byte_bounds(array) for array in arrays]
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    offsets = [array.ctypes.data - low for array in arrays]
    if any(step % size for array in arrays for step in (*offsets, *array.strides)):
        raise EscapeError("Two arguments overlap, but not element for element.", "Copy one.")
    pool = np.zeros((len(arrays), (high - low) // size), arrays[0].dtype)
    return pool, *(
        np.ndarray(array.shape, pool.dtype, row, offset, array.strides)
        for array, row, offset in zip(arrays, pool, offsets, strict=True)
    )


def gather_overlaps(pool: Any, shadow: Any, index: Any) -> None:
    """Move into `shadow[index]` what the pool's other rows hold for the same memory."""
    if np.may_share_memory(pool, shadow):
        own, offset = divmod(shadow.ctypes.data - pool.ctypes.data, pool.strides[0])
        for row in (*pool[:own], *pool[own + 1 :]):
            twin = np.ndarray(shadow.shape, pool.dtype, row, offset, shadow.strides)
            shadow[index] += twin[index]
            twin[index] = 0


def snapshot(value: Any) -> Any:
    """Return a copy of an array, or of a container of arrays, that later writes do not reach."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value.copy() if type(value).__module__.startswith(("pandas", "scipy")) else value


def as_read(value: Any) -> Any:
    """Return a snapshot of an index or another argument of NumPy's, as NumPy would read it now."""
    kind = type(value)
    if kind is slice:
        return slice(as_read(value.start), as_read(value.stop), as_read(value.step))
    if value is None or isinstance(value, int | float | str | bytes | range | dict | np.generic):
        return value
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_read, value))
    if isinstance(value, np.ndarray) or kind.__module__.startswith(("pandas", "scipy")):
        return snapshot(value) if hasattr(kind, "copy") else value
    if hasattr(kind, "__array__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return value if isinstance(value, np.dtype | type) else np.array(value)
    return operator.index(value) if hasattr(kind, "__index__") else value


def add_items(adjoints: list[Any], cotangents: Any, in_place: bool = False) -> None:
    """Add cotangents to a list's parallel list. With `in_place`, its arrays are shadows."""
    for position, adjoint in enumerate(adjoints):
        if isinstance(adjoint, list):
            add_items(adjoint, cotangents[position])
        elif in_place and adjoint is not None:
            adjoint += project(cotangents[position], np.iscomplexobj(adjoint))
        elif adjoint is not None:
            adjoints[position] = adjoint + cotangents[position]


def counted(cotangents: Any, count: int, name: str) -> Any:
    """Return what a user's rule gave for several operands, if there is one item for each."""
    if not isinstance(cotangents, tuple | list) or len(cotangents) != count:
        cause = f"The rule for {name} must give a tuple of {count} cotangents."
        raise RuleError(cause, "Give one for each operand, with None for a zero.")
    return cotangents


def checked(cotangent: Any, operand: Any, broadcasts: bool, name: str) -> Any:
    """Return what a user's rule gave for an operand, if it has a shape that can be right."""
    if cotangent is None:
        return shadow(operand)[()]
    found, wanted = np.shape(cotangent), np.shape(operand)
    if found != wanted and not (broadcasts and np.broadcast_shapes(found, wanted) == found):
        cause = f"The rule for {name} gave a cotangent of shape {found} in place of {wanted}."
        raise RuleError(
            cause, "Give each cotangent its operand's shape, or register with broadcasts=True."
        )
    return np.asarray(cotangent)[()]


def project(g: Any, is_complex: bool) -> Any:
    """Return a cotangent for a value that is complex, or else its real part."""
    return g if is_complex else np.real(g)


def gradient(cotangent: Any, argument: Any) -> Any:
    """Return a cotangent as a new scalar or array of the argument's kind, shape and dtype."""
    owned = np.array(cotangent, np.result_type(argument).newbyteorder("="))
    return owned if isinstance(argument, np.ndarray) else owned[()]


def single_real(value: Any) -> None:
    """Raise unless a function's result is one real number, alone or as all that an array holds."""
    is_single = isinstance(value, np.ndarray) and value.size == 1
    real_scalar(np.asarray(value).reshape(()) if is_single else value)


def real_scalar(value: Any) -> None:
    """Raise unless a function's result is a real number with no axes."""
    if type(value) is np.float64:
        return
    is_number = isinstance(value, int | float | np.generic | np.ndarray)
    if not is_number or np.ndim(value) or np.result_type(value).kind not in "biuf":
        shape = f" of shape {np.shape(value)}" if is_number and np.ndim(value) else ""
        kind = np.result_type(value) if is_number else type(value).__name__
        raise not_a_real_scalar(f"{kind}{shape}")


def not_a_real_scalar(found: str, location: Location | None = None) -> ResultError:
    return ResultError(
        f"A gradient needs a real scalar result, but the function returns {found}.",
        "Use tapec.jacobian or tapec.vjp, or has_aux=True if it returns a pair (value, extras).",
        location,
    )
