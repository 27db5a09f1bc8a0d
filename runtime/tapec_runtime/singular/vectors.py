"""Lays numbers and arrays end to end as one real vector, and moves a point along it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.dispatch import Traced


def _data_of(leaf: Any) -> Any:
    """Return a leaf's bare data if it is floating-point, and else None."""
    data = leaf._data if isinstance(leaf, Traced) else leaf  # type: ignore[attr-defined]
    is_numpys = isinstance(data, np.ndarray | np.generic)
    return (
        data
        if (data.dtype.kind in "fc" if is_numpys else isinstance(data, float | complex))
        else None
    )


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
        stop = start + np.size(like) * (1 + is_complex)
        part = np.ascontiguousarray(vector[start:stop]).view(complex if is_complex else float)
        if isinstance(like, np.ndarray):
            leaves.append(np.empty_like(like, subok=False))
            leaves[-1][...] = part.reshape(like.shape)
        else:
            leaves.append(type(like)(part[0]))
        start = stop
    return leaves


def moved(leaves: Sequence[Any], change: np.ndarray) -> list[Any]:
    return unflattened(flattened(leaves) + change, leaves)


def precision(leaves: Sequence[Any]) -> float:
    return max([2.0**-52, *(float(np.finfo(np.result_type(leaf)).eps) for leaf in leaves)])


def direction(leaves: Sequence[Any], seed: int = 0) -> np.ndarray:
    """Return a direction that moves each element in proportion to its size, and no two alike.

    All its elements are positive, so a parameter that is at its bound of zero stays in its domain.
    """
    sizes = flattened([_sizes(np.abs(flattened([leaf])), precision([leaf])) for leaf in leaves])
    return sizes * _weights(len(sizes), seed)


def at_zero(leaves: Sequence[Any]) -> np.ndarray:
    """Mark the elements that have no size of their own to move by."""
    return flattened([_is_nil(np.abs(flattened([x])), precision([x])) for x in leaves]) != 0


def _is_nil(sizes: np.ndarray, eps: float) -> np.ndarray:
    return ~(np.isfinite(sizes) & (sizes > 16 * eps * _largest(sizes)))


def _largest(sizes: np.ndarray) -> float:
    return np.max(sizes, where=np.isfinite(sizes), initial=0)


def _sizes(sizes: np.ndarray, eps: float) -> np.ndarray:
    return np.where(_is_nil(sizes, eps), min(_largest(sizes), 1) or 1, sizes)


def nudged(leaf: Any, step: float, seed: int) -> Any:
    """Move one leaf about as `direction` would, in a tenth of the time."""
    sizes = np.abs(leaf)
    largest = sizes.max(initial=0)
    sizes = np.where(sizes > 16 * np.spacing(largest), sizes, min(largest, 1) or 1)
    sizes *= _weights(sizes.size, seed).reshape(sizes.shape)
    moved = leaf + sizes * (step + step * 1j if np.iscomplexobj(leaf) else step)
    return np.asarray(moved) if type(leaf) is np.ndarray else type(leaf)(moved)


@functools.lru_cache(maxsize=16)
def _weights(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(0.25, 1.0, count)


def displacement(leaf: Any, step: float) -> Any:
    """Return what a step adds to one leaf."""
    signs = np.where(flattened([leaf]) < 0, -1, 1)  # The leaf may itself be moving through zero.
    return unflattened(step * signs * direction([leaf], seed=2), [leaf])[0]
