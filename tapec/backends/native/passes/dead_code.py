"""Removes what nothing observes: values, writes, slots, fields of records, and whole loops.

Checks and callbacks always stay, and so do writes to memory that Python can see.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.buffers import Buffer, View, is_dense
from tapec.backends.native.loops.nodes import Block, Program, Source, Statement, Target


def remove_dead_code(program: Program) -> None:
    liveness = _Liveness(program)
    for block in nodes.all_blocks(program.body):
        block.statements = [each for each in block.statements if each in liveness.live]
        for statement in filter(_has_parts, block.statements):
            liveness.trim(statement)


class _Liveness:
    def __init__(self, program: Program) -> None:
        self._aliasing = Aliasing(program)
        #: Statements, expressions, buffers and stacks.
        self.live: set[Any] = set()
        self._settled: set[Statement] = set()
        self._observed = set(self._aliasing.visible)
        pops = (each for each in nodes.walk(program.body) if isinstance(each, nodes.Pop))
        self._fields = {pop.stack: list(pop.results) for pop in pops}
        self._use(nodes.sources_in(program.results))
        size = None
        while size != (size := len(self.live) + len(self._observed)):
            self._visit(program.body)

    def _use(self, sources: Iterable[Source]) -> None:
        exprs: list[ex.Expr] = []
        for source in sources:
            if isinstance(source, View):
                self._touch(source.buffer, reads=True)
            exprs += nodes.exprs_of(source)
        for expr in ex.walk(exprs, lambda expr: expr not in self.live):
            self.live.add(expr)
            if expr.op == "element":
                self._touch(expr.data, reads=True)

    def _touch(self, buffer: Buffer, reads: bool) -> None:
        if reads:
            self._observed |= self._aliasing.origins(buffer)
        if buffer not in self.live:
            self.live.add(buffer)
            self._use([*buffer.strides, *(buffer.shape if is_dense(buffer) else ())])

    def _is_observed(self, buffer: Buffer) -> bool:
        return not self._observed.isdisjoint(self._aliasing.origins(buffer))

    def _wanted(self, *rows: Sequence[Target]) -> list[bool]:
        return [any(target in self.live for target in slot) for slot in zip(*rows, strict=True)]

    def _slots(self, statement: Statement) -> list[bool]:
        match statement:
            case nodes.Loop():
                return self._wanted(statement.carried, statement.results)
            case nodes.Push() if statement.stack.shared:
                return [True] * len(statement.values)
            case nodes.Pop() if statement.stack.shared:
                return [True] * len(statement.results)
            case nodes.Push():
                fields = self._fields.get(statement.stack)
                return self._wanted(fields) if fields else [False] * len(statement.values)
        return self._wanted(nodes.results_of(statement))

    def _visit(self, block: Block) -> bool:
        for statement in reversed(block.statements):
            if statement not in self._settled and self._is_needed(statement):
                self.live.add(statement)
                if not _has_parts(statement):
                    self._settled.add(statement)
        return any(statement in self.live for statement in block.statements)

    def _is_needed(self, statement: Statement) -> bool:
        """Tell whether a statement is needed, and if so mark what it needs in turn."""
        match statement:
            case nodes.Let() if statement.variable not in self.live:
                return False
            case nodes.Allocate() if statement.buffer not in self.live:
                return False
            case nodes.Kernel():
                writes = [write for write in statement.writes if self._is_observed(write.buffer)]
                for write in writes:
                    self._touch(write.buffer, reads=False)
                    self._use([write.value, *write.target.args, *statement.shape])
                return bool(writes)
        slots = self._slots(statement)
        match statement:
            case nodes.If() | nodes.Loop():
                return self._is_control_needed(statement, slots)
            case nodes.Open() | nodes.Push() | nodes.Pop() | nodes.Measure():
                if statement.stack.shared or any(slots):
                    self.live.add(statement.stack)
                if isinstance(statement, nodes.Push):
                    self._use(_kept(statement.values, slots))
                return statement.stack in self.live
            case nodes.Routine():
                needed = any(slots) or any(
                    self._is_observed(out.buffer) for out in statement.outputs
                )
            case _:
                needed = any(slots) or isinstance(statement, nodes.Check | nodes.Callback)
        if needed:
            self._use(nodes.operands_of(statement))
        return needed

    def _is_control_needed(self, statement: nodes.If | nodes.Loop, slots: list[bool]) -> bool:
        needed = any(slots) or (isinstance(statement, nodes.Loop) and statement.count is None)
        for block in nodes.blocks_of(statement):
            self._use(_kept(block.yields, slots))
            needed |= self._visit(block)
        if needed and isinstance(statement, nodes.Loop):
            self._use([statement.count, statement.stop, *_kept(statement.initial, slots)])
        elif needed:
            self._use(nodes.operands_of(statement))
        return needed

    def trim(self, statement: Statement) -> None:
        """Drop the unused parts of a statement that is needed."""
        slots = self._slots(statement)
        for block in nodes.blocks_of(statement):
            block.yields = _kept(block.yields, slots)
        if isinstance(statement, nodes.Loop):
            statement.carried = _kept(statement.carried, slots)
            statement.initial = _kept(statement.initial, slots)
        match statement:
            case nodes.If() | nodes.Loop() | nodes.Pop():
                statement.results = _kept(statement.results, slots)
            case nodes.Push():
                statement.values = _kept(statement.values, slots)
            case nodes.Kernel():
                statement.writes = [w for w in statement.writes if self._is_observed(w.buffer)]


def _has_parts(statement: Statement) -> bool:
    """Tell whether some of a statement may be needed without the rest."""
    if isinstance(statement, nodes.Kernel):
        return len(statement.writes) > 1
    return isinstance(statement, nodes.If | nodes.Loop | nodes.Push | nodes.Pop)


def _kept(items: list[Any], slots: list[bool]) -> list[Any]:
    return [item for item, is_wanted in zip(items, slots, strict=True) if is_wanted]
