"""Models of the iterators that are made from others: `zip`, `map`, `reversed` and `itertools`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tapec.frontend import (
    binding,
    calls,
    comprehensions,
    containers,
    control,
    generators,
    iteration,
    iterators,
    numeric,
    operands,
    prelude,
)
from tapec.frontend.markers import checkpoint
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    NEW,
    TRUE,
    Closure,
    Fixed,
    Lazy,
    Partial,
    Value,
    is_tuple,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Operand

_AS_GENERATORS: dict[Any, Any] = {
    filter: prelude.filtered,
    itertools.chain.from_iterable: prelude.flattened,
    itertools.combinations: prelude.pairs,
    itertools.count: prelude.counting,
    itertools.islice: prelude.between,
    itertools.takewhile: prelude.leading,
}


def source_of_lazy(
    t: Tracer, maker: Any, args: Sequence[Value]
) -> iterators.Items | generators.Generator:
    if isinstance(call := args[0] if args else None, Partial) and not callable(maker):
        return generators.Generator(call.function, call.args, kwargs=call.kwargs)  # type: ignore[arg-type]
    if not callable(maker):
        assert isinstance(args[0], Closure)
        if comprehensions.skips_or_nests(maker):
            return generators.Generator(comprehensions.as_function(maker, args[0].frame), args[1:])
        return _mapped(t, args[1], partial(comprehensions.element, t, maker, args[0].frame))
    match maker:
        case _ if maker is iter or maker is checkpoint:
            return iterators.source_of(t, args[0])
        case _ if maker is zip or maker is iterators.strict_zip:
            return _zipped(
                t, [iterators.source_of(t, arg) for arg in args], maker is iterators.strict_zip
            )
        case _ if maker is enumerate:
            counter = iterators.Items(
                lambda i: iterators.integer(t, operator.add, i, args[1]), has=lambda i: TRUE
            )
            inner = iterators.source_of(t, args[0])
            if isinstance(inner, generators.Generator):
                return _zipped(t, [counter, inner], False)
            return replace(inner, get=lambda i: Fixed((counter.get(i), inner.get(i)), tuple, NEW))
        case _ if maker is map and len(args) == 2:
            return _mapped(t, args[1], lambda item: calls.call(t, args[0], [item]))
        case _ if maker is map or maker is itertools.starmap:
            rows = args[1] if maker is not map else iterators.inner_iterator(t, zip, args[1:])
            count = binding.positional_count(args[0])
            return _mapped(
                t, rows, lambda row: calls.call(t, args[0], iteration.spread(t, row, count))
            )
        case _ if maker is itertools.accumulate:
            step = calls.inline(t, Const(prelude.accumulator), args[1:], {})
            return _mapped(t, args[0], lambda item: calls.call(t, step, [item]))
        case _ if maker in _AS_GENERATORS:
            return generators.Generator(Const(_AS_GENERATORS[maker]), args)
        case _ if maker is itertools.chain:
            return generators.Generator(Const(prelude.flattened), [Fixed(tuple(args))])
        case _ if maker is itertools.pairwise:
            return _pairwise(t, args[0])
        case _ if maker is reversed:
            return _reversed(t, *args)
    if maker is np.ndindex:
        args = [Fixed((Const(0), size, Const(1)), range) for size in args]
    return _product(t, args)


def _mapped(
    t: Tracer, iterable: Value, step: Callable[[Value], Value]
) -> iterators.Items | generators.Generator:
    inner = iterators.source_of(t, iterable)
    if isinstance(inner, generators.Generator):
        return replace(inner, steps=(*inner.steps, step))
    return replace(inner, get=lambda i: step(inner.get(i)), computes=True)


def _pairwise(t: Tracer, iterable: Value) -> iterators.Items | generators.Generator:
    inner = iterators.source_of(t, iterable)
    if isinstance(inner, generators.Generator):
        return generators.Generator(Const(prelude.successive), [Const(inner)])
    kind = getattr(iterable, "type", None)
    is_steady = isinstance(iterable, Fixed) or (
        isinstance(kind, types.Num) and (kind.ndim or 0) > 1
    )
    state = t.allocate(Lazy, {})

    def after(i: Value) -> Value:
        return iterators.integer(t, operator.add, i, 1)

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
        return iterators.Items(
            get, None, lambda i: inner.holds(t, after(i)), inner.fixed, True, ended
        )
    length = iterators.integer(t, max, iterators.integer(t, operator.sub, inner.length, 1), 0)
    return iterators.Items(get, length, None, inner.fixed, inner.computes, ended)


def _reversed(t: Tracer, sequence: Value, length: Value) -> iterators.Items:
    """Return the items of a sequence that had this length when the iterator was made."""
    if view := (sequence, "keys") if containers.is_dict(sequence) else containers.view_of(sequence):
        return iterators.dict_items(t, *view, backward=True)
    inner, last = iterators.source_of(t, sequence), iterators.integer(t, operator.sub, length, 1)
    assert isinstance(inner, iterators.Items)

    def get(i: Value) -> Value:
        return inner.get(iterators.integer(t, operator.sub, last, i))

    def has(i: Value) -> Operand:
        is_still_there = partial(inner.holds, t, iterators.integer(t, operator.sub, last, i))
        is_early = operands.truth(t, iterators.integer(t, operator.lt, i, length))
        return operands.operand(t, control.choose(t, is_early, is_still_there, lambda: FALSE))

    return (
        iterators.Items(get, length, None, inner.fixed)
        if inner.length
        else iterators.Items(get, None, has, inner.fixed)
    )


def _product(t: Tracer, pools: Sequence[Value]) -> iterators.Items | generators.Generator:
    """Return the combinations of the items of sequences that nothing can change."""
    parts: list[Any] = [iterators.source_of(t, pool) for pool in pools]
    fixed = any(part.fixed for part in parts)
    sizes = [part.length for part in parts]
    if fixed and not all(isinstance(size, Const) for size in sizes):
        return generators.Generator(Const(prelude.crossed), pools)

    def combination(i: Value) -> Value:
        positions = []
        for size in reversed(sizes[1:]):
            positions.append(iterators.integer(t, operator.mod, i, size))
            i = iterators.integer(t, operator.floordiv, i, size)
        places = zip(parts, [i, *reversed(positions)], strict=False)
        return Fixed(tuple(part.get(at) for part, at in places), tuple, NEW)

    total = functools.reduce(partial(iterators.integer, t, operator.mul), sizes or [Const(1)])
    return iterators.Items(combination, total, None, fixed)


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
    t: Tracer, parts: Sequence[iterators.Items | generators.Generator], strict: bool
) -> iterators.Items | generators.Generator:
    leading = [i for i, part in enumerate(parts) if isinstance(part, generators.Generator)]
    plain = [part for part in parts if isinstance(part, iterators.Items)]
    if len(leading) > 1:
        t.refuse("The compiler cannot follow a `zip` of two iterators that skip or chain.")
    if leading:
        halves = (plain[: leading[0]], plain[leading[0] :])
        before, after = (Const(_side_by_side(t, half, strict)) if half else NONE for half in halves)
        return generators.Generator(
            Const(prelude.zipped), [before, Const(parts[leading[0]]), after, Const(strict)]
        )
    return _side_by_side(t, plain, strict)


def _side_by_side(t: Tracer, parts: list[iterators.Items], strict: bool) -> iterators.Items:
    fixed = any(part.fixed for part in parts)
    if fixed:
        parts = [_with_static_length(t, part) for part in parts]

    def get(i: Value) -> Value:
        return Fixed(tuple(part.get(i) for part in parts), tuple, NEW)

    def has(i: Value, rest: list[iterators.Items] = parts) -> Operand:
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
    items = iterators.Items(get, None, has, fixed, computes, ended if shows and parts else None)
    sizes = [part.length for part in parts if part.length is not None]
    if len(sizes) < len(parts) or (fixed and not all(isinstance(size, Const) for size in sizes)):
        return items
    shortest = functools.reduce(partial(iterators.integer, t, min), sizes) if sizes else Const(0)
    return replace(items, length=shortest, has=None)


def _with_static_length(t: Tracer, items: iterators.Items) -> iterators.Items:
    known = DYNAMIC if items.length is None else operands.static(t, items.length)
    return items if known is DYNAMIC else replace(items, length=Const(known))
