"""Nests: lists, tuples, dicts, namedtuples and dataclasses, one in another, with any leaves."""

from __future__ import annotations

import collections
import copy
import dataclasses
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tapec_runtime.dispatch import Traced, Transient
from tapec_runtime.errors import NestError

# The tuples that tapec itself may put around a nest, as for a call's arguments.
_OWN_LEVELS = 8
_USUAL_LEAVES = frozenset({np.ndarray, np.float64, float, int, type(None)})


def children(node: Any) -> dict[Any, Any] | None:
    """Return the parts of a container by position, key or field name, or None for a leaf."""
    if type(node) in _USUAL_LEAVES or isinstance(node, Traced):
        return None
    if isinstance(node, (list, tuple)):
        return dict(enumerate(node))
    if isinstance(node, dict) and not issubclass(type(node), Transient):
        return dict(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def is_plain_tuple(node: Any) -> bool:
    """Tell a tuple or namedtuple, which its items make, from such as `sys.float_info`."""
    return type(node) is tuple or (isinstance(node, tuple) and hasattr(node, "_make"))


def build(kind: type, keys: Iterable[Any], parts: Iterable[Any]) -> Any:
    """Make a container of class `kind`. A dataclass's own validation does not run."""
    if kind is list or kind is tuple:
        return kind(parts)
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(parts)
    pairs = zip(keys, parts, strict=True)
    if issubclass(kind, collections.defaultdict):
        return kind(None, pairs)
    if issubclass(kind, dict):
        return kind(dict(pairs))
    node: Any = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, part in pairs:
        object.__setattr__(node, name, part)
    return node


def deepest() -> int:
    """Return the most levels that a nest may have. A walk takes two of Python's frames for each."""
    return sys.getrecursionlimit() * 2 // 5


def leaves(nest: Any) -> Iterator[Any]:
    """Yield the leaves of a nest, depth first. Raises if it is too deep, or holds itself."""
    path: list[tuple[Any, Iterator[Any]]] = []
    remaining: Iterator[Any] = iter((nest,))
    while True:
        for node in remaining:
            if (parts := children(node)) is None:
                yield node
                continue
            path.append((node, remaining))
            if len(path) - _OWN_LEVELS > deepest():
                raise _too_deep([each for each, _ in path])
            remaining = iter(parts.values())
            break
        else:
            if not path:
                return
            _, remaining = path.pop()


def check_depth(nest: Any) -> None:
    """Raise unless a recursive walk of a nest can reach all its leaves."""
    collections.deque(leaves(nest), maxlen=0)


def reachable(nest: Any) -> Iterator[Any]:
    """Yield the leaves in no set order, entering each container once. Any nest will do."""
    pending, entered = [nest], {}
    while pending:
        if id(node := pending.pop()) in entered:
            continue
        if (parts := children(node)) is None:
            yield node
        else:
            entered[id(node)] = node
            pending += parts.values()


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest of the same containers with `function` applied to each leaf."""
    return _mapped(function, nest, [])


def _mapped(function: Callable[[Any], Any], node: Any, path: list[Any]) -> Any:
    parts = children(node)
    if parts is None:
        return function(node)
    path.append(node)
    if len(path) - _OWN_LEVELS > deepest():
        raise _too_deep(path)
    mapped = [_mapped(function, part, path) for part in parts.values()]
    path.pop()
    return build(type(node), parts, mapped)


def map_copying(
    function: Callable[[Any], Any], nest: Any, on_copy: Callable[[Any, Any], None] | None = None
) -> Any:
    """Like `map_leaves`, but a container is copied if a leaf of it changes, and else is shared.

    `on_copy` is told of each mutable container that is copied, and of its copy.
    """
    parts = children(nest)
    if parts is None:
        return function(nest)
    mapped = [map_copying(function, part, on_copy) for part in parts.values()]
    if all(map(operator.is_, mapped, parts.values())):
        return nest
    if isinstance(nest, tuple):
        return build(type(nest), parts, mapped)
    twin = copy.copy(nest)
    assign: Any = operator.setitem if isinstance(nest, list | dict) else object.__setattr__
    for key, part in zip(parts, mapped, strict=True):
        assign(twin, key, part)
    if on_copy:
        on_copy(nest, twin)
    return twin


def unflatten(nest: Any, new_leaves: Iterable[Any]) -> Any:
    """Return a nest of the same containers that holds `new_leaves`, in the order of `leaves`."""
    remaining = iter(new_leaves)
    return _mapped(lambda _: next(remaining), nest, [])


def refill(nest: Any, new_leaves: Iterator[Any]) -> Any:
    """Like `unflatten`, but a dataclass is changed in place, and so keeps its other attributes."""
    parts = children(nest)
    if parts is None:
        return next(new_leaves)
    filled = [refill(part, new_leaves) for part in parts.values()]
    if isinstance(nest, list | tuple | dict):
        return build(type(nest), parts, filled)
    for name, part in zip(parts, filled, strict=True):
        object.__setattr__(nest, name, part)
    return nest


def subscript(node: Any, key: Any) -> str:
    """Return the Python that reads one of a container's `children`, such as `[0]` or `.w`."""
    if hasattr(node, "_fields"):
        return f".{node._fields[key] if type(key) is int else key}"
    return f"[{key!r}]" if isinstance(node, list | tuple | dict) else f".{key}"


def with_paths(nest: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf, after the subscripts that lead to it."""
    parts = children(nest)
    if parts is None:
        yield path, nest
    for key, part in (parts or {}).items():
        yield from with_paths(part, path + subscript(nest, key))


def list_leaves(argument: Any) -> list[Any]:
    """Return what is in lists and tuples, which are all that NumPy looks into."""
    if isinstance(argument, (list, tuple)):
        return [leaf for part in argument for leaf in list_leaves(part)]
    return [argument]


def map_lists(function: Callable[[Any], Any], argument: Any) -> Any:
    """Like `map_leaves`, but only through plain lists and tuples."""
    if type(argument) is list or type(argument) is tuple:
        return type(argument)([map_lists(function, part) for part in argument])
    return function(argument)


def builtin_leaves(argument: Any) -> Iterator[Any]:
    """Yield what is in plain lists, tuples and dicts, which runs none of the user's code."""
    if type(argument) in (list, tuple, dict):
        for part in argument.values() if type(argument) is dict else argument:
            yield from builtin_leaves(part)
    else:
        yield argument


def map_builtins(function: Callable[[Any], Any], argument: Any) -> Any:
    """Like `map_leaves`, but only through plain lists, tuples and dicts."""
    if type(argument) is dict:
        return {key: map_builtins(function, part) for key, part in argument.items()}
    if type(argument) is list or type(argument) is tuple:
        return type(argument)([map_builtins(function, part) for part in argument])
    return function(argument)


def _too_deep(path: list[Any]) -> NestError:
    """Return the error for a path of containers that has passed the limit."""
    if len(set(map(id, path))) < len(path):
        return NestError(
            f"A {type(path[-1]).__name__} contains itself, so the nest is infinitely deep.",
            "Take the cycle out, or keep that reference in an object of a plain class.",
        )
    return NestError(
        f"A nest is too deep: it has more than {deepest()} levels of containers.",
        "Use a flat list or an array, or raise the limit with sys.setrecursionlimit.",
    )
