"""`checkpoint`: trades time for memory by computing again in the backward sweep."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from tapec_runtime.errors import ArgumentError


def checkpoint(target: Any) -> Any:
    """Mark a function, or the iterable of a loop, whose intermediate values are not to be kept.

    A function is run again in the backward sweep. `for t in checkpoint(range(n))` keeps about the
    square root of `n` states, and runs each stretch between them again. Random draws are replayed,
    and other effects, such as printing, are refused. Outside differentiation it does nothing.
    """
    if isinstance(target, Iterable):
        return target
    if not callable(target):
        raise ArgumentError(f"checkpoint takes a function or an iterable, not {target!r:.60}.")

    @functools.wraps(target)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return recomputed(target, *args, **kwargs)

    return checkpointed


def recomputed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function. The compiler and the tape know this call as one to make again."""
    return function(*args, **kwargs)
