"""Makes an array of a composite's operand, which may be a list, or data such as a pandas column."""

from __future__ import annotations

from typing import Any

import numpy as np

import tapec_runtime.rules.conversions  # noqa: F401
from tapec_runtime import nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.registry import lookup, register


def as_array(a: Any) -> Any:
    """Return `a` if it is an array or a number, and otherwise `np.asarray(a)`."""
    return a if isinstance(a, (np.ndarray, np.generic, float, int, complex)) else converted(a)


def converted(a: Any) -> Any:
    """Return `np.asarray(a)`, in a way that traced values in `a` can intercept."""
    if isinstance(a, Traced):
        return a
    for leaf in nests.leaves(a):
        if isinstance(leaf, Traced):
            return leaf.__array_function__(np.asarray, (type(leaf),), (a,), {})
    return np.asarray(a)


if _rule := lookup(np.asarray):
    register(_rule, also=[converted])
