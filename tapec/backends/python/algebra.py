"""Simplifies whole derived expressions, once folding has made them, without changing any value.

Minus signs move outwards, to cancel or to become subtractions, and double transposes and needless
copies go. Each spares an array a pass. The user's own arithmetic stays as it was written.
"""

from __future__ import annotations

import dataclasses
import operator

import numpy as np

from tapec.backends.python.operators import is_elementwise
from tapec.backends.python.tree import Apply, Expr, Line, Syntax, lines_in, operands_if, parts_of
from tapec.ir.nodes import Effect
from tapec.ir.types import has_dtype, is_array

_PRODUCTS = (operator.mul, operator.truediv, operator.matmul, np.outer)


def simplify_expressions(body: list[Line]) -> None:
    for line in lines_in(body):
        line.values = [_settled(value) for value in line.values]


def _settled(value: Expr) -> Expr:
    return _signed(*_split(value))


def _split(value: Expr) -> tuple[bool, Expr]:
    """Return whether a value is the opposite of a simpler expression, and that expression."""
    if not isinstance(value, Apply):
        return False, value
    if value.function is Syntax.ACCUMULATE:
        negative, change = _split(value.args[2])
        value.args = [*map(_settled, value.args[:2]), _minus(change) if negative else change]
        return False, value
    if not (value.span and value.span.derived and has_dtype(value.type, "fc")):
        value.args = [_settled(arg) for arg in value.args]
        return False, value
    if is_elementwise(value.function) and not any(map(_has_effect, parts_of(value))):
        value.args = [_uncopied(arg) for arg in value.args]
    if len(value.args) == 1 and value.is_one_of(np.transpose):
        inner = operands_if(value.args[0], np.transpose)
        if len(inner) == 1 and is_array(inner[0].type):
            return _split(inner[0])
    signs, operands = zip(*map(_split, value.args), strict=True) if value.args else ((), ())
    if value.is_one_of(operator.neg) and has_dtype(value.args[0].type, "fc"):
        return not signs[0], operands[0]
    if value.is_one_of(*_PRODUCTS) or (value.is_one_of(np.sum) and "initial" not in value.keywords):
        value.args = list(operands)
        return sum(signs) % 2 == 1, value
    if value.is_one_of(operator.add, operator.sub) and signs[1]:
        value.function = operator.sub if value.is_one_of(operator.add) else operator.add
        signs = signs[0], False
    value.args = [_signed(*pair) for pair in zip(signs, operands, strict=True)]
    return False, value


def _signed(negative: bool, value: Expr) -> Expr:
    """Put a sign back on the first factor, where it needs no brackets."""
    if not negative:
        return value
    if not isinstance(value, Apply) or not value.is_one_of(operator.mul, operator.truediv):
        return _minus(value)
    left, right = value.args
    if has_dtype(left.type, "fc"):
        return dataclasses.replace(value, args=[_signed(True, left), right])
    return _minus(value)


def _has_effect(part: Expr) -> bool:
    return isinstance(part, Apply) and part.effect is not Effect.PURE


def _uncopied(operand: Expr) -> Expr:
    """Drop a copy that was made against later writes, if it is read at once after all."""
    copied = operands_if(operand, np.copy)
    return copied[0] if len(copied) == 1 and is_array(copied[0].type) else operand


def _minus(value: Expr) -> Expr:
    return Apply(operator.neg, [value], value.type)
