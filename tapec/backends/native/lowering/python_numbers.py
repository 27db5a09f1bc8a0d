"""Python's operators, builtins and `math`, which raise where NumPy's ufuncs give inf or NaN.

An operator is its ufunc, and then the checks that apply if all its operands are Python's numbers.
A Python int is held in 64 bits, and Python takes over before it would wrap around: see `limits`.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
from typing import Any

import numpy as np

from tapec.backends.native.loading.conventions import EXACT_IN_FLOAT
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import BOOL, FALSE, FLOAT, INT, TRUE, Expr
from tapec.backends.native.loops.nodes import Block, Boxed, If, Known, Limitation, Scalar, Value
from tapec.backends.native.lowering import ufuncs
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers
from tapec.backends.native.lowering.joins import Join, is_uniform
from tapec.backends.native.lowering.operands import (
    converted,
    element_of,
    integer,
    python_int,
    python_type,
    shape_of,
    static,
    truth,
)
from tapec.backends.native.lowering.ufuncs import is_finite, is_inf, is_nan
from tapec.ir import nodes as ir
from tapec_runtime import kernels
from tapec_runtime.errors import NeedsCare, SpeculationError

TOO_WIDE = Limitation(
    "An integer has outgrown the 64 bits that machine code gives it. "
    'backend="numpy" keeps Python\'s unlimited integers.'
)
_COMPLEX = Limitation(
    "A negative float was raised to a fractional power, which machine code cannot make complex. "
    'backend="numpy" can.'
)
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_LOGIC = {
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def _operator(ufunc: np.ufunc, b: Builder, *args: Value) -> Value:
    scalars = [arg for arg in args if isinstance(arg, Scalar)]
    if not any(isinstance(arg, View) for arg in args) and len(scalars) < len(args):
        return _on_objects(ufunc, *args)
    python = ex.all_of(arg.python for arg in scalars) if len(scalars) == len(args) else FALSE
    if python is FALSE:
        return b.call(ufunc, *args)
    if ufunc in _ARITHMETIC.values() and all(arg.dtype == BOOL for arg in scalars):
        if python is not TRUE:
            raise Unsupported("the result depends on whether a bool is Python's or NumPy's")
        scalars = [python_int(ex.cast(arg.expr, INT)) for arg in scalars]
    if ufunc is np.power and python is TRUE and (scalars[1].expr < 0) is TRUE:
        scalars = [Scalar(ex.cast(arg.expr, FLOAT), TRUE) for arg in scalars]
    result = b.call(ufunc, *scalars).expr
    if result.dtype == BOOL and {arg.dtype for arg in scalars} == {INT, FLOAT}:
        result = b.let(ex.select(python, _compared(ufunc, result, *scalars), result))
    if result.dtype != BOOL:
        exprs = [ex.cast(arg.expr, result.dtype) for arg in scalars]
        for fails, exception, message in _failures(ufunc, result, *exprs):
            # A backward sweep computes integers again, perhaps after a forward one in Python.
            if not b.is_derived or message is TOO_WIDE:
                b.check(~(fails & python), exception, message)
    return Scalar(result, python)


def _compared(ufunc: np.ufunc, rounded: Expr, x: Scalar, y: Scalar) -> Expr:
    """Compare an int with a float exactly, given the answer for the nearest float to the int."""
    whole = x.expr if x.dtype == INT else y.expr
    if max(map(abs, whole.interval)) <= EXACT_IN_FLOAT:
        return rounded
    nearest = ex.cast(whole, FLOAT)
    is_top = nearest >= 2.0**63
    error = ex.select(
        is_top, -ex.ONE, whole - ex.cast(ex.select(is_top, 0.0 * nearest, nearest), INT)
    )
    sides = (error, ex.ZERO) if x.dtype == INT else (ex.ZERO, error)
    is_tie = ex.cast(x.expr, FLOAT).equals(ex.cast(y.expr, FLOAT))
    return ex.select(is_tie, ufuncs.FORMULAS[ufunc](*sides), rounded)


def _failures(
    ufunc: np.ufunc, result: Expr, x: Expr, y: Expr = ex.ZERO
) -> list[tuple[Expr, type[Exception], str]]:
    """List the ways in which an operation on Python's numbers raises."""
    failures: list[tuple[Expr, type[Exception], str]] = []
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        failures.append((y.equals(0), ZeroDivisionError, "division by zero"))
    if ufunc in (np.left_shift, np.right_shift):
        failures.append((y < 0, ValueError, "negative shift count"))
    if result.dtype == INT:
        return [*failures, (_wraps(ufunc, result, x, y), SpeculationError, TOO_WIDE)]
    if ufunc is np.power:
        finite = is_finite(x) & is_finite(y)
        return [
            (
                x.equals(0) & (y < 0) & finite,
                ZeroDivisionError,
                "0.0 cannot be raised to a negative power",
            ),
            (_is_complex_power(x, y), SpeculationError, _COMPLEX),
            (is_inf(result) & finite, OverflowError, "Numerical result out of range"),
        ]
    return failures


