"""Checks, as compiled code runs, that arrays do what the pandas objects behind them would.

Each place that may make a Series or a DataFrame is a numbered *source*. `labels` holds the axes of
what each source made last, and nothing for a source that made a plain array or a number.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError

Labels = dict[Any, Any]
Sources = tuple[int, ...]


def refusal(labels: Labels, habit: str) -> EscapeError:
    """Return the error for a difference. Unless the call has had effects, the tape can redo it."""
    error = EscapeError(
        f"Compiled code takes a pandas object for an array, and here pandas {habit}.",
        'Convert the object with .to_numpy(), or use backend="tape".',
    )
    error.needs_tape = "has effects" not in labels
    return error


def note_effect(labels: Labels) -> None:
    labels["has effects"] = True


def note_axes(labels: Labels, source: int, axes: Any) -> None:
    """Record a source's axes. One with a negative number makes values that outlast its next run."""
    if source >= 0 and not axes:
        labels.pop(source, None)
    elif axes:
        former = labels.get(source, axes) if source < 0 else axes
        is_same = len(former) == len(axes) and all(map(_equal, former, axes))
        labels[source] = axes if is_same else [None] * max(len(axes), len(former))


def _equal(one: Any, other: Any) -> bool:
    return one is not None and other is not None and (one is other or one.equals(other))


def _common(labels: Labels, sources: Sources, *others: Any) -> Any:
    """Return the axes of the result of combining these sources, which must be aligned already."""
    found = [labels[source] for source in sources if source in labels]
    found += [axes for axes in others if axes]
    widest: Any = max(found, key=len, default=[])
    if not all(all(map(_equal, axes[::-1], widest[::-1])) for axes in found):
        raise refusal(labels, "aligns different indexes")
    return widest


def require_aligned(labels: Labels, sources: Sources, *objects: Any) -> None:
    if labels:
        _common(labels, sources, *[getattr(each, "axes", None) for each in objects])


def require_rank_below(labels: Labels, sources: Sources, rank: int, habit: str) -> None:
    """With rank 1, no source may have made a pandas object, and with rank 2 no DataFrame."""
    if labels and any(len(labels.get(source, ())) >= rank for source in sources):
        raise refusal(labels, habit)


def require_complete(labels: Labels, sources: Sources, array: Any) -> None:
    if labels and any(source in labels for source in sources) and np.isnan(array).any():
        raise refusal(labels, "skips missing values")


def require_positions(labels: Labels, sources: Sources) -> None:
    """For any number of subscripts by an integer: each label must be its own position."""
    if labels and (axes := _common(labels, sources)):
        index = axes[0]
        if len(axes) > 1 or index.dtype.kind not in "iu" or (index != np.arange(len(index))).any():
            raise refusal(labels, "looks elements up by their labels")


def require_same_rows(labels: Labels, sources: Sources, table: Any) -> None:
    """For a key from these sources, in a subscript of an object or of its `loc`."""
    if labels and (axes := _common(labels, sources)):
        _common(labels, (), axes[:1], getattr(getattr(table, "obj", table), "axes", ())[:1])


def note_subscript(labels: Labels, source: int, sources: Sources, key: Any, keys: Sources) -> None:
    """Check that `[key]` finds by label what it would by position. `keys` are the key's sources."""
    if labels.keys().isdisjoint(sources):
        return note_axes(labels, source, None)
    axes = _common(labels, sources)
    index = axes[0]
    where: Any = np.asarray(key)
    if type(key) is slice:
        bounds = (key.start, key.stop, key.step)
        by_position = index.dtype.kind != "f" and np.array([b or 0 for b in bounds]).dtype == int
        where = key
    elif where.dtype == bool:
        by_position = where.ndim == len(axes) == 1
        _common(labels, keys, axes, getattr(key, "axes", None))
    else:
        by_position = (
            len(axes) == 1
            and type(key) is not tuple
            and where.dtype.kind in "iu"
            and index.dtype.kind in "iu"
            and index.is_unique
            and bool(np.all((where >= 0) & (where < len(index))))
            and bool(np.all(index.values[where] == where))
        )
    if not by_position:
        raise refusal(labels, "looks elements up by their labels")
    is_part = type(key) is slice or where.ndim
    return note_axes(labels, source, [index[where], *axes[1:]] if is_part else None)


def note_reduction(labels: Labels, source: int, sources: Sources, axis: Any) -> None:
    axes = _common(labels, sources)
    if len(axes) == 2 and axis not in (0, 1):
        raise refusal(labels, "reduces a DataFrame column by column")
    note_axes(labels, source, [axes[1 - axis]] if len(axes) == 2 else None)


def note_transpose(labels: Labels, source: int, sources: Sources) -> None:
    note_axes(labels, source, _common(labels, sources)[::-1])


def note_product(
    labels: Labels, source: int, lefts: Sources, rights: Sources, left: Any, right: Any
) -> None:
    """For `left @ right`, each with its sources."""
    first, second = _common(labels, lefts), _common(labels, rights)
    _common(labels, (), first[-1:], second[:1])
    axes = [*first[:-1], *second[1:]]
    is_partial = axes and len(axes) != np.ndim(left) + np.ndim(right) - 2
    # pandas numbers the other axis from 0, which nothing here is known to match.
    note_axes(labels, source, [None, None] if is_partial else axes)


CHECKS = (
    *(note_effect, note_product, note_reduction, note_subscript, note_transpose),
    *(require_aligned, require_complete, require_positions, require_rank_below, require_same_rows),
)
