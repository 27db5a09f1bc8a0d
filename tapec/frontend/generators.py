"""Loops over generators. The generator's body is inlined, with the loop's body at each `yield`.

So the two interleave just as they do in CPython, and no item is ever stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tapec.frontend import calls, control, statements
from tapec.frontend.frames import Consumer
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import FALSE, Closure, Value
from tapec.ir.nodes import NONE, Const
from tapec.system.lean import dataclass


@dataclass(frozen=True, eq=False)
class Generator:
    """A call of a generator function, which has yet to start."""

    function: Closure | Const
    args: Sequence[Value]
    #: What is done to each item on its way, as by `map`.
    steps: tuple[Callable[[Value], Value], ...] = ()


def loop(
    t: Tracer, generator: Generator, body: Callable[[Value], None], orelse: control.Action | None
) -> None:
    """Trace a `for` loop of the current frame over a generator."""
    place = list(t.frames), t.path, t.node, t.span

    def receive(item: Value) -> None:
        inner = t.frames, t.path, t.node, t.span
        t.frames, t.path, t.node, t.span = place
        try:
            control.set_flags(
                t, FALSE, *control.FLAGS
            )  # Or else the generator would have been left.
            for step in generator.steps:
                item = step(item)
            body(item)
            stop = control.flag(t, control.STOP)
            control.set_flags(t, FALSE, control.SKIP, control.STOP)
        finally:
            t.frames, t.path, t.node, t.span = inner
        control.branch(t, stop, lambda: statements.give(t, NONE))

    calls.inline(t, generator.function, generator.args, {}, Consumer(t.frame, receive))
    control.leave(t, orelse)
