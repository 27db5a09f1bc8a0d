"""Loops that stay loops: finds what each carries from pass to pass, and with which types."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tapec.artifacts import guards
from tapec.artifacts.guards import Truth
from tapec.frontend import control
from tapec.frontend.control import FLAGS, SKIP, STOP, Path, flag, set_flags
from tapec.frontend.heap_joins import RESULT, Merger, Phi
from tapec.frontend.tracer import INNER, Restart, Tracer
from tapec.frontend.values import FALSE, Heap, Maybe, may_be_unbound
from tapec.ir import types
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Loop,
    Operand,
    Statement,
    Var,
    is_constant,
)

Bounds = tuple[Operand, Operand, Operand]
#: Traces one pass, given its index.
Body = Callable[[Operand], None]
_MOST_PASSES, _FEW_PASSES, _LAYERS, _LONGEST = 30, 8, 6, 2**20


def loop(
    t: Tracer,
    bounds: Bounds | None,
    body: Body,
    assigned: Iterable[str] = (),
    orelse: control.Action | None = None,
) -> None:
    """Trace a loop. Naming the variables that it will change, in `assigned`, saves a pass."""
    if t.site in t.facts.unrolled:
        t.facts.unrolled.remove(t.site)
        t.facts.rolled.add(t.site)
    if bounds and t.site in t.facts.peeled:
        _peeled(t, bounds, body, assigned)
    else:
        rolled(t, bounds, body, assigned, may_peel=True)
        if _is_over_layers(t, t.block.statements[-1]):
            t.facts.unrolled.add(t.site)
            raise Restart
    control.leave(t, orelse)


def _is_over_layers(t: Tracer, loop: Statement) -> bool:
    """Tell a short loop of array expressions, in an inner derivative that has an outer one.

    Unrolled, it needs no stacks, and other inner derivatives can share its values.
    """
    if INNER not in t.path or t.order + t.path.count(INNER) < 2:
        return False
    if t.loops or t.in_library or t.site in t.facts.rolled or not isinstance(loop, Loop):
        return False
    return (
        all(map(t.as_term, loop.bounds or ()))
        and _likely_passes(t, loop.bounds) <= _LAYERS
        and any(types.is_array(each.type) for each in loop.carried)
        and all(isinstance(x, Call) and x.effect is Effect.PURE for x in loop.body.statements)
    )


def _peeled(t: Tracer, bounds: Bounds, body: Body, assigned: Iterable[str]) -> None:
    """Trace the first pass apart from the rest, so that each has exact types."""
    start, stop, step = bounds
    assert isinstance(step, Const)

    def passes() -> None:
        body(start)
        set_flags(t, FALSE, SKIP)
        second = (
            Const(start.value + step.value)
            if isinstance(start, Const)
            else t.emit(operator.add, [start, step], types.INT)
        )
        control.unless(t, STOP, lambda: rolled(t, (second, stop, step), body, assigned))

    low, high = (start, stop) if step.value > 0 else (stop, start)
    first, last = t.as_term(low), t.as_term(high)
    if first and last and first[1] < last[1]:
        t.externals.guard.require(Truth(guards.applied(operator.lt, first[0], last[0])))
        passes()
    else:
        control.branch(t, t.emit(operator.lt, [low, high], types.BOOL), passes)


def _blurs(phi: Phi) -> bool:
    """Tell whether a variable starts as one kind of number and goes on as another."""
    left, right, merged = (each.type for each in (phi.left, phi.right, phi.merged))
    if not (
        isinstance(left, types.Num)
        and isinstance(right, types.Num)
        and isinstance(merged, types.Num)
    ):
        return False
    return left.is_exact and right.is_exact and not merged.is_exact


def rolled(
    t: Tracer,
    bounds: Bounds | None,
    body: Body,
    assigned: Iterable[str],
    recomputed: bool = False,
    may_peel: bool = False,
) -> None:
    """Trace a loop's body again and again, until the types of the values it carries settle."""
    site, span, entry = t.site, t.span, t.heap
    header, initial = _first_header(t, assigned)
    passes, looped = _likely_passes(t, bounds), t.looped
    for _ in range(_MOST_PASSES):
        t.looped = looped
        index, unbound_reads = Var(types.INT), t.unbound_reads
        t.counters[index] = frozenset([site])
        changes = t.first_unknown_code, t.has_blind_write
        t.loops.append(site)
        t.repeats *= passes
        try:
            path = Path(Block(), dict(header), t.outcomes).extend(t, partial(body, index))
            # Without a heap, the first pass raises, if there is one.
            t.heap = dict(header) if path.heap is None else path.heap
            stop = flag(t, STOP)
            set_flags(t, FALSE, SKIP, STOP)
            merger = Merger(t, entry, header, t.heap, initial.keys())
            after = merger.merge()
        finally:
            t.loops.pop()
            t.repeats /= passes
        can_peel = may_peel and bounds and isinstance(bounds[2], Const) and bounds[2].value
        if can_peel and any(map(_blurs, merger.phis)):
            t.facts.peeled.add(site)
            raise Restart
        same_reads = changes == (t.first_unknown_code, t.has_blind_write)
        if same_reads and _has_settled(t, merger, initial, t.unbound_reads > unbound_reads):
            break
        initial = {phi.merged: initial.get(phi.left, phi.left) for phi in merger.phis}
        # A pass starts only if the one before did not stop the loop.
        header = dict(after)
        for scope in t.frame.looping_scopes:
            record = {name: value for name, value in after[scope].items() if name != RESULT}
            header[scope] = record | dict.fromkeys(FLAGS, FALSE)
    else:
        t.refuse("The types of this loop's variables keep changing from pass to pass.")

    if t.is_in_package and not is_constant(stop, False):  # Its range only caps an iteration.
        t.looped = looped + (t.looped - looped) * min(_FEW_PASSES / passes, 1)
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
            initial=[initial.get(phi.left, phi.left) for phi in phis],
            body=path.block,
            span=span,
            recomputed=recomputed,
            stop=None if is_constant(stop, False) else stop,
        )
    )
    record = header[t.frame.scope]
    t.settled[site] = {name: value.type for name, value in record.items() if isinstance(value, Var)}


