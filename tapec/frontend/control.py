"""Branches and jumps: traces each path, and merges their variables into IR regions.

There are no jumps in the IR. `break`, `continue` and `return` set flags in the scope, which are
merged like any variable, and what follows them is traced only where the flags allow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tapec.frontend.heap_joins import RESULT, Merger
from tapec.frontend.tracer import Tracer, Unreachable
from tapec.frontend.values import FALSE, TRUE, Heap, Value
from tapec.ir.nodes import UNDEFINED, Block, Const, If, Operand, Var, is_constant
from tapec.system.lean import dataclass

#: The rest of the pass, or of the function, is skipped.
SKIP = "<skipped>"
#: The innermost loop ends after this pass; it was by `break`; the function has returned.
STOP, BROKE, RETURNED = "<stop>", "<broke>", "<returned>"
FLAGS = (SKIP, STOP, BROKE, RETURNED)
_CHOICE = "<>"

Action = Callable[[], Any]


def flag(t: Tracer, name: str) -> Operand:
    value = t.heap[t.frame.scope][name]
    assert isinstance(value, Var | Const)
    return value


def set_flags(t: Tracer, value: Value, *names: str) -> None:
    scope = t.frame.scope
    t.heap[scope] = {**t.heap[scope], **dict.fromkeys(names, value)}


@dataclass
class Path:
    """One arm of a branch. Its heap is None if it always raises."""

    block: Block
    heap: Heap | None
    #: The conditions whose outcome is known on this path.
    outcomes: dict[Operand, bool]

    def extend(self, t: Tracer, action: Action | None) -> Path:
        if action and self.heap is not None:
            outer = t.outcomes
            t.heap, t.outcomes = self.heap, self.outcomes
            try:
                with t.inside(self.block):
                    action()
                self.heap, self.outcomes = t.heap, t.outcomes
            except Unreachable:
                self.heap = None
            finally:
                t.outcomes = outer
        return self

    def has(self, t: Tracer, name: str) -> bool:
        return self.heap is not None and is_constant(self.heap[t.frame.scope][name], True)


def branch(
    t: Tracer,
    condition: Operand,
    then: Action | None,
    orelse: Action | None = None,
    rest: Action | None = None,
) -> bool:
    """Trace both arms of a branch, and merge them.

    If just one arm always jumps, `rest` is traced at the end of the other. Tells whether it was.
    """
    if isinstance(condition, Const) or condition in t.outcomes:
        holds = condition.value if isinstance(condition, Const) else t.outcomes[condition]
        if action := then if holds else orelse:
            action()
        return False
    base, span = t.heap, t.span
    paths = [
        Path(Block(), dict(base), _assuming(t, condition, holds)).extend(t, action)
        for holds, action in ((True, then), (False, orelse))
    ]
    going = [path for path in paths if path.heap is not None and not path.has(t, SKIP)]
    absorbs = rest is not None and len(going) == 1 and all(path.heap for path in paths)
    if absorbs:
        going[0].extend(t, rest)

    left, right = paths
    if left.heap is None or right.heap is None:
        survivor = left if left.heap is not None else right
        arms = [Block() if path is survivor else path.block for path in paths]
        t.add(If([], condition, arms[0], arms[1], span))
        t.block.statements += survivor.block.statements
        if survivor.heap is None:
            raise Unreachable
        t.heap, t.outcomes = survivor.heap, survivor.outcomes
        return absorbs

    _forget_returned(t, left, right)
    merger = Merger(t, base, left.heap, right.heap)
    t.heap = merger.merge()
    left.block.yields = [phi.left for phi in merger.phis]
    right.block.yields = [phi.right for phi in merger.phis]
    t.add(If([phi.merged for phi in merger.phis], condition, left.block, right.block, span))
    return absorbs


def _assuming(t: Tracer, condition: Operand, holds: bool) -> dict[Operand, bool]:
    negated = t.negations.get(condition)
    return t.outcomes | {condition: holds} | ({negated: not holds} if negated else {})


def _forget_returned(t: Tracer, *paths: Path) -> None:
    """Mark the variables of a path that has returned as never read."""
    scope = t.frame.scope
    names = [name for path in paths if path.heap for name in path.heap[scope]]
    for path in paths:
        if path.heap and path.has(t, RETURNED) and not (t.frame.captured or t.frame.catchers):
            kept = {name: path.heap[scope][name] for name in (*FLAGS, RESULT)}
            path.heap[scope] = dict.fromkeys(names, UNDEFINED) | kept


def choose(
    t: Tracer, condition: Operand, then: Callable[[], Value], orelse: Callable[[], Value]
) -> Value:
    """Trace `then() if condition else orelse()`."""
    scope = t.frame.scope
    branch(
        t,
        condition,
        lambda: t.write(scope, _CHOICE, then()),
        lambda: t.write(scope, _CHOICE, orelse()),
    )
    record = dict(t.heap[scope])
    chosen = record.pop(_CHOICE)
    t.heap[scope] = record
    return chosen


def unless(t: Tracer, name: str, action: Action) -> None:
    """Trace `action` where `SKIP` or, between passes, `STOP` is not set. Then no flag is."""

    def cleared() -> None:
        set_flags(t, FALSE, *FLAGS)
        action()

    branch(t, flag(t, name), lambda: set_flags(t, TRUE, name), cleared)


def unrolled(t: Tracer, passes: Iterable[Action], orelse: Action | None = None) -> None:
    """Trace a loop whose passes are known, one after the other."""
    for body in passes:
        unless(t, STOP, body)
        set_flags(t, FALSE, SKIP)
        if is_constant(flag(t, STOP), True):
            break
    leave(t, orelse)


def leave(t: Tracer, orelse: Action | None) -> None:
    """End a loop, and trace its `else` clause."""
    broke, returned = flag(t, BROKE), flag(t, RETURNED)
    set_flags(t, returned, SKIP, STOP, BROKE)
    if orelse:

        def finished() -> None:
            set_flags(t, FALSE, *FLAGS)
            orelse()

        branch(t, broke, None, finished)
