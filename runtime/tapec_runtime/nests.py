"""Nests: lists, tuples, dicts, namedtuples and dataclasses, to any depth, with any leaves."""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def children(node: Any) -> dict[Any, Any] | None:
    """Return the parts of a container by position, key or field name, or None for a leaf."""
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return dict(node)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def is_plain_tuple(node: Any) -> bool:
    """Tell a tuple or namedtuple, which its items make, from such as `sys.float_info`."""
    return type(node) is tuple or (isinstance(node, tuple) and hasattr(node, "_make"))


def build(kind: type, keys: Iterable[Any], parts: Iterable[Any]) -> Any:
    """Make a container of class `kind`. A dataclass's own validation does not run."""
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


def leaves(nest: Any) -> Iterator[Any]:
    """Yield the leaves of a nest, depth first."""
    parts = children(nest)
    if parts is None:
        yield nest
    else:
        for part in parts.values():
            yield from leaves(part)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest of the same containers with `function` applied to each leaf."""
    parts = children(nest)
    if parts is None:
        return function(nest)
    return build(type(nest), parts, [map_leaves(function, part) for part in parts.values()])


def unflatten(nest: Any, new_leaves: Iterable[Any]) -> Any:
    """Return a nest of the same containers that holds `new_leaves`, in the order of `leaves`."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), nest)
