"""NumPy's ufuncs: their promotion and broadcasting, and the formula of each for one element."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import EXACT_IN_FLOAT, is_supported
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import ranges
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import BOOL, FALSE, FLOAT, INT, TRUE, Expr, apply
from tapec.backends.native.loops.nodes import Scalar, Value
from tapec.backends.native.lowering.broadcasting import (
    check_fits,
    common_shape,
    element_in,
    memory_order,
)
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.operands import (
    Number,
    array,
    number,
    python_type,
    shape_of,
    static,
)
from tapec_runtime import kernels

Formula = Callable[..., Expr]

# The ufuncs that are operations of the loop IR just as they are.
_DIRECT = ex.COMPARISONS | {
    *("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum"),
    *("sqrt", "cbrt", "hypot", "copysign", "logaddexp"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arctan2"),
    *("arcsinh", "arccosh", "arctanh"),
}
# Beyond this, repeated multiplication loses more than `pow` does.
_HIGHEST_PRODUCT = 8


def is_nan(x: Expr) -> Expr:
    return x.differs(x) if x.dtype.kind == "f" else FALSE


def is_inf(x: Expr) -> Expr:
    return abs(x).equals(math.inf) if x.dtype.kind == "f" else FALSE


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf if x.dtype.kind == "f" else TRUE


def _rounding(name: str) -> Formula:
    return lambda x: apply(name, x) if x.dtype.kind == "f" else x


def _logical(name: str) -> Formula:
    return lambda *args: apply(name, *(ex.cast(arg, BOOL) for arg in args))


def _sign(x: Expr) -> Expr:
    return ex.select(is_nan(x), x, ex.cast(x > 0, x.dtype) - ex.cast(x < 0, x.dtype))


def _remainder(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind != "f":
        return x % y
    left = apply("fmod", x, y)
    corrected = ex.select((y < 0).differs(left < 0), left + y, left)
    return ex.select(left.equals(0), apply("copysign", ex.constant(0, x.dtype), y), corrected)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind != "f":
        return x // y
    left = apply("fmod", x, y)
    whole = (x - left) / y - ex.cast(left.differs(0) & (y < 0).differs(left < 0), x.dtype)
    signed = ex.select(whole.equals(0), apply("copysign", whole, x / y), apply("rint", whole))
    return ex.select(y.equals(0), x / y, signed)


def power(x: Expr, y: Expr) -> Expr:
    exponent = y.known
    if x.dtype.kind == "f":
        is_single = not (x.axes or x.loads or x.depth)
        if is_single and exponent not in (-1, 0, 1, 2):  # It is rounded once, as Python's is.
            return apply("power", x, y)
        if y.op == "cast" and y.args[0].dtype.kind != "f" and x.dtype == FLOAT:
            return apply("whole_power", x, y)
        if exponent == 0.5:
            return apply("sqrt", x)
        if exponent in (-1, -2):
            return 1 / x if exponent == -1 else 1 / (x * x)
        if exponent not in range(_HIGHEST_PRODUCT + 1):
            return apply("power", x, y)
    elif exponent is None or exponent < 0:
        raise Unsupported("an integer's exponent is not a constant")
    return _multiplied(x, int(exponent))


def _multiplied(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else ex.constant(1, x.dtype)
    half = _multiplied(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


FORMULAS: dict[np.ufunc, Formula] = {
    **{getattr(np, name): functools.partial(apply, name) for name in _DIRECT},
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    np.fmax: lambda x, y: ex.select((x >= y) | is_nan(y), x, y),
    np.fmin: lambda x, y: ex.select((x <= y) | is_nan(y), x, y),
    np.greater: lambda x, y: x > y,
    np.greater_equal: lambda x, y: x >= y,
    np.logical_and: _logical("bitwise_and"),
    np.logical_or: _logical("bitwise_or"),
    np.logical_xor: _logical("bitwise_xor"),
    np.logical_not: _logical("invert"),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: lambda x: abs(x) if x.dtype.kind in "if" else x,
    np.fabs: abs,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.power: power,
    np.float_power: power,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.isnan: is_nan,
    np.isinf: is_inf,
    np.isfinite: is_finite,
    np.signbit: lambda x: apply("copysign", ex.constant(1, x.dtype), x) < 0,
    np.heaviside: lambda x, y: ex.select(
        is_nan(x), x, ex.select(x.equals(0), y, ex.cast(x > 0, x.dtype))
    ),
    np.reciprocal: lambda x: 1 / x,
    np.fmod: functools.partial(apply, "fmod"),
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x * (180 / math.pi)),
}
_FLOATS_ONLY = frozenset({np.reciprocal, np.fmod})


def promoted(operands: Sequence[Number], promote: Callable[..., Any]) -> Any:
    """Return `promote(*dtypes)`, in which a Python int or float is given as its type."""

    def readings(value: Number) -> list[Any]:
        if isinstance(value, View) or value.python is FALSE or value.dtype not in (INT, FLOAT):
            return [value.dtype]
        return [python_type(value)] if value.python is TRUE else [python_type(value), value.dtype]

    try:
        results = {promote(*dtypes) for dtypes in itertools.product(*map(readings, operands))}
    except TypeError:
        raise Unsupported("NumPy has no such operation on these dtypes") from None
    if len(results) > 1:
        raise Unsupported("the dtype depends on whether a number is Python's or NumPy's")
    return results.pop()


def common_dtype(*operands: Number) -> np.dtype:
    """Return `np.result_type` of the operands."""
    return promoted(
        operands, lambda *kinds: np.result_type(*(k() if type(k) is type else k for k in kinds))
    )


def joined_dtype(scalars: Sequence[Scalar]) -> np.dtype:
    """Return the one dtype that holds a value which may be any of the scalars."""
    dtypes = {scalar.dtype for scalar in scalars}
    if len(dtypes) > 1 and not all(map(passes_for_float, scalars)):
        raise Unsupported(f"a value may be {' or '.join(sorted(map(str, dtypes)))}")
    return dtypes.pop() if len(dtypes) == 1 else FLOAT


def passes_for_float(x: Scalar) -> bool:
    """Tell whether a scalar is a float64, or a Python int that one holds exactly."""
    is_int = x.dtype == INT and x.python is TRUE
    return x.dtype == FLOAT or (is_int and max(map(abs, x.expr.interval)) <= EXACT_IN_FLOAT)


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Number]) -> tuple[np.dtype, ...]:
    """Return the dtypes that NumPy converts the operands to, and then that of the result."""

    def resolve(*kinds: Any) -> tuple[np.dtype, ...]:
        dtypes = ufunc.resolve_dtypes((*kinds, None))
        # Two Python ints are compared as objects.
        return tuple(INT if dtype.hasobject else dtype for dtype in dtypes)

    dtypes = promoted(operands, resolve)
    if not all(map(is_supported, dtypes)) or len(set(dtypes[:-1])) > 1:
        raise Unsupported("there is no machine code for these dtypes")
    return dtypes


def promoted_element(value: Number, shape: tuple[Expr, ...], dtype: np.dtype) -> Expr:
    element = element_in(value, shape)
    if dtype.kind in "iu" and not ranges.fits(element.interval, dtype):
        raise Unsupported(f"a Python integer may be too large for {dtype}")
    return ex.cast(element, dtype)


def elementwise(
    b: Builder, formula: Formula, operands: Sequence[Number], dtypes: Sequence[np.dtype]
) -> Number:
    """Broadcast the operands, convert each to its dtype, and apply a formula to the elements."""
    shape = common_shape(b, *map(shape_of, operands))
    elements = [
        promoted_element(x, shape, dtype) for x, dtype in zip(operands, dtypes, strict=True)
    ]
    return b.result(shape, formula(*elements), memory_order(operands, shape))


def in_place(b: Builder, target: Value, result: Number) -> View:
    """Store a ufunc's result as `out=` does."""
    if not isinstance(target, View) or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unsupported("the result cannot be stored there")
    if len(shape_of(result)) > target.ndim or not target.writeable:
        raise Unsupported("the result cannot be stored there")
    check_fits(b, shape_of(result), target.shape)
    b.assign(target, element_in(result, target.shape))
    return target


