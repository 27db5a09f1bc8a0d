"""Finds a matrix as a sum of local blocks, where that takes fewer directions than colouring it.

`autodiff.local_reads` says what the blocks are. An input that many passes read, such as a node of a
graph with a thousand neighbours, makes colouring dear and leaves them as they are.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tapec.api.calls import Call
from tapec.api.sparse import graphs, layouts
from tapec.api.sparse.layouts import Layout, Modes
from tapec.api.sparse.patterns import Finder
from tapec.api.sparse.sweeps import Declined

#: Trying takes three more compilations, so it is for layouts that cost at least this much in
#: directions, and in directions times the longer side.
_LEAST_COST, _LEAST_WORK = 24, 100_000
#: What the adding up costs, as a factor, and the most reads for each entry and column.
_OVERHEAD, _MOST_READS = 2.0, 32


class Planned(NamedTuple):
    layout: Layout
    #: The new variables, whose values do not matter.
    reads: np.ndarray
    #: The patterns that the plan is for: of the reads, and of the blocks.
    patterns: tuple[Any, Any]


def _pure() -> None:
    pass


class LocalBlocks:
    """For a function without effects."""

    def __init__(self, listed: Finder, separate: Finder) -> None:
        self._listed, self._separate = listed, separate
        self._planned: Planned | None = None

    @staticmethod
    def may_beat(layout: Layout) -> bool:
        return layout.cost >= max(_LEAST_COST, _LEAST_WORK / max(*layout.pattern.shape, 1))

    def plan(self, call: Call, rival: Layout, modes: Modes) -> bool:
        """Plan for the pattern of a `rival`, and tell whether that is cheaper."""
        self._planned, pattern = None, rival.pattern
        try:
            count = self._listed.find(call, _pure).reads
            if not 0 < count <= _MOST_READS * (pattern.nnz + pattern.shape[1]):
                return False
            read, blocks = self._patterns(call, reads := np.zeros(count))
        except Declined:
            return False
        if _OVERHEAD * layouts.least_cost(blocks, modes) >= rival.cost or read.nnz != count:
            return False
        directions = layouts.cheapest(blocks, modes)
        inputs = np.concatenate([np.arange(pattern.shape[1]), read.indices])
        rows = graphs.rows_of(blocks)
        targets = _entries(
            pattern, inputs[rows] if modes.symmetry else rows, inputs[blocks.indices]
        )
        if targets is not None and _OVERHEAD * layouts.cost_of(directions) < rival.cost:
            self._planned = Planned(Layout(pattern, directions, targets), reads, (read, blocks))
        return bool(self._planned)

    def planned_for(self, call: Call) -> Planned | None:
        """Return the plan if it still holds. May raise `Declined`."""
        if not (planned := self._planned):
            return None
        listed = self._listed.find(call, _pure, planned.reads)
        if listed.reads != len(planned.reads) or listed.pattern is not planned.patterns[0]:
            return None
        blocks = self._separate.find(call, _pure, planned.reads).pattern
        return planned if blocks is planned.patterns[1] else None

    def _patterns(self, call: Call, reads: np.ndarray) -> tuple[Any, Any]:
        listed, blocks = (
            x.find(call, _pure, reads).pattern for x in (self._listed, self._separate)
        )
        return listed, blocks


def _entries(pattern: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """Return the number of each of some entries of a pattern, or None if it lacks any."""
    numbers = layouts.with_data(pattern, np.arange(1, pattern.nnz + 1))
    found = numbers[rows, columns] - 1 if len(rows) else np.zeros(0, int)
    return found if len(found) and (found >= 0).all() else None
