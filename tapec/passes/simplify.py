"""Simplification: constant folding, common subexpressions, trivial joins and dead code.

The user's own arithmetic is never rearranged. Only what a transform made is.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections import ChainMap
from collections.abc import Hashable, MutableMapping

import numpy as np

from tapec.analysis import operations
from tapec.ir import types
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Function,
    If,
    Loop,
    Operand,
    Pack,
    Statement,
    Store,
    SweepBoundary,
    Var,
    functions_of,
    replace_operands,
    substituted,
)
from tapec.ir.program import Program
from tapec.passes.dead_code import remove_dead_code
from tapec_runtime import kernels
from tapec_runtime.registry import Elementwise, has_trait
from tapec_runtime.traits import Trait

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.neg)


def simplify(program: Program, renamed: dict[Var, Operand] | None = None) -> None:
    """Simplify a program in place. `renamed` gives values to replace on the way."""
    simplify_function(program.function, renamed, keep={*program.watched})


def simplify_function(
    entry: Function, renamed: dict[Var, Operand] | None = None, keep: set[Var] | None = None
) -> None:
    for _ in range(4):
        folder = _Folder(renamed or {})
        for function in functions_of(entry):
            folder.block(function.body, ChainMap())
        remove_dead_code(entry, keep or set())
        if not folder.has_news_for_loops:
            return
        renamed = folder.renamed


def key_of(operand: Operand) -> Hashable:
    """Return what is equal for operands that are certainly equal."""
    if isinstance(operand, Pack):
        return (operand.kind, *map(key_of, operand.items))
    if isinstance(operand, Const) and operand is not UNDEFINED:
        is_plain = isinstance(operand.value, int | float | complex | str)
        kind: object = type(operand.value)
        return kind, repr(operand.value) if is_plain else id(operand.value)
    return operand


def _is_number(operand: Operand, number: float) -> bool:
    return (
        isinstance(operand, Const)
        and type(operand.value) in (int, float)
        and operand.value == number
    )


def _is_finite(operand: Operand) -> bool:
    return (
        isinstance(operand, Const)
        and type(operand.value) in (int, float)
        and abs(operand.value) < np.inf
    )


class _Folder:
    def __init__(self, renamed: dict[Var, Operand]) -> None:
        self.renamed = dict(renamed)
        self.made_by: dict[Operand, Call] = {}
        #: A loop's body was passed before one of its carried values was found to be invariant.
        self.has_news_for_loops = False

    def current(self, variable: Var) -> Operand:
        value: Operand = variable
        while value in self.renamed:
            value = self.renamed[value]  # type: ignore[index]
        return value

    def rename(self, old: Var, new: Operand) -> None:
        self.renamed[old] = new
        if isinstance(new, Var) and not new.name:
            new.name, new.primal = old.name, old.primal

    def block(self, block: Block, known: MutableMapping[Hashable, Var]) -> None:
        pending, block.statements = block.statements[::-1], []
        #: Arrays computed since the last write, which are as good as a second computation.
        arrays: dict[Hashable, Var] = {}
        #: The user's sums of arrays since then.
        sums: dict[Operand, Var] = {}
        while pending:
            statement = pending.pop()
            replace_operands(statement, self.current)
            if isinstance(statement, If) and isinstance(statement.condition, Const):
                arm = statement.then if statement.condition.value else statement.orelse
                self.renamed.update(zip(statement.results, arm.yields, strict=True))
                pending += arm.statements[::-1]
                continue
            if isinstance(statement, Call) and statement.effect is Effect.PURE:
                if factored := self._factored(statement, sums, arrays):
                    pending += factored[::-1]
                    continue
                if statement.args and (
                    self._fold(statement)
                    or self._absorbs_nothing(statement)
                    or self._share(statement, known, arrays)
                ):
                    continue
                self.made_by[statement.results[0]] = statement
            else:
                arrays.clear()
                if not isinstance(statement, SweepBoundary):
                    sums.clear()
                self._region(statement, known)
            block.statements.append(statement)
        block.yields = [substituted(value, self.current) for value in block.yields]

    def _region(self, statement: Statement, known: MutableMapping[Hashable, Var]) -> None:
        if isinstance(statement, If):
            for arm in (statement.then, statement.orelse):
                self.block(arm, known.new_child())  # type: ignore[attr-defined]
            self._join(statement)
        elif isinstance(statement, Loop):
            self.block(statement.body, known.new_child())  # type: ignore[attr-defined]
            statement.stop = statement.stop and substituted(statement.stop, self.current)
            for carried, first, last, result in zip(
                statement.carried,
                statement.initial,
                statement.body.yields,
                statement.results,
                strict=True,
            ):
                if (
                    last is carried or key_of(last) == key_of(first)
                ) and result not in self.renamed:
                    self.renamed[carried] = self.renamed[result] = first
                    self.has_news_for_loops = True
        elif isinstance(statement, Store) and statement.index.type == types.Object(type(...)):
            view = self.made_by.get(statement.target)
            if (
                view
                and view.function is operator.getitem
                and (found := operations.view_of(view))
                and found[1] == "always"
            ):
                statement.target, statement.index = view.args

    def _join(self, branch: If) -> None:
        seen: dict[Hashable, Var] = {}
        is_bool = types.has_dtype(branch.condition.type, "b")
        for result, a, b in zip(
            branch.results, branch.then.yields, branch.orelse.yields, strict=True
        ):
            key = (key_of(a), key_of(b))
            if key[0] == key[1] and not isinstance(a, Pack):
                self.rename(result, a)
            elif (
                is_bool
                and key == ((bool, "True"), (bool, "False"))
                and branch.condition.type == result.type
            ):
                self.renamed[result] = branch.condition
            elif key in seen:
                self.renamed[result] = seen[key]
            else:
                seen[key] = result

    def _fold(self, call: Call) -> bool:
        """Apply the identities of arithmetic to derived code. Tells whether the call is gone."""
        # On Python's integers they are exact, so the user's own index arithmetic is fair game.
        is_exact = (
            all(arg.type == types.INT for arg in call.args) and call.results[0].type == types.INT
        )
        if (
            not (call.span.derived or (is_exact and not call.results[0].name))
            or call.kwargs
            or not operations.is_one_of(
                call.function, (*_ARITHMETIC, operator.pow, operator.truediv, np.power)
            )
        ):
            return False
        function, args, result = call.function, call.args, call.results[0]
        if operations.is_one_of(function, _ARITHMETIC) and all(
            isinstance(arg, Const) for arg in args
        ):
            with contextlib.suppress(OverflowError):  # An int that is too large for a float.
                self.renamed[result] = Const(function(*(arg.value for arg in args)))  # type: ignore[union-attr]
            return result in self.renamed
        neutral = 0 if function in (operator.add, operator.sub) else 1
        sides = [(0, 1), (1, 0)] if function in (operator.add, operator.mul) else [(0, 1)]
        for kept, other in sides if len(args) == 2 else ():
            if _is_number(args[other], neutral) and types.same_dtype(args[kept].type, result.type):
                self.rename(result, args[kept])
                return True
            if (
                function is operator.mul
                and _is_number(args[other], -1)
                and types.has_dtype(args[kept].type, "fc")
            ):
                call.function, call.args = operator.neg, [args[kept]]
                return self._fold(call)
        negated = self.made_by.get(args[-1])
        if negated and negated.function is operator.neg and negated.span.derived:
            if function is operator.neg:
                self.rename(result, negated.args[0])
                return True
            if function in (operator.add, operator.sub):
                call.function = operator.sub if function is operator.add else operator.add
                call.args = [args[0], negated.args[0]]
        return False

    def _factored(
        self, call: Call, sums: dict[Operand, Var], arrays: dict[Hashable, Var]
    ) -> list[Call]:
        """Return `sum(c * a)` as a multiple of the user's `sum(a)`, as in a normalisation."""
        if call.function is not np.sum or len(call.args) != 1 or call.kwargs:
            return []
        (terms,), (result,) = call.args, call.results
        if not call.span.derived:
            sums[terms] = result
            return []
        maker = self.made_by.get(terms)
        negated = maker.args[0] if maker and maker.function is operator.neg else None
        product = self.made_by.get(negated or terms)
        if product and product.function is operator.mul and product.results[0] in arrays.values():
            for factor, array in itertools.permutations(product.args):
                total = sums.get(array)
                if total and total.type == result.type and types.is_scalar(factor.type):
                    multiple = Var(result.type) if negated else result
                    scaling = Call([multiple], operator.mul, [factor, total], {}, call.span)
                    negation = Call([result], operator.neg, [multiple], {}, call.span)
                    return [scaling, negation] if negated else [scaling]
        return []

    def _absorbs_nothing(self, call: Call) -> bool:
        """Drop an `absorb` whose cotangent is never zero, or is only scaled by a finite number."""
        if call.function is not kernels.absorb:
            return False
        product, g = call.args
        maker = self.made_by.get(product)
        factors = maker.args if maker and maker.function is operator.mul else []
        is_scaled = g in factors and any(_is_finite(each) for each in factors)
        if is_scaled or (_is_finite(g) and not _is_number(g, 0)):
            self.rename(call.results[0], product)
        return call.results[0] in self.renamed

    def _share(
        self, call: Call, known: MutableMapping[Hashable, Var], arrays: dict[Hashable, Var]
    ) -> bool:
        """Reuse an equal call's result. Tells whether the call is gone."""
        result = call.results[0]
        if (
            call.unpacks
            or call.kwargs
            or any(isinstance(each.type, types.Stack) for each in (result, *call.args))
        ):
            return False
        is_query = has_trait(call.function, Trait.QUERY) and isinstance(
            call.args[0].type, types.Num
        )
        if not types.is_mutable(result.type) and (
            is_query or not any(types.is_mutable(arg.type) for arg in call.args)
        ):
            table = known
        elif (types.is_scalar(result.type) and call.function is operator.getitem) or (
            call.span.derived and isinstance(operations.rule_of(call), Elementwise)
        ):
            table = arrays
        else:
            return False
        if operations.is_container(result.type):
            return False
        key = (id(call.function), call.span.errstate, *map(key_of, call.args))
        earlier = table.setdefault(key, result)
        if earlier is not result:
            self.rename(result, earlier)
        return earlier is not result
