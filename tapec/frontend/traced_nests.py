"""Walks and rebuilds nests of traced values, in the order that `tapec_runtime.nests` has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tapec.frontend import containers, objects
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value, constant
from tapec.ir.nodes import Var


def children(t: Tracer, value: Value) -> dict[Any, Value] | None:
    """Return the parts of a container of fixed structure, or None for anything else."""
    if isinstance(value, Ref) and dataclasses.is_dataclass(value.kind):
        names = (each.name for each in dataclasses.fields(value.kind))
        return {name: objects.attribute(t, value, name) for name in names}
    if isinstance(value, Ref) and containers.is_dict(value):
        return containers.fixed_mapping(t, value)
    items = containers.fixed_items(t, value)
    return None if items is None else dict(enumerate(items))


def class_of(nest: Value) -> type:
    holder: Any = nest.type if isinstance(nest, Var) else nest
    return holder.kind  # type: ignore[no-any-return]


def container(t: Tracer, kind: type, parts: dict[Any, Value]) -> Value:
    if issubclass(kind, tuple):
        return Fixed(tuple(parts.values()), kind)
    if kind is list:
        return containers.new_list(t, list(parts.values()))
    if kind is dict and t.site in t.facts.real:
        return containers.new_dict(t, [(constant(key), part) for key, part in parts.items()])
    return t.allocate(kind, parts)


def build(t: Tracer, like: Value, parts: dict[Any, Value]) -> Value:
    """Return a new container of the same class as another."""
    kind = class_of(like)
    if isinstance(like, Ref) and dataclasses.is_dataclass(kind):
        held = getattr(like.external.example, "__dict__", {}) if like.external else t.heap[like]
        if held.keys() - parts.keys():
            t.refuse(f"The compiler cannot copy a {kind.__name__} that has more than its fields.")
    return container(t, kind, parts)


def leaves(t: Tracer, nest: Value) -> Iterator[Value]:
    if (parts := children(t, nest)) is None:
        yield nest
        return
    for part in parts.values():
        yield from leaves(t, part)


def map_leaves(t: Tracer, change: Callable[[Value], Value], nest: Value) -> Value:
    if (parts := children(t, nest)) is None:
        return change(nest)
    return build(t, nest, {key: map_leaves(t, change, part) for key, part in parts.items()})


def unflatten(t: Tracer, nest: Value, new_leaves: Iterable[Value]) -> Value:
    remaining = iter(new_leaves)
    return map_leaves(t, lambda _: next(remaining), nest)


def records(t: Tracer, nest: Value) -> list[dict[Any, Value] | None]:
    """Return what each container in a nest holds now, to tell later whether any has changed."""
    parts = children(t, nest) or {}
    own = [t.heap.get(nest)] if isinstance(nest, Ref) else []
    return own + [record for part in parts.values() for record in records(t, part)]
