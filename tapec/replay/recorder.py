"""Writes a line of Python for each step of the tape, and for each decision, as it is made.

It has to be then: a step keeps no copy of a constant that its derivative does not need.
"""

from __future__ import annotations

import math
import operator
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.replay.expressions import Name, Speller
from tapec.replay.loads import Loads
from tapec_runtime.errors import CompileError, Location, caller_location
from tapec_runtime.nests import list_leaves
from tapec_runtime.registry import Composite, Nondifferentiable, has_trait, lookup, name_of
from tapec_runtime.tape import decisions
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, Value, is_inexact, plain, recorders
from tapec_runtime.tape.labels import has_labels
from tapec_runtime.tape.memory import LoadStep, StoreStep
from tapec_runtime.tape.plans import Plan, plan_for
from tapec_runtime.tape.steps import PartStep, PickStep, RuleStep, SequenceStep, Step
from tapec_runtime.traits import Trait

#: A longer recording would take minutes to compile.
MOST_LINES = 10_000
_CONVERSIONS = (bool, round, math.floor, math.ceil, operator.contains)
# Python's own functions raise where NumPy's of the same rule give inf or NaN.
_OF_PYTHON = frozenset({"_operator", "math", "cmath", "builtins"})


class Line(NamedTuple):
    text: str
    location: Location | None
    is_check: bool = False


class Abandoned(BaseException):
    """Ends a call that cannot be written out. The user's `except Exception` must not stop it."""


