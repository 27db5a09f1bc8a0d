"""Plans the sweeps that find a pattern's entries, and puts their results in a matrix.

Forward mode takes a direction for each colour of the columns, so it cannot afford a dense row. Such
rows go by reverse mode or, in a Hessian, are read off the columns that mirror them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tapec.api.sparse import colouring
from tapec.api.sparse.colouring import NONE, count_of, longest_row
from tapec.api.sparse.graphs import rows_of

#: Costs, in forward directions: of a reverse one, and of running the function for a sweep.
_REVERSE, _SWEEP = 2.0, 2.0
#: The directions in one sweep, for a matrix whose longer side is at most `_LARGE`, and for others.
_MOST_LANES, _MOST_LANES_IF_LARGE, _LARGE = 32, 16, 1 << 17


class Directions(NamedTuple):
    """Those of one mode, and the entries that they give."""

    is_reverse: bool
    colours: np.ndarray
    entries: np.ndarray | slice
    #: For each of those entries, the element of the result that holds it, and the one that moves.
    holders: np.ndarray
    movers: np.ndarray

    @property
    def cost(self) -> float:
        return _cost(count_of(self.colours), self.is_reverse)


class Batch(NamedTuple):
    """One sweep. `entries` of the matrix are at `places` in its flattened result."""

    is_reverse: bool
    lanes: int
    colours: np.ndarray
    places: np.ndarray
    entries: np.ndarray | slice


class Modes(NamedTuple):
    """What may be used."""

    forward: bool = True
    reverse: bool = True
    symmetry: bool = False


def _cost(count: int, is_reverse: bool) -> float:
    return (count + _SWEEP * math.ceil(count / _MOST_LANES)) * (_REVERSE if is_reverse else 1)


def _part(pattern: Any, kept: np.ndarray) -> Any:
    """Return a pattern with only the entries that are marked."""
    starts = np.concatenate([[0], np.cumsum(kept)])[pattern.indptr]
    return sparse.csr_array((pattern.data[kept], pattern.indices[kept], starts), pattern.shape)


def _most(indices: np.ndarray) -> int:
    return int(np.bincount(indices).max(initial=0))


def _both_ways(pattern: Any, rows: np.ndarray, is_dense: np.ndarray) -> list[Directions]:
    columns, found = pattern.indices, []
    for is_reverse, kept in ((False, ~is_dense[rows]), (True, is_dense[rows])):
        if kept.any():
            entries = slice(None) if kept.all() else np.flatnonzero(kept)
            part = pattern if kept.all() else _part(pattern, kept)
            colours = colouring.coloured(part.T.tocsr() if is_reverse else part)
            ends = (columns, rows) if is_reverse else (rows, columns)
            found.append(Directions(is_reverse, colours, entries, *(x[entries] for x in ends)))
    return found


def _by_symmetry(pattern: Any, rows: np.ndarray, is_dense: np.ndarray) -> list[Directions]:
    """The dense columns get colours that no others have, and so give the dense rows too."""
    columns = pattern.indices
    colours = colouring.coloured(_part(pattern, ~is_dense[rows] & ~is_dense[columns]))
    own = colouring.coloured(_part(pattern, is_dense[columns]))
    colours = np.where(own == NONE, colours, own + count_of(colours))
    is_mirrored = is_dense[rows] & ~is_dense[columns]
    ends = np.where(is_mirrored, columns, rows), np.where(is_mirrored, rows, columns)
    return [Directions(False, colours, slice(None), *ends)]


def _candidates(pattern: Any, modes: Modes) -> Iterator[tuple[float, Callable[[], Any]]]:
    """Yield ways to split off the longest rows, each with the least that it can cost."""
    rows, columns, lengths = rows_of(pattern), pattern.indices, np.diff(pattern.indptr)
    limits = [longest_row(pattern)] * modes.forward + [0] * modes.reverse
    if modes.forward and (modes.reverse or modes.symmetry):
        bounds = 2 ** np.unique(np.ceil(np.log2(lengths[lengths > 0])))
        limits += [int(each) for each in bounds if each < longest_row(pattern)]
    for limit in limits:
        is_dense = lengths > limit
        if modes.symmetry and is_dense.any():
            is_own = is_dense[columns]
            least = _cost(_most(rows[~is_own & ~is_dense[rows]]) + _most(rows[is_own]), False)
            yield least, functools.partial(_by_symmetry, pattern, rows, is_dense)
        else:
            least = _cost(int(lengths[~is_dense].max(initial=0)), False)
            least += _cost(_most(columns[is_dense[rows]]), True)
            yield least, functools.partial(_both_ways, pattern, rows, is_dense)


def least_cost(pattern: Any, modes: Modes) -> float:
    return min(least for least, _ in _candidates(pattern, modes))


def cheapest(pattern: Any, modes: Modes) -> list[Directions]:
    best: list[Directions] = []
    for least, make in sorted(_candidates(pattern, modes), key=lambda each: each[0]):
        if best and least >= cost_of(best):
            break
        found = make()
        best = found if not best or cost_of(found) < cost_of(best) else best
    # Even with no entries the function has to run, for its effects and its errors.
    nothing, width = np.zeros(0, int), pattern.shape[not modes.reverse or modes.forward]
    colours = np.full(width, NONE, np.int32)
    return best or [Directions(not modes.forward, colours, slice(None), nothing, nothing)]


def cost_of(directions: Sequence[Directions]) -> float:
    return sum(each.cost for each in directions)


class Layout:
    """The sweeps for a pattern. If `targets` is given, `directions` are for the terms of a sum.

    It then has the entry of `pattern` to which each term is added.
    """

    def __init__(
        self, pattern: Any, directions: Sequence[Directions], targets: np.ndarray | None = None
    ) -> None:
        self.pattern, self.cost = pattern, cost_of(directions)
        self._has_blocks = targets is not None
        most = _MOST_LANES if max(pattern.shape) <= _LARGE else _MOST_LANES_IF_LARGE
        count = pattern.nnz if targets is None else len(targets)
        self.batches = [x for each in directions for x in _batches(each, most, count)]
        if targets is not None:
            self.batches = [x._replace(entries=targets[x.entries]) for x in self.batches]
        (first, *others), is_whole = self.batches, count == pattern.nnz
        if is_whole and not others and targets is not None:  # Each entry has just one term.
            places = np.empty_like(first.places)
            places[first.entries] = first.places
            self.batches = [first._replace(places=places, entries=slice(None))]

    def summary(self) -> str:
        (rows, columns), counts = self.pattern.shape, {"forward": 0, "reverse": 0}
        for batch in self.batches:
            counts["reverse" if batch.is_reverse else "forward"] += batch.lanes
        directions = " and ".join(f"{count} {mode}" for mode, count in counts.items() if count)
        method = "local blocks" if self._has_blocks else "colouring"
        entries = f"{rows:,} by {columns:,}, with {self.pattern.nnz:,} entries"
        return f"{entries}. Directions, by {method}: {directions}"

    def matrix(self, results: Iterator[np.ndarray]) -> Any:
        """Return the matrix, given the flattened result of each batch in turn."""
        data = None
        for batch, result in zip(self.batches, results, strict=True):
            dtype = np.promote_types(result.dtype, np.float32)  # SciPy has no half or swapped one.
            found = result.take(batch.places).astype(dtype, copy=False)
            if isinstance(batch.entries, slice):
                data = found
            else:
                data = np.zeros(self.pattern.nnz, found.dtype) if data is None else data
                data = data.astype(np.promote_types(data.dtype, found.dtype), copy=False)
                np.add.at(data, batch.entries, found)
        return with_data(self.pattern, data)


def with_data(pattern: Any, data: Any) -> Any:
    """Return a matrix that shares no memory with its pattern, sparing SciPy's checks."""
    matrix = object.__new__(type(pattern))
    own = {"data": data, "indices": pattern.indices.copy(), "indptr": pattern.indptr.copy()}
    vars(matrix).update(vars(pattern), **own)
    return matrix


def _batches(directions: Directions, most: int, total: int) -> Iterator[Batch]:
    is_reverse, colours, entries, holders, movers = directions
    count = max(count_of(colours), 1)
    sweeps = math.ceil(count / most)
    lanes = math.ceil(count / sweeps)
    numbers, own = np.divmod(colours[movers], lanes)
    places = holders.astype(np.intp) * lanes + own
    if sweeps == 1:
        yield Batch(is_reverse, lanes, colours, places, entries)
        return
    entries, order = np.arange(total)[entries], np.argsort(numbers, kind="stable")
    ends = np.cumsum(np.bincount(numbers, minlength=sweeps))
    for number, part in enumerate(np.split(order, ends[:-1])):
        yield Batch(is_reverse, lanes, colours - number * lanes, places[part], entries[part])
