"""The nodes of the IR: structured regions that hold SSA values.

A `Var` is defined once and is visible from there to the end of its block, nested blocks included.
There are no jumps: the front end turns `break`, `continue` and `return` into branches and a
loop's `stop` flag. Arrays, lists and stacks are references to memory, as in Python. A statement
means exactly what Python and NumPy make of it, views and exceptions included.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any

from tapec.ir.types import NEVER, Object, Tuple, Type, type_of
from tapec.system.lean import dataclass
from tapec_runtime.errors import Location


@dataclass(frozen=True)
class Span:
    """Where a statement comes from."""

    location: Location
    #: The line, and the first and last column, of the expression itself.
    extent: tuple[int, int, int] = (0, 0, 0)
    #: The settings of the enclosing `with np.errstate(...)` blocks.
    errstate: tuple[tuple[str, str], ...] = ()
    #: Made by a transform. Such a statement never raises, and may be dropped if it is unused.
    derived: bool = False
    #: Part of a backward sweep, though it is among the user's statements or repeats one of them.
    backward: bool = False


@dataclass(eq=False)
class Var:
    type: Type
    #: A hint for the printer. An empty one marks a temporary.
    name: str = ""
    #: For a cotangent, the value that it is named after, so that `x_1` can have `dx_1`.
    primal: Var | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Const:
    """An immutable value, or an object whose identity the entry guard holds fixed."""

    value: Any

    @property
    def type(self) -> Type:
        return NEVER if self is UNDEFINED else type_of(self.value)


#: Stands for a value on a path that never reads it.
UNDEFINED = Const(None)
NONE = Const(None)


@dataclass(frozen=True, eq=False)
class Pack:
    """A tuple, list or slice written out in place: an index, a shape, the arrays to join."""

    kind: type
    items: tuple[Operand, ...]

    @property
    def type(self) -> Type:
        if self.kind is tuple:
            return Tuple(tuple(item.type for item in self.items))
        return Object(self.kind)


Operand = Var | Const | Pack


class Effect(enum.IntEnum):
    """The most that a call does, beyond computing its result or raising."""

    PURE = 0
    #: Runs once and in order, but changes no value of the program: a print, a draw, a check.
    ORDERED = 1
    #: Changes its first argument: `list.append`, `operator.iadd`.
    MUTATES = 2
    #: Unknown code. It may keep or change whatever it can reach.
    OPAQUE = 3


@dataclass(frozen=True)
class Method:
    """The function `receiver.name(...)`, for a receiver that is not known to be an array."""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Origin:
    """What the front end knows of a call, for the analyses."""

    #: Identifies the call from one trace to the next.
    site: Any = None
    #: Why it was not inlined, which is the error to give if an active value reaches it.
    reason: Exception | None = None
    #: It may read active values, but passes no derivative on: a print, a message, a count.
    is_sink: bool = False
    #: Its result is new memory, though it has no rule to say so: a random draw.
    is_fresh: bool = False
    #: It reads an item of a sequence that is known to have this many, so may print as unpacking.
    length: int | None = None


@dataclass(eq=False)
class Call:
    """`results = function(*args, **kwargs)`, for the real function: `operator.add`, `np.sin`."""

    results: list[Var]
    function: Any
    args: list[Operand]
    kwargs: dict[str, Operand]
    span: Span
    effect: Effect = Effect.PURE
    #: The function returns a sequence, with an item for each result.
    unpacks: bool = False
    origin: Origin = Origin()


@dataclass(eq=False)
class Store:
    """`target[index] = value`. The value is read whole before anything is written.

    With `accumulate` it is added instead, and repeated indices add up, as in `np.add.at`.
    """

    target: Operand
    index: Operand
    value: Operand
    span: Span
    accumulate: bool = False


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    yields: list[Operand] = field(default_factory=list)


@dataclass(eq=False)
class If:
    """The results are the yields of the arm that ran."""

    results: list[Var]
    condition: Operand
    then: Block
    orelse: Block
    span: Span


@dataclass(eq=False)
class Loop:
    """`for index in range(*bounds)`, or without bounds, counting from zero for ever.

    `carried` starts as `initial` and becomes the body's yields after each pass. If `stop`, which
    the body computes, is then true, the loop ends. The results are the last carried values.
    """

    results: list[Var]
    index: Var
    bounds: tuple[Operand, Operand, Operand] | None
    carried: list[Var]
    initial: list[Operand]
    body: Block
    span: Span
    stop: Operand | None = None
    #: Runs over `reversed(range(*bounds))`.
    reverse: bool = False
    #: A checkpoint: reverse mode runs each pass again, so nothing may be moved out of it.
    recomputed: bool = False
    #: If it saves too much, machine code may give the call up. This names it in the error.
    budget: str = ""


@dataclass(eq=False)
class Push:
    """Save a record. Arrays go by reference, and nothing overwrites what the reader needs of them.

    A stack is made by `Call(list)` and measured by `Call(len)`, and has one `Push` and one `Pop`.
    """

    stack: Operand
    values: list[Operand]
    span: Span


@dataclass(eq=False)
class Pop:
    results: list[Var]
    stack: Operand
    span: Span


@dataclass(eq=False)
class Raise:
    """Ends its block, whose yields are then `UNDEFINED`."""

    exception: Operand
    span: Span


@dataclass(eq=False)
class Invoke:
    """A call to a function that was not inlined, because it is recursive or large."""

    results: list[Var]
    callee: Function
    args: list[Operand]
    span: Span


@dataclass(eq=False)
class Watch:
    """Starts an inner function, which an `InnerEnd` ends. The results stand for the `args`.

    Both are replaced by ordinary code before any transform runs.
    """

    results: list[Var]
    args: list[Operand]
    span: Span
    #: The class of the statement that ends it.
    end: type[InnerEnd]


@dataclass(eq=False)
class InnerEnd:
    """Ends an inner function. The `args` are its value, and then the results of its `Watch`."""

    results: list[Var]
    args: list[Operand]
    span: Span


class Differentiate(InnerEnd):
    """Gives a derivative that the user's code asks for, in memory of its own.

    A value that has several leaves is a `Pack` of them.
    """


class TakeGradient(Differentiate):
    """Gives a gradient for each watched value."""


class TakeJacobian(Differentiate):
    """Gives a block for each leaf of the value and, within that, for each watched value."""


class PushForward(InnerEnd):
    """Gives a tangent for each leaf. The `args` go on with one for each watched value."""


class TakeTangent(Differentiate, PushForward):
    """The user's own `jvp`."""


