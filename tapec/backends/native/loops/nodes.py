"""The statements of the loop IR.

Every whole-array operation is a `Kernel`, and so is a store to one element. What crosses the edge
of a block goes through slots: a variable takes an expression, and a buffer takes the memory of a
view, whose sizes and strides travel in slots of their own unless they are known on both sides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from tapec.backends.native.loading.records import tag_of
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.buffers import Buffer, Shape, View
from tapec.backends.native.loops.expressions import COMPLEX, Expr
from tapec.ir import nodes as ir
from tapec.system.lean import dataclass

Target = Expr | Buffer
#: None fills a buffer's slot on a path that never reads it.
Source = Expr | View | None


@dataclass(frozen=True)
class Scalar:
    """A number that is no array."""

    expr: Expr
    #: It is Python's, not NumPy's. Where paths join, only the running code knows.
    python: Expr

    @property
    def dtype(self) -> np.dtype:
        return self.expr.dtype


@dataclass(frozen=True)
class Complex:
    """A complex128 scalar or array. Parts that share a buffer are interleaved, as NumPy's are."""

    real: Scalar | View
    imag: Scalar | View

    @property
    def dtype(self) -> np.dtype:
        return COMPLEX


@dataclass(frozen=True)
class Variant:
    """A number whose dtype depends on the path taken: a tagged union, with a case for each."""

    #: The `tag_of` the dtype that it has. The other cases hold nothing of meaning.
    tag: Expr
    cases: tuple[Scalar | Complex, ...]

    def holds(self, case: Scalar | Complex) -> Expr:
        return self.tag.equals(tag_of(case.dtype))


@dataclass(frozen=True, eq=False)
class Known:
    """An object that is the same on every call, such as a string or a dtype."""

    value: Any


@dataclass(frozen=True)
class Boxed:
    """A Python object that machine code only passes on."""

    buffer: Buffer


@dataclass(eq=False)
class Stack:
    """Records of one layout, last in first out. A list of numbers is one too."""

    depth: int
    #: Python code outside the region also sees it.
    shared: bool = False
    #: How a shared stack's records are packed, as `records` describes. None if they are not.
    layout: Any = None


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    yields: list[Source] = field(default_factory=list)


@dataclass(eq=False)
class Allocate:
    """Gives a buffer fresh memory, with anything in it."""

    buffer: Buffer


@dataclass(eq=False)
class Alias:
    """Gives a buffer the memory of a view, under another shape."""

    buffer: Buffer
    source: View


@dataclass(eq=False)
class Let:
    """Computes a value now, from memory as it is now."""

    variable: Expr
    value: Expr


class Write(NamedTuple):
    """`target = value`, or `target = combine(target, value)`, where `target` is an element."""

    target: Expr
    value: Expr
    combine: str | None = None

    @property
    def buffer(self) -> Buffer:
        return self.target.data

    @property
    def outcome(self) -> Expr:
        """What the write leaves in an element that it has to itself."""
        return self.onto(self.target)

    def onto(self, old: Expr) -> Expr:
        if not self.combine or old is ex.identity_of(self.combine, old.dtype):
            return self.value
        return ex.apply(self.combine, old, self.value)


@dataclass(eq=False)
class Kernel:
    """At every position in `shape`, computes all the values and then writes them in order.

    No position reads what another writes, so positions can go in any order, or together. Several
    may combine into one element, which makes a reduction. If several plainly write one element,
    which takes an index array, the last in C order wins.
    """

    shape: Shape
    writes: list[Write]

    @property
    def exprs(self) -> list[Expr]:
        return [expr for write in self.writes for expr in (write.target, write.value)]

    def writes_at(self, position: Sequence[Expr]) -> list[Write]:
        """Return the writes with `position[k]` in place of axis `k`."""
        new = iter(ex.at_position(self.exprs, position))
        return [Write(next(new), next(new), write.combine) for write in self.writes]


class Limitation(str):
    """The message of a failure that is machine code's alone: Python would have gone on."""


class Failure(NamedTuple):
    """The exception that a statement raises. `message` has a `{}` for each detail."""

    statement: ir.Statement
    exception: type[Exception]
    message: str


