"""Def-use chains: numbers a function's statements, and finds each value's definition and uses."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import NamedTuple

from tapec.ir.nodes import (
    Block,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Pop,
    Push,
    Statement,
    Var,
    blocks_of,
    functions_of,
    operands_of,
    results_of,
    variables_in,
)


class Point(NamedTuple):
    """A place in the program: its number in program order, and the blocks around it."""

    position: int
    blocks: tuple[Block, ...]


class Use(NamedTuple):
    point: Point
    #: The statement that reads the value, or the block that yields it.
    user: Statement | Block


class DefUse:
    """Covers a function and its callees, each in a range of positions of its own."""

    def __init__(self, entry: Function) -> None:
        self.entry = entry
        self.statements: list[Statement] = []
        self.points: dict[Statement, Point] = {}
        #: Where each block yields.
        self.ends: dict[Block, Point] = {}
        self.owners: dict[Block, If | Loop] = {}
        self.definitions: dict[Operand, Statement] = {}
        self.births: dict[Var, Point] = {}
        self.uses: dict[Var, list[Use]] = defaultdict(list)
        self._count = 0
        for function in functions_of(entry):
            self._visit(function.body, (), function.parameters)

    @functools.cached_property
    def pushes(self) -> dict[Pop, Push]:
        """Where the records of each `Pop` come from. A stack may have been passed to callees."""
        given: dict[Operand, set[Operand]] = defaultdict(set)
        for invoke in (each for each in self.statements if isinstance(each, Invoke)):
            for arg, parameter in zip(invoke.args, invoke.callee.parameters, strict=True):
                given[parameter].add(arg)

        def made(stack: Operand) -> Operand:
            names = [stack]
            for name in names:
                names += given[name] - set(names)
            return next(name for name in names if not given[name])

        by_stack = {made(each.stack): each for each in self.statements if isinstance(each, Push)}
        return {pop: by_stack[made(pop.stack)] for pop in self.statements if isinstance(pop, Pop)}

    def _next(self, blocks: tuple[Block, ...]) -> Point:
        self._count += 1
        return Point(self._count, blocks)

    def _visit(self, block: Block, outer: tuple[Block, ...], parameters: list[Var]) -> None:
        blocks = (*outer, block)
        self.births.update(dict.fromkeys(parameters, self._next(blocks)))
        for statement in block.statements:
            self.statements.append(statement)
            point = self.points[statement] = self._next(blocks)
            for variable in variables_in(*operands_of(statement)):
                self.uses[variable].append(Use(point, statement))
            for inner in blocks_of(statement):
                self.owners[inner] = statement  # type: ignore[assignment]
                header = (
                    [statement.index, *statement.carried] if isinstance(statement, Loop) else []
                )
                self.definitions.update(dict.fromkeys(header, statement))
                self._visit(inner, blocks, header)
                point = self._next(blocks)
            for variable in results_of(statement):
                self.definitions[variable], self.births[variable] = statement, point
        end = self.ends[block] = self._next(blocks)
        stop = getattr(self.owners.get(block), "stop", None)
        for variable in variables_in(*block.yields, *([stop] if stop else [])):
            self.uses[variable].append(Use(end, block))

    def loops(self, point: Point) -> list[Loop]:
        """Return the loops around a point, outermost first."""
        owners = map(self.owners.get, point.blocks)
        return [owner for owner in owners if isinstance(owner, Loop)]

    def after(self, loop: Loop) -> Point:
        return Point(self.ends[loop.body].position + 1, self.points[loop].blocks)

    def loop_between(self, birth: Point, use: Point) -> Loop | None:
        """Return the outermost loop that repeats a use but not the definition."""
        return next((loop for loop in self.loops(use) if loop.body not in birth.blocks), None)

    def is_in_callee(self, point: Point) -> bool:
        return point.blocks[0] is not self.entry.body

    def are_exclusive(self, a: Point, b: Point) -> bool:
        """Tell whether two points are in opposite arms of one branch."""
        for left, right in zip(a.blocks, b.blocks, strict=False):
            if left is not right:
                return self.owners.get(left, left) is self.owners.get(right, right)
        return False
