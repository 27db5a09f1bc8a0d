"""Chooses the arrays whose writes the backward sweep undoes, in place of saving what is read.

A loop that reads much of an array and writes little of it saves what each write overwrites. The
backward loop works on a copy of the final array, and puts those values back as it goes:

    for k in range(n):                      for k in reversed(range(n)):
        c = q[:k] @ q[k]                        q_then[k] = steps.pop()
        steps.append(q[k].copy())               ...
        q[k] -= c @ q[:k]                       dq[k] += dc @ q_then[:k]

The array itself is never put back, so the caller sees it as the function left it.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.aliases import Aliases, Group
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.nodes import Call, Loop, Operand, Statement, Store, Var, operands_of, variables_in
from tapec_runtime.registry import Adjoint, Elementwise, Linear

IsActive = Callable[[Operand], bool]


class Undoing:
    def __init__(self, aliases: Aliases, is_active: IsActive) -> None:
        self._aliases, self._def_use, self._is_active = aliases, aliases.def_use, is_active
        #: The arrays that are undone through each loop.
        self.arrays: dict[Loop, list[Var]] = {}
        for group in filter(aliases.has_only_stores, aliases.groups):
            for loop, array in self._candidates(group):
                if self._is_cheaper(loop, array, group):
                    self.arrays.setdefault(loop, []).append(array)

    def reread(self, value: Var, user: Statement) -> Call | None:
        """Return the read that gave an element, if its array is still the same at a later use."""
        def_use, read = self._def_use, self._def_use.definitions.get(value)
        if not isinstance(read, Call) or read.function is not operator.getitem:
            return None
        array, index = read.args
        if not (types.is_scalar(value.type) and types.is_array(array.type)):
            return None
        loops = def_use.loops(def_use.points[read])
        if not (loops and isinstance(array, Var) and inference.is_basic(index)):
            return None
        writes = self._aliases.group(array).writes
        is_quiet = not any(_is_inside(def_use, each, loops[-1]) for each in writes)
        return read if is_quiet and _is_inside(def_use, user, loops[-1]) else None

    def _candidates(self, group: Group) -> Iterator[tuple[Loop, Var]]:
        """Yield each outermost loop that writes the group through one array and its views."""
        def_use, found = self._def_use, dict[tuple[Loop, Var], None]()
        for store in group.writes:
            assert isinstance(store, Store) and isinstance(store.target, Var)
            array = root_of(def_use, store.target)
            assert isinstance(array, Var)
            loop = def_use.loop_between(def_use.births[array], def_use.points[store])
            if loop and types.is_array(array.type):
                found[loop, array] = None
        for loop, array in found:
            if all(
                root_of(def_use, store.target) is array
                and group not in map(self._aliases.group, variables_in(store.index))
                for store in self._stores(group, loop)
            ):
                yield loop, array

    def _stores(self, group: Group, loop: Loop) -> list[Store]:
        inside = (each for each in group.writes if _is_inside(self._def_use, each, loop))
        return [each for each in inside if isinstance(each, Store)]

    def _is_cheaper(self, loop: Loop, array: Var, group: Group) -> bool:
        """Compare the two ways by their degree: the rank of what is saved, plus its loops."""
        def_use = self._def_use

        def degree(kind: types.Type, statement: Statement) -> float:
            rank = np.inf if kind.ndim is None else kind.ndim
            return rank + len(def_use.loops(def_use.points[statement]))

        writes = Counter(
            degree(inference.item_type(each.target.type, each.index), each)
            for each in self._stores(group, loop)
        )
        reads = Counter(
            degree(value.type, call) for value, call in self._needed(loop, array, group)
        )
        top = max(reads | writes)
        return top < np.inf and reads[top] >= 2 * writes[top]

    def _needed(self, loop: Loop, array: Var, group: Group) -> Iterator[tuple[Var, Call]]:
        """Yield each part of an array that a rule in a loop may ask for, with the rule's call."""
        def_use = self._def_use
        for view in (each for each in group.members if root_of(def_use, each) is array):
            for call in self._users(view, loop):
                if _may_need(call, view, self._is_active):
                    yield view, call
                element = call.results[0]
                for user in self._users(element, loop):
                    if self.reread(element, user) and _may_need(user, element, self._is_active):
                        yield element, user

    def _users(self, value: Var, loop: Loop) -> list[Call]:
        calls = (user for _, user in self._def_use.uses[value] if isinstance(user, Call))
        return [each for each in calls if _is_inside(self._def_use, each, loop)]


def root_of(def_use: DefUse, view: Operand) -> Operand:
    """Return the array of which a value is a view that can be taken of another array too."""
    while isinstance(maker := def_use.definitions.get(view), Call) and (
        base := operations.replayed_base(maker)
    ):
        view = base
    return view


def _is_inside(def_use: DefUse, statement: Statement, loop: Loop) -> bool:
    return loop.body in def_use.points[statement].blocks


def _may_need(call: Call, value: Var, is_active: IsActive) -> bool:
    """Guess whether a call's pullback reads an operand's elements."""
    rule, operands = operations.rule_of(call), list(variables_in(*operands_of(call)))
    if not any(map(is_active, call.results)) or value not in operands:
        return False
    operands.remove(value)
    if isinstance(rule, Linear):
        return len(rule.transposes) > 1 and any(map(is_active, operands))
    if not isinstance(rule, Elementwise):
        return isinstance(rule, Adjoint)
    if rule.function is np.multiply:
        return any(map(is_active, operands))
    is_numerator = rule.function is np.divide and call.args[1] is not value
    return not is_numerator and rule.function not in (np.add, np.subtract, np.negative, np.exp)
