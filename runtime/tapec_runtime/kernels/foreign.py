"""Kernels for objects whose type is known only when the derivative runs."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.kernels.pandas_checks import Labels, note_axes, refusal


def plain(value: Any, labels: Labels, source: int) -> Any:
    """Return the scalar or plain array that `value` acts as beside an active value, or raise.

    The axes of a Series or a DataFrame go in `labels`, for the checks on what is done with it.
    """
    kind = type(value)
    if labels and not hasattr(kind, "iloc"):
        note_axes(labels, source, None)
    if kind is np.ndarray and value.dtype.kind in "biufc":
        return value
    is_number = isinstance(value, np.generic) and value.dtype.kind in "biufc"
    if is_number or kind in (bool, int, float, complex):
        return value
    is_labelled = kind.__module__.partition(".")[0] == "pandas" and hasattr(value, "to_numpy")
    if is_labelled or kind in (list, tuple, range, np.memmap) or isinstance(value, numbers.Real):
        array = np.asarray(value.to_numpy() if is_labelled else value)
        if array.dtype.kind in "biufc":
            if hasattr(kind, "iloc"):
                note_axes(labels, source, value.axes)
            elif is_labelled and np.isnan(array).any():
                raise refusal(labels, "skips missing values")
            return array
    if is_labelled:
        raise refusal(labels, f"has elements of dtype {array.dtype}")
    raise EscapeError(
        f"A differentiated value met a {kind.__name__}, which has its own arithmetic.",
        'Convert the object to a plain array first, or use backend="tape".',
    )


def unchanged(current: Any, expected: Any, name: str) -> None:
    """Raise if unknown code has replaced something that the compiled code relies on."""
    if current is expected or (isinstance(expected, int | str | np.dtype) and current == expected):
        return
    raise _changed(name)


def still_like(current: Any, on_entry: Any, name: str) -> Any:
    """Return the current value of an outside number or array, if it has kept its type."""

    def traits(value: Any) -> tuple[Any, ...]:
        return type(value), getattr(value, "dtype", None), np.ndim(value)

    scalars = (float, np.float64)
    if traits(current) == traits(on_entry) or {type(current), type(on_entry)} <= set(scalars):
        return current
    raise _changed(name)


def _changed(name: str) -> EscapeError:
    return EscapeError(
        f"`{name}` was replaced during the call, by code that the compiler cannot see into.",
        'Use backend="tape", which assumes nothing about it.',
    )


class _Buffered:
    """An iterator that is read by increasing position."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self.iterator = iter(iterable)
        self.position = -1
        self.item: Any = None

    def __getitem__(self, position: int) -> Any:
        return self.item


def indexable(iterable: Iterable[Any]) -> _Buffered:
    """Start a loop over any iterable: ask `has_item` for each position, and then index."""
    return _Buffered(iterable)


def has_item(items: _Buffered, position: int) -> bool:
    if position > items.position:
        try:
            items.item, items.position = next(items.iterator), position
        except StopIteration:
            return False
    return True
