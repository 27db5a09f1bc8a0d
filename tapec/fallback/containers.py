"""The hooks for subscripts, attributes, iteration and `with`.

Each does what Python would, except that it follows plain arrays that hold active values, and that a
special method written in Python runs instrumented.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tapec.fallback import buffers, parsing, subclasses, tables
from tapec.fallback.calls import callee, routed, special
from tapec.fallback.operands import as_operand
from tapec.fallback.routes import (
    carries,
    is_float_array,
    opaque,
    require_none_hidden,
    settled,
    standin,
)
from tapec.fallback.session import note
from tapec.fallback.unwrapping import Appended
from tapec_runtime.dispatch import adopters
from tapec_runtime.packages import library_of
from tapec_runtime.registry import lookup, revision
from tapec_runtime.singular.events import Kind
from tapec_runtime.tape.access import ATOMS, exposed, peeked, pick, store
from tapec_runtime.tape.comparisons import notice, notice_caught, notice_event
from tapec_runtime.tape.flat import Flat
from tapec_runtime.tape.graph import Value, root_of, with_digits, wrap
from tapec_runtime.tape.labels import has_labels, is_labelled_class
from tapec_runtime.tape.memory import memory_of, owners, written
from tapec_runtime.tape.object_arrays import holds_active, is_object_array, unboxed
from tapec_runtime.tape.operations import as_array
from tapec_runtime.tape.shortcuts import OPERANDS, element, stored_element
from tapec_runtime.tape.tensor import Standin

_BUILTIN = ATOMS | {list, tuple, dict, set, frozenset, slice, collections.deque, ModuleType}
# Through these, an array's contents would leave unseen.
_RAW_MEMORY = frozenset({"data", "ctypes", "__array_interface__", "__array_struct__"})
_OF_THE_MEMORY = _RAW_MEMORY | {"flat"}
_OF_STANDINS = frozenset(name for name in dir(Standin) if name[0] != "_" or name[:2] == "__")


def in_python(instance: Any, name: str) -> Any:
    """Return a special method, bound and instrumented, if it is written in Python. Else None."""
    own = special(instance, name)
    return functools.partial(callee(own), instance) if type(own) is FunctionType else None


def is_open(instance: Any) -> bool:
    """Tell whether the Python methods of an object's class run instrumented wherever it goes."""
    return library_of(type(instance)) is None or subclasses.is_subclassed(instance)


def bound(array: Any, name: str) -> Any:
    """Return the route to a special method of an array of a subclass."""
    return callee(special(array, name).__get__(array))


# Subscripts.


def getitem(container: Any, index: Any) -> Any:
    cls = type(container)
    if cls is Standin:
        found = element(container, index)
        return settled(pick(container, index)) if found is None else found
    if cls is list or cls is tuple:
        return container[index]
    if cls is np.ndarray or cls is np.memmap:
        if not (written and memory_of(container)):
            return container[index]
        found = element(container, index)
        return settled(pick(wrap(Standin, container, None), index)) if found is None else found
    if with_digits and isinstance(container, dict) and parsing.spells_active(index):
        notice_event(Kind.ROUNDED, "a key")
    if cls in _BUILTIN or issubclass(cls, (Value, Flat)):
        return container[index]
    if written and has_labels(container):
        return exposed(container)[index]
    if cls is memoryview:
        return buffers.getitem(container, index)
    if issubclass(cls, np.ndarray):
        return bound(container, "__getitem__")(index)
    buffers.require_no_window(container)
    return (in_python(container, "__getitem__") or _subscript(exposed(container)))(index)


def _subscript(container: Any) -> Any:
    return lambda index: container[index]


def setitem(container: Any, index: Any, value: Any) -> None:
    cls = type(container)
    if cls is list:
        container[index] = iterable(value) if type(index) is slice else value
        if type(value) not in ATOMS:
            note(container)
    elif cls is dict:
        container[index] = value
        if type(value) not in ATOMS or type(index) not in ATOMS:
            note(container, index)
    elif (
        written
        and (cls is np.ndarray or cls is Standin)
        and stored_element(container, index, value)
    ):
        pass
    elif cls is Standin or cls is Flat or (issubclass(cls, Value) and has_labels(container)):
        container[index] = _stored(value)
    elif (view := tables.for_store(container, value)) is not None:
        view[index] = _stored(value)
    elif subclasses.is_subclassed(container):
        bound(container, "__setitem__")(index, value)
    elif is_float_array(container) or (
        issubclass(cls, np.ndarray) and container.dtype.kind != "O" and carries([container, value])
    ):
        store(container, index, _stored(value))
    elif cls is memoryview:
        buffers.setitem(container, index, _stored(value))
    else:
        note(container)
        buffers.require_no_window(container)
        own = in_python(container, "__setitem__")
        if is_object_array(container) and carries([value]):
            store(container, index, value)
        elif own is None and isinstance(container, (list, dict, collections.deque, np.ndarray)):
            container[index] = value
        else:
            (own or opaque(_assigning(container), takes_tensors=True))(index, value)


def _assigning(container: Any) -> Any:
    def setitem(index: Any, value: Any) -> None:
        container[index] = value

    return setitem


