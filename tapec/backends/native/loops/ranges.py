"""Range analysis for integers, which is how bounds checks disappear.

Every integer expression has a numeric interval. `is_nonnegative` also follows symbolic bounds, such
as a counter's being less than its loop's length. Neither trusts arithmetic that may wrap around.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tapec.backends.native.loops.expressions import Expr

Interval = tuple[int, int]
Terms = dict["Expr", int]

_PROOF_DEPTH = 6


def limits(dtype: np.dtype) -> Interval:
    bits = 8 * dtype.itemsize
    if dtype.kind == "i":
        return -(1 << bits - 1), (1 << bits - 1) - 1
    return (0, 1) if dtype.kind == "b" else (0, (1 << bits) - 1)


def fits(interval: Interval, dtype: np.dtype) -> bool:
    low, high = limits(dtype)
    return low <= interval[0] and interval[1] <= high


def linear_form(expr: Expr) -> tuple[int, Terms]:
    """Return an integer as a constant plus multiples of expressions that are not sums."""
    if expr.op == "constant":
        return expr.data, {}
    if expr.op == "sum":
        return expr.data[0], dict(zip(expr.args, expr.data[1:], strict=True))
    return 0, {expr: 1}


def combined(constant: int, parts: Iterable[tuple[Expr, int]]) -> tuple[int, Terms]:
    """Return the linear form of `constant + sum(factor * expr for expr, factor in parts)`."""
    terms: Terms = {}
    for expr, factor in parts:
        offset, inner = linear_form(expr)
        constant += factor * offset
        for term, weight in inner.items():
            terms[term] = terms.get(term, 0) + factor * weight
    return constant, {term: weight for term, weight in terms.items() if weight}


def sum_interval(constant: int, terms: Iterable[tuple[Expr, int]]) -> Interval:
    low = high = constant
    for term, weight in terms:
        ends = [weight * end for end in term.interval]
        low, high = low + min(ends), high + max(ends)
    return low, high


def product_interval(a: Expr, b: Expr) -> Interval:
    corners = [x * y for x in a.interval for y in b.interval]
    return min(corners), max(corners)


def exact_interval(expr: Expr) -> Interval | None:
    """Bound what an operation would give with unlimited precision, from its operands' intervals."""
    match expr.op, [arg.interval for arg in expr.args]:
        case "constant", _:
            return int(expr.data), int(expr.data)
        case "sum", _:
            return sum_interval(expr.data[0], zip(expr.args, expr.data[1:], strict=True))
        case "multiply", _:
            return product_interval(*expr.args)
        case "minimum", [(a, b), (c, d)]:
            return min(a, c), min(b, d)
        case "maximum", [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case "select", [_, (a, b), (c, d)]:
            return min(a, c), max(b, d)
        case "remainder", [_, (c, d)] if c >= 0:
            return 0, max(d - 1, 0)
        case "floor_divide", [(a, b), (c, d)] if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "absolute", [(a, b)]:
            return 0, max(-a, b)
        case "cast", [interval] if expr.args[0].dtype.kind != "f":
            return interval
    return None


def is_nonnegative(constant: int, parts: Iterable[tuple[Expr, int]], depth: int = 0) -> bool:
    """Tell whether `constant + sum(factor * expr for expr, factor in parts)` is surely >= 0."""
    parts = list(parts)
    if any(expr.may_wrap for expr, _ in parts):
        return sum_interval(constant, parts)[0] >= 0
    constant, terms = combined(constant, parts)
    low, high = sum_interval(constant, terms.items())
    if low >= 0 or high < 0 or depth == _PROOF_DEPTH:
        return low >= 0
    # The newest term is bounded by older ones, never the other way round.
    term = max(terms, key=lambda term: term.serial)
    weight = terms.pop(term)

    def holds_at(bound: Expr, offset: int = 0) -> bool:
        rest = [*terms.items(), (bound, weight)]
        return is_nonnegative(constant + weight * offset, rest, depth + 1)

    match term.op:
        case "variable" if term.data.ceiling is not None and weight < 0:
            return holds_at(term.data.ceiling)
        case "remainder" if term.args[1].interval[0] > 0 and weight < 0:
            return holds_at(term.args[1], -1)
        case "minimum" | "maximum":
            one_is_enough = (term.op == "maximum") == (weight > 0)
            return (any if one_is_enough else all)(map(holds_at, term.args))
        case "select":
            return all(map(holds_at, term.args[1:]))
    return is_nonnegative(constant + weight * term.interval[weight < 0], terms.items(), depth + 1)
