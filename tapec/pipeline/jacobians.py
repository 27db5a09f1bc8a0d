"""Applies `jacobian` and `hessian`: chooses a mode from the sizes, and seeds it with a basis.

All the directions go through the function together, along a last axis. A function with no effects
may instead take them a batch at a time, to bound its memory, or singly if its code cannot be
batched.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapec.analysis.effects import can_run_twice
from tapec.artifacts import guards
from tapec.artifacts.guards import Term, Truth
from tapec.autodiff import finishing
from tapec.autodiff.batching.bases import Basis
from tapec.autodiff.forward.tangents import tangent_type
from tapec.autodiff.writing import Writer
from tapec.backends import python
from tapec.frontend.externals import External
from tapec.frontend.tracing import Nest
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Const,
    Effect,
    Loop,
    Method,
    Operand,
    Pack,
    Statement,
    Var,
    functions_of,
    walk,
)
from tapec.pipeline import gradients, tangents
from tapec.pipeline.job import Job, Retry
from tapec.pipeline.request import Layer
from tapec_runtime.errors import CompileError, complex_to_complex

#: Up to this many inputs, forward mode is cheap whatever the size of an array result.
_FEW = 16
#: A pass takes at most so many directions: in all, where loops may save them, and times the size of
#: the largest array that the function is given.
_MOST_LANES, _MOST_IN_LOOPS, _MOST_ELEMENTS = 256, 32, 1 << 22
#: A function with effects cannot be run to measure its result. This is the guess.
_USUAL_OUTPUTS = 128


class SweepPlan(NamedTuple):
    """The mode of a Jacobian, and how its directions are batched."""

    is_reverse: bool = False
    #: How many directions go in a pass: None for all, and 1 for code without the extra axis.
    width: int | None = None


def jacobian(job: Job, layer: Layer) -> None:
    plans = _plans(job, layer)
    try:
        inner(job, layer, plans[job.attempt])
    except CompileError:
        if job.attempt + 1 == len(plans):
            raise
        raise Retry from None
    job.function.name = job.function.name.replace("jacobian_grad_", "hessian_")
    leaves = [tangents.owned(job, leaf) for leaf in job.leaves]
    tangents.finish(job, job.with_aux(job.result.filled(job.b, iter(leaves))))


def _plans(job: Job, layer: Layer) -> list[SweepPlan]:
    """Return the ways to the Jacobian, the best first, and guard the sizes that decided that."""
    watched, externals = job.watch(layer), job.tracer.externals
    outputs = [leaf for leaf in job.leaves if isinstance(leaf.type, types.Num)]
    from_complex = any(types.has_dtype(each.type, "c") for each in watched)
    if from_complex and any(types.has_dtype(each.type, "c") for each in outputs):
        raise complex_to_complex()
    given = [externals.variables[each] for each in watched]
    n = sum(np.size(each.example) for each in given)
    arrays = [each for each in given if isinstance(each.example, np.ndarray)]
    size = guards.applied(operator.add, *map(_size_of, arrays), len(given) - len(arrays))
    if 0 < n <= _FEW:
        externals.guard.require(Truth(size))
        externals.guard.require(Truth(guards.applied(operator.le, size, _FEW)))
    else:
        externals.require_equal(guards.applied(int.bit_length, size), n.bit_length())
    is_pure = can_run_twice(job.primal)
    most = None if not is_pure else _FEW if n <= _FEW else _most_at_once(job)
    pushing = [] if from_complex or not n else _widths(n, most, is_reverse=False)
    pulling, m = [], n
    if not job.order and not any(types.has_dtype(each.type, "c") for each in outputs):
        m = _output_size(job, outputs, n, is_pure)
        pulling = _widths(m, most, is_reverse=True)
    if from_complex and not all(types.has_dtype(each.type, "biuf") for each in outputs):
        pulling = []
    plans = [*pulling, *pushing] if 2 * m < n or m == 1 < n else [*pushing, *pulling]
    if not plans:
        job.b.refuse("The compiler has no mode for the Jacobian of these arguments.")
    return plans


def _size_of(array: External) -> Term:
    return guards.attribute(array.term, "size")


def _most_at_once(job: Job) -> int:
    """Return how many directions may share a pass, and guard the sizes that decide that."""
    externals, largest = job.tracer.externals, 1
    for each in externals.variables.values():
        if isinstance(each.example, np.ndarray):
            bits = each.example.size.bit_length()
            externals.require_equal(guards.applied(int.bit_length, _size_of(each)), bits)
            largest = max(largest, 1 << bits)
    statements = (each for f in functions_of(job.function) for each in walk(f.body))
    loops = any(isinstance(each, Loop) for each in statements)
    return max(_FEW, min(_MOST_ELEMENTS // largest, _MOST_IN_LOOPS if loops else _MOST_LANES))


def _widths(count: int, most: int | None, is_reverse: bool) -> list[SweepPlan]:
    """Return the plans of one mode. `most` is None if there has to be just one pass."""
    if most is None:
        return [SweepPlan(is_reverse)]
    widths: list[int | None] = [None] * (count <= most)
    # The number of outputs is not known where the forward sweep makes its shadows.
    if count > most or is_reverse:
        passes = math.ceil(max(count, 1) / most)
        widths.append(math.ceil(max(count, 1) / passes))
    return [SweepPlan(is_reverse, width) for width in dict.fromkeys([*widths, 1])]


def _output_size(job: Job, outputs: list[Operand], n: int, is_pure: bool) -> int:
    """Return the number of outputs, or a guess. Only speed depends on it."""
    if all(getattr(each.type, "ndim", None) == 0 for each in outputs):
        return len(outputs)
    if n <= _FEW or not is_pure:
        return _USUAL_OUTPUTS
    externals = job.tracer.externals
    primal = job.primal.copy().function
    primal.body.yields = [Pack(tuple, tuple(primal.body.yields[: job.primal.outputs]))]
    try:
        with np.errstate(all="ignore"):
            found = python.compile_function(primal)(*(e.example for e in externals.inputs.values()))
    except Exception:  # The derivative raises it in its turn.
        return _USUAL_OUTPUTS
    return sum(map(np.size, found))


def inner(job: Job, layer: Layer, plan: SweepPlan = SweepPlan()) -> None:  # noqa: B008
    """Have the function give the Jacobian of its result."""
    watched, writer = job.watch(layer), Writer(job.b, job.program)
    is_number = [isinstance(leaf.type, types.Num) for leaf in job.leaves]
    if not plan.is_reverse and any(types.has_dtype(each.type, "c") for each in watched):
        job.b.refuse("The compiler cannot nest the Jacobian of complex arguments.")
    likes = _numbers(job) if plan.is_reverse else watched
    basis = Basis(writer, [each.type for each in likes], plan.width)
    rows = (backwards if plan.is_reverse else forwards)(job, basis)
    outputs = list(itertools.compress(job.leaves, is_number))
    leaves = basis.jacobian(rows, outputs, watched, plan.is_reverse)
    arguments = job.arguments(layer)
    parts = iter([arguments if each else Nest() for each in is_number])
    job.advance(layer, _grafted(job.result, parts), leaves)


def _grafted(nest: Nest, parts: Iterator[Nest]) -> Nest:
    """Return a nest with another in place of each leaf."""
    if nest.leaf:
        return next(parts)
    return Nest(nest.kind, {key: _grafted(part, parts) for key, part in nest.parts.items()})


def forwards(job: Job, basis: Basis) -> list[Operand]:
    """Push a basis of the inputs forward, and return the lanes of each output."""
    watched, body = job.program.watched, job.function.body
    seeds = [Const(1.0)] if basis.is_trivial else [tangents.new_seed(job, each) for each in watched]
    found = [each for each in tangents.push_forward(job, seeds) if isinstance(each.type, types.Num)]
    opening = take_opening(job)
    found = basis.seed(watched, seeds, found, 0)
    if basis.repeats:
        found = _repeated(job, basis, found, job.passed)
    body.statements[:0] = opening
    return found


def backwards(job: Job, basis: Basis) -> list[Operand]:
    """Pull a basis of the outputs back, and return the lanes of each input."""
    body, numbers = job.function.body, _numbers(job)
    seeds = [Const(1.0) if basis.is_trivial else Var(tangent_type(each.type)) for each in numbers]
    remaining = iter(seeds)
    found = gradients.pull_back(
        job, [next(remaining) if each in numbers else Const(0.0) for each in job.leaves]
    )
    opening = take_opening(job)
    boundary = len(body.statements) - len(finishing.backward_part(job.function)) - 1
    finishing.remove_boundary(job.function)
    found = basis.seed(_numbers(job), seeds, found, boundary)
    if basis.repeats:
        found = _repeated(job, basis, found, body.yields)
    body.statements[:0] = opening
    return found


def _numbers(job: Job) -> list[Operand]:
    return [leaf for leaf in job.leaves if isinstance(leaf.type, types.Num)]


def _repeated(job: Job, basis: Basis, found: list[Operand], wanted: list[Operand]) -> list[Operand]:
    """Put the function in a loop over the batches of directions, and join what each has `found`.

    The yields that are `wanted` are the same in every pass.
    """
    b, body, inputs = job.b, job.function.body, job.program.inputs
    kept = [each for each in wanted if isinstance(each, Var | Pack) and each not in inputs]
    inner, body.statements = Block(body.statements), []
    lists = [b.emit(list, [], types.Container(list, each.type)) for each in (*found, *kept)]
    with b.inside(inner):
        for collected, value in zip(lists, (*found, *kept), strict=True):
            b.emit(Method("append"), [collected, value], types.NONE, Effect.MUTATES)
        stop = basis.is_last()
    b.add(Loop([], basis.batch, None, [], [], inner, b.span, stop))
    firsts: dict[Operand, Operand] = {
        value: b.emit(operator.getitem, [collected, Const(0)], value.type)
        for value, collected in zip(kept, lists[len(found) :], strict=True)
    }
    body.yields = [firsts.get(each, each) for each in body.yields]
    for collected in lists[: len(found)]:
        collected.name = "batches"
    return [basis.joined(each) for each in lists[: len(found)]]


def take_opening(job: Job) -> list[Statement]:
    """Remove and return the statements that read the inputs out of the arguments."""
    body, inputs = job.function.body, job.program.inputs
    opening = [s for s in body.statements if inputs.keys() & getattr(s, "results", ())]
    body.statements = [each for each in body.statements if each not in opening]
    return opening
