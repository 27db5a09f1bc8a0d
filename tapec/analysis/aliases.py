"""Alias analysis: groups the values that may share memory, and finds where each is written.

A group that is never written is made of plain values. A written one is memory, and gets a shadow.
"""

from __future__ import annotations

import bisect
import functools
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import field

from tapec.analysis import operations
from tapec.analysis.def_use import DefUse, Point
from tapec.analysis.operations import Access
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Effect,
    If,
    Invoke,
    Loop,
    Operand,
    Pop,
    Statement,
    Store,
    Var,
    Watch,
    variables_in,
)
from tapec.ir.program import Program
from tapec.system.lean import dataclass
from tapec_runtime.registry import Composite


@dataclass(eq=False)
class Group:
    members: list[Var]
    #: The statements that store to it.
    writes: list[Statement] = field(default_factory=list)
    #: The group of what its containers hold.
    items: Group | None = None
    #: Which memory a member means is decided at run time, by a branch, a loop or a container.
    carried: bool = False
    #: It crosses into a function that is not inlined.
    passed: bool = False
    #: It holds an input; unknown code can reach it; it may be memory that unknown code owns.
    external: bool = False
    exposed: bool = False
    foreign: bool = False
    #: A loop picks among arrays and their views, each of which a cotangent should not have to fill.
    roams: bool = False
    merged_into: Group | None = None

    def root(self) -> Group:
        group = self
        while group.merged_into:
            group = group.merged_into
        return group


def phi_edges(statement: Statement) -> Iterator[tuple[Operand, Var]]:
    """Yield each value that a statement hands over unchanged, with what it becomes."""
    match statement:
        case If():
            for arm in (statement.then, statement.orelse):
                yield from zip(arm.yields, statement.results, strict=True)
        case Loop():
            yield from zip(statement.initial, statement.carried, strict=True)
            yield from zip(statement.body.yields, statement.carried, strict=True)
            yield from zip(statement.carried, statement.results, strict=True)
        case Invoke():
            yield from zip(statement.args, statement.callee.parameters, strict=True)
            yield from zip(statement.callee.body.yields, statement.results, strict=True)
        case Watch():
            yield from zip(statement.args, statement.results, strict=True)


def handovers(statement: Statement, def_use: DefUse) -> Iterable[tuple[Operand, Var]]:
    """Like `phi_edges`, for an adjoint too, whose stacks hand values over."""
    if isinstance(statement, Pop):
        return zip(def_use.pushes[statement].values, statement.results, strict=True)
    return phi_edges(statement)


def _has_memory(value: Operand) -> bool:
    return isinstance(value, Var) and (
        types.is_mutable(value.type) or operations.is_container(value.type)
    )


def _is_index_of(user: Statement | Block, array: Var) -> bool:
    return isinstance(user, Call) and user.function is operator.getitem and user.args[0] is array


