"""`.export()`: describes a derivative to `tapec.export`."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from tapec.api import arguments
from tapec.api.calls import moved_slots
from tapec.api.derivative import Derivative
from tapec.export import module
from tapec.system.signatures import Slot
from tapec_runtime.errors import ExportError


def export(
    derivative: Derivative,
    path: str | os.PathLike[str],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> None:
    found = derivative._whole(args, kwargs, stands_alone=True)
    if error := found.error:
        cause = f"Only a function that compiles whole can be exported. {error.cause}"
        raise ExportError(cause, "Rewrite that line, or keep using tapec itself.", error.location)
    subject = module.Subject(
        derivative._name,
        derivative.primal,
        f"wrt={derivative._wrt!r}" + ", has_aux=True" * derivative._has_aux,
        _converted(derivative, args, kwargs),
        functools.partial(moved_slots, derivative),
        None if isinstance(derivative.primal, Derivative) else derivative._position,
    )
    module.export(subject, found.outcome, path)


def _converted(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Slot]:
    """Return the slots whose example holds whole numbers, which a derivative takes as floats."""
    if not args and not kwargs:
        return []
    new_args, new_kwargs, slots = arguments.bind(derivative.primal, derivative._wrt, args, kwargs)
    given = dict([*enumerate(args), *kwargs.items()])
    bound = dict([*enumerate(new_args), *new_kwargs.items()])
    return [slot for slot in slots if slot in given and bound[slot] is not given[slot]]
