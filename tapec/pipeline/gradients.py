"""Applies reverse mode: `grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

from collections.abc import Callable

from tapec.autodiff import finishing, reverse
from tapec.autodiff.reverse import independent_passes, saving
from tapec.autodiff.writing import cotangent_type
from tapec.frontend.tracing import Nest
from tapec.ir import types, verifier
from tapec.ir.nodes import Const, Operand, Pack, SweepBoundary, Var
from tapec.ir.program import Input
from tapec.passes import lifting
from tapec.passes.simplify import simplify_function
from tapec.pipeline.job import Job
from tapec.pipeline.request import Layer


def gradient(job: Job, layer: Layer) -> None:
    adjoint = job.function
    adjoint.name = f"{layer.name}_{adjoint.name}"

    def returned(gradients: list[Operand]) -> list[Operand]:
        value, *aux = adjoint.body.yields
        found = job.arguments(layer).filled(job.b, iter(gradients))
        if layer.name == "value_and_grad":
            return [Pack(tuple, (Pack(tuple, (value, *aux)) if aux else value, found))]
        return [Pack(tuple, (found, *aux)) if aux else found]

    _add_backward_sweep(job, [Const(1.0)], returned, is_final=True)


def pullback(job: Job, layer: Layer) -> None:
    """Have the function take seeds, and yield its result and a tuple of gradients.

    There is one for each slot, or for each tensor that a step of the tape reads.
    """
    *leaves, result = job.function.body.yields
    job.seeds = [
        Var(cotangent_type(leaf.type), f"d{getattr(leaf, 'name', '') or 'result'}")
        for leaf in leaves
    ]

    def returned(gradients: list[Operand]) -> list[Operand]:
        if layer.name == "step":
            return [result, Pack(tuple, tuple(gradients))]
        return [result, job.arguments(layer._replace(several=True)).filled(job.b, iter(gradients))]

    _add_backward_sweep(job, [*job.seeds], returned, is_final=True)


def inner(job: Job, layer: Layer) -> None:
    job.watch(layer)
    gradients, result = pull_back(job, [Const(1.0)]), job.arguments(layer)
    finishing.remove_boundary(job.function)
    if layer.name == "value_and_grad":
        gradients = [*job.leaves, *gradients]
        result = Nest(tuple, {0: Nest(leaf=Var(types.FLOAT)), 1: result})
    job.advance(layer, result, gradients)


def seeded(job: Job, layer: Layer) -> None:
    """Have a step of the tape take seeds, and give its gradients after its outputs."""
    job.seeds = [Var(cotangent_type(leaf.type), "seed") for leaf in job.leaves]
    job.program.inputs |= dict.fromkeys(job.seeds, Input(is_argument=True))
    gradients = pull_back(job, [*job.seeds])
    finishing.remove_boundary(job.function)
    job.advance(layer, Nest(), [*job.leaves, *gradients])


def pull_back(job: Job, seeds: list[Operand]) -> list[Operand]:
    """Add the backward sweep, and return each watched input's gradient. The yields stay."""
    yields = job.function.body.yields
    _add_backward_sweep(job, seeds, lambda gradients: [*yields, *gradients])
    job.b.block = body = job.function.body
    gradients, body.yields = body.yields[len(yields) :], body.yields[: len(yields)]
    return gradients


def _add_backward_sweep(
    job: Job,
    seeds: list[Operand],
    returned: Callable[[list[Operand]], list[Operand]],
    is_final: bool = False,
) -> None:
    """Turn the function into its adjoint, with a `SweepBoundary` between the two sweeps.

    `returned` makes the new yields from the gradients of the watched inputs.
    """
    b, function = job.b, job.function
    sweep, gradients = reverse.backward(b, job.program, seeds, job.is_delayed, is_final)
    function.body.yields = returned(gradients)
    inputs = job.tracer.externals.inputs  # A user's rule may have read globals of its own.
    function.parameters = [*inputs, *(seed for seed in seeds if isinstance(seed, Var))]
    saving.redirect_shape_queries(
        sweep, [b.block, *(each.body for each in sweep.backward_functions.values())]
    )
    function.body.statements += [SweepBoundary(sweep.closing_span), *b.block.statements]
    simplify_function(function)
    if is_final or not any(isinstance(seed, Var) for seed in seeds):
        independent_passes.pair_up_passes(sweep, function, not job.is_delayed)
    saving.save_values(sweep, function, finishing.backward_part(function))
    lifting.close_callees(function)
    verifier.after_pass(function)
