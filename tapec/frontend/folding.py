"""Constant folding: answers a call while tracing, where types or constants decide it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference
from tapec.frontend import calls, operands
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    TRUE,
    Fixed,
    Value,
)
from tapec.ir import types
from tapec.ir.nodes import Const, Var
from tapec_runtime.registry import (
    Nondifferentiable,
    Rule,
)


def known_result(
    t: Tracer, function: Any, rule: Rule, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Return a call's result if types or constants decide it."""
    only = args[0] if len(args) == 1 and not kwargs else None
    if isinstance(only, Var | Const) and (answer := _type_query(t, function, only.type)):
        return answer
    if function is np.result_type and t.in_library:
        args = [_dtype_stand_in(arg) for arg in args]
    known = operands.literal(t, Fixed((*args, *kwargs.values())))
    if known is DYNAMIC or not inference.is_trusted(function):
        return None
    given, keywords = known[: len(args)], dict(zip(kwargs, known[len(args) :], strict=True))
    held = [operands.operand(t, arg) for arg in args]
    kind = inference.result_type(
        function, held, {k: operands.operand(t, v) for k, v in kwargs.items()}
    )
    if _holds_array(kind):
        return None
    # The user's own floating-point formulas are left for them to recognise.
    is_sign = function in (operator.neg, operator.pos)
    if types.has_dtype(kind, "fc") and not (t.in_library or is_sign):
        return None
    if not isinstance(kind, types.Num) and not isinstance(rule, Nondifferentiable):
        return None
    try:
        with np.errstate(all="raise"):
            result = function(*given, **keywords)
    except Exception:  # The compiled code raises or warns in its turn.
        return None
    return None if _holds_array(types.type_of(result)) else calls.folded(t, lambda: result, (), {})


def _dtype_stand_in(value: Value) -> Value:
    if (
        isinstance(value, Var)
        and isinstance(value.type, types.Num)
        and value.type.dtype is not None
    ):
        is_weak = value.type.form is types.Form.PYTHON
        return Const(value.type.dtype.type(0).item() if is_weak else value.type.dtype)
    return value


def _holds_array(kind: types.Type) -> bool:
    if isinstance(kind, types.Tuple):
        return any(map(_holds_array, kind.items))
    return types.is_array(kind) or kind == types.Object(np.ndarray)


def _type_query(t: Tracer, function: Any, kind: types.Type) -> Value | None:
    if not isinstance(kind, types.Num):
        return None
    if function is np.ndim and kind.ndim is not None:
        return Const(kind.ndim)
    if kind.ndim == 0 and function in (np.shape, np.size):
        return Fixed(()) if function is np.shape else Const(1)
    if function is np.isscalar and kind.form is not None:
        return TRUE if kind.is_scalar else FALSE
    if function in (np.iscomplexobj, np.isrealobj) and (kind.real or kind.dtype is not None):
        return Const(types.is_real(kind) == (function is np.isrealobj))
    if kind.dtype is None:
        return None
    if function is np.result_type and (t.in_library or types.is_array(kind)):
        return Const(kind.dtype)
    return None