def _is_complex_power(x: Expr, y: Expr) -> Expr:
    if y.known is not None and y.known % 1 == 0:
        return FALSE
    return (x < 0) & is_finite(x) & (ex.apply("floor", y) < y)


def _wraps(ufunc: np.ufunc, result: Expr, x: Expr, y: Expr) -> Expr:
    if ufunc in (np.add, np.subtract, np.multiply):
        return ex.overflows(ufunc.__name__, x, y)
    if ufunc in (np.negative, np.absolute):
        return x.equals(-(2**63))
    if ufunc is np.floor_divide:
        return x.equals(-(2**63)) & y.equals(-1)
    if ufunc is np.left_shift:
        return ex.apply("right_shift", result, y).differs(x)
    if ufunc is np.power and y.known > 1:
        largest = int(2 ** (63 / y.known) * (1 - 1e-15))
        return (x > largest) | (x < -largest)
    return FALSE


def _on_objects(ufunc: np.ufunc, *args: Value) -> Value:
    """Join or compare tuples such as shapes, or compare constants such as dtypes."""
    match args:
        case (tuple() as x, tuple() as y) if ufunc is np.add:
            return x + y
        case (tuple() as x, Scalar() as times) if ufunc is np.multiply:
            return x * static(times)
        case (tuple() as x, tuple() as y) if ufunc in (np.equal, np.not_equal):
            if all(isinstance(item, Scalar) and item.dtype == INT for item in x + y):
                same = ex.all_of(m.expr.equals(n.expr) for m, n in zip(x, y, strict=False))
                same &= len(x) == len(y)
                return Scalar(same if ufunc is np.equal else ~same, TRUE)
        case (Known(x), Known(y)) if ufunc in (np.equal, np.not_equal):
            if isinstance(x, np.dtype | str) and isinstance(y, np.dtype | str | type):
                return Scalar(ex.constant((x == y) == (ufunc is np.equal), BOOL), TRUE)
    raise Unsupported("an operand is not a real number or a plain array of them")


def _augmented(plain: Any, b: Builder, target: Value, operand: Value) -> Value:
    result = b.call(plain, target, operand)
    return ufuncs.in_place(b, target, result) if isinstance(target, View) else result


for _name, _ufunc in (_ARITHMETIC | _LOGIC).items():
    _plain = getattr(operator, _name)
    lowers(_plain, getattr(builtins, _name, _plain))(functools.partial(_operator, _ufunc))
    if _in_place := getattr(operator, f"i{_name.rstrip('_')}", None):
        lowers(_in_place)(functools.partial(_augmented, _plain))


def _real(b: Builder, value: Value) -> Expr:
    if not isinstance(value, Scalar | View) or shape_of(value):
        raise Unsupported("a scalar was expected")
    return b.let(element_of(value))


def _math(formula: ufuncs.Formula, pole: float | None, b: Builder, *args: Value) -> Scalar:
    """Lower a function of `math`, which is infinite at `pole` and overflows anywhere else."""
    exprs = [ex.cast(_real(b, arg), FLOAT) for arg in args]
    result = b.let(formula(*exprs))
    if not b.is_derived:
        with b.when(~is_finite(result)):
            invalid = is_nan(result) & ~functools.reduce(operator.or_, map(is_nan, exprs))
            infinite = is_inf(result) & ex.all_of(map(is_finite, exprs))
            singular = FALSE if pole is None else infinite & abs(exprs[0]).equals(pole)
            b.check(~(invalid | singular), ValueError, "math domain error")
            b.check(~infinite, OverflowError, "math range error")
    return Scalar(result, TRUE)


def _register_math(name: str, formula: ufuncs.Formula, arity: int) -> None:
    pole = {"log": 0.0, "log2": 0.0, "log10": 0.0, "pow": 0.0, "log1p": 1.0, "atanh": 1.0}.get(name)

    @lowers(getattr(math, name))
    def lowering(b: Builder, *args: Value) -> Scalar:
        if len(args) != arity:
            raise Unsupported("it has no machine code for these arguments")
        return _math(formula, pole, b, *args)


for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot", "pow"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
    *("asinh", "acosh", "atanh", "fabs", "copysign", "fmod", "degrees", "radians"),
    *(name for name in ("fmax", "fmin") if hasattr(math, name)),
):
    _register_math(_name, ufuncs.FORMULAS[getattr(np, _name)], getattr(np, _name).nin)
for _name in ("erf", "erfc"):
    _register_math(_name, functools.partial(ex.apply, _name), 1)


def _test(formula: ufuncs.Formula, b: Builder, x: Value, /) -> Scalar:
    return Scalar(formula(_real(b, x)), TRUE)


def _rounded(name: str, b: Builder, x: Value, /) -> Scalar:
    whole = b.scalar(ufuncs.FORMULAS[getattr(np, name)](_real(b, x)))
    if whole.dtype.kind == "f":
        b.check(~is_inf(whole.expr), OverflowError, "cannot convert float infinity to integer")
        b.check(~(abs(whole.expr) >= 2.0**63), SpeculationError, TOO_WIDE)
    return python_int(converted(b, whole, whole.expr, INT))


