"""Models of iterables. Each item is read, or computed, just when CPython would ask for it.

Most iterables are `Items`, which are read by position, so that a loop over one is a loop over a
range. One that skips or nests, as `filter` does, is a `Generator`, which holds the loop itself.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types as builtin_types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tapec.checkpoints import checkpoint
from tapec.frontend import (
    calls,
    comprehensions,
    containers,
    control,
    generators,
    iteration,
    labelled,
    numeric,
    objects,
    operands,
    outside,
    prelude,
    subscripts,
)
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    NEW,
    NONE,
    TRUE,
    Closure,
    Fixed,
    Lazy,
    Ref,
    Value,
    is_constant,
    is_tuple,
)
from tapec.ir import types
from tapec.ir.nodes import Const, Effect, Operand, Var
from tapec.lean import dataclass
from tapec_runtime import kernels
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
        return _dict_items(t, iterable, "keys")
    if view := containers.view_of(iterable):
        return _dict_items(t, *view)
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
        return _lazy_source(t, iterable.maker, iterable.args)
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
    is_inert = real is not None and outside.is_library(real) and not hasattr(real, "__next__")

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


def _dict_items(t: Tracer, mapping: Value, view: str, backward: bool = False) -> Items:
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
    first = outside.keys(t, mapping)
    keys = containers.keys(t, mapping)
    keys = Fixed(keys.items[::-1]) if backward else keys

    def check(_: Value) -> None:
        now = outside.keys(t, mapping)
        if len(now) != len(first):
            t.fail(RuntimeError, "dictionary changed size during iteration")
        if now != first:
            t.refuse("The compiler cannot follow a loop over a dict whose keys it changes.")

    def get(position: Value) -> Value:
        check(position)
        return subscripts.load(t, keys, position)

    return Items(get, Const(len(first)), fixed=True, ended=check)


def _lazy_source(t: Tracer, maker: Any, args: Sequence[Value]) -> Items | generators.Generator:
    if not callable(maker):
        assert isinstance(args[0], Closure)
        if comprehensions.skips_or_nests(maker):
            return generators.Generator(comprehensions.as_function(maker, args[0].frame), args[1:])
        return _mapped(t, args[1], partial(comprehensions.element, t, maker, args[0].frame))
    match maker:
        case _ if maker is iter or maker is checkpoint:
            return source_of(t, args[0])
        case _ if maker is zip or maker is strict_zip:
            return _zipped(t, [source_of(t, arg) for arg in args], maker is strict_zip)
        case _ if maker is enumerate:
            counter = Items(lambda i: integer(t, operator.add, i, args[1]), has=lambda i: TRUE)
            inner = source_of(t, args[0])
            if isinstance(inner, generators.Generator):
                return _zipped(t, [counter, inner], False)
            return replace(inner, get=lambda i: Fixed((counter.get(i), inner.get(i)), tuple, NEW))
        case _ if maker is map and len(args) == 2:
            return _mapped(t, args[1], lambda item: calls.call(t, args[0], [item]))
        case _ if maker is map or maker is itertools.starmap:
            rows = args[1] if maker is not map else _inner(t, zip, args[1:])
            count = calls.positional_count(args[0])
            return _mapped(
                t, rows, lambda row: calls.call(t, args[0], iteration.spread(t, row, count))
            )
        case _ if maker is itertools.accumulate:
            step = calls.inline(t, Const(prelude.accumulator), args[1:], {})
            return _mapped(t, args[0], lambda item: calls.call(t, step, [item]))
        case _ if maker is filter:
            return generators.Generator(Const(prelude.filtered), args)
        case _ if maker is itertools.chain:
            return generators.Generator(Const(prelude.flattened), [Fixed(tuple(args))])
        case _ if maker == itertools.chain.from_iterable:
            return generators.Generator(Const(prelude.flattened), args)
        case _ if maker is itertools.pairwise:
            return _pairwise(t, args[0])
        case _ if maker is reversed:
            return _reversed(t, *args)
        case _ if maker is itertools.combinations:
            return generators.Generator(Const(prelude.pairs), args)
    if maker is np.ndindex:
        args = [Fixed((Const(0), size, Const(1)), range) for size in args]
    return _product(t, args)


def _inner(t: Tracer, maker: Any, args: Iterable[Value]) -> Lazy:
    """Return an iterator that only the model of another one reads."""
    return Lazy(maker, tuple(args), t.allocate(Lazy, {_USED: FALSE}))


def _mapped(
    t: Tracer, iterable: Value, step: Callable[[Value], Value]
) -> Items | generators.Generator:
    inner = source_of(t, iterable)
    if isinstance(inner, generators.Generator):
        return replace(inner, steps=(*inner.steps, step))
    return replace(inner, get=lambda i: step(inner.get(i)), computes=True)


def _pairwise(t: Tracer, iterable: Value) -> Items | generators.Generator:
    inner = source_of(t, iterable)
    if isinstance(inner, generators.Generator):
        return generators.Generator(Const(prelude.successive), [Const(inner)])
    kind = getattr(iterable, "type", None)
    is_steady = isinstance(iterable, Fixed) or (
        isinstance(kind, types.Num) and (kind.ndim or 0) > 1
    )
    state = t.allocate(Lazy, {})

    def after(i: Value) -> Value:
        return integer(t, operator.add, i, 1)

    def get(i: Value) -> Value:
        """Keep the second item for the next pair, unless reading it again would give the same."""
        if is_steady:
            return Fixed((inner.get(i), inner.get(after(i))), tuple, NEW)
        first = operands.bound(t, t.heap[state].get("last"), StopIteration, "")
        t.write(state, "last", second := inner.get(after(i)))
        return Fixed((first, second), tuple, NEW)

    def start() -> None:
        t.write(state, "last", inner.get(Const(0)))

    if not is_steady:
        control.branch(t, inner.holds(t, Const(0)), start)
    ended = inner.ended and (lambda i: inner.end(inner.length or after(i)))
    if inner.length is None:
        return Items(get, None, lambda i: inner.holds(t, after(i)), inner.fixed, True, ended)
    length = integer(t, max, integer(t, operator.sub, inner.length, 1), 0)
    return Items(get, length, None, inner.fixed, inner.computes, ended)


def _reversed(t: Tracer, sequence: Value, length: Value) -> Items:
    """Return the items of a sequence that had this length when the iterator was made."""
    if view := (sequence, "keys") if containers.is_dict(sequence) else containers.view_of(sequence):
        return _dict_items(t, *view, backward=True)
    inner, last = source_of(t, sequence), integer(t, operator.sub, length, 1)
    assert isinstance(inner, Items)

    def get(i: Value) -> Value:
        return inner.get(integer(t, operator.sub, last, i))

    def has(i: Value) -> Operand:
        is_still_there = partial(inner.holds, t, integer(t, operator.sub, last, i))
        is_early = operands.truth(t, integer(t, operator.lt, i, length))
        return operands.operand(t, control.choose(t, is_early, is_still_there, lambda: FALSE))

    return (
        Items(get, length, None, inner.fixed)
        if inner.length
        else Items(get, None, has, inner.fixed)
    )


def _product(t: Tracer, pools: Sequence[Value]) -> Items | generators.Generator:
    """Return the combinations of the items of sequences that nothing can change."""
    parts: list[Any] = [source_of(t, pool) for pool in pools]
    fixed = any(part.fixed for part in parts)
    sizes = [part.length for part in parts]
    if fixed and not all(isinstance(size, Const) for size in sizes):
        return generators.Generator(Const(prelude.crossed), pools)

    def combination(i: Value) -> Value:
        positions = []
        for size in reversed(sizes[1:]):
            positions.append(integer(t, operator.mod, i, size))
            i = integer(t, operator.floordiv, i, size)
        places = zip(parts, [i, *reversed(positions)], strict=False)
        return Fixed(tuple(part.get(at) for part, at in places), tuple, NEW)

    total = functools.reduce(partial(integer, t, operator.mul), sizes or [Const(1)])
    return Items(combination, total, None, fixed)


def fetch(t: Tracer, items: Value, position: Value, /) -> Value:
    """Trace the prelude's `fetch`."""
    assert isinstance(items, Const)
    if items.value is None:
        return Fixed(())

    def none() -> Value:
        items.value.end(position)
        return NONE

    return control.choose(
        t, items.value.holds(t, position), partial(items.value.get, position), none
    )


