"""Takes a total of the user's floats out of a loop, leaving pushes of its terms in their order.

Threads can then compute the terms, and one thread add them up, so that it rounds as written.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Loop, Source, Stack, Statement, Target
from tapec.backends.native.passes.iterations import Irregular

T = TypeVar("T")
#: For each variable that holds the total, the terms in it that are yet to be pushed.
_Pending = dict[Target, list[Expr]]


def with_terms_pushed(loop: Loop, slot: int, stack: Stack) -> Loop:
    """Return a copy of a loop that lacks a slot, which it only adds to. May raise `Irregular`."""
    return _Rewriter(stack).loop(loop, slot)


def _without(items: list[T], slot: int) -> list[T]:
    return items[:slot] + items[slot + 1 :]


class _Rewriter:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        #: Every variable that has held the total. Only the pending ones are still up to date.
        self._holders: set[Target] = set()

    def loop(self, loop: Loop, slot: int) -> Loop:
        body = self._block(loop.body, self._start(loop.carried[slot]), slot)
        results, carried = _without(loop.results, slot), _without(loop.carried, slot)
        initial = _without(loop.initial, slot)
        return replace(loop, results=results, carried=carried, initial=initial, body=body)

    def _start(self, holder: Target) -> _Pending:
        self._holders.add(holder)
        return {holder: []}

    def _block(self, block: Block, pending: _Pending, slot: int) -> Block:
        new: list[Statement] = []
        for each in block.statements:
            if isinstance(each, nodes.Let) and self._holds(each.value):
                terms = self._terms(each.value, pending)
                lets = {x: ex.variable(x.dtype, each.variable.depth) for x in terms if x.loads}
                new += [nodes.Let(variable, term) for term, variable in lets.items()]
                self._holders.add(each.variable)
                pending[each.variable] = [lets.get(term, term) for term in terms]
            elif isinstance(each, Loop) and (at := self._slot_of(each.initial)) is not None:
                new += [*self._pushes(each.initial[at], pending), self.loop(each, at)]
                pending = self._start(each.results[at])
            elif isinstance(each, nodes.If) and (at := self._slot_through(each)) is not None:
                then, orelse = (self._block(x, dict(pending), at) for x in nodes.blocks_of(each))
                new.append(nodes.If(_without(each.results, at), each.condition, then, orelse))
                pending = self._start(each.results[at])
            elif self._mentions(each):
                raise Irregular
            else:
                new.append(each)
        if self._slot_of(_without(block.yields, slot)) is not None:
            raise Irregular
        pushes = self._pushes(block.yields[slot], pending)
        return Block([*new, *pushes], _without(block.yields, slot))

    def _holds(self, source: Source) -> bool:
        return isinstance(source, Expr) and not self._holders.isdisjoint(ex.walk([source]))

    def _mentions(self, statement: Statement) -> bool:
        inside = nodes.walk(Block([statement]))
        sources = (x for each in inside for x in (*nodes.operands_of(each), *nodes.exits_of(each)))
        return any(map(self._holds, sources))

    def _slot_of(self, sources: list[Source]) -> int | None:
        slots = [k for k, source in enumerate(sources) if self._holds(source)]
        if len(slots) > 1:
            raise Irregular
        return slots[0] if slots else None

    def _slot_through(self, branch: nodes.If) -> int | None:
        """Return the result of a branch that takes the total. Its arms are followed to find it."""
        if not self._mentions(branch):
            return None
        for each in nodes.walk(branch.then):
            if isinstance(each, nodes.Let) and self._holds(each.value):
                self._holders.add(each.variable)
            elif isinstance(each, Loop) and (at := self._slot_of(each.initial)) is not None:
                self._holders.update((each.carried[at], each.results[at]))
            elif isinstance(each, nodes.If) and (at := self._slot_through(each)) is not None:
                self._holders.add(each.results[at])
        return self._slot_of(branch.then.yields)

    def _pushes(self, total: Source, pending: _Pending) -> list[Statement]:
        assert isinstance(total, Expr)
        return [nodes.Push(self._stack, [term]) for term in self._terms(total, pending)]

    def _terms(self, total: Expr, pending: _Pending) -> list[Expr]:
        """List what is added, in order. Adding -0.0 changes nothing, not even a zero's sign."""
        if total in pending:
            return pending[total]
        match total.op, total.args, [self._holds(arg) for arg in total.args]:
            case "add", (held, term), [True, False]:
                return [*self._terms(held, pending), term]
            case "add", (term, held), [False, True]:
                return [*self._terms(held, pending), term]
            case "subtract", (held, term), [True, False]:
                return [*self._terms(held, pending), -term]
            case "select", (condition, a, b), [False, True, True]:
                return _either(condition, self._terms(a, pending), self._terms(b, pending))
        raise Irregular


def _either(condition: Expr, these: list[Expr], those: list[Expr]) -> list[Expr]:
    count = max(len(these), len(those))
    if not count:
        return []
    nothing = [ex.constant(-0.0, [*these, *those][0].dtype)] * count
    pairs = zip([*these, *nothing][:count], [*those, *nothing][:count], strict=True)
    return [ex.select(condition, a, b) for a, b in pairs]
