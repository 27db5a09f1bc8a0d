"""Compiles `jacobian` and `hessian`: chooses a mode from the sizes, and seeds it with a basis.

All the directions go through the function together, along a last axis. A function with no effects
may instead take them a batch at a time, to bound its memory, or singly if its code cannot be
batched.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapec.analysis.effects import can_run_twice
from tapec.artifacts import guards
from tapec.artifacts.guards import Term, Truth
from tapec.backends import python
from tapec.derivatives import sweeps
from tapec.frontend.externals import External
from tapec.frontend.tracing import Nest, Request
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Const,
    Effect,
    Loop,
    Method,
    Operand,
    Pack,
    Var,
    functions_of,
    replace_in,
    walk,
)
from tapec.pipeline import compiler, stages
from tapec.pipeline.compiler import Compiled
from tapec.pipeline.stages import Layer, Stage
from tapec.transforms import finishing
from tapec.transforms.batching import add_direction_axis
from tapec.transforms.batching.bases import Basis
from tapec.transforms.forward.tangents import tangent_type
from tapec.transforms.writing import Writer
from tapec_runtime.errors import CompileError

#: Up to this many inputs, forward mode is cheap whatever the size of an array result.
_FEW = 16
#: A pass takes at most so many directions: in all, where loops may save them, and times the size of
#: the largest array that the function is given.
_MOST_LANES, _MOST_IN_LOOPS, _MOST_ELEMENTS = 256, 32, 1 << 22
#: A function with effects cannot be run to measure its result. This is the guess.
_USUAL_OUTPUTS = 128


class Plan(NamedTuple):
    is_reverse: bool = False
    #: How many directions go in a pass: None for all, and 1 for code without the extra axis.
    width: int | None = None


def jacobian(request: Request, has_aux: bool, several: bool) -> Compiled:
    return _compiled(request, has_aux, [Layer("jacobian", tuple(request.slots), several)])


def hessian(request: Request, has_aux: bool, several: bool) -> Compiled:
    layers = [Layer(name, tuple(request.slots), several) for name in ("grad", "jacobian")]
    return _compiled(request, has_aux, layers)


def _compiled(request: Request, has_aux: bool, layers: list[Layer]) -> Compiled:
    """Try each plan in turn, from a new trace, since a failed one leaves the IR half changed."""
    with compiler.deep_recursion():
        for attempt in itertools.count():
            stage, (*inner, layer) = stages.traced(request, has_aux, layers)
            for each in inner:
                add_jacobian(stage, each)
            plans = _plans(stage, layer)
            try:
                add_jacobian(stage, layer, plans[attempt])
                break
            except CompileError:
                if attempt + 1 == len(plans):
                    raise
        stage.function.name = stage.function.name.replace("jacobian_grad_", "hessian_")
        leaves = [stages.owned(stage, leaf) for leaf in stage.leaves]
        result = stage.result.filled(stage.t, iter(leaves))
        return stages.finished(stage, stages.with_aux(stage, result))


def _plans(stage: Stage, layer: Layer) -> list[Plan]:
    """Return the ways to the Jacobian, the best first, and guard the sizes that decided that."""
    watched, externals = stage.watch(layer), stage.t.externals
    outputs = [leaf for leaf in stage.leaves if isinstance(leaf.type, types.Num)]
    from_complex = any(types.has_dtype(each.type, "c") for each in watched)
    if from_complex and any(types.has_dtype(each.type, "c") for each in outputs):
        raise sweeps.complex_to_complex()
    given = [externals.variables[each] for each in watched]
    n = sum(np.size(each.example) for each in given)
    arrays = [each for each in given if isinstance(each.example, np.ndarray)]
    size = guards.applied(operator.add, *map(_size_of, arrays), len(given) - len(arrays))
    if 0 < n <= _FEW:
        externals.guard.require(Truth(size))
        externals.guard.require(Truth(guards.applied(operator.le, size, _FEW)))
    else:
        externals.require_equal(guards.applied(int.bit_length, size), n.bit_length())
    is_pure = can_run_twice(stage.primal)
    most = None if not is_pure else _FEW if n <= _FEW else _most_at_once(stage)
    forwards = [] if from_complex or not n else _widths(n, most, is_reverse=False)
    backwards, m = [], n
    if not stage.order and not any(types.has_dtype(each.type, "c") for each in outputs):
        m = _output_size(stage, outputs, n, is_pure)
        backwards = _widths(m, most, is_reverse=True)
    if from_complex and not all(types.has_dtype(each.type, "biuf") for each in outputs):
        backwards = []
    plans = [*backwards, *forwards] if 2 * m < n or m == 1 < n else [*forwards, *backwards]
    if not plans:
        stage.t.refuse("The compiler has no mode for the Jacobian of these arguments.")
    return plans


def _size_of(array: External) -> Term:
    return guards.attribute(array.term, "size")


def _most_at_once(stage: Stage) -> int:
    """Return how many directions may share a pass, and guard the sizes that decide that."""
    externals, largest = stage.t.externals, 1
    for each in externals.variables.values():
        if isinstance(each.example, np.ndarray):
            bits = each.example.size.bit_length()
            externals.require_equal(guards.applied(int.bit_length, _size_of(each)), bits)
            largest = max(largest, 1 << bits)
    statements = (each for f in functions_of(stage.function) for each in walk(f.body))
    loops = any(isinstance(each, Loop) for each in statements)
    return max(_FEW, min(_MOST_ELEMENTS // largest, _MOST_IN_LOOPS if loops else _MOST_LANES))


def _widths(count: int, most: int | None, is_reverse: bool) -> list[Plan]:
    """Return the plans of one mode. `most` is None if there has to be just one pass."""
    if most is None:
        return [Plan(is_reverse)]
    widths: list[int | None] = [None] * (count <= most)
    # The number of outputs is not known where the forward sweep makes its shadows.
    if count > most or is_reverse:
        passes = math.ceil(max(count, 1) / most)
        widths.append(math.ceil(max(count, 1) / passes))
    return [Plan(is_reverse, width) for width in dict.fromkeys([*widths, 1])]


def _output_size(stage: Stage, outputs: list[Operand], n: int, is_pure: bool) -> int:
    """Return the number of outputs, or a guess. Only speed depends on it."""
    if all(getattr(each.type, "ndim", None) == 0 for each in outputs):
        return len(outputs)
    if n <= _FEW or not is_pure:
        return _USUAL_OUTPUTS
    externals = stage.t.externals
    primal = stage.primal.copy().function
    primal.body.yields = [Pack(tuple, tuple(primal.body.yields[: stage.primal.outputs]))]
    try:
        with np.errstate(all="ignore"):
            found = python.compile_function(primal)(*(e.example for e in externals.inputs.values()))
    except Exception:  # The derivative raises it in its turn.
        return _USUAL_OUTPUTS
    return sum(map(np.size, found))


def add_jacobian(stage: Stage, layer: Layer, plan: Plan = Plan()) -> None:  # noqa: B008
    """Have a stage give the Jacobian of its result."""
    watched, writer = stage.watch(layer), Writer(stage.t, stage.program)
    is_number = [isinstance(leaf.type, types.Num) for leaf in stage.leaves]
    if not plan.is_reverse and any(types.has_dtype(each.type, "c") for each in watched):
        stage.t.refuse("The compiler cannot nest the Jacobian of complex arguments.")
    basis, rows = (_backwards if plan.is_reverse else _forwards)(stage, writer, plan)
    outputs = list(itertools.compress(stage.leaves, is_number))
    if plan.is_reverse:
        by_input = [basis.blocks(each, outputs, first=True) for each in rows]
        blocks = [list(each) for each in zip(*by_input, strict=True)]
    else:
        blocks = [basis.blocks(each, watched, first=False) for each in rows]
    leaves = [
        _in_common_dtype(writer, block, output, argument)
        for output, row in zip(outputs, blocks, strict=True)
        for argument, block in zip(watched, row, strict=True)
    ]
    arguments = stage.arguments(layer)
    parts = iter([arguments if each else Nest() for each in is_number])
    stage.advance(layer, _grafted(stage.result, parts), leaves)


def _grafted(nest: Nest, parts: Iterator[Nest]) -> Nest:
    """Return a nest with another in place of each leaf."""
    if nest.leaf:
        return next(parts)
    return Nest(nest.kind, {key: _grafted(part, parts) for key, part in nest.parts.items()})


def _in_common_dtype(writer: Writer, block: Operand, output: Operand, argument: Var) -> Operand:
    kinds = [each.type for each in (output, argument) if not types.has_dtype(each.type, "biu")]
    dtypes = [getattr(kind, "dtype", None) for kind in kinds]
    if any(dtype is None for dtype in dtypes):
        return block
    return writer.converted(block, Var(types.Num(np.result_type(*dtypes))))


def _forwards(stage: Stage, writer: Writer, plan: Plan) -> tuple[Basis, list[Operand]]:
    watched, body = stage.program.watched, stage.function.body
    basis = Basis(writer, [each.type for each in watched], plan.width)
    seeds = [Const(1.0)] if basis.is_trivial else [stage.new_seed(each) for each in watched]
    found = [each for each in stage.push_forward(seeds) if isinstance(each.type, types.Num)]
    opening = stage.take_opening()
    found = _seeded(stage, basis, watched, seeds, found, 0)
    if basis.repeats:
        found = _repeated(stage, basis, found, stage.passed)
    body.statements[:0] = opening
    return basis, found


def _backwards(stage: Stage, writer: Writer, plan: Plan) -> tuple[Basis, list[Operand]]:
    body, numbers = stage.function.body, _numbers(stage)
    basis = Basis(writer, [each.type for each in numbers], plan.width)
    seeds = [Const(1.0) if basis.is_trivial else Var(tangent_type(each.type)) for each in numbers]
    remaining = iter(seeds)
    found = stages.pull_back(
        stage, [next(remaining) if each in numbers else Const(0.0) for each in stage.leaves]
    )
    opening = stage.take_opening()
    turning = len(body.statements) - len(finishing.backward_part(stage.function)) - 1
    finishing.remove_turn(stage.function)
    found = _seeded(stage, basis, _numbers(stage), seeds, found, turning)
    if basis.repeats:
        found = _repeated(stage, basis, found, body.yields)
    body.statements[:0] = opening
    return basis, found


def _numbers(stage: Stage) -> list[Operand]:
    return [leaf for leaf in stage.leaves if isinstance(leaf.type, types.Num)]


def _seeded(
    stage: Stage,
    basis: Basis,
    likes: Sequence[Operand],
    seeds: Sequence[Operand],
    found: list[Operand],
    position: int,
) -> list[Operand]:
    """Define the seeds, which were parameters, ahead of the statement at a position."""
    if basis.is_trivial:
        return found
    function, body = stage.function, stage.function.body
    with stage.t.inside(definitions := Block()):
        pairs = zip(seeds, basis.directions(likes), strict=True)
        directions = {seed: direction for seed, direction in pairs if isinstance(seed, Var)}
    for seed, direction in directions.items():
        direction.name = seed.name
        stage.program.inputs.pop(seed, None)
    count = len(body.yields)
    body.yields = [*body.yields, *found]
    body.statements[position:position] = definitions.statements
    if basis.width == 1:
        replace_in(body, directions)
    else:
        add_direction_axis(
            stage.t, stage.program, directions, basis.lanes, range(count, len(body.yields))
        )
    function.parameters = [each for each in function.parameters if each not in directions]
    found, body.yields = body.yields[count:], body.yields[:count]
    return found


def _repeated(
    stage: Stage, basis: Basis, found: list[Operand], wanted: list[Operand]
) -> list[Operand]:
    """Put the function in a loop over the batches of directions, and join what each has `found`.

    The yields that are `wanted` are the same in every pass.
    """
    t, body, inputs = stage.t, stage.function.body, stage.program.inputs
    kept = [each for each in wanted if isinstance(each, Var | Pack) and each not in inputs]
    inner, body.statements = Block(body.statements), []
    lists = [t.emit(list, [], types.Container(list, each.type)) for each in (*found, *kept)]
    with t.inside(inner):
        for collected, value in zip(lists, (*found, *kept), strict=True):
            t.emit(Method("append"), [collected, value], types.NONE, Effect.MUTATES)
        stop = basis.is_last()
    t.add(Loop([], basis.batch, None, [], [], inner, t.span, stop))
    firsts: dict[Operand, Operand] = {
        value: t.emit(operator.getitem, [collected, Const(0)], value.type)
        for value, collected in zip(kept, lists[len(found) :], strict=True)
    }
    body.yields = [firsts.get(each, each) for each in body.yields]
    for collected in lists[: len(found)]:
        collected.name = "batches"
    return [basis.joined(each) for each in lists[: len(found)]]
