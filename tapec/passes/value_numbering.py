"""Value numbering for arrays: of two equal calls, the second takes the result of the first.

`simplify` does that for scalars. An array qualifies only if nothing writes it or its operands, and
no one can tell it from a copy. Inner derivatives of one function at one point have much in common.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Hashable

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Effect,
    Operand,
    Statement,
    Var,
    blocks_of,
    operands_of,
    replace_in,
    replace_operands,
    variables_in,
)
from tapec.ir.program import Program
from tapec.passes.simplify import key_of

_IDENTITY_TESTS = (operator.is_, operator.is_not, id, np.shares_memory, np.may_share_memory)


def share_repeated_arrays(program: Program) -> None:
    def_use, body = DefUse(program.function), program.function.body
    aliases = Aliases(program, def_use)
    if aliases.runs_unknown_code or any(map(_tests_identity, def_use.statements)):
        return
    returned = {aliases.group(each) for each in variables_in(*body.yields)}
    renamed: dict[Var, Operand] = {}

    def is_still(value: Var) -> bool:
        if not isinstance(value.type, types.Num):
            return not (types.is_mutable(value.type) or isinstance(value.type, types.Stack))
        return not (aliases.is_written(value) or aliases.group(value).foreign)

    def qualifies(call: Call) -> bool:
        result = call.results[0]
        group = aliases.group(result)
        is_seen = types.is_mutable(result.type) and (group in returned or group.exposed)
        return (
            call.effect is Effect.PURE
            and not (call.unpacks or is_seen or result in program.inputs)
            and operations.rule_of(call) is not None
            and all(map(is_still, variables_in(result, *operands_of(call))))
        )

    def visit(block: Block, known: ChainMap[Hashable, Var]) -> None:
        kept = []
        for statement in block.statements:
            replace_operands(statement, lambda value: renamed.get(value, value))
            for inner in blocks_of(statement):
                visit(inner, known.new_child())
            if isinstance(statement, Call) and qualifies(statement):
                (result,) = statement.results
                if (earlier := known.setdefault(_key(statement), result)) is not result:
                    renamed[result] = earlier
                    continue
            kept.append(statement)
        block.statements = kept

    visit(body, ChainMap())
    replace_in(body, renamed)


def _key(call: Call) -> Hashable:
    keywords = tuple((name, key_of(value)) for name, value in call.kwargs.items())
    kind = call.results[0].type
    return id(call.function), kind, call.span.errstate, keywords, *map(key_of, call.args)


def _tests_identity(statement: Statement) -> bool:
    return (
        isinstance(statement, Call)
        and operations.is_one_of(statement.function, _IDENTITY_TESTS)
        and all(types.is_mutable(each.type) for each in statement.args)
    )
