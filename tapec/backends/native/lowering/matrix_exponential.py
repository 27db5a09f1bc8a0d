"""`scipy.linalg.expm` of small matrices, by Al-Mohy and Higham's scaling and squaring (2009).

The Padé approximant always has degree 13, which at these sizes costs less than choosing one.
"""

from __future__ import annotations

import math

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, INT, Expr, apply
from tapec.backends.native.loops.nodes import Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_later
from tapec.backends.native.lowering.linalg import applied
from tapec.backends.native.lowering.operands import array, element_of
from tapec.backends.native.lowering.products import matrix_at
from tapec.backends.native.lowering.reductions import reduced
from tapec.backends.native.lowering.ufuncs import is_finite

_LARGEST, _DEGREE = 32, 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
# The size within which the approximant is exact to rounding, and the first term of its error.
_REACH, _ERROR = 4.25, 1 / (math.comb(2 * _DEGREE, _DEGREE) * math.factorial(2 * _DEGREE + 1))
_MOST_SQUARINGS = 1024
# The most squarings that powers can show to be needless, before they underflow.
_MOST_SPARED = 40
_I, _J = ex.axes(2)


@lowers_later("tapec_runtime.rules.scipy.matrix_functions", "expm", "linalg.expm")
def _expm(b: Builder, A: Value) -> View:
    stack = array(b, A)
    n = stack.shape[-1].known if stack.ndim >= 2 else None
    if not n or n > _LARGEST or stack.shape[-2].known != n or stack.dtype != FLOAT:
        raise Unsupported("it has machine code only for small matrices of float64, of a fixed size")
    result = b.allocate(FLOAT, stack.shape)
    with b.loops(stack.shape[:-2]) as position:
        b.assign(
            matrix_at(result, position), element_of(_exponential(b, matrix_at(stack, position)))
        )
    return result


def _exponential(b: Builder, a: View) -> View:
    squarings = _squarings(b, a)
    scale = b.let(_halved(squarings))
    x = _approximant(b, b.compute(a.shape, element_of(a) * scale))
    is_upper, is_lower = (
        element_of(reduced(b, "minimum", a, side | element_of(a).equals(0), None, False))
        for side in (_I <= _J, _I >= _J)
    )

    def correct(scale: Expr) -> None:
        with b.when(is_upper | is_lower):
            is_zero = ex.select(_I < _J, is_lower, is_upper)
            b.assign(x, ex.select(is_zero, 0, element_of(x)))
            _set_diagonals(b, x, a, scale)

    correct(scale)
    with b.loop(squarings) as done:
        b.assign(x, element_of(b.call(np.matmul, x, x)))
        correct(b.let(_halved(squarings - 1 - done)))
    return x


def _halved(times: Expr) -> Expr:
    return apply("exp2", -ex.cast(times, FLOAT))


def _norm(b: Builder, a: View) -> Expr:
    sums = array(b, reduced(b, "add", a, abs(element_of(a)), 0, False))
    return element_of(reduced(b, "maximum", sums, element_of(sums), None, False))


def _squarings(b: Builder, a: View) -> Expr:
    """Return how often to halve a matrix. Its powers may show that its norm overstates the need."""
    count, norm = b.compute((), ex.constant(0, FLOAT)).at(()), _norm(b, a)
    with b.when((norm > _REACH) & is_finite(norm)):
        most = b.let(apply("ceil", apply("log2", norm / _REACH)))
        small = b.compute(a.shape, element_of(a) * b.let(_halved(most)))
        _, a4, a6 = _even_powers(b, small)
        d6, d8, d10 = (
            apply("log2", _norm(b, power)) / k
            for k, power in [
                (6, a6),
                (8, b.call(np.matmul, a4, a4)),
                (10, b.call(np.matmul, a4, a6)),
            ]
        )
        by_powers = ex.minimum(ex.maximum(d6, d8), ex.maximum(d8, d10)) - math.log2(_REACH)
        # Rounding depends on the sizes of the elements, where the powers may gain by their signs.
        sizes, row = (
            b.compute(a.shape, abs(element_of(small))),
            b.compute(a.shape[:1], ex.constant(1.0, FLOAT)),
        )
        with b.loop(ex.constant(2 * _DEGREE + 1)):
            b.assign(row, element_of(b.call(np.matmul, row, sizes)))
        error = element_of(b.call(np.max, row)) / _norm(b, small) * (_ERROR * 2.0**53)
        by_rounding = apply("log2", error) / (2 * _DEGREE)
        change = ex.maximum(ex.maximum(by_powers, by_rounding), -_MOST_SPARED)
        b.write((), count, most + ex.minimum(apply("ceil", change), 0))
    bounded = ex.minimum(ex.maximum(ex.cast(count, INT), 0), _MOST_SQUARINGS)
    return b.let(bounded, (0, _MOST_SQUARINGS))


def _even_powers(b: Builder, a: View) -> tuple[View, View, View]:
    a2 = b.call(np.matmul, a, a)
    a4 = b.call(np.matmul, a2, a2)
    return a2, a4, b.call(np.matmul, a4, a2)


def _approximant(b: Builder, a: View) -> View:
    powers = _even_powers(b, a)

    def terms(first: int) -> Expr:
        parts = (_PADE[first + 2 * k] * element_of(power) for k, power in enumerate(powers))
        return sum(parts, ex.constant(0, FLOAT))

    def half(lowest: int) -> View:
        high = b.call(np.matmul, powers[-1], b.compute(a.shape, terms(lowest + 8)))
        constant = ex.cast(_I.equals(_J), FLOAT) * _PADE[lowest]
        return b.compute(a.shape, element_of(high) + terms(lowest + 2) + constant)

    odd, even = element_of(b.call(np.matmul, a, half(1))), element_of(half(0))
    change = applied(b, "solve", [b.compute(a.shape, x) for x in (even - odd, 2 * odd)], a.shape)
    return b.compute(a.shape, element_of(change) + ex.cast(_I.equals(_J), FLOAT))


def _set_diagonals(b: Builder, x: View, a: View, scale: Expr) -> None:
    """Put the exact values on and beside the diagonal of the exponential of a triangular matrix."""
    n = a.shape[0]
    first, second = (a.at([_I + k, _I + k]) * scale for k in (0, 1))
    b.write([n], x.at([_I, _I]), apply("exp", first))
    gap = abs(first - second)
    slope = ex.select(gap.equals(0), 1, -apply("expm1", -gap) / gap)
    slope *= apply("exp", ex.maximum(first, second))
    for place in [_I, _I + 1], [_I + 1, _I]:
        beside = a.at(place) * scale
        b.write([n - 1], x.at(place), ex.select(beside.equals(0), 0, beside * slope))
