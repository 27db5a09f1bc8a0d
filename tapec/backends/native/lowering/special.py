"""The ufuncs of `scipy.special`: formulas that fuse for a few, and SciPy's loops for the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.backends.native.loading import routines
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import FLOAT, INT, ONE, Expr, apply
from tapec.backends.native.loops.nodes import Routine, Value
from tapec.backends.native.lowering.broadcasting import common_shape, element_in
from tapec.backends.native.lowering.builder import Builder, Unsupported, lowers_family
from tapec.backends.native.lowering.operands import Number, element_of, number, python_int, shape_of
from tapec.backends.native.lowering.ufuncs import (
    Formula,
    elementwise,
    is_nan,
    loop_dtypes,
    promoted,
)


def _times_log(logarithm: str) -> Formula:
    return lambda x, y: ex.select(x.equals(0) & ~is_nan(y), 0, x * apply(logarithm, y))


def _log_expit(x: Expr) -> Expr:
    return ex.minimum(x, 0) - apply("log1p", apply("exp", -abs(x)))


_FORMULAS: dict[str, Formula] = {
    "expit": lambda x: 1 / (1 + apply("exp", -x)),
    "log_expit": _log_expit,
    "xlogy": _times_log("log"),
    "xlog1py": _times_log("log1p"),
}


@lowers_family
def _lowering_for(function: Any) -> Callable[..., Value] | None:
    """SciPy is imported only by its users, so its functions are recognised as they turn up."""
    function = getattr(function, "__wrapped__", function)
    if function is routines.ufunc_named("zeta"):
        return functools.partial(_call, routines.ufunc_named("_zeta"))
    if type(function) is not np.ufunc or routines.ufunc_named(function.__name__) is not function:
        return None
    return functools.partial(_call, function) if function.nout == 1 else None


def _call(ufunc: np.ufunc, b: Builder, *args: Value) -> Number:
    if type(ufunc) is not np.ufunc or len(args) != ufunc.nin:
        raise Unsupported("it has no machine code for these arguments")
    operands = [number(b, arg) for arg in args]
    b.uses_special = True
    if formula := _FORMULAS.get(ufunc.__name__):
        return elementwise(b, formula, operands, loop_dtypes(ufunc, operands)[:-1])
    *dtypes, dtype = promoted(operands, lambda *kinds: ufunc.resolve_dtypes((*kinds, None)))
    name, codes = ufunc.__name__, "".join(each.char for each in dtypes)
    if not (dtype == FLOAT and {FLOAT, INT} >= {*dtypes} and routines.special_loop(name, codes)):
        raise Unsupported("it has machine code only for float64")
    shape = common_shape(b, *map(shape_of, operands))
    pairs = zip(operands, dtypes, strict=True)
    inputs = [b.compute(shape, ex.cast(element_in(x, shape), kind)) for x, kind in pairs]
    result, status = b.allocate(FLOAT, shape), ex.variable(INT, b.depth)
    *columns, out = (_as_column(b, view) for view in (*inputs, result))
    b.emit(Routine(f"special.{name}.{codes}", columns, [out], status=status))
    return result if shape else b.scalar(element_of(result))


def _as_column(b: Builder, dense: View) -> View:
    if dense.ndim < 2:
        return dense.seen_as((dense.size, ONE), ex.axes(dense.ndim))
    return b.call(np.reshape, dense, (python_int(dense.size), python_int(ONE)))
