"""The state of a backward sweep while it is being written: who has which cotangent, and where.

A cotangent is an SSA value, and absent while it is zero. It may be shared, so it is never written
to. An array that is indexed, or used in a loop, also collects into a buffer of its own, so that
each contribution costs only its own size. The buffer of a written array is its shadow.
"""

from __future__ import annotations

import contextlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.activity import Activity
from tapec.analysis.aliases import Aliases, Group
from tapec.analysis.def_use import DefUse
from tapec.analysis.discards import absorbing_calls
from tapec.analysis.shapes import ONE, covers
from tapec.autodiff.builder import DerivativeBuilder, derived
from tapec.autodiff.reverse.reshapes import Reshapes, keeps_shape
from tapec.autodiff.reverse.undoing import Undoing, root_of
from tapec.autodiff.writing import ZERO, Writer, cotangent_type, in_dtype_of
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Function,
    Loop,
    Operand,
    Pack,
    Push,
    Statement,
    Var,
    substituted,
)
from tapec.ir.program import Program
from tapec.ir.types import Form, Num
from tapec.passes.simplify import key_of
from tapec_runtime import kernels, packages


class Sweep(Writer):
    def __init__(self, b: DerivativeBuilder, program: Program, repeatable: bool) -> None:
        super().__init__(b, program)
        self.repeatable = repeatable
        self.def_use = DefUse(program.function)
        self.aliases = Aliases(program, self.def_use, outlives_call=repeatable)
        self.aliases.mark_roaming()
        self.activity = Activity(program, self.aliases)
        self.undoing = Undoing(self.aliases, self.is_active)
        self.absorbing = absorbing_calls(program, self.aliases, repeatable)
        self.closing_span = b.span = derived(b.span)
        self.cotangents: dict[Var, Operand] = {}
        self.buffers: dict[Operand, Operand] = {}
        #: The values whose buffer is a view of another's, and those whose shadow is made forwards.
        self.viewing: set[Var] = set()
        self.carried: set[Var] = set()
        #: Values that are handed to a shadowed one without being so themselves, with their shadows.
        self.boxes: dict[Block | Statement, list[tuple[Operand, Operand]]] = defaultdict(list)
        #: The memory in which overlapping inputs have their shadows.
        self.pools: dict[Group, Var] = {}
        #: The parallel container of each of the values that a statement puts in or takes out.
        self.item_shadows: dict[Statement, Operand] = {}
        #: For a stack of the program's own, the stack of its cotangents, and which values have one.
        self.cotangent_stacks: dict[Push, tuple[Var, list[int]]] = {}
        #: The backward block of each forward one; the forward region of each backward one.
        self.mirrors: dict[Block, Block] = {}
        self.reversed_from: dict[Statement | Function, Any] = {}
        self.backward_functions: dict[Function, Function] = {}
        #: The blocks that hold both sweeps of what is in them, and what each repeated call repeats.
        self.paired: set[Block] = set()
        self.repeated: dict[Statement, Statement] = {}
        #: The loops being reversed, and what each copy was taken of.
        self.loops: list[Loop] = []
        self.originals: dict[Var, Var] = {}
        #: For each array whose writes are being undone, the copy that has its contents as of now.
        self.states: dict[Operand, Var] = {}
        self._reshapes: set[Call] = set()
        self._in_c_order: set[Var] = set()
        self._scatters: dict[Operand, list[Call]] = {}
        self._additions: dict[tuple[Statement, bool], Block] = defaultdict(Block)
        self._copies: dict[tuple[Var, Statement], Var] = {}

    # Writing code.

    @contextlib.contextmanager
    def forwards(self, statement: Statement, after: bool = False) -> Iterator[None]:
        """Write code into the forward sweep, beside a statement."""
        with self.b.inside(self._additions[statement, after]):
            yield

    def complete_forward(self) -> None:
        """Put in place the code that `forwards` has collected."""
        empty = Block()
        for block in self.def_use.ends:
            block.statements = [
                each
                for statement in block.statements
                for each in (
                    *self._additions.get((statement, False), empty).statements,
                    statement,
                    *self._additions.get((statement, True), empty).statements,
                )
            ]

    def as_read(self, value: Operand, statement: Statement) -> Operand:
        """Return a forward value as a statement saw or left it, copied if it changes later."""

        for_numpy = not isinstance(statement, Call) or packages.is_stable(statement.function)

        def preserved(variable: Var) -> Operand:
            read = self.undoing.reread(variable, statement) if self.states else None
            if read and (state := self.state_of(read.args[0])):
                return self._again(read, state)
            if not self.aliases.is_overwritten(variable, self.def_use.points[statement]):
                return variable
            if state := self.state_of(variable):  # A cotangent may outlive the next undoing.
                self.shapes.assume(copy := self.copy(state), variable)
                self.originals[copy] = variable
                return copy
            if (variable, statement) not in self._copies:
                with self.forwards(
                    statement, after=self.def_use.definitions.get(variable) is statement
                ):
                    copy = self._copies[variable, statement] = self.copy(variable, for_numpy)
                self.shapes.assume(copy, variable)
                self.originals[copy] = variable
            return self._copies[variable, statement]

        return substituted(value, preserved)

    def state_of(self, view: Operand) -> Var | None:
        """Return the same view of the copy in which an array's writes are being undone."""
        if not self.states or root_of(self.def_use, view) not in self.states:
            return None
        if view in self.states:
            return self.states[view]
        maker = self.def_use.definitions[view]
        assert isinstance(maker, Call)
        base = self.state_of(maker.args[0])
        return base and self._again(maker, base)

    def _again(self, call: Call, array: Operand) -> Var:
        """Add the same view or read of another array."""
        (result,) = call.results
        again = self.b.emit(call.function, [array, *call.args[1:]], result.type, kwargs=call.kwargs)
        self.shapes.assume(again, result)
        return again

    def copy(self, value: Var, for_numpy: bool = False) -> Var:
        """Add a copy of an array or container that later writes do not reach."""
        function: Any = np.copy if types.is_array(value.type) else kernels.snapshot
        if for_numpy and isinstance(value.type, types.Object):
            function = kernels.as_read
        copy = self.b.emit(function, [value], value.type)
        copy.name = value.name and f"{value.name}_then"
        return copy

    # Cotangents.

    def is_active(self, value: Operand) -> bool:
        return isinstance(value, Var) and self.activity.is_active(value)

    def is_value(self, value: Operand) -> bool:
        """Tell whether a value is active, with a cotangent that is not kept in a shadow."""
        return self.is_active(value) and not self.aliases.is_shadowed(value)

    def named(self, cotangent: Operand, primal: Var) -> Operand:
        if isinstance(cotangent, Var) and not cotangent.name and primal.name:
            cotangent.name, cotangent.primal = f"d{primal.name}", primal
        return cotangent

    def accumulate(self, value: Operand, cotangent: Operand) -> None:
        """Add to a value's cotangent something of the value's own shape and dtype."""
        if not isinstance(value, Var) or not self.is_active(value):
            return
        self.shapes.assume(cotangent, value)
        in_inner_loop = (
            bool(self.loops) and self.loops[-1].body not in self.def_use.births[value].blocks
        )
        is_buffered = value in self.buffers or (in_inner_loop and types.is_mutable(value.type))
        if is_buffered or self.aliases.is_shadowed(value):
            self._add_to(self.buffer(value), cotangent)
        elif value in self.cotangents:
            self.cotangents[value] = self._sum(self.cotangents[value], cotangent, value)
        else:
            self.cotangents[value] = cotangent

    def _add_to(self, buffer: Operand, cotangent: Operand) -> None:
        """What a rule scatters into zeros goes straight into the buffer."""
        scatters = self._scatters.get(cotangent, [])
        for g, _, index in (each.args for each in scatters):
            self.store(buffer, index, g, accumulate=True)
        if not scatters:
            self.store(buffer, Const(...), self.thin.get(cotangent, cotangent), accumulate=True)

    def apply(
        self,
        rule: Any,
        args: Sequence[Operand],
        kwargs: dict[str, Operand],
        is_sequence: bool = False,
    ) -> Operand:
        start, known = len(self.b.block.statements), self._scatters
        result = super().apply(rule, args, kwargs, is_sequence)
        for call in (each for each in self.b.block.statements[start:] if isinstance(each, Call)):
            if call.function is kernels.scatter and _adds_as_it_is(call):
                known[call.results[0]] = [call]
            elif call.function is operator.add and all(each in known for each in call.args):
                terms = [scatter for each in call.args for scatter in known[each]]
                if len({key_of(each.args[1]) for each in terms}) == 1:
                    known[call.results[0]] = terms
        return result

    def _sum(self, a: Operand, b: Operand, primal: Var) -> Operand:
        if b in self.thin:
            b = self.thin[b]
        elif a in self.thin:
            a = self.thin[a]
        total = self.call(operator.add, a, b)
        self.shapes.assume(total, primal)
        return total

    def take(self, value: Var) -> Operand | None:
        """Return a value's whole cotangent, once all its uses have been reversed. None is zero."""
        cotangent = self.cotangents.pop(value, None)
        if value not in self.buffers or value in self.viewing:
            return cotangent and self.named(cotangent, value)
        buffer = self.buffers[value]
        if cotangent:
            self._add_to(buffer, cotangent)
        if self.repeatable and value in self.carried:  # The next sweep finds the same shadow.
            copy = self.call(np.copy, buffer)
            self.store(buffer, Const(...), ZERO)
            return copy
        return buffer

    def zeros(self, value: Var) -> Operand:
        return ZERO if types.is_scalar(value.type) else self.new_buffer(value)

    def new_buffer(self, value: Operand, same_layout: bool = False) -> Operand:
        """Add the allocation of zeros that can collect a value's cotangent."""
        kind = value.type if isinstance(value.type, Num) else Num()
        result = Num(kind.dtype if types.has_dtype(kind, "fc") else None, kind.ndim, Form.ARRAY)
        if same_layout or result.dtype is None:
            buffer = self.b.emit(kernels.shadow, [value], result)
        elif value not in self._in_c_order and (
            value in self.program.inputs
            or self.b.block is self.mirrors.get(self.program.function.body)
        ):
            buffer = self.b.emit(np.zeros_like, [value], result)
        else:  # So that only its shape has to be saved.
            dtype = [] if result.dtype == np.float64 else [Const(result.dtype)]
            buffer = self.b.emit(np.zeros, [self.call(np.shape, value), *dtype], result)
        self.shapes.assume(buffer, value)
        return self.named(buffer, value) if isinstance(value, Var) else buffer

    def buffer(self, value: Var) -> Operand:
        """Return the memory that collects a value's cotangent, making it on first demand."""
        if value not in self.buffers:
            maker = self.def_use.definitions.get(value)
            with self.b.inside(self.mirrors[self.def_use.births[value].blocks[-1]]):
                if operations.is_container(value.type):
                    self.buffers[value] = self.new_parallel(value)
                elif isinstance(maker, Call) and (base := operations.replayed_base(maker)):
                    self.buffers[value] = self.replay(maker, self.buffer(base))
                elif isinstance(maker, Call) and maker in self._reshapes:
                    self.buffers[value] = self._reshaped(maker)
                else:
                    self.buffers[value] = self.new_buffer(value)
        return self.buffers[value]

    def find_reshapes(self, is_final: bool) -> None:
        """Unless this sweep `is_final`, a later transform would have to follow their writes."""
        found = Reshapes(self.def_use, self.carried, is_final)
        self._reshapes, self._in_c_order = found.calls, found.in_c_order

    def _reshaped(self, call: Call) -> Operand:
        (result,), base = call.results, call.args[0]
        assert isinstance(base, Var)
        if call.function is np.reshape:
            return self.replay(call, self.buffer(base))
        self.viewing.add(result)
        if keeps_shape(call):
            return self.buffer(base)
        return self.b.emit(np.reshape, [self.buffer(base), Const(-1)], result.type)

    def replay(self, call: Call, buffer: Operand) -> Operand:
        self.viewing.add(result := call.results[0])
        return self.named(self._again(call, buffer), result)

    def parallel_type(self, container: Var) -> types.Container:
        kind = container.type
        assert isinstance(kind, types.Tuple | types.Container)
        items = kind.items if isinstance(kind, types.Tuple) else [kind.item]
        own = cotangent_type(items[0]) if len(set(items)) == 1 else Num()
        # The items start as Python's zero, which takes the precision of what is added to it.
        zero = Num(own.dtype, 0, types.Form.PYTHON) if types.has_dtype(own, "f") else types.FLOAT
        item = types.join(zero, own)
        return types.Container(dict if issubclass(kind.kind, dict) else list, item)

    def new_parallel(self, container: Var) -> Operand:
        """Add the allocation of zero cotangents for the items that a container has now."""
        kind = self.parallel_type(container)
        if kind.kind is dict:
            parallel = self.b.emit(defaultdict, [Const(float)], kind)
        else:
            size = self.b.emit(len, [container], types.INT)
            parallel = self.b.emit(operator.mul, [Pack(list, (ZERO,)), size], kind)
        return self.named(parallel, container)

    # From the cotangent of a result to that of an operand.

    def unbroadcast(self, cotangent: Operand, value: Operand) -> Operand:
        """Sum away the axes along which a value was broadcast."""
        if self.shapes.fills(value, cotangent):
            return cotangent
        mine, whole = self.shapes.of(value), self.shapes.of(cotangent)
        if mine == ():
            return self.call(np.sum, cotangent)
        if isinstance(mine, tuple) and isinstance(whole, tuple) and len(mine) <= len(whole):
            extra = len(whole) - len(mine)
            stretched = [
                axis for axis, length in enumerate(mine) if not covers(length, whole[extra + axis])
            ]
            if all(mine[axis] == ONE for axis in stretched):
                if extra:
                    cotangent = self.call(np.sum, cotangent, axis=_axes(range(extra)))
                if stretched:
                    cotangent = self.call(np.sum, cotangent, axis=_axes(stretched), keepdims=True)
                return cotangent
        shape = self.call(np.shape, value)
        summed = self.b.emit(kernels.unbroadcast, [cotangent, shape], in_dtype_of(cotangent, value))
        self.shapes.assume(summed, value)
        return summed

    def contribute(self, value: Operand, cotangent: Operand) -> None:
        """Add a cotangent of the value's shape, in whatever dtype it came out."""
        if not self.is_active(value):
            return
        thin = self.thin.get(cotangent)
        converted = self.converted(thin or cotangent, value)
        if thin and converted is not thin:
            converted = self.spread(converted, value)
        elif thin:
            converted = cotangent
        self.accumulate(value, converted)


def _adds_as_it_is(scatter: Call) -> bool:
    """Tell whether a store that adds would broadcast a scatter's values as the scatter does."""
    if len(scatter.args) != 3:
        return False
    (g, _, index), (result,) = scatter.args, scatter.results
    rank = inference.item_type(result.type, index).ndim
    fits = rank is not None and g.type.ndim is not None and g.type.ndim <= rank
    return fits and not inference.may_overrun(result, index, g)


def _axes(axes: Any) -> Operand:
    return Const(axes[0]) if len(axes) == 1 else Pack(tuple, tuple(map(Const, axes)))
