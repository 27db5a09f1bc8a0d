"""Writes a kernel as a nest of loops over vectors, as its schedule says.

Unrolled copies of the body go down the nest side by side. A reduction is kept in registers inside
the loops that its target does not depend on.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tapec.backends.native.codegen import access, operations
from tapec.backends.native.codegen.schedule import JAM, Schedule, one_by_one, schedule
from tapec.backends.native.codegen.text import Code, literal, suffix_of
from tapec.backends.native.codegen.values import LANE, Values
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.aliasing import loads_of
from tapec.backends.native.loops.expressions import TRUE, ZERO, Expr
from tapec.backends.native.loops.nodes import Kernel, Write

#: The sum so far of what the copies of a write add to each vector in memory, and its lanes.
_Waiting = dict[tuple[int, Expr], tuple[Code, "int | Code"]]


class _Copy(NamedTuple):
    """One copy of the body, as far as the loops around it have fixed it."""

    position: tuple[Expr, ...]
    active: int | Code
    #: The cells that hold each write's running total. The vectors of a pass take turns at them.
    totals: dict[int, list[Code]]

    def at(self, number: int, position: Expr) -> _Copy:
        return self._replace(
            position=(*self.position[:number], position, *self.position[number + 1 :])
        )

    def taking_turn(self, turn: int, active: int | Code) -> _Copy:
        totals = {k: [cells[turn % len(cells)]] for k, cells in self.totals.items()}
        return self._replace(active=active, totals=totals)


def write_kernel(values: Values, kernel: Kernel, is_rare: bool = False) -> None:
    if not kernel.shape:
        with values.statement():
            for write in kernel.writes:
                _store(values, write.target, values(write.value), write.combine)
        return
    # Loads may leave the inner loops, which is safe only if there is a position at all.
    is_filled = ex.all_of(size > 0 for size in kernel.shape)
    nest = _Nest(values, kernel, (one_by_one if is_rare else schedule)(kernel))
    if is_filled is TRUE:
        nest.write()
    else:
        with values.w.unless(values(~is_filled)):
            nest.write()


def _store(values: Values, target: Expr, value: Code, combine: str | None) -> None:
    def combined(lanes: int | None, old: Code, new: Code) -> Code:
        assert combine
        return operations.operate(values.w, combine, target.dtype, lanes, old, new)

    access.store(values.w, values.locate(target)[0], value, combined if combine else None)


class _Nest:
    def __init__(self, values: Values, kernel: Kernel, plan: Schedule) -> None:
        self.values, self.w, self.kernel, self.plan = values, values.w, kernel, plan
        #: The buffers that are only combined into, so that the copies can share one store.
        self._summed = {write.buffer for write in kernel.writes}
        self._summed -= {write.buffer for write in kernel.writes if not write.combine}
        self._summed -= {load.data for load in loads_of(kernel)}
        self.lanes = None if self.plan.vectorised is None else self.plan.lanes

    def write(self) -> None:
        with self.values.statement(self.plan.lanes):
            self._descend(0, [_Copy((ZERO,) * len(self.kernel.shape), self.plan.lanes, {})])

    def _descend(self, level: int, copies: list[_Copy]) -> None:
        plan = self.plan
        if level == len(plan.order):
            waiting: _Waiting = {}
            for copy in copies:
                self._body(copy, waiting)
            for (k, target), (value, active) in waiting.items():
                self.values.active = active
                self._write(self.kernel.writes[k]._replace(target=target), value)
            return
        inner = sum(1 << number for number in plan.order[level:])
        starting = [
            k
            for k, write in enumerate(self.kernel.writes)
            if write.combine and not write.target.axes & inner and k not in copies[0].totals
        ]
        turns = plan.copies if plan.vectorised in plan.order[level:] else 1
        copies = [
            copy._replace(totals=copy.totals | {k: self._start_totals(k, turns) for k in starting})
            for copy in copies
        ]
        number = plan.order[level]
        size = self.kernel.shape[number]
        if number == plan.vectorised:
            self._vectors(level, copies, number)
        elif number in plan.unrolled:
            steps = [ex.constant(step) for step in range(size.data)]
            self._descend(level + 1, [copy.at(number, step) for copy in copies for step in steps])
        elif number == plan.jammed:
            whole = ex.constant(size.data & -JAM) if size.known else size & -JAM
            self._rows(level, copies, ZERO, whole, JAM)
            if size is not whole:
                self._rows(level, copies, whole, size - whole, 1)
        else:
            self._rows(level, copies, ZERO, size, 1)
        for copy in copies:
            for k in starting:
                self._finish_totals(k, copy)

    def _rows(self, level: int, copies: list[_Copy], start: Expr, count: Expr, jam: int) -> None:
        number = self.plan.order[level]
        with self.w.loop(self.values(count), jam) as (counter, _):
            first = start + self.values.counter(counter)
            self._descend(level + 1, [x.at(number, first + k) for x in copies for k in range(jam)])

    def _vectors(self, level: int, copies: list[_Copy], number: int) -> None:
        w, values, size = self.w, self.values, self.kernel.shape[number]
        lanes, stride = self.plan.lanes, self.plan.lanes * self.plan.copies

        def run(start: Expr, actives: list[int | Code]) -> None:
            vectors = [
                copy.taking_turn(turn, active).at(number, start + turn * lanes + LANE)
                for copy in copies
                for turn, active in enumerate(actives)
            ]
            self._descend(level + 1, vectors)

        done = ZERO
        if size.interval[1] >= (2 if size.known else 4) * stride:
            done = ex.constant(size.data - size.data % stride) if size.known else size & -stride
            with w.loop(values(done), stride) as (counter, _):
                run(values.counter(counter), [lanes] * self.plan.copies)
        left = size - done
        if left.known:
            run(done, [min(left.data - first, lanes) for first in range(0, left.data, lanes)])
        elif left.known is None:
            with w.loop(values(left), lanes) as (counter, _):
                first = values.counter(counter)
                run(done + first, [self._mask(values(left - first))])

    def _mask(self, count: Code) -> Code:
        lanes = self.plan.lanes
        return self.w.compare("icmp slt", self.values(LANE), self.w.splat(count, lanes))

    def _operand(self, expr: Expr) -> Code:
        return self.values.vector(expr) if self.lanes else self.values(expr)

    def _identity(self, write: Write) -> Code:
        assert write.combine
        dtype = write.target.dtype
        return literal(ex.identity_of(write.combine, dtype).data, dtype, self.lanes)

    def _combine(self, write: Write, a: Code, b: Code) -> Code:
        assert write.combine
        return operations.operate(self.w, write.combine, write.target.dtype, self.lanes, a, b)

    def _start_totals(self, k: int, turns: int) -> list[Code]:
        identity = self._identity(self.kernel.writes[k])
        cells = [self.w.cell(identity.type, 64) for _ in range(turns)]
        for cell in cells:
            self.w.store(identity, cell)
        return cells

    def _finish_totals(self, k: int, copy: _Copy) -> None:
        write = self.kernel.writes[k]
        parts = [self.w.load(self._identity(write).type, cell) for cell in copy.totals[k]]
        total = functools.reduce(functools.partial(self._combine, write), parts)
        (target,) = ex.at_position([write.target], copy.position)
        self.values.active = copy.active
        self._write(write._replace(target=target), total)

    def _body(self, copy: _Copy, waiting: _Waiting) -> None:
        w, writes = self.w, self.kernel.writes_at(copy.position)
        self.values.active = copy.active
        results = [self._operand(write.value) for write in writes]
        for write in writes:  # An address may itself be loaded, from what is about to be written.
            self.values.locate(write.target)
        for k, (write, value) in enumerate(zip(writes, results, strict=True)):
            if k in copy.totals:
                old = w.load(value.type, cell := copy.totals[k][0])
                w.store(self._masked(write, self._onto(write, old, value), old), cell)
            elif write.target.axes and write.buffer in self._summed:
                if (k, write.target) in waiting:
                    value = self._onto(write, waiting[k, write.target][0], value)
                waiting[k, write.target] = value, copy.active
            else:
                self._write(write, self._masked(write, value) if not write.target.axes else value)

    def _onto(self, write: Write, old: Code, value: Code) -> Code:
        if (write.combine, write.value.op, write.value.dtype.kind) != ("add", "multiply", "f"):
            return self._combine(write, old, value)
        name = f"llvm.fmuladd.{suffix_of(write.value.dtype, self.lanes)}"
        return self.w.call(value.type, name, *map(self._operand, write.value.args), old)

    def _masked(self, write: Write, value: Code, otherwise: Code | None = None) -> Code:
        active = self.values.active
        if self.lanes is None or active == self.lanes:
            return value
        mask = access.mask_of(active, self.lanes)
        return self.w.select(mask, value, otherwise or self._identity(write))

    def _write(self, write: Write, value: Code) -> None:
        if self.lanes and not write.target.axes:
            value = self._across(write, value, self.lanes)
        _store(self.values, write.target, value, write.combine)

    def _across(self, write: Write, vector: Code, lanes: int) -> Code:
        """Combine the lanes of a vector, by halves."""
        assert write.combine
        dtype = write.target.dtype
        while lanes := lanes // 2:
            halves = [self.w.shuffle(vector, range(start, start + lanes)) for start in (0, lanes)]
            vector = operations.operate(self.w, write.combine, dtype, lanes, *halves)
        return self.w.new(literal(0, dtype).type, f"extractelement {vector}, i32 0")
