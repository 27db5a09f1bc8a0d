"""What a loop's carried values and checks become when its passes no longer run one by one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.expressions import FALSE, INT, LONGEST, Expr
from tapec.backends.native.loops.memory import Buffer, Shape, dense_strides
from tapec.backends.native.loops.nodes import Block, Kernel, Statement, Write
from tapec.backends.native.passes.iterations import Guard, Irregular, increment


class Carried(NamedTuple):
    variable: Expr
    initial: Expr
    #: Its value in the next pass.
    following: Expr
    result: Expr


def carried_by(loop: nodes.Loop, yields: Sequence[Expr]) -> list[Carried]:
    slots = list(zip(loop.carried, loop.initial, yields, loop.results, strict=True))
    if not all(isinstance(part, Expr) for slot in slots for part in slot):
        raise Irregular
    return [Carried._make(slot) for slot in slots]


def closed_form(carried: Carried, passes: Expr, depth: int) -> Expr | None:
    """Return the value after so many passes, if it settles at once or steps evenly."""

    def is_invariant(expr: Expr) -> bool:
        return not expr.axes and not expr.loads and expr.depth <= depth

    if is_invariant(carried.following):
        return ex.select(passes > 0, carried.following, carried.initial)
    step = increment(carried.following, carried.variable)
    is_counter = step is not None and step.dtype == INT and is_invariant(step)
    return carried.initial + passes * step if step is not None and is_counter else None


def summand(carried: Carried, everything_else: Sequence[Expr]) -> Expr | None:
    """Return what each pass adds to a total that nothing looks at until the loop is over."""
    added = increment(carried.following, carried.variable)
    if added is None or carried.variable in set(ex.walk([added, *everything_else])):
        return None
    return added


class Surroundings:
    """The statements that go before and after a loop's replacement."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.before: list[Statement] = []
        self.after: list[Statement] = []

    def array(self, dtype: np.dtype, shape: Shape) -> Expr:
        """Return the element, at each position, of a new array."""
        buffer = Buffer(dtype, shape, dense_strides(shape), self.depth)
        self.before.append(nodes.Allocate(buffer))
        return ex.element(buffer, ex.axes(len(shape)))

    def reduction(self, result: Expr, start: Expr, value: Expr, combine: str) -> Write:
        """Return the write that gathers `value`, for `result` to take afterwards."""
        total = self.array(start.dtype, ())
        self.before.append(Kernel((), [Write(total, start)]))
        self.after.append(nodes.Let(result, total))
        return Write(total, value, combine)

    def deferred(self, guards: Sequence[Guard], number: Expr) -> list[Write]:
        """Return writes that find the first pass to fail each check, and raise that afterwards."""
        firsts = [ex.variable(INT, self.depth) for _ in guards]
        never = ex.constant(LONGEST)
        writes = [
            self.reduction(first, never, ex.select(guard.condition, never, number), "minimum")
            for first, guard in zip(firsts, guards, strict=True)
        ]
        earliest = functools.reduce(ex.minimum, firsts, never - 1)
        for first, guard in zip(firsts, guards, strict=True):
            self.after.append(nodes.Check(first > earliest, guard.check.failure))
        return writes

    def check_ahead(self, guard: Guard, count: Expr) -> None:
        """Make a check for every pass before the first of them runs."""
        inner, first = Surroundings(self.depth), ex.variable(INT, self.depth)
        search = inner.reduction(
            first, count, ex.select(guard.condition, count, ex.axis(0)), "minimum"
        )
        details = [ex.variable(detail.dtype, self.depth + 1) for detail in guard.details]
        report: list[Statement] = [*map(nodes.Let, details, ex.at_position(guard.details, [first]))]
        report.append(nodes.Check(FALSE, guard.check.failure, tuple(details)))
        failure = nodes.If([], first < count, Block(report), Block())
        self.before += [*inner.before, Kernel((count,), [search]), *inner.after, failure]
