"""Finds the inputs that *steer*: those whose values, and not just shapes, may change a graph.

Most values of the function are computed only so that their shapes are known. So the analysis asks
of each value whether its contents are needed or only its shape, going backwards from the nodes.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapec.analysis import effects, operations
from tapec.analysis.aliases import Aliases, handovers
from tapec.analysis.def_use import DefUse
from tapec.analysis.graphs import reached
from tapec.analysis.operations import Access
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Const,
    Effect,
    If,
    Invoke,
    Loop,
    Operand,
    Pack,
    Pop,
    Statement,
    Store,
    Var,
    functions_of,
    operands_of,
    variables_in,
)
from tapec.ir.program import Program
from tapec_runtime import dependence_graph
from tapec_runtime.registry import Elementwise, Linear, Nondifferentiable, has_trait
from tapec_runtime.traits import Trait

_RECORDING = (dependence_graph.new_nodes, dependence_graph.connect, dependence_graph.examined)
#: These have no linear rule, but the shapes of their operands decide that of their result.
_SHAPED_BY_SHAPES = (np.linalg.solve, np.linalg.inv, np.linalg.cholesky, np.linalg.det)
#: Something steers that is no input, such as unknown code or a random draw.
_UNKNOWN = "unknown"


class _Need(NamedTuple):
    of: Hashable
    only_shape: bool


class Needed(NamedTuple):
    """The inputs whose shapes may change a graph, and those whose values may."""

    shapes: list[Var]
    values: list[Var]


def steering_inputs(program: Program) -> Needed | None:
    """Analyse code that records a graph. Returns None if more than its inputs may steer it."""
    analysis = _Needs(program)
    roots = [x for x in analysis.def_use.statements if isinstance(x, Call) and _is_recording(x)]
    starts = [*roots, *analysis.contents(*program.function.body.yields)]
    found = reached(starts, analysis.needs)
    if _UNKNOWN in found or analysis.aliases.runs_unknown_code:
        return None
    inputs = program.inputs
    return Needed(*([x for x in inputs if _Need(x, kind) in found] for kind in (True, False)))


def _is_recording(call: Call) -> bool:
    return operations.is_one_of(call.function, _RECORDING)


def _is_fixed(value: Any) -> bool:
    """Tell a constant from an object that is the same at each call, but may hold other data."""
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return callable(value) or not types.is_mutable(types.type_of(value))


class _Needs:
    """Each statement, and the contents and the shape of each value, with what they follow from."""

    def __init__(self, program: Program) -> None:
        self.def_use = def_use = DefUse(program.function)
        self.aliases = Aliases(program, def_use)
        self.needs: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._callees = {each.body: each for each in functions_of(program.function)}
        for statement in def_use.statements:
            block = def_use.points[statement].blocks[-1]
            self.needs[statement].append(def_use.owners.get(block) or self._callees[block])
            for source, target in handovers(statement, def_use):
                self._flow(source, target, statement)
            if not (isinstance(statement, Call) and statement.results[0] in program.inputs):
                self._visit(statement)
        for group in self.aliases.groups:
            for member in group.members if group.writes else ():
                self._alias(group, member)

    def contents(self, *values: Operand) -> Iterator[Hashable]:
        for value in values:
            if isinstance(value, Pack):
                yield from self.contents(*value.items)
            elif isinstance(value, Var):
                yield from (_Need(value, False), _Need(value, True))
            elif not _is_fixed(value.value):
                yield _UNKNOWN

    def _shapes(self, *values: Operand) -> Iterator[Hashable]:
        return (_Need(x, True) for x in variables_in(*values) if not types.is_scalar(x.type))

    def _flow(self, source: Operand, target: Hashable, statement: Statement) -> None:
        self.needs[_Need(target, False)] += [statement, *self.contents(source)]
        self.needs[_Need(target, True)] += [statement, *self._shapes(source)]

    def _alias(self, group: Hashable, member: Var) -> None:
        """A write through one name shows under the others. Only a container's changes a shape."""
        self.needs[_Need(member, False)].append(_Need(group, False))
        if operations.is_container(member.type):
            self.needs[_Need(member, True)].append(_Need(group, True))

    def _visit(self, statement: Statement) -> None:
        needs = self.needs[statement]
        match statement:
            case If():
                needs += self.contents(statement.condition)
            case Loop():
                needs += self.contents(*(statement.bounds or ()), *filter(None, [statement.stop]))
                self.needs[_Need(statement.index, False)].append(statement)
            case Invoke():
                self.needs[statement.callee].append(statement)
            case Pop():
                needs.append(self.def_use.pushes[statement])
            case Store(target=Var() as target):
                needs += self.contents(statement.index)
                self._flow(statement.value, self.aliases.group(target), statement)
            case Call():
                self._call(statement)
        # The length of a stack tells how often a loop ran.
        if isinstance(stack := getattr(statement, "stack", None), Var):
            self.needs[_Need(stack, True)].append(statement)

    def _call(self, call: Call) -> None:
        given, needs = operands_of(call), self.needs[call]
        if _is_recording(call):
            needs += self.contents(*given[1 + (call.function is dependence_graph.examined) :])
            return
        is_query = has_trait(call.function, Trait.QUERY | Trait.LIKE) or call.function is len
        shaped = given[:1] if is_query else _shaping(call)
        others = [each for at, each in enumerate(given) if not any(each is x for x in shaped)]
        needs += [*self._shapes(*shaped), *self.contents(*others)]
        if call.effect is Effect.OPAQUE or effects.is_outward(call):
            needs.append(_UNKNOWN)
        for result in call.results:
            self.needs[_Need(result, True)].append(call)
            self.needs[_Need(result, False)] += [call, *self.contents(*given[is_query:])]
        if call.effect is Effect.MUTATES and isinstance(given[0], Var):
            self._flow(Pack(tuple, tuple(given[1:])), self.aliases.group(given[0]), call)


def _shaping(call: Call) -> list[Operand]:
    """Return the operands whose contents have no bearing on the shape of a call's result."""
    rule, access = operations.rule_of(call), operations.access_of(call)
    if access is Access.MAKE:
        return call.args if call.function is not dict else []
    if access in (Access.APPEND, Access.INSERT):
        return [call.args[0], call.args[-1]]
    if access or call.function is operator.getitem:
        return call.args[:1]
    if not all(isinstance(each.type, types.Num) for each in call.results):
        return []
    is_ufunc = rule and isinstance(rule, Nondifferentiable) and isinstance(rule.function, np.ufunc)
    if isinstance(rule, Elementwise) or is_ufunc:
        return call.args
    if operations.is_one_of(call.function, _SHAPED_BY_SHAPES):
        return call.args
    if has_trait(call.function, Trait.REDUCES | Trait.SAME_SHAPE):
        return call.args[:1]
    given = operations.arguments_of(call, rule) if isinstance(rule, Linear) else None
    found = [given[name] for name in rule.operands if name in given] if rule and given else []
    return [each for each in found if not isinstance(each, Const)]
