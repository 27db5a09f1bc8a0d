"""If-conversion: one pass of a scalar loop as pure expressions of the state that it starts from.

Branches become selects, short inner loops are written out, and a load of what the pass itself has
stored becomes the stored value. In this form it is plain which passes depend on which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.expressions import TRUE, Expr
from tapec.backends.native.loops.nodes import Block, Source, Statement, Target, Write

_LONGEST_WRITTEN_OUT, _MOST_STATEMENTS = 4, 1500

#: How many passes of each loop after a write another access meets it. None stands for any number.
Distance = tuple[int | None, ...]


class Irregular(Exception):
    """The loop does something that expressions cannot stand for."""


class Guard(NamedTuple):
    """A check, with its condition and details in the terms of the pass."""

    condition: Expr
    check: nodes.Check
    details: tuple[Expr, ...]


class Iteration:
    def __init__(self, aliasing: Aliasing, values: dict[Expr, Expr], loop: nodes.Loop) -> None:
        """`values` has what stands for each variable, such as an axis for a counter."""
        self._aliasing, self.values, self._loop = aliasing, values, loop
        #: At most one for each target. Any load in them sees memory as the pass found it.
        self.writes: dict[Expr, Write] = {}
        self.guards: list[Guard] = []
        #: What must hold for the current statement to run.
        self._condition = TRUE
        self._budget = _MOST_STATEMENTS

    def run(self, block: Block, condition: Expr = TRUE) -> list[Expr]:
        """Follow a block that runs only if the condition holds, and return its yields."""
        for statement in block.statements:
            self._condition = condition
            self.step(statement)
        return self.evaluate(block.yields)

    def evaluate(self, sources: Sequence[Source]) -> list[Expr]:
        exprs = [source for source in sources if isinstance(source, Expr)]
        if len(exprs) < len(sources):
            raise Irregular

        def value_of(variable: Expr) -> Expr:
            return self.values.get(variable, variable)

        return list(ex.rewritten(exprs, lambda _: True, variable=value_of, element=self._load))

    def bind(self, targets: Sequence[Target], values: Sequence[Expr]) -> None:
        for target, value in zip(targets, values, strict=True):
            assert isinstance(target, Expr)
            self.values[target] = value

    def step(self, statement: Statement) -> None:
        condition = self._condition
        self._budget -= 1
        match statement:
            case _ if self._budget < 0:
                raise Irregular
            case nodes.Let(variable, value):
                self.bind([variable], self.evaluate([value]))
            case nodes.Kernel((), [write]):
                value, *index = self.evaluate([write.value, *write.target.args])
                self._store(Write(ex.element(write.buffer, index), value, write.combine), condition)
            case nodes.Check() if condition is TRUE or not guards_memory(statement):
                holds, *details = self.evaluate([statement.condition, *statement.details])
                self.guards.append(Guard(holds | ~condition, statement, tuple(details)))
            case nodes.If():
                (test,) = self.evaluate([statement.condition])
                then = self.run(statement.then, condition & test)
                orelse = self.run(statement.orelse, condition & ~test)
                self.bind(
                    statement.results,
                    [ex.select(test, *pair) for pair in zip(then, orelse, strict=True)],
                )
            case nodes.Loop(count=Expr(known=int(count)), stop=None) if (
                count <= _LONGEST_WRITTEN_OUT
            ):
                state = self.evaluate(statement.initial)
                for step in range(count):
                    self.bind([statement.counter, *statement.carried], [ex.constant(step), *state])
                    state = self.run(statement.body, condition)
                self.bind(statement.results, state)
            case nodes.Loop():
                self.inner_loop(statement)
            case _:
                raise Irregular

    def inner_loop(self, loop: nodes.Loop) -> None:
        raise Irregular

    def _earlier(self, element: Expr, combine: str | None = None) -> Write | None:
        """Return this pass's write to an element, making sure that no other can have touched it."""
        # Where the branch is not taken, a saved index or a passed array may be anything.
        is_certain = element.data in self._aliasing.origins(element.data)
        if self._condition is not TRUE and (not is_certain or any(i.loads for i in element.args)):
            raise Irregular
        for target, write in self.writes.items():
            commutes = combine is not None and combine == write.combine
            if (
                target is element
                or commutes
                or not self._aliasing.may_alias(target.data, element.data)
            ):
                continue
            pairs = (
                zip(target.args, element.args, strict=True) if target.data is element.data else ()
            )
            if not any(a.differs(b) is TRUE for a, b in pairs):
                raise Irregular
        return self.writes.get(element)

    def _load(self, element: Expr) -> Expr:
        write = self._earlier(element)
        return element if write is None else write.outcome

    def _store(self, write: Write, condition: Expr) -> None:
        target, value, combine = write
        earlier = self._earlier(target, combine)
        if combine:
            value = ex.select(condition, value, ex.identity_of(combine, target.dtype))
            if earlier is None or earlier.combine == combine:
                value = ex.apply(combine, earlier.value, value) if earlier else value
                self.writes[target] = Write(target, value, combine)
                return
            value = ex.apply(combine, self._load(target), value)
        elif condition is not TRUE:
            value = ex.select(condition, value, self._load(target))
        # An element that every pass adds to is a reduction.
        is_total = not target.axes and may_regroup(self._loop, target)
        added = increment(value, target) if is_total else None
        add = ex.operation_for("add", target.dtype)
        self.writes[target] = Write(target, value) if added is None else Write(target, added, add)


