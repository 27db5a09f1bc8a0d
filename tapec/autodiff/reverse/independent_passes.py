"""Puts each pass of a loop beside its own backward sweep, so that nothing is saved across passes.

If the backward passes only add to totals, and the cotangent is known ahead, the two loops *merge*:

    for i in range(n):                      for i in range(n):
        e = np.exp(x[i])                        e = np.exp(x[i])
        total += e                  ->          total += e
    for i in reversed(range(n)):                dx[i] += e
        dx[i] += e

Otherwise, if a pass needs nothing from those before it and would save much, the backward loop
*repeats* the part of it that it needs. Either way a pass then holds both sweeps of the loops inside
it, and the same is tried for those.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases, Group
from tapec.analysis.def_use import DefUse
from tapec.analysis.totals import additions_to
from tapec.autodiff.finishing import mark_as_backward
from tapec.autodiff.reverse.sweep import Sweep
from tapec.autodiff.writing import ZERO
from tapec.ir import types
from tapec.ir.copying import copy_block
from tapec.ir.nodes import (
    Block,
    Call,
    Effect,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Pop,
    Push,
    Statement,
    Store,
    SweepBoundary,
    Var,
    blocks_of,
    exits_of,
    operands_of,
    replace_in,
    results_of,
    used_in,
    variables_in,
    walk,
)
from tapec.passes.dead_code import keep_only, may_raise
from tapec_runtime import packages
from tapec_runtime.registry import Adjoint, has_trait
from tapec_runtime.traits import Trait

_CHEAP_PACKAGES = packages.ELEMENTARY | {"math", "builtins"}


def pair_up_passes(sweep: Sweep, function: Function, knows_seeds: bool) -> None:
    """Rewrite an adjoint whose values are yet to be saved.

    Unless it `knows_seeds`, its forward sweep runs before they are given.
    """
    has_loop = any(isinstance(each, Loop) for each in sweep.reversed_from)
    blocks = [function.body] * has_loop
    while blocks:
        pairing = _Pairing(sweep, function)
        blocks = [
            inner
            for block in blocks
            for inner in pairing.rewrite(block, knows_seeds or block is not function.body)
        ]


class _Accesses(NamedTuple):
    """The memory that some code reads or overwrites, and the memory that it adds to."""

    used: set[Group]
    overwritten: set[Group]
    added_to: set[Group]


class _Pairing:
    """Rewrites the regions at one depth. What it knows of memory does not cover its own copies."""

    def __init__(self, sweep: Sweep, function: Function) -> None:
        self.sweep, self._function = sweep, function
        self._accesses: dict[Statement, _Accesses] = {}

    @functools.cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.sweep.program, DefUse(self._function))

    @functools.cached_property
    def _held(self) -> set[Group]:
        return self.aliases.held_groups()

    def rewrite(self, block: Block, may_merge: bool) -> Iterator[Block]:
        """Pair up the regions of a block, and yield the blocks that have its inner ones."""
        sweep = self.sweep
        for backward in list(block.statements):
            forward = sweep.reversed_from.get(backward)
            if not forward or getattr(forward, "recomputed", False):
                continue
            if may_merge and forward in block.statements and self._merge(block, forward, backward):
                sweep.paired.update(blocks_of(forward))
                yield from blocks_of(forward)
                continue
            if isinstance(backward, Loop) and self._repeat(forward, backward):
                sweep.paired.add(backward.body)
            yield from blocks_of(backward)

    # Merging.

    def _merge(self, block: Block, forward: If | Loop, backward: Statement) -> bool:
        start, end = block.statements.index(forward), block.statements.index(backward)
        between = block.statements[start + 1 : end]
        ahead = self._to_move_ahead(forward, backward, between)
        if ahead is None:
            return False
        rest = [each for each in between if each not in ahead]
        if isinstance(forward, If) and isinstance(backward, If):
            if not all(isinstance(each, SweepBoundary) for each in rest):
                return False
            mark_as_backward(Block([backward]))
            _merge_branches(forward, backward)
            after: list[Statement] = []
        else:
            assert isinstance(forward, Loop) and isinstance(backward, Loop)
            if not self._commutes(forward, backward, rest):
                return False
            mark_as_backward(backward.body)
            after = _merge_loops(forward, backward)
        boundary = [each for each in rest if isinstance(each, SweepBoundary)]
        rest = [each for each in rest if each not in boundary]
        block.statements[start : end + 1] = [*boundary, *ahead, forward, *rest, *after]
        self._accesses.pop(forward, None)
        return True

    def _to_move_ahead(
        self, forward: If | Loop, backward: Statement, between: list[Statement]
    ) -> list[Statement] | None:
        """Return those of the statements between two regions that the second needs to be first."""
        needed = {each for inner in blocks_of(backward) for each in used_in(inner)}
        ahead: list[Statement] = []
        for each in reversed(between):
            if not needed.isdisjoint(results_of(each)):
                if not _can_come_earlier(each) or set(forward.results) & set(_inputs(each)):
                    return None
                needed.update(_inputs(each))
                ahead.append(each)
        return (
            ahead[::-1] if isinstance(forward, If) or needed.isdisjoint(forward.results) else None
        )

    def _commutes(self, forward: Loop, backward: Loop, between: list[Statement]) -> bool:
        """Tell whether the backward passes can run in any order, and ahead of other statements."""
        if any(additions_to(backward, slot) is None for slot in range(len(backward.carried))):
            return False
        for each in walk(backward.body):
            if isinstance(each, Invoke | Push | Pop) or getattr(each, "effect", 0) != Effect.PURE:
                return False
        if any(isinstance(each, Invoke) for each in walk(forward.body)):
            return False
        used, overwritten, added_to = (
            {group for group in groups if not self._is_local(group, forward, backward)}
            for groups in self._accesses_of(backward)
        )
        if overwritten or not used.isdisjoint(added_to):
            return False
        # Shadows in a list, or in a pool, are changed by calls that do not name them.
        if not self._held.isdisjoint(used | added_to) or any(x.foreign for x in added_to):
            return False
        return all(
            added_to.isdisjoint(other.used) and used.isdisjoint(other.overwritten | other.added_to)
            for other in map(self._accesses_of, [forward, *between])
        )

    def _accesses_of(self, statement: Statement) -> _Accesses:
        if statement not in self._accesses:
            found = self._accesses[statement] = _Accesses(set(), set(), set())
            for each in walk(Block([statement])):
                operands = operands_of(each) if _reads_elements(each) else []
                if isinstance(each, Store) and each.accumulate:
                    found.added_to.update(self._groups(operands[:1]))
                    del operands[0]
                elif _writes(each):
                    found.overwritten.update(self._groups(operands[:1]))
                found.used.update(self._groups(operands))
        return self._accesses[statement]

    def _groups(self, operands: Iterable[Operand]) -> list[Group]:
        values = (each for each in variables_in(*operands) if types.is_mutable(each.type))
        return [self.aliases.group(each) for each in values]

    def _is_local(self, group: Group, *loops: Loop) -> bool:
        """Tell whether some memory lasts for only one pass of these loops."""
        if group in self._held or group.external or not self.aliases.is_private(group):
            return False
        births, bodies = self.aliases.def_use.births, {loop.body for loop in loops}
        return all(x in births and not bodies.isdisjoint(births[x].blocks) for x in group.members)

    # Repeating.

    def _repeat(self, forward: Loop, backward: Loop) -> bool:
        if any(getattr(each, "recomputed", False) for each in walk(forward.body)):
            return False
        loops = forward, backward
        statements = (each for each in walk(backward.body) if not _only_measures(each))
        read = [x for each in statements for x in variables_in(*operands_of(each), *exits_of(each))]
        again, _, _ = self._slice(loops, [*read, *variables_in(*backward.body.yields)])
        if not any(map(_would_save_much, walk(again))):
            return False
        again, renamed, originals = self._slice(loops, used_in(backward.body))
        kept = [originals[each] for each in walk(again)]
        if not all(self._is_repeatable(each, loops) for each in kept):
            return False
        carried = set(forward.carried) & {*used_in(again), *used_in(backward.body)}
        if any(types.is_mutable(x.type) or types.is_differentiable(x.type) for x in carried):
            return False
        replace_in(backward.body, dict(renamed))
        self._adopt(backward, {original: copy for copy, original in originals.items()})
        mark_as_backward(again)
        backward.body.statements[:0] = again.statements
        return True

    def _slice(
        self, loops: tuple[Loop, Loop], wanted: list[Var]
    ) -> tuple[Block, dict[Var, Var], dict[Statement, Statement]]:
        """Copy the part of a pass that gives some values, and writes to its own memory.

        Also returns the copy of each value, and the original of each statement.
        """
        forward, renamed = loops[0], dict[Var, Var]()
        again = copy_block(Block(forward.body.statements), renamed)
        originals = dict(zip(walk(again), walk(forward.body), strict=True))
        writes = [
            copy
            for copy, original in originals.items()
            if _writes(copy)
            if any(self._is_local(x, *loops) for x in self._groups(operands_of(original)[:1]))
        ]
        keep_only(Function("", [], again), [*filter(None, map(renamed.get, wanted)), *writes])
        return again, renamed, originals

    def _is_repeatable(self, statement: Statement, loops: tuple[Loop, Loop]) -> bool:
        """Tell whether a statement would do the same again, unseen, and at no great cost."""
        if isinstance(statement, Call):
            rule = operations.rule_of(statement)
            is_known = packages.package_of(statement.function) in _CHEAP_PACKAGES
            is_costly = isinstance(rule, Adjoint) and not has_trait(rule.function, Trait.REDUCES)
            if statement.effect is not Effect.PURE or not is_known:
                return False
            if is_costly and any(types.is_array(each.type) for each in statement.args):
                return False
        elif not isinstance(statement, Store | If | Loop):
            return False
        start = self.aliases.def_use.births[loops[0].index]
        for value in [*_inputs(statement), *results_of(statement)]:
            if not types.is_mutable(value.type):
                continue
            if not isinstance(value.type, types.Num):
                return False
            if self._is_local(self.aliases.group(value), *loops):
                continue
            is_read = _reads_elements(statement) and value not in results_of(statement)
            is_new = value in results_of(statement) and not _passes_memory_on(statement)
            if is_new and statement.span.derived:  # A shadow, which other code adds to.
                return False
            if (is_read or is_new) and self.aliases.is_overwritten(value, start):
                return False
        return True

    def _adopt(self, backward: Loop, copies: dict[Statement, Statement]) -> None:
        """Have the regions in a backward loop be those of the copy of its pass."""
        sweep = self.sweep
        for region in walk(backward.body):
            if original := sweep.reversed_from.get(region):
                sweep.reversed_from[region] = copy = copies.get(original, original)
                sweep.mirrors.update(zip(blocks_of(copy), blocks_of(region), strict=True))
        for original, copy in copies.items():
            sweep.repeated[copy] = sweep.repeated.get(original, original)


def _inputs(statement: Statement) -> Iterator[Var]:
    return variables_in(*operands_of(statement))


def _writes(statement: Statement) -> bool:
    is_mutation = isinstance(statement, Call) and statement.effect >= Effect.MUTATES
    return is_mutation or isinstance(statement, Store)


def _passes_memory_on(statement: Statement) -> bool:
    return not isinstance(statement, Call) or operations.replayed_base(statement) is not None


def _reads_elements(statement: Statement) -> bool:
    is_view = isinstance(statement, Call) and _passes_memory_on(statement)
    return not (is_view or _only_measures(statement))


def _only_measures(statement: Statement) -> bool:
    if not isinstance(statement, Call) or len(statement.args) != 1:
        return False
    return has_trait(statement.function, Trait.QUERY | Trait.LIKE)


def _would_save_much(statement: Statement) -> bool:
    if isinstance(statement, Call):
        return types.is_array(statement.results[0].type) and not operations.may_be_view(statement)
    return isinstance(statement, Loop)


def _can_come_earlier(statement: Statement) -> bool:
    """Tell whether a statement has no effect, cannot fail, and reads no array's elements."""
    if not isinstance(statement, Call) or statement.effect is not Effect.PURE:
        return False
    arrays = [each for each in _inputs(statement) if types.is_mutable(each.type)]
    if may_raise(statement) or not all(isinstance(each.type, types.Num) for each in arrays):
        return False
    is_library = packages.is_stable(statement.function)
    return is_library and not (arrays and _reads_elements(statement))


def _merge_branches(forward: If, backward: If) -> None:
    for ahead, back in zip(blocks_of(forward), blocks_of(backward), strict=True):
        replace_in(back, dict(zip(forward.results, ahead.yields, strict=True)))
        ahead.statements += back.statements
        ahead.yields += back.yields
    forward.results += backward.results


def _merge_loops(forward: Loop, backward: Loop) -> list[Statement]:
    """Return what adds the totals to those that the backward loop started from."""
    replace_in(backward.body, {backward.index: forward.index})
    forward.body.statements += backward.body.statements
    forward.body.yields += backward.body.yields
    forward.carried += backward.carried
    after: list[Statement] = []
    for result, initial in zip(backward.results, backward.initial, strict=True):
        if isinstance(initial, Var):
            part = Var(result.type, result.name, result.primal)
            after.append(Call([result], operator.add, [initial, part], {}, backward.span))
            result, initial = part, ZERO
        forward.results.append(result)
        forward.initial.append(initial)
    return after
