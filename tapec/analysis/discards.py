"""Finds the calls whose cotangent may be a zero that has to absorb an inf or a NaN.

That is so where a value may be discarded, and wherever the result of an overflow may flow.
Elsewhere `0 * inf` is a true singularity, and stays NaN.
"""

from __future__ import annotations

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases, handovers
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, If, Loop, Store, Var, variables_in
from tapec.ir.program import Program
from tapec_runtime.registry import Elementwise


def absorbing_calls(program: Program, aliases: Aliases, may_drop_result: bool = False) -> set[Call]:
    """With `may_drop_result`, even a scalar result may get a cotangent of zero."""
    kept_calls: set[Call] = set()
    body = program.function.body
    is_scalar = not may_drop_result and program.outputs == 1 and body.yields[0].type.ndim == 0
    _Kept(aliases, kept_calls).through(body, set(variables_in(*body.yields[:is_scalar])))
    overflowed = overflowing(aliases)
    calls = (each for each in aliases.def_use.statements if isinstance(each, Call))
    return {call for call in calls if call not in kept_calls or call.results[0] in overflowed}


class _Kept:
    """Walks backwards with the values of which, on every path, every element reaches the result."""

    def __init__(self, aliases: Aliases, calls: set[Call]) -> None:
        self.aliases, self.calls = aliases, calls
        self.dropped: set[Var] = set()

    def through(self, block: Block, kept: set[Var]) -> set[Var]:
        for statement in reversed(block.statements):
            if isinstance(statement, Call):
                self._call(statement, kept)
            elif isinstance(statement, If):
                arms = [
                    self._arm(arm, statement.results, kept)
                    for arm in (statement.then, statement.orelse)
                ]
                kept |= arms[0] & arms[1]
            elif isinstance(statement, Loop):
                self._loop(statement, kept)
        return kept

    def _call(self, call: Call, kept: set[Var]) -> None:
        rule = operations.rule_of(call)
        if kept.issuperset(call.results) and not any(map(self.aliases.is_shadowed, call.results)):
            self.calls.add(call)
            if rule and operations.has_derivative(rule) and not rule.discards:
                kept.update(variables_in(*call.args))
        else:
            self.calls.discard(call)

    def _arm(self, block: Block, results: list[Var], kept: set[Var]) -> set[Var]:
        pairs = zip(block.yields, results, strict=True)
        return self.through(
            block, set(variables_in(*(value for value, result in pairs if result in kept)))
        )

    def _loop(self, loop: Loop, kept: set[Var]) -> None:
        pairs = list(zip(loop.carried, loop.results, strict=True))
        self.dropped.update(carried for carried, result in pairs if result not in kept)
        while True:
            assumed = set(loop.carried) - self.dropped
            lost = assumed - self._arm(loop.body, loop.carried, assumed)
            if not lost:
                break
            self.dropped |= lost
        kept.update(
            variables_in(
                *(v for v, c in zip(loop.initial, loop.carried, strict=True) if c in assumed)
            )
        )


def overflowing(aliases: Aliases) -> set[Var]:
    """Return the values to which the result of an overflow may flow."""
    found: set[Var] = set()
    for _ in range(2):  # The second round carries what the first found back to the loops' heads.
        for statement in aliases.def_use.statements:
            edges = handovers(statement, aliases.def_use)
            found.update(phi for source, phi in edges if source in found)
            if (
                isinstance(statement, Store)
                and statement.value in found
                and isinstance(statement.target, Var)
            ):
                found.update(aliases.group(statement.target).members)
            elif isinstance(statement, Call) and (
                _overflows(statement) or not found.isdisjoint(variables_in(*statement.args))
            ):
                found.update(statement.results)
    return found


def _overflows(call: Call) -> bool:
    rule = operations.rule_of(call)
    last = call.args[-1] if len(call.args) == 2 else None
    is_small_power = (
        isinstance(last, Const) and types.is_scalar(last.type) and last.value in (2, 3, 0.5)
    )
    return isinstance(rule, Elementwise) and rule.overflows and not is_small_power
