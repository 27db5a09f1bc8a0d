"""Random draws whose parameters are active, as functions of a draw that has none.

Each takes from the generator just what NumPy's own method would, so the stream is unchanged.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime.tape.graph import plain


def _shape(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*map(np.shape, parameters)) or None if size is None else size


def _scale(scale: Any) -> Any:
    if np.any(plain(scale) < 0):
        raise ValueError("scale < 0")
    return scale


def _normal(random: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + _scale(scale) * random.standard_normal(_shape(size, loc, scale))


def _lognormal(random: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(random, mean, sigma, size))


def _uniform(random: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + (high - low) * random.random(_shape(size, low, high))


def _exponential(random: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * random.standard_exponential(_shape(size, scale))


def _permutation(random: Any, x: Any) -> Any:
    return x[random.permutation(len(x))]


def _choice(random: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    chosen = random.choice(a if np.ndim(a) == 0 else len(a), size, replace, plain(p))
    return chosen if np.ndim(a) == 0 else a[chosen]


#: By the name of the method of a `Generator` or a `RandomState`. Lists must be made arrays first.
DRAWS: dict[str, Callable[..., Any]] = {
    draw.__name__[1:]: draw
    for draw in (_normal, _lognormal, _uniform, _exponential, _permutation, _choice)
}
