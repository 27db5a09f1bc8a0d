"""The hooks of code that runs under `debug_nans`, which also sees loops and plain operations."""

from __future__ import annotations

import operator
from types import ModuleType
from typing import Any

import numpy as np

from tapec.fallback import calls, containers
from tapec.fallback.operators import ARITHMETIC, OPERATOR_HOOKS
from tapec.fallback.routes import Function
from tapec_runtime.nans import flaw_in, places
from tapec_runtime.nans.culprits import PlacedSteps
from tapec_runtime.registry import lookup
from tapec_runtime.tape.graph import context, plain


def _observed(route: Function, function: Any, *bound: Any) -> Function:
    """Wrap the route to a function, to tell the tapes of a constant result that is not finite."""

    def run(*args: Any, **kwargs: Any) -> Any:
        result = route(*args, **kwargs)
        for trace in context.traces if flaw_in(result) else ():
            if isinstance(trace.steps, PlacedSteps):
                trace.steps.note_constant(function, plain([*bound, *args]), plain(result))
        return result

    return run


def _callee(function: Any) -> Any:
    route = calls.callee(function)
    return _observed(route, function) if lookup(function) else route


def _method(instance: Any, name: str) -> Any:
    if type(instance) is ModuleType:
        return _callee(getattr(instance, name))
    route = containers.method(instance, name)
    is_array = type(instance) is np.ndarray
    return _observed(route, getattr(np.ndarray, name), instance) if is_array else route


HOOKS: dict[str, Any] = {
    **{
        hook: _observed(OPERATOR_HOOKS[hook], getattr(operator, stem))
        for stem in ARITHMETIC
        for hook in (stem, f"i{stem}")
    },
    "getitem": _observed(containers.getitem, operator.getitem),
    "callee": _callee,
    "method": _method,
    "counted": places.counted,
    "repeating": places.repeating,
    "again": places.again,
}
