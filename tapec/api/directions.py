"""Checks a user's tangent or cotangent against the nest that it belongs to.

What comes out has exactly that nest's containers, shapes and dtypes, and None for each setting.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec_runtime import kernels, nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import MismatchError

_DOUBLES = (float, np.float64)
_MOST_SHOWN = 8


class _Mismatch(Exception):
    """Has the subscripts that lead to where two nests differ."""


def is_number(leaf: Any) -> bool:
    """Tell whether a leaf is a scalar or an array of numbers, recorded or not."""
    if isinstance(leaf, Traced | int | float | complex):
        return True
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"


def dtype_of(number: Any) -> np.dtype[Any]:
    return np.dtype(getattr(number, "dtype", type(number))).newbyteorder("=")


def is_inexact(leaf: Any) -> bool:
    return is_number(leaf) and dtype_of(leaf).kind in "fc"


def zeros_for(number: Any) -> Any:
    """Return the derivative of a number that depends on nothing."""
    return np.zeros(np.shape(number), dtype_of(number) if is_inexact(number) else float)[()]


def units_for(number: Any) -> Iterator[Any]:
    """Yield the unit directions of a number: one for each element, or two if it is complex."""
    dtype = dtype_of(number)
    for index, one in itertools.product(np.ndindex(np.shape(number)), (1, 1j)):
        if one == 1 or dtype.kind == "c":
            unit = np.zeros(np.shape(number), dtype)
            unit[index] = one
            yield unit[()]


def matched(given: Any, primal: Any, role: str, owner: str) -> Any:
    """Return `given`, the `role` of `owner`, in the form of `primal`. None stands for zeros."""
    try:
        return _matched(given, primal, "")
    except _Mismatch as mismatch:
        nests.check_depth(given)
        where = f" at {mismatch.args[0]}" if mismatch.args[0] else ""
        width = max(len(role), len(owner)) + 1
        raise MismatchError(
            f"The {role} does not match the {owner}{where}.\n"
            f"  {owner + ':':{width}} {outline(primal)}\n"
            f"  {role + ':':{width}} {outline(given)}",
            f"Give the {role} the same containers and shapes, and real numbers for real ones.",
        ) from None


def _matched(given: Any, primal: Any, path: str) -> Any:
    kind = type(primal)
    if kind in _DOUBLES and type(given) in _DOUBLES:
        return given
    are_alike = kind is np.ndarray is type(given) and given.shape == primal.shape
    if are_alike and given.dtype == primal.dtype == np.float64:
        return given
    parts = nests.children(primal)
    if parts is None:
        return _leaf(given, primal, path) if is_inexact(primal) else None
    if type(given) is np.ndarray and given.ndim and kind is list:
        given = list(given)
    others = dict.fromkeys(parts) if given is None else nests.children(given)
    if others is None or others.keys() != parts.keys():
        raise _Mismatch(path)
    found = [
        _matched(others[key], part, path + nests.subscript(primal, key))
        for key, part in parts.items()
    ]
    return nests.build(kind, parts, found)


def _leaf(given: Any, primal: Any, path: str) -> Any:
    dtype = dtype_of(primal)
    if given is None:
        given = zeros_for(primal)
    elif isinstance(given, list | tuple):
        nests.check_depth(given)
        try:
            given = kernels.array(given)
        except ValueError:
            raise _Mismatch(path) from None
    if not is_number(given) or np.shape(given) != np.shape(primal):
        raise _Mismatch(path)
    if dtype_of(given).kind == "c" != dtype.kind:
        raise _Mismatch(path)
    if isinstance(given, Traced):
        return given if dtype_of(given) == dtype else kernels.cast(given, dtype)
    array = np.asarray(given, dtype)
    return array if isinstance(primal, np.ndarray) else array[()]


def outline(nest: Any) -> str:
    """Describe a nest by its containers, and by its leaves' dtypes and shapes."""
    parts = nests.children(nest)
    if parts is None:
        if not is_number(nest):
            return "None" if nest is None else type(nest).__name__
        shape = np.shape(nest)
        return f"{dtype_of(nest)} of shape {shape}" if shape else str(dtype_of(nest))
    plain = type(nest) in (list, tuple)
    keys = getattr(nest, "_fields", parts)
    label = "" if plain else "{!r}: " if isinstance(nest, dict) else "{}="
    shown = [
        label.format(key) + outline(part)
        for key, part in zip(keys, list(parts.values())[:_MOST_SHOWN], strict=False)
    ]
    text = ", ".join(shown + [f"... {len(parts)} in all"] * (len(parts) > _MOST_SHOWN))
    if isinstance(nest, dict):
        return f"{{{text}}}"
    if type(nest) is tuple:
        return f"({text},)" if len(parts) == 1 else f"({text})"
    return f"[{text}]" if plain else f"{type(nest).__name__}({text})"
