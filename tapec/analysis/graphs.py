"""Reachability, in which each analysis states what flows where."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def reached(starts: Iterable[T], edges: dict[T, list[T]]) -> set[T]:
    found = set(starts)
    pending = list(found)
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
