"""Between a nest of parameters and the one float64 vector that an optimiser works on.

Floating-point leaves go into the vector in the nest's order, a complex number as its real and then
its imaginary part. Every other leaf is a setting, and stays as it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, OptionError


class Packing:
    def __init__(self, nest: Any) -> None:
        self._nest = nest
        self._leaves = list(nests.leaves(nest))
        self.size = sum(map(_width, self._leaves))

    def pack(self, nest: Any) -> np.ndarray:
        """Return the vector of a nest like the original, such as its gradient."""
        parts = [
            np.array(part, _wide(leaf)).ravel().view(np.float64)
            for leaf, part in zip(self._leaves, nests.leaves(nest), strict=True)
            if _is_free(leaf)
        ]
        vector = np.concatenate(parts)
        if vector.size != self.size:
            raise ArgumentError(f"Expected {self.size} numbers, as in `x0`, but got {vector.size}.")
        return vector

    def unpack(self, vector: np.ndarray, *, settings: bool = True) -> Any:
        """Return a nest of fresh leaves. Without `settings` it has None for each, as a gradient."""
        leaves, stop = [], 0
        for leaf in self._leaves:
            if not _is_free(leaf):
                leaves.append(leaf if settings else None)
                continue
            start, stop = stop, stop + _width(leaf)
            numbers: Any = np.array(vector[start:stop], np.float64).view(_wide(leaf))
            if isinstance(leaf, np.ndarray):
                leaves.append(numbers.reshape(leaf.shape).astype(leaf.dtype, copy=False))
            else:
                leaves.append(type(leaf)(numbers[0]))
        return nests.unflatten(self._nest, leaves)

    def limits(self, limit: Any, default: float, name: str) -> np.ndarray:
        """Return the vector of a partial nest, in which one entry serves for all beneath it."""
        return np.concatenate(list(_spread(self._nest, limit, default, name)))

    def fixed_integers(self) -> list[str]:
        """Return the subscripts that lead to each integer leaf."""
        return list(_integer_paths(self._nest, ""))


def _is_free(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "fc"
    return isinstance(leaf, float | complex)


def _wide(leaf: Any) -> type:
    return np.complex128 if np.iscomplexobj(leaf) else np.float64


def _width(leaf: Any) -> int:
    return np.size(leaf) * (1 + np.iscomplexobj(leaf)) if _is_free(leaf) else 0


def _subscript(node: Any, key: Any) -> str:
    return f"[{key!r}]" if isinstance(node, list | tuple | dict) else f".{key}"


def _integer_paths(node: Any, path: str) -> Iterator[str]:
    for key, part in (nests.children(node) or {}).items():
        yield from _integer_paths(part, path + _subscript(node, key))
    if isinstance(node, int | np.ndarray | np.generic) and np.asarray(node).dtype.kind in "iu":
        yield path


def _spread(node: Any, limit: Any, default: float, path: str) -> Iterator[np.ndarray]:
    parts, given = nests.children(node), nests.children(limit)
    if parts is not None:
        if given is not None and isinstance(limit, dict) and hasattr(node, "_fields"):
            parts = node._asdict()
        if unknown := [key for key in given or () if key not in parts]:
            raise OptionError(f"`{path}` has an entry {unknown[0]!r} that `x0` does not have.")
        if isinstance(limit, list | tuple) and len(limit) < len(parts):
            raise OptionError(f"`{path}` has {len(limit)} entries where `x0` has {len(parts)}.")
        for key, part in parts.items():
            inner = limit if given is None else given.get(key)
            yield from _spread(part, inner, default, path + _subscript(node, key))
    elif _is_free(node):
        if np.iscomplexobj(node) and limit is not None:
            raise OptionError(f"`{path}` bounds a complex parameter, which has no order.")
        try:
            numbers = np.broadcast_to(np.array(limit, float), np.shape(node))
        except (TypeError, ValueError):
            cause = f"`{path}` must be numbers that broadcast to the shape {np.shape(node)}."
            raise OptionError(cause) from None
        # NumPy has turned each None into NaN.
        yield np.where(np.isnan(numbers), default, numbers).repeat(1 + np.iscomplexobj(node))
