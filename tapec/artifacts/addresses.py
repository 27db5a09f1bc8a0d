"""Names a library's object by its module and its path there, for another process to find."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

#: A module's name, and then the attributes to read.
Address = tuple[str, ...]

# Where to look for what does not say where it is, such as a ufunc or the class of None.
_HOMES = ("numpy", "scipy.special", "builtins", "types", "sys")
_METHODS = (types.MethodType, types.BuiltinMethodType)


def resolved(*address: str) -> Any:
    return functools.reduce(getattr, address[1:], importlib.import_module(address[0]))


def address_of(thing: Any) -> Address | None:
    """Return where an object is. Reading its attributes must run none of the user's code."""
    if type(thing) is dict and _is_namespace(thing):
        return thing["__name__"], "__dict__"
    if isinstance(thing, types.ModuleType):
        return (thing.__name__,) if sys.modules.get(thing.__name__) is thing else None
    home, path = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if isinstance(home, str) and isinstance(path, str):
        found: Any = sys.modules.get(home)
        for name in path.split("."):
            # Reading `__dict__` sets off no lazy import and no deprecation warning.
            found = getattr(found, "__dict__", {}).get(name)
        if found is thing:
            return home, *path.split(".")
    owner = thing.__self__ if isinstance(thing, _METHODS) else getattr(thing, "__objclass__", None)
    for module in _modules_near(thing, owner):
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is thing:
                return module, name
    name = getattr(thing, "__name__", "")
    if owner is not None and getattr(owner, name, None) == thing and (at := address_of(owner)):
        return *at, name
    return None


def _is_namespace(names: dict[Any, Any]) -> bool:
    name = names.get("__name__")
    return type(name) is str and getattr(sys.modules.get(name), "__dict__", None) is names


def _modules_near(thing: Any, owner: Any) -> Iterator[str]:
    for each in thing, type(thing), type(owner):
        parts = str(getattr(each, "__module__", None)).split(".")
        if parts != ["builtins"]:
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    yield from _HOMES


@functools.cache
def singletons_of(kind: type) -> dict[int, Address]:
    """Return the addresses of the instances that a class's own module holds, by their `id`s."""
    names = vars(sys.modules[kind.__module__])
    return {id(x): (kind.__module__, name) for name, x in names.items() if type(x) is kind}
