"""TensorFlow's spellings of the tape, so that code written for it runs with `from tapec import tf`.

This is a thin layer over the same tape and rules. TensorFlow's own habits live only here.
"""

# ruff: noqa: F401

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.tf import docstrings, errors, image, keras, linalg, math, nest, nn, random
from tapec.tf.arrays import (
    broadcast_to,
    cast,
    clip_by_norm,
    clip_by_value,
    complex,
    concat,
    expand_dims,
    eye,
    fill,
    gather,
    identity,
    linspace,
    one_hot,
    ones,
    ones_like,
    range,
    rank,
    reshape,
    shape,
    size,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unstack,
    where,
    zeros,
    zeros_like,
)
from tapec.tf.gradients import RegisterGradient, custom_gradient, recompute_grad, stop_gradient
from tapec.tf.linalg import einsum, matmul, norm, tensordot
from tapec.tf.math import (
    abs,
    acos,
    add,
    add_n,
    argmax,
    argmin,
    asin,
    atan,
    atan2,
    cos,
    cosh,
    cumsum,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    round,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    truediv,
)
from tapec.tf.namespaces import refusing
from tapec.tf.tensors import Tensor, TensorShape, Variable, constant, convert_to_tensor, string
from tapec_runtime.tape.gradient_tape import GradientTape, UnconnectedGradients
from tapec_runtime.tape.variables import Module

__getattr__ = refusing(__name__)

float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
int8, int16, int32, int64, uint8 = map(np.dtype, ("int8", "int16", "int32", "int64", "uint8"))
complex64, complex128, bool = map(np.dtype, ("complex64", "complex128", "bool"))
newaxis = None


def function(func: Callable[..., Any] | None = None, *settings: Any, **options: Any) -> Any:
    return (lambda decorated: decorated) if func is None else func


def enable_eager_execution(*args: Any, **kwargs: Any) -> None:
    pass


def executing_eagerly() -> Any:
    return True


docstrings.attach(sys.modules[__name__])
