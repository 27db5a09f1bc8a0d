"""Recognises Series and DataFrames, and takes their numbers out, without importing pandas.

What is done with them is in `labelled`, which is loaded only once one has met a recorded value.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.errors import EscapeError
from tapec_runtime.nests import map_builtins
from tapec_runtime.tape.graph import Value, escaped, plain


def has_labels(operand: Any) -> bool:
    """Tell whether this is a Series or a DataFrame, recorded or not."""
    return is_labelled_class(type(operand))


def is_labelled_class(cls: type) -> bool:
    return hasattr(cls, "iloc")


def any_has_labels(operands: Iterable[Any]) -> bool:
    return "pandas" in sys.modules and any(map(has_labels, operands))


def unwrapped(argument: Any) -> Any:
    """Like `plain`, but a recorded Series or DataFrame is pandas's own, and not an array."""
    return map_builtins(_unwrapped, argument)


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, Value) and has_labels(argument):
        return argument._pandas  # type: ignore[attr-defined]
    return plain(argument)


def numbers_of(data: Any) -> np.ndarray:
    """Return the elements of a pandas object or a scalar, with NaN for those that are missing."""
    array = np.asarray(data)
    if array.dtype.kind in "biufc":
        return array
    if data is sys.modules["pandas"].NA:
        return np.array(np.nan)
    if has_labels(data):
        dtypes = data.dtypes if array.ndim == 2 else [data.dtype]
        missing = np.asarray(data.isna())
        if all(each.kind in "biuf" for each in dtypes) or all(
            isinstance(each, (int, float)) for each in array[~missing]
        ):
            return np.where(missing, np.nan, array).astype(float)
    raise refusal(f"gives elements of dtype {array.dtype}, which have no derivative")


def is_numeric_table(data: Any) -> bool:
    return all(dtype.kind in "biufc" for dtype in (data.dtypes if data.ndim == 2 else [data.dtype]))


def loose_numbers_of(data: Any) -> np.ndarray:
    """Like `numbers_of`, with NaN for text, dates and all else that is no number."""
    if has_labels(data) and is_numeric_table(data):
        return numbers_of(data)
    if np.ndim(data) == 2 and has_labels(data):
        return np.stack([loose_numbers_of(column) for _, column in data.items()], axis=1)
    array = np.asarray(data)
    if array.dtype.kind in "biufc":
        return array
    items = array.flat if array.dtype == object else [None] * array.size
    numbers = [
        x + 0.0 if isinstance(x, (int, float, complex, np.number)) else np.nan for x in items
    ]
    return np.array(numbers).reshape(array.shape)


def arrays_in(table: Any) -> list[np.ndarray]:
    """Return the arrays in which a plain Series or DataFrame keeps its numbers."""
    return [block.values for block in table._mgr.blocks if type(block.values) is np.ndarray]


def foreign_array(operand: Any) -> np.ndarray:
    """Return an operand that is not NumPy's own as the array that it acts as."""
    if hasattr(type(operand), "__array_ufunc__") and packages.package_of(type(operand)) != "pandas":
        error = EscapeError(
            f"An active value met a {type(operand).__name__}, which has arithmetic of its own.",
            "Convert it with np.asarray, or move the code to a function under @tapec.function.",
        )
        raise escaped(error)
    array = np.asarray(operand)
    skips_missing = hasattr(operand, "isna") and not has_labels(operand)
    if skips_missing and array.dtype.kind == "f" and np.isnan(array).any():
        raise refusal(f"skips the missing values of a {type(operand).__name__}")
    return array


def refusal(habit: str) -> Exception:
    error = EscapeError(
        f"An active value met a pandas object, and here pandas {habit}.",
        "Convert the object with .to_numpy(), and go on with NumPy.",
    )
    return escaped(error)
