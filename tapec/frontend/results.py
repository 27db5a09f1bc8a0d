"""Finds, in the result of a traced function, the values to differentiate."""

from __future__ import annotations

import dataclasses
from typing import Any

from tapec.frontend import calls, containers, control, objects, operands, tracing
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Nest, Trace
from tapec.frontend.values import Fixed, Maybe, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Operand, Var
from tapec_runtime import kernels
from tapec_runtime.errors import ResultError
from tapec_runtime.kernels.shadows import not_a_real_scalar

_UNKNOWN_RESULT = "The compiler cannot tell the structure of the function's result."


def split_aux(t: Tracer, result: Value, has_aux: bool) -> tuple[Value, list[Operand]]:
    """Return the part of a result to differentiate, and the auxiliary part if there is one."""
    if not has_aux:
        return result, []
    if result is tracing.NEVER_RETURNED:
        return result, [NONE]
    pair = containers.fixed_items(t, operands.not_none(t, result))
    if pair is None and getattr(result, "type", None) == types.ANY:
        t.refuse("The compiler cannot tell whether the function returns a pair.")
    if pair is None or len(pair) != 2:
        cause = "With has_aux=True the function must return a pair (value, extras)."
        raise ResultError(cause, "Return a pair, or leave has_aux out.", t.span.location)
    return pair[0], [operands.operand(t, pair[1])]


def scalar_result(t: Tracer, result: Value) -> Operand:
    """Return a result that must be one real number, with any check of that which has to run."""
    if isinstance(result, Maybe):
        control.branch(
            t,
            result.present,
            None,
            lambda: calls.sink(t, kernels.real_scalar, [NONE], {}, types.NONE),
        )
        result = result.value
    value = operands.operand(t, result)
    kind = value.type
    if kind != types.ANY and (not isinstance(kind, types.Num) or types.has_dtype(kind, "c")):
        raise not_a_real_scalar(_describe(value), t.span.location)
    if not isinstance(kind, types.Num) or kind.ndim != 0:
        calls.sink(t, kernels.single_real, [value], {}, types.NONE)
    elif kind.dtype is None:
        calls.sink(t, kernels.real_scalar, [value], {}, types.NONE)
    return value


def _describe(value: Any) -> str:
    kind = value.type
    if isinstance(kind, types.Num):
        return "a complex array" if kind.ndim else "a complex number"
    return "None" if kind == types.NONE else f"a {kind.kind.__name__}"


def result_nest(t: Tracer, value: Value) -> Nest:
    """Return the containers and leaves of a traced nest, in the order of `nests.leaves`."""
    parts: dict[Any, Value]
    if isinstance(value, Var) and isinstance(value.type, types.Tuple):
        value = Fixed(tuple(containers.fixed_items(t, value) or ()), value.type.kind)
    if isinstance(value, Ref) and dataclasses.is_dataclass(value.kind):
        names = (each.name for each in dataclasses.fields(value.kind))
        parts = {name: objects.attribute(t, value, name) for name in names}
    elif isinstance(value, Ref) and containers.is_dict(value):
        parts = containers.fixed_mapping(t, value)
    elif isinstance(value, Ref | Fixed) and (items := containers.fixed_items(t, value)) is not None:
        parts = dict(enumerate(items))
    elif isinstance(value, Var | Const) and (
        isinstance(value.type, types.Num)
        or value.type == types.ANY
        or not types.is_mutable(value.type)
    ):
        return Nest(leaf=value)  # type: ignore[arg-type]
    else:
        t.refuse(_UNKNOWN_RESULT)
    return Nest(value.kind, {key: result_nest(t, part) for key, part in parts.items()})


def check_result(trace: Trace) -> None:
    """Refuse a leaf of `result_nest` whose type is still unknown once the trace has settled."""
    program = trace.program
    if any(each.type == types.ANY for each in program.function.body.yields[: program.outputs]):
        trace.tracer.refuse(_UNKNOWN_RESULT)
