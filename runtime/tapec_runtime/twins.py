"""Twins: forms of libraries' objects, made of arrays so that compiled code can use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Maker = Callable[[Any], Any]


class Twin:
    """The base of the twins' classes. The compiler never lets one exist at run time."""


_makers: dict[type, Maker] = {}


def twin_for(*kinds: type) -> Callable[[Maker], Maker]:
    """Register the decorated function, which returns an instance's twin or None."""

    def decorate(maker: Maker) -> Maker:
        _makers.update(dict.fromkeys(kinds, maker))
        return maker

    return decorate


def twin_of(thing: Any) -> Any:
    """Return an object's twin as it is now, or None. A subclass may differ, so it has none."""
    maker = _makers.get(type(thing))
    return maker and maker(thing)