def _likely_passes(t: Tracer, bounds: Bounds | None) -> int:
    """Guess how long a loop is. A package's open-ended ones are mostly short iterations."""
    ends = [t.as_term(end) for end in bounds or ()]
    if ends and all(end and isinstance(end[1], int) for end in ends) and ends[2][1]:  # type: ignore[index]
        return max(len(range(*(end[1] for end in ends))[:_LONGEST]), 1)  # type: ignore[index]
    return _FEW_PASSES if t.is_in_package else 1000


def _first_header(t: Tracer, assigned: Iterable[str]) -> tuple[Heap, dict[Operand, Operand]]:
    """Return a guess at the heap as a pass starts, and the initial value of what it carries."""
    scope, settled = t.frame.scope, t.settled.get(t.site, {})
    record = dict(t.heap[scope])
    initial: dict[Operand, Operand] = {}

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
    t: Tracer, merger: Merger, initial: dict[Operand, Operand], read_unbound: bool
) -> bool:
    """Tell whether the header that a pass was traced from allows for all that the pass does."""
    # The body cannot have depended on the flags, or on names that it binds before reading them.
    harmless: set[Any] = set()
    for scope in t.frame.looping_scopes:
        for name, value in merger.heap[scope].items():
            is_temporary = name not in merger.left[scope] and not read_unbound
            if is_temporary and may_be_unbound(merger.right[scope][name]):
                if name in t.facts.remembered:
                    continue
                t.forgotten.add(name)
            if name in FLAGS or name == RESULT or is_temporary:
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
