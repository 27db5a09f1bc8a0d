"""What tracing knows of a class: its members, found as Python finds them, under guard.

A user's class enters a trace only through `admit`, which guards its bases and the names that each
of them defines. So every question of what a class has is covered, wherever it is asked. What a name
is bound to is read only through `find`.
"""

from __future__ import annotations

import types as builtin_types
import weakref
from collections.abc import Iterable
from typing import Any

from tapec.artifacts import guards
from tapec.artifacts.guards import HasClass, Is, Known
from tapec.frontend import outside
from tapec.frontend.externals import External
from tapec.frontend.tracer import Tracer
from tapec.system.lean import dataclass
from tapec_runtime import packages
from tapec_runtime.introspection import is_immutable

_HEAP_TYPE = 1 << 9
_HARMLESS = ("__init__", "__new__", "__new_member__", "__str__", "__repr__", "__format__")
# The modules whose base classes, such as `ABC` and `Module`, keep no state of their own.
_STATELESS_BASES = ("abc", "typing", "tapec_runtime.tape.variables")


@dataclass(frozen=True, eq=False)
class Member:
    """An attribute as it is written in a class, before the descriptor protocol applies."""

    owner: type
    name: str
    raw: Any
    #: How the guard reads it. A library's class is taken as it is.
    external: External | None

    @property
    def is_data_descriptor(self) -> bool:
        """It comes before an instance's own attribute of the same name."""
        kind = type(self.raw)
        return hasattr(kind, "__set__") or hasattr(kind, "__delete__")


def is_users(kind: type) -> bool:
    return not is_immutable(kind) and not packages.is_stable(kind)


def admit(t: Tracer, kind: type) -> None:
    """Guard the bases and the metaclass of a class, and the names that each of them defines."""
    if id(kind) in t.classes or not is_users(kind):
        return
    guard, own = t.externals.guard, vars(kind)
    t.classes[id(kind)] = t.externals.read(
        guards.attribute(Known(kind), "__dict__"), own, kind.__name__
    )
    t.externals.require_keys(t.classes[id(kind)])
    guard.require(Is(guards.attribute(Known(kind), "__mro__"), Known(kind.__mro__)))
    if type(kind) is not type:
        guard.require(HasClass(Known(kind), Known(type(kind))))
    for other in (*kind.__bases__, type(kind)):
        admit(t, other)


def find(t: Tracer, kind: type, name: str, after: type | None = None) -> Member | None:
    """Return a member of a class or of its bases. With `after`, search as `super` does."""
    bases = kind.__mro__
    for owner in bases[bases.index(after) + 1 :] if after else bases:
        if name not in vars(owner):
            continue
        external = None
        if is_users(owner):
            admit(t, owner)
            external = t.externals.item(t.classes[id(owner)], name)
            outside.require_class(t, external)
        return Member(owner, name, vars(owner)[name], external)
    return None


def defines(kind: type, names: Iterable[str]) -> bool:
    """Tell whether any of the user's classes among a class and its bases has one of these names."""
    own = [vars(base) for base in kind.__mro__ if is_users(base)]
    return any(name in members for name in names for members in own)


def is_inert(kind: type) -> bool:
    """Tell whether an instance runs none of the user's code in any builtin but those for text."""
    return not is_users(kind) or not any(
        name[:2] == "__" and name not in _HARMLESS and callable(raw) and not packages.is_stable(raw)
        for name, raw in members(kind).items()
    )


def members(kind: type) -> dict[str, Any]:
    """Return what the user's classes among a class and its bases define."""
    bases = filter(is_users, reversed(kind.__mro__))
    return {name: raw for base in bases for name, raw in vars(base).items()}


def may_disguise(kind: type) -> bool:
    """Tell whether an instance may give another class as its `__class__`, as a proxy does."""
    is_proxy = kind in weakref.ProxyTypes
    return is_proxy or any("__class__" in vars(base) for base in kind.__mro__[:-1])


def is_plain(kind: type) -> bool:
    """Tell whether the instances of a class are just their attributes."""
    if kind is builtin_types.SimpleNamespace:
        return True
    own = [base for base in kind.__mro__ if base.__module__ not in _STATELESS_BASES][:-1]
    if not own or not all(base.__flags__ & _HEAP_TYPE and is_users(base) for base in own):
        return False
    return not defines(kind, ["__getattribute__", "__del__", "__class__"])


def is_record(kind: type) -> bool:
    """Tell whether a class is a namedtuple whose instances are still the sequence of its fields."""
    makers = [base for base in kind.__mro__ if "_make" in vars(base)]
    hooks = ("__iter__", "__len__", "__getattribute__", "__class__", "__del__")
    return issubclass(kind, tuple) and len(makers) == 1 and not defines(kind, hooks)
