"""Functions of complex numbers, each in terms of the lowerings for real ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import COMPLEX, FALSE, FLOAT, Expr, apply
from tapec.backends.native.loops.nodes import (
    Complex,
    Known,
    Scalar,
    Value,
    involves_complex,
    is_complex_dtype,
)
from tapec.backends.native.lowering import indexing
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_complex
from tapec.backends.native.lowering.complex_values import part_of, planar_views
from tapec.backends.native.lowering.operands import number, static, value_of
from tapec.backends.native.lowering.ufuncs import elementwise, is_nan
from tapec_runtime import kernels

_PARTS = ("real", "imag")
_LARGEST_POWER = 8


def _linear(function: Any, b: Builder, operand: Value, *args: Value, **kwargs: Value) -> Complex:
    """Apply to each part a function that only moves, adds up or converts its first argument."""
    options = [*args, *kwargs.values()]
    if any(involves_complex(x) != is_complex_dtype(x) for x in options):
        raise Unsupported("an option is complex")
    if any(isinstance(x, Known) and x.value is not Ellipsis and not _is_option(x) for x in options):
        raise Unsupported("it changes a complex number's dtype")
    if isinstance(operand, View) and function in (np.asarray, np.asanyarray):
        function = np.array
    args, kwargs = tuple(map(_real_dtype, args)), {k: _real_dtype(x) for k, x in kwargs.items()}
    return Complex(
        *(b.call(function, part_of(b, operand, name), *args, **kwargs) for name in _PARTS)
    )


def _is_option(value: Known) -> bool:
    return is_complex_dtype(value) or value.value in ("C", "F", "K")


def _real_dtype(value: Value) -> Value:
    return Known(FLOAT) if is_complex_dtype(value) else value


def _created(function: Any, b: Builder, *args: Value, **kwargs: Value) -> Complex:
    """Make an array of real numbers as a complex one."""
    dtypes = [x for x in (*args[1:], *kwargs.values()) if isinstance(x, Known)]
    if not all(map(_is_option, dtypes)):
        raise Unsupported("it changes a complex number's dtype")
    first = args[0].real if isinstance(args[0], Complex) else args[0]
    options = {name: _real_dtype(value) for name, value in kwargs.items()}
    real = b.call(function, first, *map(_real_dtype, args[1:]), **options)
    return Complex(real, b.call(np.zeros_like, real))


def _of_real_part(function: Any, b: Builder, z: Value, *args: Value) -> Value:
    return b.call(function, part_of(b, z, "real"), *args)


def _bilinear(function: Any, b: Builder, x: Value, y: Value, /) -> Complex:
    def product(first: str, second: str) -> Any:
        return b.call(function, part_of(b, x, first), part_of(b, y, second))

    if not involves_complex(x):
        return Complex(*(product("real", name) for name in _PARTS))
    if not involves_complex(y):
        return Complex(*(product(name, "real") for name in _PARTS))
    real = b.call(np.subtract, product("real", "real"), product("imag", "imag"))
    return Complex(real, b.call(np.add, product("real", "imag"), product("imag", "real")))


_function: Any
for _function in (
    *(operator.getitem, np.take, np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose),
    *(np.expand_dims, np.squeeze, np.reshape, np.flip, np.diagonal, np.diag, np.tril, np.triu),
    *(np.sum, np.mean, np.cumsum, np.concatenate, np.stack, np.broadcast_to, np.copy),
    *(np.array, np.asarray, np.asanyarray, np.astype, np.ndarray.astype, np.ndarray.copy),
    *(kernels.array, kernels.cast, kernels.snapshot, kernels.scatter),
    *(kernels.unbroadcast, kernels.unreduce),
):
    lowers_complex(_function)(functools.partial(_linear, _function))
for _function in (np.zeros, np.ones, np.empty, np.eye, np.zeros_like, np.ones_like, np.empty_like):
    lowers_complex(_function)(functools.partial(_created, _function))
for _function in (len, np.shape, np.ndim, np.size):
    lowers_complex(_function)(functools.partial(_of_real_part, _function))
for _function in (np.matmul, operator.matmul, np.dot, np.outer):
    lowers_complex(_function)(functools.partial(_bilinear, _function))


@lowers_complex(np.ravel)
def _ravel(b: Builder, z: Value, /) -> Complex:
    if not planar_views(z):
        raise Unsupported("whether it gives a view depends on the array's layout")
    return _linear(np.ravel, b, z)


def _pair(b: Builder, z: Value) -> Complex:
    if isinstance(z, tuple | list):
        return _linear(np.array, b, z)
    return Complex(*(part_of(b, z, name) for name in _PARTS))


lowers_complex(np.real)(lambda b, z: _pair(b, z).real)
lowers_complex(np.imag)(lambda b, z: _pair(b, z).imag)
lowers_complex(np.iscomplexobj)(lambda b, z: value_of(True))
lowers_complex(kernels.project)(lambda b, g, is_complex: g if static(is_complex) else g.real)


@lowers_complex(np.result_type)
def _result_type(b: Builder, *operands: Value) -> Value:
    for operand in operands:
        if not is_complex_dtype(operand):
            _pair(b, operand)
    return Known(COMPLEX)


@lowers_complex(isinstance)
def _isinstance(b: Builder, z: Value, kind: Value, /) -> Value:
    if not isinstance(z, Complex):
        raise Unsupported("only Python can tell an object's class")
    return b.call(isinstance, z.real, kind)


@lowers_complex(kernels.any_nan)
def _any_nan(b: Builder, *values: Value) -> Value:
    parts = ((z.real, z.imag) if isinstance(z, Complex) else (z,) for z in values)
    return b.call(kernels.any_nan, *(part for pair in parts for part in pair))


@lowers_complex(kernels.assigned)
def _assigned(b: Builder, value: Value, target: Value) -> Value:
    if isinstance(target, View):
        raise Unsupported("the result cannot be stored there")
    if not isinstance(target, Complex) or isinstance(target.real, Scalar):
        return value
    return Complex(*(b.call(kernels.assigned, part_of(b, value, x), target.real) for x in _PARTS))


@lowers_complex(np.where)
def _where(b: Builder, condition: Value, x: Value, y: Value, /) -> Complex:
    condition = number(b, condition)
    parts = (b.call(np.where, condition, part_of(b, x, k), part_of(b, y, k)) for k in _PARTS)
    return Complex(*parts)


def store(b: Builder, target: Value, index: Value, value: Value, accumulate: bool) -> None:
    if not isinstance(target, Complex):
        raise Unsupported("a complex number is stored in a real array")
    # Both parts are read before either is written.
    parts = [indexing.snapshot(b, number(b, part_of(b, value, name))) for name in _PARTS]
    for half, part in zip((target.real, target.imag), parts, strict=True):
        indexing.store(b, half, index, part, accumulate)


# Elementwise functions. A formula takes the real and imaginary part of each operand in turn.

Formula = Callable[..., tuple[Expr, ...]]


def _multiply(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    return a * c - b * d, a * d + b * c


def _divide(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    """Scale by the divisor's larger part, as Smith does, so that its square cannot overflow."""
    is_wide, is_zero = abs(c) >= abs(d), c.equals(0) & d.equals(0)
    large, small = ex.select(is_wide, c, d), ex.select(is_wide, d, c)
    ratio = ex.select(is_zero, 0, small / large)
    scale = ex.select(is_zero, 0, large + small * ratio)
    real = ex.select(is_wide, a + b * ratio, a * ratio + b)
    return real / scale, ex.select(is_wide, b - a * ratio, b * ratio - a) / scale


