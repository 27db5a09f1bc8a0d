"""Applies forward mode: `jvp`, and `hvp` as the `jvp` of the gradient."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.artifacts.guards import KWARGS, Equals
from tapec.autodiff import forward
from tapec.autodiff.forward.tangents import tangent_type
from tapec.frontend import outside
from tapec.frontend.externals import External
from tapec.frontend.tracing import Nest
from tapec.ir import types, verifier
from tapec.ir.nodes import NONE, Block, Operand, Pack, SweepBoundary, Var
from tapec.ir.program import Input
from tapec.passes import lifting
from tapec.passes.simplify import simplify_function
from tapec.pipeline.job import Job
from tapec.pipeline.request import TANGENT, Layer
from tapec_runtime import kernels


def jvp(job: Job, layer: Layer) -> None:
    derivative = _along_tangent(job, layer)
    value = job.result.filled(job.b, iter(job.leaves))
    job.function.name = f"jvp_{job.function.name}"
    finish(job, Pack(tuple, (job.with_aux(value), derivative)))


def hvp(job: Job, layer: Layer) -> None:
    product = _along_tangent(job, layer)
    job.function.name = f"hvp_{job.primal.function.name}"
    finish(job, job.with_aux(product))


def of_step(job: Job, layer: Layer) -> None:
    """Have a step of the tape take a tangent for each tensor, and give that of each output."""
    seeds = [new_seed(job, each) for each in job.program.watched]
    found = [owned(job, tangent) for tangent in push_forward(job, seeds)]
    finish(job, Pack(tuple, tuple(found)), [*job.seeds, *seeds])


def new_seed(job: Job, like: Var) -> Var:
    """Return a parameter for the tangent of an input."""
    seed = Var(tangent_type(like.type), _naming(job).format(like.name))
    _add_parameter(job, seed, like)
    return seed


def push_forward(job: Job, seeds: Sequence[Operand]) -> list[Operand]:
    """Add the tangents of the watched inputs. Returns one for each leaf: None, if no number."""
    found = forward.add_tangents(job.b, job.program, seeds, _naming(job))
    job.b.block = job.function.body
    return [
        tangent if isinstance(leaf.type, types.Num) else NONE
        for leaf, tangent in zip(job.leaves, found, strict=True)
    ]


def owned(job: Job, derivative: Operand, dtype: np.dtype[np.generic] | None = None) -> Operand:
    """Return a derivative in memory of its own, as a NumPy scalar if it has no axes."""
    kind = derivative.type
    if not isinstance(kind, types.Num):
        return derivative
    form = types.Form.NUMPY if kind.is_scalar else kind.form
    result = types.Num(kind.dtype if dtype is None else dtype, kind.ndim, form)
    copy = job.b.emit(kernels.gradient, [derivative, derivative], result)
    copy.name = getattr(derivative, "name", "") or ("hessian" if job.order > 1 else "derivative")
    return copy


def finish(job: Job, result: Operand, seeds: Sequence[Var] = ()) -> None:
    """Have the function give `result`, whose derivatives are `owned`."""
    function = job.function
    function.parameters = [
        *job.tracer.externals.inputs,
        *seeds,
    ]  # A rule may have read globals too.
    function.body = Block([SweepBoundary(job.b.span), *function.body.statements], [result])
    lifting.close_callees(function)
    verifier.after_pass(function)
    simplify_function(function)


def _naming(job: Job) -> str:
    """Return how to name a tangent, where `dx` may be taken."""
    return "{}_dot" if job.order else "d{}"


def _add_parameter(job: Job, parameter: Var, like: Var) -> None:
    job.function.parameters.append(parameter)
    job.program.inputs[parameter] = Input(True, job.program.inputs[like].unit_axes)


def _along_tangent(job: Job, layer: Layer) -> Operand:
    """Return the derivative of the result along the call's tangent."""
    watched, example = job.watch(layer), job.request.kwargs.get(TANGENT)
    given = job.tracer.externals.read(guards.item(KWARGS, TANGENT), example, "")
    seeds = _read(job, job.arguments(layer), given)
    for seed, like in zip(seeds, watched, strict=True):
        _add_parameter(job, seed, like)
    found = [
        owned(job, tangent, getattr(tangent_type(leaf.type), "dtype", None))
        for leaf, tangent in zip(job.leaves, push_forward(job, seeds), strict=True)
    ]
    return job.result.filled(job.b, iter(found))


def _read(job: Job, nest: Nest, tangent: External) -> list[Var]:
    """Return a parameter for each leaf of the tangent, and guard that it matches the argument."""
    externals, example = job.tracer.externals, tangent.example
    if nest.leaf:
        primal = externals.variables[nest.leaf]
        tangent.hint = _naming(job).format(nest.leaf.name)
        if example is None:  # There has been no call.
            return [externals.variable(tangent, tangent_type(nest.leaf.type))]
        seed = outside.traced(job.tracer, tangent)
        if isinstance(example, np.ndarray):
            shapes = (guards.attribute(each.term, "shape") for each in (tangent, primal))
            externals.guard.require(Equals(*shapes))
        assert isinstance(seed, Var)
        return [seed]
    if nest.kind is None:
        return []
    externals.require_class(tangent)
    if issubclass(nest.kind, dict):
        externals.require_equal(guards.applied(tuple, tangent.term), tuple(nest.parts))
    elif not dataclasses.is_dataclass(nest.kind):
        externals.require_equal(guards.applied(len, tangent.term), len(nest.parts))
    return [
        seed
        for key, part in nest.parts.items()
        for seed in _read(job, part, _part(job, tangent, key))
    ]


def _part(job: Job, tangent: External, key: Any) -> External:
    externals = job.tracer.externals
    if tangent.example is None:
        return externals.read(guards.item(tangent.term, key), None, "")
    is_attribute = dataclasses.is_dataclass(tangent.example)
    return externals.attribute(tangent, key) if is_attribute else externals.item(tangent, key)
