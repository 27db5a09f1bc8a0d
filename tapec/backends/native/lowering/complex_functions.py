"""Functions of complex numbers, each in terms of the lowerings for real ones."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View, dense_strides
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
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers, lowers_complex
from tapec.backends.native.lowering.complex_values import part_of, planar_views
from tapec.backends.native.lowering.operands import number, static, value_of
from tapec.backends.native.lowering.ufuncs import elementwise, is_finite, is_inf, is_nan
from tapec_runtime import kernels

_PARTS = ("real", "imag")
_LARGEST_POWER = 8
# What a root's operand is scaled by, and then the root: if it is tiny, and otherwise.
_ROOT_SCALES = (2.0**200, 0.25), (2.0**-100, 2.0)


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


def _bilinear(
    function: Any,
    b: Builder,
    x: Value,
    y: Value,
    /,
    *args: Value,
    before: Any = (),
    **kwargs: Value,
) -> Complex:
    def product(first: str, second: str) -> Any:
        factors = part_of(b, x, first), part_of(b, y, second)
        return b.call(function, *before, *factors, *args, **kwargs)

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
for _function in (np.matmul, operator.matmul, np.dot, np.outer, np.tensordot, np.convolve):
    lowers_complex(_function)(functools.partial(_bilinear, _function))


@lowers_complex(kernels.contract)
def _contract(b: Builder, subscripts: Value, x: Value, y: Value, /, shape: Value = None) -> Value:
    return _bilinear(kernels.contract, b, x, y, shape, before=[subscripts])


@lowers_complex(np.ravel)
def _ravel(b: Builder, z: Value, /) -> Complex:
    if planar_views(z):
        return _linear(np.ravel, b, z)
    real = z.real if isinstance(z, Complex) else None
    if not isinstance(real, View) or real.strides != tuple(
        2 * x for x in dense_strides(real.shape)
    ):
        raise Unsupported("whether it gives a view depends on the array's layout")
    return _linear(np.reshape, b, z, value_of(-1))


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
    if not isinstance(z, Complex) or (
        isinstance(z.real, Scalar) and static(kind) is not np.ndarray
    ):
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


def _log(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Near the unit circle, the modulus itself has lost the digits that its logarithm needs."""
    large, small = ex.maximum(abs(a), abs(b)), ex.minimum(abs(a), abs(b))
    near = 0.5 * apply("log1p", (large - 1) * (large + 1) + small * small)
    is_near = (large > 0.5) & (large < 1.5)
    return ex.select(is_near, near, apply("log", apply("hypot", a, b))), apply("arctan2", b, a)


def _sqrt(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The larger part comes from a sum of moduli, and the other from that, without cancellation."""
    is_tiny = (abs(a) < 2.0**-900) & (abs(b) < 2.0**-900)
    scale, back = (ex.select(is_tiny, ex.constant(x, FLOAT), y) for x, y in _ROOT_SCALES)
    large = back * apply("sqrt", (abs(a * scale) + apply("hypot", a * scale, b * scale)) / 2)
    small = ex.select(large.equals(0), 0, abs(b) / (2 * large))
    large, small = (ex.select(is_inf(b), math.inf, part) for part in (large, small))
    return ex.select(a < 0, small, large), apply("copysign", ex.select(a < 0, large, small), b)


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
    (np.isnan,): lambda a, b: (is_nan(a) | is_nan(b),),
    (np.isinf,): lambda a, b: (is_inf(a) | is_inf(b),),
    (np.isfinite,): lambda a, b: (is_finite(a) & is_finite(b),),
    (np.exp,): _exp,
    (np.log,): _log,
    (np.sqrt,): _sqrt,
    (np.sinh,): lambda a, b: (
        apply("sinh", a) * apply("cos", b),
        apply("cosh", a) * apply("sin", b),
    ),
    (np.cosh,): lambda a, b: (
        apply("cosh", a) * apply("cos", b),
        apply("sinh", a) * apply("sin", b),
    ),
    (np.sin,): lambda a, b: (
        apply("sin", a) * apply("cosh", b),
        apply("cos", a) * apply("sinh", b),
    ),
    (np.cos,): lambda a, b: (
        apply("cos", a) * apply("cosh", b),
        -apply("sin", a) * apply("sinh", b),
    ),
}


def _scaled(formula: Formula, b: Builder, *args: Value) -> Complex | None:
    """A derivative's own product with a real number need not treat that as a complex one."""
    if formula not in (_multiply, _divide):
        return None
    z, factor = args[::-1] if formula is _multiply and not isinstance(args[0], Complex) else args
    if not (isinstance(z, Complex) and isinstance(factor, Scalar | View)):
        return None
    operation = np.multiply if formula is _multiply else np.divide
    return Complex(*(b.call(operation, part, factor) for part in (z.real, z.imag)))


def _elementwise(formula: Formula, is_operator: bool, b: Builder, *args: Value) -> Value:
    if 2 * len(args) != formula.__code__.co_argcount:
        raise Unsupported("it has no machine code for these arguments")
    if b.is_derived and (scaled := _scaled(formula, b, *args)):
        return scaled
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


@lowers(complex)
def _complex(b: Builder, real: Value, imag: Value, /) -> Complex:
    if not (isinstance(real, Scalar) and isinstance(imag, Scalar)):
        raise Unsupported("it has machine code only for real scalars")
    return Complex(b.call(float, real), b.call(float, imag))


@lowers(np.complex128)
@lowers_complex(np.complex128)
def _complex128(b: Builder, z: Value, /) -> Complex:
    pair = _pair(b, z)
    if not (isinstance(pair.real, Scalar) and isinstance(pair.imag, Scalar)):
        raise Unsupported("it has machine code only for scalars")
    return Complex(Scalar(pair.real.expr, FALSE), Scalar(pair.imag.expr, FALSE))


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
