"""Finds the counted loops that Python would write over a sequence: `for r in xs`.

Such a loop starts by reading an array's item at its index, or by popping a stack that it empties.
"""

from __future__ import annotations

import collections
import operator
from typing import NamedTuple

from tapec.backends.python.tree import is_constant
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Function,
    Loop,
    Operand,
    Pop,
    Push,
    Statement,
    Var,
    blocks_of,
    results_of,
)
from tapec.ir.types import is_array

# A longer record is unpacked on a line of its own, which can be wrapped.
_MOST_TARGETS = 6


class Iteration(NamedTuple):
    sequence: Operand
    targets: list[Var]
    #: The body reads the index too, so the loop needs `enumerate`.
    counts: bool = False


class Iterations:
    """The loops of one function that run over a sequence, and the statements that this absorbs."""

    def __init__(self, function: Function, uses: collections.Counter[Var]) -> None:
        self.absorbed: set[Statement] = set()
        self._uses = uses
        self._found: dict[Loop, Iteration] = {}
        self.definitions: dict[Operand, Statement] = {}
        self._enclosing: dict[Statement, Loop | None] = {}
        self._blocks: dict[Statement, Block] = {}
        self._fillers: dict[Operand, Loop] = {}
        self._scan(function.body, None)

    def of(self, loop: Loop) -> Iteration | None:
        return self._found.get(loop)

    def _scan(self, block: Block, loop: Loop | None) -> None:
        for statement in block.statements:
            self._enclosing[statement], self._blocks[statement] = loop, block
            self.definitions.update(dict.fromkeys(results_of(statement), statement))
            if isinstance(statement, Push) and loop and block is loop.body and not loop.stop:
                self._fillers[statement.stack] = loop
            if isinstance(statement, Loop):
                self._over_stack(statement)
                self._over_array(statement)
            for inner in blocks_of(statement):
                self._scan(inner, statement if isinstance(statement, Loop) else loop)

    def _measured(self, loop: Loop) -> Operand | None:
        """Return `xs` if a loop runs over `range(len(xs))`."""
        if loop.bounds and is_constant(loop.bounds[0], 0) and is_constant(loop.bounds[2], 1):
            match self.definitions.get(loop.bounds[1]):
                case Call(function=function, args=[sequence]) if function is len:
                    return sequence
        return None

    def _over_array(self, loop: Loop) -> None:
        sequence = self._measured(loop)
        if sequence is None or not is_array(sequence.type):
            return
        match loop.body.statements:
            case [Call([item], operator.getitem, [array, loop.index]) as read, *_]:
                counts = self._uses[loop.index] > 1
                if array is sequence and item.name and not (counts and loop.reverse):
                    self.absorbed.add(read)
                    self._found[loop] = Iteration(sequence, [item], counts)

    def _over_stack(self, loop: Loop) -> None:
        pop = next((each for each in loop.body.statements if isinstance(each, Pop)), None)
        if pop is None or len(pop.results) > _MOST_TARGETS or not isinstance(pop.stack, Var):
            return
        creation = self.definitions.get(pop.stack)
        if not isinstance(creation, Call) or creation.function is not list or creation.args:
            return
        once = self._enclosing[creation] is self._enclosing[loop]
        if not once or not loop.reverse or loop.stop or self._uses[loop.index]:
            return
        # Reading leaves the records in place, so nothing else may look at the stack afterwards.
        others = self._uses[pop.stack] - 2
        if self._measured(loop) is pop.stack:
            empties = others == 1 and self._follows_its_measure(loop)
        else:
            empties = others == 0 and self._mirrors(loop, self._fillers.get(pop.stack), creation)
        if empties:
            self.absorbed.add(pop)
            self._found[loop] = Iteration(pop.stack, pop.results or [loop.index])

    def _follows_its_measure(self, loop: Loop) -> bool:
        assert loop.bounds
        return self._enclosing[self.definitions[loop.bounds[1]]] is self._enclosing[loop]

    def _mirrors(self, loop: Loop, filler: Loop | None, creation: Statement) -> bool:
        """Tell whether a loop makes as many passes as the one that pushed a record in each."""
        if filler is None or not filler.bounds or not loop.bounds:
            return False
        return self._blocks[filler] is self._blocks[creation] and all(
            ours is theirs or (isinstance(theirs, Const) and is_constant(ours, theirs.value))
            for ours, theirs in zip(loop.bounds, filler.bounds, strict=True)
        )