class Probe(PushForward):
    """Also moves each active value that the inner function reads, in an arbitrary direction."""


class Outline(InnerEnd):
    """Gives the inner function as a callable, in place of running it.

    Its `Watch` has undefined `args`. The callable is a `functools.partial` of a constant
    `Function`, which a back end compiles on its own.
    """


@dataclass(eq=False)
class SweepBoundary:
    """Parts an unfinished adjoint's forward sweep from its backward one. Nothing moves past it."""

    span: Span


Statement = (
    Call | Store | If | Loop | Push | Pop | Raise | Invoke | Watch | InnerEnd | SweepBoundary
)


@dataclass(eq=False)
class Function:
    """Returns its body's one yield, or a tuple of them if there are more or none."""

    name: str
    parameters: list[Var]
    body: Block


def is_constant(value: object, expected: Any) -> bool:
    """Tell whether a value is certainly the singleton `expected`."""
    return isinstance(value, Const) and value.value is expected


def results_of(statement: Statement) -> list[Var]:
    """Return the values that a statement defines for the rest of its block."""
    return [] if isinstance(statement, Store | Push | Raise | SweepBoundary) else statement.results


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is If:
        return statement.then, statement.orelse
    return (statement.body,) if type(statement) is Loop else ()


def operands_of(statement: Statement) -> list[Operand]:
    """Return what a statement reads as it starts, leaving out what its blocks read."""
    match statement:
        case Call():
            return [*statement.args, *statement.kwargs.values()]
        case Store():
            return [statement.target, statement.index, statement.value]
        case If():
            return [statement.condition]
        case Loop():
            return [*(statement.bounds or ()), *statement.initial]
        case Push():
            return [statement.stack, *statement.values]
        case Pop():
            return [statement.stack]
        case Raise():
            return [statement.exception]
        case Invoke() | Watch() | InnerEnd():
            return list(statement.args)
        case SweepBoundary():
            return []


def exits_of(statement: Statement) -> list[Operand]:
    """Return what a statement reads at the ends of its blocks."""
    stop = [statement.stop] if isinstance(statement, Loop) and statement.stop else []
    return [*(value for block in blocks_of(statement) for value in block.yields), *stop]


