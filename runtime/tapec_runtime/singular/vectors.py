"""Lays numbers and arrays end to end as one real vector, and moves a point along it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np


def flattened(leaves: Sequence[Any]) -> np.ndarray:
    """Return the elements of floating-point leaves. A complex one gives both its parts."""
    parts = [np.array(leaf, complex if np.iscomplexobj(leaf) else float).ravel() for leaf in leaves]
    return np.concatenate([np.zeros(0), *(part.view(float) for part in parts)])


def unflattened(vector: np.ndarray, likes: Sequence[Any]) -> list[Any]:
    """Return leaves with the elements of a vector, in the classes, shapes and layouts of others."""
    leaves, start = [], 0
    for like in likes:
        is_complex = np.iscomplexobj(like)
        stop = start + np.size(like) * (1 + is_complex)
        part = np.ascontiguousarray(vector[start:stop]).view(complex if is_complex else float)
        if isinstance(like, np.ndarray):
            leaves.append(np.empty_like(like, subok=False))
            leaves[-1][...] = part.reshape(like.shape)
        else:
            leaves.append(type(like)(part[0]))
        start = stop
    return leaves


def precision(leaves: Sequence[Any]) -> float:
    return max([2.0**-52, *(float(np.finfo(np.result_type(leaf)).eps) for leaf in leaves)])


def direction(leaves: Sequence[Any], seed: int = 0) -> np.ndarray:
    """Return a direction that moves each element in proportion to its size, and no two alike.

    All its elements are positive, so a parameter that is at its bound of zero stays in its domain.
    """
    sizes = flattened([_sizes(np.abs(flattened([leaf])), precision([leaf])) for leaf in leaves])
    return sizes * _weights(len(sizes), seed)


def _sizes(sizes: np.ndarray, eps: float) -> np.ndarray:
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    largest = np.max(sizes, initial=0)
    return np.where(sizes > 16 * eps * largest, sizes, min(largest, 1) or 1)


@functools.lru_cache(maxsize=4)
def _weights(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(0.25, 1.0, count)


def displacement(leaf: Any, step: float) -> Any:
    """Return what a step adds to one leaf."""
    return unflattened(step * direction([leaf], seed=2), [leaf])[0]
