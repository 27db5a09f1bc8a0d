"""Forward mode: follows each statement of a program with the one that gives its tangent.

Nothing is saved, and no stack is made. The program may itself be an adjoint, whose stacks then
carry tangents beside their values. `tangents` holds the state; `regions`, `stores` and
`pushforwards` treat each kind of statement, and `transposition` the rules that have only a
pullback.
"""

from __future__ import annotations

from collections.abc import Sequence

from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.forward import regions
from tapec.autodiff.forward.tangents import Tangents
from tapec.ir.nodes import Operand
from tapec.ir.program import Program


def add_tangents(
    b: DerivativeBuilder, program: Program, seeds: Sequence[Operand], naming: str = "d{}"
) -> list[Operand]:
    """Change a program in place, given a tangent for each watched input. Returns its outputs'.

    `naming` makes a tangent's name from its primal's.
    """
    span, primal = b.span, b.primal
    body = program.function.body
    tangents = Tangents(b, program, dict(zip(program.watched, seeds, strict=True)), naming)
    count = len(body.yields)
    regions.follow_block(tangents, body, program.function.parameters, range(program.outputs))
    b.span, b.primal = span, primal
    found, body.yields = body.yields[count:], body.yields[:count]
    return found
