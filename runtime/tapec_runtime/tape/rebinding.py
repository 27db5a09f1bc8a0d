"""Runs a function that is not instrumented so that tensors still intercept every call it makes.

`np.asarray(t)`, `math.sin(t)` and `np.stack([[t]])` never reach a tensor's own methods. A rebound
function has the original's code, but looks its globals up through a translation that routes such
calls to the tape. The modules themselves are not changed.
"""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tapec_runtime.dispatch import first_traced
from tapec_runtime.registry import lookup, revision

Translate = Callable[[Any], Any]


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any], translate: Translate) -> None:
        super().__init__(__name__=original.get("__name__"), __builtins__=builtins)
        self._original, self._translate = original, translate

    def __missing__(self, name: str) -> Any:
        return self._translate(self._original[name])


class TranslatedModule:
    """A module whose attributes are translated as they are read."""

    def __init__(self, module: ModuleType, translate: Translate) -> None:
        self.__module, self.__translate = module, translate

    def __getattr__(self, name: str) -> Any:
        return self.__translate(getattr(self.__module, name))


class Routed:
    """Stands for `function` in every way but one: calling it calls `route`."""

    def __init__(self, function: Any, route: Callable[..., Any], translate: Translate) -> None:
        self.__wrapped__, self.__route, self.__translate = function, route, translate

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__route(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self.__translate(getattr(self.__wrapped__, name))

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def is_rebound(function: FunctionType) -> bool:
    return type(function.__globals__) is _Globals


def rebind(function: FunctionType, translate: Translate, **replaced: Any) -> FunctionType:
    """Return the function as it would be if each global were `translate(value)`, or `replaced`."""

    def translated(cell: CellType) -> CellType:
        with contextlib.suppress(ValueError):  # The variable is unbound.
            if isinstance(value := cell.cell_contents, ModuleType) or lookup(value):
                return CellType(translate(value))
        return cell

    closure = function.__closure__ and tuple(map(translated, function.__closure__))
    namespace = _Globals(function.__globals__, translate)
    namespace.update(replaced)
    twin = FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


_translated: dict[int, tuple[Any, int, Any]] = {}


def rebound(value: Any) -> Any:
    """Translate a rule's function, or a global that it reads, for a run on tensors."""
    if not callable(value) and not isinstance(value, ModuleType):
        return value
    known = _translated.get(id(value))
    if known is not None and known[1] == revision[0]:
        return known[2]
    if isinstance(value, ModuleType):
        twin: Any = TranslatedModule(value, rebound)
    elif isinstance(value, (type, np.ufunc)):
        return value
    elif lookup(value) is not None:
        twin = Routed(value, _deferring(value), rebound)
    elif isinstance(value, FunctionType) and _is_part_of_a_rule(value):
        twin = rebind(value, rebound)
    else:
        return value
    # A bound method is a new object at every read, so remembering one would only leak it.
    if isinstance(getattr(value, "__self__", None), (ModuleType, type(None))):
        _translated[id(value)] = value, revision[0], twin
    return twin


def _is_part_of_a_rule(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    return module.partition(".")[0] not in ("numpy", "scipy") and not module.startswith(__package__)


def _deferring(function: Any) -> Callable[..., Any]:
    def route(*args: Any, **kwargs: Any) -> Any:
        traced = first_traced((*args, *kwargs.values()) if kwargs else args)
        if traced is None:
            return function(*args, **kwargs)
        return traced.__array_function__(function, (type(traced),), args, kwargs)

    return route
