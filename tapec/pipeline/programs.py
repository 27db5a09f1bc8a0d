"""Applies `jit` and `vmap`, which compile a function for its own result."""

from __future__ import annotations

from tapec.analysis.effects import can_run_twice
from tapec.autodiff import finishing, singular_checks
from tapec.pipeline import tangents
from tapec.pipeline.job import Job
from tapec.pipeline.request import Layer


def as_written(job: Job, layer: Layer) -> None:
    if layer.name == "vmap":
        job.function.name = f"vmap_{job.function.name}"
    tangents.finish(job, job.passed[0])


def answer_questions(job: Job) -> None:
    """Have the code ask the real derivative wherever an inner one has met a singular point.

    Code with no effects first goes without those calls, which keep its loops from vectors and
    threads, and is run again with them if it met one.
    """
    if singular_checks.has_questions(job.function) and can_run_twice(job.primal):
        job.optimistic = singular_checks.unquestioned(job.function)
        finishing.remove_boundary(job.optimistic)
    job.program.function = singular_checks.answered(job.function)