def may_regroup(loop: nodes.Loop, total: Target) -> bool:
    """Tell whether a loop may add to a total in any order. The user's floats round as written."""
    return loop.derived or total in loop.derived_totals or total.dtype.kind != "f"


def guards_memory(check: nodes.Check) -> bool:
    """Tell whether what follows a check may be unsafe, and not just meaningless, without it."""
    return check.failure.exception is IndexError or bool(check.details)


def ways_to_total(dtype: np.dtype) -> tuple[str, ...]:
    """List the operations by which a loop may gather a value. A flag adds by `|` or by `&`."""
    return ("bitwise_or", "bitwise_and") if dtype == ex.BOOL else ("add",)


def increment(expr: Expr, total: Expr, add: str | None = None) -> Expr | None:
    """Return what `expr` adds to `total`, in some way, if it does nothing else with it."""
    add = add or ways_to_total(total.dtype)[0]
    zero = ex.identity_of(add, total.dtype)
    added: dict[Expr, Expr | None] = {total: zero}
    # Whatever a flag was, this constant is what adding the constant would make of it.
    settled = ~zero if total.dtype == ex.BOOL else None
    for node in ex.walk([expr], lambda node: node is not total and node.serial > total.serial):
        uses = [arg in added for arg in node.args]
        if not any(uses):
            continue
        parts = [added.get(arg, arg) for arg in node.args]
        is_sum = node.op == "sum" and sum(uses) == 1 and node.data[1 + uses.index(True)] == 1
        if node.op == "select":
            uses[1:] = [arg in added or arg is settled for arg in node.args[1:]]
        is_linear = is_sum or (node.op, uses) in (
            (add, [True, False]),
            (add, [False, True]),
            ("subtract", [True, False]),
            ("select", [False, True, True]),
        )
        known = [part for part in parts if part is not None]
        if not is_linear or len(known) < len(parts):
            added[node] = None
        elif node.op == add and zero in known:
            added[node] = known[known[0] is zero]
        else:
            added[node] = ex.rebuilt(node, known)
    return expr if expr is settled else added.get(expr)


def distance(target: Expr, other: Expr, count: int, depth: int) -> Distance | None:
    """Return how far apart the passes are in which two accesses meet, or None if they never do.

    The `count` loops have axes for counters, and lie in a block that is `depth` deep.
    """
    found: list[int | None] = [None] * count
    pairs = zip(target.args, other.args, strict=True) if target.data is other.data else ()
    for written, accessed in pairs:
        if any(index.loads or index.depth > depth for index in (written, accessed)):
            continue
        if not (written.axes or accessed.axes) and written.differs(accessed) is TRUE:
            return None
        gap = (written - accessed).known
        moving = [number for number in range(count) if written.axes >> number & 1]
        slope = ex.slope(written, moving[0]) if len(moving) == 1 else None
        if gap is not None and slope is not None and slope.known:
            if gap % slope.data or found[moving[0]] not in (None, gap // slope.data):
                return None
            found[moving[0]] = gap // slope.data
    return tuple(found)


def meetings(
    aliasing: Aliasing, writes: Sequence[Write], loads: Sequence[Expr], count: int, depth: int
) -> Iterator[tuple[Write, Write | Expr, Distance]]:
    """Yield each write with each load or write that it meets, unless their order cannot matter."""
    accesses: list[Write | Expr] = [*loads, *writes]
    for write in writes:
        for other in accesses:
            element = other.target if isinstance(other, Write) else other
            commutes = isinstance(other, Write) and write.combine and write.combine == other.combine
            if not commutes and aliasing.may_alias(write.buffer, element.data):
                apart = distance(write.target, element, count, depth)
                if apart is not None:
                    yield write, other, apart
