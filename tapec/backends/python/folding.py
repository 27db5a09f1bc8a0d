"""Folds each temporary that is read once into the expression that reads it.

An operation only moves down within its block, past lines that it commutes with. A branch that
merely chooses a value becomes an expression, and what nothing reads and nobody could miss goes.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

from tapec.backends.python.alias_groups import Memory
from tapec.backends.python.footprints import Footprint, footprint_of_line
from tapec.backends.python.operators import BINARY, IN_PLACE, entry
from tapec.backends.python.tree import (
    LAZY,
    Apply,
    Assign,
    Branch,
    Copy,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    lines_in,
    operands_if,
    parts_of,
    reads_of,
)
from tapec.ir.nodes import UNDEFINED, Span, Var
from tapec.ir.types import Num, has_dtype
from tapec.system.lean import dataclass

# How many operations and operands one line may hold. The user's own expressions get more room,
# since a break in them needs a name that the user never chose.
_DERIVED_SIZE = 36
_USER_SIZE = 90
# How many lines an operation may move past, which keeps the time linear.
_REACH = 250


@dataclass(eq=False)
class _Entry:
    """A line of the block in hand."""

    line: Line
    footprint: Footprint
    folded: bool = False


def fold(body: list[Line], memory: Memory) -> list[Line]:
    """Return the body with its temporaries folded. The lines given are used up."""
    folder = _Folder(body, memory)
    folder.prune(body)
    return folder.block(body)[0]


class _Folder:
    def __init__(self, body: list[Line], memory: Memory) -> None:
        self.memory = memory
        self.uses: collections.Counter[Var] = collections.Counter()
        self.assignments: collections.Counter[Var] = collections.Counter()
        for line in lines_in(body):
            self.uses.update(reads_of(*line.values))
            self.assignments.update(line.targets)

    def prune(self, block: list[Line]) -> None:
        kept = []
        for line in reversed(block):
            for inner in line.blocks:
                self.prune(inner)
            if isinstance(line, Copy):
                pairs = list(zip(line.targets, line.values, strict=True))
                self.uses.subtract(reads_of(*(value for var, value in pairs if not self.uses[var])))
                line.values = [value for var, value in pairs if self.uses[var]]
                line.targets = [var for var, _ in pairs if self.uses[var]]
            if self.is_dead(line):
                self.uses.subtract(reads_of(*line.values))
            else:
                kept.append(line)
        block[:] = kept[::-1]

    def is_dead(self, line: Line) -> bool:
        if isinstance(line, Branch):
            return (
                not line.then
                and not line.orelse
                and footprint_of_line(line, self.memory).is_droppable
            )
        is_idle = isinstance(line, Repeat) and not line.body and _is_finite(line)
        unread = (is_idle or isinstance(line, Assign | Copy)) and not any(
            self.uses[v] for v in line.targets
        )
        return unread and footprint_of_line(line, self.memory).is_droppable

    def block(self, block: list[Line]) -> tuple[list[Line], Footprint]:
        entries: list[_Entry] = []
        temporaries: dict[Var, int] = {}
        total = Footprint()
        for line in block:
            footprint = footprint_of_line(line, self.memory)
            for inner in line.blocks:
                inner[:], inside = self.block(inner)
                footprint |= inside
            total |= footprint
            if isinstance(line, Branch):
                line = self.as_choice(line) or line
            for operands, position in reversed(list(_slots(line))):
                var = operands[position]
                if isinstance(var, Var) and var in temporaries:
                    source = entries[temporaries[var]]
                    if self.can_move(entries, temporaries[var], line):
                        operands[position] = source.line.values[0]
                        source.folded = True
                        footprint |= source.footprint
                        line.span = line.span or (
                            None if isinstance(line, Jump) else source.line.span
                        )
            if self.is_temporary(line):
                temporaries[line.targets[0]] = len(entries)
            entries.append(_Entry(line, footprint))
        return [each.line for each in entries if not each.folded], total

    def is_temporary(self, line: Line) -> bool:
        match line:
            case Assign([var], [Apply() as value], unpacks=False) if var.name in ("", "_"):
                statement = value.function is Syntax.POP or entry(IN_PLACE, value.function)
                return self.uses[var] == self.assignments[var] == 1 and not statement
        return False

    def can_move(self, entries: list[_Entry], start: int, reader: Line) -> bool:
        source = entries[start]
        span = source.line.span
        if len(entries) - start > _REACH:
            return False
        is_test = isinstance(reader, Branch) and reader.span and reader.span.backward
        derived = reader.span if reader.span and reader.span.derived and not is_test else None
        if span and derived and not _belongs(source.line, derived):
            return False
        if _errstate(span) != _errstate(reader.span) and _computes_numbers(source.line):
            return False
        room = _DERIVED_SIZE if span and span.derived else _USER_SIZE
        # A record or a result is long because it has many items, which can be wrapped.
        listed = isinstance(reader, Jump) or operands_if(reader.values[0], Syntax.PUSH)
        if _size(*source.line.values, *[] if listed else reader.values) > room:
            return False
        updates = any(_updates_in_place(value) for value in reader.values)
        if updates and source.footprint.writes:
            return False
        between = [each for each in entries[start + 1 :] if not each.folded]
        if span and not span.derived and any(_is_landmark(each.line, reader) for each in between):
            return False
        return all(source.footprint.commutes_with(each.footprint) for each in between)

    def as_choice(self, branch: Branch) -> Line | None:
        """Return a branch as an assignment, if all that it does is to choose one value."""
        match branch.then, branch.orelse:
            case [Copy([var], [then])], [Copy([other], [orelse])] if var is other:
                if then is UNDEFINED or orelse is UNDEFINED:
                    return None
            case _:
                return None
        (condition,) = branch.values
        if any(
            _errstate(arm[0].span or branch.span) != _errstate(branch.span) for arm in branch.blocks
        ):
            return None
        if _size(condition, then, orelse) > _DERIVED_SIZE:
            return None
        if condition is then or condition is orelse:
            syntax, operands = (Syntax.OR, [orelse]) if condition is then else (Syntax.AND, [then])
            self.uses.subtract(reads_of(condition))
        elif var.name and branch.span and branch.span.location.text.startswith(("if", "elif")):
            return None
        elif var.name and var.name in (getattr(then, "name", ""), getattr(orelse, "name", "")):
            return None  # One arm leaves the variable as it is.
        else:
            syntax, operands = Syntax.CHOICE, [then, orelse]
        self.assignments[var] -= 1
        value = Apply(syntax, [condition, *operands], var.type, branch.span)
        return Assign([var], [value], branch.span)


def _is_finite(loop: Repeat) -> bool:
    return bool(loop.targets) and (
        isinstance(loop.values[0], Var) or bool(operands_if(loop.values[0], range))
    )


def _computes_numbers(line: Line) -> bool:
    """Tell whether `np.errstate` could matter to a line, as it cannot to building a result."""
    calls = (part for part in parts_of(*line.values) if isinstance(part, Apply))
    return not (line.span and line.span.derived) or any(
        isinstance(call.type, Num) for call in calls
    )


def _belongs(line: Line, derived: Span) -> bool:
    """Tell whether a line may become part of a derived one, under the comment that it will get."""
    (value,) = line.values
    if line.span is None or not line.span.derived:
        return False
    is_arithmetic = isinstance(value, Apply) and entry(BINARY, value.function)
    return line.span.location == derived.location or not (
        is_arithmetic and has_dtype(value.type, "fc")
    )


def _is_landmark(line: Line, reader: Line) -> bool:
    """Tell whether the user's code stays above a line: a loop, a branch or the backward sweep."""
    derived = line.span is not None and line.span.derived
    return bool(line.blocks) or (derived and isinstance(reader, Jump))


def _slots(line: Line) -> Iterator[tuple[list[Expr], int]]:
    """Yield, in the order of evaluation, the places in a line that are always evaluated."""

    def inside(operands: list[Expr], count: int) -> Iterator[tuple[list[Expr], int]]:
        for position, operand in enumerate(operands[:count]):
            if isinstance(operand, Apply):
                yield from inside(
                    operand.args, 1 if operand.is_one_of(*LAZY) else len(operand.args)
                )
            else:
                yield operands, position

    # The values of a parallel copy are better computed straight into their targets.
    if not isinstance(line, Copy) or len(line.values) == 1:
        yield from inside(line.values, len(line.values))


def _updates_in_place(value: Expr) -> bool:
    """Tell whether Python reads the target of this statement before it evaluates the value."""
    return isinstance(value, Apply) and value.function is Syntax.ACCUMULATE


def _errstate(span: Span | None) -> tuple[tuple[str, str], ...]:
    return span.errstate if span else ()


def _size(*values: Expr) -> int:
    return sum(1 for _ in parts_of(*values))
