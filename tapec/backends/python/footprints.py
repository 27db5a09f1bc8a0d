"""Effect summaries: what an expression reads, writes and may raise, and so which two commute.

Two operations that can only raise the same class of exception may be reordered, since the caller
sees that class either way. Nothing that may raise moves past an effect.
"""

from __future__ import annotations

import enum
import math
import operator
from typing import NamedTuple

import numpy as np

from tapec.backends.python.alias_groups import OUTSIDE, STACKS, Memory
from tapec.backends.python.operators import COMPARISONS, entry, is_elementwise
from tapec.backends.python.tree import (
    DISPLAYS,
    LAZY,
    Apply,
    Assign,
    Branch,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    parts_of,
)
from tapec.ir.nodes import Const, Effect
from tapec.ir.types import Form, Num, Stack, Tuple, has_dtype, is_array, is_mutable, is_scalar
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


class Raises(enum.IntFlag):
    NOTHING = 0
    VALUE = enum.auto()
    INDEX = enum.auto()
    ZERO_DIVISION = enum.auto()
    OVERFLOW = enum.auto()
    ANYTHING = VALUE | INDEX | ZERO_DIVISION | OVERFLOW


class Footprint(NamedTuple):
    #: Groups of memory, as `Memory` numbers them.
    reads: int = 0
    writes: int = 0
    raises: int = 0
    #: The user could tell whether it had happened by the time that something else does.
    ordered: bool = False

    def __or__(self, other: Footprint) -> Footprint:
        return Footprint(
            self.reads | other.reads,
            self.writes | other.writes,
            self.raises | other.raises,
            self.ordered or other.ordered,
        )

    @property
    def is_droppable(self) -> bool:
        return not (self.writes or self.raises or self.ordered)

    def commutes_with(self, other: Footprint) -> bool:
        if self.writes & (other.reads | other.writes) or other.writes & self.reads:
            return False
        if not (self.ordered or self.raises) or not (other.ordered or other.raises):
            return True
        return not (self.ordered or other.ordered) and (self.raises | other.raises).bit_count() == 1


# Unlike NumPy's spellings, these raise a `ValueError` outside their domains.
_PARTIAL = (math.sqrt, math.log, math.sin, math.cos)


def footprint_of_line(line: Line, memory: Memory) -> Footprint:
    """Return the footprint of a line, leaving out its blocks."""
    footprint = Footprint(ordered=isinstance(line, Jump))
    values = line.values
    if isinstance(line, Branch):
        values = [Apply(bool, values, span=line.span)]
    elif isinstance(line, Repeat) or (isinstance(line, Assign) and line.unpacks):
        is_users = line.span is not None and not line.span.derived
        footprint = Footprint(_groups(values, memory), ordered=is_users and not line.blocks)
    for part in parts_of(*values):
        if isinstance(part, Apply):
            footprint |= _footprint_of(part, memory)
    return footprint


def _footprint_of(value: Apply, memory: Memory) -> Footprint:
    derived = value.span is None or value.span.derived
    raises = 0 if derived else int(_raises(value))
    if value.is_one_of(Syntax.PUSH, Syntax.POP):
        return Footprint(STACKS, STACKS)
    if _measures(value) and value.args and is_array(value.args[0].type):
        return Footprint(raises=raises)
    reads = _groups(value.args[:1] if value.is_one_of(*LAZY) else value.args, memory)
    match value.effect:
        case Effect.PURE:
            return Footprint(reads, 0, raises)
        case Effect.ORDERED:
            return Footprint(reads, 0, raises, True)
        case Effect.MUTATES:
            target = value.args[value.is_one_of(Syntax.STORE, Syntax.SET_ATTRIBUTE)]
            return Footprint(reads, _groups([target], memory) or OUTSIDE, raises, not derived)
    return Footprint(reads | OUTSIDE | STACKS, reads | OUTSIDE | STACKS, raises, True)


def _measures(call: Apply) -> bool:
    """Tell whether a call reads the contents of no array."""
    others = (each.type for each in call.args[1:])
    return has_trait(call.function, Trait.QUERY | Trait.LIKE) and not any(map(is_array, others))


def _groups(values: list[Expr], memory: Memory) -> int:
    bits = 0
    for part in parts_of(*values):
        if not isinstance(part, Apply):
            bits |= memory.bit(part)
    return bits


def _raises(call: Apply) -> Raises:
    args = call.args
    if call.is_one_of(*DISPLAYS, operator.is_, operator.is_not):
        return Raises.NOTHING
    if (call.span and call.span.errstate) or call.effect is not Effect.PURE:
        return Raises.ANYTHING
    if call.is_one_of(list) and not args:
        return Raises.NOTHING
    first = args[0].type if args else None
    if call.is_one_of(*LAZY, operator.not_, operator.truth, bool) and first and is_scalar(first):
        return Raises.NOTHING
    if call.is_one_of(range) and len(args) < 3 and all(has_dtype(a.type, "iu") for a in args):
        return Raises.NOTHING
    if (_measures(call) or call.is_one_of(np.transpose, np.copy)) and len(args) == 1:
        sized = isinstance(first, Num) and (bool(first.ndim) or call.function is not len)
        return Raises.NOTHING if sized or isinstance(first, Stack | Tuple) else Raises.ANYTHING
    if call.is_one_of(operator.getitem):
        if isinstance(first, Tuple) and isinstance(index := args[1], Const):
            within = type(index.value) is int and -len(first.items) <= index.value < len(
                first.items
            )
            return Raises.NOTHING if within else Raises.ANYTHING
        return Raises.INDEX if first and is_array(first) else Raises.ANYTHING
    if any(is_mutable(arg.type) and not isinstance(arg.type, Num) for arg in args):
        return Raises.ANYTHING
    if has_trait(call.function, Trait.RAISES_VALUE_ERROR) or call.is_one_of(*_PARTIAL):
        return Raises.VALUE
    if is_elementwise(call.function) and not call.keywords:
        return _elementwise_raises(call)
    return Raises.OVERFLOW if call.is_one_of(math.exp) else Raises.ANYTHING


def _elementwise_raises(call: Apply) -> Raises:
    kinds = [arg.type for arg in call.args if isinstance(arg.type, Num)]
    if len(kinds) < len(call.args):
        return Raises.ANYTHING
    floats = any(has_dtype(kind, "f") for kind in kinds)
    plain = call.is_one_of(operator.add, operator.sub, operator.mul, operator.neg, abs)
    integers = all(kind.dtype == np.int64 for kind in kinds)
    if not floats and not (integers and (plain or entry(COMPARISONS, call.function))):
        return Raises.ANYTHING
    raises = Raises.VALUE if sum(kind.ndim != 0 for kind in kinds) > 1 else Raises.NOTHING
    if any(kind.form in (Form.ARRAY, Form.NUMPY) for kind in kinds):
        return raises
    # Python's own numbers raise where NumPy's give inf or NaN.
    divisor = call.args[-1]
    if call.is_one_of(operator.truediv, operator.floordiv, operator.mod):
        safe = isinstance(divisor, Const) and divisor.value != 0
        return raises if safe else raises | Raises.ZERO_DIVISION
    if call.is_one_of(operator.pow):
        positive = isinstance(divisor, Const) and type(divisor.value) is int and divisor.value >= 0
        return raises | Raises.OVERFLOW if positive else Raises.ANYTHING
    return raises
