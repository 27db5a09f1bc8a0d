"""`math.gamma` and `math.lgamma` by the C library, and their derivatives by a series."""

from __future__ import annotations

import functools
import math
from typing import Any

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import FLOAT, TRUE, Expr, apply
from tapec.backends.native.loops.nodes import Scalar, Value
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import static
from tapec.backends.native.lowering.ufuncs import is_finite, is_inf
from tapec_runtime import kernels
from tapec_runtime.kernels.transcendental import BERNOULLI, SERIES_FROM


def _real(x: Value) -> Expr:
    if not isinstance(x, Scalar):
        raise Unsupported("it has machine code only for scalars")
    return ex.cast(x.expr, FLOAT)


def _gamma(name: str, b: Builder, x: Value, /) -> Scalar:
    z = _real(x)
    is_pole = (z <= 0) & apply("floor", z).equals(z)
    is_refused = is_pole if name == "tgamma" else is_pole & is_finite(z)
    b.check(~is_refused, ValueError, "math domain error")
    result = b.scalar(apply(name, z), TRUE)
    b.check(~(is_inf(result.expr) & is_finite(z)), OverflowError, "math range error")
    return result


lowers(math.gamma)(functools.partial(_gamma, "tgamma"))
lowers(math.lgamma)(functools.partial(_gamma, "lgamma"))


@lowers(kernels.polygamma)
def _polygamma(b: Builder, n: Any, x: Value) -> Scalar:
    order, z = static(n), _real(x)
    found = b.compute((), _on_the_right(order, z)).at(())
    with b.when(z < 0):
        part = z - apply("floor", z)
        first, second, third = (_on_the_right(order, each) for each in (part, 1 - z, 1 - part))
        b.write((), found, first + (-1) ** order * (second - third))
    return b.scalar(found)


def _on_the_right(n: int, x: Expr) -> Expr:
    """Step up by the recurrence, to where the asymptotic series has all the digits."""

    def over(y: Expr, power: int) -> Expr:
        return functools.reduce(Expr.__mul__, [1 / y] * power)

    far = x + (SERIES_FROM + n)
    terms = [math.factorial(n) * over(x + k, n + 1) for k in range(SERIES_FROM + n)]
    terms.append(math.factorial(n - 1) * over(far, n) if n else -apply("log", far))
    terms.append(math.factorial(n) / 2 * over(far, n + 1))
    for k, number in BERNOULLI.items():
        terms.append(number * math.factorial(k + n - 1) / math.factorial(k) * over(far, k + n))
    total = functools.reduce(Expr.__add__, terms)
    return total if n % 2 else -total
