"""Reads code objects and classes, without running any of the user's code."""

from __future__ import annotations

from collections.abc import Iterator
from types import CodeType

_IMMUTABLE_TYPE = 1 << 8


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that a code object mentions at any depth, each once."""
    return list(dict.fromkeys(name for each in nested_codes(code) for name in each.co_names))


def is_immutable(kind: type) -> bool:
    """Tell whether a class is defined in C, and its members can never change."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def mangled(name: str, owner: str | None) -> str:
    """Return what a private `__name` stands for in the body of the class called `owner`."""
    owner = (owner or "").lstrip("_")
    is_private = owner and name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if is_private else name
