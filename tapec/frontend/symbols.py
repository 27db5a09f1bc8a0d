"""The names of Python's operators."""

from __future__ import annotations

import operator
from typing import Any

import gast

#: Each binary operator, by the name that it has in `operator` and between double underscores.
BINARY = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv", gast.Mod: "mod",
    gast.FloorDiv: "floordiv", gast.Pow: "pow", gast.MatMult: "matmul", gast.BitAnd: "and",
    gast.BitOr: "or", gast.BitXor: "xor", gast.LShift: "lshift", gast.RShift: "rshift",
}  # fmt: skip
UNARY = {gast.USub: "neg", gast.UAdd: "pos", gast.Invert: "invert"}
#: Each comparison, and the one that means the same with its sides exchanged.
COMPARISONS = {
    gast.Eq: ("eq", "eq"), gast.NotEq: ("ne", "ne"), gast.Lt: ("lt", "gt"),
    gast.LtE: ("le", "ge"), gast.Gt: ("gt", "lt"), gast.GtE: ("ge", "le"),
}  # fmt: skip


def function_of(name: str) -> Any:
    return getattr(operator, f"__{name}__")
