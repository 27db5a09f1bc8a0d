"""Traces a call of an implicit solver: one opaque call, and a chord step for each order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.frontend import calls, numeric, opaque, operands, outside
from tapec.frontend.result_types import (
    ANY_NUMBER,
    argument,
    described,
    filled,
    leaves_of,
    require_same,
    survey,
    types_in,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Pack, Var
from tapec.solvers import chord, decorator
from tapec.solvers.problem import Problem, solve_and_invert
from tapec_runtime import kernels


def call(t: Tracer, held: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace `decorator.solution`."""
    externals = t.externals
    external = externals.variables.get(held) if isinstance(held, Var) else None
    if external is None or not (t.site in t.facts.active or externals.tensors is not None):
        passed = functools.partial(argument, t, is_sink=False)
        named: dict[str, Value] = {name: passed(arg) for name, arg in kwargs.items()}
        return opaque.call(t, Const(decorator.solution), [held, *map(passed, args)], named)
    problem: Problem = external.example
    externals.require_settings(external, "routing")
    defaults = externals.read(guards.attribute(external.term, "defaults"), problem.defaults, "")
    externals.require_keys(defaults)
    residual = outside.traced(t, externals.attribute(external, "residual"))
    require_same(t, guards.attribute(external.term, "solver"), problem.solver)

    def default(name: str) -> Value:
        return outside.traced(t, externals.item(defaults, name))

    try:
        given, keywords = problem.routing.arguments(args, kwargs, default)
    except KeyError as missing:
        t.fail(TypeError, f"{problem.name}() missing 1 required argument: {missing}")
    form, is_pure = survey(t, problem.solver, args, kwargs)
    *leaves, inverse, factors = _solved(t, held, form, args, kwargs, is_pure)
    t.relies_on_order = True
    for order in range(t.order + t.path.count("inner")):
        with t.step(("chord", order)):
            at = problem.routing.with_solution(filled(t, form, iter(leaves)), given)
            value = calls.call(t, residual, at, keywords)
            if form is ANY_NUMBER and isinstance(value, Ref) and value.kind is not list:
                t.refuse(f"The compiler cannot tell the structure of what {problem.name} returns.")
        with t.step(("step", order)):
            step = [Fixed(tuple(leaves)), Fixed(tuple(leaves_of(t, value))), inverse, factors]
            moved = list(leaves_of(t, calls.inline(t, Const(chord.stepped), step, {})))
            leaves = [_typed(t, *pair) for pair in zip(moved, types_in(form), strict=True)]
    return filled(t, form, iter(leaves))


def _typed(t: Tracer, leaf: Value, kind: types.Num) -> Value:
    """A step keeps a leaf's dtype, though the compiler may have lost track of that."""
    if kind.dtype is None or types.has_dtype(getattr(leaf, "type", types.ANY), kind.dtype.kind):
        return leaf
    return numeric.apply(t, kernels.cast, [leaf, Const(kind.dtype)], {})


def _solved(
    t: Tracer,
    problem: Value,
    form: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    is_pure: bool,
) -> list[Value]:
    """Call the solver. Returns the solution's leaves, then the Jacobian's inverse and factors."""
    passed = functools.partial(argument, t, is_sink=True)
    kinds = types_in(form)
    named = operands.operand(t, t.allocate(dict, {name: passed(v) for name, v in kwargs.items()}))
    call = [
        operands.operand(t, problem),
        described(kinds),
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
    found = t.unpack([*kinds, inverse, types.ANY], "solution")
    found[-2].name, found[-1].name = "inverse", "factors"
    return list(found)
