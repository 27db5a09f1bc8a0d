"""Supplies the `@tapec.` symbols that a module uses.

Small routines are appended to the module's text, for LLVM to inline. Large ones are only declared
there: each is a module of its own, compiled once for the machine and loaded once for the process.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from tapec.backends.native.library import elementary, linalg, masks, matmul, pool, special
from tapec.backends.native.library.builder import I32, I64, POINTER, VOID, Type
from tapec.backends.native.loading import jit

_SYMBOL = re.compile(r"@(tapec\.[\w.]+)")
_DEFINED = re.compile(r"^define [^@]*@(tapec\.[\w.]+)", re.MULTILINE)


class _Routine(NamedTuple):
    result: Type
    parameters: tuple[Type, ...]
    define: Callable[[jit.Target], str]


def link(text: str, target: jit.Target | None = None) -> str:
    """Append what the text calls from the library, and what that calls in turn."""
    target = target or jit.host()
    parts, seen = [text], set(_DEFINED.findall(text))
    for part in parts:
        for symbol in _SYMBOL.findall(part):
            if symbol not in seen:
                seen.add(symbol)
                parts.append(_definition(symbol, target))
    return "\n".join(parts)


def routine_text(symbol: str, target: jit.Target) -> str:
    """Return the module of a routine that is compiled on its own."""
    return link(_routine(symbol).define(target), target)


@functools.cache
def _definition(symbol: str, target: jit.Target) -> str:
    match symbol.split(".")[1:]:
        case ["data", *_]:
            return f"@{symbol} = external global i8"
        case ["table", name]:
            return elementary.define_table(symbol, name)
        case ["libm", name, suffix]:
            return elementary.define_libm(symbol, name, _parse_type(suffix), target)
        case ["nonzero"]:
            return masks.define(symbol, target)
        case ["special", name, inputs, "f64"]:
            return special.define(symbol, name, inputs, target)
        case [name, suffix] if name in elementary.ELEMENTARY:
            return elementary.define(symbol, name, _parse_type(suffix), target)
        case [name, sizes] if name in linalg.ROUTINES and "x" in sizes:
            n, columns = map(int, sizes.split("x"))
            return linalg.define_unrolled(symbol, linalg.ROUTINES[name], n, columns, target)
    result, parameters, _ = _routine(symbol)
    return f"declare {result} @{symbol}({', '.join(map(str, parameters))}) nounwind"


def _routine(symbol: str) -> _Routine:
    match symbol.split(".")[1:]:
        case ["parallel_for"]:
            define = functools.partial(pool.define, symbol)
            return _Routine(VOID, (POINTER, POINTER, I64, POINTER), define)
        case ["matmul", "f32" | "f64" as element]:
            define = functools.partial(matmul.define, symbol, Type(element))
            return _Routine(VOID, matmul.PARAMETERS, define)
        case [name, "f64"] if routine := linalg.ROUTINES.get(name):
            define = functools.partial(linalg.define, symbol, routine)
            return _Routine(I32, routine.parameters, define)
    raise jit.LinkError(f"The library has no {symbol}.")


def _parse_type(suffix: str) -> Type:
    lanes, element = suffix[1:-3], suffix[-3:]
    return Type(element, int(lanes) if lanes else None)
