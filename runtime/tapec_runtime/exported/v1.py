"""Version 1 of what exported modules may call. Whatever else one needs is copied into it."""

from __future__ import annotations

import base64
import io
import zlib
from typing import Any

import numpy as np

from tapec_runtime.errors import ArgumentError, EscapeError, NoRuleError, ResultError, RuleError
from tapec_runtime.kernels import (
    absorb,
    absorbing,
    any_nan,
    assigned,
    cast,
    cholesky_cotangent,
    cofactors,
    contract,
    gradient,
    has_item,
    indexable,
    mirror,
    real_scalar,
    root,
    scatter,
    shadow,
    solve_triangular,
    unbroadcast,
    unreduce,
)
from tapec_runtime.nests import build

__all__ = [
    "ArgumentError",
    "EscapeError",
    "NoRuleError",
    "ResultError",
    "RuleError",
    "absorb",
    "absorbing",
    "any_nan",
    "assigned",
    "build",
    "cast",
    "check",
    "check_array",
    "check_type",
    "cholesky_cotangent",
    "cofactors",
    "contract",
    "floating",
    "gradient",
    "has_item",
    "indexable",
    "mirror",
    "real_scalar",
    "root",
    "scatter",
    "shadow",
    "solve_triangular",
    "unbroadcast",
    "unpack_array",
    "unreduce",
]

_ADVICE = "Convert the argument, or export the derivative again with arguments like these."


def check(holds: Any, condition: str) -> None:
    """Raise unless a condition on the arguments holds."""
    if not holds:
        raise ArgumentError(f"This derivative was exported for calls where {condition}.", _ADVICE)


def check_type(value: Any, name: str, kind: type | str) -> None:
    """Raise unless a value has a class, or one of that name. NumPy's float64 passes for `float`."""
    found = type(value)
    if kind not in (found, found.__qualname__) and not (kind is float and found is np.float64):
        raise _mismatch(value, name, f"of type {kind if isinstance(kind, str) else kind.__name__}")


def check_array(
    value: Any, name: str, dtype: Any, ndim: int | None, unit_axes: tuple[int, ...] = ()
) -> None:
    """Raise unless a value is such an array. With no `ndim`, any shape will do, or a scalar."""
    dtype = np.dtype(dtype)
    if ndim is None:
        if type(value) not in (np.ndarray, float, dtype.type) or np.result_type(value) != dtype:
            raise _mismatch(value, name, f"a {dtype} array or scalar")
    elif type(value) is not np.ndarray or value.dtype != dtype or value.ndim != ndim:
        raise _mismatch(value, name, f"a {ndim}-D {dtype} array")
    elif (unit_axes or 1 in value.shape) and unit_axes != _unit_axes(value):
        axes = f"just the axes {unit_axes}" if unit_axes else "no axis"
        raise _mismatch(value, name, f"an array with {axes} of length one")


def floating(value: Any) -> Any:
    """Return an integer, an integer array or a list of numbers as floats, and all else as it is."""
    if type(value) is list:
        return [item if isinstance(item, list | np.ndarray) else floating(item) for item in value]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu":
        return value.astype(np.float64)
    return float(value) if type(value) is int else value


def unpack_array(text: str) -> np.ndarray:
    """Return the array that is written as a compressed .npy file in base 64."""
    array: np.ndarray = np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))
    return array


def _unit_axes(array: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(array.shape) if size == 1)


def _mismatch(value: Any, name: str, wanted: str) -> ArgumentError:
    found = f"of type {type(value).__name__}"
    if type(value) is np.ndarray:
        found = f"an array of {value.dtype} with shape {value.shape}"
    return ArgumentError(
        f"This derivative was exported for `{name}` being {wanted}, but it is {found}.", _ADVICE
    )
