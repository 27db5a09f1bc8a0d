"""Lets a pandas column be the data in an operation, and refuses where an array would differ.

The result is a tensor where pandas would give a `Series`. A trace remembers the index that each
such result would have had, and raises if alignment, a label or `ddof` would have come into it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.tape.graph import Node, Value, escaped


def foreign_array(operand: Any, is_elementwise: bool) -> np.ndarray:
    """Return an operand that is not NumPy's own as the array that it acts as."""
    array = np.asarray(operand)
    if hasattr(operand, "isna"):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise refusal("skips missing values")
        if is_elementwise and array.ndim > 1:
            raise refusal("reduces a DataFrame column by column")
    return array


def index_of(node: Node | None) -> Any:
    """Return the pandas index that a value would have had, or None."""
    return node.traces[0].labels.get(node) if node is not None and node.traces else None


def pass_on(result: Any, indexes: list[Any]) -> None:
    """Give a result the index of its operands, which must be aligned already."""
    if any(len(each) == len(indexes[0]) and not each.equals(indexes[0]) for each in indexes[1:]):
        raise refusal("aligns columns by their indexes")
    if isinstance(result, Value) and result._node and np.shape(result._data) == (len(indexes[0]),):
        result._node.traces[0].labels[result._node] = indexes[0]


def subscripted(result: Any, labels: Any, index: Any) -> None:
    """Check `result = column[index]`, where `labels` is the column's index."""
    is_by_position = type(index) is slice or np.asarray(index).dtype == bool
    is_by_label = not is_by_position and labels.dtype.kind in "iuf"
    if is_by_label and not np.array_equal(np.asarray(labels)[index], index):
        raise refusal("looks elements up by their labels")
    if np.ndim(index) == 1 or type(index) is slice:
        pass_on(result, [labels[index]])


def refusal(habit: str) -> Exception:
    error = EscapeError(
        f"An active value met a pandas object, and here pandas {habit}, which NumPy does not.",
        "Convert the data with .to_numpy() before it meets an active value.",
    )
    return escaped(error)
