"""Reads code objects and classes, without running any of the user's code."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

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


def position_at(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """Return the first and last line, and then column, of the instruction at a byte offset."""
    return next(itertools.islice(code.co_positions(), offset // 2, None))


def signature_of(function: Any) -> inspect.Signature:
    """Like `inspect.signature`, which since Python 3.14 evaluates the annotations."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def is_immutable(kind: type) -> bool:
    """Tell whether a class is defined in C, and its members can never change."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def mangled(name: str, owner: str | None) -> str:
    """Return what a private `__name` stands for in the body of the class called `owner`."""
    owner = (owner or "").lstrip("_")
    is_private = owner and name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if is_private else name
