"""A function on its way through several transforms, and the steps that do not involve directions.

A stage is IR whose first yields are the leaves of a nest. Reverse mode can make one from a traced
function, and forward mode from any other, so `jacobian(grad(f))` is compiled as a whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tapec import arguments
from tapec.arguments import Slot
from tapec.artifacts import guards
from tapec.artifacts.guards import Term
from tapec.derivatives.gradients import Gradient, ValueAndGradient
from tapec.derivatives.jacobians import Hessian, Jacobian
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Nest, Request, Trace
from tapec.frontend.values import NONE, Value
from tapec.ir import types, verifier
from tapec.ir.nodes import Block, Const, Function, Operand, Pack, Statement, Var
from tapec.ir.program import Input, Program
from tapec.lean import dataclass
from tapec.pipeline import compiler
from tapec.pipeline.compiler import Compiled
from tapec.transforms import finishing, forward, lifting
from tapec.transforms.forward.tangents import tangent_type
from tapec.transforms.simplify import simplify_function
from tapec.transforms.writing import derived
from tapec_runtime import kernels


@dataclass(frozen=True)
class Layer:
    """One transform of those that are compiled together."""

    name: str
    slots: tuple[Slot, ...]
    #: `wrt` was a tuple, so the derivative is one too.
    several: bool


@dataclass
class Stage:
    t: Tracer
    #: It yields the result's leaves, the aux if there is one, and then every watched input.
    program: Program
    #: The function as it was traced.
    primal: Program
    #: The containers of the result. Its leaves are only placeholders.
    result: Nest
    has_aux: bool
    nests: dict[Slot, Nest]
    #: How many transforms have been applied.
    order: int = 0

    @property
    def function(self) -> Function:
        return self.program.function

    @property
    def leaves(self) -> list[Operand]:
        return self.function.body.yields[: self.program.outputs]

    @property
    def passed(self) -> list[Operand]:
        return self.function.body.yields[self.program.outputs :]

    def arguments(self, layer: Layer) -> Nest:
        parts = [self.nests[slot] for slot in layer.slots]
        return Nest(tuple, dict(enumerate(parts))) if layer.several else parts[0]

    def watch(self, layer: Layer) -> list[Var]:
        self.program.watched = list(self.arguments(layer).leaves())
        return self.program.watched

    def advance(self, layer: Layer, result: Nest, leaves: Sequence[Operand]) -> None:
        """Have the function yield a derivative in place of its result."""
        self.function.body.yields = [*leaves, *self.passed]
        self.function.name = f"{layer.name}_{self.function.name}"
        self.program.outputs, self.result, self.order = len(leaves), result, self.order + 1
        self.t.block = self.function.body

    def new_seed(self, like: Var) -> Var:
        """Return a parameter for the tangent of an input."""
        seed = Var(tangent_type(like.type), self.naming.format(like.name))
        self.add_parameter(seed, like)
        return seed

    def add_parameter(self, parameter: Var, like: Var) -> None:
        self.function.parameters.append(parameter)
        self.program.inputs[parameter] = Input(True, self.program.inputs[like].unit_axes)

    @property
    def naming(self) -> str:
        """How to name a tangent, where `dx` may be taken."""
        return "{}_dot" if self.order else "d{}"

    def push_forward(self, seeds: Sequence[Operand]) -> list[Operand]:
        """Add the tangents of the watched inputs. Returns one for each leaf: None, if no number."""
        found = forward.add_tangents(self.t, self.program, seeds, self.naming)
        self.t.block = self.function.body
        return [
            tangent if isinstance(leaf.type, types.Num) else NONE
            for leaf, tangent in zip(self.leaves, found, strict=True)
        ]

    def take_opening(self) -> list[Statement]:
        """Remove and return the statements that read the inputs out of the arguments."""
        body, inputs = self.function.body, self.program.inputs
        opening = [s for s in body.statements if inputs.keys() & getattr(s, "results", ())]
        body.statements = [each for each in body.statements if each not in opening]
        return opening


def layers_of(request: Request, has_aux: bool, layers: list[Layer]) -> tuple[Request, list[Layer]]:
    """Look through the derivatives that the function is. Returns the layers from the innermost."""
    while not layers[0].name.endswith("grad") and type(request.function) in _TRANSPARENT:
        inner = request.function
        args, kwargs, slots = arguments.bind(inner.primal, inner._wrt, request.args, request.kwargs)
        given = [*request.args, *request.kwargs.values()]
        is_same_call = list(map(id, given)) == list(map(id, [*args, *kwargs.values()]))
        hides_aux = has_aux and type(inner) is ValueAndGradient
        if not is_same_call or inner._has_aux != has_aux or hides_aux or inner._backend == "tape":
            break
        several = isinstance(inner._wrt, tuple)
        layers = [*(Layer(name, slots, several) for name in _TRANSPARENT[type(inner)]), *layers]
        term = guards.attribute(request.term, "primal")
        request = dataclasses.replace(request, function=inner.primal, term=term)
    return request, list(layers)


_TRANSPARENT = {
    Gradient: ["grad"],
    ValueAndGradient: ["value_and_grad"],
    Jacobian: ["jacobian"],
    Hessian: ["grad", "jacobian"],
}


def traced(request: Request, has_aux: bool, layers: list[Layer]) -> tuple[Stage, list[Layer]]:
    """Trace a function and apply reverse mode, if that comes first. Returns the layers left."""
    inner, layers = layers_of(request, has_aux, layers)
    slots = list(dict.fromkeys(slot for layer in layers for slot in layer.slots))
    inner = dataclasses.replace(inner, slots=slots, order=len(layers))
    is_gradient = layers[0].name.endswith("grad")
    results: list[Nest] = []

    def outputs(t: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
        if is_gradient:
            return compiler.scalar_result(has_aux, t, result)
        value, aux = compiler.split_aux(t, result, has_aux)
        results[:] = [compiler.result_nest(t, value)]
        return list(results[0].leaves()), aux

    try:
        trace = compiler.traced(inner, outputs)
    finally:
        request.tracer = inner.tracer
        _guard_layers(request, inner.term)
    if not is_gradient:
        compiler.check_result(trace)
    t, program = trace.tracer, trace.program
    result = results[0] if results else Nest()
    by_slot = dict(zip(slots, trace.nests, strict=True))
    stage = Stage(t, program, program.copy(), result, has_aux, by_slot)
    program.function.body.yields += program.watched
    t.block, t.span = program.function.body, derived(t.span)
    if is_gradient:
        _differentiate(stage, layers.pop(0))
    return stage, layers


def _guard_layers(request: Request, innermost: Term) -> None:
    assert request.tracer
    externals, function, term = request.tracer.externals, request.function, request.term
    while term != innermost:
        layer = externals.read(term, function, "")
        externals.require_class(layer)
        externals.require_settings(layer, "_wrt", "_has_aux", "_backend")
        function, term = function.primal, guards.attribute(term, "primal")


def pull_back(stage: Stage, seeds: list[Operand]) -> list[Operand]:
    """Add the backward sweep, and return each watched input's gradient. It keeps its `turn`."""
    yields, watched = stage.function.body.yields, stage.program.watched
    trace = Trace(stage.program, stage.t, [Nest(leaf=each) for each in watched])
    compiler.add_backward_sweep(trace, seeds, lambda gradients: [*yields, *gradients])
    stage.t.block = body = stage.function.body
    gradients, body.yields = body.yields[len(yields) :], body.yields[: len(yields)]
    return gradients


