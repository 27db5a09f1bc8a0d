"""`groupby`, `resample`, `rolling` and `expanding`, on a table that holds recorded values.

Each statistic is over some *members*, which are elements of the table. pandas is asked on tags who
they are, so keys, windows and bins mean just what they do there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.tape import labelled, pandas_methods
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.labels import loose_numbers_of, refusal, unwrapped
from tapec_runtime.tape.pandas_tags import Pool, missing_in

#: The members of all of a table's windows may be listed up to this many.
_MOST_MEMBERS = 50_000_000
_MOVES = frozenset({"first", "last", "nth", "head", "tail", "shift", "ffill", "bfill", "get_group"})
_CONSTANTS = frozenset({"size", "ngroup", "ngroups", "cumcount", "groups", "indices"})
_DECISIONS = frozenset({"count", "idxmax", "idxmin", "nunique", "rank", "any", "all"})
_IGNORED = frozenset({"numeric_only", "min_count", "skipna"})


class _Members(NamedTuple):
    """The values in each of `count` sets, and the set of each. None of them is missing."""

    values: Any
    sets: np.ndarray
    count: int  # type: ignore[assignment]

    def total(self, terms: Any) -> Any:
        return np.bincount(self.sets, terms, self.count)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.sets, minlength=self.count)


def _mean(members: _Members) -> Any:
    return members.total(members.values) / np.maximum(members.sizes, 1)


def _variance(members: _Members, ddof: int = 1) -> Any:
    deviations = members.values - _mean(members)[members.sets]
    return members.total(deviations * deviations) / np.maximum(members.sizes - ddof, 1)


def _deviation(members: _Members, ddof: int = 1) -> Any:
    is_defined = members.sizes > ddof
    return np.sqrt(np.where(is_defined, _variance(members, ddof), 1.0))


def _quantile(members: _Members, q: float = 0.5) -> Any:
    order = np.lexsort((peeked(members.values), members.sets))
    starts, place = np.cumsum(members.sizes) - members.sizes, q * np.maximum(members.sizes - 1, 0)
    low, high = (
        members.values[order[np.minimum(starts + end(place).astype(int), len(order) - 1)]]
        for end in (np.floor, np.ceil)
    )
    return low + (high - low) * (place % 1)


def _extreme(pick: np.ufunc, members: _Members) -> Any:
    """Members that tie share the derivative, as in `np.max`."""
    numbers, best = peeked(members.values), np.full(members.count, np.nan)
    pick.at(best, members.sets, numbers)
    is_best = numbers == best[members.sets]
    return _mean(_Members(members.values[is_best], members.sets[is_best], members.count))


_STATISTICS: dict[str, Callable[..., Any]] = {
    "sum": lambda members: members.total(members.values),
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
    "median": _quantile,
    "quantile": _quantile,
    "min": functools.partial(_extreme, np.fmin),
    "max": functools.partial(_extreme, np.fmax),
}


class _Splitting:
    """pandas's own object for the real table, and its twin for a table of tags."""

    def __init__(self, table: Any, make: Callable[[Any], Any]) -> None:
        self._table, self._make, self._real = table, make, make(unwrapped(table))

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return type(self._real)

    def _twin(self, keeps_missing: bool = False) -> tuple[Pool, Any]:
        pool = Pool(keeps_missing)
        return pool, self._make(pool.tagged(self._table))

    def __getitem__(self, key: Any) -> Any:
        return type(self)(self._table, lambda table: self._make(table)[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._real, name)
        if not hasattr(type(self._real), name):
            return self[name]
        if name in _STATISTICS:
            return functools.partial(self._statistic, name)
        if name not in _CONSTANTS | _DECISIONS:
            raise labelled.no_rule(f"{type(self._real).__name__}.{name} has no rule.")
        if name in _DECISIONS:
            peeked(self._table)
        return found

    def _statistic(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _formula(self, name: str, members: _Members, args: Any, kwargs: dict[str, Any]) -> Any:
        options = {key: value for key, value in kwargs.items() if key not in _IGNORED}
        try:
            with np.errstate(all="ignore"):
                return _STATISTICS[name](members, *args, **options)
        except TypeError:
            raise labelled.no_rule(f"The rule of {name} does not cover these arguments.") from None

    def aggregate(self, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(func, str):
            return getattr(self, func)(*args, **kwargs)
        return self._calling_back("aggregate", func, args, kwargs)

    agg = aggregate

    def apply(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        return self._calling_back("apply", func, args, kwargs)

    def _calling_back(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def run(table: Any, function: Any) -> Any:
            return getattr(self._make(table), name)(function, *args, **kwargs)

        return pandas_methods.calling_back(self._table, run, func)


class Grouped(_Splitting):
    """The result of `groupby` or `resample`."""

    def __getattr__(self, name: str) -> Any:
        if name in _MOVES and callable(getattr(self._real, name)):
            return functools.partial(self._moved, name)
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self._real)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        pool, twin = self._twin()
        for (key, part), (_, tags) in zip(self._real, twin, strict=True):
            yield key, labelled.gathered(pool, part, tags)

    def _moved(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        labelled.require_constant(name, (args, kwargs))
        pool, twin = self._twin(keeps_missing=True)
        result, tags = (getattr(each, name)(*args, **kwargs) for each in (self._real, twin))
        return labelled.gathered(pool, result, tags)

    def _members(self) -> tuple[Pool, Any, _Members, np.ndarray]:
        """A group's set in a column is numbered by the position of its first element there."""
        pool, twin = self._twin()
        firsts = pool.positions(twin.transform("first")).reshape(len(self._table), -1)
        width = pool.size // max(len(firsts), 1)
        own = np.arange(len(firsts))[:, None] * width + firsts % max(width, 1)
        is_member = (firsts >= 0) & ~missing_in(pool.elements)[own]
        positions = own[is_member]
        return (
            pool,
            twin,
            _Members(pool.elements[positions], firsts[is_member], pool.size),
            positions,
        )

    def _statistic(self, name: str, /, *args: Any, spread: bool = False, **kwargs: Any) -> Any:
        real = (
            functools.partial(self._real.transform, name) if spread else getattr(self._real, name)
        )
        result = real(*args, **kwargs)
        pool, twin, members, _ = self._members()
        tags = twin.transform("first") if spread else twin.first()
        if result.ndim == 2 and result.columns.is_unique:
            tags = tags[result.columns]  # A statistic may leave out the columns of text.
        return labelled.gathered(pool, result, tags, self._formula(name, members, args, kwargs))

    def transform(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(func, str):
            return self._calling_back("transform", func, args, kwargs)
        if func not in _STATISTICS:
            raise labelled.no_rule(f"The rule of transform does not cover {func!r}.")
        return self._statistic(func, *args, spread=True, **kwargs)

    def diff(self, periods: int = 1) -> Any:
        return self._moved("shift", 0) - self._moved("shift", periods)

    def cumsum(self) -> Any:
        result = self._real.cumsum()
        pool, twin, members, positions = self._members()
        order = np.argsort(members.sets, kind="stable")
        earlier = np.cumsum(totals := members.total(members.values)) - totals
        running = np.cumsum(members.values[order]) - earlier[members.sets[order]]
        everywhere = np.bincount(positions[order], running, pool.size)
        return labelled.gathered(pool, result, twin.shift(0), everywhere)


class Windows(_Splitting):
    """The result of `rolling` or `expanding`."""

    def _statistic(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._real, name)(*args, **kwargs)
        pool, twin = self._twin()
        first, last = (pool.positions(each).ravel() for each in (twin.min(), twin.max()))
        if first.size != result.size:
            raise refusal("leaves some columns out of a window")
        if not (is_live := first >= 0).any():
            return result
        width = pool.size // len(self._table)
        lengths = np.where(is_live, (last - first) // width + 1, 0)
        if name in ("sum", "mean"):
            found = _running(name, pool.elements, np.maximum(first, 0), lengths, width)
        else:
            found = self._formula(name, _listed(pool.elements, first, lengths, width), args, kwargs)
        numbers = np.where(is_live, found, np.where(is_live, 0, loose_numbers_of(result).ravel()))
        return labelled.relabelled(result, np.reshape(numbers, result.shape), self._table._primal)


def _running(name: str, elements: Any, first: np.ndarray, lengths: np.ndarray, width: int) -> Any:
    """A sum or a mean, by differences of running totals, which take no room for long windows."""
    is_present = ~missing_in(elements)

    def totals(terms: Any) -> Any:
        running = np.cumsum(np.reshape(terms, (-1, width)), axis=0)
        padded = np.concatenate([np.zeros(width), np.ravel(running)])
        return padded[first + lengths * width] - padded[first]

    total = totals(np.where(is_present, elements, 0.0))
    return total if name == "sum" else total / np.maximum(totals(is_present), 1)


def _listed(elements: Any, first: np.ndarray, lengths: np.ndarray, width: int) -> _Members:
    if lengths.sum() > _MOST_MEMBERS:
        raise refusal(f"has windows with more than {_MOST_MEMBERS:,} elements in all")
    sets = np.repeat(np.arange(len(first)), lengths)
    positions = first[sets] + (np.arange(len(sets)) - (np.cumsum(lengths) - lengths)[sets]) * width
    is_present = ~missing_in(elements)[positions]
    return _Members(elements[positions[is_present]], sets[is_present], len(first))
