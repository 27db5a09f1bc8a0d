"""Traces a method of one of SciPy's frozen distributions that was made outside the function.

It is the method of the distribution itself, with the parameters that the object has at the call.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tapec.frontend import containers, numeric, outside
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value
from tapec.ir.nodes import Operand, Var
from tapec_runtime import packages, registry

_CLASSES = ("rv_continuous_frozen", "rv_discrete_frozen")


def method(
    t: Tracer, receiver: Operand, name: str, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Returns None for any other receiver, and for a method with no rule."""
    externals = t.externals
    frozen = externals.variables.get(receiver) if isinstance(receiver, Var) else None
    kind = type(frozen and frozen.example)
    if not frozen or kind.__name__ not in _CLASSES or packages.package_of(kind) != "scipy":
        return None
    if t.first_unknown_code or kwargs or len(args) != 1 or name in vars(frozen.example):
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
    return numeric.apply(t, function, [*args, *parameters], containers.fixed_mapping(t, named))
