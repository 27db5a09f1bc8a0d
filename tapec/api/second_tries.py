"""Decides who makes a call that compiled code has given up: other compiled code, or the tape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tapec.frontend import coverage
from tapec.frontend.effort import FIRST_ALLOWANCE
from tapec.system.locks import compiling
from tapec_runtime.errors import (
    USE_AUTO,
    CompileError,
    Crowded,
    Diverged,
    NeedsCare,
    SpeculationError,
    Unforeseen,
)

if TYPE_CHECKING:
    from tapec.api.derivative import Derivative
    from tapec.api.specialisation import Specialisation

# Code that has met this many branches that it left out is replaced.
_MOST_MISSES = 3


class GivenBack(SpeculationError):
    """Compiled code has raised `error`, and the call has been undone."""

    def __init__(self, found: Specialisation, error: Exception) -> None:
        super().__init__("Compiled code has given a call back.")
        self.found, self.error = found, error

    def refusal(self) -> CompileError:
        """Return the error for a back end that has no tape to make the call again."""
        cause = f"Compiled code cannot catch this {type(self.error).__name__}: {self.error}"
        return CompileError(cause, USE_AUTO)


def second_try(
    derivative: Derivative, error: SpeculationError, args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """Return how to make the call again, or None if it cannot be."""
    cause = error.error if isinstance(error, GivenBack) else error
    if isinstance(cause, Diverged):  # That is for whoever made the recording.
        return None
    call = derivative._bound(args, kwargs)
    with compiling:
        found = derivative._known(*call)
        is_undone = isinstance(error, GivenBack) and error.found is found
        if found and isinstance(cause, Crowded):  # Nothing has shown yet.
            if cause.cause not in found.allowed.crowded:
                allowed = found.allowed._replace(crowded=(*found.allowed.crowded, cause.cause))
                derivative._replace(found, call, allowed, math.inf)
            return functools.partial(derivative, *args, **kwargs)
        if not (found and (is_undone or found.can_run_twice)):
            return None
        is_caught = bool(found.restart and isinstance(cause, found.restart.caught))
        if isinstance(cause, Unforeseen):
            coverage.taken.add(cause.arm)
            found.record.misses += 1
            if found.record.misses >= _MOST_MISSES:
                found.give_up(cause)
                derivative._forget_entry()
        elif isinstance(cause, SpeculationError) or is_caught:
            mistaken = "real_powers" if isinstance(cause, SpeculationError) else "no_errors"
            mistaken = "no_inner_nans" if isinstance(cause, NeedsCare) else mistaken
            if getattr(found.relies_on, mistaken):
                allowed = found.allowed.where(mistaken, False)
                allowance = max(found.record.allowance, FIRST_ALLOWANCE)
                derivative._replace(found, call, allowed, allowance)
                return functools.partial(derivative, *args, **kwargs)
            if not derivative._is_auto:
                return None
    return functools.partial(derivative._counted, found, cause if is_caught else None, *call)
