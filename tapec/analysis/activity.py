"""Activity analysis: finds the values that depend on a watched input and affect the result.

Only they get adjoint code. Activity belongs to a written group as a whole, not to a name. Whatever
an active value reaches that the compiler does not positively understand is an obstacle.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases, Group, handovers, phi_edges
from tapec.analysis.graphs import reached
from tapec.analysis.operations import Access
from tapec.analysis.text_escapes import Texts
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Effect,
    InnerEnd,
    Method,
    Operand,
    Outline,
    Pack,
    Statement,
    Store,
    Var,
    Watch,
    inner_values,
    variables_in,
)
from tapec.ir.program import Program
from tapec.system.lean import dataclass
from tapec_runtime import kernels, registry
from tapec_runtime.errors import USE_AUTO, CompileError, MissingRuleError
from tapec_runtime.registry import Elementwise, Nondifferentiable

Node = Var | Group
_OVERLOADED = "A differentiated value meets an object that may have its own operators."


@dataclass
class Obstacle:
    """A statement that cannot be differentiated as it was traced."""

    statement: Statement
    error: Exception


class Activity:
    def __init__(self, program: Program, aliases: Aliases) -> None:
        self._program, self._aliases = program, aliases
        self._feeds: dict[Node, list[Node]] = defaultdict(list)
        self._fed_by: dict[Node, list[Node]] = defaultdict(list)
        for statement in aliases.def_use.statements:
            self._connect(statement)
        outputs = program.function.body.yields[: program.outputs]
        outputs += inner_values(aliases.def_use.statements)
        self._varied = reached(self._nodes(*program.watched, *program.holders), self._feeds)
        self._useful = reached(self._nodes(*outputs), self._fed_by)

    def _node(self, variable: Var) -> Node:
        return self._aliases.group(variable) if self._aliases.is_shadowed(variable) else variable

    def _nodes(self, *values: Operand) -> list[Node]:
        return [
            self._node(each) for each in variables_in(*values) if types.is_differentiable(each.type)
        ]

    def is_varied(self, *values: Operand) -> bool:
        """Tell whether any of the values depends on a watched input."""
        return not self._varied.isdisjoint(self._nodes(*values))

    def is_useful(self, *values: Operand) -> bool:
        """Tell whether a derivative could flow from any of the values to the result."""
        return not self._useful.isdisjoint(self._nodes(*values))

    def is_active(self, *values: Operand) -> bool:
        return any(node in self._varied and node in self._useful for node in self._nodes(*values))

    def _edge(self, sources: Iterable[Operand], *targets: Operand) -> None:
        for source in self._nodes(*sources):
            for target in self._nodes(*targets):
                self._feeds[source].append(target)
                self._fed_by[target].append(source)

    def _connect(self, statement: Statement) -> None:
        for source, target in handovers(statement, self._aliases.def_use):
            self._edge([source], target)
        if isinstance(statement, Store):
            self._edge([statement.value], statement.target)
        elif isinstance(statement, InnerEnd) and not isinstance(statement, Outline):
            self._edge(statement.args, *statement.results)
        elif isinstance(statement, Call) and statement.results[0] not in self._program.inputs:
            access = operations.access_of(statement)
            if access in (Access.APPEND, Access.INSERT):
                self._edge(statement.args[-1:], statement.args[0])
            elif statement.function is kernels.add_items:
                self._edge(statement.args[1:], statement.args[0])
            elif access or _is_array_read(statement) or statement.function is kernels.plain:
                self._edge(statement.args[:1], *statement.results)
            else:
                self._edge(_sources(statement), *statement.results)

    def obstacles(self, statements: Iterable[Statement] | None = None) -> list[Obstacle]:
        """Return, in program order, all that stands in the way of a right derivative."""
        found, ends = [], list[type]()
        for statement in self._aliases.def_use.statements if statements is None else statements:
            if isinstance(statement, Watch):
                ends.append(statement.end)
            elif isinstance(statement, InnerEnd):
                ends.pop()
            # An outlined function is run for its value alone.
            elif ends[-1:] != [Outline] and (error := self._error_in(statement)):
                found.append(Obstacle(statement, error))
        return found

    def _error_in(self, statement: Statement) -> Exception | None:
        cause = None
        if any(
            isinstance(source, Pack) and self.is_active(source)
            for source, _ in phi_edges(statement)
        ):
            cause = "The compiler cannot follow a tuple whose structure depends on the path taken."
        elif any(
            operations.is_container(source.type) and target.type == types.ANY
            for source, target in phi_edges(statement)
            if self.is_active(target)
        ):
            cause = "The compiler cannot follow a value that is a list on only some paths."
        elif isinstance(statement, Store) and self._is_varied_key(statement):
            cause = "The compiler cannot follow a differentiated value that is the key of a dict."
        elif statement in self._parsed_texts:
            cause = "A differentiated value is turned into text, and parsed again."
        elif isinstance(statement, Store):
            cause = self._fault_in_write(statement.target, statement.value)
        elif isinstance(statement, Call) and statement.results[0] not in self._program.inputs:
            if statement.effect is Effect.MUTATES:
                cause = self._fault_in_write(statement.args[0], statement.args[-1])
            if not cause and not operations.access_of(statement):
                return self._error_in_call(statement)
        return CompileError(cause, USE_AUTO, statement.span.location) if cause else None

    @functools.cached_property
    def _parsed_texts(self) -> set[Statement]:
        texts = Texts(self._aliases.def_use, self.is_varied)
        return texts.parsed(self.is_useful)

    def _is_varied_key(self, store: Store) -> bool:
        return operations.is_dict(store.target.type) and self.is_varied(store.index)

    def _fault_in_write(self, target: Operand, value: Operand) -> str | None:
        if not isinstance(target, Var) or not self.is_varied(target):
            return None
        aliases, group = self._aliases, self._aliases.group(target)
        if group.foreign or isinstance(target.type, types.Object):
            return "A differentiated value is stored in memory that unknown code can read."
        inputs = [member for member in group.members if member in self._program.inputs]
        overlapping = {each for pair in self._program.overlaps for each in pair} & set(inputs)
        is_pooled = overlapping <= set(self._program.function.parameters) and all(
            types.same_dtype(each.type, target.type) for each in overlapping
        )
        if not is_pooled:
            return "The function writes to a differentiated array that overlaps another input."
        has_other_name = not all(self._program.inputs[member].is_argument for member in inputs)
        if inputs and (
            aliases.has_foreign_arrays or (has_other_name and aliases.runs_unknown_code)
        ):
            return "A differentiated value is stored in an outside array that other code may read."
        if isinstance(value, Pack) and self.is_varied(value):
            return "The compiler cannot follow the values in this container."
        return None

    def _error_in_call(self, call: Call) -> Exception | None:
        given = [*call.args, *call.kwargs.values()]
        rule = operations.rule_of(call)
        if call.origin.is_sink or not self.is_varied(*given):
            return None
        if isinstance(rule, Nondifferentiable):
            if not (_may_be_overloaded(call) and self.is_active(*call.results)):
                return None
            return CompileError(_OVERLOADED, USE_AUTO, call.span.location)
        if call.effect is Effect.PURE and not self.is_active(*call.results):
            return None
        if call.function is kernels.plain or call.function is kernels.still_like:
            return None
        if (
            call.function is operator.getitem
            and not _is_array_read(call)
            and self.is_varied(call.args[1])
        ):
            return _missing_rule(call)
        location = call.span.location
        if call.origin.reason:
            return call.origin.reason
        if rule is None and registry.lookup(call.function) and _may_be_overloaded(call):
            return CompileError(_OVERLOADED, USE_AUTO, location)
        if not operations.has_derivative(rule):
            return _missing_rule(call)
        assert rule
        name, arguments = registry.name_of(call.function), operations.arguments_of(call, rule)
        if arguments is None:
            return _missing_rule(call)
        if not self.is_active(*call.results):
            return None
        for parameter, value in arguments.items():
            if parameter in rule.operands or isinstance(rule, Elementwise):
                unknown = [
                    each for each in variables_in(value) if types.is_mutable_object(each.type)
                ]
                if unknown and not _is_receiver(call, unknown[0]):
                    kind = unknown[0].type
                    met = "an object of unknown class" if kind == types.ANY else f"a {kind}"
                    cause = f"A differentiated value meets {met} in {name}."
                    return CompileError(cause, USE_AUTO, location)
            elif (
                parameter not in rule.inert
                and self.is_varied(value)
                and call.function is not operator.getitem
            ):
                cause = f"The rule for {name} has no derivative with respect to `{parameter}`."
                return MissingRuleError(cause, registry.advice_for(call.function), location)
        if len(call.results) == 1 and isinstance(call.results[0].type, types.Object):
            return CompileError(
                f"The compiler cannot tell what {name} returns here.", USE_AUTO, location
            )
        return None


def _is_array_read(call: Call) -> bool:
    return call.function is operator.getitem and isinstance(call.args[0].type, types.Num)


def _may_be_overloaded(call: Call) -> bool:
    """Tell whether an operator that is constant on numbers, as `//` is, may be an object's own."""
    return operations.is_operator(call.function) and any(
        operations.may_overload(each.type) for each in variables_in(*call.args)
    )


