"""Finds the calls at which a derivative may go wrong, so that the code can look out for them.

Most programs have none. `if x > 0` is not one, since either branch gives a one-sided derivative,
and nor is `abs(x)` in a first derivative. `if k != 0`, `if norm(x) < 1e-12` and `eigh` are.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tapec.analysis import operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.dependences import Dependences, Node
from tapec.analysis.searches import Searches
from tapec.ir import types
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    If,
    Loop,
    Operand,
    Raise,
    Var,
    functions_of,
    inner_values,
    variables_in,
    walk,
)
from tapec.ir.program import RECORDING, Program
from tapec_runtime.registry import Adjoint, Elementwise, Nondifferentiable, Rule
from tapec_runtime.singular.events import (
    COMPARING,
    KINK_AT_ZERO,
    LOOSE_TOLERANCE,
    TIE_AT_ZERO,
    TOLERANCE,
    Kind,
    is_at_one,
    is_near_one,
    is_tied,
    is_within_tolerance,
)
from tapec_runtime.sizes import Making, is_size, makes_size
from tapec_runtime.traits import Trait


class Suspect(NamedTuple):
    call: Call
    rule: Rule
    kind: Kind
    #: For an ordering: the value that is tested, and its bound.
    sides: tuple[Operand, Operand] | None = None
    #: For a test of convergence: the loop that it ends, and whether it tests the pass before.
    loop: Loop | None = None
    lags: bool = False
    #: For a tie of an ordering: marks the tied elements, given the sides.
    test: Callable[[Any, Any], Any] = is_tied


def is_suspect(has_nan: bool) -> NoReturn:
    """Asks whether the inner derivative that has just ended met an event, or holds a NaN."""
    raise AssertionError("a marker never runs")


def singular_calls(program: Program) -> Iterator[tuple[Call, Rule]]:
    for function in functions_of(program.function):
        for call in walk(function.body):
            if isinstance(call, Call) and (rule := operations.rule_of(call)) and rule.singularity:
                # A recording's comparisons only check its path, whose ties were found harmless.
                is_recorded = call.span.location.file.startswith(RECORDING)
                if not (is_recorded and isinstance(rule, Nondifferentiable)):
                    yield call, rule


def may_have_suspects(program: Program, order: int, with_poles: bool) -> bool:
    """Tell cheaply whether `Suspects` could find any."""
    passed_over = () if order > 1 else (Kind.KINK,) if with_poles else (Kind.KINK, Kind.POLE)
    return any(
        rule.singularity
        and rule.singularity.kind not in passed_over
        and any(types.is_differentiable(each.type) for each in variables_in(*_deciding(call, rule)))
        for call, rule in singular_calls(program)
    )


def has_poles(program: Program) -> bool:
    return any(_may_be_pole(call, rule) for call, rule in singular_calls(program))


def may_give_nan(program: Program) -> bool:
    """Tell whether the chain rule could give a NaN where the function has a derivative."""
    calls = (each for f in functions_of(program.function) for each in walk(f.body))
    return any(isinstance(call, Call) and _may_give_nan(call) for call in calls)


def _may_give_nan(call: Call) -> bool:
    rule = operations.rule_of(call)
    if isinstance(rule, Adjoint):
        return "linalg" in str(getattr(rule.function, "__module__", ""))
    if not isinstance(rule, Elementwise) or _is_whole_power(call, rule):
        return False
    # SciPy's poles are not all declared.
    return _may_be_pole(call, rule) or rule.overflows or rule.widens or Trait.BOUNDED in rule.traits


def _is_whole_power(call: Call, rule: Rule) -> bool:
    exponent = getattr(call.args[-1], "value", None) if rule.function is np.power else None
    return isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0


def _may_be_pole(call: Call, rule: Rule) -> bool:
    if not rule.singularity or rule.singularity.kind is not Kind.POLE:
        return False
    return any(variables_in(*_deciding(call, rule))) and not _is_whole_power(call, rule)


def _deciding(call: Call, rule: Rule) -> list[Operand]:
    assert rule.singularity
    return call.args[rule.singularity.deciding]


class Suspects:
    """Finds the suspect calls of a program that is to be differentiated `order` times."""

    def __init__(self, program: Program, order: int, with_poles: bool) -> None:
        self._order, self._with_poles = order, with_poles
        self._calls = list(singular_calls(program))
        self.def_use = def_use = DefUse(program.function)
        aliases = Aliases(program, def_use)
        self._activity = Activity(program, aliases)
        self._dependences = Dependences(aliases)
        self._searches = Searches(def_use, self._activity, self._dependences)
        results = program.function.body.yields[: program.outputs] + inner_values(def_use.statements)
        self._relevant = self._dependences.behind([*results, *_tests_that_give_way(program)])

    def __iter__(self) -> Iterator[Suspect]:
        for call, rule in self._calls:
            assert rule.singularity
            kind = rule.singularity.kind
            if kind in COMPARING:
                is_relevant = not self._relevant.isdisjoint(call.results)
                if is_relevant and self._activity.is_varied(*_deciding(call, rule)):
                    yield from self._in_comparison(call, rule, kind)
            elif used := sum(map(self._activity.is_active, call.results)):
                if kind is Kind.POLE:
                    is_suspect = self._is_varied_pole(call, rule)
                else:
                    is_suspect = self._order >= rule.singularity.order or used > 1
                if is_suspect:
                    yield Suspect(call, rule, kind)

    def _is_varied_pole(self, call: Call, rule: Rule) -> bool:
        deciding = _deciding(call, rule)
        is_wanted = self._with_poles or self._order > 1
        return is_wanted and _may_be_pole(call, rule) and self._activity.is_varied(*deciding)

    def _in_comparison(self, call: Call, rule: Rule, kind: Kind) -> Iterator[Suspect]:
        loop = self._loops_ended.get(call)
        if kind is not Kind.ORDERING:
            if loop and "close" in rule.function.__name__:
                yield Suspect(call, rule, Kind.CONVERGED, loop=loop, lags=True)
            elif not (rule.singularity is TIE_AT_ZERO and call.args[0].type == types.ANY):
                yield Suspect(call, rule, kind)
            return
        value, bound = sides = self._sides(call, rule)
        selects = isinstance(rule, Elementwise) and rule.discards  # As `max` does.
        if not selects and self._searches.is_steered_by(call):
            yield Suspect(call, rule, Kind.SEARCH, sides)
        if not all(isinstance(each.type, types.Num) for each in sides):
            return
        size = abs(bound.value) if isinstance(bound, Const) else None
        is_thin = isinstance(value, Var) and is_size(value, self._making_of)
        if loop and (is_thin if size is None else 0 < size <= LOOSE_TOLERANCE):
            is_fresh = call in self._dependences.exit_tests(loop, across_passes=False)
            lags = not is_fresh or self._is_from_earlier_pass(value, loop)
            yield Suspect(call, rule, Kind.CONVERGED, None, loop, lags)
            if self._has_given_start(loop):
                yield Suspect(call, rule, Kind.CONVERGED, sides, loop, lags)
            yield Suspect(call, rule, Kind.TIE, sides, loop, lags)
            return
        if not selects and self._may_be_near_one(bound) and self._has_edges:
            yield Suspect(call, rule, Kind.TIE, sides, test=is_at_one)
        is_small = size is None or size <= TOLERANCE
        is_special = self._order > 1 or self._has_two_cases(call, sides, is_small)
        if is_special or (not loop and self._clips_last_pass(call)):
            yield Suspect(call, rule, Kind.TIE, sides)
        elif is_small and is_thin and not self._is_rival(bound):
            # Away from zero, a size has two sides like any other value.
            yield Suspect(call, rule, Kind.TIE, sides, test=is_within_tolerance)

    def _sides(self, call: Call, rule: Rule) -> tuple[Operand, Operand]:
        assert rule.singularity
        found = rule.singularity.where(None, *call.args)
        left, right = (Const(each) if isinstance(each, float) else each for each in found)
        return (left, right) if self._activity.is_varied(left) else (right, left)

    def _making_of(self, value: Node) -> Iterator[Making]:
        call = self.def_use.definitions.get(value) if isinstance(value, Var) else None
        if isinstance(call, Call) and call.args:
            has_twins = len(call.args) > 1 and call.args[-1] is call.args[-2]
            ends = _literal(call.args[0]), _literal(call.args[-1])
            yield Making(
                operations.rule_of(call), self._dependences.sources[value], has_twins, ends
            )
        else:
            yield Making(None, self._dependences.sources[value])

    def _is_rival(self, bound: Operand) -> bool:
        """Tell whether a bound is no tolerance but a second size, as in `abs(a) < abs(b)`."""
        makings = self._making_of(bound) if isinstance(bound, Var) else ()
        return self._activity.is_varied(bound) and any(map(makes_size, makings))

    def _has_given_start(self, loop: Loop) -> bool:
        """Tell whether an iteration may start from a guess that has no derivative."""
        activity, pairs = self._activity, zip(loop.carried, loop.initial, strict=True)
        guesses = [x for each, x in pairs if activity.is_active(each) and x is not UNDEFINED]
        is_outermost = not self.def_use.loops(self.def_use.points[loop])
        return is_outermost or not all(map(activity.is_varied, guesses))

    def _may_be_near_one(self, bound: Operand) -> bool:
        if isinstance(bound, Const):
            return bool(np.all(is_near_one(bound.value)))
        maker = self.def_use.definitions.get(bound)
        is_offset = isinstance(maker, Call) and maker.function in (operator.sub, operator.add)
        return is_offset and _literal(maker.args[0]) in (1, -1)  # type: ignore[union-attr]

    @functools.cached_property
    def _has_edges(self) -> bool:
        return any(rule.singularity and rule.singularity.has_value for _, rule in self._calls)

    def _has_two_cases(self, call: Call, sides: tuple[Operand, Operand], is_small: bool) -> bool:
        """Tell whether a value's side of a bound, which is tested here, matters elsewhere too."""
        rule, (value, bound) = operations.rule_of(call), sides
        if isinstance(rule, Elementwise) and rule.function in (np.maximum, np.minimum):
            return False  # Like `abs`, these take the mean of both sides.
        uses = self.def_use.uses[value] if isinstance(value, Var) else []
        others = [user for _, user in uses if isinstance(user, Call) and user is not call]
        if not is_small:
            others = [x for x in others if _literal(bound) in map(_literal, x.args)]
        singularities = [getattr(operations.rule_of(each), "singularity", None) for each in others]
        faces = {self._faces_down(each, value) for each in (call, *others)}
        is_ordering = self._faces_down(call, value) is not None
        return KINK_AT_ZERO in singularities or (is_ordering and {True, False} <= faces)

    def _clips_last_pass(self, call: Call) -> bool:
        """Tell whether a test may shorten a step, as `min(h, end - t)` does under `while t < end`.

        At a tie the step is whole and also the last, which it is on neither side.
        """
        loops = self.def_use.loops(self.def_use.points[call])
        tests = [test for test, loop in self._loops_ended.items() if loop in loops]
        varied = [x for test in tests for x in test.args if self._activity.is_varied(x)]
        return bool(varied) and not self._dependences.behind(varied).isdisjoint(call.results)

    def _faces_down(self, call: Call, value: Operand) -> bool | None:
        function = getattr(operations.rule_of(call), "function", None)
        if function not in (np.less, np.less_equal, np.greater, np.greater_equal):
            return None
        return (function in (np.less, np.less_equal)) == (call.args[0] is value)

    @functools.cached_property
    def _loops_ended(self) -> dict[Call, Loop]:
        """For each test that may end the loop that it is in, that loop, if it counts up by one."""
        def_use = self.def_use
        loops = (each for each in def_use.statements if isinstance(each, Loop))
        return {
            test: loop
            for loop in loops
            if not loop.bounds or _is_one(loop.bounds[2])
            for test in self._dependences.exit_tests(loop)
            if def_use.loops(def_use.points[test])[-1:] == [loop]
        }

    def _is_from_earlier_pass(self, value: Operand, loop: Loop) -> bool:
        """Tell whether a tested value is carried, so that the first pass only sees a dummy."""
        maker = self.def_use.definitions.get(value)
        operands = maker.args if isinstance(maker, Call) and len(maker.args) == 1 else []
        return not set(loop.carried).isdisjoint(variables_in(value, *operands))


def _tests_that_give_way(program: Program) -> Iterator[Operand]:
    """Yield the conditions of the branches that raise only to have other code go on."""
    for function in functions_of(program.function) if program.recoverable else ():
        for branch in (each for each in walk(function.body) if isinstance(each, If)):
            raised = (x.exception.type for x in walk(Block([branch])) if isinstance(x, Raise))
            if any(
                issubclass(getattr(x, "kind", None) or object, program.recoverable) for x in raised
            ):
                yield branch.condition


def _literal(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Const) and np.isscalar(operand.value) else None


def _is_one(step: Operand) -> bool:
    return isinstance(step, Const) and step.value == 1
