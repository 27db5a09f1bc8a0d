"""Branches and loops: traces each path, and merges their variables into IR regions.

There are no jumps in the IR. `break`, `continue` and `return` set flags in the scope, which are
merged like any variable, and what follows them is traced only where the flags allow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tapec.frontend.merging import RESULT, Merger
from tapec.frontend.tracer import Tracer, Unreachable
from tapec.frontend.values import FALSE, TRUE, Heap, Maybe, Value, is_constant
from tapec.ir import types
from tapec.ir.nodes import UNDEFINED, Block, Const, If, Loop, Operand, Var

#: The rest of the pass, or of the function, is skipped.
SKIP = "<skipped>"
#: The innermost loop ends after this pass; it was by `break`; the function has returned.
STOP, BROKE, RETURNED = "<stop>", "<broke>", "<returned>"
FLAGS = (SKIP, STOP, BROKE, RETURNED)
_CHOICE = "<>"
_MOST_PASSES = 30

Action = Callable[[], Any]


def flag(t: Tracer, name: str) -> Operand:
    value = t.heap[t.frame.scope][name]
    assert isinstance(value, Var | Const)
    return value


def set_flags(t: Tracer, value: Value, *names: str) -> None:
    scope = t.frame.scope
    t.heap[scope] = {**t.heap[scope], **dict.fromkeys(names, value)}


@dataclass
class _Path:
    """One arm of a branch. Its heap is None if it always raises."""

    block: Block
    heap: Heap | None
    #: The conditions whose outcome is known on this path.
    outcomes: dict[Operand, bool]

    def extend(self, t: Tracer, action: Action | None) -> _Path:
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
        _Path(Block(), dict(base), _assuming(t, condition, holds)).extend(t, action)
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


def _forget_returned(t: Tracer, *paths: _Path) -> None:
    """Mark the variables of a path that has returned as never read."""
    scope = t.frame.scope
    names = [name for path in paths if path.heap for name in path.heap[scope]]
    for path in paths:
        if path.heap and path.has(t, RETURNED) and not t.frame.captured:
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
    _leave(t, orelse)


def _leave(t: Tracer, orelse: Action | None) -> None:
    broke, returned = flag(t, BROKE), flag(t, RETURNED)
    set_flags(t, returned, SKIP, STOP, BROKE)
    if orelse:

        def finished() -> None:
            set_flags(t, FALSE, *FLAGS)
            orelse()

        branch(t, broke, None, finished)


def loop(
    t: Tracer,
    bounds: tuple[Operand, Operand, Operand] | None,
    body: Callable[[Var], None],
    assigned: Iterable[str] = (),
    orelse: Action | None = None,
) -> None:
    """Trace a loop's body again and again, until the types of the values it carries settle.

    `assigned` names variables that the body is expected to change, which saves a pass.
    """
    site, span, entry = t.site, t.span, t.heap
    if site in t.facts.unrolled:
        t.facts.unrolled.remove(site)
        t.facts.rolled.add(site)
    header, initial = _first_header(t, assigned)
    for _ in range(_MOST_PASSES):
        index, unbound_reads = Var(types.INT), t.unbound_reads
        had_unknown_code = t.first_unknown_code
        t.loops.append(site)
        try:
            path = _Path(Block(), dict(header), t.outcomes).extend(
                t, lambda index=index: body(index)
            )  # type: ignore[misc]
            # Without a heap, the first pass raises, if there is one.
            t.heap = dict(header) if path.heap is None else path.heap
            stop = flag(t, STOP)
            set_flags(t, FALSE, SKIP, STOP)
            merger = Merger(t, entry, header, t.heap, initial.keys())
            after = merger.merge()
        finally:
            t.loops.pop()
        same_reads = had_unknown_code is t.first_unknown_code
        if same_reads and _has_settled(t, merger, initial, t.unbound_reads > unbound_reads):
            break
        initial = {phi.merged: initial.get(phi.left, phi.left) for phi in merger.phis}  # type: ignore[arg-type]
        # A pass starts only if the one before did not stop the loop.
        record = {name: value for name, value in after[t.frame.scope].items() if name != RESULT}
        header = {**after, t.frame.scope: record | dict.fromkeys(FLAGS, FALSE)}
    else:
        t.refuse("The types of this loop's variables keep changing from pass to pass.")

    phis = merger.phis
    carried = [
        phi.left if phi.left in initial else Var(phi.merged.type, phi.merged.name) for phi in phis
    ]
    path.block.yields = [UNDEFINED if path.heap is None else phi.right for phi in phis]
    t.heap = after
    t.add(
        Loop(
            results=[phi.merged for phi in phis],
            index=index,
            bounds=bounds,
            carried=carried,  # type: ignore[arg-type]
            initial=[initial.get(phi.left, phi.left) for phi in phis],  # type: ignore[arg-type]
            body=path.block,
            span=span,
            stop=None if is_constant(stop, False) else stop,
        )
    )
    record = header[t.frame.scope]
    t.settled[site] = {name: value.type for name, value in record.items() if isinstance(value, Var)}
    _leave(t, orelse)


def _first_header(t: Tracer, assigned: Iterable[str]) -> tuple[Heap, dict[Var, Operand]]:
    """Return a first guess at the heap as a pass starts, and the initial value of what it carries."""
    scope, settled = t.frame.scope, t.settled.get(t.site, {})
    record, initial = dict(t.heap[scope]), {}

    def carry(value: Any, name: str) -> Any:
        if isinstance(value, Maybe):
            return Maybe(
                carry(value.present, f"has_{name}"), carry(value.value, name), value.absent
            )
        if not (isinstance(value, Var | Const) and isinstance(value.type, types.Num)):
            return value
        variable = Var(types.join(value.type, settled.get(name, types.NEVER)), name)
        initial[variable] = value
        return variable

    for name in dict.fromkeys(assigned):
        if name in record:
            record[name] = carry(record[name], name)
    return {**t.heap, scope: record}, initial


def _has_settled(
    t: Tracer, merger: Merger, initial: dict[Var, Operand], read_unbound: bool
) -> bool:
    """Tell whether the header that a pass was traced from allows for all that the pass does."""
    scope = t.frame.scope
    before, after = merger.left[scope], merger.heap[scope]
    # The body cannot have depended on the flags, or on names that it binds before reading them.
    harmless: set[Any] = set()
    for name, value in after.items():
        if name in FLAGS or name == RESULT or (name not in before and not read_unbound):
            harmless.update(_variables_of(value, merger))
    if merger.widened - harmless:
        return False
    return all(
        phi.merged in harmless or (phi.left in initial and phi.left.type == phi.merged.type)
        for phi in merger.phis
    )


def _variables_of(value: Any, merger: Merger) -> set[Any]:
    """Return the parts of a merged value that the merger made."""
    found, pending = set(), [value]
    while pending:
        part = pending.pop()
        if part not in found:
            found.add(part)
            if isinstance(part, Maybe):
                pending += [part.present, part.value]
            elif part in merger.heap and part not in merger.base and not part.external:
                pending += merger.heap[part].values()
            else:
                pending += getattr(part, "items", ())
    return found
