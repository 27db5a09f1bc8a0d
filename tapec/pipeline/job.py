"""A derivative on its way through the pipeline.

It is IR whose first yields are the leaves of a nest. Reverse mode can be applied to a traced
function, and forward mode to any, so `jacobian(grad(f))` is compiled as a whole.
"""

from __future__ import annotations

from collections.abc import Sequence

from tapec.artifacts.outcomes import Compiled, TapeStep
from tapec.autodiff.builder import DerivativeBuilder
from tapec.frontend.restarts import Change
from tapec.frontend.tracer import Tracer
from tapec.frontend.tracing import Nest, Subject
from tapec.ir.nodes import Function, Operand, Pack, Var
from tapec.ir.program import Program
from tapec.pipeline.request import READS, TANGENT, Layer, Request, Sweep
from tapec.system.signatures import Slot
from tapec_runtime.errors import Location


class Retry(Exception):
    """A stage has failed and has another plan. That needs a new trace: the IR is half changed."""

    def __init__(self, request: Request | None = None) -> None:
        """With a `request`, that is tried, from its first plan."""
        self.request = request


class Job:
    #: Writes the derivative.
    b: DerivativeBuilder
    #: It yields the result's leaves, and then what is passed along.
    program: Program
    #: The function as it was traced.
    primal: Program
    #: The containers of each differentiated argument.
    nests: dict[Slot, Nest]

    def __init__(self, request: Request, attempt: int = 0) -> None:
        self.request, self.attempt = request, attempt
        last = request.layers[-1].name
        #: It is for the tape: a step, or the derivative of one along a direction.
        self.is_step = last.startswith("step")
        self.differentiates = last not in ("jit", "vmap")
        #: The options of a sweep for a sparse matrix.
        self.sweep: Sweep | None = None
        if last in ("pattern", "compressed"):
            (self.sweep,) = request.layers[-1].options
        #: Its result holds derivatives, which a singular point may have made wrong.
        self.gives_derivatives = self.differentiates and last != "pattern"
        self.subject = Subject(
            request.function,
            request.args,
            request.kwargs,
            list(dict.fromkeys(slot for layer in request.layers for slot in layer.slots)),
            request.term,
            request.premises,
            reads_tensors=self.is_step,
            reserved=(TANGENT,) if last in ("jvp", "hvp") or self.sweep else (),
            order=len(request.layers) * self.differentiates,
            axes=request.layers[-1].options if last == "vmap" else (),
            assumptions=request.assumptions,
            allowance=request.allowance,
        )
        #: The backward sweep runs later than the call, and any number of times.
        self.is_delayed = last in ("vjp", "step")
        self.is_nested = False
        #: It has checkpoints that the user did not ask for, which may be refused.
        self.has_own_checkpoints = False
        #: The containers of the result. Its leaves are only placeholders.
        self.result = Nest()
        #: How many transforms have been applied.
        self.order = 0
        #: The parameters of a delayed backward sweep, and which leaves of the result have one.
        self.seeds: list[Var] = []
        self.seeded: tuple[bool, ...] = ()
        self.optimistic: Function | None = None
        self.backward: Function | None = None
        self.step: TapeStep | None = None
        #: What a step leaves in outside objects.
        self.changes: list[Change] = []

    @property
    def tracer(self) -> Tracer:
        assert self.subject.tracer
        return self.subject.tracer

    @property
    def location(self) -> Location:
        """The user's line that is being worked on."""
        return (self.b if hasattr(self, "b") else self.tracer).span.location

    @property
    def function(self) -> Function:
        return self.program.function

    @property
    def forms(self) -> tuple[Function | None, ...]:
        return self.function, self.optimistic, self.backward

    @property
    def leaves(self) -> list[Operand]:
        return self.function.body.yields[: self.program.outputs]

    @property
    def passed(self) -> list[Operand]:
        return self.function.body.yields[self.program.outputs :]

    def arguments(self, layer: Layer) -> Nest:
        parts = [self.nests[slot] for slot in (*layer.slots, READS) if slot in self.nests]
        is_tuple = layer.several or len(parts) > 1
        return Nest(tuple, dict(enumerate(parts))) if is_tuple else parts[0]

    def watch(self, layer: Layer) -> list[Var]:
        self.program.watched = list(self.arguments(layer).leaves())
        return self.program.watched

    def advance(self, layer: Layer, result: Nest, leaves: Sequence[Operand]) -> None:
        """Have the function yield a derivative in place of its result."""
        self.function.body.yields = [*leaves, *self.passed]
        self.function.name = f"{layer.name}_{self.function.name}"
        self.program.outputs, self.result, self.order = len(leaves), result, self.order + 1
        self.b.block = self.function.body

    def with_aux(self, result: Operand) -> Operand:
        return Pack(tuple, (result, self.passed[0])) if self.request.has_aux else result

    def compiled(self) -> Compiled:
        return Compiled(
            self.primal, self.function, self.optimistic, self.backward, self.seeded, self.step
        )
