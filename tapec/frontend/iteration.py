"""The uses of an iterable: its length, unpacking, and `for` loops."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from tapec.frontend import (
    calls,
    checkpointing,
    containers,
    contents,
    control,
    generators,
    iterators,
    labelled,
    loops,
    numeric,
    objects,
    operands,
    outside,
    prelude,
    subscripts,
)
from tapec.frontend.markers import checkpoint
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import DYNAMIC, TRUE, Fixed, Lazy, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Var

#: A loop over a range is unrolled, where its body needs that, up to this many passes.
MOST_UNROLLED = 256


def length(t: Tracer, value: Value) -> Value:
    """Trace `len(value)`."""
    value = operands.not_none(t, value)
    if (result := objects.special(t, value, "__len__")) is not None:
        return _checked_length(t, result)
    if view := containers.view_of(value):
        value = view[0]
    if isinstance(value, Var) and isinstance(value.type, types.Tuple):
        return Const(len(value.type.items))
    if isinstance(value, Ref) and (value.kind is list or value.kind in outside.DICTS):
        return Const(len(contents.keys(t, value)))
    if (items := containers.fixed_items(t, value)) is not None:
        return Const(len(items))
    if (known := operands.literal(t, value)) is not DYNAMIC:
        return calls.folded(t, len, [known], {})
    if (
        isinstance(value, Fixed)
        and value.kind is range
        and operands.literal(t, value.items[2]) == 1
    ):
        return iterators.integer(
            t, max, iterators.integer(t, operator.sub, value.items[1], value.items[0]), 0
        )
    return numeric.emit(t, len, [operands.operand(t, value)], {})


def _checked_length(t: Tracer, result: Value) -> Value:
    if getattr(result, "type", None) != types.INT:
        result = t.emit(operator.index, [operands.operand(t, result)], types.INT, Effect.ORDERED)
    last = t.block.statements[-1] if t.block.statements else None
    if not (isinstance(last, Call) and last.function is len and last.results == [result]):
        is_negative = operands.truth(t, iterators.integer(t, operator.lt, result, 0))
        control.branch(t, is_negative, partial(t.fail, ValueError, "__len__() should return >= 0"))
    return result


def _count(t: Tracer, items: iterators.Items) -> int:
    """Return a length that must be known."""
    known = DYNAMIC if items.length is None else operands.static(t, items.length)
    if known is DYNAMIC:
        t.try_unrolling()
        t.refuse("The compiler needs to know how many items this sequence has.")
    return int(known)


def all_items(t: Tracer, iterable: Value) -> list[Value]:
    """Return the items of an iterable whose length must be known."""
    if (fixed := containers.fixed_items(t, iterable)) is not None:
        return fixed
    with t.iterating():
        items = iterators.source_of(t, iterable)
        if isinstance(items, generators.Generator):
            return all_items(t, calls.inline(t, Const(prelude.listed), [Const(items)], {}))
        found: list[Value] = []
        while items.fixed and items.has:
            more = items.has(Const(len(found)))
            if not isinstance(more, Const):
                break
            if not more.value:
                items = replace(items, length=Const(len(found)))
                break
            found.append(items.get(Const(len(found))))
        found += [items.get(Const(position)) for position in range(len(found), _count(t, items))]
        items.end(Const(len(found)))
        return found


def spread(t: Tracer, iterable: Value, expected: int | None) -> list[Value]:
    """Return the items of a starred argument, for a callee that takes `expected` of them."""
    if (
        expected is not None
        and isinstance(iterable, Var)
        and not isinstance(iterable.type, types.Tuple)
    ):
        return unpack(t, iterable, expected, None, TypeError)
    return all_items(t, iterable)


def unpack(
    t: Tracer, value: Value, count: int, star: int | None, error: type[Exception] = ValueError
) -> list[Value]:
    """Return what `count` targets get from a value. The target at `star` takes a list."""
    value = labelled.as_sequence(t, operands.not_none(t, value))
    if isinstance(value, Var) and containers.is_dict(value):
        value = calls.sink(t, list, [value], {}, types.Container(list, types.ANY))
    if isinstance(value, Lazy):
        value = t.either(
            lambda: Fixed(tuple(all_items(t, value))),
            lambda reason: calls.inline(t, Const(prelude.listed), [value], {}),
        )
    if isinstance(value, Var) and isinstance(value.type, types.Object):
        value = t.emit(tuple, [value], types.Container(tuple, types.ANY), Effect.ORDERED)
    if star is None and isinstance(value, Var) and not isinstance(value.type, types.Tuple):
        size = length(t, value)
        if operands.static(t, size) != count:
            message = f"expected {count} values to unpack"
            differs = operands.operand(t, iterators.integer(t, operator.ne, size, count))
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
            too_few = operands.truth(t, iterators.integer(t, operator.lt, size, count - 1))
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
    if isinstance(iterable, Lazy) and iterable.maker is iter:
        iterators.use_up(t, iterable)
        iterable = iterable.args[0]
    if isinstance(iterable, Fixed) and iterable.kind is range and not _is_unrolled(t, iterable):
        start, stop, step = (operands.operand(t, end) for end in iterable.items)
        loops.loop(t, (start, stop, step), body, assigned, orelse)
        return
    fixed = containers.fixed_items(t, iterable)
    copied = None if fixed is None else containers.for_long_loop(t, iterable, fixed)
    record = t.heap.get(iterable) if isinstance(iterable, Ref) else None
    with t.iterating():
        items = iterators.source_of(t, copied or iterable)
        if isinstance(items, generators.Generator):
            generators.loop(t, items, body, orelse)
        else:
            _loop_over(t, copied or iterable, items, body, assigned, orelse)
    if copied and isinstance(iterable, Ref) and t.heap.get(iterable) is not record:
        t.facts.unrolled.add(t.site)  # The loop has changed the list, and not its copy.
        raise Restart


def _is_unrolled(t: Tracer, span: Fixed) -> bool:
    if t.site in t.facts.unrolled:
        return True
    # Rules count over axes and operands, and expect the loop to fold away.
    most = 16 if t.in_library else 6 if t.facts.unrolls_packages and t.is_in_package else -1
    known = operands.literal(t, span) if most > 0 else DYNAMIC
    return known is not DYNAMIC and len(known) <= most


def _is_checkpointed(iterable: Value) -> bool:
    if not isinstance(iterable, Lazy):
        return False
    return iterable.maker is checkpoint or any(map(_is_checkpointed, iterable.args))


def _loop_over(
    t: Tracer,
    iterable: Value,
    items: iterators.Items,
    body: Callable[[Value], None],
    assigned: Iterable[str],
    orelse: control.Action | None,
) -> None:
    def one_pass(position: Value) -> None:
        def stop() -> None:
            items.end(position)
            control.set_flags(t, TRUE, control.SKIP, control.STOP)

        more = items.has(position) if items.has else TRUE
        control.branch(t, more, lambda: body(items.get(position)), stop)

    def ended() -> None:
        items.end(items.length or Const(0))
        if orelse:
            orelse()

    after = ended if items.ended and items.length else orelse
    is_range = isinstance(iterable, Fixed) and iterable.kind is range
    if _is_checkpointed(iterable) and not items.fixed and t.site not in t.facts.unrolled:
        if items.length is None:
            t.refuse("The compiler cannot checkpoint a loop of unknown length.")
        checkpointing.loop(t, items.length, one_pass, assigned, after)
        return
    if items.fixed and items.length is None:  # It ends where `has` is certainly false.
        control.unrolled(t, (partial(one_pass, Const(i)) for i in itertools.count()), after)
        return
    if items.length is not None and (items.fixed or is_range or t.site in t.facts.unrolled):
        known = operands.static(t, iterable) if is_range else DYNAMIC
        size = operands.static(t, items.length) if known is DYNAMIC else len(known)
        if size is not DYNAMIC and (items.fixed or size <= MOST_UNROLLED):
            if known is DYNAMIC:
                passes = (partial(one_pass, Const(position)) for position in range(size))
            else:
                passes = (partial(body, Const(element)) for element in known)
            control.unrolled(t, passes, after)
            return
    bounds = (
        None if items.length is None else (Const(0), operands.operand(t, items.length), Const(1))
    )
    loops.loop(t, bounds, one_pass, assigned, after)