def variables_in(*operands: Operand) -> Iterator[Var]:
    for operand in operands:
        if isinstance(operand, Var):
            yield operand
        elif isinstance(operand, Pack):
            yield from variables_in(*operand.items)


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement in program order, each before those nested in it."""
    pending = [iter(block.statements)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if blocks := blocks_of(statement):
                pending.extend(iter(inner.statements) for inner in reversed(blocks))
                break
        else:
            pending.pop()


def inner_values(statements: Iterable[Statement]) -> list[Operand]:
    """Return the value of each inner function that is differentiated."""
    return [x.args[0] for x in statements if isinstance(x, Differentiate | PushForward)]


def inner_depths(entry: Function) -> dict[Statement, int]:
    """Return how many of the user's inner derivatives are around each statement."""
    depths: dict[Statement, int] = {}
    starts = {entry: 0}
    for function in functions_of(entry):
        depth = starts[function]
        for statement in walk(function.body):
            depth += isinstance(statement, Watch) and issubclass(statement.end, Differentiate)
            depths[statement] = depth
            depth -= isinstance(statement, Differentiate)
            if isinstance(statement, Invoke):
                starts[statement.callee] = max(depth, starts.get(statement.callee, 0))
    return depths


def functions_of(entry: Function) -> list[Function]:
    """Return a function and all that it invokes, however indirectly."""
    found = [entry]
    for function in found:
        for statement in walk(function.body):
            if isinstance(statement, Invoke) and statement.callee not in found:
                found.append(statement.callee)
    return found


def outlined_by(statement: Statement) -> Function | None:
    """Return the function of which a statement makes a callable."""
    first = statement.args[0] if isinstance(statement, Call) and statement.args else None
    return first.value if isinstance(first, Const) and type(first.value) is Function else None


def substituted(operand: Operand, replace: Callable[[Var], Operand]) -> Operand:
    if isinstance(operand, Var):
        return replace(operand)
    if isinstance(operand, Pack):
        return Pack(operand.kind, tuple(substituted(item, replace) for item in operand.items))
    return operand


def replace_operands(statement: Statement, replace: Callable[[Var], Operand]) -> None:
    """Rewrite, in place, the operands that `operands_of` lists."""

    def new(operand: Operand) -> Operand:
        return substituted(operand, replace)

    match statement:
        case Call():
            statement.args = [new(arg) for arg in statement.args]
            statement.kwargs = {name: new(arg) for name, arg in statement.kwargs.items()}
        case Store(target, index, value):
            statement.target, statement.index, statement.value = new(target), new(index), new(value)
        case If():
            statement.condition = new(statement.condition)
        case Loop():
            if statement.bounds:
                start, stop, step = statement.bounds
                statement.bounds = new(start), new(stop), new(step)
            statement.initial = [new(value) for value in statement.initial]
        case Push():
            statement.stack = new(statement.stack)
            statement.values = [new(value) for value in statement.values]
        case Pop():
            statement.stack = new(statement.stack)
        case Raise():
            statement.exception = new(statement.exception)
        case Invoke() | Watch() | InnerEnd():
            statement.args = [new(arg) for arg in statement.args]


def replace_exits(statement: Statement, replace: Callable[[Var], Operand]) -> None:
    """Rewrite, in place, the operands that `exits_of` lists."""
    for block in blocks_of(statement):
        block.yields = [substituted(value, replace) for value in block.yields]
    if isinstance(statement, Loop) and statement.stop:
        statement.stop = substituted(statement.stop, replace)


def replace_in(block: Block, replacements: Mapping[Var, Operand]) -> None:
    """Rewrite, in place, every use of some values in a block."""

    def replace(variable: Var) -> Operand:
        return replacements.get(variable, variable)

    for statement in walk(block):
        replace_operands(statement, replace)
        replace_exits(statement, replace)
    block.yields = [substituted(value, replace) for value in block.yields]


def used_in(block: Block) -> list[Var]:
    """Return each value that a block reads, at any depth, in order."""
    used: list[Var] = []
    for statement in walk(block):
        used += variables_in(*operands_of(statement), *exits_of(statement))
    return list(dict.fromkeys([*used, *variables_in(*block.yields)]))
