"""The globals of generated code: modules under their usual names, and objects bound by name.

A library's function is spelled through its module, as in `np.linalg.solve`. Anything else that
has no literal is bound under a name that is free.
"""

from __future__ import annotations

import builtins
import collections
import operator
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tapec.backends.python.hints import identifier
from tapec.ir.nodes import Function
from tapec_runtime import kernels, packages

# Where to look for what does not name a public module as its own, such as a ufunc.
_HOMES = ("builtins", "numpy", "math", "operator", "scipy.special", "tapec_runtime.kernels")
# What the back end itself may write, whichever functions the IR calls.
_ALWAYS = {"np": "numpy", "kernels": "tapec_runtime.kernels"}
_SYNTAX = ("_", "slice", "range", "complex", "getattr", "setattr")


class Namespace:
    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        """Start a namespace. `aliases` gives the names of modules that have no usual one."""
        #: The modules in use, by the names that the code calls them.
        self.modules: dict[str, str] = {}
        self.objects: dict[str, Any] = {}
        #: Every global name that the code may read, which no local may hide.
        self.reserved: set[str] = {*_ALWAYS, *_SYNTAX}
        self._avoid = set(vars(builtins))
        self._aliases = {module: alias for alias, module in _ALWAYS.items()} | dict(aliases or {})
        self._spellings: dict[object, tuple[Any, str]] = {}
        self._suffixes: collections.Counter[str] = collections.Counter()

    def avoid(self, names: Iterable[str]) -> None:
        """Give none of these names, which locals have, to a module or an object from now on."""
        self._avoid.update(names)

    def reserve(self, value: Any) -> None:
        """Note that the code may mention an object. If it is a builtin, its name stays free."""
        for item in value if type(value) is tuple else ():
            self.reserve(item)
        module, path = locate(abs if value is operator.abs else value) or ("", "")
        if module == "builtins":
            self.reserved.add(path.partition(".")[0])

    def define(self, function: Function) -> str:
        """Return the name of the `def` that holds an IR function."""
        if id(function) not in self._spellings:
            self._spellings[id(function)] = function, self.fresh(function.name or "function")
        return self._spellings[id(function)][1]

    def spell(self, value: Any, hint: str = "") -> str:
        """Return the dotted name by which generated code reaches an object."""
        # A method is a new object each time that it is looked up.
        is_method = isinstance(value, types.MethodType)
        key = (id(value.__self__), id(value.__func__)) if is_method else id(value)
        if key not in self._spellings:
            if found := self.locate(value):
                name = self._through_module(*found)
            elif is_method and _is_class_method(value):
                name = f"{self.spell(value.__self__)}.{value.__name__}"
            else:
                name = self.fresh(hint or _name_for(value))
                self.objects[name] = value
            self._spellings[key] = value, name
        return self._spellings[key][1]

    def locate(self, value: Any) -> tuple[str, str] | None:
        """Return the module through which the code reaches an object, and its path there."""
        return locate(value)

    def module(self, module: str) -> str:
        if module not in self._aliases:
            self._aliases[module] = self.fresh(module.rpartition(".")[2])
        self.modules[self._aliases[module]] = module
        return self._aliases[module]

    def _through_module(self, module: str, path: str) -> str:
        if module == "builtins":
            return path
        if module.partition(".")[0] == "numpy":
            return f"{self.module('numpy')}{module.removeprefix('numpy')}.{path}"
        return f"{self.module(module)}.{path}"

    def fresh(self, hint: str) -> str:
        """Return a new global name."""
        name = base = identifier(hint) or "constant"
        while name in self.reserved or name in self._avoid or name.startswith("__"):
            self._suffixes[base] += 1
            name = f"{base.lstrip('_') or 'constant'}_{self._suffixes[base]}"
        self.reserved.add(name)
        return name


def locate(value: Any) -> tuple[str, str] | None:
    """Return the public module of a library that holds an object, and its path there."""
    if not callable(value):
        return None
    if value is kernels.array:  # They differ only for tensors, which generated code never sees.
        return "numpy", "array"
    if value is np.abs:
        return "numpy", "abs"
    owner = getattr(value, "__self__", None)
    if isinstance(owner, np.ufunc):
        found = locate(owner)
        return found and (found[0], f"{found[1]}.{value.__name__}")
    path = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(path, str):
        return None
    for module in _modules_to_try(value):
        for attempt in (path, path.rpartition(".")[2]):
            holder: Any = sys.modules.get(module)
            for name in attempt.split("."):
                # Reading `__dict__` sets off no lazy import and no deprecation warning.
                holder = getattr(holder, "__dict__", {}).get(name)
            if holder is value:
                return module, attempt
    return None


def _modules_to_try(value: Any) -> Iterator[str]:
    parts = str(getattr(value, "__module__", None)).split(".")
    if parts[0] in packages.NUMERICAL | packages.ELEMENTARY or packages.is_standard(parts[0]):
        parts[0] = parts[0].lstrip("_")  # `_operator` is the inside of `operator`.
        for length in range(1, len(parts) + 1):
            if not parts[length - 1].startswith("_"):
                yield ".".join(parts[:length])
    yield from _HOMES


def _is_class_method(method: types.MethodType) -> bool:
    owner = method.__self__
    return isinstance(owner, type) and getattr(owner, method.__name__, None) == method


def _name_for(value: Any) -> str:
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        return "function" if name == "<lambda>" else name.rpartition(".")[2]
    if isinstance(value, np.ndarray):
        return "ARRAY"
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(value).__name__.strip("_"))
    return words.lower() if callable(value) else words.upper()
