"""Follows writes to a sparse matrix: to its elements, and to the arrays that it shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.rules.scipy.triplets import Triplets, flat
from tapec_runtime.rules.substitutes import refusal
from tapec_runtime.tape.access import is_active, peeked, store
from tapec_runtime.tape.graph import wrap
from tapec_runtime.tape.memory import memory_of
from tapec_runtime.tape.tensor import Standin


class Elements:
    """The entries of a matrix that is being assembled. Each access costs only its own size.

    A place is a position in the flattened matrix. Its value is in a slot, or else is the zero in
    the first slot.
    """

    def __init__(self, triplets: Triplets, dtype: Any) -> None:
        merged = triplets.merged()
        self._shape, self._slots, self._count = merged.shape, dict[int, int](), 1
        self._values = wrap(Standin, np.zeros(64, dtype), None)
        self.put(merged.places.tolist(), merged.values)

    def get(self, places: int | list[int]) -> Any:
        if isinstance(places, int):
            return self._values[self._slots.get(places, 0)]
        return self._values[np.array([self._slots.get(each, 0) for each in places], int)]

    def put(self, places: list[int], values: Any) -> None:
        """Of a place that is named twice, the later value stands."""
        if not is_active(values) and not np.any(peeked(values)):
            for place in places:
                self._slots.pop(place, None)
            return
        start, self._count = self._count, self._count + len(places)
        if self._count > len(self._values):
            earlier = self._values
            self._values = wrap(Standin, np.zeros(2 * self._count, earlier.dtype), None)
            store(self._values, slice(start), earlier[:start])
        self._slots.update(zip(places, range(start, self._count), strict=True))
        is_one = len(places) == 1 and not np.ndim(values)
        store(self._values, start if is_one else slice(start, self._count), values)

    def clear(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Set to zero all the crossings of some rows and columns."""
        if len(rows) * len(columns) <= len(self._slots):
            return self.put(np.add.outer(rows * self._shape[1], columns).ravel().tolist(), 0)
        places = np.fromiter(self._slots, np.int64)
        down, across = np.divmod(places, self._shape[1])
        return self.put(places[np.isin(down, rows) & np.isin(across, columns)].tolist(), 0)

    def triplets(self) -> Triplets:
        places, slots = (np.fromiter(x, np.int64) for x in (self._slots, self._slots.values()))
        return flat(self._values[slots], places, self._shape)


class Loan:
    """The user's arrays that SciPy would share with a matrix, and the copies that it has instead.

    SciPy sorts a matrix's arrays in place, which it must not do to those that the tape follows.
    """

    def __init__(self, values: Any, data: np.ndarray, indices: list[np.ndarray]) -> None:
        self.values, self.data, self._seen = values, data, data.copy()
        self._indices = [(each, each.copy()) for each in indices]

    def current(self) -> Any:
        """Bring the matrix's data up to date. Return a copy of the values, if they were written."""
        now = peeked(self.values)
        is_written = memory_of(now) is not None
        is_changed = is_written and not np.array_equal(now, self._seen, equal_nan=True)
        is_sorted_since = is_changed and not self.is_in_step
        if is_sorted_since or not all(np.array_equal(*pair) for pair in self._indices):
            raise refusal(
                "A change to the arrays that a sparse matrix shares", "Work on a copy of them."
            )
        if is_changed:
            self.data[...] = self._seen[...] = now
        return np.copy(self.values) if is_written else None

    def scale(self, factor: Any) -> None:
        self.values *= factor
        self._seen[...] = peeked(self.values)

    @property
    def is_in_step(self) -> bool:
        """SciPy has not rearranged the matrix's data since the values were lent."""
        return np.array_equal(self.data, self._seen, equal_nan=True)