@dataclass(eq=False)
class Check:
    """Raises unless the condition holds. What follows may rely on it to stay within bounds."""

    condition: Expr
    failure: Failure
    details: tuple[Expr, ...] = ()


@dataclass(eq=False)
class If:
    results: list[Target]
    condition: Expr
    then: Block
    orelse: Block


#: The most bytes that a loop of at least so many passes saves, if it can have checkpoints instead.
BUDGET, FEWEST_BUDGETED = 256 * 2**20, 16


@dataclass(eq=False)
class Loop:
    """Counts from zero, `count` times or for ever, and ends early once `stop` is true."""

    results: list[Target]
    counter: Expr
    count: Expr | None
    carried: list[Target]
    initial: list[Source]
    body: Block
    stop: Expr | None = None
    #: The program's loop runs over a reversed range.
    reverse: bool = False
    #: A transform made it, so the order of its arithmetic is nobody's choice.
    derived: bool = False
    #: Those of the carried totals to which only a transform adds.
    derived_totals: frozenset[Target] = frozenset()
    #: What to raise if it is long, and has saved more than `BUDGET`.
    overspent: Failure | None = None
    #: Memory is in no state that the program could have left it in, until the loop is over.
    atomic: bool = False
    #: Its passes can run in any order, only add to what it carries, and are worth sharing out.
    independent: bool = False
    #: The arrays from outside that such passes only combine into, but not each in its own part.
    accumulators: dict[Buffer, str] = field(default_factory=dict)


@dataclass(eq=False)
class Open:
    """Makes a stack empty."""

    stack: Stack


@dataclass(eq=False)
class Push:
    stack: Stack
    values: list[Source]


@dataclass(eq=False)
class Pop:
    results: list[Target]
    stack: Stack


@dataclass(eq=False)
class Measure:
    """Counts the records on a stack."""

    variable: Expr
    stack: Stack


#: The routine that draws one number. It takes the addresses of a bit generator and of a C function
#: and then that function's arguments, and gives the number. Its second output is never written.
DRAW = "draw"
#: The routine that lists where a dense vector of bools is true. Its status is how many places.
NONZERO = "nonzero"
#: NumPy's routine that reorders the positions in its output by the dense vector that it is given.
ARGSORT = "argsort"
#: NumPy's loop that transforms and scales rows. A last axis has the one or two parts of a number.
FOURIER = "fourier"
#: A routine of NumPy's LAPACK. Its outputs are all its arguments, which it takes by address.
LAPACK = "lapack"


@dataclass(eq=False)
class Routine:
    """Calls the library. The outputs overlap nothing else that it is given."""

    name: str
    inputs: list[View]
    outputs: list[View]
    options: dict[str, Any] = field(default_factory=dict)
    #: Takes the routine's status, which is zero if all went well.
    status: Expr | None = None


@dataclass(eq=False)
class Callback:
    """Runs one statement of the program in Python, given the values of its variables."""

    statement: ir.Statement
    arguments: list[Value]
    results: list[Value]
    #: The variables and buffers in the results that are new.
    defines: list[Target]
    #: The statement may write to its arguments, or to anything that Python can reach.
    writes: bool
    #: The results share no memory with anything else.
    fresh: bool


@dataclass(eq=False)
class Release:
    """Marks the end of a buffer's use."""

    buffer: Buffer


Statement = (Allocate | Alias | Let | Kernel | Check | If | Loop | Open | Push | Pop | Measure) | (
    Routine | Callback | Release
)
#: What a variable of the program stands for. Tuples, lists and slices hold more values.
Value = (
    Scalar
    | View
    | Complex
    | Variant
    | Boxed
    | Known
    | Stack
    | tuple[Any, ...]
    | list[Any]
    | slice
    | None
)


@dataclass(eq=False)
class Program:
    parameters: list[Value]
    body: Block
    results: list[Value]
    #: The arrays among the parameters may share memory.
    overlapping: bool = False
    #: It computes functions of `scipy.special`, which have error settings of their own.
    uses_special: bool = False
    #: The positions of the parameters that are copied on entry, so that its writes can be undone.
    saved: tuple[int, ...] = ()


