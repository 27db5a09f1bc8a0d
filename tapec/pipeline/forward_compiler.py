"""Compiles `jvp`, and `hvp` as the `jvp` of the gradient."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tapec.artifacts import guards
from tapec.artifacts.guards import KWARGS, Equals
from tapec.derivatives.directional import TANGENT
from tapec.frontend import outside
from tapec.frontend.externals import External
from tapec.frontend.tracing import Nest, Request
from tapec.ir.nodes import Operand, Pack, Var
from tapec.pipeline import compiler, jacobian_compiler, stages
from tapec.pipeline.compiler import Compiled
from tapec.pipeline.stages import Layer, Stage
from tapec.transforms.forward.tangents import tangent_type


def jvp(request: Request, has_aux: bool, several: bool) -> Compiled:
    with compiler.deep_recursion():
        layers = [Layer("jvp", tuple(request.slots), several)]
        stage, derivative = _along_tangent(request, has_aux, layers)
        value = stage.result.filled(stage.t, iter(stage.leaves))
        stage.function.name = f"jvp_{stage.function.name}"
        return stages.finished(stage, Pack(tuple, (stages.with_aux(stage, value), derivative)))


def hvp(request: Request, has_aux: bool, several: bool) -> Compiled:
    with compiler.deep_recursion():
        layers = [Layer(name, tuple(request.slots), several) for name in ("grad", "jvp")]
        stage, product = _along_tangent(request, has_aux, layers)
        stage.function.name = f"hvp_{stage.primal.function.name}"
        return stages.finished(stage, stages.with_aux(stage, product))


def _along_tangent(request: Request, has_aux: bool, layers: list[Layer]) -> tuple[Stage, Operand]:
    """Return the stage of all but the last layer, and the derivative of its result."""
    request.reserved = (TANGENT,)
    stage, (*inner, layer) = stages.traced(request, has_aux, layers)
    for each in inner:
        jacobian_compiler.add_jacobian(stage, each)
    watched, externals = stage.watch(layer), stage.t.externals
    example = request.kwargs.get(TANGENT)
    seeds = _read(
        stage, stage.arguments(layer), externals.read(guards.item(KWARGS, TANGENT), example, "")
    )
    for seed, like in zip(seeds, watched, strict=True):
        stage.add_parameter(seed, like)
    found = []
    for leaf, tangent in zip(stage.leaves, stage.push_forward(seeds), strict=True):
        found.append(stages.owned(stage, tangent, getattr(tangent_type(leaf.type), "dtype", None)))
    return stage, stage.result.filled(stage.t, iter(found))


def _read(stage: Stage, nest: Nest, tangent: External) -> list[Var]:
    """Return a parameter for each leaf of the tangent, and guard that it matches the argument."""
    externals, example = stage.t.externals, tangent.example
    if nest.leaf:
        primal = externals.variables[nest.leaf]
        tangent.hint = stage.naming.format(nest.leaf.name)
        if example is None:  # There has been no call.
            return [externals.variable(tangent, tangent_type(nest.leaf.type))]
        seed = outside.traced(stage.t, tangent)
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
        for seed in _read(stage, part, _part(stage, tangent, key))
    ]


def _part(stage: Stage, tangent: External, key: Any) -> External:
    externals = stage.t.externals
    if tangent.example is None:
        return externals.read(guards.item(tangent.term, key), None, "")
    is_attribute = dataclasses.is_dataclass(tangent.example)
    return externals.attribute(tangent, key) if is_attribute else externals.item(tangent, key)
