"""Dead code elimination: removes the statements, joins and saved values that nothing needs.

A statement of the user's that may raise stays, so that the derivative raises as the function does.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Pack,
    Pop,
    Push,
    Statement,
    Store,
    Var,
    operands_of,
    variables_in,
)
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_SAFE_ON_NUMBERS = (
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.pos, abs, min, max, bool),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
)


def may_raise(call: Call) -> bool:
    function, kinds = call.function, [arg.type for arg in call.args]
    if (
        call.span.derived
        or has_trait(function, Trait.NEVER_RAISES)
        or function is list
        or function is dict
    ):
        return False
    if any(mode == "raise" for _, mode in call.span.errstate) or call.kwargs:
        return True
    if function is len:
        return not (getattr(kinds[0], "ndim", None) or isinstance(kinds[0], types.Container))
    if function is operator.getitem and _only_slices(*call.args):
        return False
    if function is operator.getitem:
        return not isinstance(kinds[0], types.Tuple) or not isinstance(call.args[1], Const)
    if not all(isinstance(kind, types.Num) for kind in kinds):
        return function is not tuple
    if len(kinds) == 1 and has_trait(function, Trait.TAKES_ANY_ARRAY):
        return False
    if function is float or function is bool:
        return not types.is_scalar(kinds[0])
    if sum(kind.ndim != 0 for kind in kinds) > 1:  # type: ignore[union-attr]
        return True
    if types.INT in kinds and any(_is_narrow(kind) for kind in kinds):
        return True  # Python's int may not fit.
    if isinstance(function, np.ufunc):
        return function.signature is not None
    if function is operator.pow or operations.is_one_of(function, _DIVISIONS):
        is_numpys = any(kind.form in (types.Form.NUMPY, types.Form.ARRAY) for kind in kinds)  # type: ignore[union-attr]
        right = call.args[1]
        is_safe_constant = (
            isinstance(right, Const) and not types.has_dtype(right.type, "c") and right.value > 0
        )
        return not (is_numpys or is_safe_constant)
    return not operations.is_one_of(function, _SAFE_ON_NUMBERS)


def _is_narrow(kind: types.Type) -> bool:
    return types.has_dtype(kind, "iu") and getattr(kind, "dtype", None) != np.int64


def _only_slices(array: Operand, index: Operand) -> bool:
    """Tell whether an index is slices of whole numbers, for no more axes than an array has."""
    parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
    return len(parts) <= (getattr(array.type, "ndim", None) or 0) and all(
        isinstance(part, Pack)
        and part.kind is slice
        and all(end.type in (types.INT, types.NONE) for end in part.items[:2])
        and part.items[2].type == types.NONE
        for part in parts
    )


def remove_dead_code(entry: Function, keep: set[Var], keeps_errors: bool = True) -> None:
    def_use = DefUse(entry)
    live = _Liveness(def_use)
    live.need(*entry.body.yields, *keep)
    for statement in def_use.statements:
        is_idle = isinstance(statement, Call) and statement.effect is Effect.PURE
        if (keeps_errors or not is_idle) and _has_effect(statement, live):
            live.need(statement)
    _remove_the_rest(live)


def keep_only(function: Function, wanted: Iterable[Var | Statement]) -> None:
    """Remove all that some values and statements do not need, even if it has effects."""
    live = _Liveness(DefUse(function))
    live.need(*wanted)
    _remove_the_rest(live)


def _remove_the_rest(live: _Liveness) -> None:
    for block in live.def_use.ends:
        block.statements = [each for each in block.statements if each in live.found]
        for statement in block.statements:
            _drop_dead_parts(statement, live)
    for pop in live.pops.values():
        pop.results = [each for each in pop.results if each in live.found]


def _has_effect(statement: Statement, live: _Liveness) -> bool:
    match statement:
        case Call():
            return statement.effect is not Effect.PURE or may_raise(statement)
        case Push() | Pop():  # A stack that is passed to a callee is not followed.
            return statement.stack in live.passed_stacks
        case Loop():
            step = statement.bounds and statement.bounds[2]
            return not statement.span.derived and isinstance(step, Var)
        case Store(target=Var() as target) if statement.span.derived:
            return not _is_never_read(target, live.def_use)
    return not isinstance(statement, If)


def _makes_blank(call: Call) -> bool:
    return has_trait(call.function, Trait.ZEROS) or call.function is np.empty


def _is_never_read(array: Var, def_use: DefUse) -> bool:
    """Tell whether a derivative's own array is only stored to and measured."""
    maker = def_use.definitions.get(array)
    if not (isinstance(maker, Call) and maker.span.derived):
        return False
    if not (_makes_blank(maker) or maker.function is np.copy):
        return False
    return all(
        (isinstance(user, Store) and user.target is array and user.value is not array)
        or (
            isinstance(user, Call) and (has_trait(user.function, Trait.QUERY) or _makes_blank(user))
        )
        for _, user in def_use.uses[array]
    )


