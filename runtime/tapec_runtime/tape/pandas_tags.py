"""Follows elements through a call of pandas that only moves them, by making it again on tags.

A *tag* is a float that stands for one position in a pool of active values. Columns that hold none
keep their own contents, so they still serve as keys.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.nests import map_builtins
from tapec_runtime.tape.access import exposed, is_active
from tapec_runtime.tape.graph import Value, plain, wrap
from tapec_runtime.tape.labels import has_labels, loose_numbers_of, refusal, unwrapped
from tapec_runtime.tape.operations import apply

# Tags count up from a number that no fill value will be.
_FIRST_TAG = 2.0**40 + 0.3125


def elements_of(source: Any) -> Any:
    """Return a recorded value without its labels. What is no number is NaN there."""
    return wrap(source._kind, source._primal, source._node) if has_labels(source) else source


def missing_in(array: Any) -> Any:
    return plain(np.isnan(array))


class Pool:
    def __init__(self, keeps_missing: bool = False) -> None:
        """With `keeps_missing`, a NaN is left as it is."""
        self._keeps_missing, self._arrays, self.size = keeps_missing, list[Any](), 0

    def tagged(self, argument: Any) -> Any:
        """Return a twin of an argument with a tag for each recorded element."""
        return map_builtins(self._tagged, argument)

    def _tagged(self, source: Any) -> Any:
        source = exposed(source)
        data = unwrapped(source)
        if not isinstance(source, Value) or not (has_labels(source) or is_active(source)):
            return _widened(data) if has_labels(data) else data
        array, shape = elements_of(source), np.shape(data)
        tags = (np.arange(self.size, self.size + np.size(array)) + _FIRST_TAG).reshape(shape)
        self._arrays.append(array)
        self.size += tags.size
        if self._keeps_missing:
            tags = np.where(missing_in(array), np.nan, tags)
        if not has_labels(data):
            return tags[()]
        live = source._live  # type: ignore[attr-defined]
        if live is None:
            names = {"name": data.name} if data.ndim == 1 else {"columns": data.columns}
            return data._constructor(tags, index=data.index, **names)
        twin = _widened(data).copy()
        for position in np.flatnonzero(live).tolist():
            if data.ndim == 1:
                twin.iloc[position] = tags[position]
            else:
                twin.isetitem(position, tags[:, position])
        return twin

    @property
    def elements(self) -> Any:
        if len(self._arrays) > 1:
            self._arrays = [apply(np.concatenate, ([*map(np.ravel, self._arrays)],), {})]
        return self._arrays[0] if self._arrays[0].ndim == 1 else np.ravel(self._arrays[0])

    def positions(self, tags: Any) -> np.ndarray:
        """Return the position in the pool that each element of a result is from, or -1."""
        found = np.real(loose_numbers_of(tags)) - _FIRST_TAG
        is_tag = (found >= 0) & (found < self.size) & (found == np.floor(found))
        return np.where(is_tag, found, -1).astype(np.intp)

    def gathered(self, result: Any, tags: Any, elements: Any = None) -> tuple[Any, Any]:
        """Return the recorded numbers of `result`, and which of its columns have any.

        They are the pool's own, or those at the same positions of other `elements`.
        """
        is_labelled = has_labels(result)
        if is_labelled and not (has_labels(tags) and all(map(_are_alike, result.axes, tags.axes))):
            raise refusal("makes labels of active values, or goes by them")
        positions = self.positions(tags)
        if not (is_tag := positions >= 0).any():
            return None, None
        found = (self.elements if elements is None else elements)[np.maximum(positions, 0)]
        if is_tag.all():
            return found, None
        found = np.where(is_tag, found, np.where(is_tag, 0, loose_numbers_of(result)))
        if is_labelled and result.ndim == 2:
            return found, is_tag.any(axis=0)
        return found, is_tag if is_labelled and result.dtype == object else None


def _are_alike(first: Any, second: Any) -> bool:
    return first is second or bool(first.equals(second))


def _widened(data: Any) -> Any:
    """Return a Series or a DataFrame whose columns of floats can take a tag."""
    if data.ndim == 1:
        return data.astype(float) if _is_narrow(data.dtype) else data
    narrow = [position for position, dtype in enumerate(data.dtypes) if _is_narrow(dtype)]
    data = data.copy() if narrow else data
    for position in narrow:
        data.isetitem(position, data.iloc[:, position].astype(float))
    return data


def _is_narrow(dtype: Any) -> bool:
    return bool(dtype.kind == "f" and dtype.itemsize < 8)
