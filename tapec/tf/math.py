"""`tf.math`: elementwise functions and reductions, each in terms of NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.tf.namespaces import refusing
from tapec.tf.tensors import alike, convert_to_tensor, flag, integers

__getattr__ = refusing(__name__)


def _unary(function: Any) -> Callable[..., Any]:
    return lambda x, name=None: function(convert_to_tensor(x))


def _part(function: Any) -> Callable[..., Any]:
    return lambda input, name=None: function(convert_to_tensor(input))


def _binary(function: Any) -> Callable[..., Any]:
    return lambda x, y, name=None: function(*alike(x, y))


def _reduction(function: Any) -> Callable[..., Any]:
    def reduce(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Any = None
    ) -> Any:
        x = convert_to_tensor(input_tensor)
        result = function(x, axis=integers(axis), keepdims=flag(keepdims, "keepdims"))
        return result.astype(x.dtype) if x.dtype.kind in "iu" else result

    return reduce


def _logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    peak = np.max(x.numpy(), axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.sum(np.exp(x - peak), axis, keepdims=True)) + peak
    return total if keepdims else np.squeeze(total, axis)


abs = _unary(np.abs)
acos, asin, atan = map(_unary, (np.arccos, np.arcsin, np.arctan))
acosh, asinh, atanh = map(_unary, (np.arccosh, np.arcsinh, np.arctanh))
cos, sin, tan = map(_unary, (np.cos, np.sin, np.tan))
cosh, sinh, tanh = map(_unary, (np.cosh, np.sinh, np.tanh))
exp, expm1, log, log1p = map(_unary, (np.exp, np.expm1, np.log, np.log1p))
ceil, floor, round, sign = map(_unary, (np.ceil, np.floor, np.rint, np.sign))
negative, reciprocal, sqrt, square = map(_unary, (np.negative, np.reciprocal, np.sqrt, np.square))
angle, imag, real = map(_part, (np.angle, np.imag, np.real))
conj = _unary(np.conj)
is_finite, is_inf, is_nan = map(_unary, (np.isfinite, np.isinf, np.isnan))
logical_not = _unary(np.logical_not)
rsqrt = _unary(lambda x: 1 / np.sqrt(x))
log_sigmoid = _unary(lambda x: -softplus(-x))
sigmoid = _unary(lambda x: np.exp(log_sigmoid(x)))

add, subtract, multiply = map(_binary, (np.add, np.subtract, np.multiply))
divide, pow = map(_binary, (np.divide, np.power))
truediv = divide
equal, not_equal = map(_binary, (operator.eq, operator.ne))
less, less_equal = map(_binary, (operator.lt, operator.le))
greater, greater_equal = map(_binary, (operator.gt, operator.ge))
logical_and, logical_or = map(_binary, (np.logical_and, np.logical_or))
squared_difference = _binary(lambda x, y: np.square(x - y))
# A tie gives the whole gradient to the first argument, where NumPy's rules split it.
maximum = _binary(lambda x, y: np.where((x >= y) | (x != x), x, y))
minimum = _binary(lambda x, y: np.where((x <= y) | (x != x), x, y))

reduce_sum, reduce_mean, reduce_prod = map(_reduction, (np.sum, np.mean, np.prod))
reduce_max, reduce_min = map(_reduction, (np.max, np.min))
reduce_all, reduce_any = map(_reduction, (np.all, np.any))
reduce_std, reduce_variance, reduce_logsumexp = map(_reduction, (np.std, np.var, _logsumexp))


def atan2(y: Any, x: Any, name: Any = None) -> Any:
    return np.arctan2(*alike(y, x))


def softplus(features: Any, name: Any = None) -> Any:
    return np.logaddexp(convert_to_tensor(features), 0)


def add_n(inputs: Any, name: Any = None) -> Any:
    return reduce_sum(list(inputs), 0)


def argmax(input: Any, axis: Any = None, output_type: Any = np.int64, name: Any = None) -> Any:
    return np.argmax(convert_to_tensor(input), integers(axis) or 0).astype(output_type)


def argmin(input: Any, axis: Any = None, output_type: Any = np.int64, name: Any = None) -> Any:
    return np.argmin(convert_to_tensor(input), integers(axis) or 0).astype(output_type)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Any:
    x, step = convert_to_tensor(x), -1 if flag(reverse, "reverse") else 1
    terms = np.moveaxis(x, integers(axis), 0)[::step]
    if flag(exclusive, "exclusive"):
        terms = np.concatenate([np.zeros(terms[:1].shape, x.dtype), terms[:-1]])
    return np.moveaxis(np.cumsum(terms, 0)[::step], 0, integers(axis)).astype(x.dtype)
