"""The last steps of an adjoint: its optimistic form, and gradients that the caller owns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from tapec.analysis import operations
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    Function,
    Operand,
    Pack,
    Statement,
    SweepBoundary,
    Var,
    functions_of,
    variables_in,
    walk,
)
from tapec.passes.simplify import simplify_function
from tapec_runtime import kernels
from tapec_runtime.registry import Composite, has_trait
from tapec_runtime.traits import Trait


def _boundary_of(adjoint: Function) -> int:
    statements = enumerate(adjoint.body.statements)
    return next(i for i, each in statements if isinstance(each, SweepBoundary))


def backward_part(adjoint: Function) -> list[Statement]:
    return adjoint.body.statements[_boundary_of(adjoint) + 1 :]


def remove_boundary(adjoint: Function) -> None:
    del adjoint.body.statements[_boundary_of(adjoint)]


def split_at_boundary(adjoint: Function, seeds: list[Var]) -> tuple[Function, Function]:
    """Return the two sweeps of an adjoint that yields a result and then gradients."""
    boundary, (result, gradients) = _boundary_of(adjoint), adjoint.body.yields
    statements, def_use = adjoint.body.statements, DefUse(adjoint)
    position = def_use.points[statements[boundary]].position
    end = def_use.ends[adjoint.body].position
    returned = set(variables_in(gradients))
    residuals = [
        variable
        for variable, birth in def_use.births.items()
        if birth.position < position
        and variable not in seeds
        and (
            variable in returned
            or any(position < use.point.position < end for use in def_use.uses[variable])
        )
    ]
    forward = Function(
        f"{adjoint.name}_forward",
        [each for each in adjoint.parameters if each not in seeds],
        Block(statements[:boundary], [result, Pack(tuple, tuple(residuals))]),
    )
    backward = Function(
        f"{adjoint.name}_backward",
        [*residuals, *seeds],
        Block(statements[boundary + 1 :], [gradients]),
    )
    return forward, copy_function(backward)


def _statements(entry: Function) -> list[Statement]:
    return [each for function in functions_of(entry) for each in walk(function.body)]


def guards_against_nan(statement: Statement, even_inner: bool = False) -> bool:
    return (
        isinstance(statement, Call)
        and (statement.span.derived or even_inner)
        and operations.is_one_of(statement.function, (kernels.absorb, kernels.any_nan))
    )


def is_careful(adjoint: Function) -> bool:
    """Tell whether an adjoint spends anything on absorbing an inf or NaN that was discarded."""
    return any(map(guards_against_nan, _statements(adjoint)))


def make_optimistic(adjoint: Function, even_inner: bool = False) -> None:
    """Drop the absorbing. The result is the same unless the gradient then holds a NaN."""
    renamed: dict[Var, Operand] = {}
    for call in (x for x in _statements(adjoint) if guards_against_nan(x, even_inner)):
        assert isinstance(call, Call)
        renamed[call.results[0]] = call.args[0] if call.function is kernels.absorb else Const(False)
    simplify_function(adjoint, renamed)


def silence(adjoint: Function) -> None:
    """Keep the backward sweep from warning about the values that it is about to absorb."""
    callees = (
        each
        for function in functions_of(adjoint)[1:]
        for each in walk(function.body)
        if each.span.derived
    )
    ignore_errors([*walk(Block(backward_part(adjoint))), *callees])


def ignore_errors(statements: Iterable[Statement]) -> None:
    """Keep the derived ones among some statements from giving NumPy's warnings."""
    for statement in statements:
        if statement.span.derived:
            statement.span = dataclasses.replace(statement.span, errstate=(("all", "ignore"),))


def mark_as_backward(block: Block) -> None:
    for statement in walk(block):
        statement.span = dataclasses.replace(statement.span, backward=True)


def add_nan_flag(adjoint: Function, gradients: list[Operand]) -> None:
    """Have an adjoint also return whether any of its gradients holds a NaN."""
    flag = Var(types.BOOL, "has_nan")
    span = dataclasses.replace(adjoint.body.statements[-1].span, derived=True)
    adjoint.body.statements.append(Call([flag], kernels.any_nan, gradients, {}, span))
    adjoint.body.yields.append(flag)


def check_withheld(derivative: Function) -> None:
    """Raise in place of returning a NaN that stands for a tangent which a solver has withheld."""
    statements, body = _statements(derivative), derivative.body
    if any(isinstance(x, Call) and x.function is kernels.unknown_tangent for x in statements):
        span, results = body.statements[-1].span, list(variables_in(*body.yields))
        numbers: list[Operand] = [x for x in results if types.has_dtype(x.type, "fc")]
        has_nan = Call([Var(types.BOOL)], kernels.any_nan, numbers, {}, span)
        check = Call(
            [Var(types.NONE)], kernels.raise_withheld, [*has_nan.results], {}, span, Effect.ORDERED
        )
        body.statements += [has_nan, check]


def gradients_of(adjoint: Function) -> list[Call]:
    return [
        each
        for each in adjoint.body.statements
        if isinstance(each, Call) and each.function is kernels.gradient
    ]


def own_gradients(adjoint: Function) -> list[Operand]:
    """Copy only those gradients that are not new memory already. Returns them all."""
    def_use = DefUse(adjoint)
    renamed: dict[Var, Operand] = {}
    claimed = set(variables_in(*adjoint.body.yields))
    calls = gradients_of(adjoint)
    boundary = def_use.points[adjoint.body.statements[_boundary_of(adjoint)]].position
    for call in calls:
        (cotangent, _), (result,) = call.args, call.results
        kind = result.type
        if kind.dtype is None or kind.form is None or (kind.ndim == 0 and types.is_array(kind)):
            continue
        is_complex = kind.ndim == 0 and kind.dtype.kind == "c"  # A branch may give a real zero.
        is_own = cotangent not in claimed and _is_new(cotangent, def_use, boundary)
        if (
            isinstance(cotangent, Var)
            and cotangent.type == kind
            and (is_own or kind.ndim == 0)
            and not is_complex
        ):
            claimed.add(cotangent)
            renamed[result] = cotangent
            cotangent.name = result.name if is_own else cotangent.name
        elif kind.ndim == 0:
            call.function, call.args = kind.dtype.type, [cotangent]
        else:
            dtype = [] if cotangent.type == kind else [Const(kind.dtype)]
            call.function, call.args = np.array, [cotangent, *dtype]
    gradients = [renamed.get(call.results[0], call.results[0]) for call in calls]
    adjoint.body.yields += gradients
    simplify_function(adjoint, renamed)
    gradients = adjoint.body.yields[len(adjoint.body.yields) - len(calls) :]
    del adjoint.body.yields[len(adjoint.body.yields) - len(calls) :]
    return gradients


def _is_new(value: Operand, def_use: DefUse, boundary: int) -> bool:
    """Tell whether a value is memory that the backward sweep made."""
    maker = def_use.definitions.get(value)
    if not isinstance(maker, Call) or not maker.span.derived or maker.effect is not Effect.PURE:
        return False
    rule = operations.rule_of(maker)
    if (
        rule is None
        or isinstance(rule, Composite)
        or has_trait(maker.function, Trait.MAY_PASS_THROUGH)
    ):
        return False
    is_view = operations.may_be_view(maker)
    return not is_view and def_use.points[maker].position > boundary
