"""Rules for functions that choose among their arguments, element by element.

What is not chosen gets an exact zero, from `np.where` and never from a product with a mask, so an
infinite cotangent does not reach it as a NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tapec_runtime.registry import composite, elementwise
from tapec_runtime.samples import ANY, REAL, case, over, via

_MASK = np.array([True, False, True])

elementwise(
    np.where,
    None,
    lambda g, ans, condition, x, y: np.where(condition, g, 0.0),
    lambda g, ans, condition, x, y: np.where(condition, 0.0, g),
    discards=True,
    samples=[case(_MASK, ANY(2, 3), ANY(3)), case(_MASK, ANY(), 0.0)],
)


def _share(g: Any, beaten: Any, tied: Any) -> Any:
    return np.where(beaten, 0.0, np.where(tied, 0.5 * g, g))


_PAIRS = over(REAL, REAL)
elementwise(
    np.maximum,
    lambda g, ans, x, y: _share(g, x < y, x == y),
    lambda g, ans, x, y: _share(g, y < x, x == y),
    discards=True,
    samples=_PAIRS,
)
elementwise(
    np.minimum,
    lambda g, ans, x, y: _share(g, x > y, x == y),
    lambda g, ans, x, y: _share(g, y > x, x == y),
    discards=True,
    samples=_PAIRS,
)
for _ignoring_nan in (np.fmax, np.fmin):
    elementwise(
        _ignoring_nan,
        lambda g, ans, x, y: _share(g, x != ans, x == y),
        lambda g, ans, x, y: _share(g, y != ans, x == y),
        discards=True,
        samples=(*_PAIRS, case(REAL(2), np.array([np.nan, 0.0]))),
    )

# The builtins return their first argument unless the second beats it.
elementwise(
    max,
    lambda g, ans, x, y: 0.0 if y > x else g,
    lambda g, ans, x, y: g if y > x else 0.0,
    discards=True,
    samples=[case(REAL(), REAL())],
)
elementwise(
    min,
    lambda g, ans, x, y: 0.0 if y < x else g,
    lambda g, ans, x, y: g if y < x else 0.0,
    discards=True,
    samples=[case(REAL(), REAL())],
)

elementwise(
    np.copysign,
    lambda g, ans, x, y: g * np.sign(x) * np.sign(ans),
    None,
    also=[math.copysign],
    samples=_PAIRS,
)
elementwise(np.nextafter, lambda g, ans, x, y: g, None, also=[math.nextafter], samples=_PAIRS)
elementwise(
    np.heaviside,
    None,
    lambda g, ans, x, at_zero: np.where(x == 0, g, 0.0),
    discards=True,
    samples=(*_PAIRS, case(np.arange(-1.0, 2.0), REAL())),
)


@composite(
    np.clip,
    method="clip",
    samples=[
        case(REAL(2, 3), -1.0, 1.0),
        case(REAL(2, 3), REAL(3), None),
        case(REAL(4), REAL(), REAL(2, 1)),
        via(lambda a: a.clip(max=0.5), REAL(4)),
    ],
)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low = min if a_min is None else a_min
    high = max if a_max is None else a_max
    if low is None:
        return np.positive(a) if high is None else np.minimum(a, high)
    return np.maximum(a, low) if high is None else np.minimum(np.maximum(a, low), high)
