"""A value that may still be on disk, such as the IR of a derivative whose code has been loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Deferred(Generic[T]):
    """It is saved apart from what holds it, and loaded only if `get` is called."""

    def __init__(self, get: Callable[[], T]) -> None:
        self.get = get


def at_hand(value: T) -> Deferred[T]:
    return Deferred(lambda: value)