class Aliases:
    def __init__(self, program: Program, def_use: DefUse, outlives_call: bool = False) -> None:
        """With `outlives_call`, inputs and results may be written between the sweeps."""
        self.def_use = def_use
        self._groups: dict[Var, Group] = {}
        self._unknown_code: list[Statement] = []
        #: Inactive composites, whose results count as aliases of their arguments until expanded.
        self.unexpanded: list[Call] = []
        for variable in filter(_has_memory, program.inputs):
            self.group(variable).external = True
            if operations.is_container(variable.type):
                self._items(variable).foreign = True
        for pair in program.overlaps:
            self._unite(*pair)
        for statement in def_use.statements:
            if not (isinstance(statement, Call) and statement.results[0] in program.inputs):
                self._visit(statement)
        self._changed_afterwards: set[Group] = set()
        if outlives_call:
            for variable in filter(_has_memory, variables_in(*program.function.body.yields)):
                self._changed_afterwards.add(self.group(variable))
        self._outlives_call = outlives_call
        self.groups = list(dict.fromkeys(group.root() for group in self._groups.values()))
        self._spread_to_items()
        self._threats: dict[Group, tuple[list[float], set[Block]]] = {}
        self._last_uses: dict[Var, float] = {}
        self._is_memory: dict[Group, bool] = {}

    def group(self, variable: Var) -> Group:
        if variable not in self._groups:
            self._groups[variable] = Group([variable])
        found = self._groups[variable] = self._groups[variable].root()
        return found

    def _items(self, container: Var) -> Group:
        group = self.group(container)
        group.items = group.items.root() if group.items else Group([], carried=True)
        return group.items

    def _unite(self, a: Operand, b: Operand) -> None:
        if _has_memory(a) and _has_memory(b):
            self._merge(self.group(a), self.group(b))  # type: ignore[arg-type]

    def _merge(self, a: Group, b: Group) -> None:
        a, b = a.root(), b.root()
        if a is b:
            return
        if len(a.members) < len(b.members):
            a, b = b, a
        b.merged_into = a
        a.members += b.members
        a.writes += b.writes
        for flag in ("carried", "passed", "external", "exposed", "foreign"):
            setattr(a, flag, getattr(a, flag) or getattr(b, flag))
        if a.items and b.items:
            self._merge(a.items, b.items)
        a.items = a.items or b.items

    def _hold(self, container: Operand, *values: Operand) -> None:
        if isinstance(container, Var):
            for value in filter(_has_memory, variables_in(*values)):
                self._merge(self._items(container), self.group(value))

    def _visit(self, statement: Statement) -> None:
        for source, target in handovers(statement, self.def_use):
            if _has_memory(target):
                for variable in variables_in(source):
                    self._unite(variable, target)
                self.group(target).carried = True
                self.group(target).passed |= isinstance(statement, Invoke)
        if isinstance(statement, Store) and isinstance(statement.target, Var):
            self.group(statement.target).writes.append(statement)
            if operations.is_container(statement.target.type):
                self._hold(statement.target, statement.value)
        elif isinstance(statement, Call):
            self._visit_call(statement)

    def _visit_call(self, call: Call) -> None:
        result, access = call.results[0], operations.access_of(call)
        first = call.args[0] if call.args else None
        if call.effect is Effect.MUTATES and isinstance(first, Var):
            self.group(first).writes.append(call)
        if access is Access.MAKE:
            self._hold(result, *call.args)
        elif access is Access.CONVERT:
            self._merge(self._items(result), self._items(first))  # type: ignore[arg-type]
        elif access in (Access.LOAD, Access.POP):
            self._hold(call.args[0], result)
        elif access:
            self._hold(call.args[0], call.args[-1])
        elif call.effect is Effect.MUTATES:
            self._unite(call.args[0], result)
        elif view := operations.view_of(call):
            self._unite(view[0], result)
        elif not call.origin.is_fresh:
            self._visit_without_model(call)

    def _visit_without_model(self, call: Call) -> None:
        rule = operations.rule_of(call)
        is_read = operations.is_one_of(call.function, (operator.getitem, getattr))
        is_read = is_read and not isinstance(call.args[0].type, types.Num)
        if rule and not isinstance(rule, Composite) and not is_read:
            return
        given = list(filter(_has_memory, variables_in(*call.args, *call.kwargs.values())))
        if call.effect is Effect.OPAQUE:
            self._unknown_code.append(call)
        if call.effect is Effect.OPAQUE or operations.is_one_of(
            call.function, (setattr, object.__setattr__, operator.setitem)
        ):
            for variable in given:
                self.group(variable).exposed = True
        if isinstance(rule, Composite):
            self.unexpanded.append(call)
        is_foreign = is_read or any(isinstance(each.type, types.Object) for each in given)
        is_foreign |= rule is None and call.effect is Effect.PURE
        for result in filter(_has_memory, call.results):
            if call.effect is Effect.OPAQUE or is_foreign or call.origin.is_sink:
                self.group(result).foreign = True
                for variable in given * (not call.origin.is_sink):
                    self.group(variable).exposed = True
                continue
            for variable in given:
                holders = [
                    self._items(v) if operations.is_container(v.type) else self.group(v)
                    for v in (result, variable)
                ]
                self._merge(*holders)

    def _spread_to_items(self) -> None:
        for group in self.groups:
            items, seen = group.items, {group}
            while items and (items := items.root()) not in seen:
                seen.add(items)
                items.exposed |= group.exposed
                items.foreign |= group.foreign
                items = items.items

    @property
    def runs_unknown_code(self) -> bool:
        return bool(self._unknown_code)

    @functools.cached_property
    def has_foreign_arrays(self) -> bool:
        """Tell whether the function reads an array that might be one of its inputs."""
        members = (member for group in self.groups if group.foreign for member in group.members)
        return any(isinstance(member.type, types.Num) for member in members)

    def is_memory(self, group: Group) -> bool:
        """Tell whether a group's cotangent has to live in a shadow, and cannot be a value."""
        if group not in self._is_memory:
            holds = any(operations.is_container(member.type) for member in group.members)
            self._is_memory[group] = bool(group.writes) or group.passed or group.roams or holds
        return self._is_memory[group]

    def held_groups(self) -> set[Group]:
        """Return the groups whose values some list or dict holds."""
        return {group.items.root() for group in self.groups if group.items}

    def mark_roaming(self) -> None:
        """Count as memory the arrays that a loop indexes after picking them, or views of them.

        Their shadows then follow them, where a value's cotangent would be made anew in each pass.
        """
        def_use, held = self.def_use, self.held_groups()
        for group in (each for each in self.groups if each.carried and each not in held):
            kinds = {(types.is_array(x.type), x.type.dtype) for x in group.members}
            if len(kinds) > 1 or not types.has_dtype(group.members[0].type, "fc"):
                continue
            calls = [x for x in map(def_use.definitions.get, group.members) if isinstance(x, Call)]
            others = [each for each in calls if not operations.replayed_base(each)]
            if any(def_use.loops(def_use.points[x]) or operations.view_of(x) for x in others):
                continue
            group.roams = any(
                isinstance(def_use.definitions.get(member), Loop | If)
                and def_use.loops(def_use.births[member])
                and any(_is_index_of(user, member) for _, user in def_use.uses[member])
                for member in group.members
            )

    def is_private(self, group: Group) -> bool:
        """Tell whether nothing but its own writes can change a group during the call."""
        threats = [each for each in self._threats_to(group)[0] if each < math.inf]
        return not group.foreign and len(threats) == len(group.writes)

    def has_only_stores(self, group: Group) -> bool:
        """Tell whether a group is arrays, which nothing writes but the entry's own stores."""
        if not group.writes or group.carried or group.passed:
            return False
        return self.is_private(group) and all(
            isinstance(each, Store)
            and types.is_array(each.target.type)
            and not self.def_use.is_in_callee(self.def_use.points[each])
            for each in group.writes
        )

    def is_written(self, value: Var) -> bool:
        """Tell whether the function stores to a value's memory, or to that of its items."""
        if not _has_memory(value):
            return False
        group = self.group(value)
        return bool(group.writes or (group.items and group.items.root().writes))

    def is_shadowed(self, value: Operand) -> bool:
        """Tell whether a value is memory of a written group, and not just a glance at some."""
        if not _has_memory(value):
            return False
        assert isinstance(value, Var)
        return self.is_memory(self.group(value)) and not self._is_glance(value)

    def holds_shadows(self, container: Operand) -> bool:
        """Tell whether a container's parallel one holds shadows, and not cotangents."""
        items = self.group(container).items if isinstance(container, Var) else None
        return items is not None and self.is_memory(items.root())

    def _is_glance(self, view: Var) -> bool:
        """Tell whether a view is last read before its memory is next written, like a copy."""
        call = self.def_use.definitions.get(view)
        if not isinstance(call, Call) or not operations.view_of(call):
            return False
        # A callee's positions do not say when it runs.
        if self.group(view).passed or self.group(view).roams:
            return False
        start, last = self.def_use.points[call], self._last_use(view)
        if last == math.inf:
            return not self.is_overwritten(view, start)
        writes = self._threats_to(self.group(view))[0]
        following = bisect.bisect_right(writes, start.position)
        return following == len(writes) or writes[following] >= last

    def _last_use(self, view: Var) -> float:
        """Return the position at which a view, or a view of it, is last read."""
        if view not in self._last_uses:
            def_use, last = self.def_use, 0.0
            for point, user in def_use.uses[view]:
                loop = def_use.loop_between(def_use.births[view], point)
                last = max(last, def_use.ends[loop.body].position if loop else point.position)
                if isinstance(user, Store):
                    if user.target is view or operations.is_container(user.target.type):
                        last = math.inf
                elif not isinstance(user, Call) or user.effect > Effect.ORDERED:
                    last = math.inf
                elif any(
                    _has_memory(each) and self.group(each) is self.group(view)
                    for each in user.results
                ):
                    last = max(last, *map(self._last_use, user.results))
                elif operations.access_of(user):
                    last = math.inf
            self._last_uses[view] = last
        return self._last_uses[view]

    def _threats_to(self, group: Group) -> tuple[list[float], set[Block]]:
        """Return where a group may be written, and the blocks to which all its memory is local."""
        if group not in self._threats:
            writes = list(group.writes)
            is_shared = group.external or group.exposed or group.foreign
            if is_shared:
                writes += self._unknown_code
                for other in self.groups:
                    if other.foreign or (group.foreign and (other.external or other.exposed)):
                        writes += other.writes
            positions: list[float] = [self.def_use.points[each].position for each in writes]
            if self._outlives_call and (is_shared or group in self._changed_afterwards):
                positions.append(math.inf)
            births = [set(self.def_use.births[member].blocks) for member in group.members]
            is_local = not (is_shared or group.carried)
            self._threats[group] = (
                sorted(positions),
                set.intersection(*births) if is_local else set(),
            )
        return self._threats[group]

    def is_overwritten(self, value: Var, point: Point) -> bool:
        """Tell whether a value's memory may be written after a point has been passed."""
        if not _has_memory(value) or value not in self.def_use.births:
            return False
        group = self.group(value)
        positions, local_to = self._threats_to(group)
        if not positions:
            return False
        if group.passed or self.def_use.is_in_callee(point):
            return True
        repeating = (loop for loop in self.def_use.loops(point) if loop.body not in local_to)
        loop = next(repeating, None)
        return positions[-1] > (self.def_use.points[loop] if loop else point).position
