"""Reachability: finds the active values that a function could get at if it were called."""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.introspection import nested_codes
from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import ATOMS, is_active
from tapec_runtime.tape.graph import Node, Trace, Value
from tapec_runtime.tape.variables import Variable

_LEAVES = ATOMS - {type} | {CodeType, FrameType, Trace, Node, np.ufunc}


def active_within(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield the active tensors, variables and arrays that can be reached from `roots`.

    The search follows containers, attributes, closures and the globals that the user's code names.
    """
    pending, seen = list(roots), {}
    while pending:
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
        elif cls is FunctionType:
            pending += used_by(thing)
        elif issubclass(cls, type):
            if library_of(thing) is None:
                pending += [*vars(thing).values(), *thing.__bases__]
        elif not issubclass(cls, ModuleType):
            parts = gc.get_referents(thing)
            if not _LEAVES.issuperset(map(type, parts)):
                pending += parts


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


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for inner in nested_codes(code) for name in inner.co_names)
