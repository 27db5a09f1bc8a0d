"""What every lowering works with: the table of lowerings, and a builder of loop IR.

A lowering takes the builder and then the arguments of the function that it stands for, as values.
It emits statements and returns the result's value. It is eager and simple, with a fresh buffer for
each array that it computes: fusion is the business of the passes.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import distinct_axes
from tapec.backends.native.loops.buffers import Buffer, View, dense_strides, positions
from tapec.backends.native.loops.expressions import FALSE, INT, ONE, TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Scalar, Value, Write
from tapec.ir import nodes as ir

F = TypeVar("F", bound=Callable[..., Any])


class Unsupported(Exception):
    """There is no machine code for this. The message completes "runs in NumPy because ..."."""


class Unreachable(Exception):
    """The rest of the block never runs."""


Lowering = Callable[..., Value]

_table: dict[Any, Lowering] = {}
_families: list[Callable[[Any], Lowering | None]] = []


def lowers(*functions: Any) -> Callable[[F], F]:
    """Register the decorated lowering. Its signature is the list of keywords that it supports."""

    def decorate(lowering: F) -> F:
        _table.update(dict.fromkeys(functions, lowering))
        return lowering

    return decorate


def lowers_complex(*functions: Any) -> Callable[[F], F]:
    """Register the lowering for calls in which an operand or a dtype is complex."""
    return lowers(*((complex, function) for function in functions))


def lowers_family(find: F) -> F:
    """Register a function that returns the lowering of a function not in the table, or None."""
    _families.append(find)
    return find


def lowers_later(module: str, *names: str) -> Callable[[F], F]:
    """As `lowers`, for functions of a module that imports SciPy, and so is not imported here."""

    def decorate(lowering: F) -> F:
        @lowers_family
        def find(function: Any) -> Lowering | None:
            found = sys.modules.get(module)
            is_meant = found and any(function is operator.attrgetter(x)(found) for x in names)
            return lowering if is_meant else None

        return lowering

    return decorate


def lowering_of(function: Any) -> Lowering | None:
    try:
        is_new = function not in _table
    except TypeError:  # An unhashable callable cannot have been registered.
        return None
    for find in _families if is_new else ():
        if lowering := find(function):
            lowers(function)(lowering)
    return _table.get(function)


def complex_lowering_of(function: Any) -> Lowering | None:
    with suppress(TypeError):  # A ctypes function claims to be hashable, and is not.
        return _table.get((complex, function))
    return None


@functools.cache
def _takes(lowering: Lowering, count: int, *keywords: str) -> bool:
    try:
        inspect.signature(lowering).bind(*range(1 + count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self.depth = 0
        #: The arrays that the user's own statements made, and which are therefore no shadows.
        self.primal: set[Buffer] = set()
        self.allocated: set[Buffer] = set()
        self._aliased: dict[Buffer, View] = {}
        #: A function of `scipy.special` has been lowered.
        self.uses_special = False
        #: The statement of the program that is being lowered.
        self.statement: ir.Statement

    @property
    def is_derived(self) -> bool:
        """The statement was made by a transform, and so does not raise as Python's numbers do."""
        return self.statement.span.derived

    def emit(self, statement: nodes.Statement) -> None:
        self.block.statements.append(statement)
        if isinstance(statement, nodes.Allocate):
            self.allocated.add(statement.buffer)
        elif isinstance(statement, nodes.Alias):
            self._aliased[statement.buffer] = statement.source

    def memory_of(self, view: View) -> tuple[Buffer, Expr]:
        """Return the buffer that a view goes back to, and the offset of its first element there."""
        offset = view.buffer.offset(view.start)
        if view.buffer not in self._aliased:
            return view.buffer, offset
        buffer, start = self.memory_of(self._aliased[view.buffer])
        return buffer, start + offset

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Lower a call of any function that has a lowering."""
        is_complex = nodes.involves_complex([*args, *kwargs.values()])
        lowering = complex_lowering_of(function) if is_complex else lowering_of(function)
        if lowering is None:
            raise Unsupported("it has no machine code")
        if not _takes(lowering, len(args), *kwargs):
            raise Unsupported("it has no machine code for these arguments")
        return lowering(self, *args, **kwargs)

    def check(
        self, condition: Expr, exception: type[Exception], message: str, *details: Expr
    ) -> None:
        """Raise `exception(message.format(*details))` at run time, unless the condition holds."""
        if condition is not TRUE:
            failure = nodes.Failure(self.statement, exception, message)
            self.emit(nodes.Check(condition, failure, details))
        if condition is FALSE:
            raise Unreachable

    def fail(self, exception: type[Exception], message: str) -> NoReturn:
        self.check(FALSE, exception, message)
        raise Unreachable

    def let(self, value: Expr, interval: tuple[int, int] | None = None) -> Expr:
        """Compute a value here. Integers stay symbolic if they can, to prove bounds with."""
        if not value.loads and (value.dtype.kind != "f" or not value.args):
            return value
        variable = ex.variable(value.dtype, self.depth, interval)
        self.emit(nodes.Let(variable, value))
        return variable

    def scalar(self, value: Expr, python: Expr = FALSE) -> Scalar:
        return Scalar(self.let(value), python)

    def allocate(
        self, dtype: np.dtype, shape: Sequence[Expr], order: Sequence[int] | None = None
    ) -> View:
        """Return a new array with anything in it, its axes lying in `order`, outermost first."""
        buffer = Buffer(dtype, tuple(shape), dense_strides(tuple(shape), order), self.depth)
        self.emit(nodes.Allocate(buffer))
        if not self.is_derived:
            self.primal.add(buffer)
        return buffer.whole()

    def write(
        self, shape: Sequence[Expr], target: Expr, value: Expr, combine: str | None = None
    ) -> None:
        """Emit a kernel. The value must not read what the kernel writes at another position."""
        if not any(size is ZERO for size in shape):
            target, value = ex.at_position([target, ex.cast(value, target.dtype)], positions(shape))
            combine = combine and ex.operation_for(combine, target.dtype)
            self.emit(Kernel(tuple(shape), [Write(target, value, combine)]))

    def combine_in_order(
        self, shape: Sequence[Expr], target: Expr, value: Expr, combine: str
    ) -> None:
        """As `write`, but the user's floats are combined one at a time, in C order.

        Passes regroup the terms of a combining write, which would change how they round.
        """
        if self.is_derived or target.dtype.kind != "f":
            return self.write(shape, target, value, combine)
        distinct = distinct_axes(target, shape)
        together = [size if distinct >> k & 1 else ONE for k, size in enumerate(shape)]
        in_turn = [ONE if distinct >> k & 1 else size for k, size in enumerate(shape)]
        with self.loops(in_turn) as counters:
            position = list(map(operator.add, counters, positions(together)))
            value, *index = ex.at_position([ex.cast(value, target.dtype), *target.args], position)
            target = ex.element(target.data, [i if i.axes else self.let(i) for i in index])
            self.write(together, target, ex.apply(combine, target, value))

    def assign(self, target: View, value: Expr, combine: str | None = None) -> None:
        """Write to each element of a view a value that is given in terms of the view's axes."""
        self.write(target.shape, ex.element(target.buffer, target.index), value, combine)

    def compute(
        self, shape: Sequence[Expr], value: Expr, order: Sequence[int] | None = None
    ) -> View:
        """Return a new array of a value that is given in terms of the array's axes."""
        result = self.allocate(value.dtype, shape, order)
        self.assign(result, value)
        return result

    def result(
        self, shape: Sequence[Expr], value: Expr, order: Sequence[int] | None = None
    ) -> Scalar | View:
        """As `compute`, but without axes the result is a NumPy scalar, as a ufunc's is."""
        return self.compute(shape, value, order) if shape else self.scalar(value)

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        """Collect what is emitted in an inner block."""
        outer, self.block = self.block, block or Block()
        self.depth += 1
        try:
            yield self.block
        finally:
            self.block = outer
            self.depth -= 1

    def counter(self, count: Expr | None) -> Expr:
        """Return the counter for the body of a loop that is about to be built."""
        if count is None:
            return ex.variable(INT, self.depth + 1, (0, 1 << 62))
        highest = max(count.interval[1] - 1, 0)
        return ex.variable(INT, self.depth + 1, (0, highest), ex.positive_part(count) - 1)

    @contextmanager
    def loop(self, count: Expr) -> Iterator[Expr]:
        """Repeat what is emitted, in order. Passes hand values on through arrays."""
        counter = self.counter(count)
        with self.nested() as body, suppress(Unreachable):
            yield counter
        self.emit(nodes.Loop([], counter, count, [], [], body))

    @contextmanager
    def loops(self, shape: Sequence[Expr]) -> Iterator[list[Expr]]:
        """Repeat what is emitted for each position in a shape, in C order."""
        with ExitStack() as nest:
            yield [ZERO if size is ONE else nest.enter_context(self.loop(size)) for size in shape]

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Run what is emitted only if the condition holds."""
        if condition is TRUE:
            yield
            return
        condition = self.let(condition)
        with self.nested() as then, suppress(Unreachable):
            yield
        self.emit(nodes.If([], condition, then, Block()))
