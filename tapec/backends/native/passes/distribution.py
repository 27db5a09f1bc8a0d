"""Loop distribution: splits a loop over scalars into kernels, and a loop with only what recurs.

What no earlier pass affects can be computed for all the passes ahead, and what no later pass needs
can be computed for all of them afterwards. If nothing recurs, the whole loop is one kernel.

    for i in range(n):                      kernel i < n: t[i] = exp(x[i])
        s = 0.9 * s + exp(x[i])     ->      for i in range(n): u[i] = s = 0.9 * s + t[i]
        y[i] = log(s)                       kernel i < n: y[i] = log(u[i])

Work moves out only if it costs more than its trip through memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Statement, Write
from tapec.backends.native.passes.iterations import (
    Irregular,
    guards_memory,
    may_regroup,
    meetings,
)
from tapec.backends.native.passes.lanes import Hoisting
from tapec.backends.native.passes.linear_recurrences import regrouped
from tapec.backends.native.passes.recurrences import (
    Carried,
    Surroundings,
    border,
    carried_by,
    closed_form,
    inputs_of,
    summand,
)
from tapec.backends.native.passes.windows import find_total, find_window, hold, slide

_FEWEST_PASSES, _LONGEST_STRETCH = 8, 1 << 17
# What work must cost for it to be worth a trip through memory.
_WORTH_MOVING = 6


def distributed(loop: nodes.Loop, depth: int, aliasing: Aliasing) -> list[Statement]:
    """Return the statements that replace a loop, or raise `Irregular` if it is best left alone."""
    if loop.count is None or loop.stop is not None or loop.count.interval[1] < _FEWEST_PASSES:
        raise Irregular
    if not all(isinstance(each, Expr) for each in loop.carried):
        raise Irregular
    if loop.count.interval[1] <= _LONGEST_STRETCH:
        return _Distribution(loop, loop.count, depth, aliasing).statements()
    # A stretch at a time, so that the arrays in between stay small and Ctrl-C is not kept waiting.
    stretches = (loop.count - 1) // _LONGEST_STRETCH + 1
    stretch = ex.variable(ex.INT, depth, (0, stretches.interval[1]))
    start = stretch * _LONGEST_STRETCH
    count = ex.maximum(ex.minimum(loop.count - start, _LONGEST_STRETCH), 1)
    counter = ex.variable(ex.INT, depth + 1, (0, _LONGEST_STRETCH - 1))
    before, after = ([ex.variable(each.dtype, depth) for each in loop.carried] for _ in range(2))
    body = Block(
        [nodes.Let(loop.counter, start + counter), *loop.body.statements], loop.body.yields
    )
    inner = replace(
        loop, results=[*after], counter=counter, count=count, initial=[*before], body=body
    )
    body = Block(_Distribution(inner, count, depth, aliasing).statements(), [*after])
    totals = (new for new, old in zip(before, loop.carried, strict=True) if may_regroup(loop, old))
    outer = replace(loop, carried=[*before], derived_totals=frozenset(totals))
    return [replace(outer, counter=stretch, count=stretches, body=body)]


def _exprs(writes: Iterable[Write]) -> list[Expr]:
    """List what writes compute: their values and their indices."""
    return [expr for write in writes for expr in (write.value, *write.target.args)]


def _replaced(writes: Iterable[Write], replacements: dict[Expr, Expr]) -> list[Write]:
    writes = list(writes)
    new = iter(ex.replaced(_exprs(writes), replacements))
    return [
        Write(
            value=next(new),
            target=ex.element(old.buffer, [next(new) for _ in old.target.args]),
            combine=old.combine,
        )
        for old in writes
    ]


class _Distribution:
    def __init__(self, loop: nodes.Loop, count: Expr, depth: int, aliasing: Aliasing) -> None:
        self.loop, self.count, self.depth, self.aliasing = loop, count, depth, aliasing
        self.around = Surroundings(depth)
        iteration, self.recurring = self._follow()
        self.writes = list(iteration.writes.values())
        if iteration.guards and self._is_visible(self.writes):
            raise Irregular  # After an error, Python would see how far the loop had come.
        self.ahead = [guard for guard in iteration.guards if guards_memory(guard.check)]
        self.guards, self.hoisted = iteration.guards, iteration.hoisted
        #: What is computed for all the passes before any of them runs.
        self.checked = [x for guard in self.ahead for x in (guard.condition, *guard.details)]
        self.checked += [x for each in self.hoisted for x in each.inputs]
        others = [guard for guard in iteration.guards if not guards_memory(guard.check)]
        self.writes += self.around.deferred(others, ex.axis(0))
        self._has_changed = bool(self.hoisted)
        while self._slide():
            self._has_changed = True
        self._take_out_totals()
        if loop.derived:
            self.recurring, before = regrouped(self.recurring), self.recurring
            self._has_changed |= self.recurring is not before

    def _slide(self) -> bool:
        """Carry some elements in registers. Tells whether there were any."""
        following = [each.following for each in self.recurring]
        loads = ex.elements_in([*following, *_exprs(self.writes), *self.checked])
        if total := find_total(self.aliasing, self.writes, loads, self.depth):
            carried, states = hold(total, self.count, self.around)
            writes = [each for each in self.writes if each is not total]
        elif not self.ahead and (
            window := find_window(self.aliasing, self.writes, loads, self.depth)
        ):
            carried, write, states = slide(window, self.count, self.around)
            writes = [*(each for each in self.writes if each not in window.writes.values()), write]
        else:
            return False
        self.writes = _replaced(writes, states)
        self.checked = list(ex.replaced(self.checked, states))
        recurring = [*self.recurring, *carried]
        new = ex.replaced([each.following for each in recurring], states)
        self.recurring = [old._replace(following=x) for old, x in zip(recurring, new, strict=True)]
        return True

    def _is_visible(self, writes: list[Write]) -> bool:
        written = self.aliasing.origins_of(write.buffer for write in writes)
        return not self.aliasing.visible.isdisjoint(written)

    def _follow(self) -> tuple[Hoisting, list[Carried]]:
        """Follow a pass, with formulas for the carried values that have one."""
        known = {self.loop.counter: ex.axis(0)}
        while True:
            iteration = Hoisting(self.aliasing, dict(known), self.loop, self.depth)
            carried = carried_by(self.loop, iteration.run(self.loop.body))
            recurring, solved = [each for each in carried if each.variable not in known], len(known)
            for each in recurring:
                now, final = (closed_form(each, n, self.depth) for n in (ex.axis(0), self.count))
                if now is not None and final is not None:
                    known[each.variable] = now
                    self.around.after.append(nodes.Let(each.result, final))
            if len(known) == solved:
                return iteration, recurring

    def _take_out_totals(self) -> None:
        """Make each total a reduction, or if its order counts, a loop over costly terms alone."""
        ordered = []
        for each in list(self.recurring):
            others = [other.following for other in self.recurring if other is not each]
            added = summand(each, [*others, *_exprs(self.writes), *self.checked])
            if added is None:
                continue
            if may_regroup(self.loop, each.variable):
                self.recurring.remove(each)
                self.writes.append(self.around.reduction(each.result, each.initial, *added))
            elif self._cost(inputs_of(each, self.depth), set(ex.walk(others))) >= _WORTH_MOVING:
                self.recurring.remove(each)
                ordered.append(each)
        if ordered:
            self.writes += self.around.replayed(ordered, (self.count,))

    def statements(self) -> list[Statement]:
        following = [each.following for each in self.recurring]
        everything = [*following, *_exprs(self.writes), *self.checked]
        ordered, dependent, anti_dependent = self._dependences(ex.elements_in(everything))
        # These exist only inside the remaining loop.
        dependent.update(each.variable for each in self.recurring)
        sources = set(dependent)
        for expr in ex.walk(everything):
            if not dependent.isdisjoint(expr.args):
                dependent.add(expr)
        if not dependent.isdisjoint(self.checked):
            raise Irregular

        later = self._worth_postponing(ordered, [*following, *_exprs(ordered), *sources])
        inside = [write for write in self.writes if write not in later]
        if self._is_visible(inside) and self._is_visible(later):
            inside, later = list(self.writes), []  # Ctrl-C could come between the two.
        core = set(ex.walk([*following, *_exprs(inside), *sources]))
        expensive = border([*following, *_exprs(inside)], lambda expr: expr not in dependent)
        early = dict.fromkeys(
            expr for expr in expensive if self._cost([expr], set()) >= _WORTH_MOVING
        )
        if not (early or later or self._has_changed):
            raise Irregular
        # Anything else that the last kernel needs, it computes from what is still there.
        clobbered = {
            load for load, write in anti_dependent if write in inside or load is not write.target
        }

        def is_gone(expr: Expr) -> bool:
            return expr in early or expr in clobbered or (expr in dependent and expr in core)

        gone = [*early, *border(_exprs(later), is_gone)]
        places = {
            expr: self.around.array(expr.dtype, (self.count,)) for expr in dict.fromkeys(gone)
        }
        staged = {expr: place for expr, place in places.items() if expr not in dependent}
        inside += [Write(place, expr) for expr, place in places.items() if expr in dependent]
        body: list[Statement] = []
        if staged:
            body.append(Kernel((self.count,), [Write(at, expr) for expr, at in staged.items()]))
        if inside or self.recurring:
            body.append(
                self._remaining_loop(_replaced(inside, staged), ex.replaced(following, staged))
            )
        if later:
            body.append(Kernel((self.count,), _replaced(later, places)))
        return [*self._ahead(), *self.around.before, *body, *self.around.after]

    def _ahead(self) -> Iterator[Statement]:
        """Yield the inner loops and the checks that guard memory, in the order of a pass."""
        for number, guard in enumerate([*self.guards, None]):
            yield from (
                x for each in self.hoisted if each.guards == number for x in each.statements
            )
            if guard and guards_memory(guard.check):
                yield from self.around.check_ahead(guard, self.count)

    def _worth_postponing(self, ordered: list[Write], recurring: list[Expr]) -> list[Write]:
        free = [write for write in self.writes if write not in ordered]
        if not recurring:
            return free
        core = set(ex.walk(recurring))
        expensive = [write for write in free if write.value not in core]
        saving = self._cost([write.value for write in expensive], core)
        return expensive if saving >= _WORTH_MOVING else []

    def _cost(self, roots: list[Expr], free: set[Expr]) -> int:
        """Return the cost in each pass of the roots, beyond that of what is computed anyway."""

        def enter(expr: Expr) -> bool:
            return expr not in free and bool(expr.axes or expr.depth > self.depth)

        return sum(costs.cost_of(expr) for expr in ex.walk(roots, enter) if expr.op != "sum")

    def _dependences(
        self, loads: list[Expr]
    ) -> tuple[list[Write], set[Expr], list[tuple[Expr, Write]]]:
        """Return the writes that must keep their order, and two kinds of load.

        A dependent load may see an earlier pass's write. An anti-dependent one precedes a write.
        """
        ordered: dict[Write, None] = {}
        dependent, anti_dependent = set(), []
        for write, other, (apart,) in meetings(self.aliasing, self.writes, loads, 1, self.depth):
            if isinstance(other, Write):
                ordered.update({write: None} if apart != 0 else {})
            elif apart is None or apart > 0:
                ordered[write] = None
                dependent.add(other)
            else:
                anti_dependent.append((other, write))
        return list(ordered), dependent, anti_dependent

    def _remaining_loop(self, writes: list[Write], following: tuple[Expr, ...]) -> nodes.Loop:
        body = Block()

        def loaded(element: Expr) -> Expr:
            body.statements.append(
                nodes.Let(new := ex.variable(element.dtype, self.depth + 1), element)
            )
            return new

        exprs = ex.at_position([*following, *_exprs(writes)], [self.loop.counter])
        new = iter(ex.with_elements(exprs, loaded))
        body.yields = [next(new) for _ in following]
        for write in writes:
            value, target = (
                next(new),
                ex.element(write.buffer, [next(new) for _ in write.target.args]),
            )
            body.statements.append(Kernel((), [Write(target, value, write.combine)]))
        loop = nodes.Loop([], self.loop.counter, self.count, [], [], body)
        for each in self.recurring:
            loop.carried.append(each.variable)
            loop.initial.append(each.initial)
            loop.results.append(each.result)
        return loop
