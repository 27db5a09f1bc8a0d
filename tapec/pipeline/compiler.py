"""The pipeline: from one call of a function to the IR of its derivative."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tapec.analysis import singularities
from tapec.analysis.effects import can_run_twice
from tapec.backends import collector
from tapec.frontend import calls, containers, control, objects, operands, tracing
from tapec.frontend.tracer import TooLarge, Tracer
from tapec.frontend.tracing import Nest, Request, Trace
from tapec.frontend.values import NONE, Fixed, Maybe, Ref, Value
from tapec.ir import types, verifier
from tapec.ir.copying import copy_function
from tapec.ir.nodes import Const, Function, Operand, Pack, Var
from tapec.ir.program import Program
from tapec.lean import dataclass
from tapec.locks import compiling
from tapec.transforms import finishing, lifting, nested, reverse, suspicion
from tapec.transforms.reverse import saving
from tapec.transforms.simplify import simplify_function
from tapec.transforms.writing import cotangent_type
from tapec_runtime import kernels
from tapec_runtime.errors import USE_AUTO, NestError, ResultError
from tapec_runtime.kernels.shadows import not_a_real_scalar

_RECURSION_LIMIT = 20_000
_UNKNOWN_RESULT = "The compiler cannot tell the structure of the function's result."


@dataclass
class Compiled:
    """A derivative as IR. Its parameters are the values that the tracer's guard reads."""

    #: The function as it was traced.
    primal: Program
    #: The derivative that is right in every case.
    careful: Function
    #: A quicker one, which also returns whether it met a NaN; if so, `careful` has to be run.
    #: There is none if that would repeat an effect, or if `careful` has nothing to leave out.
    optimistic: Function | None = None
    #: With this, `careful` is only the forward sweep, and returns its result and a tuple of
    #: residuals. This takes those and a cotangent for each leaf of the value that `seeded` marks.
    backward: Function | None = None
    seeded: tuple[bool, ...] = ()
    #: Makes what the call returns from the forward sweep's result and the backward sweep.
    wrap: Callable[[Any, Callable[..., Any]], Any] = lambda *both: both


def gradient(request: Request, *, with_value: bool, has_aux: bool, several: bool) -> Compiled:
    """Compile `grad` or `value_and_grad`."""
    with deep_recursion():
        trace = traced(request, functools.partial(scalar_result, has_aux))
        primal = trace.program.copy()
        adjoint = trace.program.function
        adjoint.name = f"{'value_and_grad' if with_value else 'grad'}_{adjoint.name}"

        def returned(gradients: list[Operand]) -> list[Operand]:
            value, *aux = adjoint.body.yields
            found = Pack(tuple, tuple(gradients)) if several else gradients[0]
            if with_value:
                return [Pack(tuple, (Pack(tuple, (value, *aux)) if aux else value, found))]
            return [Pack(tuple, (found, *aux)) if aux else found]

        add_backward_sweep(trace, [Const(1.0)], returned)
        return finished(primal, adjoint)


def pullback(request: Request, *, has_aux: bool = False) -> Compiled:
    """Compile a forward sweep, and a backward one that gives a tuple of gradients, one per slot.

    The forward one's result is the value, or `(value, aux)`.
    """
    seeded: list[bool] = []

    def outputs(t: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
        value, aux = split_aux(t, result, has_aux)
        leaves = list(result_nest(t, value).leaves())
        seeded[:] = [types.is_differentiable(leaf.type) for leaf in leaves]
        whole = operands.operand(t, value)
        return list(itertools.compress(leaves, seeded)), [
            Pack(tuple, (whole, *aux)) if aux else whole
        ]

    with deep_recursion():
        trace = traced(request, outputs, is_delayed=True)
        check_result(trace)
        primal, adjoint = trace.program.copy(), trace.program.function
        *leaves, result = adjoint.body.yields
        seeds = [
            Var(cotangent_type(leaf.type), f"d{getattr(leaf, 'name', '') or 'result'}")
            for leaf in leaves
        ]
        add_backward_sweep(
            trace, [*seeds], lambda found: [result, Pack(tuple, tuple(found))], repeatable=True
        )
        if finishing.is_careful(adjoint):
            finishing.silence(adjoint)
        finishing.own_gradients(adjoint)
        forward, backward = finishing.split_at_turn(adjoint, seeds)
        verifier.after_pass(forward, backward)
        return Compiled(primal, forward, backward=backward, seeded=tuple(seeded))


def traced(request: Request, outputs: tracing.Outputs, is_delayed: bool = False) -> Trace:
    """Trace a call, with the code of any inner derivatives in place."""
    trace = tracing.trace(request, outputs)
    suspicion.add_notes(trace.tracer, trace.program, is_delayed)
    nested.resolve(trace.tracer, trace.program)
    verifier.after_pass(trace.program.function)
    return trace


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


def add_backward_sweep(
    trace: Trace,
    seeds: list[Operand],
    returned: Callable[[list[Operand]], list[Operand]],
    repeatable: bool = False,
) -> None:
    """Turn a traced function into its adjoint, with a `finishing.turn` between the two sweeps.

    `returned` makes the new yields from a nest of gradients for each slot.
    """
    t, function = trace.tracer, trace.program.function
    sweep, leaves = reverse.backward(t, trace.program, seeds, repeatable)
    remaining = iter(leaves)
    function.body.yields = returned([nest.filled(t, remaining) for nest in trace.nests])
    # A user's rule may have read globals of its own.
    function.parameters = [*t.externals.inputs, *(seed for seed in seeds if isinstance(seed, Var))]
    saving.redirect_shape_queries(
        sweep, [t.block, *(each.body for each in sweep.backward_functions.values())]
    )
    function.body.statements += [finishing.turn(sweep.closing_span), *t.block.statements]
    simplify_function(function)
    saving.save_values(sweep, function, finishing.backward_part(function))
    lifting.close_callees(function)
    verifier.after_pass(function)


def finished(primal: Program, adjoint: Function) -> Compiled:
    """Return the careful form of an adjoint and, where there can be one, the optimistic form."""
    optimistic = None
    if finishing.is_careful(adjoint):
        if can_run_twice(primal):
            optimistic = copy_function(adjoint)
            finishing.make_optimistic(optimistic)
            finishing.add_nan_flag(optimistic, finishing.own_gradients(optimistic))
            finishing.remove_turn(optimistic)
        finishing.silence(adjoint)
    gradients = finishing.own_gradients(adjoint)
    if singularities.may_give_nan(primal):
        suspicion.note_nans(adjoint, gradients)
    finishing.remove_turn(adjoint)
    verifier.after_pass(adjoint, optimistic)
    return Compiled(primal, adjoint, optimistic)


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


def scalar_result(has_aux: bool, t: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
    result, aux = split_aux(t, result, has_aux)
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
    return [value], aux


def _describe(value: Any) -> str:
    kind = value.type
    if isinstance(kind, types.Num):
        return "a complex array" if kind.ndim else "a complex number"
    return "None" if kind == types.NONE else f"a {kind.kind.__name__}"


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Allow for the depth of the compiler's walks, which is a multiple of the user's nesting.

    The collector is paused too: scanning the growing IR again and again doubles the time.
    """
    with compiling, collector.paused():
        limit = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
            yield
        except NestError as error:  # It may be data that the tape has no need to walk.
            raise TooLarge(error.cause, USE_AUTO) from None
        except RecursionError:
            raise TooLarge("The function is nested too deeply to compile.", USE_AUTO) from None
        finally:
            sys.setrecursionlimit(limit)
