"""Traces reading, storing and deleting by subscript."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import numpy as np

from tapec.analysis import inference
from tapec.artifacts import guards
from tapec.artifacts.guards import Term
from tapec.frontend import calls, containers, labelled, numeric, objects, operands, tables
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import DYNAMIC, Fixed, Value, is_tuple
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Pack, Store, Var
from tapec_runtime import kernels, registry


def load(t: Tracer, base: Value, index: Value) -> Value:
    """Trace `base[index]`."""
    base = operands.not_none(t, base)
    if (result := objects.special(t, base, "__getitem__", index)) is not None:
        return result
    if (result := containers.load(t, base, index)) is not None:
        return result
    if isinstance(base, Const):
        if registry.lookup(method := getattr(type(base.value), "__getitem__", None)):
            return numeric.apply(t, method, [base, index], {})
        if base.value is np.s_ or base.value is np.index_exp:
            return index if base.value is np.s_ or is_tuple(index) else Fixed((index,))
        is_table = isinstance(base.value, str | dict | list if t.in_library else str)
        if is_table and (key := operands.static(t, index)) is not DYNAMIC:
            return calls.folded(t, operator.getitem, (base.value, key), {})
    if (column := tables.item(t, base, index)) is not None:
        return column
    is_array = isinstance(getattr(base, "type", None), types.Num)
    if is_array and isinstance(index, Var) and tables.array_type(t, index):
        index = labelled.converted(t, index)
    where = operands.operand(t, index)
    array = operands.operand(t, base if _may_be_label(where) else labelled.as_plain(t, base))
    if array.type == types.Object(str):
        return t.emit(operator.getitem, [array, where], array.type)
    if not isinstance(array.type, types.Num):
        return t.emit(operator.getitem, [array, where], types.ANY, Effect.ORDERED)
    item = numeric.emit_item(t, array, where, inference.item_type(array.type, where))
    if array in t.guardable and types.is_array(item.type) and inference.is_basic(where):
        _note_guardable_view(t, item, *t.guardable[array], operands.literal(t, index))
    return item


def _may_be_label(index: Operand) -> bool:
    """Tell whether a subscript may be for a table, such as `frame.loc`, and not for an array."""
    if isinstance(index, Pack):
        return any(map(_may_be_label, index.items))
    return index.type in (types.ANY, types.Object(str))


def _note_guardable_view(t: Tracer, view: Var, array: Term, example: Any, index: Any) -> None:
    """Record how the guard could take a constant view of an outside array, to learn its length."""
    if index is not DYNAMIC:
        with contextlib.suppress(IndexError, TypeError):
            t.guardable[view] = (guards.item(array, index), example[index])


def is_view(t: Tracer, base: Value, index: Value, item: Value) -> bool:
    """Tell whether `item`, which is `base[index]`, is certainly a view of an array."""
    arrays = all(isinstance(each, Var) and types.is_array(each.type) for each in (base, item))
    return arrays and inference.is_basic(operands.operand(t, index))


def store(t: Tracer, base: Value, index: Value, value: Value) -> None:
    """Trace `base[index] = value`."""
    base = operands.not_none(t, base)
    if objects.special(t, base, "__setitem__", index, value) is not None:
        return
    if containers.store(t, base, index, value):
        return
    target, where = operands.operand(t, base), operands.operand(t, index)
    if isinstance(target.type, types.Num):
        t.add(Store(target, where, _numbers(t, value), t.span))
    else:
        stored = operands.operand(t, value, kept=True)
        t.emit(operator.setitem, [target, where, stored], types.NONE, Effect.OPAQUE)


def add_at(t: Tracer, array: Value, index: Value, value: Value) -> bool:
    """Trace `np.add.at` as one store, if its terms need no conversion. Tells whether it did."""
    if not (isinstance(array, Var) and isinstance(value, Var | Const)):
        return False
    target, terms = array.type, value.type
    if not (types.is_array(target) and isinstance(terms, types.Num)):
        return False
    if target.dtype is None or terms.dtype is None or not np.can_cast(terms.dtype, target.dtype):
        return False
    where = operands.operand(t, index)
    if inference.may_overrun(array, where, value):
        return False
    t.add(Store(array, where, value, t.span, accumulate=True))
    return True


def _numbers(t: Tracer, value: Value) -> Operand:
    held = operands.operand(t, value)
    is_sequence = isinstance(held, Pack) or isinstance(held.type, types.Container | types.Tuple)
    return numeric.as_array(t, held) if is_sequence else held


def overwrite(t: Tracer, array: Value, value: Value) -> None:
    """Store a result in all of an array, with the checks that `out=` makes."""
    target, stored = operands.operand(t, array), _numbers(t, value)
    dtypes = {each.type.dtype for each in (target, stored)}
    if len(dtypes) > 1 or None in dtypes:
        calls.sink(t, kernels.check_cast, [stored, target], {}, types.NONE)
    t.add(Store(target, Const(...), stored, t.span))


def delete(t: Tracer, base: Value, index: Value) -> None:
    """Trace `del base[index]`."""
    is_container = containers.is_list(base) or containers.is_dict(base)
    if not is_container or (isinstance(index, Fixed) and index.kind is slice):
        t.refuse("The compiler cannot differentiate through this `del` statement.")
    containers.method(t, base, "pop", [index], {})
