"""The derivatives of `math.lgamma` and `np.i0`, so that neither needs SciPy."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
#: The asymptotic series of the gamma function's logarithm has all its digits from here on.
SERIES_FROM = 15


def _polygamma(n: int, x: float) -> float:
    if x < 0:
        # The reflection formula's cotangent has period one, so it is read off at x mod 1.
        part = x % 1
        return _polygamma(n, part) + (-1) ** n * (_polygamma(n, 1 - x) - _polygamma(n, 1 - part))
    total = 0.0
    while x < SERIES_FROM + n:
        total += math.factorial(n) * x ** -(n + 1)
        x += 1
    total += math.factorial(n - 1) * x**-n if n else -math.log(x)
    total += math.factorial(n) / 2 * x ** -(n + 1)
    for k, number in BERNOULLI.items():
        total += number * math.factorial(k + n - 1) / math.factorial(k) * x ** -(k + n)
    return total if n % 2 else -total


@primitive
def polygamma(n: int, x: Any) -> Any:
    """Return derivative `n + 1` of the logarithm of the gamma function, at a scalar."""
    return np.float64(_polygamma(n, np.float64(x)))


@primitive
def bessel_i(n: int, x: Any) -> Any:
    """Return the modified Bessel function of the first kind, whose series never cancels."""
    n, half = abs(n), np.asarray(x, np.float64) / 2
    total = term = half**n / math.factorial(n)
    for k in itertools.count(1):
        term = term * (half * half / (k * (k + n)))
        total = total + term
        if not np.any(np.abs(term) > 1e-17 * np.abs(total)):
            break
    return total.astype(np.result_type(x, 0.0))
