"""Keeps the errors of a library's function when its composite is inlined in its place.

Both are tried on stand-ins. If the library rejects them all and the composite does not do the same,
an option may be at fault, or only the stand-ins. The library then decides when the code runs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference
from tapec.frontend import calls, containers, operands
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Const, Method, Var
from tapec_runtime import validation
from tapec_runtime.registry import Composite


def check(
    t: Tracer, rule: Composite, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    """Call the function itself before its composite, if it may raise where that would not."""
    if t.in_library or t.span.derived or not validation.can_validate(rule):
        return
    if not all(_is_data(t, arg) for arg in (*args, *kwargs.values())):
        return
    given = [operands.operand(t, arg) for arg in args]
    keywords = {name: operands.operand(t, arg) for name, arg in kwargs.items()}
    if getattr(function, "__objclass__", None) is np.ndarray and not types.is_array(given[0].type):
        function = Method(function.__name__)  # A scalar has a method of its own.
    errors = inference.errors_by_trial(
        functools.partial(validation.validate, function), given, keywords
    )
    if errors and errors != inference.errors_by_trial(rule.body, given, keywords):
        calls.sink(t, validation.validate, [Const(function), *given], dict(keywords), types.NONE)


def _is_data(t: Tracer, value: Value) -> bool:
    match value:
        case Var(kind):
            return isinstance(kind, types.Num | types.Tuple)
        case Const(constant):
            return isinstance(constant, type) or not callable(constant)
        case Fixed(items, kind):
            return kind in (tuple, slice) and all(_is_data(t, item) for item in items)
        case Ref(kind, external=None) if kind is list:
            parts = containers.fixed_items(t, value)
            return parts is not None and all(_is_data(t, part) for part in parts)
    return False