class _Liveness:
    def __init__(self, def_use: DefUse) -> None:
        self.def_use = def_use
        self.found: set[Var | Statement] = set()
        self.sources: dict[Var, list[Operand]] = defaultdict(list)
        self.pushes = {each.stack: each for each in def_use.statements if isinstance(each, Push)}
        self.pops = {each.stack: each for each in def_use.statements if isinstance(each, Pop)}
        self.passed_stacks = {
            stack
            for stack in (*self.pushes, *self.pops)
            if stack not in def_use.definitions
            or any(not isinstance(use.user, Call | Push | Pop) for use in def_use.uses[stack])  # type: ignore[index]
        }
        for statement in def_use.statements:
            for source, target in phi_edges(statement):
                self.sources[target].append(source)
        for stack, pop in self.pops.items():
            if stack not in self.passed_stacks:
                for value, result in zip(self.pushes[stack].values, pop.results, strict=True):
                    self.sources[result].append(value)

    def need(self, *items: Operand | Statement) -> None:
        pending = list(items)
        while pending:
            item = pending.pop()
            if not isinstance(item, Statement | Var):
                pending += variables_in(item)
            elif item not in self.found:
                self.found.add(item)
                pending += self._needs_of(item)

    def _needs_of(self, item: Var | Statement) -> list[Operand | Statement]:
        if isinstance(item, Var):
            users = [self.pushes.get(item), self.pops.get(item), self.def_use.definitions.get(item)]
            return [*self.sources.get(item, ()), *filter(None, users)]
        owner = self.def_use.owners.get(self.def_use.points[item].blocks[-1])
        needs: list[Operand | Statement] = [owner] if owner else []
        match item:
            case Loop():
                return [*needs, *(item.bounds or ()), *([item.stop] if item.stop else [])]
            case Push() if item.stack not in self.passed_stacks:
                return [*needs, item.stack]
            case Pop() if item.stack in self.passed_stacks:
                needs += item.results
            case Invoke():
                needs += item.callee.body.yields
        return [*needs, *operands_of(item)]


def _drop_dead_parts(statement: Statement, live: _Liveness) -> None:
    def only(values: list, kept: list[bool]) -> list:  # type: ignore[type-arg]
        return [value for value, is_kept in zip(values, kept, strict=True) if is_kept]

    match statement:
        case If():
            kept = [result in live.found for result in statement.results]
            statement.results = only(statement.results, kept)
            for arm in (statement.then, statement.orelse):
                arm.yields = only(arm.yields, kept)
        case Loop():
            kept = [carried in live.found for carried in statement.carried]
            statement.results, statement.carried = (
                only(statement.results, kept),
                only(statement.carried, kept),
            )
            statement.initial = only(statement.initial, kept)
            statement.body.yields = only(statement.body.yields, kept)
        case Push() if statement.stack not in live.passed_stacks:
            kept = [result in live.found for result in live.pops[statement.stack].results]
            statement.values = only(statement.values, kept)
