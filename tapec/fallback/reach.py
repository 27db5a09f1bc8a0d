"""Reachability: finds the active values that a function could get at if it were called."""

from __future__ import annotations

import ctypes
import functools
import gc
import math
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.introspection import is_immutable, nested_codes
from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import ATOMS, is_active
from tapec_runtime.tape.graph import Node, Trace, Value
from tapec_runtime.tape.labels import arrays_in, has_labels
from tapec_runtime.tape.memory import written
from tapec_runtime.tape.variables import Variable

_LEAVES = ATOMS - {type} | {CodeType, FrameType, Trace, Node, np.ufunc}
_WORD, _HEADER = np.dtype(np.uintp), object.__basicsize__


def active_within(
    roots: Iterable[Any], code: bool = False, most: float = math.inf
) -> Iterator[Any]:
    """Yield the active tensors, variables and arrays that can be reached from `roots`.

    The search follows containers, attributes, closures and the globals that the user's code names.
    With `code`, it yields the user's functions and classes too, and does not search them.
    It gives up after `most` objects.
    """
    pending, seen = list(roots), dict[int, Any]()
    while pending and len(seen) < most:
        thing = pending.pop()
        cls = type(thing)
        if cls in _LEAVES or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if issubclass(cls, (Value, np.ndarray)):
            if issubclass(cls, Variable) or is_active(thing):
                yield thing
            elif cls is np.ndarray and thing.dtype == object:
                pending += thing.ravel().tolist()
        elif code and issubclass(cls, (FunctionType, type)) and library_of(thing) is None:
            yield thing
        elif cls is FunctionType:
            pending += used_by(thing)
        elif issubclass(cls, type):
            if library_of(thing) is None:
                pending += [*vars(thing).values(), *thing.__bases__]
        elif _is_of_pandas(cls):  # type: ignore[arg-type]
            pending += arrays_in(thing) if has_labels(thing) else ()
        elif not (issubclass(cls, ModuleType) or _holds_only_numbers(cls)):  # type: ignore[arg-type]
            if written and _is_extension(cls):  # type: ignore[arg-type]
                yield from _pointed_at_by(thing)
            parts = gc.get_referents(thing)
            if not _LEAVES.issuperset(map(type, parts)):
                pending += parts


@functools.lru_cache(maxsize=1024)
def _is_of_pandas(cls: Any) -> bool:
    """Tell a table, whose values are all in its arrays, or an index of dates or whole numbers."""
    names = "Series", "DataFrame", "DatetimeIndex", "RangeIndex", "PeriodIndex", "TimedeltaIndex"
    return cls.__name__ in names and library_of(cls) == "pandas"


@functools.lru_cache(maxsize=1024)
def _holds_only_numbers(cls: type) -> bool:
    """Tell a sparse matrix that keeps its numbers in lists or a dict, which are long to search."""
    return cls.__name__[:4] in ("lil_", "dok_") and library_of(cls) == "scipy"


@functools.lru_cache(maxsize=1024)
def _is_extension(cls: type) -> bool:
    """Tell whether a class has fields of its own in C, and is from no library that tapec knows."""
    return any(
        base.__basicsize__ > _HEADER and library_of(base) is None and not _is_in_python(base)
        for base in cls.__mro__
    )


def _is_in_python(cls: type) -> bool:
    """Tell whether a class adds only slots, a `__dict__` and weak references to its base."""
    slots = sum(type(each) is MemberDescriptorType for each in vars(cls).values())
    added = cls.__basicsize__ - (cls.__base__ or object).__basicsize__
    return not is_immutable(cls) and added <= _WORD.itemsize * (slots + 2)


def _pointed_at_by(instance: Any) -> Iterator[np.ndarray]:
    """Yield the active arrays whose addresses are among an object's fields.

    The collector does not see these, as for a typed memoryview of Cython's.
    """
    size = type(instance).__basicsize__
    words = np.frombuffer(ctypes.string_at(id(instance), size - size % _WORD.itemsize), _WORD)
    for memory in list(written.values()):
        is_inside = (words >= memory.start) & (words < memory.start + memory.size * memory.unit)
        if (is_inside | (words == id(memory.root))).any() and is_active(memory.root):
            yield memory.root


def used_by(function: FunctionType) -> list[Any]:
    """Return what a function can get at other than through its arguments."""
    package = library_of(function)
    if package in packages.OWN:
        return [getattr(function, "__wrapped__", None)]
    used = [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]
    if package is None:
        names, spaces, seen = _names(function.__code__), [function.__globals__], set()
        while spaces:
            space = spaces.pop()
            for value in [space[name] for name in names if name in space]:
                if not isinstance(value, ModuleType):
                    used.append(value)
                elif value not in seen and library_of(value) is None:
                    seen.add(value)
                    spaces.append(vars(value))
    return used


@functools.lru_cache(maxsize=8192)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for inner in nested_codes(code) for name in inner.co_names)
