"""Reads and writes of a value's elements: the operations that go through `memory`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import EscapeError, NoRuleError
from tapec_runtime.nests import list_leaves
from tapec_runtime.tape.decisions import announce, listeners, unseen
from tapec_runtime.tape.graph import (
    Node,
    Trace,
    Value,
    escaped,
    is_inexact,
    plain,
    recorders,
    root_of,
    wrap,
)
from tapec_runtime.tape.labels import arrays_in, has_labels
from tapec_runtime.tape.memory import WHOLE, load, memory_of, note_store, prepare_store, written
from tapec_runtime.tape.steps import PickStep, Step

#: Array classes whose arithmetic is NumPy's own.
ORDINARY_ARRAYS = (np.ndarray, np.memmap)
#: Classes whose instances never change and hold nothing.
ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, range, type(None), type(...), type, np.dtype}
    | {scalar for scalar in np.sctypeDict.values() if scalar not in (np.void, np.object_)}
)

# Above this many elements, a constant is compared with its last copy rather than copied again.
_SHARED_SIZE = 4096


def read(operand: Any) -> tuple[Any, Node | None]:
    """Return the bare data and the node of a value or an array, as they are now."""
    data, node = (operand._primal, operand._node) if isinstance(operand, Value) else (operand, None)
    if written and isinstance(data, np.ndarray) and (memory := memory_of(data)):
        node = load(memory, data, WHOLE, node)
        return data.copy("K"), node
    if written and _is_active_table(data):
        return read(exposed(data))
    return data, node


def node_of(operand: Any) -> Node | None:
    """`read(operand)[1]`, without a copy of the data."""
    data, node = (operand._primal, operand._node) if isinstance(operand, Value) else (operand, None)
    if written and isinstance(data, np.ndarray) and (memory := memory_of(data)):
        return load(memory, data, WHOLE, node)
    return node


def is_active(operand: Any) -> bool:
    """Tell whether a trace that is recording follows any element of a value or an array."""
    if isinstance(operand, Value):
        if recorders((operand._node,)):
            return True
        operand = operand._primal
    if written and isinstance(operand, np.ndarray) and (memory := memory_of(operand)):
        return memory.holds_active(operand)
    return bool(written) and _is_active_table(operand)


def _is_active_table(thing: Any) -> bool:
    """Tell whether active values have been stored in a plain Series or DataFrame."""
    return (
        has_labels(thing) and not isinstance(thing, Value) and any(map(is_active, arrays_in(thing)))
    )


def peeked(argument: Any) -> Any:
    """Like `plain`, for a rule that goes on to decide something by the bare numbers."""
    if listeners and any(map(is_active, list_leaves(argument))):
        unseen("A library's own computation")
    return plain(argument)


def exposed(argument: Any) -> Any:
    """Return an argument with a mutable value for each plain array in it that holds active ones.

    Code that is not instrumented would otherwise read such an array unseen.
    """
    if not written:
        return argument
    cls = type(argument)
    if cls is list or cls is tuple:
        parts = [exposed(part) for part in argument]
        return argument if all(map(operator.is_, parts, argument)) else cls(parts)
    if cls is dict:
        values = exposed(list(argument.values()))
        is_same = all(map(operator.is_, values, argument.values()))
        return argument if is_same else dict(zip(argument, values, strict=True))
    if issubclass(cls, np.ndarray) and is_active(argument):
        if cls not in ORDINARY_ARRAYS:
            raise unusual_array(argument)
        return wrap(Value._standin, argument, None)
    if _is_active_table(argument):
        from tapec_runtime.tape import labelled

        return labelled.view_of(argument)
    return argument


def record(step: Step, traces: tuple[Trace, ...]) -> None:
    for trace in traces:
        trace.steps.append(step)


def copied(data: Any) -> Any:
    """Return bare data that shares no memory with `data`."""
    return data.copy("K") if type(data) is np.ndarray else data


def snapshot(constant: Any, trace: Trace, for_numpy: bool = False) -> Any:
    """Return a copy of an argument that no trace follows, and that the user may change later.

    An object keeps its class for a user's rule. `for_numpy`, it becomes what NumPy reads of it.
    """
    cls = type(constant)
    if cls in ATOMS:
        return constant
    if isinstance(constant, np.ndarray):
        if constant.size <= _SHARED_SIZE:
            return np.array(constant)
        key = id(root_of(constant)), constant.shape, constant.strides, constant.dtype
        earlier = trace.snapshots.get(key)
        if earlier is None or not np.array_equal(earlier, constant):
            earlier = trace.snapshots[key] = np.array(constant)
        return earlier
    if cls is tuple or cls is list:
        return cls([snapshot(part, trace, for_numpy) for part in constant])
    if hasattr(cls, "__array__") and not isinstance(constant, type):
        return np.array(constant)
    return kernels.as_read(constant) if for_numpy else constant


def bare_index(index: Any) -> Any:
    """Return a subscript without tensors in it."""
    cls = type(index)
    if cls is int:
        return index
    if cls is tuple or cls is list:
        return cls([part if type(part) is int else bare_index(part) for part in index])
    return index._primal if isinstance(index, Value) else index


def pick(array: Value, index: Any) -> Any:
    """Return `array[index]`: a view where NumPy gives one."""
    data, node = array._primal, array._node
    is_simple = type(index) is int or type(index) is slice
    index = index if is_simple else bare_index(index)
    ans = data[index]
    if node is not None:
        parent, traces = node, recorders((node,))
        node = Node(traces) if traces else None
        if node is not None:
            kept = index if type(index) is int else snapshot(index, traces[0], for_numpy=True)
            record(PickStep(node, parent, data, kept), traces)
    if written and type(data) is np.ndarray and (memory := memory_of(data)):
        if type(ans) is np.ndarray and ans.base is not None and root_of(ans) is memory.root:
            return wrap(array._kind, ans, node)
        node = load(memory, data, index, node)
    return array._kind._constant(ans) if node is None else wrap(array._kind, ans, node)


def store(target: Any, index: Any, value: Any, casting: Any = "unsafe") -> None:
    """Carry out `target[index] = value` on a mutable value or an array. `value` is no list."""
    view, own = (target._primal, target._node) if isinstance(target, Value) else (target, None)
    index = bare_index(index)
    if view.dtype.kind == "O":
        return _store_objects(view, index, value)
    data, node = read(value)
    memory = None
    if view.dtype.kind in "fc":
        if not is_inexact(data):
            node = None
        memory = prepare_store(view, (own, node))
        if memory is not None and type(view) not in ORDINARY_ARRAYS:
            raise unusual_array(view)
    elif view.dtype.kind == "V" and is_active(value):
        error = EscapeError(
            f"An active value cannot be stored in an array of {view.dtype}.",
            "Keep it in an ordinary array of floats.",
        )
        raise escaped(error)
    elif listeners:
        announce(int, value)
    if memory is not None and type(data) is np.ndarray and type(index) is not slice:
        _check(kernels.check_store_order, view, index, data)
    if (
        memory is not None
        and casting == "unsafe"
        and _shares_one_axis(source := plain(value), memory.root)
    ):
        _check(kernels.check_overlap, view, index, source)
        view[index] = source
    elif casting == "unsafe":
        view[index] = data
    else:
        np.copyto(view[index], data, casting)
    if memory is not None:
        note_store(memory, view, index, data, node)


def _store_objects(view: np.ndarray, index: Any, value: Any) -> None:
    from tapec_runtime.tape.object_arrays import boxed

    places = np.broadcast_to(0, view.shape)[index]
    if isinstance(places, np.ndarray) and isinstance(value, (list, tuple)):
        # NumPy opens a list only as deep as the places go. What lies deeper is stored whole.
        value = boxed(value, np.array(plain(value), object).shape[: places.ndim])
    elif isinstance(places, np.ndarray) and (isinstance(value, Value) or is_active(value)):
        value = boxed(value)
    view[index] = value


def _shares_one_axis(source: Any, root: np.ndarray) -> bool:
    return type(source) is np.ndarray and source.ndim == 1 and root_of(source) is root


def _check(check: Any, view: np.ndarray, index: Any, source: np.ndarray) -> None:
    try:
        check(view, index, source)
    except EscapeError as error:
        raise escaped(error) from None


def unusual_array(array: np.ndarray) -> Exception:
    error = NoRuleError(
        f"A {type(array).__name__} has arithmetic of its own, so it cannot meet an active value.",
        "Convert it to a plain array first, with np.asarray or its `filled` method.",
    )
    return escaped(error)
