"""Says in NumPy what pandas has computed, so that the tape can record it.

Each function is given pandas's result and the operands, and returns the same numbers as a recorded
array. The labels of that result say how the operands were aligned. No derivative is written here.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.tape.access import exposed
from tapec_runtime.tape.graph import Value, plain
from tapec_runtime.tape.labels import has_labels, is_numeric_table, numbers_of, refusal, unwrapped
from tapec_runtime.tape.operations import apply, as_array
from tapec_runtime.tape.pandas_tags import elements_of, missing_in

Function = Callable[..., Any]

_ROWS = (0, "index", "rows")


def array_of(operand: Any) -> Any:
    """Return an operand without its labels, and a list as an array."""
    if isinstance(operand, (list, tuple)):
        return as_array(operand)
    operand = exposed(operand)
    if not has_labels(operand):
        return operand
    if not isinstance(operand, Value):
        return numbers_of(operand)
    if not is_numeric_table(operand._pandas):  # type: ignore[attr-defined]
        numbers_of(operand._pandas)  # type: ignore[attr-defined]  # It raises, unless all are numbers.
    return elements_of(operand)


# Arithmetic.


def _along(array: Any, axis: int, labels: Any, wanted: Any) -> Any:
    """Return an array with one axis, which has these labels, in the order of the `wanted` ones."""
    if labels.equals(wanted):
        return array
    if not labels.is_unique:
        raise refusal("joins different indexes that have repeated labels")
    positions = labels.get_indexer(wanted)
    present = np.expand_dims(positions >= 0, tuple(range(1, array.ndim - axis)))
    if not present.any():
        return np.full((*array.shape[:axis], len(wanted), *array.shape[axis + 1 :]), np.nan)
    found = array[(slice(None),) * axis + (positions,)]
    return found if present.all() else np.where(present, found, np.nan)


def aligned(result: Any, operand: Any, axis: Any = None) -> Any:
    """Return an operand of an elementwise operation as an array that broadcasts to its result."""
    array = array_of(operand)
    is_column = result.ndim == 2 and np.ndim(plain(array)) == 1 and axis in _ROWS
    if has_labels(operand):
        axes = unwrapped(operand).axes
        wanted = result.axes[:1] if is_column else result.axes[-len(axes) :]
        for position, pair in enumerate(zip(axes, wanted, strict=True)):
            array = _along(array, position, *pair)
    return array[:, None] if is_column else array


def _filled(array: Any, fill: Any) -> Any:
    missing = missing_in(array)
    return np.where(missing, fill, array) if missing.any() else array


def arithmetic(
    function: Function, result: Any, *operands: Any, axis: Any = None, fill_value: Any = None
) -> Any:
    arrays = [aligned(result, operand, axis) for operand in operands]
    if fill_value is not None:
        arrays = [_filled(array, fill_value) for array in arrays]
    return apply(function, arrays, {})


def clipped(result: Any, data: Any, lower: Any = None, upper: Any = None, axis: Any = None) -> Any:
    bounds = [
        bound if bound is None else _filled(aligned(result, bound, axis), unbounded)
        for bound, unbounded in ((lower, -np.inf), (upper, np.inf))
    ]
    return apply(np.clip, (array_of(data), *bounds), {})


def product(result: Any, left: Any, right: Any) -> Any:
    """For `left @ right`."""
    second = array_of(right)
    if has_labels(left) and has_labels(right):
        second = _along(second, 0, unwrapped(right).index, unwrapped(left).axes[-1])
    return apply(operator.matmul, (array_of(left), second), {})


def differences(result: Any, data: Any, periods: int = 1, axis: Any = 0) -> Any:
    return array_of(data) - array_of(exposed(data).shift(periods, axis=axis))


def changes(result: Any, data: Any, periods: int = 1) -> Any:
    # Before pandas 3, gaps are filled first.
    is_padded = np.any(missing_in(array_of(data)) & ~np.isnan(numbers_of(result)))
    data = exposed(data).ffill() if is_padded else exposed(data)
    return array_of(data) / array_of(data.shift(periods)) - 1


# Reductions and scans, which skip what is missing.


def _axis(result: Any, data: Any, axis: Any) -> int | None:
    return None if np.ndim(result) == 0 else 0 if axis is None or axis in _ROWS else 1


def folded(
    function: Function, identity: float, result: Any, data: Any, axis: Any = None, **ignored: Any
) -> Any:
    """Where `skipna` or `min_count` matters, pandas's result is NaN whatever this one is."""
    return function(_filled(array_of(data), identity), axis=_axis(result, data, axis))


def _count(array: Any, axis: int | None, keepdims: bool = False) -> Any:
    return np.sum(~missing_in(array), axis, plain(array).real.dtype, keepdims=keepdims)


def _mean(array: Any, axis: int | None, keepdims: bool = False) -> Any:
    total = np.sum(_filled(array, 0.0), axis=axis, keepdims=keepdims)
    return total / np.maximum(_count(array, axis, keepdims), 1)


def mean(result: Any, data: Any, axis: Any = None, **ignored: Any) -> Any:
    return _mean(array_of(data), _axis(result, data, axis))


