"""`.explain()`: describes a derivative to `tapec.inspection`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from tapec.api.derivative import Derivative
from tapec.api.gradients import Gradient
from tapec.api.specialisation import CALLS_BEFORE_NATIVE, Specialisation
from tapec.backends import native
from tapec.inspection import survey
from tapec.inspection.engines import Code
from tapec.inspection.explanation import Explanation


def explain(
    derivative: Derivative,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    title: str = "",
    facts: dict[str, str] | None = None,
) -> Explanation:
    """The `title` and the `facts` are those of a callable that the derivative works for."""
    if replay := derivative._replaying(args, kwargs):
        return explain(replay, args, kwargs)
    is_taped = derivative._backend == "tape" or (
        not (args or kwargs or derivative._latest) and derivative._paths is not None
    )
    found = None if is_taped else derivative._described(args, kwargs)
    subject = survey.Subject(
        (title or repr(derivative))[1:-1],
        derivative.primal,
        _plain_function(derivative.primal),
        derivative._wrt if isinstance(derivative._wrt, tuple) else (derivative._wrt,),
        derivative._backend,
        (derivative._paths or ()) if found is None or found is derivative._latest else (),
        found.outcome.sources if found else (),
        _code(derivative, found) if found else None,
        found.error if found else None,
        facts or {},
    )
    return survey.explain(subject)


def _code(derivative: Derivative, found: Specialisation) -> Code | None:
    if not found.compiled:
        return None
    if found.is_native:
        why_numpy = ""
    elif derivative._backend == "numpy":
        why_numpy = 'backend="numpy" asks for it'
    elif obstacle := native.obstacle():
        why_numpy = obstacle
    elif found.seconds_left > 0:
        why_numpy = "it is long; it becomes machine code once its calls have earned the wait"
    else:
        why_numpy = f"it has no loop; it becomes machine code at call {CALLS_BEFORE_NATIVE}"
    is_reverse = bool(found.compiled.backward) or isinstance(derivative, Gradient)
    return Code(found.compiled, found.function, is_reverse, why_numpy, found.built)


def _plain_function(function: Any) -> Any:
    """Return the Python function inside a method, a partial, a derivative or a callable object."""
    while not inspect.isfunction(function):
        if isinstance(function, Derivative | functools.partial):
            function = function.primal if isinstance(function, Derivative) else function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            return inspect.getattr_static(type(function), "__call__", None)
    return inspect.unwrap(function)
