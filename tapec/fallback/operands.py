"""Treats the user's array-like objects as NumPy would, but with their methods instrumented."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec_runtime.packages import library_of
from tapec_runtime.tape.access import ATOMS, exposed
from tapec_runtime.tape.flat import Flat
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.tensor import Standin

Resolve = Callable[[Any], Any]

#: Arguments of these classes need no conversion.
USUAL = ATOMS | {Standin, slice}
#: The class of NumPy's functions that defer to `__array_function__`.
DISPATCHER = type(np.sum)
_COPY_MODES = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}


def _own_method(instance: Any, name: str) -> FunctionType | None:
    method = getattr(type(instance), name, None)
    if not isinstance(method, FunctionType):
        return None
    is_substitute = type(instance).__module__.startswith("tapec_runtime.rules")
    return method if is_substitute or library_of(type(instance)) is None else None


def as_operand(argument: Any, resolve: Resolve) -> Any:
    """Return an argument as the number, array or list of them that NumPy would take it for."""
    cls = type(argument)
    if cls in USUAL:
        return argument
    if cls is np.ndarray or cls is memoryview:
        return np.asarray(argument)
    if cls is list or cls is tuple:
        is_usual = USUAL.issuperset(map(type, argument))
        return argument if is_usual else cls([as_operand(part, resolve) for part in argument])
    if has_labels(argument):
        return exposed(argument)
    if cls is Flat:
        return np.ravel(argument.base)
    if cls.__name__ == "_CopyMode":
        return _COPY_MODES[argument.name]
    for name in ("__array__", "__float__", "__complex__"):
        if method := _own_method(argument, name):
            return resolve(method)(argument)
    is_sequence = _own_method(argument, "__getitem__") and _own_method(argument, "__len__")
    if is_sequence or isinstance(argument, (list, tuple, collections.deque, collections.UserList)):
        return as_operand(
            resolve(tuple if isinstance(argument, tuple) else list)(argument), resolve
        )
    return argument


def overridden(function: Any, args: Sequence[Any], kwargs: dict[str, Any], resolve: Resolve) -> Any:
    """Return what an argument's `__array_ufunc__` or `__array_function__` gives, if any does."""
    ufunc = function if isinstance(function, np.ufunc) else getattr(function, "__self__", None)
    for argument in args:
        for each in argument if type(argument) in (list, tuple) else (argument,):
            result = NotImplemented
            if isinstance(ufunc, np.ufunc) and (method := _own_method(each, "__array_ufunc__")):
                name = "__call__" if ufunc is function else function.__name__
                result = resolve(method)(each, ufunc, name, *args, **kwargs)
            elif type(function) is DISPATCHER and (
                method := _own_method(each, "__array_function__")
            ):
                result = resolve(method)(each, function, (type(each),), args, kwargs)
            if result is not NotImplemented:
                return result
    return NotImplemented
