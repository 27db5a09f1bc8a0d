"""Loops over generators. The generator's body is inlined, with the loop's body at each `yield`.

So the two interleave just as they do in CPython, and no item is ever stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field

from tapec.frontend import calls, control, statements
from tapec.frontend.frames import Consumer
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import FALSE, Closure, Ref, Value
from tapec.ir.nodes import NONE, Const
from tapec.system.lean import dataclass


@dataclass(frozen=True, eq=False)
class Generator:
    """A call of a generator function, which has yet to start."""

    function: Closure | Const | Ref
    args: Sequence[Value]
    #: What is done to each item on its way, as by `map`.
    steps: tuple[Callable[[Value], Value], ...] = ()
    kwargs: dict[str, Value] = field(default_factory=dict)


def give(t: Tracer, item: Value) -> None:
    """Trace a `yield`."""
    consumer = t.frame.consumer
    assert consumer
    if t.frame.catchers and not consumer.is_managed:
        t.refuse("The compiler cannot follow a `yield` inside a `try` or a `with` block.")
    consumer.receive(item)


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

    calls.inline(
        t, generator.function, generator.args, generator.kwargs, Consumer(t.frame, receive)
    )
    control.leave(t, orelse)
