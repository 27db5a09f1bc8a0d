"""Python's lists of numbers that a region only reads, such as a model's observations.

The host copies such a list into an array as the region is entered, and passes both. A statement at
the top of the region pairs them. Whatever cannot use the array still has the list.
"""

from __future__ import annotations

import operator
from typing import Any

from tapec.backends.native.loops.expressions import FALSE, TRUE
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering import list_uses, subscripts
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import integer, python_int
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime import kernels


def pair(items: Any, parts: Any) -> None:
    """Tell the lowering that `parts` is `packed(items)`. In Python there is nothing to do."""


def read_in_loops(function: ir.Function) -> set[ir.Var]:
    """Return the lists of numbers that a function indexes in a loop, and is not seen to change."""
    read: set[ir.Var | None] = set()
    changed = set()
    for statement in ir.walk(function.body):
        if (subject := list_uses.subject_of(statement)) and not is_reading(statement):
            changed.add(subject)
        if isinstance(statement, ir.Loop):
            read.update(map(list_uses.subject_of, filter(is_reading, statement.body.statements)))
    return {each for each in read - changed if each and _is_list_of_numbers(each.type)}


def is_reading(statement: ir.Statement) -> bool:
    is_call = isinstance(statement, ir.Call) and not statement.kwargs and not statement.unpacks
    return is_call and any(
        getattr(statement, "function", None) is f for f in (len, operator.getitem)
    )


def read(b: Builder, parts: Any, *index: Value) -> Value:
    """Return an item of a packed list or, without an index, its length."""
    array, *marks = parts
    if not index:
        return python_int(array.shape[0])
    position = subscripts.wrapped(integer(b, index[0]), array.shape[0])
    b.check((position >= 0) & (position < array.shape[0]), IndexError, "list index out of range")
    return b.scalar(array.at([position]), TRUE if marks else FALSE)


@lowers(kernels.slice_ends)
def _slice_ends(b: Builder, start: Value, stop: Value, step: Value, length: Value) -> Value:
    first, stride, count = subscripts.sliced(b, slice(start, stop, step), integer(b, length))
    if stride.known is None or abs(stride.known) > 2**14:  # Beyond that, the end may overflow.
        raise Unsupported("the step is not a small constant")
    return tuple(map(python_int, (first, first + count * stride, stride)))


def _is_list_of_numbers(kind: types.Type) -> bool:
    return isinstance(kind, types.Container) and kind.kind is list and types.is_scalar(kind.item)
