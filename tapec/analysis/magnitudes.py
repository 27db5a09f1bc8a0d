"""Range analysis: finds the statements whose Python ints may well outgrow 64 bits.

This is an estimate, and only decides where machine code prepares for that: the code itself checks
every operation. Sizes and indices are taken to be moderate, and loops to make a hundred passes. So
a counter or a sum stays small while a product or a Fibonacci number does not.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tapec.analysis import operations
from tapec.analysis.aliases import phi_edges
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Function, Operand, Statement, walk

_MODERATE, _LIMIT, _PASSES = 2**16, 2**63, 100


def _power(base: int, exponent: int) -> int:
    return base ** min(exponent, 64)


#: A bound on the magnitude of a function's result, from those of its operands.
_BOUNDS: dict[Any, Callable[..., int]] = {
    **dict.fromkeys((operator.add, operator.sub), operator.add),
    **dict.fromkeys((operator.neg, operator.pos, abs, int, min, max), lambda *xs: max(xs)),
    **dict.fromkeys((operator.or_, operator.xor), max),
    **dict.fromkeys((operator.floordiv, operator.rshift), lambda x, y: x),
    **dict.fromkeys((operator.mul, math.lcm), lambda *xs: math.prod(xs)),
    **dict.fromkeys((operator.pow, pow, math.comb), lambda x, y, *_: _power(x, y)),
    **dict.fromkeys((math.factorial, math.perm), lambda n, *_: math.factorial(min(n, 21))),
    operator.lshift: lambda x, y: x * _power(2, y),
    operator.mod: lambda x, y: y,
    operator.and_: min,
}


def outgrowing(function: Function, known: Mapping[Operand, int]) -> list[Statement]:
    """Return the calls that may give such an int, given the magnitudes of some parameters."""
    bounds = dict(known)

    def bound(value: Operand) -> int | None:
        if isinstance(value, Const):
            return abs(value.value) if type(value.value) is int else None
        return bounds.get(value, _MODERATE if value.type == types.INT else None)

    calls, steps = [], list[tuple[Operand, Callable[..., int], list[Operand]]]()
    for each in walk(function.body):
        steps += [(to, abs, [source]) for source, to in phi_edges(each) if _may_be_int(to)]
        is_known = isinstance(each, Call) and operations.is_one_of(each.function, _BOUNDS)
        if isinstance(each, Call) and is_known and all(map(_may_be_int, each.results + each.args)):
            steps += [(result, _BOUNDS[each.function], each.args) for result in each.results]
            calls.append(each)

    for _ in range(_PASSES):
        before = dict(bounds)
        for target, formula, operands in steps:
            if None not in (given := [*map(bound, operands)]):
                bounds[target] = max(bounds.get(target, 0), min(formula(*given), _LIMIT))
        if bounds == before:
            break
    return [call for call in calls if _LIMIT in map(bounds.get, call.results)]


def _may_be_int(value: Operand) -> bool:
    return value.type.form in (types.Form.PYTHON, types.Form.SCALAR)
