"""The parameters of a callable, and the places of the arguments in a call."""

from __future__ import annotations

import inspect
from typing import Any

from tapec_runtime.introspection import signature_of

#: A position among a call's arguments, or one of its keywords.
Slot = int | str


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(signature_of(function).parameters)
    except (TypeError, ValueError):
        return {}


def positional_names(function: Any, count: int) -> list[str]:
    """Return a name for each of so many positional arguments."""
    names = [x.name for x in parameters_of(function).values() if x.kind < x.VAR_POSITIONAL]
    return [*names, *(f"arg{position}" for position in range(len(names), count))][:count]
