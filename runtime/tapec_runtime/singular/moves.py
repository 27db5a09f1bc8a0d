"""Moves a point a little, by steps that suit the size of each of its elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime.vectors import flattened, precision, unflattened


def moved(leaves: Sequence[Any], change: np.ndarray) -> list[Any]:
    return unflattened(flattened(leaves) + change, leaves)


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