def _stored(value: Any) -> Any:
    value = subclasses.as_base(value)
    if with_digits and type(value) is not Standin:
        parsing.require_no_digits(value)
    if is_object_array(value):
        return unboxed(value) if holds_active(value) else value
    if type(value) in OPERANDS or not carries([value]):
        return value
    value = as_operand(value, callee)
    if isinstance(value, (list, tuple)):
        return as_array(value)
    if not isinstance(value, (Value, np.ndarray)):
        require_none_hidden(operator.setitem, [value])
    return value


def append(target: list[Any], item: Any) -> None:
    if type(item) not in ATOMS:
        note(target, Appended(len(target)))
    list.append(target, item)


# Attributes.


def attribute(instance: Any, name: str) -> Any:
    cls: Any = type(instance)
    if cls in _BUILTIN:
        return getattr(instance, name)
    if cls is Standin:
        if type(instance._primal) in (float, complex) or name not in _OF_STANDINS:
            getattr(instance._primal, name)  # It raises for what only NumPy's scalars have.
        is_raw = name in _RAW_MEMORY
        return getattr(instance._exposed(f"its .{name}") if is_raw else instance, name)
    if cls is np.ndarray:
        if name == "flat":
            return Flat(standin(instance)) if is_float_array(instance) else instance.flat
        return (
            attribute(standin(instance), name)
            if name in _RAW_MEMORY and is_float_array(instance)
            else getattr(instance, name)
        )
    if issubclass(cls, (Value, type)):
        return getattr(instance, name)
    if written and _may_view_memory(cls):
        if has_labels(instance) and (view := exposed(instance)) is not instance:
            return getattr(view, name)
        if buffers.is_ctypes(instance):
            buffers.require_no_window(instance)
    if name in _OF_THE_MEMORY:
        if name == "data" and _is_adoptable(instance):
            owners[id(root_of(instance.data))] = instance
        if issubclass(cls, np.ndarray) and special(instance, name) is getattr(np.ndarray, name):
            return attribute(np.ndarray.view(instance, np.ndarray), name)
    if cls is super:
        order = instance.__self_class__.__mro__
        later = order[order.index(instance.__thisclass__) + 1 :]
        found: Any = next((vars(base)[name] for base in later if name in vars(base)), None)
        is_property = type(found) is property and not isinstance(instance.__self__, type)
        return callee(found.fget)(instance.__self__) if is_property else getattr(instance, name)
    try:
        if type(cls.__getattribute__) is FunctionType:
            return callee(cls.__getattribute__)(instance, name)
        return own_attribute(instance, name, cls.__getattribute__)
    except AttributeError:
        missing = special(instance, "__getattr__")
        if missing is None:
            raise
    return callee(missing.__get__(instance, cls) if hasattr(missing, "__get__") else missing)(name)


@functools.lru_cache(maxsize=1024)
def _may_view_memory(cls: Any) -> bool:
    """Tell a class of pandas's or of ctypes's. A class is slow to say that it lacks a name."""
    return is_labelled_class(cls) or buffers.is_ctypes_class(cls)


def _is_adoptable(instance: Any) -> bool:
    lookup(type(instance))  # Its rules may not have been loaded yet.
    return type(instance) in adopters and is_float_array(getattr(instance, "data", None))


def method(instance: Any, name: str) -> Any:
    """Return what to call for `instance.name`."""
    if type(instance) is not ModuleType:
        found = callee(attribute(instance, name))
        return (
            tables.with_callbacks(callee, found)
            if name in tables.CALLING_BACK and tables.is_recorded(instance)
            else found
        )
    function = getattr(instance, name)
    known = routed.get(id(function))
    return known[1] if known and known[2] == revision[0] else callee(function)


def own_attribute(instance: Any, name: str, lookup: Any = object.__getattribute__) -> Any:
    """`lookup(instance, name)`, for the `__getattribute__` of a class that is written in C."""
    found = special(instance, name)
    if found is None or type(found) is FunctionType:
        return lookup(instance, name)
    if _is_property(found, "__get__") and found.fget is not None:
        return callee(found.fget)(instance)
    is_shadowed = name in getattr(instance, "__dict__", ()) and not special(found, "__set__")
    if special(found, "__get__") is functools.cached_property.__get__ and not is_shadowed:
        setitem(vars(instance), name, callee(found.func)(instance))
    elif not is_shadowed and (getter := in_python(found, "__get__")):
        return getter(instance, type(instance))
    return lookup(instance, name)


def _is_property(descriptor: Any, method: str) -> bool:
    """Tell whether this is a property whose class has not overridden the method."""
    return type(descriptor) is property or special(descriptor, method) is vars(property)[method]


