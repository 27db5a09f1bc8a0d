"""Traces SciPy's frozen distributions whose parameters are not active.

A method is that of the distribution itself, with the parameters that the object has at the call.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from tapec.frontend import containers, numeric, outside
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir import types
from tapec.ir.nodes import Call, Operand, Var
from tapec_runtime import packages, registry

_CLASSES = ("rv_continuous_frozen", "rv_discrete_frozen")


def _is_frozen(kind: type | None) -> bool:
    return kind is not None and kind.__name__ in _CLASSES and packages.package_of(kind) == "scipy"


def note(
    t: Tracer, result: Value, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    """Remember the call that has just been traced, if it froze a distribution."""
    if isinstance(result, Var) and isinstance(result.type, types.Object):
        call = t.block.statements[-1] if t.block.statements else None
        if _is_frozen(result.type.kind) and isinstance(call, Call) and call.function is function:
            t.distributions[result] = call, args, kwargs


def method(
    t: Tracer, receiver: Operand, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Returns None for any other receiver, and for a method with no rule."""
    if t.first_unknown_code or kwargs or len(args) != 1:
        return None
    if receiver not in t.distributions:
        return _of_outside(t, receiver, name, args[0])
    call, parameters, named = t.distributions[receiver]
    if not registry.lookup(function := getattr(call.function, name, None)):
        return None
    # Freezing takes SciPy far longer than the method does, so it is dropped if nothing needs it.
    call.span = dataclasses.replace(call.span, derived=True)
    return numeric.apply(t, function, [*args, *parameters], named)


def _of_outside(t: Tracer, receiver: Operand, name: str, point: Value) -> Value | None:
    externals = t.externals
    frozen = externals.variables.get(receiver) if isinstance(receiver, Var) else None
    if not frozen or not _is_frozen(type(frozen.example)) or name in vars(frozen.example):
        return None
    family = externals.attribute(frozen, "dist")
    shared = getattr(sys.modules["scipy.stats"], family.example.name, None)
    function = getattr(shared, name, None)
    if type(shared) is not type(family.example) or not registry.lookup(function):
        return None
    externals.require_class(family)
    externals.require_settings(family, "name")
    given, named = (outside.traced(t, externals.attribute(frozen, x)) for x in ("args", "kwds"))
    parameters = containers.fixed_items(t, given) or ()
    return numeric.apply(t, function, [point, *parameters], containers.fixed_mapping(t, named))
