"""`tf.random`: draws from NumPy's generator, so the numbers are not TensorFlow's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf.namespaces import refusing
from tapec.tf.tensors import Tensor, integers

__getattr__ = refusing(__name__)

_global_seed: int | None = None
#: By an operation's own seed. As in TensorFlow, that starts a sequence, and does not repeat a draw.
_generators: dict[int | None, np.random.Generator] = {}


def set_seed(seed: int | None) -> None:
    global _global_seed
    _global_seed = seed
    _generators.clear()


def _source(seed: int | None) -> np.random.Generator:
    if seed not in _generators:
        _generators[seed] = np.random.default_rng(_global_seed if seed is None else seed)
    return _generators[seed]


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: Any = None,
) -> Any:
    return Tensor(_source(seed).standard_normal(integers(shape)), dtype) * stddev + mean


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: Any = None,
) -> Any:
    if np.dtype(dtype).kind in "iu":
        return Tensor(_source(seed).integers(int(minval), int(maxval), integers(shape)), dtype)
    width = (1 if maxval is None else maxval) - minval
    return Tensor(_source(seed).random(integers(shape)), dtype) * width + minval
