"""Finds the powers that are typed as real, but that Python may make complex.

`x ** y` is complex if both are Python's numbers, `x` is negative and `y` is no whole number. NumPy
gives NaN there. Most such powers are ruled out by a type, a constant, or the sign of the base.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.graphs import reached
from tapec.ir import types
from tapec.ir.nodes import UNDEFINED, Call, Const, Invoke, Loop, Operand, Statement, Var

_PARTS = (abs, np.abs, np.real, np.imag, np.angle, cmath.phase, isinstance, np.iscomplexobj)
_NEVER_NEGATIVE = (abs, len, math.fabs, math.sqrt, math.exp, math.cosh, math.hypot)
# These give a negative Python number only if they are given one.
_KEEP_THE_SIGN = (operator.add, operator.mul, operator.truediv, operator.pos, min, max)


def is_power(function: object) -> bool:
    return operations.is_one_of(function, (operator.pow, operator.ipow, pow))


def taken_for_real(statements: Sequence[Statement]) -> dict[Call, set[Operand]]:
    """Return the user's powers whose type says real, though the value may be complex.

    Each comes with the values of unknown sign, of which one is negative if it is.
    """
    found = [each for each in statements if isinstance(each, Call) and _is_fractional(each)]
    found = [call for call in found if types.is_real(call.results[0].type)]
    causes = {
        value: list(filter(_may_be_pythons, given))
        for each in (statements if found else ())
        for value, given in _sign_causes(each)
    }
    roots = {call: reached(call.args[:1], causes) - causes.keys() for call in found}
    suspects = {call: set(filter(_may_be_negative, values)) for call, values in roots.items()}
    return {call: values for call, values in suspects.items() if values}


def may_be_complex(statement: Statement) -> bool:
    """Tell whether a statement is such a power, with a type that allows for a complex result."""
    if not (isinstance(statement, Call) and _is_fractional(statement)):
        return False
    return not types.is_real(statement.results[0].type)


def takes_complex_apart(statement: Statement) -> bool:
    """Tell whether the user makes a real number of, or asks the class of, what may be complex."""
    if not isinstance(statement, Call) or statement.span.derived:
        return False
    return operations.is_one_of(statement.function, _PARTS) and not types.is_real(
        statement.args[0].type
    )


def _is_fractional(call: Call) -> bool:
    if call.span.derived or not is_power(call.function) or len(call.args) != 2:
        return False
    exponent = call.args[1]
    is_whole = types.has_dtype(exponent.type, "biu") or _is_multiple(exponent, 1)
    return not is_whole and all(map(_may_be_pythons, call.args))


def _is_multiple(value: Operand, factor: int) -> bool:
    return (
        isinstance(value, Const) and type(value.value) in (int, float) and not value.value % factor
    )


def _may_be_pythons(value: Operand) -> bool:
    return value.type.form not in (types.Form.NUMPY, types.Form.ARRAY) and not value.type.ndim


def _may_be_negative(value: Operand) -> bool:
    if value is UNDEFINED:
        return False
    return not (isinstance(value, Const) and types.is_real(value.type) and value.value >= 0)


def _sign_causes(statement: Statement) -> Iterable[tuple[Operand, Sequence[Operand]]]:
    """Pair results with values, one of which is a negative Python number if the result is."""
    sources: dict[Var, list[Operand]] = defaultdict(list)
    for source, target in phi_edges(statement):
        sources[target].append(source)
    match statement:
        case Invoke():  # Its callee's parameters have other sources too.
            return [(result, sources[result]) for result in statement.results]
        case Loop(index=index, bounds=None):
            sources[index] = []
        case Loop(index=index, bounds=(start, _, step)):
            sources[index] = [start, step]
        case Call([result], function, args):
            is_pow = is_power(function) and len(args) == 2
            is_square = function is operator.mul and args[0] is args[1]
            is_even = is_square or (is_pow and _is_multiple(args[1], 2))
            if is_even or operations.is_one_of(function, _NEVER_NEGATIVE):
                sources[result] = []
            elif is_pow or operations.is_one_of(function, _KEEP_THE_SIGN):
                sources[result] = args[:1] if is_pow else args
    return sources.items()
