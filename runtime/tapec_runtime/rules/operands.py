"""Makes an array of a composite's operand, which may be a list, or data such as a pandas column."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import NoRuleError
from tapec_runtime.widening import wide


def as_array(a: Any) -> Any:
    """Return `a` if it is an array, a number or None, and otherwise an array made of it."""
    if a is None or isinstance(a, (np.ndarray, np.generic, float, int, complex, Traced)):
        return a
    return kernels.array(a)


def as_floats(a: Any) -> Any:
    """Return an operand in floating point, as NumPy's own loops take it."""
    a = as_array(a)
    is_ready = isinstance(a, (int, float)) or np.issubdtype(np.result_type(a), np.inexact)
    return a if is_ready else 1.0 * a


def as_doubles(a: Any) -> Any:
    """Return an operand in double precision or more, for a function that computes in no less."""
    a = as_array(a)
    if isinstance(a, float):
        return a
    return in_dtype(a, np.result_type(np.result_type(a), np.float64))


def promoted(a: Any, *others: Any) -> Any:
    """Return `a` in the dtype that it has beside the others, so that work on it loses nothing."""
    a = as_array(a)
    return a if isinstance(a, (int, float)) else in_dtype(a, np.result_type(a, *others))


def in_dtype(a: Any, dtype: Any) -> Any:
    """Return `a` with this dtype, which is no copy if it has it."""
    return a if np.result_type(a) == dtype else kernels.cast(a, dtype)


def as_asked(a: Any, dtype: Any) -> Any:
    """Return `a` as a function's `dtype=` option has it, which may be None."""
    return a if dtype is None else kernels.cast(a, dtype)


def as_complex_as(a: Any, ans: Any) -> Any:
    """Return a real operand as a complex one if the result is, for its power or its logarithm."""
    return a + 0j if np.iscomplexobj(ans) and not np.iscomplexobj(a) else a


def as_reals(a: Any) -> Any:
    """Return an operand of a function of real numbers, with integers that do not wrap around."""
    a = as_array(a)
    if np.iscomplexobj(a):
        raise NoRuleError(
            "This function takes real numbers, and has no derivative in a complex argument.",
            "Pass np.real of it, if that is meant.",
        )
    return wide(a)