def variance(result: Any, data: Any, axis: Any = None, ddof: int = 1, **ignored: Any) -> Any:
    array, axis = array_of(data), _axis(result, data, axis)
    deviations = _filled(array - _mean(array, axis, keepdims=True), 0.0)
    freedom = _count(array, axis) - ddof
    return np.sum(abs(deviations) ** 2, axis=axis) / np.where(freedom > 0, freedom, 1)


def deviation(result: Any, data: Any, **options: Any) -> Any:
    return np.sqrt(variance(result, data, **options))


def standard_error(result: Any, data: Any, axis: Any = None, **options: Any) -> Any:
    count = _count(array_of(data), _axis(result, data, axis))
    return deviation(result, data, axis=axis, **options) / np.sqrt(count)


def median(result: Any, data: Any, axis: Any = None, **ignored: Any) -> Any:
    return np.nanmedian(array_of(data), axis=_axis(result, data, axis))


def quantile(result: Any, data: Any, q: Any = 0.5, axis: Any = 0) -> Any:
    return np.nanquantile(array_of(data), q, axis=0 if axis in _ROWS else 1)


def converted(result: Any, data: Any, **ignored: Any) -> Any:
    return array_of(data).astype(numbers_of(result).dtype)


def _reflected(function: Function) -> Callable[..., Any]:
    return lambda result, data, other, **options: arithmetic(
        function, result, other, data, **options
    )


def _direct(function: Function) -> Callable[..., Any]:
    return lambda result, data, other, **options: arithmetic(
        function, result, data, other, **options
    )


_SKIPPING: Sequence[str] = ("axis", "skipna", "numeric_only", "min_count")
_OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "mod")},
    "div": operator.truediv,
}
_SYNONYMS = {"subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
_ALIGNING = ("other", "axis", "fill_value")
_FOLDS: dict[str, tuple[Function, float]] = {
    **{"sum": (np.sum, 0.0), "cumsum": (np.cumsum, 0.0), "cumprod": (np.cumprod, 1.0)},
    **{"prod": (np.prod, 1.0), "product": (np.prod, 1.0)},
    **{"max": (np.max, -np.inf), "min": (np.min, np.inf)},
}

#: For each method that computes: `formula(result, receiver, **arguments)`, and what it accepts.
FORMULAS: dict[str, tuple[Function, Sequence[str]]] = {
    **{name: (_direct(f), _ALIGNING) for name, f in (_OPERATORS | _SYNONYMS).items()},
    **{f"r{name}": (_reflected(f), _ALIGNING) for name, f in _OPERATORS.items()},
    **{name: (functools.partial(folded, *fold), _SKIPPING) for name, fold in _FOLDS.items()},
    "abs": (functools.partial(arithmetic, abs), ()),
    "astype": (converted, ("dtype", "copy")),
    "clip": (clipped, ("lower", "upper", "axis")),
    "diff": (differences, ("periods", "axis")),
    "dot": (lambda result, data, other: product(result, data, other), ("other",)),
    "mean": (mean, _SKIPPING),
    "median": (median, _SKIPPING),
    "pct_change": (changes, ("periods",)),
    "quantile": (quantile, ("q", "axis")),
    "sem": (standard_error, (*_SKIPPING, "ddof")),
    "std": (deviation, (*_SKIPPING, "ddof")),
    "var": (variance, (*_SKIPPING, "ddof")),
}

#: The methods that only copy elements, of their receiver or of their arguments.
MOVES = frozenset(
    {
        *("copy", "drop", "droplevel", "filter", "head", "reindex_like", "rename", "rename_axis"),
        *("repeat", "reset_index", "set_axis", "sort_index", "squeeze", "swaplevel", "tail"),
        *("take", "to_frame", "transpose", "truncate", "xs", "bfill", "dropna", "ffill", "stack"),
        *("reindex", "shift", "unstack", "combine_first", "mask", "where", "fillna", "get"),
        *("assign", "set_index", "merge", "join", "pivot", "melt", "asfreq", "select_dtypes"),
    }
)
#: These put the rows in an order that their values decide.
SORTS = frozenset({"sort_values", "nlargest", "nsmallest"})
#: The moves that look for missing elements.
SEES_MISSING = frozenset({"bfill", "combine_first", "dropna", "ffill", "fillna", "stack"})

#: The attributes and methods whose results have no derivative.
CONSTANTS = frozenset(
    {
        *("axes", "columns", "dtype", "dtypes", "empty", "index", "keys", "name", "nbytes"),
        *("count", "hasnans", "isna", "isnull", "notna", "notnull", "nunique", "duplicated"),
        *("argmax", "argmin", "argsort", "idxmax", "idxmin", "rank", "searchsorted", "round"),
        *("all", "any", "between", "eq", "equals", "ge", "gt", "isin", "le", "lt", "ne"),
        *("first_valid_index", "last_valid_index", "floordiv", "rfloordiv", "is_unique"),
        *("is_monotonic_decreasing", "is_monotonic_increasing"),
    }
)
