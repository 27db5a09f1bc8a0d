"""Traces a solver's rule, and gives each method of its `Solve` a meaning in the IR.

A call is first traced for its value alone: the library's solver on the compiled callback. If an
active value turns out to reach it, the next trace adds the code for the derivative.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec.analysis import effects
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.artifacts import guards
from tapec.frontend import calls, nesting, numeric, objects, opaque, operands, outside, scratch
from tapec.frontend.tracer import INNER, Tracer, Unreachable
from tapec.frontend.values import FALSE, Closure, Fixed, Ref, Value, is_tuple
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Operand,
    Origin,
    Outline,
    Probe,
    PushForward,
    Statement,
    Var,
    Watch,
    is_constant,
    walk,
)
from tapec.ir.program import enclosed
from tapec_runtime import kernels, registry
from tapec_runtime.errors import CompileError
from tapec_runtime.registry import Composite
from tapec_runtime.rules.solving import switches
from tapec_runtime.rules.solving.solves import Solve

# The labels in a site of the code that is outlined, and of what is differentiated once more.
_OUTLINED, _PUSHED = "outlined", "pushed"
_CROSS_CHECKED = "cross-checked"
# These parts of SciPy only compute, though the compiler may have no rule for a call.
_PURE_MODULES = ("scipy.sparse", "scipy.special", "scipy.linalg", "scipy.interpolate")

_FRESH = Origin(is_sink=True, is_fresh=True)

_methods: dict[str, Callable[..., Value]] = {}


def expand(
    t: Tracer, rule: Composite, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Inline a solver's rule, or else call the solver as it is."""
    site, start = t.site, len(t.block.statements)

    def inlined() -> Value:
        outer, t.callbacks = t.callbacks, {}
        try:
            with _in_callback(t, True):
                result = calls.inline(t, Const(rule.body), args, kwargs)
            scratch.isolate(t, start, t.callbacks)
        except Unreachable:
            t.refuse(f"The compiler cannot follow this call of {registry.name_of(function)}.")
        finally:
            t.callbacks = outer
        if _order_at(t, site) and site not in t.facts.active:
            t.plain_solves.append((site, list(walk(Block(t.block.statements[start:])))))
        return result

    def unopened(reason: CompileError) -> Value:
        try:
            result = opaque.call(t, Const(function), args, kwargs, reason)
        except CompileError:
            raise reason from None
        for each in t.block.statements[start:]:  # Those that make real functions of closures.
            if isinstance(each, Call) and each.origin.reason:
                each.origin = dataclasses.replace(each.origin, reason=reason)
        return result

    return t.either(inlined, unopened)


