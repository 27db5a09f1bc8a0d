"""Lays the floating-point leaves of a nest end to end, as one real vector in double precision.

A complex element is two neighbours: its real part, and then its imaginary part.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.dispatch import Traced


def is_floating(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "fc"
    return isinstance(leaf, float | complex)


def width(leaf: Any) -> int:
    """Return how many elements of the vector a leaf has."""
    return np.size(leaf) * (1 + np.iscomplexobj(leaf))


def _data_of(leaf: Any) -> Any:
    """Return a leaf's bare data if it is floating-point, and else None."""
    data = leaf._primal if isinstance(leaf, Traced) else leaf  # type: ignore[attr-defined]
    return data if is_floating(data) else None


def numbers_in(nest: Any) -> list[Any]:
    """Return the floating-point leaves of a nest, as bare data."""
    return [data for leaf in nests.leaves(nest) if (data := _data_of(leaf)) is not None]


def with_numbers(nest: Any, numbers: Sequence[Any]) -> Any:
    """Return a nest with other floating-point leaves, and all else that its objects hold."""
    remaining = iter(numbers)
    return nests.map_copying(lambda leaf: leaf if _data_of(leaf) is None else next(remaining), nest)


def flat_numbers(nest: Any) -> np.ndarray:
    return flattened(numbers_in(nest))


def flattened(leaves: Sequence[Any]) -> np.ndarray:
    """Return the elements of floating-point leaves. A complex one gives both its parts."""
    parts = [np.array(leaf, complex if np.iscomplexobj(leaf) else float).ravel() for leaf in leaves]
    return np.concatenate([np.zeros(0), *(part.view(float) for part in parts)])


def unflattened(vector: np.ndarray, likes: Sequence[Any]) -> list[Any]:
    """Return leaves with the elements of a vector, in the classes, shapes and layouts of others."""
    leaves, start = [], 0
    for like in likes:
        is_complex = np.iscomplexobj(like)
        stop = start + width(like)
        part = np.ascontiguousarray(vector[start:stop]).view(complex if is_complex else float)
        if isinstance(like, np.ndarray):
            leaves.append(np.empty_like(like, subok=False))
            leaves[-1][...] = part.reshape(like.shape)
        else:
            leaves.append(type(like)(part[0]))
        start = stop
    return leaves


def as_tangent(vector: np.ndarray, nest: Any) -> Any:
    """Return a nest like another with the elements of a vector, and None for each setting."""
    parts = iter(unflattened(vector, numbers_in(nest)))
    return nests.map_leaves(lambda leaf: None if _data_of(leaf) is None else next(parts), nest)


def precision(leaves: Sequence[Any]) -> float:
    return max([2.0**-52, *(float(np.finfo(np.result_type(leaf)).eps) for leaf in leaves)])