def budget_check(saved: Expr, passes: Expr, failure: Failure) -> Check:
    """Return the check that a loop has saved few enough bytes, or is too short for checkpoints."""
    return Check((saved <= BUDGET) | (passes < FEWEST_BUDGETED), failure)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is If:
        return statement.then, statement.orelse
    return (statement.body,) if type(statement) is Loop else ()


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement in program order, each before those nested in it."""
    for statement in block.statements:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def mirrored(forward: Sequence[Loop], backward: Sequence[Loop]) -> dict[Expr, Expr] | None:
    """Return each forward counter in terms of the backward ones, if one nest reverses another."""
    if len(forward) != len(backward):
        return None
    counters: dict[Expr, Expr] = {}
    for ahead, back in zip(forward, backward, strict=True):
        if ahead.count is None or back.count is None or ahead.reverse == back.reverse:
            return None
        if ahead.stop is not None or back.stop is not None:
            return None
        if ex.replaced([ahead.count], counters)[0] is not back.count:
            return None
        counters[ahead.counter] = ex.positive_part(back.count) - 1 - back.counter
    return counters


def all_blocks(block: Block) -> list[Block]:
    return [block, *(inner for statement in walk(block) for inner in blocks_of(statement))]


def sources_in(value: Value) -> Iterator[Expr | View]:
    """Yield the expressions and views that make up a value."""
    match value:
        case Scalar():
            yield from (value.expr, value.python)
        case View():
            yield value
        case Complex():
            yield from sources_in((value.real, value.imag))
        case Variant():
            yield value.tag
            yield from sources_in(value.cases)
        case Boxed():
            yield value.buffer.whole()
        case slice():
            yield from sources_in((value.start, value.stop, value.step))
        case tuple() | list():
            for item in value:
                yield from sources_in(item)


def is_complex_dtype(value: Value) -> bool:
    if not isinstance(value, Known):
        return False
    kind = value.value
    return (
        kind is complex or kind is np.complex128 or (isinstance(kind, np.dtype) and kind == COMPLEX)
    )


def involves_complex(value: Value) -> bool:
    if isinstance(value, tuple | list):
        return any(map(involves_complex, value))
    return isinstance(value, Complex) or is_complex_dtype(value)


def exprs_of(source: Source) -> Sequence[Expr]:
    if isinstance(source, View):
        return (*source.shape, *source.index)
    return () if source is None else (source,)


def buffers_in(value: Value) -> list[Buffer]:
    return [source.buffer for source in sources_in(value) if isinstance(source, View)]


def operands_of(statement: Statement) -> list[Source]:
    """Return what a statement uses as it starts, leaving out what its blocks use."""
    match statement:
        case Allocate(buffer):
            return [*buffer.shape, *buffer.strides, *(buffer.room or ())]
        case Alias(buffer, source):
            return [source, *buffer.shape, *buffer.strides]
        case Let():
            return [statement.value]
        case Kernel():
            return [*statement.shape, *statement.exprs]
        case Check():
            return [statement.condition, *statement.details]
        case If():
            return [statement.condition]
        case Loop():
            return [statement.count, *statement.initial]
        case Push():
            return list(statement.values)
        case Routine():
            return [*statement.inputs, *statement.outputs]
        case Callback():
            return list(sources_in(statement.arguments))
    return []


def exits_of(statement: Statement) -> list[Source]:
    """Return what a statement uses at the ends of its blocks."""
    stop = [statement.stop] if isinstance(statement, Loop) else []
    return [*(source for block in blocks_of(statement) for source in block.yields), *stop]


def names_of(statement: Statement) -> list[Target]:
    """Return all that a statement itself defines, for its blocks too."""
    arrivals = [statement.counter, *statement.carried] if isinstance(statement, Loop) else []
    return [*arrivals, *results_of(statement)]


def results_of(statement: Statement) -> list[Target]:
    """Return what a statement defines for the rest of its block."""
    match statement:
        case Allocate() | Alias():
            return [statement.buffer]
        case Let() | Measure():
            return [statement.variable]
        case If() | Loop() | Pop():
            return statement.results
        case Routine() if statement.status is not None:
            return [statement.status]
        case Callback():
            return statement.defines
    return []
