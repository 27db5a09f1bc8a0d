"""Predictive commoning: keeps in registers the few elements that a recurrence slides over.

In `e[t] = y[t] - a * e[t - 1]`, each pass would wait for the last one's store to come back from
memory. Here `e[t - 1]` becomes a carried value instead. So does `y[i]` in a loop over `j` that does
`y[i] += a[i, j]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Write
from tapec.backends.native.passes.iterations import meetings
from tapec.backends.native.passes.recurrences import Carried, Surroundings

_WIDEST = 8


class Window(NamedTuple):
    """Accesses to one row of a buffer, by how many passes each is ahead of the hindmost."""

    writes: dict[int, Write]
    loads: dict[int, Expr]

    def element(self, ahead: int) -> Expr:
        place, write = next(iter(self.writes.items()))
        return ex.at_position([write.target], [ex.axis(0) + (ahead - place)])[0]


def find_window(
    aliasing: Aliasing, writes: Sequence[Write], loads: Sequence[Expr], depth: int
) -> Window | None:
    """Return accesses that meet only one another, and of which one waits for an earlier pass."""
    for write in writes:
        # Sums commute, but in a window they have to be made in turn.
        plain = [each._replace(combine=None) for each in writes]
        met = [
            m[1:] for m in meetings(aliasing, plain, loads, 1, depth) if m[0].target is write.target
        ]
        lags = [lag for _, (lag,) in met if lag is not None]
        if len(lags) < len(met) or max(lags) - min(lags) > _WIDEST:
            continue
        window = Window({}, {})
        for (other, _), lag in zip(met, lags, strict=True):
            if isinstance(other, Write):
                window.writes[max(lags) - lag] = writes[plain.index(other)]
            else:
                window.loads[max(lags) - lag] = other
        accesses = [*window.loads.items(), *((k, w.target) for k, w in window.writes.items())]
        is_regular = len(accesses) == len(met) and all(window.element(k) is x for k, x in accesses)
        # Stores that wait for the end of the loop would be missed by a Ctrl-C.
        is_seen = not aliasing.visible.isdisjoint(aliasing.origins(write.buffer))
        is_steady = _is_steady(write.target, depth)
        waits = bool(window.loads) and min(window.loads) < max(window.writes)
        if is_regular and is_steady and waits and not (is_seen and len(window.writes) > 1):
            return window
    return None


def _is_steady(element: Expr, depth: int) -> bool:
    return not any(index.loads or index.depth > depth for index in element.args)


def find_total(
    aliasing: Aliasing, writes: Sequence[Write], loads: Sequence[Expr], depth: int
) -> Write | None:
    """Return a write that updates the same element in every pass, and meets no other access."""
    for write in writes:
        target = write.target
        if write.combine or target.axes or target not in loads or not _is_steady(target, depth):
            continue
        met = [
            other for one, other, _ in meetings(aliasing, writes, loads, 1, depth) if one is write
        ]
        is_seen = not aliasing.visible.isdisjoint(aliasing.origins(write.buffer))
        if all(other is write or other is target for other in met) and not (is_seen and writes[1:]):
            return write
    return None


def hold(total: Write, count: Expr, around: Surroundings) -> tuple[list[Carried], dict[Expr, Expr]]:
    """Return the value that is carried in place of a write, and what stands for its load."""
    target, depth = total.target, around.depth
    state, result = (ex.variable(target.dtype, d) for d in (depth + 1, depth))
    (initial,) = _filled([target], count, around)
    _empty([Write(target, result)], count, around)
    return [Carried(state, initial, total.value, result)], {target: state}


def _filled(elements: list[Expr], count: Expr, around: Surroundings) -> list[Expr]:
    """Load elements ahead of the loop. If it has no passes, they need not exist."""
    initial, loaded = ([ex.variable(x.dtype, around.depth + k) for x in elements] for k in (0, 1))
    filling = Block([*map(nodes.Let, loaded, elements)], [*loaded])
    zeros = Block([], [ex.constant(0, x.dtype) for x in elements])
    around.before.append(nodes.If([*initial], count > 0, filling, zeros))
    return initial


def _empty(writes: list[Write], count: Expr, around: Surroundings) -> None:
    emptying = Block([Kernel((), [write]) for write in writes])
    around.after.append(nodes.If([], count > 0, emptying, Block()))


def slide(
    window: Window, count: Expr, around: Surroundings
) -> tuple[list[Carried], Write, dict[Expr, Expr]]:
    """Return new carried values, the one write that is left, and what stands for each load."""
    depth, front, stored = around.depth, max(window.writes), min(window.writes)
    dtype = window.element(0).dtype
    states = [*(ex.variable(dtype, depth + 1) for _ in range(front)), window.element(front)]
    updated = [
        window.writes[k].onto(old) if k in window.writes else old for k, old in enumerate(states)
    ]
    results = [ex.variable(dtype, depth) for _ in range(front)]

    def at(ahead: int, step: Expr) -> Expr:
        return ex.at_position([window.element(ahead)], [step])[0]

    initial = _filled([at(k, ex.ZERO) for k in range(front)], count, around)
    _empty([Write(at(k, count), results[k]) for k in range(stored, front)], count, around)
    carried = list(map(Carried, states, initial, updated[1:], results))
    replacements = {load: states[k] for k, load in window.loads.items() if k < front}
    return carried, Write(window.element(stored), updated[stored]), replacements