def _is_receiver(call: Call, value: Var) -> bool:
    """Tell whether the function is a method of the value's own class, and so expects it."""
    kind: Any = getattr(value.type, "kind", None)
    return getattr(kind, getattr(call.function, "__name__", ""), None) is call.function


def _sources(call: Call) -> list[Operand]:
    """Return the arguments from which a derivative may flow to a call's results."""
    rule = operations.rule_of(call)
    is_sink = call.origin.is_sink and not operations.makes_exception(call)  # That keeps its `args`.
    if is_sink or (isinstance(rule, Nondifferentiable) and not _may_be_overloaded(call)):
        return []
    if rule is None or (arguments := operations.arguments_of(call, rule)) is None:
        return [*call.args, *call.kwargs.values()]
    if isinstance(rule, Elementwise):
        return [arguments[name] for name in rule.operands]
    return [value for name, value in arguments.items() if name not in rule.inert]


def _missing_rule(call: Call) -> Exception:
    function, location = call.function, call.span.location
    if isinstance(function, Method) or operations.is_one_of(
        function, (operator.call, getattr, setattr, operator.getitem, operator.setitem)
    ):
        what = f"the method `{function.name}`" if isinstance(function, Method) else "an object"
        cause = f"A differentiated value reaches {what}, which the compiler cannot see into."
        return CompileError(cause, USE_AUTO, location)
    cause = f"A differentiated value reaches {registry.name_of(function)}, which has no rule"
    if registry.lookup(function):
        keywords = ", ".join(f"{name}=" for name in call.kwargs)
        cause += f" for a call with {keywords or 'these arguments'}"
    return MissingRuleError(f"{cause}.", registry.advice_for(function), location)