def set_attribute(instance: Any, name: str, value: Any) -> None:
    if name == "data" and _is_adoptable(instance) and carries([value]):
        adopters[type(instance)](instance, False)
    if (type(instance) is Standin or is_float_array(instance)) and name in ("real", "imag", "flat"):
        setitem(attribute(instance, name), ..., value)
    elif type(instance) is Standin and name == "shape":
        reshaped: Any = np.reshape(instance, value)
        instance._primal.view().shape = value  # Raises if that takes a copy.
        instance._primal, instance._node = reshaped._primal, reshaped._node
    elif has_labels(instance) and (view := tables.for_store(instance, value)) is not None:
        setattr(view, name, value)
    elif type(type(instance).__setattr__) is FunctionType:
        note(instance)
        callee(type(instance).__setattr__)(instance, name, value)
    else:
        assign(instance, name, value, setattr)


def assign(instance: Any, name: str, value: Any, setter: Any = object.__setattr__) -> None:
    """`setter(instance, name, value)`, where that runs no `__setattr__` in Python."""
    found = special(instance, name)
    if found is not None and _is_property(found, "__set__") and found.fset is not None:
        callee(found.fset)(instance, value)
    elif found is not None and (own := in_python(found, "__set__")):
        own(instance, value)
    else:
        if written and buffers.is_ctypes(instance):
            buffers.require_no_window(instance)
        setter(instance, name, value)
        if type(value) not in ATOMS:
            space = None if isinstance(instance, type) else getattr(instance, "__dict__", None)
            note(space, name) if type(space) is dict and name in space else note(instance)


class Storing:
    """Stands for the container or object that a statement assigns into."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        _set_target(self, target)

    def __setitem__(self, index: Any, value: Any) -> None:
        setitem(target_of(self), index, value)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(target_of(self), name, value)


target_of, _set_target = vars(Storing)["target"].__get__, vars(Storing)["target"].__set__


# Iteration.


class _Rows:
    """A plain array as an iterable. A later row may be given an active value in the meantime."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, position: int) -> Any:
        return getitem(self._array, position)

    def __iter__(self) -> Iterator[Any]:
        array = self._array
        return (getitem(array, position) for position in range(len(array)))


def iterable(source: Any, shape: Any = None) -> Any:
    """Return what to iterate over for `source`. Each element is then unpacked to `shape`."""
    cls = type(source)
    if cls not in _BUILTIN:
        if is_float_array(subclasses.as_base(source)) and not in_python(source, "__iter__"):
            source = _Rows(source) if source.ndim else source
        elif cls is memoryview or (buffers.is_ctypes(source) and hasattr(cls, "__len__")):
            source = buffers.elements(source)
        elif is_open(source):
            source = _own_iterator(source)
        else:
            buffers.require_no_window(source)
            source = exposed(source)
            if with_digits and parsing.is_holder(source) and hasattr(cls, "__next__"):
                source = _parsed_rows(source)
    return source if shape is None else (unpacked(element, shape) for element in source)


def _parsed_rows(reader: Any) -> Iterator[Any]:
    return (parsing.checked(next, [reader], row) for row in reader)


def _own_iterator(source: Any) -> Any:
    start = in_python(source, "__iter__")
    if start is None:
        at = None if hasattr(type(source), "__iter__") else in_python(source, "__getitem__")
        return source if at is None else _counting(at)
    iterator = start()
    if special(iterator, "__next__") is None:
        raise TypeError(f"iter() returned non-iterator of type {type(iterator).__name__!r}")
    advance = in_python(iterator, "__next__")
    return iterator if advance is None else iter(advance, object())


def _counting(at: Any) -> Iterator[Any]:
    position = 0
    while True:
        try:
            yield at(position)
        except IndexError:
            return
        position += 1


def unpacked(source: Any, shape: tuple[Any, ...]) -> Any:
    """Return what to unpack for `source`, given the `shape` of the assignment's target."""
    source = source if type(source) is tuple else iterable(source)
    if not any(type(part) is tuple for part in shape):
        return source
    if "*" in shape:
        source = list(source)
        star = shape.index("*")
        shape = (*shape[:star], *[None] * (len(source) - len(shape) + 1), *shape[star + 1 :])
    return (
        unpacked(element, shape[at]) if at < len(shape) and shape[at] is not None else element
        for at, element in enumerate(source)
    )


# Context managers.


class _Managed:
    def __init__(self, original: Any, shape: Any) -> None:
        self._original, self._shape = original, shape

    def __enter__(self) -> Any:
        entered = callee(self._original.__enter__)()
        return entered if self._shape is None else unpacked(entered, self._shape)

    def __exit__(self, *exception: Any) -> Any:
        if is_caught := callee(self._original.__exit__)(*exception):
            notice_caught(exception[1])
        return is_caught


def manager(original: Any, shape: Any) -> Any:
    """Return what to enter for `with original as target`, given the `shape` of the target."""
    is_manager = special(original, "__enter__") and special(original, "__exit__")
    is_followed = library_of(type(original)) is None or type(original) is contextlib.suppress
    if is_manager and (shape is not None or is_followed):
        return _Managed(original, shape)
    return original


def contains(element: Any, container: Any) -> bool:
    if isinstance(container, (set, frozenset)) and peeked(element) in container:
        notice(lookup(operator.contains), True, (container, element))  # type: ignore[arg-type]
        return True
    own = in_python(container, "__contains__") if library_of(type(container)) is None else None
    return bool(own(element)) if own else element in container
