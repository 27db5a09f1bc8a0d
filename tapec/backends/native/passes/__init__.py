"""Passes over the loop IR. Each changes a program in place, and keeps what it means."""

from tapec.backends.native.loops.nodes import Program
from tapec.backends.native.passes.by_value import pass_by_value
from tapec.backends.native.passes.dead_code import remove_dead_code
from tapec.backends.native.passes.inlining import inline_producers
from tapec.backends.native.passes.layout import choose_layouts
from tapec.backends.native.passes.lifetimes import mark_lifetimes
from tapec.backends.native.passes.merging import merge_kernels
from tapec.backends.native.passes.overwriting import overwrite_dead_operands
from tapec.backends.native.passes.products import fold_products
from tapec.backends.native.passes.stack_arrays import keep_records_in_arrays
from tapec.backends.native.passes.stencils import gather_stencils
from tapec.backends.native.passes.unrolling import unroll_tiny_kernels
from tapec.backends.native.passes.vectorising import vectorise_loops


def optimise(program: Program) -> None:
    remove_dead_code(program)
    pass_by_value(program)
    unroll_tiny_kernels(program)
    remove_dead_code(program)
    keep_records_in_arrays(program)
    inline_producers(program)
    remove_dead_code(program)
    gather_stencils(program)
    fold_products(program)
    merge_kernels(program)
    remove_dead_code(program)
    vectorise_loops(program)
    remove_dead_code(program)
    overwrite_dead_operands(program)
    choose_layouts(program)
    mark_lifetimes(program)
