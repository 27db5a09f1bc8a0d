"""Carries shadows through the forward sweep, for the groups whose memory is chosen at run time.

Where a branch, a loop, a stack, a container or an array's layout decides which memory a name means,
its shadow is made beside it and follows it everywhere. The others are made in the backward sweep.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import Group, handovers
from tapec.analysis.operations import Access
from tapec.autodiff.builder import derived
from tapec.autodiff.reverse.sweep import Sweep
from tapec.autodiff.writing import ZERO
from tapec.ir import types
from tapec.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    Function,
    If,
    Invoke,
    Loop,
    Method,
    Operand,
    Pack,
    Pop,
    Push,
    Statement,
    Store,
    Var,
    functions_of,
    variables_in,
)
from tapec_runtime import kernels


def carry_shadows(sweep: Sweep) -> None:
    carrier = _Carrier(sweep)
    entry, *callees = functions_of(sweep.program.function)
    for callee in callees:
        callee.parameters += [
            carrier.phi(each) for each in callee.parameters if carrier.follows(each)
        ]
    for function in (entry, *callees):
        carrier.function(function, function is entry)


class _Carrier:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.b, self.aliases = sweep, sweep.b, sweep.aliases
        #: Groups with a view that has to be mirrored by its strides.
        self.strided: set[Group] = set()
        for call in sweep.def_use.statements:
            if (
                isinstance(call, Call)
                and self._is_member(call.results[0])
                and operations.view_of(call)
                and not operations.replayed_base(call)
            ):
                self.strided.add(self.aliases.group(call.results[0]))
        self.overlapping = list(dict.fromkeys(itertools.chain(*sweep.program.overlaps)))
        self.strided.update(map(self.aliases.group, self.overlapping))
        self.results = {
            each: list(each.body.yields) for each in functions_of(sweep.program.function)
        }

        self.pops = {push: pop for pop, push in sweep.def_use.pushes.items()}
        self.measured = self._measured()

    def _measured(self) -> set[Var]:
        """Return the joins that are active or written, and the values that are handed to them."""
        sources: dict[Var, list[Var]] = defaultdict(list)
        for statement in self.sweep.def_use.statements:
            for source, target in handovers(statement, self.sweep.def_use):
                sources[target] += variables_in(source)
        pending = [x for x in sources if self.sweep.is_active(x) or self.aliases.is_written(x)]
        found = set()
        while pending:
            found.add(value := pending.pop())
            pending += sources.pop(value, ())
        return found

    def _is_member(self, value: Operand) -> bool:
        return self.aliases.is_shadowed(value) and self.sweep.is_active(value)

    def follows(self, value: Operand) -> bool:
        """Tell whether a value's shadow goes with it through the forward sweep."""
        if not isinstance(value, Var) or not self._is_member(value):
            return False
        group = self.aliases.group(value)
        return group.carried or group in self.strided or self.aliases.holds_shadows(value)

    def phi(self, primal: Var) -> Var:
        kind: types.Type = types.ANY
        if isinstance(primal.type, types.Num):
            kind = types.Num(primal.type.dtype, primal.type.ndim, types.Form.ARRAY)
        elif operations.is_container(primal.type):
            kind = self.sweep.parallel_type(primal)
        shadow = Var(kind)
        self._note(primal, shadow)
        return shadow

    def _note(self, primal: Var, shadow: Operand) -> None:
        self.sweep.buffers[primal] = self.sweep.named(shadow, primal)
        self.sweep.carried.add(primal)
        self.sweep.shapes.assume(shadow, primal)

    def _allocate(self, value: Var) -> None:
        sweep = self.sweep
        if not operations.is_container(value.type):
            self._note(value, sweep.new_buffer(value, self.aliases.group(value) in self.strided))
            return
        if sweep.repeatable and not self.aliases.holds_shadows(value):
            self.b.refuse("The compiler cannot make a repeatable pullback through this container.")
        self._note(value, sweep.new_parallel(value))

    def _allocate_pool(self, group: Group) -> None:
        arrays = [each for each in self.overlapping if self.aliases.group(each) is group]
        self.sweep.pools[group] = self.b.emit(kernels.overlapping_shadows, arrays, types.ANY)
        self.sweep.pools[group].name, self.b.last_call.unpacks = "pool", True
        self.b.last_call.results += map(self.phi, arrays)

    def _handed(self, value: Operand, place: Block | Statement) -> Operand:
        """Return the shadow to hand over with a value, making one if the value has none."""
        if self.follows(value):
            return self.sweep.buffers[value]
        if value is UNDEFINED:
            return UNDEFINED
        if not types.is_differentiable(value.type):
            like = value if isinstance(value.type, types.Num) else ZERO
            return self.b.emit(kernels.shadow, [like], types.Num())
        if isinstance(value, Var) and operations.is_container(value.type):
            return self.sweep.new_parallel(value)
        box = self.sweep.new_buffer(value, same_layout=True)
        self.sweep.boxes[place].append((value, box))
        return box

    def function(self, function: Function, is_entry: bool) -> None:
        opening = Block()
        with self.b.inside(opening):
            for parameter in filter(self.follows, function.parameters * is_entry):
                if parameter not in self.overlapping:
                    self._allocate(parameter)
                elif parameter not in self.sweep.buffers:
                    self._allocate_pool(self.aliases.group(parameter))
        self.block(function.body)
        function.body.statements[:0] = opening.statements
        if not is_entry:
            self._yield_shadows(
                function.body, [self.follows(each) for each in self._results_of(function)]
            )

    def _results_of(self, callee: Function) -> list[Var]:
        calls = (
            each
            for each in self.sweep.def_use.statements
            if isinstance(each, Invoke) and each.callee is callee
        )
        return next(calls).results[: len(self.results[callee])]

    def _yield_shadows(self, block: Block, followed: list[bool]) -> None:
        with self.b.inside(block):
            block.yields += [
                self._handed(value, block)
                for value, is_followed in zip(block.yields, followed, strict=True)
                if is_followed
            ]

    def block(self, block: Block) -> None:
        for statement in list(block.statements):
            self.b.span = derived(statement.span)
            match statement:
                case If():
                    self._branch(statement)
                case Loop():
                    self._loop(statement)
                case Invoke():
                    pairs = zip(statement.args, statement.callee.parameters, strict=False)
                    with self.sweep.forwards(statement):
                        statement.args += [
                            self._handed(arg, statement)
                            for arg, parameter in list(pairs)
                            if self.follows(parameter)
                        ]
                    statement.results += [
                        self.phi(each) for each in statement.results if self.follows(each)
                    ]
                case Push() if statement in self.pops:
                    pairs = zip(statement.values, self.pops[statement].results, strict=True)
                    with self.sweep.forwards(statement):
                        statement.values += [
                            self._handed(value, statement)
                            for value, result in list(pairs)
                            if self.follows(result)
                        ]
                case Pop():
                    statement.results += [*map(self.phi, filter(self.follows, statement.results))]
                case Store() if self.follows(statement.target) and self.aliases.holds_shadows(
                    statement.target
                ):
                    with self.sweep.forwards(statement, after=True):
                        shadow = self._handed(statement.value, statement)
                        self.sweep.store(
                            self.sweep.buffers[statement.target], statement.index, shadow
                        )
                case Call():
                    with self.sweep.forwards(statement, after=True):
                        self._call(statement)

    def _defined(self, values: list[Operand], phis: list[Var]) -> list[Operand]:
        """Stand in for each undefined value whose shape or dtype the backward sweep may ask for."""
        return [
            self._stand_in(phi.type) if value is UNDEFINED and phi in self.measured else value
            for value, phi in zip(values, phis, strict=True)
        ]

    def _stand_in(self, kind: types.Type) -> Operand:
        if isinstance(kind, types.Num) and not kind.is_scalar:
            shape = Pack(tuple, (Const(0),) * (kind.ndim or 0))
            return self.sweep.call(np.zeros, shape, kind.dtype)
        is_open = kind == types.ANY or (isinstance(kind, types.Num) and kind.dtype is None)
        return ZERO if is_open else UNDEFINED

    def _branch(self, branch: If) -> None:
        followed = [self.follows(result) for result in branch.results]
        for arm in (branch.then, branch.orelse):
            self.block(arm)
            with self.b.inside(arm):
                arm.yields = self._defined(arm.yields, branch.results)
            self._yield_shadows(arm, followed)
        branch.results += [self.phi(result) for result in branch.results if self.follows(result)]

    def _loop(self, loop: Loop) -> None:
        followed = [self.follows(carried) for carried in loop.carried]
        with self.sweep.forwards(loop):
            loop.initial = self._defined(loop.initial, loop.carried)
            loop.initial += [
                self._handed(value, loop)
                for value, f in zip(loop.initial, followed, strict=True)
                if f
            ]
        primal = list(loop.carried)
        loop.carried += [self.phi(carried) for carried in filter(self.follows, primal)]
        self.block(loop.body)
        with self.b.inside(loop.body):
            loop.body.yields = self._defined(loop.body.yields, primal)
        self._yield_shadows(loop.body, followed)
        loop.results += [
            self.phi(result) for result, f in zip(loop.results, followed, strict=True) if f
        ]

    def _call(self, call: Call) -> None:
        sweep, result, access = self.sweep, call.results[0], operations.access_of(call)
        if result in sweep.program.inputs:
            access = None
        container = (
            result if access in (Access.MAKE, Access.CONVERT) else call.args[0] if access else None
        )
        if access and isinstance(container, Var) and self.follows(container):
            if self.aliases.holds_shadows(container):
                self._access_by_reference(call, access)
                return
            self._mirror_length(call, access)
        view = None if result in sweep.program.inputs else operations.view_of(call)
        for each in filter(self.follows, call.results):
            if view is None or not self.follows(view[0]):
                self._allocate(each)
            elif operations.replayed_base(call):
                self._note(each, sweep.replay(call, sweep.buffers[view[0]]))
            else:
                self._mirror(call, view[0])

    def _mirror(self, call: Call, base: Operand) -> None:
        rule, (result,) = operations.rule_of(call), call.results
        name = getattr(rule and rule.function, "__name__", "")
        if name in ("imag", "real", "broadcast_to", "sliding_window_view", "unreduce"):
            self.b.refuse(f"The compiler cannot follow a view made by `{name}` across a write.")
        kind = types.Num(
            result.type.dtype,
            result.type.ndim,
            types.Form.ARRAY,
        )
        self._note(
            result, self.b.emit(kernels.mirror, [result, base, self.sweep.buffers[base]], kind)
        )

    def _mirror_length(self, call: Call, access: Access) -> None:
        """Keep a parallel list as long as its list. Its cotangents are all zero as yet."""
        if access in (Access.APPEND, Access.INSERT, Access.POP) and not operations.is_dict(
            call.args[0].type
        ):
            parallel = self.sweep.buffers[call.args[0]]
            method, args = ("pop", []) if access is Access.POP else ("append", [ZERO])
            self.b.emit(Method(method), [parallel, *args], types.ANY, Effect.MUTATES)

    def _access_by_reference(self, call: Call, access: Access) -> None:
        """Do to the container of shadows just what a call does to the container of arrays."""
        b, sweep, result = self.b, self.sweep, call.results[0]
        if access is Access.MAKE:
            items = operations.items_made(call)
            shadows = (
                [Pack(list, tuple(self._handed(item, call) for item in items))] if items else []
            )
            maker = dict if call.function is dict else list
            self._note(result, b.emit(maker, shadows, types.Container(maker, types.ANY)))
            return
        parallel = sweep.buffers[call.args[0]]
        if access is Access.CONVERT:
            self._note(result, b.emit(list, [parallel], parallel.type, Effect.ORDERED))
        elif access in (Access.APPEND, Access.INSERT):
            args = [parallel, *call.args[1:-1], self._handed(call.args[-1], call)]
            b.emit(call.function, args, types.NONE, Effect.MUTATES)
        else:
            is_number = isinstance(result.type, types.Num)
            kind = (
                types.Num(result.type.dtype, result.type.ndim, types.Form.ARRAY)
                if is_number
                else types.ANY
            )
            shadow = b.emit(call.function, [parallel, *call.args[1:]], kind, call.effect)
            if self.follows(result):
                self._note(result, shadow)
            else:
                sweep.item_shadows[call] = shadow
