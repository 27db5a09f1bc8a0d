"""`array.flat`, for a tensor or for an array that may come to hold active values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.graph import plain


class Flat:
    """Reads and writes go to the array by its own subscripts, so the tape follows them."""

    def __init__(self, array: Any) -> None:
        self.base = array
        self._position = 0

    def _subscript(self, index: Any) -> Any:
        size = self.base.size
        index = slice(None) if index is Ellipsis else plain(index)
        positions = np.arange(*index.indices(size)) if type(index) is slice else np.asarray(index)
        if positions.dtype == bool:
            positions = np.flatnonzero(positions)
        if positions.size and not -size <= positions.min() <= positions.max() < size:
            raise IndexError(f"index {index} is out of bounds for size {size}")
        if not self.base.ndim:
            return (None,) * positions.ndim
        return np.unravel_index(positions.astype(np.intp) % max(size, 1), self.base.shape)

    def __len__(self) -> int:
        return int(self.base.size)

    def __getitem__(self, index: Any) -> Any:
        return self.base[self._subscript(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        subscript = self._subscript(index)
        shape = np.shape(subscript[0]) if subscript else ()
        if shape and np.ndim(plain(value)):
            # The values repeat, or are cut short, to fill the positions.
            flat = np.ravel(np.stack(value) if type(value) in (list, tuple) else value)
            value = flat[np.arange(np.prod(shape)).reshape(shape) % len(flat)]
        self.base[subscript] = value

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._position == len(self):
            raise StopIteration
        self._position += 1
        return self[self._position - 1]

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.copy(), dtype)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Flat, Any], Any]:
    return lambda self, other: function(np.ravel(peeked(self.base)), peeked(other))


for _stem in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Flat, f"__{_stem}__", _comparison(getattr(operator, _stem)))