def apply_ufunc(ufunc: np.ufunc, b: Builder, *args: Value, out: Value = None) -> Number:
    if len(args) != ufunc.nin:
        raise Unsupported("its output is given by position")
    operands = [number(b, arg) for arg in args]
    dtypes = loop_dtypes(ufunc, operands)
    if ufunc in _FLOATS_ONLY and dtypes[0].kind != "f":
        raise Unsupported("it has machine code only for floats")
    result = elementwise(b, FORMULAS[ufunc], operands, dtypes[:-1])
    return result if out is None else in_place(b, out, result)


for _ufunc in FORMULAS:
    lowers(_ufunc)(functools.partial(apply_ufunc, _ufunc))


@lowers(np.where)
def where(b: Builder, condition: Value, x: Value, y: Value, /) -> View:
    operands = [number(b, operand) for operand in (condition, x, y)]
    dtype = common_dtype(*operands[1:])
    return array(b, elementwise(b, ex.select, operands, (BOOL, dtype, dtype)))


@lowers(np.clip)
def clip(b: Builder, a: Value, a_min: Value, a_max: Value) -> Value:
    a = array(b, a)
    low = b.call(np.positive, a) if a_min is None else b.call(np.maximum, a, a_min)
    return low if a_max is None else b.call(np.minimum, low, a_max)


@lowers(np.isclose)
def isclose(b: Builder, x: Value, y: Value, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Number:
    def close(x: Expr, y: Expr) -> Expr:
        within = abs(x - y) <= static(atol) + static(rtol) * abs(y)
        return (within & is_finite(y)) | x.equals(y)

    operands = [number(b, x), number(b, y)]
    dtype = common_dtype(*operands, Scalar(ex.constant(1, FLOAT), TRUE))
    return elementwise(b, close, operands, (dtype, dtype))


@lowers(np.allclose)
def allclose(b: Builder, x: Value, y: Value, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Value:
    return b.call(bool, b.call(np.all, isclose(b, x, y, rtol, atol)))


@lowers(kernels.root)
def root(b: Builder, squares: Value) -> Value:
    return b.call(np.sqrt, squares)


@lowers(kernels.absorb)
def absorb(b: Builder, product: Value, g: Value) -> Number:
    def absorbed(product: Expr, g: Expr) -> Expr:
        return ex.select(is_nan(product) & g.equals(0), 0, product)

    operands = [number(b, product), number(b, g)]
    result = elementwise(b, absorbed, operands, [operand.dtype for operand in operands])
    if isinstance(product, Scalar) and isinstance(result, Scalar):
        return Scalar(result.expr, product.python)
    return result
