"""Has the guard read from outside Series and DataFrames, so that what it reads has a type.

`table["rain"].fillna(0).to_numpy()` runs in pandas as the call starts, and is an outside array like
any other. That is what the function itself would have got, unless it also runs code that may change
a table or what was read from it. Then the trace starts again, and leaves those reads in place.
"""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.artifacts import guards
from tapec.frontend import operands, outside
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Var
from tapec.ir.program import Program
from tapec_runtime import nests

# These change nothing, draw nothing and, given only numbers and strings, call nothing.
_METHODS = frozenset(
    {"to_numpy", "fillna", "ffill", "bfill", "dropna", "astype", "interpolate", "clip", "abs"}
    | {"shift", "diff", "pct_change", "cumsum", "cumprod", "isna", "notna", "round", "copy"}
    | {"sum", "mean", "median", "std", "var", "min", "max", "count", "nunique", "head", "tail"}
    | {"sort_values", "sort_index", "reset_index", "set_index"}
)
_ATTRIBUTES = frozenset({"values", "shape", "size"})
_SETTINGS = (bool, int, float, str, type(None))
_DTYPES = (float, int, bool, np.float64, np.float32, np.int64)


def _table(t: Tracer, value: Value) -> External | None:
    """Return the outside Series or DataFrame that a value is."""
    external = t.externals.variables.get(value) if isinstance(value, Var) else None
    pandas = sys.modules.get("pandas")
    if not (external and pandas and t.facts.assumptions.still_tables):
        return None
    return external if type(external.example) in (pandas.Series, pandas.DataFrame) else None


def _is_setting(value: Any) -> bool:
    is_plain = type(value) in (list, tuple) or type(value) in _SETTINGS
    return any(value is each for each in _DTYPES) or (
        is_plain and all(type(each) in _SETTINGS for each in nests.leaves(value))
    )


def _read(t: Tracer, table: External, hint: str, function: Any, *args: Any) -> Value | None:
    try:
        with warnings.catch_warnings(action="error"):
            example = function(table.example, *args)
    except Exception:  # It is for the function itself to raise or warn, if it gets that far.
        return None
    t.rely_on("still_tables")
    term = guards.applied(function, table.term, *args)
    return outside.traced(t, t.externals.read(term, example, hint))


def item(t: Tracer, value: Value, key: Value, *missing: Any) -> Value | None:
    """Trace `value[key]`. Returns None unless that selects columns of an outside DataFrame."""
    if not (table := _table(t, value)) or table.example.ndim != 2:
        return None
    names = operands.static(t, key)
    if not _is_setting(names) or not all(type(each) is str for each in nests.leaves(names)):
        return None
    if type(names) is str and names not in table.example:
        t.externals.require_key(table, names, False)
        t.rely_on("still_tables")
        t.fail(*missing or (KeyError, names))
    hint = names if type(names) is str and names.isidentifier() else "columns"
    return _read(t, table, hint, operator.getitem, names)


def attribute(t: Tracer, value: Value, name: str) -> Value | None:
    if not (table := _table(t, value)) or name in vars(table.example):
        return None
    if name in _ATTRIBUTES:
        return _read(t, table, f"{table.hint}_{name}", getattr, name)
    if hasattr(type(table.example), name):
        return None
    return item(
        t, value, Const(name), AttributeError, f"'DataFrame' object has no attribute {name!r}"
    )


def _called(table: Any, name: str, count: int, *given: Any) -> Any:
    """Call a method with `count` positional arguments, and then keywords and values in turn."""
    keywords = dict(zip(given[count::2], given[count + 1 :: 2], strict=True))
    return getattr(table, name)(*given[:count], **keywords)


def method(
    t: Tracer, value: Value, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    if not (table := _table(t, value)) or name not in _METHODS or "inplace" in kwargs:
        return None
    keywords = [each for name, value in kwargs.items() for each in (Const(name), value)]
    given = [operands.static(t, each) for each in (*args, *keywords)]
    if not all(map(_is_setting, given)):
        return None
    return _read(t, table, table.hint, _called, name, len(args), *given)


def array_type(t: Tracer, value: Value) -> types.Num | None:
    """Return the type of the array in an outside Series of numbers."""
    series = _table(t, value)
    dtype = getattr(series.example, "dtype", None) if series and series.example.ndim == 1 else None
    if not (series and isinstance(dtype, np.dtype) and dtype.kind in "biufc"):
        return None
    t.externals.require_equal(guards.attribute(series.term, "dtype"), dtype)
    t.rely_on("still_tables")
    return types.Num(dtype, 1, types.Form.ARRAY)


def may_change(program: Program) -> bool:
    aliases = Aliases(program, DefUse(program.function))
    if any(group.writes and (group.external or group.foreign) for group in aliases.groups):
        return True
    calls = (each for each in aliases.def_use.statements if isinstance(each, Call))
    return any(
        call.effect is Effect.OPAQUE
        or (call.effect is Effect.MUTATES and isinstance(call.args[0].type, types.Object))
        for call in calls
    )
