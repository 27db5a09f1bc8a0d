"""Finds the calls at which a derivative may go wrong, so that the code can look out for them.

Most programs have none. `if x > 0` is not one, since either branch gives a one-sided derivative,
and nor is `abs(x)` in a first derivative. `if k != 0`, `if norm(x) < 1e-12` and `eigh` are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapec.analysis import operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases, phi_edges
from tapec.analysis.graphs import reached
from tapec.analysis.layout import Layout
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    If,
    Invoke,
    Loop,
    Operand,
    Raise,
    Statement,
    Store,
    Var,
    functions_of,
    operands_of,
    results_of,
    variables_in,
    walk,
)
from tapec.ir.program import Program
from tapec_runtime.registry import Adjoint, Elementwise, Rule
from tapec_runtime.singular.events import COMPARING, LOOSE_TOLERANCE, TOLERANCE, Kind
from tapec_runtime.singular.sizes import Making, is_size


class Suspect(NamedTuple):
    call: Call
    rule: Rule
    kind: Kind
    #: For an ordering: the value that is tested, and its bound.
    sides: tuple[Operand, Operand] | None = None
    #: For a test of convergence: the loop that it ends, and whether it tests the pass before.
    loop: Loop | None = None
    lags: bool = False


def singular_calls(program: Program) -> Iterator[tuple[Call, Rule]]:
    for function in functions_of(program.function):
        for call in walk(function.body):
            if isinstance(call, Call) and (rule := operations.rule_of(call)) and rule.singularity:
                yield call, rule


def may_have_suspects(program: Program, order: int, with_poles: bool) -> bool:
    """Tell cheaply whether `Suspects` could find any."""
    passed_over = () if order > 1 else (Kind.KINK,) if with_poles else (Kind.KINK, Kind.POLE)
    return any(
        rule.singularity
        and rule.singularity.kind not in passed_over
        and any(types.is_differentiable(each.type) for each in variables_in(*call.args))
        for call, rule in singular_calls(program)
    )


def has_poles(program: Program) -> bool:
    return any(_may_be_pole(call, rule) for call, rule in singular_calls(program))


def may_give_nan(program: Program) -> bool:
    """Tell whether the chain rule could give a NaN where the function has a derivative."""
    calls = (each for f in functions_of(program.function) for each in walk(f.body))
    rules = [(call, operations.rule_of(call)) for call in calls if isinstance(call, Call)]
    return any(
        isinstance(rule, Adjoint | Elementwise)
        and (_may_be_pole(call, rule) or _is_foreign(rule) or getattr(rule, "overflows", False))
        and not _is_whole_power(call, rule)
        for call, rule in rules
    )


def _is_foreign(rule: Rule) -> bool:
    """Tell whether a rule is for linear algebra or SciPy, whose poles are not all declared."""
    module = str(getattr(rule.function, "__module__", ""))
    return "linalg" in module or (isinstance(rule, Elementwise) and rule.widens)


def _is_whole_power(call: Call, rule: Rule) -> bool:
    exponent = getattr(call.args[-1], "value", None) if rule.function is np.power else None
    return isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0


def _may_be_pole(call: Call, rule: Rule) -> bool:
    if not rule.singularity or rule.singularity.kind is not Kind.POLE:
        return False
    return any(variables_in(*_at_risk(call, rule))) and not _is_whole_power(call, rule)


def _at_risk(call: Call, rule: Rule) -> list[Operand]:
    """Return the operands whose values decide whether a call is at a pole."""
    if rule.function is np.divide:
        return call.args[1:]
    return call.args[:1] if rule.function is np.power else call.args


class Suspects:
    """Finds the suspect calls of a program that is to be differentiated `order` times."""

    def __init__(self, program: Program, order: int, with_poles: bool) -> None:
        self._order, self._with_poles = order, with_poles
        self._calls = list(singular_calls(program))
        self.layout = layout = Layout(program.function)
        self._aliases = Aliases(program, layout)
        self.activity = Activity(program, self._aliases)
        #: What each value is computed from, and what chose among those.
        self._sources: dict[Var | Statement, list[Var | Statement]] = defaultdict(list)
        self._choosers: dict[Var | Statement, list[Var | Statement]] = defaultdict(list)
        for statement in layout.statements:
            self._connect(statement)
        both = {k: self._sources[k] + self._choosers[k] for k in [*self._sources, *self._choosers]}
        outputs = program.function.body.yields[: program.outputs]
        self._relevant = reached(variables_in(*outputs), both)

    def _connect(self, statement: Statement) -> None:
        for source, target in phi_edges(statement):
            self._sources[target] += variables_in(source)
        if isinstance(statement, Call):
            for result in statement.results:
                self._sources[result] += variables_in(*operands_of(statement))
        elif isinstance(statement, If | Loop):
            # A branch that only decides whether to raise leaves no two results to compare.
            arms = (statement.then, statement.orelse) if isinstance(statement, If) else ()
            if not any(isinstance(last, Raise) for arm in arms for last in arm.statements[-1:]):
                stop = [statement.stop] if isinstance(statement, Loop) and statement.stop else []
                self._choosers[statement] += variables_in(*operands_of(statement)[:3], *stop)
            for result in statement.results:
                self._choosers[result].append(statement)
        for variable in (*results_of(statement), *variables_in(*operands_of(statement))):
            if self._aliases.is_written(variable) and variable not in self._sources.get(
                statement, ()
            ):
                self._connect_writes(variable)

    def _connect_writes(self, array: Var) -> None:
        group = self._aliases.group(array)
        first = group.members[0]
        if first not in self._sources[array] and first is not array:
            self._sources[array].append(first)
        for write in group.writes if group.writes and group.writes[0] not in self._sources else ():
            self._sources[first].append(write)
            self._sources[write] += variables_in(*operands_of(write)[1:])
            blocks = self.layout.points[write].blocks
            self._choosers[write] += filter(None, map(self.layout.owners.get, blocks))

    def __iter__(self) -> Iterator[Suspect]:
        for call, rule in self._calls:
            assert rule.singularity
            kind = rule.singularity.kind
            if kind in COMPARING:
                is_relevant = not self._relevant.isdisjoint(call.results)
                if is_relevant and self.activity.is_varied(*operands_of(call)):
                    yield from self._in_comparison(call, rule, kind)
            elif used := sum(map(self.activity.is_active, call.results)):
                if kind is Kind.POLE:
                    is_suspect = self._is_varied_pole(call, rule)
                else:
                    is_suspect = self._order >= rule.singularity.order or used > 1
                if is_suspect:
                    yield Suspect(call, rule, kind)

    def _is_varied_pole(self, call: Call, rule: Rule) -> bool:
        at_risk = _at_risk(call, rule)
        is_wanted = self._with_poles or self._order > 1
        return is_wanted and _may_be_pole(call, rule) and self.activity.is_varied(*at_risk)

    def _in_comparison(self, call: Call, rule: Rule, kind: Kind) -> Iterator[Suspect]:
        loop = self._loop_ended_by(call)
        if kind is not Kind.ORDERING:
            if loop and "close" in rule.function.__name__:
                yield Suspect(call, rule, Kind.CONVERGED, loop=loop, lags=True)
            else:
                yield Suspect(call, rule, kind)
            return
        value, bound = sides = self._sides(call, rule)
        if not all(isinstance(each.type, types.Num) for each in sides):
            return
        if self._steers_search(call):
            yield Suspect(call, rule, Kind.SEARCH, sides)
        size = abs(bound.value) if isinstance(bound, Const) else None
        is_thin = isinstance(value, Var) and is_size(value, self._making_of)
        if loop and (is_thin if size is None else 0 < size <= LOOSE_TOLERANCE):
            lags = self._is_from_earlier_pass(value, loop) or call not in self._own(loop)
            yield Suspect(call, rule, Kind.CONVERGED, sides, loop, lags)
            yield Suspect(call, rule, Kind.TIE, sides, loop)
        elif self._order > 1 or (
            (size is None or size <= TOLERANCE) and (is_thin or self._has_two_cases(call, value))
        ):
            yield Suspect(call, rule, Kind.TIE, sides)

    def _sides(self, call: Call, rule: Rule) -> tuple[Operand, Operand]:
        assert rule.singularity
        found = rule.singularity.where(None, *call.args)
        left, right = (Const(each) if isinstance(each, float) else each for each in found)
        return (left, right) if self.activity.is_varied(left) else (right, left)

    def _making_of(self, value: Var | Statement) -> Iterator[Making]:
        call = self.layout.definitions.get(value) if isinstance(value, Var) else None
        if isinstance(call, Call) and call.args:
            has_twins = len(call.args) > 1 and call.args[-1] is call.args[-2]
            exponent = getattr(call.args[-1], "value", None)
            is_even = isinstance(exponent, int | float) and exponent in (2, 4)
            yield Making(operations.rule_of(call), self._sources[value], has_twins, is_even)
        else:
            yield Making(None, self._sources[value])

    def _has_two_cases(self, call: Call, value: Operand) -> bool:
        """Tell whether a value's sign is tested here, and also matters in another way."""
        rule = operations.rule_of(call)
        if isinstance(rule, Elementwise) and rule.function in (np.maximum, np.minimum):
            return False  # Like `abs`, these take the mean of both sides.
        for other, others_rule in self._calls:
            assert others_rule.singularity
            if other is not call and value in other.args:
                kind = others_rule.singularity.kind
                faces = {self._faces_down(each, value) for each in (call, other)}
                if kind is Kind.KINK or (kind is Kind.ORDERING and faces == {True, False}):
                    return True
        return False

    def _faces_down(self, call: Call, value: Operand) -> bool | None:
        function = getattr(operations.rule_of(call), "function", None)
        if function not in (np.less, np.less_equal, np.greater, np.greater_equal):
            return None
        return (function in (np.less, np.less_equal)) == (call.args[0] is value)

    def _own(self, loop: Loop) -> set[Statement]:
        """Return the statements that the test which ends a loop reads in the same pass."""
        return set(self._exit_tests(loop, across_passes=False))

    def _exit_tests(self, loop: Loop, across_passes: bool = True) -> Iterator[Statement]:
        """Yield the calls whose truth values decide whether a loop stops."""
        pending: list[Var | Statement] = [*variables_in(loop.stop)] if loop.stop else []
        seen = {*pending, loop}
        for each in pending:
            if isinstance(each, Var):
                if not types.has_dtype(each.type, "b") or (each in loop.carried) > across_passes:
                    continue
                if isinstance(maker := self.layout.definitions.get(each), Call):
                    yield maker
            news = [x for x in (*self._sources[each], *self._choosers[each]) if x not in seen]
            seen.update(news)
            pending += news

    def _loop_ended_by(self, call: Call) -> Loop | None:
        loops = self.layout.loops(self.layout.points[call])[-1:]
        counts_up = (each for each in loops if not each.bounds or _is_one(each.bounds[2]))
        return next((each for each in counts_up if call in self._exit_tests(each)), None)

    def _is_from_earlier_pass(self, value: Operand, loop: Loop) -> bool:
        """Tell whether a tested value is carried, so that the first pass only sees a dummy."""
        maker = self.layout.definitions.get(value)
        operands = maker.args if isinstance(maker, Call) and len(maker.args) == 1 else []
        return not set(loop.carried).isdisjoint(variables_in(value, *operands))

    def _steers_search(self, call: Call) -> bool:
        """Tell whether a comparison reads a float that comparisons alone move, and that matters."""
        point = self.layout.points[call]
        if isinstance(rule := operations.rule_of(call), Elementwise) and rule.discards:
            return False
        for loop in self.layout.loops(point):
            read = self._feeding(list(variables_in(*call.args)), loop)
            states = (x for x in read if x in loop.carried or self._is_written_in(x, loop))
            if any(self._is_only_chosen(state, loop) for state in states):
                return True
        if not self.layout.is_in_callee(point):
            return False
        own = next(f for f in functions_of(self.layout.entry) if f.body is point.blocks[0])
        again = (x for x in walk(own.body) if isinstance(x, Invoke) and x.callee is own)
        moved = {
            p for x in again for p, arg in zip(own.parameters, x.args, strict=True) if p is not arg
        }
        read = reached(variables_in(*call.args), self._sources)
        return any(
            p in read and self.activity.is_useful(p) and not self.activity.is_varied(p)
            for p in moved
        )

    def _is_inside(self, node: Var | Statement, loop: Loop) -> bool:
        point = self.layout.births[node] if isinstance(node, Var) else self.layout.points[node]
        return (
            loop.body in point.blocks or point.blocks[0] is not self.layout.points[loop].blocks[0]
        )

    def _is_written_in(self, node: Var | Statement, loop: Loop) -> bool:
        if not isinstance(node, Var) or self._is_inside(node, loop):
            return False
        writes = self._aliases.group(node).writes if self._aliases.is_written(node) else []
        return any(self._is_inside(each, loop) for each in writes)

    def _feeding(self, starts: list[Var], loop: Loop) -> set[Var | Statement]:
        """Return the floats that flow to some values within a loop, as far as its outer values."""
        pending: list[Var | Statement] = [*starts]
        found = set(pending)
        for node in pending:
            if isinstance(node, Var) and self._is_written_in(node, loop):
                writes = self._aliases.group(node).writes
                sources: list[Var | Statement] = [x for x in writes if self._is_inside(x, loop)]
            elif node in loop.carried:
                sources = [*variables_in(loop.body.yields[loop.carried.index(node)])]  # type: ignore[arg-type]
            else:
                sources = self._sources[node] if self._is_inside(node, loop) else []
            for each in sources:
                is_float = not isinstance(each, Var) or types.is_differentiable(each.type)
                if is_float and each not in found:
                    found.add(each)
                    pending.append(each)
        return found

    def _is_only_chosen(self, state: Var | Statement, loop: Loop) -> bool:
        if not (isinstance(state, Var) and self.activity.is_useful(state)):
            return False
        feeding = self._feeding([state], loop)
        makers = [self.layout.definitions.get(x) if isinstance(x, Var) else x for x in feeding]
        is_chosen = any(
            isinstance(maker, If | Store) or getattr(maker, "function", None) in (np.where, np.sign)
            for maker in makers
            if maker and self._is_inside(maker, loop)
        )
        outer = (x for x in feeding if isinstance(x, Var) and not self._is_inside(x, loop))
        fixed = [x for x in outer if not self._is_written_in(x, loop)]
        return is_chosen and not self.activity.is_varied(*fixed)


def _is_one(step: Operand) -> bool:
    return isinstance(step, Const) and step.value == 1
