"""Colours the columns of a pattern, so that no row has two entries of one colour."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.api.sparse import loops
from tapec_runtime.packages import like_users

#: The colour of a column with no entries.
NONE = -1
# A round gives out as many colours as an integer has bits to spare.
_ROUND = 62
_ALL_TAKEN = (1 << _ROUND) - 1


def coloured(pattern: Any) -> np.ndarray:
    """Colour greedily, in the columns' own order and, if that may be beaten, the fullest first."""
    columns = pattern.tocsc()
    starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.int64)
    order = np.flatnonzero(counts := np.diff(starts))
    found = loops.run(_greedily, len(rows), starts, rows, order, pattern.shape[0])
    if count_of(found) > longest_row(pattern):
        order = order[np.argsort(-counts[order], kind="stable")]
        other = loops.run(_greedily, len(rows), starts, rows, order, pattern.shape[0])
        return min(found, other, key=count_of)
    return found


def count_of(colours: np.ndarray) -> int:
    return int(colours.max(initial=NONE)) + 1


def longest_row(pattern: Any) -> int:
    """No colouring has fewer colours."""
    return int(np.diff(pattern.indptr).max(initial=0))


@like_users
def _greedily(starts: Any, rows: Any, order: Any, height: int) -> np.ndarray:
    colours, first, left = np.full(len(starts) - 1, NONE, np.int32), 0, len(order)
    while left:
        taken = np.zeros(height, np.int64)  # A bit for each of the round's colours that a row has.
        for column in order:
            used = _ALL_TAKEN if colours[column] != NONE else 0
            for at in range(starts[column], starts[column + 1]):
                if used == _ALL_TAKEN:
                    break
                used |= int(taken[rows[at]])
            if used != _ALL_TAKEN:
                free, bit = ~used & (used + 1), 0
                while free > 1 << bit:
                    bit += 1
                colours[column], left = first + bit, left - 1
                for at in range(starts[column], starts[column + 1]):
                    taken[rows[at]] |= free
        first += _ROUND
    return colours
