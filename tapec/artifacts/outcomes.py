"""What compiling gives for one kind of call: a guard, and a derivative or the reason for none."""

from __future__ import annotations

from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from tapec.artifacts.guards import Guard, Term
from tapec_runtime.errors import CompileError, Location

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
