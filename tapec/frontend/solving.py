"""Traces a call of an implicit solver: one opaque call, and a chord step for each order.

The solver's own source is traced apart, only to learn its solution's types and if it has effects.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.analysis.effects import is_outward
from tapec.analysis.layout import Layout
from tapec.frontend import calls, containers, objects, opaque, operands, outside, tracing
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value, is_tuple
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Operand, Pack, Var, walk
from tapec.solvers import chord, decorator
from tapec.solvers.problem import Problem, detached, solve_and_invert
from tapec_runtime import nests
from tapec_runtime.errors import TapecError

_ANY_NUMBER = types.Sketch(types.Num())
# The rank of the real solution that each of SciPy's solvers returns, or has in its result's `x`.
_RANKS = dict.fromkeys(["brentq", "brenth", "bisect", "ridder", "fminbound"], 0) | {"fsolve": 1}
_RANKS_OF_X = {"minimize": 1, "least_squares": 1, "minimize_scalar": 0, "root": None}


def call(t: Tracer, held: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace `decorator.solution`."""
    externals = t.externals
    external = externals.variables.get(held) if isinstance(held, Var) else None
    if external is None or not (t.site in t.facts.active or externals.tensors is not None):
        passed = functools.partial(_passed, t, is_sink=False)
        named: dict[str, Value] = {name: passed(arg) for name, arg in kwargs.items()}
        return opaque.call(t, Const(decorator.solution), [held, *map(passed, args)], named)
    problem: Problem = external.example
    externals.require_equal(f"{external.local}.routing", problem.routing)
    externals.require_equal(f"tuple({external.local}.defaults)", tuple(problem.defaults))
    residual = outside.traced(t, externals.attribute(external, "residual"))
    if hasattr(problem.solver, "__code__"):
        code = externals.guard.name(problem.solver.__code__)
        externals.guard.require(f"getattr({external.local}.solver, '__code__', None) is {code}")

    def default(name: str) -> Value:
        expression = f"{external.local}.defaults[{name!a}]"
        return outside.traced(t, externals.read(expression, problem.defaults[name], name))

    try:
        given, keywords = problem.routing.arguments(args, kwargs, default)
    except KeyError as missing:
        t.fail(TypeError, f"{problem.name}() missing 1 required argument: {missing}")
    form, is_pure = _survey(t, problem, args, kwargs)
    *leaves, inverse = _solved(t, held, form, args, kwargs, is_pure)
    t.has_solver = True
    for order in range(t.order + t.path.count("inner")):
        with t.step(("chord", order)):
            at = problem.routing.with_solution(_filled(t, form, iter(leaves)), given)
            value = calls.call(t, residual, at, keywords)
            if form is _ANY_NUMBER and isinstance(value, Ref) and value.kind is not list:
                t.refuse(f"The compiler cannot tell the structure of what {problem.name} returns.")
        with t.step(("step", order)):
            step = [Fixed(tuple(leaves)), Fixed(tuple(_leaves(t, value))), inverse]
            leaves = list(_leaves(t, calls.inline(t, Const(chord.stepped), step, {})))
    return _filled(t, form, iter(leaves))


def _solved(
    t: Tracer,
    problem: Value,
    form: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    is_pure: bool,
) -> list[Value]:
    """Call the solver. Returns the solution's leaves, and then the inverse Jacobian."""
    passed = functools.partial(_passed, t, is_sink=True)
    kinds = _kinds(form)
    forms = tuple((None if kind.dtype is None else kind.dtype.name, kind.ndim) for kind in kinds)
    named = operands.operand(t, t.allocate(dict, {name: passed(v) for name, v in kwargs.items()}))
    call = [
        operands.operand(t, problem),
        Const(forms),
        Pack(tuple, tuple(map(passed, args))),
        named,
    ]
    t.emit(
        solve_and_invert,
        call,
        types.ANY,
        Effect.ORDERED if is_pure else Effect.OPAQUE,
        is_sink=True,
    )
    if not is_pure:
        t.first_unknown_code = t.first_unknown_code or t.span
    is_real = all(types.has_dtype(kind, "biuf") for kind in kinds)
    inverse = types.Num(np.dtype(float) if is_real else None, 2, types.Form.ARRAY)
    results = [*(Var(kind, "solution") for kind in kinds), Var(inverse, "inverse")]
    t.last_call.results, t.last_call.unpacks = results, True
    return list(results)


def _passed(t: Tracer, value: Value, is_sink: bool) -> Operand:
    """Return an argument for the solver, which must neither keep nor change an active original."""
    kinds = (getattr(leaf, "type", types.NONE) for leaf in _leaves(t, value))
    if not any(isinstance(kind, types.Num) and types.is_differentiable(kind) for kind in kinds):
        return operands.operand(t, value, kept=True)
    emit = functools.partial(t.emit, kind=types.ANY, effect=Effect.ORDERED, is_sink=is_sink)
    parts = _parts(t, value)
    if parts is None or not isinstance(value, Fixed | Ref) or getattr(value, "external", None):
        held = operands.operand(t, value)
        return held if types.is_scalar(held.type) else emit(detached, [held])
    if dataclasses.is_dataclass(value.kind) and isinstance(value, Ref):
        parts = t.heap[value]  # With the attributes that are no fields.
    items = Pack(tuple, tuple(_passed(t, part, is_sink) for part in parts.values()))
    return emit(nests.build, [Const(value.kind), Const(tuple(parts)), items])


