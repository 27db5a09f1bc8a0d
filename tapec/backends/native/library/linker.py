"""Supplies the definitions of the `@tapec.` symbols that a module uses."""

from __future__ import annotations

import functools
import re

from tapec.backends.native import jit
from tapec.backends.native.library import elementary
from tapec.backends.native.library.builder import Type

_SYMBOL = re.compile(r"@(tapec\.[\w.]+)")


def link(text: str, target: jit.Target | None = None) -> str:
    """Append what the text calls from the library, and what that calls in turn."""
    target = target or jit.host()
    parts, seen = [text], set()
    for part in parts:
        for symbol in _SYMBOL.findall(part):
            if symbol not in seen:
                seen.add(symbol)
                parts.append(_definition(symbol, target))
    return "\n".join(parts)


@functools.cache
def _definition(symbol: str, target: jit.Target) -> str:
    match symbol.split(".")[1:]:
        case ["table", name]:
            return elementary.define_table(symbol, name)
        case ["libm", name, suffix]:
            return elementary.define_libm(symbol, name, _parse_type(suffix), target)
        case [name, suffix] if name in elementary.ELEMENTARY:
            return elementary.define(symbol, name, _parse_type(suffix), target)
    raise jit.LinkError(f"The library has no {symbol}.")


def _parse_type(suffix: str) -> Type:
    lanes, element = suffix[1:-3], suffix[-3:]
    return Type(element, int(lanes) if lanes else None)
