"""The cotangent of an array whose elements are read one by one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.batching import sparing_lanes
from tapec_runtime.kernels.indexing import is_basic, is_mask
from tapec_runtime.tape.access import read
from tapec_runtime.tape.batches import Batch
from tapec_runtime.tape.graph import Value, wrap
from tapec_runtime.tape.memory import release
from tapec_runtime.tape.steps import Picked
from tapec_runtime.tape.tensor import Standin


class Shadow:
    """A cotangent that is added to in place, so that each addition costs only its own size."""

    __slots__ = ("array", "is_batch")

    def __init__(self, first: Picked) -> None:
        self.is_batch = type(first.g) is Batch
        shape = (*first.shape, first.g.lanes.shape[-1]) if self.is_batch else first.shape
        self.array: Any = np.zeros(shape, first.dtype)

    def add(self, index: Any, g: Any) -> None:
        if self.is_batch:
            index, g = sparing_lanes(index), g.lanes
        elif isinstance(g, Value) and type(self.array) is np.ndarray:
            self.array = wrap(Standin, self.array, None)
        if type(index) is int or type(index) is slice or is_basic(index) or is_mask(index):
            self.array[index] += g
        else:
            np.add.at(self.array, index, g)

    def at(self, index: Any) -> Any:
        """Return the cotangent of some elements, to which nothing is added afterwards."""
        if self.is_batch:
            return Batch(self.array[index])
        if type(self.array) is np.ndarray:
            return self.array[index]
        data, node = read(self.array[index])
        return data if node is None else wrap(Standin, data, node)

    def total(self) -> Any:
        """Return the whole cotangent. Nothing is added afterwards."""
        if type(self.array) is np.ndarray:
            return Batch(self.array) if self.is_batch else self.array
        whole = self.at(...)
        release(self.array._primal)
        return whole
