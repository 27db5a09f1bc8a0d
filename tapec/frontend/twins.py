"""Opens a library's object, such as a sparse matrix or a spline, for code that runs many times.

That is a solver's callback, or the body of a loop. Calling the library from machine code would be
most of its cost. So the guard makes a *twin* of the object from plain arrays, whose methods are
inlined. As for `tables`, that is sound only if nothing in the function may change the object.
"""

from __future__ import annotations

from tapec.artifacts import guards
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Var
from tapec_runtime.twins import twin_of


def opened(t: Tracer, value: Value, member: str = "__class__", has_rule: bool = True) -> Value:
    """Return an outside object's twin, if it has one with this member, or else the value.

    A use that runs once is left to the library, if it carries no derivative or `has_rule`.
    """
    is_hot = t.in_callback or t.loops or member == "T" or (t.is_active_here and not has_rule)
    if not (is_hot and isinstance(value, Var) and isinstance(value.type, types.Object)):
        return value
    external = t.externals.variables.get(value)
    if not (external and t.facts.assumptions.still_twins and (twin := twin_of(external.example))):
        return value
    if member not in dir(twin):
        return value
    t.rely_on("still_twins")
    own = t.externals.read(guards.applied(twin_of, external.term), twin, external.hint)
    t.externals.require_class(own)
    return t.outside.setdefault(own, Ref(type(twin), external=own))
