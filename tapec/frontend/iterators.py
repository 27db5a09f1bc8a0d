"""Models of iterables. Each item is read, or computed, just when CPython would ask for it.

Most iterables are `Items`, which are read by position, so that a loop over one is a loop over a
range. One that skips or nests, as `filter` does, is a `Generator`, which holds the loop itself.
"""

from __future__ import annotations

import itertools
import operator
import types as builtin_types
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from tapec.frontend import (
    calls,
    combinators,
    containers,
    contents,
    generators,
    iteration,
    labelled,
    numeric,
    objects,
    operands,
    subscripts,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import FALSE, NEW, TRUE, Fixed, Lazy, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var, is_constant
from tapec.system.lean import dataclass
from tapec_runtime import kernels, packages
from tapec_runtime.errors import USE_AUTO, CompileError

_USED = "used"
strict_zip = partial(zip, strict=True)


@dataclass
class Items:
    """An iterable, as a way to get the item at each position in turn."""

    get: Callable[[Value], Value]
    #: How many there are, or else how to ask whether there is one at the next position.
    length: Value | None = None
    has: Callable[[Value], Operand] | None = None
    #: The positions must be constants, so a loop over it is unrolled.
    fixed: bool = False
    #: Getting an item runs code, so it matters how often that is done.
    computes: bool = False
    #: What happens when it is asked for the first position that it lacks.
    ended: Callable[[Value], None] | None = None

    def holds(self, t: Tracer, position: Value) -> Operand:
        if self.has:
            return self.has(position)
        return operands.truth(t, integer(t, operator.lt, position, self.length or 0))

    def end(self, position: Value) -> None:
        if self.ended:
            self.ended(position)


def integer(t: Tracer, function: Any, *args: Value | int) -> Value:
    """Trace arithmetic on positions, leaving out the operations that change nothing."""
    values = [Const(arg) if isinstance(arg, int) else arg for arg in args]
    neutral = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}.get(
        function
    )
    for kept, other in ((0, 1), (1, 0)) if function in (operator.add, operator.mul) else ((0, 1),):
        if neutral is not None and operands.literal(t, values[other]) == neutral:
            return values[kept]
    return numeric.apply(t, function, values, {})


def lazy(t: Tracer, maker: Any, args: Iterable[Value]) -> Lazy | None:
    """Return the iterator that `maker(*args)` makes, or None if it has to be a real one."""
    if t.site in t.facts.real:
        return None
    return Lazy(maker, tuple(args), t.allocate(Lazy, {_USED: FALSE}))


def use_up(t: Tracer, iterator: Lazy) -> None:
    if not is_constant(t.heap[iterator.state][_USED], False):
        t.make_real(iterator.state.sites, "is an iterator, and is read more than once")
    t.write(iterator.state, _USED, TRUE)


def why_real(t: Tracer, function: Any) -> CompileError | None:
    """Return the error for an active value that reaches an iterator which had to be real."""
    if t.site not in t.facts.real or not (function is iter or hasattr(function, "__next__")):
        return None
    cause = (
        "The compiler cannot follow an iterator that is read twice, passed on, "
        "or zipped with another that skips or chains."
    )
    return CompileError(cause, USE_AUTO, t.span.location)


def started(t: Tracer, iterable: Value) -> Value:
    """Call an object's own `__iter__`, as an iterator over it does when it is made."""

    def asked() -> Value:
        inner = objects.special(t, iterable, "__iter__")
        is_real = isinstance(inner, Var) and isinstance(inner.type, types.Object)
        if not (inner is None or is_real or isinstance(inner, Lazy)):
            t.refuse("The compiler cannot follow an object that is its own iterator.")
        return inner or iterable

    return t.either(asked, lambda reason: operands.operand(t, iterable, kept=True))


def classes_made_by(maker: Any) -> list[type] | None:
    if not callable(maker):
        return [builtin_types.GeneratorType]
    maker = {strict_zip: zip, itertools.chain.from_iterable: itertools.chain}.get(maker, maker)
    return [maker] if isinstance(maker, type) and maker is not reversed else None