for _function, _formula in ((math.isnan, is_nan), (math.isinf, is_inf), (math.isfinite, is_finite)):
    lowers(_function)(functools.partial(_test, _formula))
lowers(math.floor)(functools.partial(_rounded, "floor"))
lowers(math.ceil)(functools.partial(_rounded, "ceil"))
lowers(math.trunc, int)(functools.partial(_rounded, "trunc"))
lowers(round)(functools.partial(_rounded, "rint"))


@lowers(float)
def _float(b: Builder, x: Value, /) -> Scalar:
    return b.scalar(ex.cast(_real(b, x), FLOAT), TRUE)


@lowers(kernels.check_power)
def _check_power(b: Builder, base: Value, exponent: Value, /) -> None:
    if not (isinstance(base, Scalar) and isinstance(exponent, Scalar)):
        raise Unsupported("only Python can tell whether the power is real")
    is_complex = _is_complex_power(ex.cast(base.expr, FLOAT), ex.cast(exponent.expr, FLOAT))
    b.check(~(is_complex & base.python & exponent.python), SpeculationError, _COMPLEX)


@lowers(kernels.check_inner)
def _check_inner(b: Builder, has_nan: Value, /) -> None:
    b.check(~truth(b, has_nan), NeedsCare, kernels.scalars.INNER_NAN)


@lowers(kernels.item)
def _item(b: Builder, x: Value, /) -> Scalar:
    return b.call(python_type(b.scalar(_real(b, x))), x)


@lowers(bool, operator.truth)
def _bool(b: Builder, x: Value, /) -> Scalar:
    return Scalar(truth(b, x), TRUE)


@lowers(operator.not_)
def _not(b: Builder, x: Value, /) -> Scalar:
    return Scalar(~truth(b, x), TRUE)


@lowers(operator.index)
def _index(b: Builder, x: Value, /) -> Scalar:
    return python_int(integer(b, x))


@lowers(isinstance)
def _isinstance(b: Builder, x: Value, kind: Value, /) -> Scalar:
    classes = static(kind)
    listed = classes if isinstance(classes, tuple) else (classes,)
    if not isinstance(x, Scalar | View) or not all(type(each) is type for each in listed):
        raise Unsupported("only Python can tell an object's class")
    if isinstance(x, View):
        return Scalar(ex.constant(issubclass(np.ndarray, classes), BOOL), TRUE)
    own = python_type(x) if x.dtype.kind in "bif" else int
    # A variable that is an int on one path and a float on another is held as a float.
    joins_int = getattr(ir.operands_of(b.statement)[0].type, "joins_int", True)
    if joins_int and issubclass(int, classes) != issubclass(own, classes):
        raise Unsupported("only Python can tell an int from a float")
    as_python, as_numpy = (ex.constant(issubclass(k, classes), BOOL) for k in (own, x.dtype.type))
    return Scalar(ex.select(x.python, as_python, as_numpy), TRUE)


@lowers(operator.is_)
def _is(b: Builder, x: Value, y: Value, /) -> Scalar:
    if (x is not None and y is not None) or isinstance(x, Boxed) or isinstance(y, Boxed):
        raise Unsupported("only Python can tell whether two objects are one")
    return Scalar(ex.constant(x is y, BOOL), TRUE)


@lowers(operator.is_not)
def _is_not(b: Builder, x: Value, y: Value, /) -> Scalar:
    return _not(b, _is(b, x, y))


def _extreme(beats: Any, b: Builder, *args: Any) -> Value:
    """Lower the builtin `min` or `max`, which keeps the earlier of two that tie."""
    items = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
    if len(items) < 2 or not all(isinstance(item, Scalar) for item in items):
        raise Unsupported("it has machine code only for two or more scalars")
    best, *others = items
    if not is_uniform(items, ir.results_of(b.statement)[0].type):
        return _chosen(b, beats, *items)
    for item in others:
        dtype = ufuncs.joined_dtype([best, item])
        old, new = ex.cast(best.expr, dtype), ex.cast(item.expr, dtype)
        wins = beats(new, old)
        # For integers this is the same value, in a form that bounds can be proved with.
        symmetric = ex.minimum if beats is operator.lt else ex.maximum
        value = symmetric(old, new) if dtype == INT else ex.select(wins, new, old)
        best = b.scalar(value, ex.select(wins, item.python, best.python))
    return best


def _chosen(b: Builder, beats: Any, old: Scalar, *others: Scalar) -> Value:
    """Return the better of two scalars as it is, in its own dtype."""
    if len(others) != 1:
        raise Unsupported("its operands have different dtypes")
    wins = b.let(b.call(beats, *others, old).expr)
    join, arms = Join([*others, old], b.depth), [Block(), Block()]
    for arm, value in zip(arms, join.samples, strict=True):
        arm.yields = join.send(b, value)
    best, targets = join.receive(b.depth)
    b.emit(If(targets, wins, *arms))
    return best


lowers(min)(functools.partial(_extreme, operator.lt))
lowers(max)(functools.partial(_extreme, operator.gt))
