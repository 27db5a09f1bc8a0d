"""Tells whose code a function is, and holds all that is assumed of other people's packages.

A package that is in none of these sets, and is no part of Python, counts as the user's own.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

OWN = frozenset({"tapec", "tapec_runtime"})
#: Their registered functions have no effects, and pay no heed to labels.
NUMERICAL = frozenset({"numpy", "scipy", "math", "cmath", "builtins", "_operator"})
#: Besides, their results are new or made of their arguments, and cost little to compute again.
ELEMENTARY = frozenset({"numpy", "_operator", "tapec_runtime"})
#: Their functions change an argument only if their names or their options say so.
FUNCTIONAL = frozenset({"numpy", "scipy", "pandas", "math", "cmath", "statistics", "time"})
#: The compiler takes these as they are, like the standard library, and guards nothing inside them.
STABLE = OWN | {"numpy", "scipy", "pandas", "matplotlib"}
#: Their work is done in C, which would take a tensor for an object and go wrong some time later.
WITHOUT_TENSORS = frozenset(
    {"pandas", "matplotlib", "json", "pickle", "numba", "jax", "torch", "tensorflow"}
)
#: The tape does not follow a call into these.
UNINSTRUMENTED = WITHOUT_TENSORS | {
    *("dask", "concurrent", "multiprocessing", "threading", "asyncio", "unittest", "tqdm")
}
#: They change nothing outside the process, or their output can be held back.
CONTAINED = OWN | {
    *("numpy", "scipy", "pandas", "pytest"),
    *("builtins", "abc", "bisect", "cmath", "collections", "contextlib", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "heapq", "itertools", "logging"),
    *("math", "numbers", "operator", "pprint", "random", "re", "statistics", "string", "sys"),
    *("annotationlib", "colorsys", "reprlib", "textwrap", "time", "types", "typing", "warnings"),
}
#: A snapshot saves none of their state, nor the standard library's.
UNSAVED = OWN | {"numpy", "scipy", "pandas", "matplotlib", "pytest", "_pytest"}
#: A line of theirs is never the one that a user has to change.
BLAMELESS = OWN | {"numpy", "scipy", "contextlib", "functools"}
# Instrumenting changes no behaviour, so a package that is missing here only runs more slowly.
_KNOWN = (STABLE | UNINSTRUMENTED | {"pytest", "_pytest", "IPython"}) - sys.stdlib_module_names

F = TypeVar("F")
_like_users: set[int] = set()


def package_named(module: object) -> str:
    """Return the top-level package of the module with this name."""
    return str(module).partition(".")[0]


def package_of(thing: Any) -> str:
    """Return the top-level package that defines a module, class or function."""
    return package_named(_module_of(thing))


def _module_of(thing: Any) -> str:
    if type(thing) is FunctionType:
        return str(thing.__globals__.get("__name__"))
    if isinstance(thing, ModuleType):
        return str(thing.__name__)
    if module := getattr(thing, "__module__", None):
        return str(module)
    owner = getattr(thing, "__objclass__", None) or getattr(thing, "__self__", None)
    return type(thing if owner is None else owner).__module__


def is_standard(package: str) -> bool:
    """Tell whether a package is Python's. The user may have a `signal` or `statistics` too."""
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))


def is_own(thing: Any) -> bool:
    return package_of(thing) in OWN


def is_stable(thing: Any) -> bool:
    """Tell whether the compiler takes a module, class or function as it is."""
    package = package_of(thing)
    return (package in STABLE and id(thing) not in _like_users) or is_standard(package)


def like_users(function: F) -> F:
    """Have the compiler read one of tapec's own functions as it reads the user's."""
    _like_users.add(id(function))
    return function


def is_numerical(function: Any) -> bool:
    """Tell whether a function with a rule is NumPy's, SciPy's or Python's, and not the user's."""
    return package_named(getattr(function, "__module__", None) or "numpy") in NUMERICAL


def is_elementary(function: Any) -> bool:
    package = package_named(getattr(function, "__module__", ""))
    return isinstance(function, np.ufunc) or package in ELEMENTARY


def library_of(thing: Any) -> str | None:
    """Return the library that a module, class or function belongs to. None: it is the user's."""
    return library_named(_module_of(thing))


@functools.lru_cache(maxsize=4096)
def library_named(module: str | None) -> str | None:
    """Return the library that has a module of this name, or None if the module is the user's."""
    package = package_named(module)
    if package.startswith("namedtuple_"):
        return "collections"
    return package if package in _KNOWN or is_standard(package) else None
