"""Nests as real vectors, with a complex element as two neighbours, and names for the elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.api.directions import is_inexact
from tapec_runtime import nests
from tapec_runtime.vectors import width


def vector_of(nest: Any, like: Any) -> np.ndarray:
    """Return the elements of `nest` that are at the floating-point leaves of `like`."""
    pairs = zip(nests.leaves(nest), nests.leaves(like), strict=True)
    parts = [
        np.array(leaf, complex if np.iscomplexobj(model) else float).ravel().view(float)
        for leaf, model in pairs
        if is_inexact(model)
    ]
    return np.concatenate([np.zeros(0), *parts])


def leaves_from(vector: np.ndarray, like: Any) -> list[Any]:
    """Return leaves for a nest like `like`, in double precision, with None for its settings."""
    leaves: list[Any] = []
    start = 0
    for model in nests.leaves(like):
        if not is_inexact(model):
            leaves.append(None)
            continue
        part = vector[start : (start := start + width(model))].copy()
        leaf = (part.view(complex) if np.iscomplexobj(model) else part).reshape(np.shape(model))
        is_numpys = isinstance(model, np.generic)
        leaves.append(
            leaf if isinstance(model, np.ndarray) else leaf[()] if is_numpys else leaf.item()
        )
    return leaves


def nest_from(vector: np.ndarray, like: Any) -> Any:
    return nests.unflatten(like, leaves_from(vector, like))


def spans(nest: Any) -> Iterator[range]:
    """Yield the positions in the vector of each floating-point leaf."""
    start = 0
    for leaf in filter(is_inexact, nests.leaves(nest)):
        yield range(start, start := start + width(leaf))


def element_name(nest: Any, position: int) -> str:
    """Return the subscripts and attributes that lead to one element of the vector."""
    for path, leaf in filter(lambda pair: is_inexact(pair[1]), nests.with_paths(nest)):
        if position < width(leaf):
            suffix = (".real", ".imag")[position % 2] if np.iscomplexobj(leaf) else ""
            index = np.unravel_index(position // (1 + bool(suffix)), np.shape(leaf))
            return path + (f"[{', '.join(map(str, index))}]" if index else "") + suffix
        position -= width(leaf)
    raise IndexError(position)
