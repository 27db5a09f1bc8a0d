"""Traces a call of a `custom_gradient` function, whose two halves then run as plain Python.

The gradient function is a black box that need not even be linear. That serves for one reverse
sweep, so forward mode and higher orders are left to the tape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tapec.artifacts import guards
from tapec.frontend import containers, opaque, operands, result_types
from tapec.frontend.tracer import INNER, Tracer
from tapec.frontend.values import Fixed, Value, type_of
from tapec.ir import types
from tapec.ir.nodes import Effect, Pack, Var
from tapec_runtime import registry
from tapec_runtime.detaching import detached, expected_leaves
from tapec_runtime.tape.custom import CustomGradient


def call(t: Tracer, callee: Var, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    if t.site not in t.facts.active:
        return opaque.call(t, callee, args, kwargs)
    externals = t.externals
    external = externals.variables[callee]
    function = external.example.function
    if t.order > 1 or INNER in t.path or externals.tensors is not None:
        t.refuse("A custom gradient compiles only for first derivatives in reverse mode.")
    inputs = list(result_types.leaves_of(t, Fixed(tuple(args))))
    kinds = [type_of(leaf) for leaf in inputs]
    others = [type_of(v) for v in result_types.leaves_of(t, Fixed(tuple(kwargs.values())))]
    if any(map(types.is_differentiable, others)) or not all(
        isinstance(kind, types.Num) or not types.is_mutable(kind) for kind in kinds
    ):
        t.refuse("A custom gradient compiles only if it gets its numbers and arrays by position.")
    result_types.require_same(t, guards.attribute(external.term, "function"), function)
    form, _ = result_types.survey(t, function, args, kwargs, _value_in)
    if form is result_types.ANY_NUMBER:
        t.refuse("The compiler cannot tell what this function with a custom gradient returns.")
    t.relies_on_order = True

    leaves = result_types.types_in(form)
    given = Pack(tuple, tuple(result_types.argument(t, arg, is_sink=True) for arg in args))
    named = operands.operand(t, t.allocate(dict, dict(kwargs)))
    t.emit(
        forward,
        [callee, result_types.described(leaves), given, named],
        types.ANY,
        Effect.OPAQUE,
        is_sink=True,
    )
    values, pullback = t.unpack([types.ANY, types.ANY], "value")
    pullback.name = "pullback"
    t.first_unknown_code = t.first_unknown_code or t.span
    sources = Pack(tuple, tuple(operands.operand(t, leaf) for leaf in inputs))
    t.emit(linked, [values, pullback, sources], types.ANY)
    return result_types.filled(t, form, iter(t.unpack(leaves, "")))


def _value_in(t: Tracer, result: Value) -> Value:
    pair = containers.fixed_items(t, result)
    if pair is None or len(pair) != 2:
        t.refuse("The function does not return a pair.")
    return pair[0]


def forward(
    custom: CustomGradient, forms: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], Any]:
    """For compiled code: return the leaves of the function's value, and their pullback."""
    value, pullback = custom.run_plainly(detached(args), kwargs)
    return expected_leaves(value, forms, getattr(custom, "__name__", "The function")), pullback


def linked(values: list[Any], pullback: Any, inputs: tuple[Any, ...]) -> list[Any]:
    """Return the values, which `pullback` makes depend on the inputs."""
    return values


@registry.adjoint(linked, "inputs", discards=True, steers=True)
def _pulled(g: Any, ans: Any, values: Any, pullback: Any, inputs: Any) -> Any:
    return pullback(g)
