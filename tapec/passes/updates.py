"""Rewrites each `a op= b` on an array as "compute, then store", or as no write at all.

If nothing else can see `a`'s memory, the update just makes a new value, and needs no shadow.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from typing import TypeGuard

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.def_use import DefUse, Use
from tapec.analysis.shapes import Shapes
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    If,
    Invoke,
    Loop,
    Operand,
    Pack,
    Statement,
    Store,
    Var,
    Watch,
)
from tapec.ir.program import Program
from tapec.passes import dead_code, simplify
from tapec_runtime import kernels
from tapec_runtime.registry import Composite


def lower_updates(program: Program) -> None:
    def_use = DefUse(program.function)
    updates = [each for each in def_use.statements if _is_update(each)]
    renamed: dict[Var, Operand] = {}
    if updates:
        shapes, private = Shapes(program), _private_values(program, def_use)
        for block in def_use.ends:
            statements, block.statements = block.statements, []
            for statement in statements:
                if not (_is_update(statement)):
                    block.statements.append(statement)
                elif statement.args[0] in private:
                    block.statements += _as_value(statement, shapes)
                else:
                    block.statements += _as_store(statement, renamed)
    for block in def_use.ends:
        _fuse_element_updates(block, def_use)
    simplify.simplify(program, renamed)


def _is_update(statement: Statement | Block) -> TypeGuard[Call]:
    return (
        isinstance(statement, Call)
        and operations.is_one_of(statement.function, operations.UPDATES)
        and isinstance(statement.args[0].type, types.Num)
    )


def _computed(update: Call) -> Call:
    function = operations.UPDATES[update.function]
    kind = inference.result_type(function, update.args, {})
    effect = Effect.PURE if isinstance(update.args[1].type, types.Num) else Effect.ORDERED
    result = Var(kind if isinstance(kind, types.Num) else types.Num())
    return Call(
        [result], function, list(update.args), {}, update.span, effect, origin=update.origin
    )


def _as_value(update: Call, shapes: Shapes) -> list[Statement]:
    (target, _), computed = update.args, _computed(update)
    value = computed.results[0]
    shapes.visit([computed])
    is_array = target.type.ndim not in (0, None)
    if (
        is_array
        and types.same_dtype(target.type, value.type)
        and shapes.of(value) == shapes.of(target)
    ):
        computed.results = update.results
        return [computed]
    return [computed, Call(update.results, kernels.assigned, [value, target], {}, update.span)]


def _as_store(update: Call, renamed: dict[Var, Operand]) -> list[Statement]:
    (target, operand), span, computed = update.args, update.span, _computed(update)
    value = computed.results[0]
    if not types.is_array(target.type):
        is_array = Call([Var(types.BOOL)], isinstance, [target, Const(np.ndarray)], {}, span)
        checked = Call([Var(target.type)], kernels.assigned, [value, target], {}, span)
        writes = Block([checked, Store(target, Const(...), checked.results[0], span)], [target])
        return [
            computed,
            is_array,
            If(update.results, is_array.results[0], writes, Block([], [value]), span),
        ]
    renamed[update.results[0]] = target
    ranks = [each.type.ndim for each in (target, value)]
    if (
        not types.same_dtype(target.type, value.type)
        or ranks[0] != ranks[1]
        or update.function is operator.imatmul
    ):
        checked = Call([Var(target.type)], kernels.assigned, [value, target], {}, span)
        return [computed, checked, Store(target, Const(...), checked.results[0], span)]
    return _accumulation(computed, target, Const(...), operand) or [
        computed,
        Store(target, Const(...), value, span),
    ]


def _accumulation(
    computed: Call, target: Operand, index: Operand, operand: Operand
) -> list[Statement]:
    """Return `target[index] += operand` for a sum or difference, and otherwise nothing."""
    if computed.function is operator.add and computed.effect is Effect.PURE:
        return [Store(target, index, operand, computed.span, accumulate=True)]
    if computed.function is operator.sub and types.has_dtype(operand.type, "fc"):
        negated = Call([Var(operand.type)], operator.neg, [operand], {}, computed.span)
        return [negated, Store(target, index, negated.results[0], computed.span, accumulate=True)]
    return []


def _fuse_element_updates(block: Block, def_use: DefUse) -> None:
    """Turn `a[i] = a[i] + b` into one accumulating store, whose adjoint leaves the shadow alone."""
    replaced: dict[Statement, list[Statement]] = {}
    recent: dict[Operand, Call] = {}  # What has been computed since the last write.
    for statement in block.statements:
        if isinstance(statement, Call) and statement.effect is Effect.PURE:
            recent[statement.results[0]] = statement
            continue
        if isinstance(statement, Store) and not statement.accumulate:
            replaced |= _fused(statement, recent, def_use)
        recent.clear()
    block.statements = [each for old in block.statements for each in replaced.get(old, [old])]


def _fused(
    store: Store, recent: dict[Operand, Call], def_use: DefUse
) -> dict[Statement, list[Statement]]:
    """Return what takes the place of a store, and of the sum and the read that led to it."""
    computed = recent.get(store.value)
    load = recent.get(computed.args[0]) if computed and len(computed.args) == 2 else None
    if (
        not (computed and load and _rereads(load, store))
        or len(def_use.uses[computed.results[0]]) > 1
    ):
        return {}
    accumulation = _accumulation(computed, store.target, store.index, computed.args[1])
    if not accumulation:
        return {}
    is_only_for_this = (
        len(def_use.uses[load.results[0]]) == 1 and load.span.location == store.span.location
    )
    # A bad index raises before the operand is computed, which may raise something else.
    later = itertools.dropwhile(lambda each: each is not load, recent.values())
    is_needed = not is_only_for_this or any(map(_may_fail_in_arithmetic, later))
    return {store: accumulation, computed: [], load: [load] * is_needed}


def _may_fail_in_arithmetic(call: Call) -> bool:
    """Tell whether a call on scalars may raise, as Python's division and `math.log` do."""
    return all(types.is_scalar(each.type) for each in call.args) and dead_code.may_raise(call)