def snapshot(t: Tracer, iterable: Value) -> Value:
    """Return the items that an iterable has now, as a sequence that nothing can change."""
    kind = getattr(iterable, "type", None)
    if isinstance(iterable, Fixed) and iterable.kind is range:
        return iterable
    if isinstance(kind, types.Num) and types.is_array(kind) and kind.ndim:
        # The rows of a matrix are views, and follow it.
        return iterable if kind.ndim > 1 else numeric.apply(t, np.copy, [iterable], {})
    items = iterable if is_tuple(iterable) else calls.call(t, Const(list), [iterable])
    with t.step("tuple"):
        return calls.call(t, Const(tuple), [items])


def _zipped(
    t: Tracer, parts: Sequence[Items | generators.Generator], strict: bool
) -> Items | generators.Generator:
    leading = [i for i, part in enumerate(parts) if isinstance(part, generators.Generator)]
    plain = [part for part in parts if isinstance(part, Items)]
    if len(leading) > 1:
        t.refuse("The compiler cannot follow a `zip` of two iterators that skip or chain.")
    if leading:
        halves = (plain[: leading[0]], plain[leading[0] :])
        before, after = (Const(_side_by_side(t, half, strict)) if half else NONE for half in halves)
        return generators.Generator(
            Const(prelude.zipped), [before, Const(parts[leading[0]]), after, Const(strict)]
        )
    return _side_by_side(t, plain, strict)


