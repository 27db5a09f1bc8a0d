"""The parameters of a callable, and the places of the arguments in a call."""

from __future__ import annotations

import inspect
from typing import Any

#: A position among a call's arguments, or one of its keywords.
Slot = int | str


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}
