"""Reverse mode: appends to a program the backward sweep that gives its watched inputs' cotangents.

`sweep` holds the cotangents while the backward code is written. `regions`, `pullbacks` and `stores`
reverse each kind of statement, referring freely to forward values; `saving` then makes those
values available, by a stack or by computing them again.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from tapec.autodiff import finishing
from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.reverse import independent_passes, regions, saving, shadows
from tapec.autodiff.reverse.sweep import Sweep
from tapec.ir import types
from tapec.ir.nodes import Block, Const, Operand, SweepBoundary, Var
from tapec.ir.program import Program
from tapec.passes.simplify import simplify_function
from tapec_runtime import kernels


def backward(
    b: DerivativeBuilder,
    program: Program,
    seeds: Sequence[Operand],
    repeatable: bool,
    is_final: bool = False,
) -> tuple[Sweep, list[Operand]]:
    """Write the backward sweep to `b.block`, and return a gradient for each watched input.

    A constant seed serves for every element of its output. A `repeatable` sweep may run many
    times, long after the forward one. No other transform follows one that `is_final`.
    """
    sweep, body = Sweep(b, program, repeatable), program.function.body
    shadows.carry_shadows(sweep)
    sweep.find_reshapes(is_final)
    b.block = sweep.mirrors[body] = Block()
    for output, seed in zip(body.yields, seeds, strict=False):
        cotangent = sweep.conjugated(seed)
        if isinstance(seed, Const) and sweep.is_active(output):
            cotangent = sweep.spread(cotangent, output)
            if getattr(output.type, "ndim", 0) is None:  # A loop should carry a scalar as one.
                cotangent = sweep.call(operator.getitem, cotangent, ())
        sweep.accumulate(output, cotangent)
    regions.reverse_block(sweep, body)
    b.span = sweep.closing_span
    gradients = []
    for variable in program.watched:
        cotangent = sweep.take(variable) or sweep.zeros(variable)
        gradient = b.emit(
            kernels.gradient,
            [sweep.conjugated(cotangent), variable],
            types.gradient_type(variable.type),
        )
        gradient.name = f"d{variable.name}"
        gradients.append(gradient)
    for variable in program.inputs if repeatable else ():
        if (
            variable in sweep.carried
            and variable not in program.watched
            and isinstance(variable.type, types.Num)
        ):
            sweep.take(variable)  # Leaves its shadow zero for the next sweep.
    sweep.complete_forward()
    return sweep, list(gradients)


def append_backward(
    b: DerivativeBuilder,
    program: Program,
    seeds: Sequence[Operand],
    keeps_yields: bool = True,
    keeps_boundary: bool = False,
) -> list[Operand]:
    """Add the backward sweep to a part of a larger function. The gradients may be shared memory."""
    function, outer = program.function, (b.block, b.span, b.primal)
    sweep, _ = backward(b, program, seeds, repeatable=False)
    saving.redirect_shape_queries(
        sweep, [b.block, *(f.body for f in sweep.backward_functions.values())]
    )
    body = function.body
    body.statements += [SweepBoundary(sweep.closing_span), *b.block.statements]
    count = len(body.yields) * keeps_yields
    body.yields[count:] = [call.args[0] for call in finishing.gradients_of(function)]
    simplify_function(function)
    if not (keeps_boundary or any(isinstance(seed, Var) for seed in seeds)):
        independent_passes.pair_up_passes(sweep, function, knows_seeds=True)
    saving.save_values(sweep, function, finishing.backward_part(function))
    if not keeps_boundary:
        finishing.remove_boundary(function)
    b.block, b.span, b.primal = outer
    gradients, body.yields = body.yields[count:], body.yields[:count]
    return gradients
