"""Finds, in the result of a traced function, the values to differentiate."""

from __future__ import annotations

from typing import Any

from tapec.frontend import calls, containers, control, operands, traced_nests, tracing
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Nest, Trace
from tapec.frontend.values import Fixed, Maybe, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import NONE, UNDEFINED, Const, Effect, Operand, Pack, Var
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
    if (parts := traced_nests.children(t, value)) is not None:
        kind = traced_nests.class_of(value)
        return Nest(kind, {key: result_nest(t, part) for key, part in parts.items()})
    if not isinstance(value, Var | Const) or (
        types.is_mutable(value.type)
        and not isinstance(value.type, types.Num)
        and value.type != types.ANY
    ):
        t.refuse(_UNKNOWN_RESULT)
    return Nest(leaf=value)  # type: ignore[arg-type]


def returned(t: Tracer, value: Value, made: dict[Ref, Operand] | None = None) -> Operand:
    """Return a result as its caller gets it, in which each object is one object."""
    made = {} if made is None else made
    if isinstance(value, Fixed) and value.kind is tuple:
        return Pack(tuple, tuple(returned(t, item, made) for item in value.items))
    if not isinstance(value, Ref):
        return operands.operand(t, value)
    if value.external or made.get(value) is UNDEFINED:  # The latter holds itself.
        return operands.operand(t, value, kept=True)
    if value not in made:
        made[value], record = UNDEFINED, t.heap[value]
        t.heap[value] = {
            key: returned(t, part, made) if isinstance(part, Ref | Fixed) else part
            for key, part in record.items()
        }
        found = operands.operand(t, value)
        is_list = isinstance(found, Pack)
        made[value] = t.emit(list, [found], found.type, Effect.ORDERED) if is_list else found
        t.heap[value] = record
    return made[value]


def check_result(trace: Trace) -> None:
    """Refuse a leaf of `result_nest` whose type is still unknown once the trace has settled."""
    program = trace.program
    if any(each.type == types.ANY for each in program.function.body.yields[: program.outputs]):
        trace.tracer.refuse(_UNKNOWN_RESULT)