def _kinds(form: Any) -> list[types.Num]:
    parts = None if isinstance(form, types.Sketch) else nests.children(form)
    return [form.type] if parts is None else [k for part in parts.values() for k in _kinds(part)]


def _survey(
    t: Tracer, problem: Problem, args: Sequence[Value], kwargs: dict[str, Value]
) -> tuple[Any, bool]:
    """Return a nest of sketches for the solution, and whether the solver surely has no effect.

    Unless the source says more, the solution is one number or array.
    """
    found: list[Any] = []

    def outputs(inner: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
        found[:] = [_sketch(inner, result, is_result=True)]
        return [], []

    try:
        sketches = [_sketch(t, arg) for arg in args]
        keywords = {name: _sketch(t, arg) for name, arg in kwargs.items()}
        trace = tracing.trace(tracing.Request(problem.solver, sketches, keywords, ()), outputs)
    except TapecError:
        return _ANY_NUMBER, False
    if not found:
        return _ANY_NUMBER, False
    if not all(isinstance(kind, types.Num) for kind in _kinds(found[0])):
        t.refuse(f"The compiler needs {problem.name} to return only numbers and arrays.")
    return found[0], _is_pure(trace)


def _is_pure(trace: tracing.Trace) -> bool:
    """Tell whether a solver changes nothing but its arguments, which are copies."""
    program, sources = trace.program, trace.tracer.externals.variables
    aliases = Aliases(program, Layout(program.function))
    examples = {each: getattr(sources.get(each), "example", None) for each in program.inputs}
    others = (each for each, example in examples.items() if type(example) is not types.Sketch)
    changes_outside = any(map(aliases.is_written, others))
    return not changes_outside and not any(map(is_outward, aliases.layout.statements))


def _sketch(t: Tracer, value: Value, is_result: bool = False) -> Any:
    """Return a real nest that stands for a traced one."""
    if (parts := _parts(t, value)) is not None:
        sketches = [_sketch(t, part, is_result) for part in parts.values()]
        return nests.build(value.kind, parts, sketches)  # type: ignore[union-attr]
    kind = getattr(value, "type", types.ANY)
    if is_result and kind == types.ANY:
        kind = _from_scipy(t, value)
    if is_result and isinstance(kind, types.Num):
        form = None if kind.ndim is None else types.Form.ARRAY if kind.ndim else types.Form.NUMPY
        return types.Sketch(types.Num(kind.dtype, kind.ndim, form))
    if is_result:
        is_unknown = kind == types.ANY or isinstance(kind, types.Container)
        return _ANY_NUMBER if is_unknown else types.Sketch(kind)
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Ref) and value.external:
        return value.external.example
    return types.Sketch(kind)


def _from_scipy(t: Tracer, value: Value) -> types.Type:
    """Return the type of an unknown value, if it is the solution of one of SciPy's solvers."""
    made = {each.results[0]: each for each in walk(t.block) if isinstance(each, Call)}
    source, ranks = made.get(value), _RANKS  # type: ignore[arg-type]
    if source and source.function is getattr and getattr(source.args[1], "value", "") == "x":
        source, ranks = made.get(source.args[0]), _RANKS_OF_X  # type: ignore[arg-type, assignment]
    if not source or outside.package_of(source.function) != "scipy":
        return types.ANY
    name = getattr(source.function, "__name__", "")
    is_known = name in ranks and "full_output" not in source.kwargs
    return types.Num(np.dtype(float), ranks[name]) if is_known else types.ANY


def _parts(t: Tracer, value: Value) -> dict[Any, Value] | None:
    """Return what `nests.children` would, for a traced value."""
    if isinstance(value, Fixed) and is_tuple(value):
        return dict(enumerate(value.items))
    if not isinstance(value, Ref):
        return None
    if dataclasses.is_dataclass(value.kind):
        names = (each.name for each in dataclasses.fields(value.kind))
        return {name: objects.attribute(t, value, name) for name in names}
    if containers.is_dict(value):
        return containers.fixed_mapping(t, value)
    return dict(enumerate(containers.fixed_items(t, value) or ())) if value.kind is list else None


def _leaves(t: Tracer, value: Value) -> Iterator[Value]:
    parts = _parts(t, value)
    if parts is None:
        yield value
    else:
        for part in parts.values():
            yield from _leaves(t, part)


def _filled(t: Tracer, form: Any, leaves: Iterator[Value]) -> Value:
    parts = None if isinstance(form, types.Sketch) else nests.children(form)
    if parts is None:
        return next(leaves)
    filled = {key: _filled(t, part, leaves) for key, part in parts.items()}
    if isinstance(form, tuple):
        return Fixed(tuple(filled.values()), type(form))
    if t.site in t.facts.real:
        t.refuse("The compiler cannot follow what is done with this solution's containers.")
    return t.allocate(type(form), filled)
