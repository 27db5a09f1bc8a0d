"""Forward mode: follows each statement of a program with the one that gives its tangent.

Nothing is saved, and no stack is made. The program may itself be an adjoint, whose stacks then
carry tangents beside their values. `tangents` holds the state; `regions`, `memory` and
`pushforwards` treat each kind of statement, and `transposition` the rules that have only a
pullback.
"""

from __future__ import annotations

from collections.abc import Sequence

from tapec.frontend.tracer import Tracer
from tapec.ir.nodes import Operand
from tapec.ir.program import Program
from tapec.transforms.forward import regions
from tapec.transforms.forward.tangents import Tangents


def add_tangents(
    t: Tracer, program: Program, seeds: Sequence[Operand], naming: str = "d{}"
) -> list[Operand]:
    """Change a program in place, given a tangent for each watched input. Returns its outputs'.

    `naming` makes a tangent's name from its primal's.
    """
    span, path = t.span, t.path
    body = program.function.body
    tangents = Tangents(t, program, dict(zip(program.watched, seeds, strict=True)), naming)
    count = len(body.yields)
    regions.follow_block(tangents, body, program.function.parameters, range(program.outputs))
    t.span, t.path = span, path
    found, body.yields = body.yields[count:], body.yields[:count]
    return found
