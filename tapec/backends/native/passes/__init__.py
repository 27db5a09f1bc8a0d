"""Passes over the loop IR. Each changes a program in place, and keeps what it means."""

from tapec.backends.native.loops.nodes import Program
from tapec.backends.native.loops.verifier import Verifier
from tapec.backends.native.passes.by_value import pass_by_value
from tapec.backends.native.passes.columns import store_by_columns
from tapec.backends.native.passes.dead_code import remove_dead_code
from tapec.backends.native.passes.independence import mark_independent_loops
from tapec.backends.native.passes.layout import choose_layouts
from tapec.backends.native.passes.lifetimes import mark_lifetimes
from tapec.backends.native.passes.loop_fusion import merge_kernels
from tapec.backends.native.passes.overwriting import overwrite_dead_operands
from tapec.backends.native.passes.packing import pack_operands
from tapec.backends.native.passes.producer_fusion import inline_producers
from tapec.backends.native.passes.products import fold_products
from tapec.backends.native.passes.short_axes import unroll_short_axes
from tapec.backends.native.passes.stack_arrays import keep_records_in_arrays
from tapec.backends.native.passes.stencils import gather_neighbours, gather_stencils
from tapec.backends.native.passes.unrolling import unroll_tiny_kernels
from tapec.backends.native.passes.vectorising import vectorise_loops
from tapec.backends.native.passes.widening import widen_loops
from tapec.ir import verifier

PASSES = (
    remove_dead_code,
    pass_by_value,
    unroll_tiny_kernels,
    remove_dead_code,
    keep_records_in_arrays,
    remove_dead_code,
    widen_loops,
    inline_producers,
    remove_dead_code,
    unroll_short_axes,
    gather_stencils,
    fold_products,
    merge_kernels,
    remove_dead_code,
    vectorise_loops,
    gather_neighbours,
    remove_dead_code,
    store_by_columns,
    choose_layouts,
    overwrite_dead_operands,
    pack_operands,
    mark_independent_loops,
    mark_lifetimes,
)


def optimise(program: Program) -> None:
    verify = Verifier(program).after if verifier.after_every_pass else lambda stage: None
    verify("lowering")
    for run in PASSES:
        run(program)
        verify(run.__name__)
