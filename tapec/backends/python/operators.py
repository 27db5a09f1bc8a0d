"""The functions that Python writes as operators, with their nodes in its own tree."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

BINARY: dict[Any, type[ast.operator]] = {
    operator.add: ast.Add,
    operator.sub: ast.Sub,
    operator.mul: ast.Mult,
    operator.truediv: ast.Div,
    operator.floordiv: ast.FloorDiv,
    operator.mod: ast.Mod,
    operator.pow: ast.Pow,
    operator.matmul: ast.MatMult,
    operator.and_: ast.BitAnd,
    operator.or_: ast.BitOr,
    operator.xor: ast.BitXor,
    operator.lshift: ast.LShift,
    operator.rshift: ast.RShift,
}
IN_PLACE: dict[Any, type[ast.operator]] = {
    getattr(operator, f"i{function.__name__.rstrip('_')}"): node
    for function, node in BINARY.items()
}
UNARY: dict[Any, type[ast.unaryop]] = {
    operator.neg: ast.USub,
    operator.pos: ast.UAdd,
    operator.invert: ast.Invert,
    operator.not_: ast.Not,
}
COMPARISONS: dict[Any, type[ast.cmpop]] = {
    operator.lt: ast.Lt,
    operator.le: ast.LtE,
    operator.gt: ast.Gt,
    operator.ge: ast.GtE,
    operator.eq: ast.Eq,
    operator.ne: ast.NotEq,
    operator.is_: ast.Is,
    operator.is_not: ast.IsNot,
}

_ELEMENTWISE = dict.fromkeys([*BINARY, *COMPARISONS, operator.neg, operator.abs, abs], True)
del _ELEMENTWISE[operator.matmul]


def entry(table: Mapping[Any, Any], function: Any) -> Any:
    """Look up a function, which may be a user's object that cannot be hashed."""
    try:
        return table.get(function)
    except TypeError:
        return None


def is_elementwise(function: Any) -> bool:
    """Tell whether a function of arrays broadcasts them and gives one new array."""
    if isinstance(function, np.ufunc):
        return function.signature is None and function.nout == 1
    return bool(entry(_ELEMENTWISE, function))
