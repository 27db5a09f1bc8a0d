"""`debug_nans`: the switch, and the error that names what made a gradient's NaN or inf.

The compiled code and the tape each follow such values in their own way, and report them here.
"""

from __future__ import annotations

import cmath
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.errors import Location, NonFiniteError, caller_location
from tapec_runtime.registry import lookup, name_of

watching = contextvars.ContextVar("debug_nans", default=False)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Raise `NonFiniteError` for a gradient that holds a NaN or an inf, naming what made it.

    The error quotes the line and the operation where the value first appeared. One that the
    function discards, as in the other arm of `np.where`, is not reported. Derivatives run more
    slowly inside the block, which covers the present thread only.
    """
    token = watching.set(True)
    try:
        yield
    finally:
        watching.reset(token)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    token = watching.set(False)
    try:
        yield
    finally:
        watching.reset(token)


class Culprit(NamedTuple):
    """Where a value that is not finite first appeared."""

    #: "a NaN" or "an inf".
    flaw: str
    #: What made it, as in "made by np.log".
    source: str
    location: Location | None


class LocatedSteps(list[Any]):
    """A tape's list of steps, which notes the user's line as each is added."""

    def __init__(self) -> None:
        self.locations: dict[Any, Location | None] = {}

    def append(self, step: Any) -> None:
        self.locations[step] = caller_location()
        super().append(step)


def flaw_in(value: Any) -> str:
    """Return "a NaN" or "an inf" if a number, an array or a tuple of them holds one."""
    if isinstance(value, tuple):
        return next(filter(None, map(flaw_in, value)), "")
    if isinstance(value, float | complex):
        return "a NaN" if cmath.isnan(value) else "an inf" if cmath.isinf(value) else ""
    inexact = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc"
    if not inexact or np.isfinite(value).all():
        return ""
    return "a NaN" if np.isnan(value).any() else "an inf"


def operation_name(function: Any) -> str:
    """Return the name of a function, or NumPy's for an operator."""
    rule = lookup(function)
    is_operator = getattr(function, "__module__", None) == "_operator"
    name = name_of(rule.function if rule and is_operator else function)
    return name.removeprefix("_operator.").removeprefix("builtins.")


def error_for(flaw: str, culprit: Culprit | None) -> NonFiniteError:
    cause = f"The gradient holds {flaw}"
    if culprit is None:
        return NonFiniteError(f"{cause}, from a sum of cotangents that overflowed.")
    link = "" if culprit.flaw == flaw else f" which comes from {culprit.flaw}"
    advice = "Keep the operands inside its domain, or discard those elements with np.where."
    return NonFiniteError(
        f"{cause},{link} {culprit.source}.",
        advice if culprit.source.startswith("made") else "",
        culprit.location,
    )