def _side_by_side(t: Tracer, parts: list[Items], strict: bool) -> Items:
    fixed = any(part.fixed for part in parts)
    if fixed:
        parts = [_with_static_length(t, part) for part in parts]

    def get(i: Value) -> Value:
        return Fixed(tuple(part.get(i) for part in parts), tuple, NEW)

    def has(i: Value, rest: list[Items] = parts) -> Operand:
        found = rest[0].holds(t, i)
        if len(rest) == 1:
            return found
        return operands.operand(
            t, control.choose(t, found, lambda: has(i, rest[1:]), lambda: FALSE)
        )

    def ended(i: Value, position: int = 0) -> None:
        """Those ahead of the first that has no more are each asked for one item too many."""
        part, rest = parts[position], parts[position + 1 :]

        def goes_on() -> None:
            if part.computes:
                part.get(i)
            ended(i, position + 1)

        def is_spent() -> None:
            part.end(i)
            if strict and position:
                t.fail(ValueError, f"zip() argument {position + 1} is shorter than argument 1")
            for k, other in enumerate(rest if strict else (), 2):
                message = f"zip() argument {k} is longer than argument 1"
                control.branch(t, other.holds(t, i), partial(t.fail, ValueError, message))

        control.branch(t, part.holds(t, i) if rest else FALSE, goes_on, is_spent)

    computes = any(part.computes for part in parts)
    shows = strict or any(part.computes for part in parts[:-1]) or any(p.ended for p in parts)
    items = Items(get, None, has, fixed, computes, ended if shows and parts else None)
    sizes = [part.length for part in parts if part.length is not None]
    if len(sizes) < len(parts) or (fixed and not all(isinstance(size, Const) for size in sizes)):
        return items
    shortest = functools.reduce(partial(integer, t, min), sizes) if sizes else Const(0)
    return replace(items, length=shortest, has=None)


def _with_static_length(t: Tracer, items: Items) -> Items:
    known = DYNAMIC if items.length is None else operands.static(t, items.length)
    return items if known is DYNAMIC else replace(items, length=Const(known))
