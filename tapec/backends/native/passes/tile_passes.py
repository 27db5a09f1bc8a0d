"""Writes the statements that run a tile of a loop's passes in step, for `widening`.

In `_values`, axis 0 is the lane. In a kernel the lane is a further axis after the kernel's own. A
branch that passes take differently becomes a mask, under which both of its arms run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import Aliasing, flows
from tapec.backends.native.loops.buffers import Buffer, Shape, View, dense_strides, static_size
from tapec.backends.native.loops.expressions import INT, TRUE, Expr
from tapec.backends.native.loops.nodes import (
    Block,
    Kernel,
    Loop,
    Source,
    Stack,
    Statement,
    Target,
    Write,
)
from tapec.backends.native.passes.independence import ordered_slots, way_of_total
from tapec.backends.native.passes.iterations import Guard, Irregular, guards_memory
from tapec.backends.native.passes.ordered_totals import with_terms_pushed
from tapec.backends.native.passes.recurrences import Surroundings

_LANE = ex.axis(0)
# An accumulator up to this size gets a copy for each lane.
_LARGEST_PRIVATE = 256

#: Where the terms of a total are, in their order: an array, or a count and what each pass has.
_Terms = list["Buffer | tuple[Expr, _Terms]"]


class TileOfPasses:
    def __init__(
        self,
        loop: Loop,
        tiles: Expr,
        width: int,
        accumulators: dict[Buffer, str],
        aliasing: Aliasing,
    ) -> None:
        self._whole, self._tiles, self._width = loop, tiles, ex.constant(width)
        self._aliasing, self._accumulators = aliasing, accumulators
        self._top = self._depth = loop.counter.depth
        self._block, self._mask, self._mask_depth = Block(), TRUE, 0
        #: What goes at the start of the tile, and at its end.
        self._opening: list[Statement] = []
        self._closing: list[Statement] = []
        self._values: dict[Expr, Expr] = {}
        #: The arrays that have an axis for the lane, and the accumulators' copies that have.
        self._own: dict[Buffer, Buffer] = {}
        self._private: dict[Buffer, Buffer] = {}
        self._stacks: dict[Stack, Stack] = {}
        self._fields: dict[Stack, list[Target]] = {}
        self._terms: dict[Stack, _Terms] = {}
        self._nest: list[Loop] = []
        self._varying: set[Target] = set()

    def loop(self) -> Loop:
        """Return the loop over the tiles, with results of its own. May raise `Irregular`."""
        whole, depth = self._whole, self._depth
        rest, stacks = whole, {slot: Stack(0) for slot in ordered_slots(whole)}
        for slot, stack in stacks.items():
            rest, self._terms[stack] = with_terms_pushed(rest, slot, stack), []
        self._survey(rest)
        tile = ex.variable(INT, depth, (0, self._tiles.interval[1]), self._tiles - 1)
        self._values[whole.counter] = tile * self._width + _LANE
        totals = [ex.variable(each.dtype, depth) for each in whole.carried]
        ways = {k: str(way_of_total(whole, k)) for k in range(len(totals)) if k not in stacks}
        for variable, way in zip(rest.carried, ways.values(), strict=True):
            self._bind(variable, ex.identity_of(way, variable.dtype))
        self._run(rest.body)
        yields = dict(zip(ways, rest.body.yields, strict=True))
        self._block.yields = [
            self._in_order(total, self._terms[stacks[k]])
            if k in stacks
            else self._across(total, yields[k], ways[k])
            for k, total in enumerate(totals)
        ]
        self._block.statements = [*self._opening, *self._block.statements, *self._closing]
        results = [ex.variable(each.dtype, depth - 1) for each in totals]
        wide = Loop([*results], tile, self._tiles, [*totals], [*whole.initial], self._block)
        wide.derived_totals = frozenset(totals[k] for k in ways)
        return wide

    def _survey(self, loop: Loop) -> None:
        """Find the variables that differ between passes."""
        inside = list(nodes.walk(loop.body))
        self._fields = {each.stack: each.results for each in inside if isinstance(each, nodes.Pop)}
        edges = list(flows(nodes.Program([], loop.body, [])))
        edges += [(each.variable, each.value) for each in inside if isinstance(each, nodes.Let)]
        edges += [
            (x, each.condition)
            for each in inside
            if isinstance(each, nodes.If)
            for x in each.results
        ]
        varying = self._varying = {loop.counter, *loop.carried}
        varying.update(x for each in inside for x in nodes.names_of(each) if isinstance(x, Buffer))
        needs = [
            (target, {x.data if x.op == "element" else x for x in ex.walk([source])})
            for target, source in edges
            if isinstance(source, Expr)
        ]
        while news := {x for x, names in needs if x not in varying and names & varying}:
            varying |= news

    # Expressions and arrays.

    def _mapped(self, exprs: Sequence[Expr], ndim: int = 0) -> tuple[Expr, ...]:
        lane = ex.axis(ndim)

        def variable(old: Expr) -> Expr:
            return ex.at_position([self._values.get(old, old)], [lane])[0]

        def element(old: Expr) -> Expr:
            own = self._own.get(old.data)
            return ex.element(own, [*old.args, lane]) if own else old

        return ex.rewritten(exprs, lambda _: True, variable=variable, element=element)

    def _uniform(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        mapped = self._mapped(exprs)
        if any(each.axes for each in mapped):
            raise Irregular
        return mapped

    def _buffer(self, dtype: np.dtype, shape: Shape, depth: int | None = None) -> Buffer:
        wide = (*shape, self._width)
        return Buffer(dtype, wide, dense_strides(wide), self._depth if depth is None else depth)

    def _array(self, dtype: np.dtype, shape: Shape = ()) -> Expr:
        """Add an array, and return its element at each position and lane."""
        self._emit(nodes.Allocate(buffer := self._buffer(dtype, shape)))
        return ex.element(buffer, ex.axes(len(shape) + 1))

    def _stored(self, value: Expr, shape: Shape = ()) -> Expr:
        place = self._array(value.dtype, shape)
        self._emit(Kernel(place.data.shape, [Write(place, value)]))
        return place

    def _assign(self, places: Sequence[Expr], values: Sequence[Expr]) -> None:
        """One value may read another's place."""
        for place, value in zip(places, [*map(self._stored, values)], strict=True):
            self._emit(Kernel((self._width,), [Write(place, value)]))

    def _bind(self, name: Target, value: Expr) -> None:
        assert isinstance(name, Expr)
        self._values[name] = value

    def _fresh(self, old: Expr) -> Expr:
        self._bind(old, new := ex.variable(old.dtype, self._depth, old.interval))
        return new

    def _emit(self, statement: Statement) -> None:
        self._block.statements.append(statement)

    @contextmanager
    def _nested(self) -> Iterator[Block]:
        outer, self._block, self._depth = self._block, Block(), self._depth + 1
        yield self._block
        self._block, self._depth = outer, self._depth - 1

    # Statements.

    def _run(self, block: Block) -> None:
        for each in block.statements:
            match each:
                case nodes.Let():
                    self._let(each)
                case Kernel():
                    self._kernel(each)
                case nodes.Check():
                    self._check(each)
                case nodes.Allocate(buffer):
                    self._own[buffer] = self._array(buffer.dtype, self._uniform(buffer.shape)).data
                case nodes.If() if self._mask is not TRUE or self._mapped([each.condition])[0].axes:
                    self._under_masks(each)
                case nodes.Push(stack, [Expr() as term]) if stack in self._terms:
                    self._keep_term(stack, term)
                case _ if self._mask is not TRUE:
                    raise Irregular
                case nodes.If():
                    self._branch(each)
                case Loop():
                    self._inner_loop(each)
                case nodes.Open(stack):
                    self._emit(nodes.Open(self._stacks.setdefault(stack, Stack(self._depth))))
                case nodes.Push(stack, values) if stack in self._fields:
                    sent = map(self._pushed, self._fields[stack], values)
                    self._emit(nodes.Push(self._stacks[stack], [*sent]))
                case nodes.Pop(results, stack):
                    self._emit(nodes.Pop([*map(self._popped, results)], self._stacks[stack]))
                case nodes.Measure(variable, stack):
                    self._emit(nodes.Measure(self._fresh(variable), self._stacks[stack]))
                case _:
                    raise Irregular

    def _let(self, let: nodes.Let) -> None:
        self._require_safe([let.value])
        (value,) = self._mapped([let.value])
        if not value.axes:
            self._emit(nodes.Let(self._fresh(let.variable), value))
        else:
            is_index = value.dtype == INT and not value.loads
            self._bind(let.variable, value if is_index else self._stored(value))

    def _require_safe(self, exprs: Sequence[Expr]) -> None:
        """Under a mask, an element must be there whether or not the branch is taken."""
        for each in ex.elements_in(exprs) if self._mask is not TRUE else ():
            is_certain = each.data in self._aliasing.origins(each.data)
            if not is_certain or any(x.loads or x.depth > self._mask_depth for x in each.args):
                raise Irregular

    def _kernel(self, kernel: Kernel) -> None:
        (write,), shape = kernel.writes, self._uniform(kernel.shape)
        self._require_safe([*kernel.exprs, *kernel.shape])
        lane = ex.axis(len(shape))
        target, value = self._mapped([write.target, write.value], len(shape))
        if write.combine and not target.axes >> len(shape):
            own = self._private_copy(write.buffer)
            target = ex.element(own, [*target.args, lane]) if own else target
        (mask,) = ex.at_position([self._mask], [lane])
        if mask is not TRUE:
            idle = ex.identity_of(write.combine, value.dtype) if write.combine else target
            value = ex.select(mask, value, idle)
        self._emit(Kernel((*shape, self._width), [Write(target, value, write.combine)]))

    def _private_copy(self, buffer: Buffer) -> Buffer | None:
        size, combine = static_size(buffer.shape), self._accumulators.get(buffer)
        if combine and size and size <= _LARGEST_PRIVATE and buffer not in self._private:
            own = self._private[buffer] = self._buffer(buffer.dtype, buffer.shape, self._top)
            part, blank = (
                ex.element(own, ex.axes(len(own.shape))),
                ex.identity_of(combine, own.dtype),
            )
            self._opening += [nodes.Allocate(own), Kernel(own.shape, [Write(part, blank)])]
            whole = ex.element(buffer, part.args[:-1])
            self._closing.append(Kernel(own.shape, [Write(whole, part, combine)]))
        return self._private.get(buffer)

    def _check(self, check: nodes.Check) -> None:
        if self._mask is not TRUE and guards_memory(check):
            raise Irregular
        holds, *details = self._mapped([check.condition, *check.details])
        holds |= ~self._mask
        if any(each.axes for each in (holds, *details)):
            guard = Guard(holds, check, tuple(details))
            self._block.statements += Surroundings(self._depth).check_ahead(guard, self._width)
        else:
            self._emit(nodes.Check(holds, check.failure, tuple(details)))

    def _under_masks(self, branch: nodes.If) -> None:
        (test,), mask, depth = self._mapped([branch.condition]), self._mask, self._mask_depth
        self._mask_depth = self._depth if mask is TRUE else depth
        arms = []
        for arm, holds in (branch.then, test), (branch.orelse, ~test):
            self._mask = mask & holds
            self._run(arm)
            if not all(isinstance(each, Expr) for each in arm.yields):
                raise Irregular
            arms.append(self._mapped(arm.yields))  # type: ignore[arg-type]
        self._mask, self._mask_depth = mask, depth
        for result, a, b in zip(branch.results, *arms, strict=True):
            self._bind(result, self._stored(ex.select(test, a, b)))

    # Slots. A number that differs between lanes goes round them, in an array of its own.

    def _places(self, targets: Sequence[Target]) -> dict[int, Expr]:
        numbers = (k for k, x in enumerate(targets) if isinstance(x, Expr) and x in self._varying)
        return {k: self._array(targets[k].dtype) for k in numbers}

    def _send(self, sources: Sequence[Source], places: dict[int, Expr]) -> list[Source]:
        sent = [self._source(each) for k, each in enumerate(sources) if k not in places]
        numbers = self._mapped([x for k in places if isinstance(x := sources[k], Expr)])
        self._assign([*places.values()], numbers)
        return sent

    def _source(self, source: Source) -> Source:
        if not isinstance(source, View):
            return None if source is None else self._uniform([source])[0]
        own = self._own.get(source.buffer)
        if own and source == source.buffer.whole(source.writeable):
            return own.whole()
        if own or source.buffer in self._aliasing.clobbered_by(self._whole):
            raise Irregular
        (value,) = self._mapped([source.at(ex.axes(source.ndim))], source.ndim)
        return self._stored(value, self._uniform(source.shape)).data.whole()

    def _receive(self, targets: Sequence[Target], places: dict[int, Expr]) -> list[Target]:
        for k, place in places.items():
            self._bind(targets[k], place)
        return [self._arrival(each) for k, each in enumerate(targets) if k not in places]

    def _arrival(self, target: Target) -> Target:
        if isinstance(target, Expr):
            return self._fresh(target)
        self._own[target] = self._buffer(target.dtype, self._uniform(target.shape))
        return self._own[target]

    def _pushed(self, field: Target, source: Source) -> Source:
        if isinstance(source, Expr) and field in self._varying:
            return self._stored(self._mapped([source])[0]).data.whole()
        return self._source(source)

    def _popped(self, field: Target) -> Target:
        if not (isinstance(field, Expr) and field in self._varying):
            return self._arrival(field)
        self._bind(field, ex.element(buffer := self._buffer(field.dtype, ()), [_LANE]))
        return buffer

    def _branch(self, branch: nodes.If) -> None:
        places, arms = self._places(branch.results), []
        for arm in nodes.blocks_of(branch):
            with self._nested() as block:
                self._run(arm)
                block.yields = self._send(arm.yields, places)
            arms.append(block)
        (condition,) = self._uniform([branch.condition])
        self._emit(nodes.If(self._receive(branch.results, places), condition, *arms))

    def _inner_loop(self, loop: Loop) -> None:
        if loop.count is None or loop.stop is not None:
            raise Irregular
        (count,), places = self._uniform([loop.count]), self._places(loop.carried)
        initial, around = self._send(loop.initial, places), self._terms
        with self._nested() as body:
            new = replace(loop, counter=self._fresh(loop.counter), count=count, body=body)
            new.initial, new.carried = initial, self._receive(loop.carried, places)
            self._nest.append(new)
            self._terms = {stack: [] for stack in around}
            self._run(loop.body)
            body.yields = self._send(loop.body.yields, places)
            self._nest.pop()
        for stack, terms in self._terms.items():
            around[stack] += [(count, terms)] if terms else []
        self._terms, new.results = around, self._receive(loop.results, places)
        self._emit(new)

    # Totals.

    def _across(self, total: Expr, parts: Source, way: str) -> Expr:
        assert isinstance(parts, Expr)
        around, found = Surroundings(self._depth), ex.variable(total.dtype, self._depth)
        write = around.reduction(
            found, ex.identity_of(way, total.dtype), self._mapped([parts])[0], way
        )
        self._block.statements += [*around.before, Kernel((self._width,), [write]), *around.after]
        return ex.apply(way, total, found)

    def _keep_term(self, stack: Stack, term: Expr) -> None:
        """Give a term a place for each pass of the loops around it."""
        shape = tuple(each.count for each in self._nest if each.count is not None)
        if any(count.depth >= self._top for count in shape):
            raise Irregular
        terms, nothing = self._buffer(term.dtype, shape, self._top), ex.constant(-0.0, term.dtype)
        self._opening.append(nodes.Allocate(terms))
        if self._depth > self._top + len(self._nest):  # It is in a branch.
            blank = Write(ex.element(terms, ex.axes(len(terms.shape))), nothing)
            self._opening.append(Kernel(terms.shape, [blank]))
        place = ex.element(terms, [*(each.counter for each in self._nest), _LANE])
        value = ex.select(self._mask, self._mapped([term])[0], nothing)
        self._emit(Kernel((self._width,), [Write(place, value)]))
        self._terms[stack].append(terms)

    def _in_order(self, total: Expr, terms: _Terms) -> Expr:
        return self._added(total, [(self._width, terms)], [])

    def _added(self, total: Expr, terms: _Terms, counters: list[Expr]) -> Expr:
        """Add loops that add terms to a total, one by one. The first counter is the lane."""
        for each in terms:
            result = ex.variable(total.dtype, self._depth)
            if isinstance(each, Buffer):
                self._emit(nodes.Let(result, ex.element(each, [*counters[1:], counters[0]])))
                total += result
                continue
            with self._nested() as body:
                counter = ex.variable(INT, self._depth, (0, max(each[0].interval[1] - 1, 0)))
                so_far = ex.variable(total.dtype, self._depth)
                body.yields = [self._added(so_far, each[1], [*counters, counter])]
            self._emit(Loop([result], counter, each[0], [so_far], [total], body))
            total = result
        return total
