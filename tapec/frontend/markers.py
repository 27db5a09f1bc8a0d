"""`checkpoint`: trades time for memory by computing again in the backward sweep."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any

from tapec_runtime.errors import ArgumentError


def checkpoint(target: Any) -> Any:
    """Mark a function or a loop whose intermediate values are computed again, and not kept.

    It never changes the gradient, and outside differentiation it does nothing.

    Parameters
    ----------
    target : callable or iterable
        A function, of which only the arguments are kept. Or the iterable of a `for`, of whose `n`
        states about `sqrt(n)` are kept.

    Returns
    -------
    callable or iterable
        Behaves as `target` does.

    Examples
    --------
    >>> import tapec
    >>> def simulate(u):
    ...     for _ in tapec.checkpoint(range(10)):
    ...         u = 2 * u
    ...     return u
    >>> print(tapec.grad(simulate)(1.0))
    1024.0
    """
    if isinstance(target, Iterable):
        tape = _tape()
        return tape.loop(target) if tape else target
    if not callable(target):
        raise ArgumentError(f"checkpoint takes a function or an iterable, not {target!r:.60}.")

    @functools.wraps(target)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return recomputed(target, *args, **kwargs)

    return checkpointed


def recomputed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function. The compiler and the tape know this call as one to make again."""
    tape = _tape()
    return tape.call(function, args, kwargs) if tape else function(*args, **kwargs)


def _tape() -> Any:
    """Return the tape's side of checkpoints, unless nothing can be recording yet."""
    if "tapec_runtime.tape" not in sys.modules:
        return None
    from tapec_runtime.tape import checkpointing

    return checkpointing
