"""Rough costs, in units of one addition, for choosing between ways to run the same thing."""

from __future__ import annotations

from collections.abc import Iterable

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Kernel

#: The cost of `exp` and its kin.
ELEMENTARY = 24

_FREE = frozenset({"constant", "variable", "axis", "element"})
_SLOW = frozenset({"divide", "sqrt", "floor_divide", "remainder"})
_QUICK = ex.COMPARISONS | {
    *("add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum", "copysign"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("floor", "ceil", "trunc", "rint", "sum", "select", "cast", "overflows"),
}


def cost_of(expr: Expr) -> int:
    """Return the cost of one operation, without its operands."""
    return (
        0 if expr.op in _FREE else 1 if expr.op in _QUICK else 6 if expr.op in _SLOW else ELEMENTARY
    )


def varying(exprs: Iterable[Expr]) -> list[Expr]:
    """List the operations that are done anew at each position. Addresses come free."""

    def enter(expr: Expr) -> bool:
        return bool(expr.axes) and (expr.loads or expr.op != "sum")

    return list(ex.walk(exprs, enter))


def arithmetic(exprs: Iterable[Expr]) -> int:
    return sum(map(cost_of, varying(exprs)))


def per_position(kernel: Kernel) -> int:
    """Return the cost of a kernel's body, loads and stores included."""
    body = varying(kernel.exprs)
    return max(sum(cost_of(expr) + (expr.op == "element") for expr in body), 1)
