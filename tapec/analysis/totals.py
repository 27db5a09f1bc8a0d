"""Finds the totals among what a loop carries: the numbers that it only ever adds to."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from tapec.ir import types
from tapec.ir.nodes import Block, Call, If, Loop, Operand, Var, operands_of, variables_in


def additions_to(loop: Loop, slot: int) -> list[Call] | None:
    """Return the calls that add to a carried number, or None if anything else is done with it."""
    # The values that are the total so far.
    holders: set[Operand] = {loop.carried[slot]}
    additions: list[Call] = []

    def reads(*operands: Operand | None) -> bool:
        return not holders.isdisjoint(variables_in(*filter(None, operands)))

    def hands_over(targets: Sequence[Var], *ways: Sequence[Operand]) -> bool:
        for target, *sources in zip(targets, *ways, strict=True):
            if reads(*sources):
                if not holders.issuperset(sources):
                    return False
                holders.add(target)
        return True

    def follows(block: Block) -> bool:
        for each in block.statements:
            if isinstance(each, If):
                arms = each.then, each.orelse
                is_fine = not reads(each.condition) and all(map(follows, arms))
                is_fine = is_fine and hands_over(each.results, *(arm.yields for arm in arms))
            elif isinstance(each, Loop):
                is_fine = hands_over(each.carried, each.initial) and passes(each)
            elif isinstance(each, Call) and _adds(each, [arg in holders for arg in each.args]):
                additions.append(each)
                holders.add(each.results[0])
                continue
            else:
                is_fine = not reads(*operands_of(each))
            if not is_fine:
                return False
        return True

    def passes(inner: Loop) -> bool:
        return (
            follows(inner.body)
            and not reads(*(inner.bounds or ()), inner.stop)
            and hands_over(inner.results, inner.carried, inner.body.yields)
        )

    is_total = types.is_scalar(loop.carried[slot].type) and passes(loop)
    return additions if is_total else None


def _adds(call: Call, is_total: list[bool]) -> bool:
    if call.function is operator.add:
        return sum(is_total) == 1
    return call.function is operator.sub and is_total == [True, False]
