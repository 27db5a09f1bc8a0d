"""Which variables of a tree are alive at once, and so cannot share a name.

Sets of variables are integers with a bit for each, which keeps long functions quick. Copies into
variables that nothing reads afterwards are dropped on the way.
"""

from __future__ import annotations

from collections.abc import Iterable

from tapec.backends.python.tree import Apply, Branch, Copy, Jump, Line, Repeat, reads_of
from tapec.ir.nodes import Var


class Liveness:
    def __init__(self, parameters: list[Var], body: list[Line]) -> None:
        #: For each variable, those that are alive somewhere that it is assigned.
        self.conflicts: dict[Var, int] = {}
        self._numbers: dict[Var, int] = {}
        self._exposed: dict[Line, int] = {}
        self._assign(parameters, self._block(body, 0, 0, record=True))

    def bits(self, variables: Iterable[Var]) -> int:
        total = 0
        for var in variables:
            total |= 1 << self._numbers.setdefault(var, len(self._numbers))
        return total

    def _assign(self, targets: list[Var], live: int) -> None:
        live |= self.bits(targets)
        for var in targets:
            self.conflicts[var] = self.conflicts.get(var, 0) | live

    def _block(self, block: list[Line], live: int, on_break: int, record: bool) -> int:
        """Return what is alive before a block, given what is after it and after its loop."""
        for line in reversed(block):
            match line:
                case Jump(keyword=keyword):
                    live = on_break if keyword == "break" else 0
                case Branch(then=then, orelse=orelse):
                    after = live
                    live = self._block(then, after, on_break, record)
                    live |= self._block(orelse, after, on_break, record)
                case Repeat():
                    live = self._loop(line, live, record)
                case Copy() if record:
                    self._copy(line, live)
                case _ if record:
                    self._assign(line.targets, live)
            if not isinstance(line, Repeat):
                live &= ~self.bits(line.targets)
            live |= self.bits(reads_of(*line.values))
        return live

    def _loop(self, loop: Repeat, after: int, record: bool) -> int:
        if loop not in self._exposed:
            inside = self._block(loop.body, 0, 0, record=False)
            self._exposed[loop] = inside & ~self.bits(loop.targets)
        start = after | self._exposed[loop]
        if record:
            self._assign(loop.targets, self._block(loop.body, start, after, record))
        return start

    def _copy(self, copy: Copy, live: int) -> None:
        pairs = zip(copy.targets, copy.values, strict=True)
        needed = [
            pair for pair in pairs if live & self.bits(pair[:1]) or isinstance(pair[1], Apply)
        ]
        copy.targets, copy.values = [var for var, _ in needed], [value for _, value in needed]
        assigned = self.bits(copy.targets)
        for var, value in needed:
            # A variable may share the name of the one that it is a copy of.
            twin = self.bits([value]) if isinstance(value, Var) else 0
            self.conflicts[var] = self.conflicts.get(var, 0) | live & ~twin | assigned
