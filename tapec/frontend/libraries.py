"""Reads the attributes of libraries' modules, classes and objects, which the guard reads again.

Such a value seldom changes, so it is compiled in as a constant. Only tapec's own code, in which a
library is taken as it is, reads one with no guard.
"""

from __future__ import annotations

import builtins
import math
import sys
import types as builtin_types
from typing import Any

import numpy as np

from tapec.frontend import contents, outside
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Value, constant
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect
from tapec_runtime import packages
from tapec_runtime.introspection import is_immutable

_CONSTANT = builtin_types.ModuleType | float | int | str | tuple | np.generic | None


def attribute(t: Tracer, owner: Any, name: str) -> Value | None:
    """Return `owner.name`, or None if there is none. Reading it must run no code of the user's."""
    if t.in_library or _never_changes(owner):
        return _form(t, owner, name, getattr(owner, name)) if hasattr(owner, name) else None
    part = read(t, owner, name)
    if part is None:
        return None
    value = part.example
    if isinstance(value, np.ndarray) or not packages.is_stable(value):
        return outside.traced(t, part)
    form = _form(t, owner, name, value)
    if not _is_compiled_in(value):
        return form
    if t.first_unknown_code and isinstance(value, float | int) and owner not in (np, math):
        return contents.reread(t, part, getattr, Const(owner), name)
    if getattr(owner, name) is value:
        t.externals.require_identity(part)
    elif isinstance(value, _CONSTANT) or hasattr(value, "__self__"):  # Each read makes a new one.
        t.externals.require_class(part)
        t.externals.require_equal(part.term, value)
    else:
        return _at_run_time(t, owner, name)
    return form


def read(t: Tracer, owner: Any, name: str) -> External | None:
    """Have the guard read `owner.name`, or check that there is none."""
    externals = t.externals
    if type(owner) is builtin_types.ModuleType and name in vars(owner):
        return externals.item(externals.constant(vars(owner), "module"), name)
    holder = externals.constant(owner, "")
    if hasattr(owner, name):
        return externals.attribute(holder, name)
    externals.require_attribute(holder, name, False)
    return None


def builtin(t: Tracer, name: str) -> Value | None:
    return attribute(t, builtins, name)


def module(t: Tracer, name: str) -> Value:
    """Return a module that has been imported."""
    if t.in_library:
        return Const(sys.modules[name])
    return outside.traced(t, t.externals.item(t.externals.constant(sys.modules, "modules"), name))


def _never_changes(owner: Any) -> bool:
    if isinstance(owner, type):
        return is_immutable(owner)
    return isinstance(owner, np.dtype | np.generic | str | bytes | None)


def _is_compiled_in(value: Any) -> bool:
    is_numpys = packages.package_of(type(value)) in ("numpy", "scipy")
    return callable(value) or isinstance(value, _CONSTANT) or is_numpys or outside.is_fixed(value)


def _form(t: Tracer, owner: Any, name: str, value: Any) -> Value:
    if t.in_library or _is_compiled_in(value):
        return NONE if value is None else constant(value)
    return _at_run_time(t, owner, name)


def _at_run_time(t: Tracer, owner: Any, name: str) -> Value:
    return t.emit(getattr, [Const(owner), Const(name)], types.ANY, Effect.ORDERED)
