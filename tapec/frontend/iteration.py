"""Iteration. Every iterable is read by position, so that each loop is a loop over a range."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tapec.checkpoints import checkpoint
from tapec.frontend import (
    calls,
    checkpointing,
    comprehensions,
    containers,
    control,
    labelled,
    loops,
    numeric,
    objects,
    operands,
    subscripts,
)
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    TRUE,
    Closure,
    Fixed,
    Lazy,
    Ref,
    Value,
    is_constant,
)
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Var
from tapec.lean import dataclass
from tapec_runtime import kernels

#: A loop over a range is unrolled, where its body needs that, up to this many passes.
MOST_UNROLLED = 256
_USED = "used"
strict_zip = partial(zip, strict=True)


@dataclass
class Items:
    """An iterable, as its length and a way to get each item."""

    #: None if the only way to know is to ask `has` for one position after another.
    length: Value | None
    get: Callable[[Value], Value]
    has: Callable[[Value], Value] | None = None
    #: The positions must be constants, so a loop over it is unrolled.
    fixed: bool = False


def lazy(t: Tracer, maker: Any, args: Iterable[Value]) -> Lazy:
    return Lazy(maker, tuple(args), t.allocate(Lazy, {_USED: FALSE}))


def _integer(t: Tracer, function: Any, *args: Value | int) -> Value:
    """Trace arithmetic on positions, leaving out the operations that change nothing."""
    values = [Const(arg) if isinstance(arg, int) else arg for arg in args]
    neutral = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}.get(
        function
    )
    for kept, other in ((0, 1), (1, 0)) if function in (operator.add, operator.mul) else ((0, 1),):
        if neutral is not None and operands.literal(t, values[other]) == neutral:
            return values[kept]
    return numeric.apply(t, function, values, {})


def length(t: Tracer, value: Value) -> Value:
    """Trace `len(value)`."""
    value = operands.not_none(t, value)
    if (result := objects.special(t, value, "__len__")) is not None:
        return result
    if isinstance(value, Var) and isinstance(value.type, types.Tuple):
        return Const(len(value.type.items))
    if isinstance(value, Ref) and containers.is_dict(value):
        value = containers.keys(t, value)
    if (items := containers.fixed_items(t, value)) is not None:
        return Const(len(items))
    if (known := operands.literal(t, value)) is not DYNAMIC:
        return calls.folded(t, len, [known], {})
    if (
        isinstance(value, Fixed)
        and value.kind is range
        and operands.literal(t, value.items[2]) == 1
    ):
        return _integer(t, max, _integer(t, operator.sub, value.items[1], value.items[0]), 0)
    return numeric.emit(t, len, [operands.operand(t, value)], {})


def items_of(t: Tracer, iterable: Value) -> Items:
    iterable = operands.not_none(t, iterable)
    if containers.is_dict(iterable):
        iterable = containers.keys(t, iterable)
    if isinstance(iterable, Const) and isinstance(iterable.value, str):
        iterable = Fixed(tuple(map(Const, iterable.value)))
    if (fixed := containers.fixed_items(t, iterable)) is not None:
        return Items(
            Const(len(fixed)), partial(subscripts.load, t, Fixed(tuple(fixed))), fixed=True
        )
    match iterable:
        case Fixed((start, _, step), kind) if kind is range:

            def element(position: Value) -> Value:
                return _integer(t, operator.add, start, _integer(t, operator.mul, position, step))

            return Items(length(t, iterable), element)
        case Lazy():
            if not is_constant(t.heap[iterable.state][_USED], False):
                t.refuse("The compiler cannot follow an iterator that is read more than once.")
            t.write(iterable.state, _USED, TRUE)
            return _lazy_items(t, iterable)
        case Ref() if (inner := objects.special(t, iterable, "__iter__")) is not None:
            return items_of(t, inner)
    held = operands.operand(t, labelled.as_sequence(t, iterable), kept=True)
    get = partial(subscripts.load, t, held)
    if isinstance(held.type, types.Container):
        if any(("grows", site) in t.facts.real for site in held.type.sites):
            return Items(None, get, lambda i: _integer(t, operator.lt, i, length(t, held)))
        t.iterated.append(held.type.sites)
    if isinstance(held.type, types.Num | types.Container):
        return Items(length(t, held), get)
    buffered = t.emit(kernels.indexable, [held], types.ANY, Effect.ORDERED)

    def has(position: Value) -> Value:
        kind = held.type.kind if isinstance(held.type, types.Object) else None
        if kind is None or not objects.is_inert_class(kind):
            t.first_unknown_code = t.first_unknown_code or t.span
        args = [buffered, operands.operand(t, position)]
        return t.emit(kernels.has_item, args, types.BOOL, Effect.OPAQUE)

    def item(position: Value) -> Value:
        args = [buffered, operands.operand(t, position)]
        return t.emit(operator.getitem, args, types.ANY, Effect.ORDERED)

    return Items(None, item, has)


def note_growth(t: Tracer, sites: frozenset[Any]) -> None:
    """Start again if a list changes its length under a loop that took that length as fixed."""
    grown = {("grows", site) for looped in t.iterated for site in looped & sites}
    if not grown <= t.facts.real:
        t.facts.real |= grown
        raise Restart


def _lazy_items(t: Tracer, iterator: Lazy) -> Items:
    maker, args = iterator.maker, iterator.args
    if maker is enumerate:
        inner = items_of(t, args[0])

        def numbered(i: Value) -> Value:
            return Fixed((_integer(t, operator.add, i, args[1]), inner.get(i)))

        return Items(inner.length, numbered, inner.has, inner.fixed)
    if maker is iter or maker is checkpoint:
        return items_of(t, args[0])
    if maker is strict_zip:
        parts = [items_of(t, arg) for arg in args]
        if any(part.has for part in parts):
            t.refuse("The compiler needs to know the lengths of what a strict `zip` is given.")
        for part in parts[1:]:
            differs = operands.truth(
                t, _integer(t, operator.ne, parts[0].length or 0, part.length or 0)
            )
            control.branch(
                t, differs, lambda: t.fail(ValueError, "zip() arguments differ in length")
            )
        return _zipped(t, parts)
    if not callable(maker):
        return _generated(t, maker, args[0], args[1])
    if maker is zip:
        return _zipped(t, [items_of(t, arg) for arg in args])
    if maker is map:
        zipped = _zipped(t, [items_of(t, arg) for arg in args[1:]])

        def mapped(i: Value) -> Value:
            return calls.call(t, args[0], all_items(t, zipped.get(i)))

        return Items(zipped.length, mapped, zipped.has, zipped.fixed)
    if maker is np.ndindex:
        args = tuple(Fixed((Const(0), size, Const(1)), range) for size in args)
    parts = [items_of(t, arg) for arg in args]
    sizes = [part.length for part in parts if part.length is not None]
    if len(sizes) < len(parts):
        t.refuse(f"The compiler needs to know the length of what `{maker.__name__}` is given.")
    fixed = any(part.fixed for part in parts)
    if maker is reversed:
        last = _integer(t, operator.sub, sizes[0], 1)
        return Items(
            sizes[0], lambda i: parts[0].get(_integer(t, operator.sub, last, i)), None, fixed
        )
    if maker is itertools.pairwise:

        def pair(i: Value) -> Value:
            return Fixed((parts[0].get(i), parts[0].get(_integer(t, operator.add, i, 1))))

        return Items(_integer(t, max, _integer(t, operator.sub, sizes[0], 1), 0), pair, None, fixed)
    if fixed:
        sizes = [Const(_count(t, part)) for part in parts]

    def combination(i: Value) -> Value:
        positions = []
        for size in reversed(sizes[1:]):
            positions.append(_integer(t, operator.mod, i, size))
            i = _integer(t, operator.floordiv, i, size)
        return Fixed(
            tuple(part.get(at) for part, at in zip(parts, [i, *reversed(positions)], strict=False))
        )

    count = functools.reduce(partial(_integer, t, operator.mul), sizes or [Const(1)])
    return Items(count, combination, None, fixed)


def _generated(t: Tracer, node: Any, frame: Value, first: Value) -> Items:
    """Return the items of a generator expression, each computed when it is asked for."""
    assert isinstance(frame, Closure)
    (clause, *more) = node.generators
    if not more and not clause.ifs:
        inner = items_of(t, first)

        def element(i: Value) -> Value:
            return comprehensions.element(t, node, frame.frame, inner.get(i))

        return Items(inner.length, element, inner.has, inner.fixed)
    if not t.in_library:  # The user's loop might change, or stop short of, what is yet to come.
        t.refuse("The compiler cannot differentiate a loop over this generator expression.")
    return items_of(t, comprehensions.run(t, node, list, frame.frame, first))


def _zipped(t: Tracer, parts: list[Items]) -> Items:
    def get(i: Value) -> Value:
        return Fixed(tuple(part.get(i) for part in parts))

    fixed = any(part.fixed for part in parts)
    sizes = [part.length for part in parts if part.length is not None]
    if fixed:
        known = [operands.static(t, size) for size in sizes]
        sizes = [size if n is DYNAMIC else Const(n) for size, n in zip(sizes, known, strict=True)]
    if len(sizes) == len(parts) and (not fixed or all(isinstance(size, Const) for size in sizes)):
        shortest = functools.reduce(partial(_integer, t, min), sizes) if sizes else Const(0)
        return Items(shortest, get, None, fixed)

    def has(i: Value, rest: list[Items] = parts) -> Value:
        part = rest[0]
        found = part.has(i) if part.has else _integer(t, operator.lt, i, part.length or 0)
        if len(rest) == 1:
            return found
        return control.choose(t, operands.truth(t, found), lambda: has(i, rest[1:]), lambda: FALSE)

    bound = min((size.value for size in sizes if isinstance(size, Const)), default=None)
    return Items(Const(bound) if fixed else None, get, has, fixed)


def _count(t: Tracer, items: Items) -> int:
    count = DYNAMIC if items.length is None or items.has else operands.static(t, items.length)
    if count is DYNAMIC:
        t.try_unrolling()
        t.refuse("The compiler needs to know how many items this sequence has.")
    return int(count)


def all_items(t: Tracer, iterable: Value) -> list[Value]:
    """Return the items of an iterable whose length must be known."""
    looping = len(t.iterated)
    items = items_of(t, iterable)
    del t.iterated[looping:]
    return [items.get(Const(position)) for position in range(_count(t, items))]


def spread(t: Tracer, iterable: Value, expected: int) -> list[Value]:
    """Return the items of a starred argument, for a callee that takes `expected` of them."""
    if isinstance(iterable, Var) and not isinstance(iterable.type, types.Tuple):
        return unpack(t, iterable, expected, None, TypeError)
    return all_items(t, iterable)


def unpack(
    t: Tracer, value: Value, count: int, star: int | None, error: type[Exception] = ValueError
) -> list[Value]:
    """Return what `count` targets get from a value. The target at `star` takes a list."""
    value = labelled.as_sequence(t, operands.not_none(t, value))
    if isinstance(value, Var) and isinstance(value.type, types.Object):
        value = t.emit(tuple, [value], types.Container(tuple, types.ANY), Effect.ORDERED)
    if star is None and isinstance(value, Var) and not isinstance(value.type, types.Tuple):
        size = length(t, value)
        if operands.static(t, size) != count:
            message = f"expected {count} values to unpack"
            differs = operands.operand(t, _integer(t, operator.ne, size, count))
            control.branch(t, differs, lambda: t.fail(error, message))
        start = len(t.block.statements)
        items = [subscripts.load(t, value, Const(position)) for position in range(count)]
        for read in t.block.statements[start:]:
            if isinstance(read, Call) and read.args[:1] == [value]:
                read.origin = replace(read.origin, length=count)
        return items
    if star is not None and isinstance(value, Var) and not isinstance(value.type, types.Tuple):
        size, after = length(t, value), count - star - 1
        if operands.static(t, size) is DYNAMIC:
            too_few = operands.truth(t, _integer(t, operator.lt, size, count - 1))
            control.branch(t, too_few, lambda: t.fail(ValueError, "not enough values to unpack"))
            middle = Fixed((Const(star), Const(-after or None), Const(None)), slice)
            spare = calls.call(t, Const(list), [subscripts.load(t, value, middle)])
            ends = [subscripts.load(t, value, Const(i)) for i in (*range(star), *range(-after, 0))]
            return [*ends[:star], spare, *ends[star:]]
    items = all_items(t, value)
    if len(items) != count if star is None else len(items) < count - 1:
        t.fail(ValueError, f"expected {count} values to unpack, got {len(items)}")
    if star is not None:
        rest = slice(star, star + len(items) - count + 1)
        items[rest] = [containers.new_list(t, items[rest])]
    return items


def loop(
    t: Tracer,
    iterable: Value,
    body: Callable[[Value], None],
    assigned: Iterable[str],
    orelse: control.Action | None,
) -> None:
    """Trace a `for` loop."""
    if isinstance(iterable, Fixed) and iterable.kind is range and not _is_unrolled(t, iterable):
        start, stop, step = (operands.operand(t, end) for end in iterable.items)
        loops.loop(t, (start, stop, step), body, assigned, orelse)
        return
    if (fixed := containers.fixed_items(t, iterable)) is not None:
        iterable = containers.for_long_loop(t, iterable, fixed) or iterable
    looping = len(t.iterated)
    try:
        items = items_of(t, iterable)
        _loop_over(t, iterable, items, body, assigned, orelse)
    finally:
        del t.iterated[looping:]


def _is_unrolled(t: Tracer, span: Fixed) -> bool:
    if t.site in t.facts.unrolled:
        return True
    # Rules count over axes and operands, and expect the loop to fold away.
    known = operands.literal(t, span) if t.in_library else DYNAMIC
    return known is not DYNAMIC and len(known) <= 16


def _is_checkpointed(iterable: Value) -> bool:
    if not isinstance(iterable, Lazy):
        return False
    return iterable.maker is checkpoint or any(map(_is_checkpointed, iterable.args))


def _loop_over(
    t: Tracer,
    iterable: Value,
    items: Items,
    body: Callable[[Value], None],
    assigned: Iterable[str],
    orelse: control.Action | None,
) -> None:
    def one_pass(position: Value) -> None:
        if items.has is None:
            body(items.get(position))
            return
        more = operands.truth(t, items.has(position))
        stop = partial(control.set_flags, t, TRUE, control.SKIP, control.STOP)
        control.branch(t, more, lambda: body(items.get(position)), stop)

    def over_list(ref: Ref) -> Iterator[control.Action]:
        for position in itertools.count():  # The body may change the list.
            live = containers.fixed_items(t, ref) or []
            if position >= len(live):
                return
            yield partial(body, live[position])

    is_range = isinstance(iterable, Fixed) and iterable.kind is range
    if _is_checkpointed(iterable) and not items.fixed and t.site not in t.facts.unrolled:
        if items.length is None:
            t.refuse("The compiler cannot checkpoint a loop of unknown length.")
        checkpointing.loop(t, items.length, one_pass, assigned, orelse)
        return
    if isinstance(iterable, Ref) and iterable.kind is list:
        control.unrolled(t, over_list(iterable), orelse)
        return
    if items.length is not None and (items.fixed or is_range or t.site in t.facts.unrolled):
        known = operands.static(t, iterable) if is_range else DYNAMIC
        count = operands.static(t, items.length) if known is DYNAMIC else len(known)
        if count is not DYNAMIC and (items.fixed or count <= MOST_UNROLLED):
            if known is DYNAMIC:
                passes = (partial(one_pass, Const(position)) for position in range(count))
            else:
                passes = (partial(body, Const(element)) for element in known)
            control.unrolled(t, passes, orelse)
            return
    bounds = (
        None if items.length is None else (Const(0), operands.operand(t, items.length), Const(1))
    )
    loops.loop(t, bounds, one_pass, assigned, orelse)
