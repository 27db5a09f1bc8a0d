"""What a Python expression evaluates to while it is being traced.

Numbers, arrays and objects that exist at run time are IR operands. Everything whose structure is
fixed exists only here, and leaves nothing in the IR but its fields.
"""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeGuard

from tapec.ir import types
from tapec.ir.nodes import Const, Operand, Pack, Var
from tapec.system.lean import dataclass
from tapec_runtime import nests

if TYPE_CHECKING:
    from tapec.frontend.externals import External
    from tapec.frontend.frames import Frame

#: A place in the source, together with the calls that were inlined to reach it.
Site = tuple[Any, ...]
#: The origin of an object that the function has just made, and that is therefore no other.
NEW = "new"


@dataclass(frozen=True, eq=False)
class Fixed:
    """An immutable object of known parts: a tuple, the ends of a slice or range, a dict's view."""

    items: tuple[Value, ...]
    kind: type = tuple
    #: Which object it is: one from outside, or `NEW`. Where paths have joined, that is not known.
    origin: Any = None


@dataclass(eq=False)
class Ref:
    """A list, dict, instance or scope. Its fields are in the tracer's heap, by position or key."""

    kind: type
    sites: frozenset[Site] = frozenset()
    #: The real object, for one that the function did not make.
    external: External | None = None
    #: It was merged with another where paths join, so a change would reach only one of them.
    frozen: bool = False


@dataclass(frozen=True, eq=False)
class Maybe:
    """`value` if `present` is true, and otherwise `absent`: None, or `UNBOUND`."""

    present: Operand
    value: Value
    absent: Const


@dataclass(frozen=True, eq=False)
class Closure:
    """A function or lambda that the traced code defines."""

    node: Any
    frame: Frame
    defaults: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Partial:
    """A function with its first arguments given: a bound method, or a `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)
    is_method: bool = False
    #: Which object it is: one from outside, or `NEW`.
    origin: Any = NEW


@dataclass(frozen=True, eq=False)
class Lazy:
    """An iterator over other values, made by `zip`, `enumerate`, `reversed` and their kin."""

    maker: Any
    args: tuple[Value, ...]
    #: Records in the heap whether it has been used up.
    state: Ref


@dataclass(frozen=True, eq=False)
class Conflict:
    """Values that could not be merged where paths join. That matters only if it is read."""

    sites: frozenset[Site]


Value = Var | Const | Pack | Fixed | Ref | Maybe | Closure | Partial | Lazy | Conflict
Heap = dict[Ref, dict[Any, Value]]

#: Stands for the Python value of something that is known only at run time.
DYNAMIC: Any = object()
UNBOUND = Const(object())
TRUE = Const(True)
FALSE = Const(False)


def constant(value: Any) -> Value:
    """Return the traced form of an immutable value."""
    if nests.is_plain_tuple(value):
        return Fixed(tuple(map(constant, value)), type(value))
    if isinstance(value, slice | range):
        return Fixed((Const(value.start), Const(value.stop), Const(value.step)), type(value))
    return Const(value)


def is_tuple(value: Value) -> bool:
    return isinstance(value, Fixed) and issubclass(value.kind, tuple)


def same(a: Value, b: Value) -> bool:
    """Tell whether two values are certainly interchangeable."""
    if a is b:
        return True
    if not (isinstance(a, Const) and isinstance(b, Const)) or a.type != b.type:
        return False
    plain = isinstance(a.value, int | float | complex | str)
    return repr(a.value) == repr(b.value) if plain else a.value is b.value


def may_be_unbound(value: Value) -> TypeGuard[Maybe]:
    return isinstance(value, Maybe) and value.absent is UNBOUND


def type_of(value: Value) -> types.Type:
    return getattr(value, "type", types.ANY)
