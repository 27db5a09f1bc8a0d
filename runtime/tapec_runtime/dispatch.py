"""Lets a recorded value intercept a function that is not NumPy's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

#: The binary operators, as their special methods name them.
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
BITWISE = ("and", "or", "xor", "lshift", "rshift")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

#: For a library's class that keeps its numbers in an array `data`: `adopt(instance, shares_data)`
#: turns the instance into a substitute, in place, before active values are stored to it.
adopters: dict[type, Callable[[Any, bool], Any]] = {}


class Traced:
    """The base of values whose operations are recorded."""

    __slots__ = ()

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        raise NotImplementedError


class Transient:
    """The base of objects that stand for a library's only while their values are recorded."""

    def _left_behind(self) -> Any:
        """Return what takes its place in the user's objects afterwards."""
        return self


class Sealed:
    """Holds an object that has no derivative and never changes. It is a leaf of any nest."""

    __slots__ = ("contents",)

    def __init__(self, contents: Any) -> None:
        self.contents = contents


def primitive(function: F) -> F:
    """Make `function` defer to a traced argument, as NumPy's functions do."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for arg in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(arg, Traced):
                return arg.__array_function__(dispatch, (type(arg),), args, kwargs)
        return function(*args, **kwargs)

    return cast(F, dispatch)


def first_traced(arguments: Iterable[Any]) -> Traced | None:
    """Return a traced value among the arguments, or in their lists and tuples."""
    for argument in arguments:
        if isinstance(argument, Traced):
            return argument
        if isinstance(argument, (list, tuple)) and (found := first_traced(argument)) is not None:
            return found
    return None
