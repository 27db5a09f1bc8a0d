"""The stages of the pipeline, in their order."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from tapec.analysis import singularities
from tapec.analysis.effects import can_run_twice
from tapec.autodiff import finishing, singular_checks
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.frontend import operands, results, tracing
from tapec.frontend.rule_inliner import RuleInliner
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.copying import copy_function
from tapec.ir.nodes import Differentiate, Operand, Pack, Watch, functions_of, walk
from tapec.passes import segments
from tapec.passes.saved_arrays import save_in_arrays
from tapec.pipeline import gradients, steps
from tapec.pipeline.job import Job, Retry
from tapec.pipeline.request import Layer


def trace(job: Job) -> None:
    """Make IR of the function, in which nothing stands in the way of differentiation."""
    is_scalar = job.request.layers[0].name.endswith("grad") and not job.is_step

    def outputs(t: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
        if job.is_step:
            return steps.outputs(job, t, result)
        if not job.differentiates:
            return [], [results.returned(t, result)]
        value, aux = results.split_aux(t, result, job.request.has_aux)
        if is_scalar:
            return [results.scalar_result(t, value)], aux
        job.result = results.result_nest(t, value)
        leaves: list[Operand] = list(job.result.leaves())
        if not job.is_delayed:
            return leaves, aux
        job.seeded = tuple(types.is_differentiable(leaf.type) for leaf in leaves)
        whole = operands.operand(t, value)
        returned = Pack(tuple, (whole, *aux)) if aux else whole
        return list(itertools.compress(leaves, job.seeded)), [returned]

    found = tracing.trace(job.subject, outputs)
    if not is_scalar:
        results.check_result(found)
    job.program, job.nests = found.program, dict(zip(job.subject.slots, found.nests, strict=False))
    job.b = DerivativeBuilder(found.tracer.span, RuleInliner(found.tracer), job.request.probes)
    job.b.size = found.tracer.size
    if job.is_step:
        steps.describe(job)


def note_singular_points(job: Job) -> None:
    statements = (each for f in functions_of(job.function) for each in walk(f.body))
    job.is_nested = any(isinstance(each, Differentiate) for each in statements)
    if job.gives_derivatives or not job.differentiates:
        is_delayed = job.is_delayed or job.is_step
        singular_checks.add_notes(job.b, job.program, job.subject.order, is_delayed)


def bound_saved_values(job: Job) -> None:
    """Give loops a budget for what they save, and checkpoints to those that have overspent it."""
    request, allowed = job.request, job.request.assumptions
    reverses = request.layers[-1].name in ("grad", "value_and_grad", "vjp", "hvp")
    if reverses and allowed.may_restart and allowed.may_checkpoint:
        job.has_own_checkpoints = segments.bound(job.program, allowed.crowded, not request.probes)


def expand_inner_derivatives(job: Job) -> None:
    """Put the code of each derivative that the function calls in its place."""
    if not any(isinstance(x, Watch) for f in functions_of(job.function) for x in walk(f.body)):
        return
    from tapec.autodiff import nested

    request, t = job.request, job.tracer
    is_optimistic = (
        request.assumptions.no_inner_nans
        and not (request.probes or job.is_step)
        and can_run_twice(job.program, but_for_derivatives=True)
    )
    if nested.resolve(job.b, job.program, t.relies_on_order, is_optimistic):
        if not can_run_twice(job.program):  # A rule has effects.
            careful = request.assumptions._replace(no_inner_nans=False)
            raise Retry(request._replace(assumptions=careful))
        t.relied_on = t.relied_on._replace(no_inner_nans=True)


def differentiate(job: Job) -> None:
    job.primal = job.program.copy()
    if job.sweep:
        from tapec.pipeline import sparse

        sparse.prepare(job, job.sweep)
    *inner, outermost = job.request.layers
    if inner or not (job.is_delayed or outermost.name.endswith("grad")):
        job.function.body.yields += job.program.watched  # A later transform may watch any of them.
        job.b.block, job.b.span = job.function.body, derived(job.b.span)
    for layer in inner:
        _transform(layer.name, is_inner=True)(job, layer)
    _transform(outermost.name, is_inner=False)(job, outermost)


def _transform(name: str, is_inner: bool) -> Callable[[Job, Layer], None]:
    """Return a transform. A gradient does not wait for the others to be imported.

    An inner one leaves IR for the next to differentiate. The outermost makes the final result, and
    leaves a `SweepBoundary` ahead of the statements that may meet a discarded inf.
    """
    if name in ("grad", "value_and_grad"):
        return gradients.inner if is_inner else gradients.gradient
    if name in ("vjp", "step"):
        return gradients.pullback
    from tapec.pipeline import jacobians, programs, tangents

    if name in ("jit", "vmap"):
        return programs.as_written
    if name in ("pattern", "compressed"):
        from tapec.pipeline import sparse

        return sparse.pattern if name == "pattern" else sparse.compressed
    if name.startswith("step"):
        return gradients.seeded if is_inner else tangents.of_step
    if name == "jacobian":
        return jacobians.inner if is_inner else jacobians.jacobian
    return {"jvp": tangents.jvp, "hvp": tangents.hvp}[name]


def repair_inner_derivatives(job: Job) -> None:
    if not job.differentiates and job.is_nested:
        from tapec.pipeline import programs

        programs.answer_questions(job)


def add_optimistic_form(job: Job) -> None:
    """Copy the derivative without its absorbing of discarded values, and with a test for NaN."""
    is_whole = job.gives_derivatives and not (job.is_delayed or job.is_step)
    if is_whole and finishing.is_careful(job.function) and can_run_twice(job.primal):
        job.optimistic = copy_function(job.function)
        finishing.make_optimistic(job.optimistic)
        finishing.add_nan_flag(job.optimistic, finishing.own_gradients(job.optimistic))
        finishing.remove_boundary(job.optimistic)


def silence_absorbed_values(job: Job) -> None:
    if finishing.is_careful(job.function):
        finishing.silence(job.function)


def own_gradients(job: Job) -> None:
    """Give each gradient memory of its own, and look out for a NaN in it that may be needless."""
    found = finishing.own_gradients(job.function)
    finishing.check_withheld(job.function)
    if job.gives_derivatives and not job.is_delayed and singularities.may_give_nan(job.primal):
        singular_checks.note_nans(job.function, found)


def cut_at_boundary(job: Job) -> None:
    """Make two functions of the sweeps, if the backward one is delayed, or else join them."""
    if job.is_delayed:
        if job.is_step:
            save_in_arrays(job.function)
        job.program.function, job.backward = finishing.split_at_boundary(job.function, job.seeds)
    else:
        finishing.remove_boundary(job.function)


def check_tape_step(job: Job) -> None:
    if job.is_step:
        steps.require_same_tensors(job)