class Recorder(list[Step]):
    """Takes the place of a trace's list of steps."""

    def __init__(self) -> None:
        self.speller, self.lines = Speller(), list[Line]()
        #: Why the lines are not the whole call.
        self.error: CompileError | None = None
        self._thread = threading.get_ident()
        self._loads = Loads(self.speller, self._assign, self._emit)
        #: The variable of each node, and the class and dtype of its value.
        self._variables: dict[Any, tuple[Name, Any]] = {}
        self._known: dict[str, Name] = {}
        #: The results of the steps that have several.
        self._parts: dict[Node, Sequence[Any]] = {}
        #: For each rule's latest call, the function and the active arguments that are no operands.
        self._latest: dict[Any, tuple[Any, dict[int, Any]]] = {}

    def define(self, node: Node, expression: str, data: Any) -> None:
        self._variables[node] = self._assign(expression), _form(data)

    def operand(self, data: Any, node: Node | None) -> Any:
        """Return the variable of a recorded value, and a constant as it is."""
        if node is None or (node not in self._variables and not recorders((node,))):
            return data
        name, form = self._variables[node]
        if form is None or form == _form(data):
            return name
        # `float(x)`, or a store and a read, keeps the node and changes the class.
        if isinstance(data, np.ndarray):
            return self._assign(self.speller.call(np.asarray, (name, data.dtype.type)))
        return self._assign(self.speller.call(type(data), (name,)))

    def _emit(self, text: str, is_check: bool = False) -> None:
        if len(self.lines) >= MOST_LINES:
            raise CompileError(f"The call makes more than {MOST_LINES:,} operations.")
        self.lines.append(Line(text, caller_location(), is_check))

    def _assign(self, expression: str) -> Name:
        if expression.isidentifier():
            return Name(expression)
        if expression not in self._known or expression.endswith(".copy()"):
            self._known[expression] = name = Name(f"v{len(self.lines)}")
            self._emit(f"{name} = {expression}")
        return self._known[expression]

    def _attempt(self, action: Any, *args: Any) -> None:
        if not self.error:
            try:
                return action(*args)  # type: ignore[no-any-return]
            except CompileError as error:
                self.error = error
        raise Abandoned

    # Steps.

    def append(self, step: Step) -> None:
        super().append(step)
        if threading.get_ident() == self._thread:
            self._attempt(self._write, step)
        else:
            self.error = self.error or CompileError("The function works on another thread.")

    def _write(self, step: Step) -> None:
        match step:
            case RuleStep():
                self._call(step, list(map(self.operand, step.values, step.parents)), step.ans)
            case SequenceStep():
                values = _copied_lists(step.values)
                for path, node in zip(step.paths, step.parents, strict=True):
                    holder, key = values, step.position
                    for position in path:
                        holder, key = holder[key], position
                    holder[key] = self.operand(holder[key], node)
                self._call(step, values, None)
            case PickStep():
                array = self._variables[step.parents[0]][0]
                self.define(step.node, array + self.speller.subscript(step.index), None)
            case PartStep():
                whole = self._variables[step.parents[0]][0]
                part = self._parts[step.parents[0]][step.position]  # type: ignore[index]
                self.define(step.node, f"{whole}[{step.position}]", part)
            case StoreStep():
                name = self.operand(step.sample, step.parents[0])
                self._loads.note_store(step.index, name, step.sample, step.is_complex)
            case LoadStep():
                unwritten = self._variables[step.parents[0]][0] if step.parents[0] else None
                spelled = self._loads.spelled(step.cells, step.data, unwritten)
                self.define(step.node, spelled, step.data)
            case _:
                raise CompileError("A call has a derivative of its own, or none, and no formula.")

    def _call(self, step: RuleStep | SequenceStep, values: list[Any], result: Any) -> None:
        function, inert = self._latest.pop(step.plan.rule, (step.plan.rule.function, {}))
        values = [inert.get(position, each) for position, each in enumerate(values)]
        self.define(step.node, self.speller.call(function, *step.plan.split(values)), result)
        name = self._variables[step.node][0]
        if isinstance(result, tuple | list):
            self._parts[step.node] = result
            for position, part in enumerate(result):
                if not is_inexact(part):
                    self._check(f"{name}[{position}]", part)
        elif result is not None and _warnings_raise() and np.isfinite(result).all():
            self._check(f"np.all(np.isfinite({name}))", True)

    # Decisions.

    def hear(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._attempt(self._hear, function, args, kwargs)

    def _hear(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if function is decisions.unseen:
            raise CompileError(
                f"{args[0]} depends on the arguments in a way that cannot be checked."
            )
        rule = lookup(function)
        if function is int:  # It is also how a store or a cast drops a fraction.
            if np.ndim(args[0]):
                self._decide(np.not_equal, (args[0], 0), {})
            self._decide(np.trunc if np.ndim(args[0]) else int, args, kwargs)
        elif any(function is each for each in _CONVERSIONS):
            self._decide(function, args, kwargs)
        elif rule is not None:
            self._hear_of_rule(function, plan_for(rule, len(args), tuple(kwargs)), args, kwargs)

    def _hear_of_rule(
        self, function: Any, plan: Plan, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        rule = plan.rule
        if type(rule) is Composite:
            if rule.needs_tape or rule.solves:
                raise CompileError(
                    f"{name_of(function)} has a derivative that only the tape can take."
                )
        elif type(rule) is Nondifferentiable:
            if not has_trait(function, Trait.QUERY | Trait.LIKE):
                self._decide(function, args, kwargs)
        else:
            # A step has no parent for such an argument as the sign in `np.copysign`.
            pairs = enumerate(zip(plan.roles, (*args, *kwargs.values()), strict=False))
            active = {
                at: (role, x) for at, (role, x) in pairs if any(map(is_active, list_leaves(x)))
            }
            inert = {
                at: self._spelling(x) for at, (role, x) in active.items() if not role.is_operand
            }
            is_pythons = getattr(function, "__module__", None) in _OF_PYTHON
            self._latest[rule] = function if is_pythons else rule.function, inert
            if inert and len(inert) == len(active):
                self._decide(function, args, kwargs)

    def _spelling(self, argument: Any) -> Any:
        """Return an argument with the variable of each recorded value in it."""
        if type(argument) in (list, tuple):
            return type(argument)(map(self._spelling, argument))
        if not isinstance(argument, Value | np.ndarray):
            return argument
        with decisions.listening(self.hear):  # Only then does a read keep its data.
            return self.operand(*read(argument))

    def _decide(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        arguments = [*args, *kwargs.values()]
        if any(map(has_labels, arguments)) or not any(map(is_active, list_leaves(arguments))):
            return  # What pandas decides is announced again, in NumPy's terms.
        if "out" in kwargs:
            raise CompileError(f"{name_of(function)} writes its result, which cannot be checked.")
        try:
            with warnings.catch_warnings(action="ignore"):
                result = function(*plain(list(args)), **plain(kwargs))
        except (TypeError, AttributeError):  # It does so whatever the values are.
            return
        except Exception as error:
            raise CompileError(f"{name_of(function)} raised {type(error).__name__}.") from None
        named = {name: self._spelling(each) for name, each in kwargs.items()}
        self._check(self.speller.call(function, self._spelling(list(args)), named), result)

    def _check(self, expression: str, expected: Any) -> None:
        if expression in self._known:
            return
        name = self._assign(expression)
        if isinstance(expected, tuple):
            for position, part in enumerate(expected):
                self._check(f"{name}[{position}]", part)
        elif isinstance(expected, bool | np.bool_):
            self._emit(f"same &= {'bool' if expected else 'not '}({name})", is_check=True)
        elif expected is not None:
            known = self.speller.value(expected)
            if np.size(expected) and (
                np.asarray(expected).dtype.kind not in "biufc" or np.isnan(expected).any()
            ):
                raise CompileError("A decision gives something other than numbers.")
            test = f"{name} == {known}"
            if np.ndim(expected):
                test = f"{name}.shape == {np.shape(expected)} and np.all({test})"
            self._emit(f"same &= bool({test})", is_check=True)


def _form(data: Any) -> Any:
    return None if data is None else (type(data), getattr(data, "dtype", None))


def _copied_lists(values: Any) -> Any:
    return [*map(_copied_lists, values)] if type(values) is list else values


def _warnings_raise() -> bool:
    """Tell whether an inf or a NaN would be an exception here, which the function may catch."""
    first = next(
        (x for x in warnings.filters if x[1] is None and issubclass(RuntimeWarning, x[2])), None
    )
    return bool(first and first[0] == "error") or "raise" in np.geterr().values()
