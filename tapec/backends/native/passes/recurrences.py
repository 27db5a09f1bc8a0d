"""Reductions, induction variables and deferred checks, for loops that become kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tapec.backends.native.loading.conventions import LONGEST
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.buffers import Buffer, Shape, dense_strides
from tapec.backends.native.loops.expressions import FALSE, INT, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Statement, Write
from tapec.backends.native.passes.iterations import Guard, Irregular, increment, ways_to_total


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


def _is_invariant(expr: Expr, depth: int) -> bool:
    return not expr.axes and not expr.loads and expr.depth <= depth


def closed_form(carried: Carried, passes: Expr, depth: int) -> Expr | None:
    """Return the value after so many passes, if it settles at once or steps evenly."""
    if _is_invariant(carried.following, depth):
        return ex.select(passes > 0, carried.following, carried.initial)
    step = increment(carried.following, carried.variable)
    is_counter = step is not None and step.dtype == INT and _is_invariant(step, depth)
    return carried.initial + passes * step if step is not None and is_counter else None


def summand(carried: Carried, everything_else: Sequence[Expr]) -> tuple[Expr, str] | None:
    """Return what each pass adds, and how, to a total that nothing looks at until the end."""
    for way in ways_to_total(carried.variable.dtype):
        added = increment(carried.following, carried.variable, way)
        if added is not None and carried.variable not in set(ex.walk([added, *everything_else])):
            return added, way
    return None


def border(roots: Sequence[Expr], is_beyond: Callable[[Expr], bool]) -> list[Expr]:
    """List the first expressions, going down from the roots, that pass a test."""
    inner = [arg for expr in ex.walk(roots, lambda expr: not is_beyond(expr)) for arg in expr.args]
    return [expr for expr in dict.fromkeys([*roots, *inner]) if is_beyond(expr)]


def inputs_of(carried: Carried, depth: int) -> list[Expr]:
    """List what a carried value takes from each pass: the largest parts that are free of it."""
    dependent = {carried.variable}
    for expr in ex.walk([carried.following]):
        if not dependent.isdisjoint(expr.args):
            dependent.add(expr)
    parts = border([carried.following], lambda expr: expr not in dependent)
    return [part for part in parts if not _is_invariant(part, depth)]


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
        self.after.insert(0, nodes.Let(result, total))  # What comes after may store the result.
        return Write(total, value, ex.operation_for(combine, start.dtype))

    def replayed(self, totals: Sequence[Carried], shape: Shape) -> list[Write]:
        """Return writes that keep each pass's terms, for loops to add up afterwards, in order."""
        inputs = dict.fromkeys(term for each in totals for term in inputs_of(each, self.depth))
        places = {term: self.array(term.dtype, shape) for term in inputs}
        depths = range(self.depth + 1, self.depth + 1 + len(shape))
        counters = [ex.variable(INT, depth, (0, LONGEST)) for depth in depths]
        loaded = {term: ex.variable(term.dtype, depths[-1]) for term in inputs}
        loads = ex.at_position(list(places.values()), counters)
        following = ex.replaced([each.following for each in totals], loaded)
        body = Block([*map(nodes.Let, loaded.values(), loads)], [*following])
        _, initial, _, results = zip(*totals, strict=True)
        carried = [each.variable for each in totals]
        for counter, count in list(zip(counters, shape, strict=True))[:0:-1]:
            starts, ends = (
                [ex.variable(x.dtype, counter.depth - 1) for x in carried] for _ in range(2)
            )
            inner = nodes.Loop([*ends], counter, count, [*carried], [*starts], body)
            body, carried = Block([inner], [*ends]), starts
        loop = nodes.Loop([*results], counters[0], shape[0], [*carried], [*initial], body)
        self.after.insert(0, loop)
        return [Write(place, term) for term, place in places.items()]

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

    def check_ahead(self, guard: Guard, count: Expr) -> list[Statement]:
        """Return statements that make a check for every pass before the first of them runs."""
        inner, first = Surroundings(self.depth), ex.variable(INT, self.depth)
        search = inner.reduction(
            first, count, ex.select(guard.condition, count, ex.axis(0)), "minimum"
        )
        details = [ex.variable(detail.dtype, self.depth + 1) for detail in guard.details]
        report: list[Statement] = [*map(nodes.Let, details, ex.at_position(guard.details, [first]))]
        report.append(nodes.Check(FALSE, guard.check.failure, tuple(details)))
        failure = nodes.If([], first < count, Block(report), Block())
        return [*inner.before, Kernel((count,), [search]), *inner.after, failure]
