"""Tangents of writes: repeats on a twin each write to an array, a list, a tuple or a dict."""

from __future__ import annotations

import numpy as np

from tapec.analysis import operations
from tapec.analysis.operations import Access
from tapec.autodiff.forward.tangents import Tangents, tangent_type
from tapec.autodiff.writing import ZERO
from tapec.ir import types
from tapec.ir.nodes import Call, Operand, Pack, Store
from tapec.passes.overlaps import may_be_unordered


def follow_store(tangents: Tangents, store: Store) -> None:
    twin, tangent = tangents.of(store.target), tangents.of(store.value)
    if twin is None or (tangent is None and store.accumulate):
        return
    if operations.is_container(store.target.type):
        tangent = tangents.filled(store.value)
    elif not isinstance(store.target.type, types.Num):
        tangents.b.refuse("Forward mode cannot follow the adjoint of these nested containers.")
    elif tangent is None:
        tangent = ZERO
    elif may_be_unordered(store):  # NumPy stores a dense value in C order, as it did the primal.
        tangent = tangents.unless_truncated(tangents.call(np.copy, tangent, "C"), store.target)
    else:
        thin = tangents.to_add(store.target, store.index, tangent)
        tangent = tangents.unless_truncated(thin, store.target)
    tangents.store(twin, store.index, tangent, store.accumulate)


def follow_access(tangents: Tangents, call: Call) -> None:
    access, (result,) = operations.access_of(call), call.results
    args: list[Operand]
    if access is Access.MAKE:
        if not tangents.is_active(result):
            return
        args = [_items(tangents, each, call.function is dict) for each in call.args]
    elif (twin := tangents.of(call.args[0])) is None:
        if tangents.is_active(result):
            tangents.define(result, None)
        return
    elif access in (Access.APPEND, Access.INSERT):
        args = [twin, *call.args[1:-1], tangents.filled(call.args[-1])]
    elif access is Access.POP or tangents.is_active(result):
        args = [twin, *call.args[1:]]
    else:
        return
    kind = result.type if result.type == types.NONE else tangent_type(result.type)
    found = tangents.b.emit(call.function, args, kind, call.effect)
    if tangents.is_active(result):
        tangents.note(result, found)


def _items(tangents: Tangents, items: Operand, are_pairs: bool) -> Operand:
    if not are_pairs:
        return tangents.filled(items)
    assert isinstance(items, Pack)
    pairs = (pair.items for pair in items.items)  # type: ignore[union-attr]
    return Pack(list, tuple(Pack(tuple, (key, tangents.filled(value))) for key, value in pairs))
