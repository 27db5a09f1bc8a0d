"""Adjoints of writes, and of the operations on real lists, tuples and dicts.

The reverse of a store is: take the shadow's slice, zero it, and pass it to the stored value. In
that order it is right even where the value overlaps the target.
"""

from __future__ import annotations

import operator

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.operations import Access
from tapec.autodiff.reverse import pullbacks
from tapec.autodiff.reverse.sweep import Sweep
from tapec.autodiff.writing import ZERO
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Loop, Method, Operand, Store, Var
from tapec_runtime import kernels


def final_state(sweep: Sweep, array: Var, loop: Loop) -> Var:
    """Add a copy of an array as a loop left it, in which to undo the loop's writes."""
    if not sweep.aliases.is_overwritten(array, sweep.def_use.after(loop)):
        return sweep.copy(array)
    with sweep.forwards(loop, after=True):
        left = sweep.copy(array)
    state = sweep.copy(left)
    state.name, left.name = left.name, ""
    return state


def undo(sweep: Sweep, store: Store) -> None:
    """Put back what a store overwrote, if that is how its array's reads are recovered."""
    if not (state := sweep.state_of(store.target)):
        return
    with sweep.forwards(store):
        old = sweep.call(operator.getitem, store.target, store.index)
        if not types.is_scalar(old.type) and not inference.is_advanced(store.index):
            old = sweep.call(np.copy, old)
    sweep.store(state, sweep.as_read(store.index, store), old)


def reverse_store(sweep: Sweep, store: Store) -> None:
    target, value = store.target, store.value
    if not isinstance(target, Var) or not sweep.is_active(target):
        return
    if operations.is_container(target.type):
        if not sweep.aliases.holds_shadows(target):
            _reverse_item_store(sweep, store, target)
        return
    shadow, index = sweep.buffer(target), sweep.as_read(store.index, store)
    if pool := sweep.pools.get(sweep.aliases.group(target)):
        sweep.b.emit(kernels.gather_overlaps, [pool, shadow, index], types.NONE, Effect.OPAQUE)
    cotangent = _stored_cotangent(sweep, store, shadow, index) if sweep.is_active(value) else None
    if not store.accumulate:
        sweep.store(shadow, index, ZERO)
    if cotangent:
        sweep.contribute(value, sweep.unbroadcast(cotangent, value))


def _stored_cotangent(sweep: Sweep, store: Store, shadow: Operand, index: Operand) -> Operand:
    is_whole = index.type == types.Object(type(...))
    cotangent = shadow if is_whole else sweep.call(operator.getitem, shadow, index)
    if not types.is_scalar(cotangent.type) and not inference.is_advanced(index):
        cotangent = sweep.call(np.copy, cotangent)
    if not store.accumulate and _may_repeat(index):
        last = sweep.call(kernels.surviving, sweep.call(np.shape, shadow), index)
        cotangent = sweep.call(np.where, last, cotangent, 0.0)
    return sweep.unless_truncated(cotangent, store.target)


def _may_repeat(index: Operand) -> bool:
    parts = inference.index_parts(index)
    return not inference.is_basic(index) and not any(
        types.has_dtype(part, "b") and types.is_array(part)
        for part in parts[:1] * (len(parts) == 1)
    )


def _item_type(parallel: Operand) -> types.Type:
    return parallel.type.item if isinstance(parallel.type, types.Container) else types.Num()


def _change(sweep: Sweep, method: str, parallel: Operand, *args: Operand) -> Operand:
    kind = _item_type(parallel) if method == "pop" else types.NONE
    return sweep.b.emit(Method(method), [parallel, *args], kind, Effect.MUTATES)


def _hand_back(sweep: Sweep, value: Operand, cotangent: Operand) -> None:
    """Pass on an item of a parallel container, where a zero is a scalar, whatever its shape."""
    if sweep.is_active(value):
        if not types.is_scalar(value.type):
            dtype = cotangent.type.dtype
            kind = types.Num(dtype, value.type.ndim, types.Form.ARRAY)
            cotangent = sweep.b.emit(
                np.broadcast_to, [cotangent, sweep.call(np.shape, value)], kind
            )
        sweep.contribute(value, cotangent)


def _reverse_item_store(sweep: Sweep, store: Store, container: Var) -> None:
    parallel = sweep.buffer(container)
    if operations.is_dict(container.type):
        cotangent = _change(sweep, "pop", parallel, store.index, ZERO)
    else:
        cotangent = sweep.b.emit(operator.getitem, [parallel, store.index], _item_type(parallel))
        sweep.store(parallel, store.index, ZERO)
    _hand_back(sweep, store.value, cotangent)


def reverse_access(sweep: Sweep, call: Call) -> None:
    b, access, result = sweep.b, operations.access_of(call), call.results[0]
    container = result if access in (Access.MAKE, Access.CONVERT) else call.args[0]
    if not isinstance(container, Var) or not sweep.is_active(container):
        return
    if sweep.aliases.holds_shadows(container):
        if call in sweep.item_shadows and (cotangent := sweep.take(result)):
            sweep.store(sweep.item_shadows[call], Const(...), cotangent, accumulate=True)
        return
    parallel = sweep.buffer(container)
    match access:
        case Access.MAKE:
            for lane, item in enumerate(operations.items_made(call)):
                _hand_back(
                    sweep,
                    item,
                    b.emit(operator.getitem, [parallel, Const(lane)], _item_type(parallel)),
                )
        case Access.CONVERT:
            pullbacks.distribute(sweep, call.args[0], parallel)
        case Access.LOAD if cotangent := sweep.take(result):
            held = b.emit(operator.getitem, [parallel, call.args[1]], _item_type(parallel))
            sweep.store(parallel, call.args[1], sweep.call(operator.add, held, cotangent))
        case Access.POP if operations.is_dict(container.type):
            sweep.store(parallel, call.args[1], sweep.take(result) or ZERO)
        case Access.POP if len(call.args) == 1:
            _change(sweep, "append", parallel, sweep.take(result) or ZERO)
        case Access.POP:
            with sweep.forwards(call):
                position = sweep.call(
                    operator.mod,
                    call.args[1],
                    sweep.call(max, b.emit(len, [container], types.INT, Effect.ORDERED), 1),
                )
            _change(sweep, "insert", parallel, position, sweep.take(result) or ZERO)
        case Access.APPEND:
            _hand_back(sweep, call.args[1], _change(sweep, "pop", parallel))
        case Access.INSERT:
            with sweep.forwards(call):
                position = _insertion_point(
                    sweep, call.args[1], b.emit(len, [container], types.INT, Effect.ORDERED)
                )
            _hand_back(sweep, call.args[2], _change(sweep, "pop", parallel, position))


def _insertion_point(sweep: Sweep, index: Operand, length: Operand) -> Operand:
    """Return where `list.insert` puts an item: the index, counted from the front and clamped."""
    wrapped = sweep.call(
        operator.add, index, sweep.call(operator.mul, sweep.call(operator.lt, index, 0), length)
    )
    return sweep.call(min, sweep.call(max, wrapped, 0), length)
