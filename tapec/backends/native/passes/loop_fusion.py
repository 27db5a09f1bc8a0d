"""Loop fusion: merges kernels of one shape into a single loop nest with several writes.

What the later kernel would load of the earlier one's results it takes from a register. Statements
between the two go before or after the merged kernel, as their dependences require.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from tapec.backends.native.codegen.schedule import keeps_order, step_of
from tapec.backends.native.loops import costs, nodes
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import Aliasing, is_one_to_one, loads_of
from tapec.backends.native.loops.expressions import ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Block, Kernel, Program, Statement, Write

# How many statements a kernel looks back, and how many of them it tries to join.
_REACH, _MOST_TRIES = 200, 5
# How large a merged kernel may grow.
_MOST_WRITES, _MOST_COST = 12, 600
# Stands for the order in which Python sees things happen, and for a check's having passed.
_ORDER, _CHECKED = object(), object()


class _Footprint(NamedTuple):
    """The variables, buffers and stacks that a statement needs, and those that it changes."""

    needs: set[Any]
    changes: set[Any]

    def depends_on(self, earlier: _Footprint) -> bool:
        return not (
            self.needs.isdisjoint(earlier.changes)
            and self.changes.isdisjoint(earlier.needs - {_CHECKED})
            and self.changes.isdisjoint(earlier.changes)
        )


def merge_kernels(program: Program) -> None:
    merger = _Merger(Aliasing(program))
    for block in nodes.all_blocks(program.body):
        merger.rewrite(block)


def _squeezed(kernel: Kernel) -> Kernel:
    """Drop the axes of length one, so that more kernels have the same shape."""
    kept = [k for k, size in enumerate(kernel.shape) if size is not ONE]
    position = [ex.axis(kept.index(k)) if k in kept else ZERO for k in range(len(kernel.shape))]
    return Kernel(tuple(kernel.shape[k] for k in kept), kernel.writes_at(position))


def _oriented(kernel: Kernel) -> Kernel:
    """Put last the axis along which the largest arrays are dense, so that alike ones line up."""
    ndim = len(kernel.shape)
    if ndim < 2 or keeps_order(kernel):
        return kernel
    whole = [each for each in ex.elements_in(kernel.exprs) if each.axes == (1 << ndim) - 1]
    dense = {k for each in whole for k in range(ndim) if step_of(each, k) == 1}
    if len(dense) != 1 or ndim - 1 in dense:
        return kernel
    order = sorted(range(ndim), key=dense.__contains__)
    position = [ex.axis(order.index(k)) for k in range(ndim)]
    return Kernel(tuple(kernel.shape[k] for k in order), kernel.writes_at(position))


def _are_disjoint(a: Expr, b: Expr) -> bool:
    """Tell whether two elements differ wherever each of them is in its kernel."""
    pairs = zip(a.args, b.args, strict=True) if a.data is b.data else ()
    return any(not (i.axes or j.axes) and i.differs(j) is ex.TRUE for i, j in pairs)


class _Merger:
    def __init__(self, aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        self._footprints: dict[Statement, _Footprint] = {}

    def rewrite(self, block: Block) -> None:
        done: list[Statement] = []
        for statement in block.statements:
            if isinstance(statement, Kernel):
                statement = _oriented(_squeezed(statement))
                if statement.shape and self._merge_back(done, statement):
                    continue
            done.append(statement)
        block.statements = done

    def _merge_back(self, done: list[Statement], kernel: Kernel) -> bool:
        places = reversed(range(max(len(done) - _REACH, 0), len(done)))
        kernels = ((k, each) for k in places if isinstance(each := done[k], Kernel))
        alike = ((k, each) for k, each in kernels if each.shape == kernel.shape)
        for place, earlier in itertools.islice(alike, _MOST_TRIES):
            merged = self._merged(earlier, kernel)
            if merged and (parts := self._split(earlier, done[place + 1 :], kernel)):
                done[place:] = [*parts[0], merged, *parts[1]]
                return True
        return False

    def _split(
        self, first: Kernel, between: list[Statement], last: Kernel
    ) -> tuple[list[Statement], list[Statement]] | None:
        """Sort the statements between two kernels into those before both and those after both."""
        before, after = [], []
        chain = _Footprint(*map(set, self._footprint(first)))
        for statement in between:
            footprint = self._footprint(statement)
            if not footprint.depends_on(chain):
                before.append(statement)
            elif self._footprint(last).depends_on(footprint):
                return None
            else:
                after.append(statement)
                chain.needs.update(footprint.needs)
                chain.changes.update(footprint.changes)
        return before, after

    def _footprint(self, statement: Statement) -> _Footprint:
        if statement not in self._footprints:
            self._footprints[statement] = self._measure(statement)
        return self._footprints[statement]

    def _measure(self, statement: Statement) -> _Footprint:
        reads, writes = self._aliasing.effects(statement)
        needs: set[Any] = {_CHECKED, *reads}
        changes: set[Any] = {*self._aliasing.aliases(writes), *nodes.results_of(statement)}
        if not self._aliasing.visible.isdisjoint(self._aliasing.origins_of(writes)):
            needs.add(_ORDER)
        exprs = [part for buffer in reads for part in buffer.strides]
        for each in nodes.walk(Block([statement])):
            for source in (*nodes.operands_of(each), *nodes.exits_of(each)):
                exprs += nodes.exprs_of(source)
            if isinstance(each, nodes.Check | nodes.Callback):
                changes |= {_ORDER, _CHECKED}
            elif isinstance(each, nodes.Loop):  # Ctrl-C may end it.
                changes.add(_ORDER)
            elif isinstance(each, nodes.Open | nodes.Push | nodes.Pop | nodes.Measure):
                changes.add(each.stack)
        needs.update(expr for expr in ex.walk(exprs) if expr.op == "variable")
        return _Footprint(needs, changes)

    def _merged(self, first: Kernel, last: Kernel) -> Kernel | None:
        shape, (write,) = first.shape, last.writes
        if len(first.writes) >= _MOST_WRITES:
            return None
        if any(
            not w.combine and not is_one_to_one(w.target, shape) for w in (*first.writes, write)
        ):
            return None
        if costs.per_position(first) + costs.per_position(last) > _MOST_COST:
            return None

        def meet(target: Expr, other: Expr) -> bool:
            may_alias = self._aliasing.may_alias(target.data, other.data)
            return may_alias and not _are_disjoint(target, other)

        # Where one kernel writes what the other reads, it must be at the same position.
        for reader, writer in ((first, last), (last, first)):
            for load in loads_of(reader):
                for target, _, _ in writer.writes:
                    if meet(target, load) and not (load is target and is_one_to_one(load, shape)):
                        return None
        stored = {each.target: each.outcome for each in first.writes}
        value, *index = ex.with_elements(
            [write.value, *write.target.args], lambda load: stored.get(load, load)
        )
        write = Write(ex.element(write.buffer, index), value, write.combine)

        def commutes(each: Write) -> bool:
            is_alike = each.buffer is write.buffer and each.combine == write.combine
            return bool(write.combine and is_alike and each.target is not write.target)

        others = [x for x in first.writes if commutes(x) or not meet(x.target, write.target)]
        for each in first.writes:
            if each in others:
                continue
            if each.target is not write.target:
                return None
            if write.combine and each.combine == write.combine:
                write = write._replace(value=ex.apply(write.combine, each.value, write.value))
            elif not is_one_to_one(write.target, shape):
                return None
            elif write.combine:
                write = Write(write.target, write.onto(each.outcome))
        return Kernel(shape, [*others, write])