def _differentiate(stage: Stage, layer: Layer) -> None:
    stage.watch(layer)
    gradients, result = pull_back(stage, [Const(1.0)]), stage.arguments(layer)
    finishing.remove_turn(stage.function)
    if layer.name == "value_and_grad":
        gradients = [*stage.leaves, *gradients]
        result = Nest(tuple, {0: Nest(leaf=Var(types.FLOAT)), 1: result})
    stage.advance(layer, result, gradients)


def owned(stage: Stage, derivative: Operand, dtype: np.dtype[np.generic] | None = None) -> Operand:
    """Return a derivative in memory of its own, as a NumPy scalar if it has no axes."""
    kind = derivative.type
    if not isinstance(kind, types.Num):
        return derivative
    form = types.Form.NUMPY if kind.is_scalar else kind.form
    result = types.Num(kind.dtype if dtype is None else dtype, kind.ndim, form)
    copy = stage.t.emit(kernels.gradient, [derivative, derivative], result)
    copy.name = getattr(derivative, "name", "") or ("hessian" if stage.order > 1 else "derivative")
    return copy


def finished(stage: Stage, result: Operand) -> Compiled:
    """Return the function that gives `result`, whose derivatives are `owned`."""
    function, t = stage.function, stage.t
    function.parameters = list(t.externals.inputs)  # A rule may have read globals of its own.
    function.body = Block([finishing.turn(t.span), *function.body.statements], [result])
    lifting.close_callees(function)
    verifier.after_pass(function)
    simplify_function(function)
    verifier.after_pass(function)
    return compiler.finished(stage.primal, function)


def with_aux(stage: Stage, result: Operand) -> Operand:
    return Pack(tuple, (result, stage.passed[0])) if stage.has_aux else result
