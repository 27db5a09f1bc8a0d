"""The pipeline: from one call of a function to the IR of its derivative, for every transform.

A stage is a function that changes a `Job`. In tests, the IR is verified after each.
"""

from __future__ import annotations

from collections.abc import Callable

from tapec.artifacts.outcomes import Capture, Outcome
from tapec.ir import verifier
from tapec.ir.limits import deep_recursion
from tapec.ir.nodes import Function
from tapec.pipeline import stages
from tapec.pipeline.job import Job, Retry
from tapec.pipeline.request import Request
from tapec_runtime.errors import CompileError, TapecError, crash

Stage = Callable[[Job], None]


def on_each_form(run: Callable[[Function], object]) -> Stage:
    """Return a pass over one function as a stage."""

    def stage(job: Job) -> None:
        for function in filter(None, job.forms):
            run(function)

    return stage


STAGES: tuple[Stage, ...] = (
    stages.trace,
    stages.note_singular_points,
    stages.bound_saved_values,
    stages.expand_inner_derivatives,
    stages.differentiate,
    stages.repair_inner_derivatives,
    stages.add_optimistic_form,
    stages.silence_absorbed_values,
    stages.own_gradients,
    stages.cut_at_boundary,
    stages.check_tape_step,
)


def compile(request: Request) -> Outcome:
    """Return the derivative or, since the tape may still do, why there is none."""
    job = Job(request)
    try:
        with deep_recursion():
            while retry := _run(job):
                job = Job(retry.request or job.request, 0 if retry.request else job.attempt + 1)
    except CompileError as error:
        return _outcome(job, error)
    except (TapecError, MemoryError):
        raise
    except Exception as error:
        if job.subject.tracer is None:
            raise
        return _outcome(job, crash(error, job.location))
    return _outcome(job, None)


def _run(job: Job) -> Retry | None:
    try:
        for stage in STAGES:
            stage(job)
            verifier.after_pass(*job.forms)
    except Retry as retry:
        return retry
    except CompileError:
        if not job.has_own_checkpoints:
            raise
        return Retry(
            job.request._replace(assumptions=job.request.assumptions._replace(may_checkpoint=False))
        )
    return None


def _outcome(job: Job, error: CompileError | None) -> Outcome:
    inputs = job.tracer.externals.inputs.values()
    if error:
        error.effort = job.tracer.facts.effort.steps
        error.blamed = job.tracer.outermost.get(error.location, 0)
    return Outcome(
        job.tracer.externals.guard,
        [Capture(each.term, each.hint, each.is_argument) for each in inputs],
        job.location,
        list(job.tracer.units),
        job.tracer.relied_on,
        job.tracer.restart,
        job.is_nested,
        error or job.compiled(),
        job.tracer.looped,
    )
