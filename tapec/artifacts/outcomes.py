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


class Assumptions(NamedTuple):
    """What the compiler may take for granted. Where one fails, other code makes the call."""

    #: A power of Python's floats is real.
    real_powers: bool = True
    #: A `try` block catches nothing, unless the source shows that it always does.
    no_errors: bool = True
    #: A branch that the tape has passed by, and never taken, is not taken.
    known_branches: bool = False
    #: The tape is at hand to take a call over. It is not for an exported module.
    may_restart: bool = True
    #: No outside DataFrame or Series changes during the call, so the guard may read from them.
    still_tables: bool = True
    #: Nor does a sparse matrix or an interpolator, so the guard may make its twin.
    still_twins: bool = True
    #: A derivative that is differentiated again holds no NaN, so it need absorb nothing.
    no_inner_nans: bool = True
    #: What loops save fits in memory, but for these. They get checkpoints, if that compiles.
    crowded: tuple[str, ...] = ()
    may_checkpoint: bool = True

    def where(self, name: str, value: Any) -> Assumptions:
        return self._replace(**{name: value})


class Undoing(NamedTuple):
    """How a call is taken back, so that other code can make it from the start."""

    #: The exceptions that the function might have caught.
    caught: tuple[type[BaseException], ...]
    #: The arrays and generators to save: a parameter's position, and the reads that lead from it.
    saved: tuple[tuple[int, tuple[tuple[Any, Any], ...]], ...]
    #: It draws from NumPy's global generator.
    draws: bool


class Capture(NamedTuple):
    """A parameter of the compiled code."""

    #: How the guard gets its value, and the user's name for it.
    term: Term
    name: str
    #: It is one of the call's own arguments, and not a global, a cell or an attribute.
    is_argument: bool


class TapeStep(NamedTuple):
    """What the tape must know of a compiled function to make it one step.

    The first five fields hold terms of the guard, and for one call the objects that those give.
    """

    #: The tensors and active arrays that it reads, and the objects that must hold nothing active.
    tensors: list[Any]
    objects: list[Any]
    #: Its arrays of floats that it only reads as constants, and those that it writes.
    constants: list[Any]
    written: list[Any]
    #: Its result is the function's value and then, for a key of each of these objects, whether it
    #: was assigned to and its value.
    holders: list[Any]
    keys: list[Any]
    #: Whether each leaf that takes a cotangent, and then each written array, depends on a tensor.
    varied: list[bool]
    #: Whether each such leaf may stand for an int.
    may_be_ints: list[bool]
    #: A leaf may be the memory of an input.
    shares_memory: bool
    #: It prints, logs or draws.
    has_effects: bool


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
    #: Those that the code relies on.
    assumptions: Assumptions
    #: If it raises, the call has to be made again by other code.
    restart: Undoing | None
    #: The function calls a derivative itself.
    is_nested: bool
    result: Compiled | CompileError
    #: About how many statements a call runs in long loops.
    looped: float = 0.0


class Summary(NamedTuple):
    """What a call needs to know of a derivative's IR."""

    assumptions: Assumptions
    restart: Undoing | None
    is_nested: bool
    #: Other code may take over a call that this has begun.
    can_run_twice: bool = False
    #: The places at which its code looks out for singular points.
    sites: tuple[Site, ...] = ()
    has_loop: bool = False
    #: How many statements it has, if machine code for them all has to earn its cost first.
    bulk: int = 0
    #: A loop runs in Python, for want of the type of a value that comes from unknown code.
    has_untyped_loop: bool = False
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
    #: The backward sweep without its absorbing. It also returns whether a gradient holds a NaN.
    OPTIMISTIC_BACKWARD = enum.auto()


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
