"""Spells a constant as the Python expression that gives exactly that value, of that type."""

from __future__ import annotations

import ast
import math
from typing import Any

import numpy as np

from tapec.backends.python.namespace import Namespace
from tapec.ir.nodes import Function

# A longer string or tuple is bound by name, to keep it out of the reader's way.
_LONGEST_TEXT = 400
_MOST_ITEMS = 64


def name(text: str) -> ast.expr:
    """Return a node that prints as `text`: a name, a dotted one, or a finished literal."""
    return ast.Name(text, ast.Load())


def call(function: str, *args: ast.expr) -> ast.expr:
    return ast.Call(name(function), list(args), [])


def quoted(text: str) -> str:
    """Return a string's literal, in double quotes where that needs no more escapes."""
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'


def literal(value: Any, namespace: Namespace) -> ast.expr:
    kind = type(value)
    if value is None or value is Ellipsis or kind is bool:
        return ast.Constant(value)
    if kind is float or (kind is int and value.bit_length() < 1000):
        return _real(value, namespace)
    if kind is complex:
        if repr(value).endswith("j") and value.imag >= 0 and math.isfinite(value.imag):
            return ast.Constant(value)
        return call("complex", _real(value.real, namespace), _real(value.imag, namespace))
    if kind in (str, bytes) and len(value) <= _LONGEST_TEXT:
        return name(quoted(value) if kind is str else repr(value))
    if kind is tuple and len(value) <= _MOST_ITEMS:
        return ast.Tuple([literal(item, namespace) for item in value], ast.Load())
    if kind is Function:
        return name(namespace.define(value))
    if kind is slice or kind is range:
        bounds = (literal(bound, namespace) for bound in (value.start, value.stop, value.step))
        return call(namespace.spell(kind), *bounds)
    if isinstance(value, np.generic) and _is_plain(value.dtype):
        return call(namespace.spell(kind), literal(value.item(), namespace))
    if isinstance(value, np.dtype) and _is_plain(value):
        return call(namespace.spell(np.dtype), name(namespace.spell(value.type)))
    return name(namespace.spell(value))


def _is_plain(dtype: np.dtype[Any]) -> bool:
    """Tell whether a dtype is native, and a Python number holds each of its values."""
    return dtype.kind in "biufc" and dtype.isnative and dtype.char not in "gG"


def _real(value: float, namespace: Namespace) -> ast.expr:
    if math.copysign(1, value) < 0 and value == value:
        return ast.UnaryOp(ast.USub(), _real(-value, namespace))
    if isinstance(value, float):
        for known in ("inf", "pi", "e"):
            if value == getattr(math, known):
                return name(f"{namespace.module('numpy')}.{known}")
    return ast.Constant(value) if value == value else name(f"{namespace.module('numpy')}.nan")
