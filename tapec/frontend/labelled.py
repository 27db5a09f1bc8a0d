"""Traces the places where an object of unknown class, perhaps pandas's, meets an active value.

The object is converted to an array. What the IR would not show of the user's spelling is marked
here, and `label_checks` then adds the checks that the array does what the object would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.frontend import calls, label_checks, tables
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Closure, Fixed, Partial, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, Effect, Operand, Var, walk
from tapec_runtime import kernels

_REDUCING = frozenset({"all", "any", "max", "mean", "min", "prod", "sum"})
# What else a Series has, with the meaning that the function of the same name gives it.
_SHARED = frozenset(
    {
        *("argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod"),
        *("cumsum", "dot", "dtype", "item", "ndim", "round"),
        *("shape", "size", "T", "to_numpy", "tolist", "transpose", "values"),
    }
)


def as_plain(t: Tracer, value: Value) -> Value:
    """Where an active value meets an object of unknown class, have that class checked."""
    if not isinstance(value, Var) or not isinstance(value.type, types.Object):
        return value
    if t.site not in t.facts.active or not types.is_mutable(value.type):
        return value
    kind = value.type.kind
    is_pandas = kind is not None and kind.__module__.startswith("pandas")
    if not is_pandas and (kind is not None or t.has_other_arithmetic):
        return value  # The activity analysis refuses it.
    return converted(t, value)


def converted(t: Tracer, value: Var) -> Var:
    if t.labels is None:
        t.labels = Var(types.Object(dict), "labels")
        t.externals.prologue.statements.append(Call([t.labels], dict, [], {}, t.span))
    known = tables.array_type(t, value)
    return t.emit(kernels.plain, [value, t.labels], known or types.Num(), Effect.ORDERED)


def may_have_labels(t: Tracer, value: Value) -> bool:
    is_numeric = isinstance(value, Var) and isinstance(value.type, types.Num)
    return bool(t.labels) and is_numeric and not types.is_scalar(value.type)  # type: ignore[union-attr]


def hides_class(t: Tracer, kind: types.Num) -> bool:
    """Tell whether the user's code may see a pandas object where the type says an array."""
    is_array = kind.is_exact and not t.relied_on.still_tables
    return bool(t.labels) and not (t.in_library or kind.is_scalar or is_array)


def as_sequence(t: Tracer, value: Value) -> Value:
    """Like `as_plain`, for iteration, which goes by position whatever the labels."""
    value = as_plain(t, value)
    if not may_have_labels(t, value):
        return value
    assert isinstance(value, Var)
    _mark(t, value, 2, "iterates over the names of a DataFrame's columns")
    return values_of(t, value)


def values_of(t: Tracer, array: Operand) -> Var:
    """Trace `.values`: the same numbers, without labels."""
    is_array = types.is_array(array.type)
    return t.emit(np.asarray, [array], array.type if is_array else types.Num())


def check_attribute(t: Tracer, array: Operand, name: str) -> None:
    """Mark an attribute that a pandas object lacks, or gives another meaning."""
    if not may_have_labels(t, array):
        return
    if name in _REDUCING:
        t.emit(label_checks.reduces_by_method, [array], types.NONE, is_sink=True)
    elif name not in _SHARED:
        _mark(t, array, 1, f"differs from NumPy on .{name}")


def _mark(t: Tracer, array: Operand, rank: int, habit: str) -> None:
    t.emit(label_checks.differs, [array, Const(rank), Const(habit)], types.NONE, is_sink=True)


def expand(
    t: Tracer, function: Any, body: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Inline a composite's body. For a library's, labels concern the call and not those steps."""
    start = len(t.block.statements)
    result = calls.inline(t, Const(body), args, kwargs)
    given = (*args, *kwargs.values())
    takes_code = any(isinstance(each, Closure | Partial) for each in given)
    if (
        t.labels
        and not t.span.derived
        and label_checks.ignores_labels(function)
        and not takes_code
        and not isinstance(result, Ref)
    ):
        steps = set(walk(Block(t.block.statements[start:])))
        parts = result.items if isinstance(result, Fixed) else [result]
        results = [each for each in parts if isinstance(each, Var)]
        held = [_operand(each) for each in args], {k: _operand(v) for k, v in kwargs.items()}
        call = Call(results, function, *held, t.span)
        t.emit(label_checks.Expansion(call, steps), [], types.NONE, is_sink=True)
    return result


def _operand(value: Value) -> Operand:
    return value if isinstance(value, Var | Const) else Const(None)
