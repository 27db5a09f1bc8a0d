"""Forward mode for a rule that has only a pullback.

A pullback is linear in its cotangent, so reverse mode applied to it there gives the tangent.
"""

from __future__ import annotations

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.autodiff import finishing, reverse
from tapec.autodiff.forward.tangents import Tangents
from tapec.autodiff.writing import cotangent_type
from tapec.ir.nodes import NONE, Block, Call, Const, Operand, Pack, Var, is_constant
from tapec.ir.program import enclosed
from tapec.passes import updates
from tapec_runtime import registry
from tapec_runtime.registry import Adjoint


def transposed_pullback(
    tangents: Tangents, call: Call, rule: Adjoint, ans: Operand, given: list[Operand]
) -> list[Operand | None]:
    """Return the tangent of each of a call's results. `given` has the rule's operands."""
    b, body = tangents.b, Block()
    ones = {each: _ones(tangents, each) for each in call.results if tangents.is_active(each)}
    cotangents = [ones.get(each, NONE) for each in call.results]
    g = Pack(tuple, tuple(cotangents)) if call.unpacks else cotangents[0]
    several, seeds = len(given) > 1, []
    with b.inside(body):
        found = tangents.apply(rule.pullback, [g, ans, *call.args], call.kwargs, several)
        for position, operand in enumerate(given):
            tangent = tangents.of(operand)
            cotangent = tangents.item(found, position) if several and tangent else found
            if tangent and not is_constant(cotangent, None):
                body.yields.append(tangents.number(cotangent))
                seeds.append(_seed(tangents, tangent, body.yields[-1], rule.broadcasts))
    program = enclosed(body, list(ones.values()), also=seeds)
    body.yields += seeds
    finishing.make_optimistic(program.function)  # There is no zero among the ones to absorb.
    updates.lower_updates(program)
    seeds, body.yields = body.yields[len(seeds) :], body.yields[: len(seeds)]
    if Activity(program, Aliases(program, DefUse(program.function))).obstacles():
        b.refuse(
            f"The rule of {registry.name_of(call.function)} has no forward mode that compiles.",
            'Give the rule a `tangent=`, or use backend="auto".',
        )
    gradients = reverse.append_backward(b, program, seeds, keeps_yields=False)
    b.block.statements += body.statements
    by_result = {each: tangents.conjugated(g) for each, g in zip(ones, gradients, strict=True)}
    return [by_result.get(each) for each in call.results]


def _ones(tangents: Tangents, like: Var) -> Var:
    kind = cotangent_type(like.type)
    if kind.is_scalar and kind.dtype is not None:
        return tangents.b.emit(kind.dtype.type, [Const(1.0)], kind)
    ones = tangents.b.emit(np.ones_like, [like], kind)
    tangents.shapes.assume(ones, like)
    return ones


def _seed(tangents: Tangents, tangent: Operand, cotangent: Operand, broadcasts: bool) -> Operand:
    seed = tangents.conjugated(tangents.converted(tangent, cotangent))
    if not broadcasts:
        return seed
    return tangents.call(np.broadcast_to, seed, tangents.call(np.shape, cotangent))
