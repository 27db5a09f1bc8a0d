"""Applies the two transforms behind a sparse Jacobian or Hessian.

`pattern` records what each output depends on, and `compressed` finds the derivatives along one
direction for each colour. The call's `tangent` is a tuple of what the transform itself needs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tapec.analysis.effects import can_run_twice
from tapec.artifacts import guards
from tapec.artifacts.guards import KWARGS
from tapec.autodiff import dependence, finishing, local_reads, singular_checks
from tapec.autodiff.batching.bases import Colours
from tapec.autodiff.batching.lanes import shape_of
from tapec.autodiff.dependence import steering
from tapec.autodiff.dependence.nodes import DOUBLE
from tapec.autodiff.writing import Writer
from tapec.frontend import restarts
from tapec.frontend.tracing import Nest
from tapec.ir import types, verifier
from tapec.ir.nodes import Block, Const, Effect, Operand, Pack, Var
from tapec.ir.program import Input
from tapec.passes import lifting
from tapec.passes.simplify import simplify
from tapec.pipeline import jacobians, tangents
from tapec.pipeline.job import Job, Retry
from tapec.pipeline.request import READS, TANGENT, Layer, Reads, Sweep
from tapec_runtime import dependence_graph
from tapec_runtime.errors import CompileError, complex_to_sparse

_VECTOR = types.Num(DOUBLE, 1, types.Form.ARRAY)
_COLOURS = types.Num(np.dtype(np.int32), 1, types.Form.ARRAY)
_GRAPH = types.Num(np.dtype(np.int32), 2, types.Form.ARRAY)


def _given(job: Job, position: int, kind: types.Type, name: str) -> Var:
    """Return a new parameter, for an item of the call's `tangent`."""
    externals = job.tracer.externals
    term = guards.item(guards.item(KWARGS, TANGENT), position)
    parameter = externals.variable(externals.read(term, None, name), kind)
    job.function.parameters.append(parameter)
    job.program.inputs[parameter] = Input(is_argument=True)
    return parameter


def prepare(job: Job, sweep: Sweep) -> None:
    """Change the function itself, before any transform."""
    if sweep.is_quiet:
        singular_checks.remove_output(job.function)
    if sweep.reads is Reads.SHARED:
        return
    reads = _given(job, 0, _VECTOR, "reads")
    if sweep.reads is Reads.LISTED:
        local_reads.list_reads(job.b, job.program, reads)
    else:
        local_reads.separate(job.b, job.program, reads)
        job.nests[READS] = Nest(leaf=reads)
        job.program.watched.append(reads)


def _kinds(values: Sequence[Operand]) -> list[types.Type]:
    return [each.type for each in values if isinstance(each.type, types.Num)]


def compressed(job: Job, layer: Layer) -> None:
    """Have the function give a tuple, with the lanes of each output or of each input."""
    (sweep,), watched = layer.options, job.watch(layer)
    width = 1 if job.attempt else None  # Code that cannot be batched takes the colours in turn.
    colours = _given(job, 1, _COLOURS, "colours")
    kinds = _kinds(job.leaves if sweep.is_reverse else watched)
    basis = Colours(Writer(job.b, job.program), kinds, width, colours, sweep.lanes)
    try:
        found = (jacobians.backwards if sweep.is_reverse else jacobians.forwards)(job, basis)
    except CompileError:
        if job.attempt or not can_run_twice(job.primal):
            raise
        raise Retry from None
    job.function.name = f"compressed_{job.function.name}"
    tangents.finish(job, job.with_aux(Pack(tuple, tuple(tangents.owned(job, x) for x in found))))


def pattern(job: Job, layer: Layer) -> None:
    """Have the function record its graph.

    It gives the nodes of its outputs, the places of the inputs whose shapes and whose values bear
    on the graph, how many reads it has listed, and whether its outputs are real.
    """
    b, program, body, watched = job.b, job.program, job.function.body, job.watch(layer)
    graph, examine = _given(job, 1, _GRAPH, "graph"), _given(job, 2, types.ANY, "examine")
    if any(types.has_dtype(each.type, "c") for each in watched):
        raise complex_to_sparse()
    finishing.make_optimistic(job.function, even_inner=True)
    seeds = [tangents.new_seed(job, each) for each in watched]
    found = [each for each in tangents.push_forward(job, seeds) if isinstance(each.type, types.Num)]
    count = job.passed[0] if layer.options[0].reads is Reads.LISTED else Const(0)
    body.yields, is_real = [*found, count], all(types.is_real(each.type) for each in found)
    finishing.make_optimistic(job.function, even_inner=True)
    simplify(program)
    opening = jacobians.take_opening(job)
    with b.inside(numbering := Block(opening)):
        nodes = [_input_nodes(job, graph, each) for each in watched]
    body.statements[:0] = numbering.statements
    dependence.record_graph(
        b, program, dict(zip(seeds, nodes, strict=True)), (graph, examine), range(len(found))
    )
    job.function.parameters = [*job.tracer.externals.inputs]
    lifting.close_callees(job.function)
    verifier.after_pass(job.function)
    simplify(program)
    *found, count = body.yields
    places = _places(job, steering.steering_inputs(program), (graph, examine))
    job.function.name = f"pattern_{job.function.name}"
    parts = Pack(tuple, tuple(found)), Const(places), count, Const(is_real)
    tangents.finish(job, Pack(tuple, parts))


def _input_nodes(job: Job, graph: Var, like: Var) -> Operand:
    kind, b = like.type, job.b
    assert isinstance(kind, types.Num)
    form = types.Form.ARRAY if kind.ndim else types.Form.NUMPY
    given = [graph, shape_of(Writer(b, job.program), like)]
    nodes = b.emit(
        dependence_graph.new_nodes, given, types.Num(DOUBLE, kind.ndim, form), Effect.MUTATES
    )
    return b.call(np.array, nodes) if types.is_array(kind) and not kind.ndim else nodes


def _places(job: Job, needed: steering.Needed | None, own: Sequence[Var]) -> object:
    """Return how to find some inputs among the arguments of the compiled code."""
    externals = job.tracer.externals
    parameters = list(externals.inputs.values())
    return needed and tuple(
        tuple(restarts.place_of(externals.variables[x], parameters) for x in inputs if x not in own)
        for inputs in needed
    )
