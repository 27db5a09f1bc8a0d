"""Traces the places where a pandas object meets a differentiated value."""

from __future__ import annotations

from tapec.frontend import calls
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var
from tapec_runtime import kernels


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
    if t.labels is None:
        t.labels = t.externals.new_list("labels")
    return t.emit(kernels.plain, [value, t.labels], types.Num(), Effect.ORDERED)


def check_unlabelled(t: Tracer, value: Operand, operation: str) -> None:
    """Guard an operation that means something else on a pandas object that `as_plain` converted."""
    if (
        t.labels
        and isinstance(value.type, types.Num)
        and value.type.form is None
        and not t.in_library
    ):
        calls.sink(t, kernels.unlabelled, [t.labels, Const(operation)], {}, types.NONE)