def source_of(t: Tracer, iterable: Value) -> Items | generators.Generator:
    """Start to read an iterable."""
    iterable = operands.not_none(t, iterable)
    if isinstance(iterable, Const) and isinstance(iterable.value, Items | generators.Generator):
        return iterable.value  # The prelude is given one that has been started.
    if isinstance(iterable, Const) and type(iterable.value) is str:
        iterable = Fixed(tuple(map(Const, iterable.value)))
    if isinstance(iterable, Ref) and iterable.kind is list:
        return _list_items(t, iterable)
    if containers.is_dict(iterable):
        return dict_items(t, iterable, "keys")
    if view := containers.view_of(iterable):
        return dict_items(t, *view)
    if (fixed := containers.fixed_items(t, iterable)) is not None:
        get = partial(subscripts.load, t, Fixed(tuple(fixed)))
        return Items(get, Const(len(fixed)), fixed=True)
    if isinstance(iterable, Fixed) and iterable.kind is range:
        start, _, step = iterable.items
        return Items(
            lambda i: integer(t, operator.add, start, integer(t, operator.mul, i, step)),
            iteration.length(t, iterable),
        )
    iterable = started(t, iterable)
    if isinstance(iterable, Lazy):
        use_up(t, iterable)
        return combinators.source_of_lazy(t, iterable.maker, iterable.args)
    held = operands.operand(t, labelled.as_sequence(t, iterable), kept=True)
    get = partial(subscripts.load, t, held)
    if isinstance(held.type, types.Container) and t.may_grow(held.type):
        return Items(get, has=partial(_is_inside, t, held))
    if isinstance(held.type, types.Num | types.Container):
        return Items(get, iteration.length(t, held))
    return _real_items(t, t.emit(kernels.indexable, [held], types.ANY, Effect.ORDERED), held.type)


def _is_inside(t: Tracer, sequence: Value, position: Value) -> Operand:
    return operands.truth(t, integer(t, operator.lt, position, iteration.length(t, sequence)))


def _list_items(t: Tracer, items: Ref) -> Items:
    """A loop may change the list that it runs over, so each position is looked up afresh."""
    return Items(partial(subscripts.load, t, items), has=partial(_is_inside, t, items), fixed=True)


def _real_items(t: Tracer, buffered: Var, kind: types.Type) -> Items:
    """Return the items of an iterator that exists at run time."""
    real = getattr(kind, "kind", None)
    is_inert = real is not None and packages.is_stable(real) and not hasattr(real, "__next__")

    def has(position: Value) -> Operand:
        if not is_inert:
            t.first_unknown_code = t.first_unknown_code or t.span
        effect = Effect.ORDERED if isinstance(kind, types.Container) else Effect.OPAQUE
        args = [buffered, operands.operand(t, position)]
        return t.emit(kernels.has_item, args, types.BOOL, effect)

    def get(position: Value) -> Value:
        args = [buffered, operands.operand(t, position)]
        return t.emit(operator.getitem, args, types.ANY, Effect.ORDERED)

    return Items(get, has=has)


def dict_items(t: Tracer, mapping: Value, view: str, backward: bool = False) -> Items:
    """Return a dict's keys, values or pairs. Each value is read when its turn comes."""
    if isinstance(mapping, Var):
        buffered = calls.sink(t, kernels.indexable, [mapping], {}, types.ANY)
        keys = _real_items(t, buffered, mapping.type)
    else:
        assert isinstance(mapping, Ref)
        keys = _fixed_keys(t, mapping, backward)

    def entry(key: Value) -> Value:
        value = subscripts.load(t, mapping, key)
        return value if view == "values" else Fixed((key, value), tuple, NEW)

    return keys if view == "keys" else replace(keys, get=lambda i: entry(keys.get(i)))


def _fixed_keys(t: Tracer, mapping: Ref, backward: bool) -> Items:
    first = contents.keys(t, mapping)
    keys = containers.keys(t, mapping)
    keys = Fixed(keys.items[::-1]) if backward else keys

    def check(_: Value) -> None:
        now = contents.keys(t, mapping)
        if len(now) != len(first):
            t.fail(RuntimeError, "dictionary changed size during iteration")
        if now != first:
            t.refuse("The compiler cannot follow a loop over a dict whose keys it changes.")

    def get(position: Value) -> Value:
        check(position)
        return subscripts.load(t, keys, position)

    return Items(get, Const(len(first)), fixed=True, ended=check)


def inner_iterator(t: Tracer, maker: Any, args: Iterable[Value]) -> Lazy:
    """Return an iterator that only the model of another one reads."""
    return Lazy(maker, tuple(args), t.allocate(Lazy, {_USED: FALSE}))