def _exp(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    size = apply("exp", a)
    return size * apply("cos", b), ex.select(b.equals(0), b, size * apply("sin", b))


def _absorb(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    is_lost = (is_nan(a) | is_nan(b)) & c.equals(0) & d.equals(0)
    return ex.select(is_lost, 0, a), ex.select(is_lost, 0, b)


_OPERATORS: dict[tuple[Any, ...], Formula] = {
    (np.add, operator.add): lambda a, b, c, d: (a + c, b + d),
    (np.subtract, operator.sub): lambda a, b, c, d: (a - c, b - d),
    (np.multiply, operator.mul): _multiply,
    (np.divide, operator.truediv): _divide,
    (np.negative, operator.neg): lambda a, b: (-a, -b),
    (np.equal, operator.eq): lambda a, b, c, d: (a.equals(c) & b.equals(d),),
    (np.not_equal, operator.ne): lambda a, b, c, d: (a.differs(c) | b.differs(d),),
    (np.absolute, abs, operator.abs): lambda a, b: (apply("hypot", a, b),),
    (np.conjugate,): lambda a, b: (a, -b),
    (np.square,): lambda a, b: _multiply(a, b, a, b),
    (np.angle,): lambda a, b: (apply("arctan2", b, a),),
    (np.exp,): _exp,
    (np.sin,): lambda a, b: (
        apply("sin", a) * apply("cosh", b),
        apply("cos", a) * apply("sinh", b),
    ),
    (np.cos,): lambda a, b: (
        apply("cos", a) * apply("cosh", b),
        -apply("sin", a) * apply("sinh", b),
    ),
}


def _elementwise(formula: Formula, is_operator: bool, b: Builder, *args: Value) -> Value:
    if 2 * len(args) != formula.__code__.co_argcount:
        raise Unsupported("it has no machine code for these arguments")
    pairs = [_pair(b, arg) for arg in args]
    parts = [part for z in pairs for part in (z.real, z.imag)]
    scalars = [part for part in parts if isinstance(part, Scalar)]
    all_python = is_operator and len(scalars) == len(parts)
    python = ex.all_of(part.python for part in scalars) if all_python else FALSE
    if formula is _divide and python is not FALSE and not b.is_derived:
        is_zero = scalars[2].expr.equals(0) & scalars[3].expr.equals(0)
        b.check(~(python & is_zero), ZeroDivisionError, "complex division by zero")

    def part(k: int) -> Any:
        result = elementwise(b, lambda *exprs: formula(*exprs)[k], parts, [FLOAT] * len(parts))
        return Scalar(result.expr, python) if isinstance(result, Scalar) else result

    is_real = len(formula(*[ex.constant(1, FLOAT)] * len(parts))) == 1
    return part(0) if is_real else Complex(part(0), part(1))


for _spellings, _formula in _OPERATORS.items():
    for _place, _function in enumerate(_spellings):
        lowers_complex(_function)(functools.partial(_elementwise, _formula, _place > 0))


@lowers_complex(kernels.item)
def _item(b: Builder, z: Value, /) -> Complex:
    pair = _pair(b, z)
    return Complex(b.call(float, pair.real), b.call(float, pair.imag))


@lowers_complex(kernels.absorb)
def _absorbed(b: Builder, product: Value, g: Value, /) -> Value:
    both: Any = _elementwise(_absorb, False, b, product, g)
    return both if involves_complex(product) else both.real


@lowers_complex(np.power, operator.pow)
def _power(b: Builder, z: Value, exponent: Value, /) -> Value:
    times = static(exponent)
    is_pythons = isinstance(z, Complex) and getattr(z.real, "python", FALSE) is not FALSE
    if is_pythons or times not in range(2, _LARGEST_POWER + 1):
        raise Unsupported("it has machine code only for small whole powers")
    return functools.reduce(functools.partial(b.call, np.multiply), [z] * int(times))
