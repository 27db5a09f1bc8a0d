"""Reorders neighbouring lines, so that a variable's new value can take the old one's name.

`ds = ds * r` goes below `dr = ds * s`, which would otherwise need a second name for `ds`. A stack
is made just before the loop that fills it.
"""

from __future__ import annotations

from tapec.backends.python.alias_groups import Memory
from tapec.backends.python.footprints import footprint_of_line
from tapec.backends.python.hints import namesakes
from tapec.backends.python.tree import Apply, Assign, Copy, Line, Syntax, lines_in, reads_of
from tapec.ir.nodes import Var
from tapec.ir.types import Stack

# How many lines an assignment may move past.
_REACH = 12


def schedule(parameters: list[Var], body: list[Line], memory: Memory) -> None:
    bearers = namesakes(parameters, list(lines_in(body)))
    _schedule(body, {var: bearer.name for var, bearer in bearers.items()}, memory)


def _schedule(block: list[Line], names: dict[Var, str], memory: Memory) -> None:
    for line in block:
        for inner in line.blocks:
            _schedule(inner, names, memory)
    destinations = {
        value: names[var]
        for line in block
        if isinstance(line, Copy)
        for var, value in zip(line.targets, line.values, strict=True)
    }
    for start in reversed(range(len(block))):
        match block[start]:
            case Assign([var], unpacks=False) if name := names[var] or destinations.get(var):
                block.insert(_place(block, start, name, names, memory), block.pop(start))
    _sink_stacks(block)


def _place(block: list[Line], start: int, name: str, names: dict[Var, str], memory: Memory) -> int:
    """Return the position of the last reader of an older `name` that a line can move past."""
    moved, place, footprint = block[start], start, None
    passed: list[Line] = []
    for position, line in enumerate(block[start + 1 : start + 1 + _REACH], start + 1):
        reads = reads_of(*line.values)
        if not isinstance(line, Assign) or moved.targets[0] in reads or not _are_kin(moved, line):
            break
        if any(names[var] == name for var in line.targets):
            break
        passed.append(line)
        if any(names[var] == name for var in reads):
            footprint = footprint or footprint_of_line(moved, memory)
            if not all(footprint.commutes_with(footprint_of_line(each, memory)) for each in passed):
                break
            place, passed = position, []
    return place


def _are_kin(moved: Line, line: Line) -> bool:
    """Tell whether two lines come from one statement of the user's, or the second only saves."""
    if not moved.span or not line.span or moved.span.errstate != line.span.errstate:
        return False
    saves = isinstance(line.values[0], Apply) and line.values[0].function is Syntax.PUSH
    return saves or moved.span.location == line.span.location


def _sink_stacks(block: list[Line]) -> None:
    waiting: dict[Var, Line] = {}
    lines: list[Line] = []
    for line in block:
        match line:
            case Assign([Var(Stack()) as stack], [Apply(function, [])]) if function is list:
                waiting[stack] = line
                continue
        if waiting:
            reads = (var for each in lines_in([line]) for var in reads_of(*each.values))
            lines += [waiting.pop(var) for var in reads if var in waiting]
        lines.append(line)
    block[:] = lines
