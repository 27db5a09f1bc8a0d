"""Data and control dependence: what each value is computed from, and what chose it.

Unlike activity, this follows integers and truth values too, and so sees through comparisons.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tapec.analysis.aliases import Aliases, phi_edges
from tapec.analysis.graphs import reached
from tapec.ir import types
from tapec.ir.nodes import (
    Call,
    Effect,
    If,
    InnerEnd,
    Loop,
    Operand,
    Raise,
    Statement,
    Var,
    blocks_of,
    operands_of,
    variables_in,
)

#: A value, a write to an array or a container, or a branch or loop.
Node = Var | Statement


class Dependences:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases, self._def_use = aliases, aliases.def_use
        self.sources: dict[Node, list[Node]] = defaultdict(list)
        self._choosers: dict[Node, list[Node]] = defaultdict(list)
        #: Stands for all the state that calls with effects may write and read.
        self._outside = Var(types.ANY)
        for statement in self._def_use.statements:
            self._connect(statement)
        for group in (each for each in aliases.groups if each.writes):
            first, *others = group.members
            self.sources[first] += group.writes
            for member in others:
                self.sources[member].append(first)
            for write in group.writes:
                self.sources[write] += variables_in(*operands_of(write)[1:])
                self._choosers[write] += self._regions_around(write)
        nodes = [*self.sources, *self._choosers]
        self._causes = {each: self.sources[each] + self._choosers[each] for each in nodes}

    def _regions_around(self, statement: Statement) -> Iterator[Statement]:
        return filter(None, map(self._def_use.owners.get, self._def_use.points[statement].blocks))

    def _connect(self, statement: Statement) -> None:
        for source, target in phi_edges(statement):
            self.sources[target] += variables_in(source)
        if isinstance(statement, Call):
            for result in statement.results:
                self.sources[result] += variables_in(*operands_of(statement))
            if statement.effect is not Effect.PURE and not statement.origin.is_sink:
                self._choosers[self._outside] += self._regions_around(statement)
                for result in statement.results:
                    self._choosers[result].append(self._outside)
        elif isinstance(statement, InnerEnd):
            for result in statement.results:
                self.sources[result] += variables_in(*statement.args)
        elif isinstance(statement, If | Loop):
            self._choosers[statement] += variables_in(*_deciding(statement))
            for result in statement.results:
                self._choosers[result].append(statement)

    def behind(self, values: Iterable[Operand]) -> set[Node]:
        """Return all that some values depend on in any way."""
        return reached(variables_in(*values), self._causes)

    def exit_tests(self, loop: Loop, across_passes: bool = True) -> Iterator[Call]:
        """Yield the calls whose truth values decide whether a loop stops."""
        pending: list[Node] = [*variables_in(loop.stop)] if loop.stop else []
        seen = {*pending, loop}
        for node in pending:
            if isinstance(node, Var):
                if not types.has_dtype(node.type, "b") or (
                    node in loop.carried and not across_passes
                ):
                    continue
                if isinstance(maker := self._def_use.definitions.get(node), Call):
                    yield maker
            news = [
                each for each in (*self.sources[node], *self._choosers[node]) if each not in seen
            ]
            seen.update(news)
            pending += news

    def is_inside(self, node: Node, loop: Loop) -> bool:
        """Tell whether a loop computes something anew in each pass, itself or by a callee."""
        def_use = self._def_use
        blocks = (def_use.births[node] if isinstance(node, Var) else def_use.points[node]).blocks
        return loop.body in blocks or blocks[0] is not def_use.points[loop].blocks[0]

    def writes_in(self, node: Node, loop: Loop) -> list[Statement]:
        """Return a loop's writes to an array from before it."""
        if (
            not isinstance(node, Var)
            or self.is_inside(node, loop)
            or not self._aliases.is_written(node)
        ):
            return []
        return [each for each in self._aliases.group(node).writes if self.is_inside(each, loop)]

    def flowing_to(self, values: Iterable[Operand], loop: Loop) -> set[Node]:
        """Return the floats that flow to some values within a loop, as far as its outer values."""
        pending: list[Node] = [*variables_in(*values)]
        found, nexts = set(pending), dict(zip(loop.carried, loop.body.yields, strict=True))
        for node in pending:
            sources: Iterable[Node] = self.writes_in(node, loop)
            if isinstance(node, Var) and node in nexts:
                sources = variables_in(nexts[node])
            elif self.is_inside(node, loop):
                sources = self.sources[node]
            for each in sources:
                if each not in found and (
                    not isinstance(each, Var) or types.is_differentiable(each.type)
                ):
                    found.add(each)
                    pending.append(each)
        return found


def _deciding(region: If | Loop) -> list[Operand]:
    if isinstance(region, Loop):
        return [*(region.bounds or ()), *([region.stop] if region.stop else [])]
    # A branch that only decides whether to raise leaves no two results to choose from.
    raises = any(
        isinstance(last, Raise) for arm in blocks_of(region) for last in arm.statements[-1:]
    )
    return [] if raises else [region.condition]
