"""Carries many directions through derived code at once, along a new last axis.

Every value that depends on a seed gains that axis, and all others are computed once as before. With
the axis last, subscripts and broadcasting keep their meaning. `lanes` finds those values, `regions`
rewrites the statements, `forms` rewrites a call, and `bases` makes the seeds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tapec.autodiff.batching import regions
from tapec.autodiff.batching.lanes import Lanes
from tapec.autodiff.builder import DerivativeBuilder
from tapec.ir.nodes import Operand, Var, functions_of
from tapec.ir.program import Program


def add_direction_axis(
    b: DerivativeBuilder,
    program: Program,
    seeds: Mapping[Var, Operand],
    width: Operand,
    wanted: Iterable[int],
) -> None:
    """Put each seed's stacked form in its place. The yields at `wanted` then have `width` lanes.

    Raises `CompileError`, leaving the program unusable, if some statement has no such form.
    """
    span, lanes = b.span, Lanes(b, program, seeds, width)
    entry, *callees = functions_of(program.function)
    returned = {callee: regions.batched_results(lanes, callee) for callee in callees}
    for callee in callees:
        callee.parameters = [*map(lanes.phi, callee.parameters)]
    for function, positions in [(entry, set(wanted)), *returned.items()]:
        regions.batch_block(lanes, function.body, positions)
    b.span = span
