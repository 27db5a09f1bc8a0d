"""Peephole clean-ups on a tree whose variables have their names.

Copies of a name to itself go, the others are put in an order that needs no temporary, and branches
and loops take the shape that a person would give them: `while`, `continue`, no empty arm.
"""

from __future__ import annotations

import collections
from collections.abc import Callable

from tapec.backends.python.tree import (
    DISPLAYS,
    LAZY,
    Apply,
    Branch,
    Copy,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    lines_in,
    negated,
    parts_of,
    reads_of,
)
from tapec.ir.nodes import UNDEFINED, Const, Var

# A branch around more lines than this, at the end of a loop, reads better as a `continue`.
_SHORT_ARM = 2
_CHAIN_WIDTH = 50


def tidy(
    parameters: list[Var],
    body: list[Line],
    names: dict[Var, str],
    computes: Callable[[Apply], bool],
) -> list[Line]:
    """Return the tidied body. A call that `computes` uses its operands, not just passes them on."""
    return _Tidier(names, _passed_on(body, names, computes)).block(body, parameters)


def _passed_on(
    body: list[Line], names: dict[Var, str], computes: Callable[[Apply], bool]
) -> set[Var]:
    """Return the variables that must be bound even where their value means nothing."""
    moved: list[Expr] = []
    origins: dict[Expr, list[Var]] = collections.defaultdict(list)
    for line in lines_in(body):
        if isinstance(line, Copy):
            for var, value in zip(line.targets, line.values, strict=True):
                if isinstance(value, Var) and names[value] == names[var]:
                    origins[var].append(value)
                else:
                    moved.append(value)
        elif not isinstance(line, Branch):
            moved += line.values
        for part in parts_of(*line.values):
            if isinstance(part, Apply) and (
                part.is_one_of(*DISPLAYS, *LAZY, Syntax.PUSH) or not computes(part)
            ):
                moved += part.args
    found: set[Var] = set()
    while moved:
        if isinstance(var_or_not := moved.pop(), Var) and var_or_not not in found:
            found.add(var_or_not)
            moved += origins[var_or_not]
    return found


class _Tidier:
    def __init__(self, names: dict[Var, str], passed_on: set[Var]) -> None:
        self.names = names
        self.passed_on = passed_on
        #: The names that are certainly bound at the line in hand.
        self.bound: set[str] = set()

    def block(self, block: list[Line], targets: list[Var]) -> list[Line]:
        lines: list[Line] = []
        added = self.bind(targets)
        for line in block:
            for inner in line.blocks:
                inner[:] = self.block(inner, line.targets)
            start = len(lines)
            shared = self.common_end(line) if isinstance(line, Branch) else []
            match line:
                case Copy():
                    lines += self.copies(line)
                case Branch(then=[], orelse=[_, *_]):
                    lines.append(Branch([], [negated(line.values[0])], line.span, line.orelse))
                case Branch([], [Var()], then=[], orelse=[]):
                    pass
                case Repeat():
                    lines.append(_tidy_loop(line))
                case _:
                    lines.append(line)
            lines += shared
            added |= self.bind([v for new in lines[start:] if not new.blocks for v in new.targets])
        self.bound -= added
        return lines

    def common_end(self, branch: Branch) -> list[Line]:
        """Take from both arms the copies that they end with alike."""
        shared: list[Line] = []
        while branch.then and branch.orelse:
            gists = [self.gist(arm[-1]) for arm in branch.blocks]
            if gists[0] is None or gists[0] != gists[1]:
                break
            branch.then.pop()
            shared.insert(0, branch.orelse.pop())
        return shared

    def gist(self, line: Line) -> tuple[object, ...] | None:
        match line:
            case Copy([var], [Var() as source]):
                return self.names[var], self.names[source]
            case Copy([var], [Const(bool() | int() | float() as number)]):
                return self.names[var], type(number), repr(number)
        return None

    def bind(self, variables: list[Var]) -> set[str]:
        added = {self.names[var] for var in variables} - self.bound
        self.bound |= added
        return added

    def is_needed(self, var: Var, value: Expr) -> bool:
        if value is UNDEFINED:
            return var in self.passed_on and self.names[var] not in self.bound
        return not isinstance(value, Var) or self.names[value] != self.names[var]

    def copies(self, copy: Copy) -> list[Line]:
        """Split a parallel copy into plain ones, and one tuple assignment for any cycles."""
        pairs = zip(copy.targets, copy.values, strict=True)
        pending = {var: value for var, value in pairs if self.is_needed(var, value)}
        sources = {
            var: {self.names[read] for read in reads_of(value)} - {self.names[var]}
            for var, value in pending.items()
        }
        readers = collections.Counter(name for names in sources.values() for name in names)
        lines: list[Line] = []
        while ready := [var for var in pending if not readers[self.names[var]]]:
            for var in ready:
                self.append(lines, Copy([var], [pending.pop(var)], copy.span))
                readers.subtract(sources[var])
        if pending:
            lines.append(Copy(list(pending), list(pending.values()), copy.span))
        return lines

    def append(self, lines: list[Line], copy: Copy) -> None:
        """Add a copy, as part of the last one if both give the same number: `dx = dy = 0.0`."""
        match lines[-1:], copy.values:
            case [Copy(targets, [Const(float(old)) as first, *_] as values)], [Const(float(new))]:
                width = sum(len(self.names[var]) + 3 for var in targets)
                if repr(old) == repr(new) and width < _CHAIN_WIDTH:
                    targets += copy.targets
                    values.append(first)
                    return
        lines.append(copy)


def _tidy_loop(loop: Repeat) -> Repeat:
    match loop.body:
        case [Branch([], [test], span, [Jump(keyword="break")], []), *rest] if not loop.values:
            if span and loop.span and span.errstate == loop.span.errstate:
                loop.values, loop.body = [negated(test)], rest
    while True:
        match loop.body[-1:]:
            case [Branch([], [test], span, then, [])] if len(then) > _SHORT_ARM and _skips(test):
                skip = Branch([], [negated(test)], span, [Jump([], [], keyword="continue")])
                loop.body[-1:] = [skip, *then]
            case _:
                return loop


def _skips(test: Expr) -> bool:
    """Tell whether a test reads more simply when it is turned round."""
    return any(negated(test) is part for part in parts_of(test))