def _rereads(load: Call, store: Store) -> bool:
    return (
        load.function is operator.getitem
        and types.is_scalar(load.results[0].type)
        and types.is_scalar(store.value.type)
        and types.is_array(store.target.type)
        and types.same_dtype(store.target.type, store.value.type)
        and load.args[0] is store.target
        and simplify.key_of(load.args[1]) == simplify.key_of(store.index)
    )


def _private_values(program: Program, def_use: DefUse) -> set[Var]:
    """Return the values that are each, while they live, the only name for their memory."""
    neighbours: dict[Var, list[Operand]] = defaultdict(list)
    for statement in def_use.statements:
        edges = list(phi_edges(statement))
        if _is_update(statement):
            edges.append((statement.args[0], statement.results[0]))
        for source, target in edges:
            neighbours[target].append(source)
            if isinstance(source, Var) and types.is_mutable(source.type):
                neighbours[source].append(target)
    pending = [
        variable
        for variable in neighbours
        if types.is_mutable(variable.type)
        and (
            variable in program.inputs
            or not _is_fresh(variable, def_use)
            or not _has_one_name(variable, def_use)
            or any(
                isinstance(each, Const | Pack) and types.is_mutable(each.type)
                for each in neighbours[variable]
            )
        )
    ]
    shared = set(pending)
    while pending:
        for other in neighbours[pending.pop()]:
            if isinstance(other, Var) and types.is_mutable(other.type) and other not in shared:
                shared.add(other)
                pending.append(other)
    return neighbours.keys() - shared


def _is_fresh(variable: Var, def_use: DefUse) -> bool:
    maker = def_use.definitions.get(variable)
    if not isinstance(maker, Call):
        return isinstance(maker, If | Loop) and isinstance(variable.type, types.Num)
    if _is_update(maker) or maker.origin.is_fresh:
        return True
    rule = operations.rule_of(maker)
    is_load = operations.access_of(maker) is not None
    known = (
        rule is not None
        and not isinstance(rule, Composite)
        and isinstance(variable.type, types.Num)
    )
    return known and not is_load and not operations.may_be_view(maker)


def _has_one_name(variable: Var, def_use: DefUse) -> bool:
    """Tell whether a value is handed on at most once on any path, and never read after that."""
    handed_on: list[Use] = []
    reads = _reads(variable, def_use, handed_on)
    if reads is None:
        return False
    for handing in handed_on:
        if def_use.loop_between(def_use.births[variable], handing.point):
            return False
        for other in (*reads, *handed_on):
            is_own_operand = other.user is handing.user and isinstance(other.user, Call)
            is_later = other is not handing and other.point.position >= handing.point.position
            if (
                is_later
                and not is_own_operand
                and not def_use.are_exclusive(handing.point, other.point)
            ):
                return False
    return True


def _reads(variable: Var, def_use: DefUse, handed_on: list[Use] | None) -> list[Use] | None:
    """Return the uses that read a value or its views, or None if one writes or keeps it."""
    reads = []
    for use in def_use.uses[variable]:
        user = use.user
        if user is def_use.entry.body:
            reads.append(use)
        elif isinstance(user, Block | Loop) or (_is_update(user) and user.args[0] is variable):
            if handed_on is None:
                return None
            handed_on.append(use)
        elif isinstance(user, Store):
            if user.target is variable or not isinstance(user.target.type, types.Num):
                return None
            reads.append(use)
        elif isinstance(user, Call) and (view := operations.view_of(user)) and view[0] is variable:
            further = _reads(user.results[0], def_use, None)
            if further is None:
                return None
            reads += [use, *further]
        elif isinstance(user, Invoke | Watch) or (isinstance(user, Call) and not _only_reads(user)):
            return None
        else:
            reads.append(use)
    return reads


def _only_reads(call: Call) -> bool:
    if operations.is_one_of(call.function, (setattr, operator.setitem)) or operations.access_of(
        call
    ):
        return False
    rule = operations.rule_of(call)
    has_rule = rule is not None and not isinstance(rule, Composite)
    is_number = call.effect <= Effect.ORDERED and not any(
        types.is_mutable(each.type) for each in call.results
    )
    return has_rule or is_number or call.origin.is_sink or call.origin.is_fresh
