"""What compiling gives for one kind of call: a guard, and a derivative or the reason for none."""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from tapec.artifacts.deferred import Deferred
from tapec.artifacts.guards import Guard, Term
from tapec_runtime.errors import CompileError, Location
from tapec_runtime.singular.events import Site

if TYPE_CHECKING:
    from tapec.ir.nodes import Function
    from tapec.ir.program import Program


class Capture(NamedTuple):
    """A parameter of the compiled code."""

    #: How the guard gets its value, and the user's name for it.
    term: Term
    name: str
    #: It is one of the call's own arguments, and not a global, a cell or an attribute.
    is_argument: bool


class TapeStep(NamedTuple):
    """What the tape must know of a compiled function to make it one step."""

    #: The tensors that it reads, and the objects that must hold nothing active.
    tensors: list[Term]
    objects: list[Term]
    #: Whether each leaf that takes a cotangent depends on a tensor.
    varied: list[bool]
    has_effects: bool
    may_give_ints: bool


class Compiled(NamedTuple):
    """A derivative as IR. Its parameters are the captures."""

    #: The function as it was traced.
    primal: Program
    #: The derivative that is right in every case.
    careful: Function
    #: A quicker one, which also returns whether it met a NaN; if so, `careful` has to be run.
    #: There is none if that would repeat an effect, or if `careful` has nothing to leave out.
    optimistic: Function | None
    #: With this, `careful` is only the forward sweep, and returns its result and a tuple of
    #: residuals. This takes those and a cotangent for each leaf of the value that `seeded` marks.
    backward: Function | None
    seeded: tuple[bool, ...]
    step: TapeStep | None


class Outcome(NamedTuple):
    #: It says for which calls the same outcome is to be expected.
    guard: Guard
    captures: list[Capture]
    location: Location
    #: The functions that were inlined.
    sources: list[CodeType]
    #: The code checks as it runs that a power is real.
    speculates: bool
    #: The function calls a derivative itself.
    is_nested: bool
    result: Compiled | CompileError


class Summary(NamedTuple):
    """What a call needs to know of a derivative's IR."""

    speculates: bool
    is_nested: bool
    #: Other code may take over a call that this has begun.
    can_run_twice: bool = False
    #: The places at which its code looks out for singular points.
    sites: tuple[Site, ...] = ()
    has_loop: bool = False
    has_optimistic_form: bool = False
    #: Its careful form would not notice a pole that it absorbs.
    has_unnoted_poles: bool = False
    seeded: tuple[bool, ...] = ()
    #: Which parameters of its backward sweep are stacks. None if there is no such sweep apart.
    stacks: tuple[int, ...] | None = None


class Form(enum.Enum):
    """Which of a derivative's functions is meant."""

    #: These two also return whether they met a singular point, if they look out for any.
    OPTIMISTIC = enum.auto()
    CAREFUL = enum.auto()
    #: The careful form, which gives the chain rule's result at a singular point too.
    UNCHECKED = enum.auto()
    BACKWARD = enum.auto()


class Code(NamedTuple):
    run: Callable[..., Any]
    function: Deferred[Function]


class Artifact(NamedTuple):
    """An outcome as it is run and saved. A call needs none of its IR, once there is code."""

    guard: Guard
    #: The terms of the captures.
    passed: list[Term]
    summary: Summary
    #: What has been built so far, by its form and by whether it is machine code.
    codes: dict[tuple[Form, bool], Code]
    outcome: Deferred[Outcome]