def call(t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace a call of `Solve`, or of one of its methods."""
    if function is not Solve:
        return _methods[function.__name__](t, *args, **kwargs)
    # It is made by the rule's own body, whose path is the site of the solver's call.
    order = _order_at(t, t.path) if t.path in t.facts.active else 0
    t.relies_on_order |= bool(order)
    known = {"order": Const(order), "is_cross_checked": Const(_CROSS_CHECKED in t.path)}
    return t.allocate(Solve, {**known, "may_write": FALSE, "inputs": Fixed(())})


def _order_at(t: Tracer, site: tuple[Any, ...]) -> int:
    """Return how many times the code at a site will be differentiated."""
    order = t.order
    for label in site:
        order = 0 if label == _OUTLINED else order + (label in (_PUSHED, INNER))
    return order


def _method(handler: Callable[..., Value]) -> Callable[..., Value]:
    _methods[handler.__name__.lstrip("_")] = handler
    return handler


@contextlib.contextmanager
def _heard_by(t: Tracer, listener: Any) -> Iterator[None]:
    outer, t.listener = t.listener, listener
    try:
        yield
    finally:
        t.listener = outer


@contextlib.contextmanager
def _in_callback(t: Tracer, is_in_callback: bool) -> Iterator[None]:
    outer, t.in_callback = t.in_callback, is_in_callback
    try:
        yield
    finally:
        t.in_callback = outer


def _type_like(t: Tracer, example: Value) -> types.Type:
    if isinstance(example, Fixed) and is_tuple(example):
        return types.Tuple(tuple(_type_like(t, each) for each in example.items), example.kind)
    return types.ANY if is_constant(example, None) else operands.operand(t, example).type


def _unpacked(t: Tracer, parameter: Var) -> Value:
    """Return a parameter of an outlined function, or if it is a record, have Python open it."""
    if not isinstance(kind := parameter.type, types.Tuple):
        return parameter
    parameter.type, span = types.ANY, t.span
    reads = [
        Call([Var(item)], operator.getitem, [parameter, Const(k)], {}, span, origin=_FRESH)
        for k, item in enumerate(kind.items)
    ]
    t.block.statements += reads
    return Fixed(tuple(each.results[0] for each in reads), kind.kind)


def _outline(
    t: Tracer, name: str, function: Value, examples: Sequence[Value]
) -> tuple[Var, list[Var], Block]:
    """Return a function as a callable, with its parameters and its code."""
    parameters = [Var(_type_like(t, each)) for each in examples]
    start, loops, outcomes = len(t.block.statements), t.loops, t.outcomes
    t.add(Watch(list(parameters), [UNDEFINED] * len(parameters), t.span, Outline))
    args = [_unpacked(t, each) for each in parameters]
    t.loops, t.outcomes = [], {}
    try:
        with t.step(_OUTLINED), _heard_by(t, None):
            value = operands.operand(t, calls.call(t, function, args))
    finally:
        t.loops, t.outcomes = loops, outcomes
    body = Block(t.block.statements[start + 1 :], [value])
    t.add(
        Outline([made := Var(types.Object(functools.partial), name)], [value, *parameters], t.span)
    )
    return made, parameters, body


@_method
def _outlined(t: Tracer, solve: Ref, function: Value, *examples: Value) -> Value:
    name = getattr(function.node, "name", "") if isinstance(function, Closure) else ""
    return _outline(t, name or "kernel", function, examples)[0]


@_method
def _callback(
    t: Tracer,
    solve: Ref,
    function: Value,
    *examples: Value,
    moving: Value = NONE,
    aids: Value = FALSE,
) -> Value:
    """Outline one of the user's functions, which may only compute and fill scratch space."""
    before = dict(t.heap)
    with _in_callback(t, not is_constant(aids, True)):
        made, parameters, body = _outline(t, "callback", function, examples)
    program = enclosed(body, parameters)
    aliases = Aliases(program, DefUse(program.function))
    written = [each for each in program.inputs if aliases.is_written(each)]
    has_changed = any(t.heap.get(ref) is not record for ref, record in before.items()) or any(
        ref.external for ref in t.heap.keys() - before.keys()
    )
    buffers = t.callbacks[made] = [each for each in written if each not in parameters]
    if has_changed or not all(scratch.is_scratch(x, body, parameters, aliases) for x in buffers):
        t.refuse("The solver's function changes something that outlives it.")
    if culprit := next(filter(_has_effect, aliases.def_use.statements), None):
        t.span = culprit.span
        t.refuse("The solver's function prints, draws, or runs code that the compiler cannot see.")
    read = [x for x in program.inputs if x not in parameters and types.has_dtype(x.type, "fc")]
    t.write(solve, "inputs", Fixed((*t.heap[solve]["inputs"].items, *read)))  # type: ignore[union-attr]
    if len(written) > len(buffers):
        t.write(solve, "may_write", Const(True))
    return made


def _has_effect(statement: Statement) -> bool:
    if not isinstance(statement, Call):
        return False
    module = str(getattr(statement.function, "__module__", ""))
    is_pure = statement.effect is Effect.ORDERED and module.startswith(_PURE_MODULES)
    return effects.is_outward(statement) and not is_pure


@_method
def _on_values(
    t: Tracer, solve: Ref, like: Value, function: Value, /, *args: Value, **kwargs: Value
) -> Value:
    given = [operands.operand(t, arg) for arg in args]
    keywords = {name: operands.operand(t, arg) for name, arg in kwargs.items()}
    kind = _type_like(t, like)
    assert isinstance(function, Const)
    result = t.emit(
        function.value, given, kind, Effect.ORDERED, keywords, is_sink=True, is_fresh=True
    )
    return (
        Fixed(tuple(t.unpack(kind.items)), kind.kind) if isinstance(kind, types.Tuple) else result
    )


@_method
def _pushed(
    t: Tracer, solve: Ref, function: Value, args: Fixed, tangents: Fixed, probes: Value = FALSE
) -> Value:
    given, seeds = ([operands.operand(t, x) for x in each.items] for each in (args, tangents))
    watched, end = [Var(x.type) for x in given], Probe if is_constant(probes, True) else PushForward
    t.add(Watch(list(watched), given, t.span, end))
    with t.step(_PUSHED):
        value = operands.operand(t, calls.call(t, function, watched))
    if not isinstance(value.type, types.Num):
        t.refuse("The compiler cannot tell that the solver's function returns numbers.")
    t.add(end([tangent := Var(types.gradient_type(value.type))], [value, *watched, *seeds], t.span))
    return Fixed((value, tangent))


@_method
def _gradient(t: Tracer, solve: Ref, function: Value, x: Value) -> Value:
    return nesting.call(t, "grad", function, 0, False, [x], {})


@_method
def _hidden(t: Tracer, solve: Ref, function: Value, *args: Value) -> Value:
    with _heard_by(t, None):
        return calls.call(t, function, args)


@_method
def _cross_checked(t: Tracer, solve: Ref, function: Value, *args: Value) -> Value:
    with t.step(_CROSS_CHECKED):
        return _hidden(t, solve, function, *args)


@_method
def _apart(t: Tracer, solve: Ref, function: Value, *args: Value) -> Value:
    with t.step(_OUTLINED):
        return _hidden(t, solve, function, *args)


@_method
def _mention(t: Tracer, solve: Ref, function: Value, *args: Value) -> Value:
    if t.listener:
        calls.call(t, function, args)
    return NONE


@_method
def _listening(
    t: Tracer, solve: Ref, hear: Value, kinks: Value, function: Value, *args: Value
) -> Value:
    def listener(called: Any, given: Sequence[Operand], named: Any, result: Var) -> None:
        if decision := _decision(t, kinks, called, given, named, result):
            with _heard_by(t, None):
                calls.call(t, hear, decision.items)

    with _heard_by(t, listener):
        return calls.call(t, function, args)


@_method
def _decides(t: Tracer, solve: Ref, kinks: Value, function: Value, *args: Value) -> Value:
    """Trace a call only to see whether it takes any decision."""
    heap, outcomes, heard = dict(t.heap), t.outcomes, []

    def listener(called: Any, given: Sequence[Operand], named: Any, result: Var) -> None:
        heard.append(_decision(t, kinks, called, given, named, result))

    unknown = [Var(_type_like(t, each)) for each in args]
    with t.inside(Block()), t.step(_OUTLINED), _heard_by(t, listener):
        calls.call(t, function, unknown)
    t.heap, t.outcomes = heap, outcomes
    return Const(any(heard))


def _decision(
    t: Tracer, kinks: Value, called: Any, given: Sequence[Operand], named: Any, result: Var
) -> Fixed | None:
    """Return the outcome and the margin of a call, if it decides anything on floats."""
    if all(isinstance(each, Const) or not types.is_differentiable(each.type) for each in given):
        return None
    is_discrete = types.has_dtype(result.type, "biu")
    decide = switches.decider(called, bool(operands.literal(t, kinks)), is_discrete)
    unmeasured = Fixed((result, NONE))
    if decide is None or decide is switches.unmeasured:
        return decide and unmeasured
    with _heard_by(t, None), t.step("decision"):
        found = t.either(
            lambda: calls.inline(t, Const(decide), given, named), lambda reason: unmeasured
        )
    return found if isinstance(found, Fixed) else None


@_method
def _fault(t: Tracer, solve: Ref) -> Value:
    return Const(0)


@_method
def _result(t: Tracer, solve: Ref, value: Value, formula: Value, fault: Value) -> Value:
    given = [value, formula, fault, t.heap[solve]["inputs"]]
    return calls.inline(t, Const(_unless_faulty), given, {})


def _unless_faulty(value: Any, formula: Any, fault: int, inputs: tuple[Any, ...]) -> Any:
    if not fault:
        return kernels.valued(value, formula)
    for each in inputs:  # The formula lacks one that only decides something.
        formula = formula + np.sum(np.real(each))
    return kernels.withheld(kernels.valued(value, formula), fault, None, 0.0)


@_method
def _blank(t: Tracer, solve: Ref, shape: Value) -> Value:
    return numeric.apply(t, np.zeros, [shape], {})


@_method
def _setting(t: Tracer, solve: Ref, function: Value, name: Value) -> Value:
    if isinstance(function, Closure):  # The compiler refuses to give one an attribute.
        return Const(0)
    if objects.is_instance(function):
        return calls.call(t, Const(getattr), [function, name, Const(0)])
    if isinstance(function, Ref) and (own := function.external) and not t.first_unknown_code:
        key = operands.literal(t, name)
        term = guards.applied(getattr, own.term, key, 0)
        return outside.traced(t, t.externals.read(term, getattr(own.example, key, 0), key))
    return calls.sink(t, getattr, [function, name, Const(0)], {}, types.ANY)


@_method
def _shown(t: Tracer, solve: Ref, amended: Value) -> Value:
    if not isinstance(amended, Ref):
        t.refuse("The solver's result goes to code that the compiler cannot see into.")
    return amended


@_method
def _needs_tape(t: Tracer, solve: Ref, what: Const) -> Value:
    t.refuse(f"{what.value} can be differentiated only on the tape.")
