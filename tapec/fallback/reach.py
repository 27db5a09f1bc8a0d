"""Whose code a function is, and which active values it could get at if it were called."""

from __future__ import annotations

import functools
import gc
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tapec.fallback.instrument import nested_codes
from tapec_runtime.tape.access import ATOMS, is_active
from tapec_runtime.tape.graph import Node, Trace, Value
from tapec_runtime.tape.variables import Variable

OWN_PACKAGES = frozenset({"tapec", "tapec_runtime"})
# Instrumenting changes no behaviour, so a package that is missing here only runs more slowly.
_LIBRARIES = OWN_PACKAGES | {
    *("numpy", "scipy", "pandas", "matplotlib", "sklearn", "statsmodels", "sympy", "dask"),
    *("numba", "jax", "torch", "tensorflow", "tqdm", "pytest", "_pytest", "IPython"),
}
_LEAVES = ATOMS - {type} | {CodeType, FrameType, Trace, Node, np.ufunc}


def package_of(thing: Any) -> str | None:
    """Return the library that a function, class or module belongs to. None: it is the user's."""
    if isinstance(thing, FunctionType):
        module = thing.__globals__.get("__name__")
    else:
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return library_named(module) if isinstance(module, str) else None


@functools.lru_cache(maxsize=4096)
def library_named(module: str | None) -> str | None:
    """Return the library that has a module of this name, or None if the module is the user's."""
    name = (module or "").partition(".")[0]
    if name in _LIBRARIES:
        return name
    if name.startswith("namedtuple_"):
        return "collections"
    # The user may have a module of their own called `signal` or `statistics`.
    file = getattr(sys.modules.get(name), "__file__", None)
    is_standard = not file or file.startswith(sysconfig.get_path("stdlib")) or "lib-dynload" in file
    return name if name in sys.stdlib_module_names and is_standard else None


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
            if package_of(thing) is None:
                pending += [*vars(thing).values(), *thing.__bases__]
        elif not issubclass(cls, ModuleType):
            parts = gc.get_referents(thing)
            if not _LEAVES.issuperset(map(type, parts)):
                pending += parts


def used_by(function: FunctionType) -> list[Any]:
    """Return what a function can get at other than through its arguments."""
    package = package_of(function)
    if package in OWN_PACKAGES:
        return [getattr(function, "__wrapped__", None)]
    used = [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]
    if package is None:
        names, spaces, seen = _names(function.__code__), [function.__globals__], set()
        while spaces:
            space = spaces.pop()
            for value in [space[name] for name in names if name in space]:
                if not isinstance(value, ModuleType):
                    used.append(value)
                elif value not in seen and package_of(value) is None:
                    seen.add(value)
                    spaces.append(vars(value))
    return used


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for inner in nested_codes(code) for name in inner.co_names)
