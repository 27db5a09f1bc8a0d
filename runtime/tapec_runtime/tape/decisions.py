"""Lets a listener hear of the calls that a function makes, those with no derivative included.

A comparison or a rounding leaves no step, and at one point it needs none. Under an integral it may
be a jump that moves, and a replay has to check it. So whatever could decide something on an active
value is announced here.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Listener = Callable[[Any, Sequence[Any], dict[str, Any]], None]

#: By thread. While it is empty, nothing needs announcing.
listeners: dict[int, Listener] = {}


def announce(function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Tell this thread's listener, if it has one, of a call that is about to be made."""
    if listener := listeners.get(threading.get_ident()):
        with listening(None):
            listener(function, args, kwargs)


def unseen(what: str) -> None:
    """Tell the listener of a decision that has no spelling in NumPy, such as an exception."""
    announce(unseen, what)


def is_heard() -> bool:
    return threading.get_ident() in listeners


@contextlib.contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Make `listener`, or nothing, this thread's listener for a block."""
    thread = threading.get_ident()
    former = listeners.pop(thread, None)
    try:
        if listener:
            listeners[thread] = listener
        yield
    finally:
        listeners.pop(thread, None)
        if former:
            listeners[thread] = former
