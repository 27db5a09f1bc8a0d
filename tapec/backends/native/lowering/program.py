"""A region of the program, given its inputs' real types, as loop IR.

Types and shapes are found by running through the statements with symbolic values. A loop's body is
lowered again until what it carries stops changing form. The region's own IR is only read.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tapec.analysis.totals import additions_to
from tapec.backends.native.loading.conventions import LONGEST, RAISING
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.buffers import View
from tapec.backends.native.loops.expressions import INT, ONE, ZERO, Expr
from tapec.backends.native.loops.nodes import Boxed, Program, Scalar, Stack, Value, Variant
from tapec.backends.native.lowering import (
    callbacks,
    complex_functions,
    data_lists,
    indexing,
    layouts,
    list_uses,
)
from tapec.backends.native.lowering.builder import (
    Builder,
    Unreachable,
    Unsupported,
    complex_lowering_of,
    lowering_of,
)
from tapec.backends.native.lowering.complex_values import for_python, is_copy_noticed
from tapec.backends.native.lowering.creation import range_length
from tapec.backends.native.lowering.joins import Join
from tapec.backends.native.lowering.lists import Item, Lists, Relower
from tapec.backends.native.lowering.operands import UNDEFINED, integer, python_int, truth, value_of
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec_runtime.errors import Crowded


class Refusal(Exception):
    """A statement has to run in Python, and with it the loops and branches around it."""

    def __init__(
        self, statement: ir.Statement, reason: str, others: Sequence[ir.Statement] = ()
    ) -> None:
        """The same reason holds for the `others`."""
        self.statement, self.reason, self.others = statement, reason, others


def lower(
    function: ir.Function, arrays: list[Any], parameters: Any
) -> tuple[Program, dict[ir.Statement, str]]:
    """Return the loop IR, and why each statement that calls back into Python has to.

    The last parameters are the values of the constant `arrays`.
    """
    private, items = list_uses.private_lists(function), dict[ir.Var, Item]()
    models = list_uses.models(function)
    while True:
        lowerer = _Lowerer(dict(zip(function.parameters, parameters, strict=True)), private, items)
        lowerer.lists.models = models
        lowerer.arrays = dict(zip(map(id, arrays[::-1]), parameters[::-1], strict=False))
        with suppress(Relower):
            results = [None if x is UNDEFINED else x for x in lowerer.block(function.body)]
            program = Program(list(parameters), lowerer.b.block, results)
            program.uses_special = lowerer.b.uses_special
            lowerer.lists.check_copies(program)
            for position, output in enumerate(function.body.yields):
                if is_copy_noticed(program, position):
                    statements = function.body.statements
                    (source,) = (each for each in statements if output in ir.results_of(each))
                    raise Refusal(source, "a copy of a complex array cannot stand for it")
            program.results = [for_python(lowerer.b, result) for result in results]
            return program, lowerer.reasons


def obstacle(statement: ir.Statement) -> str | None:
    """Say why a statement cannot be machine code whatever its operands turn out to be."""
    if any(setting in RAISING for _, setting in statement.span.errstate):
        return "np.errstate asks NumPy to report errors"
    if isinstance(statement, ir.Invoke):
        return "Python makes the call, and the function is compiled on its own"
    if isinstance(statement, ir.Raise):
        return "it raises"
    if isinstance(statement, ir.Call) and not opens_stack(statement):
        has_lowering = lowering_of(statement.function) or complex_lowering_of(statement.function)
        return None if has_lowering else "it has no machine code"
    return None


def opens_stack(statement: ir.Statement) -> bool:
    is_call = isinstance(statement, ir.Call) and statement.function is list
    return is_call and [result.type for result in ir.results_of(statement)] == [types.Stack()]


class _Lowerer:
    def __init__(
        self, values: dict[ir.Var, Value], private: set[ir.Var], items: dict[ir.Var, Item]
    ) -> None:
        self.b, self.values = Builder(), values
        self.lists = Lists(self.b, values, private, items)
        self.reasons: dict[ir.Statement, str] = {}
        self.arrays: dict[int, Value] = {}
        #: The form of each stack's records, and the loops around its `Push`.
        self._records: dict[Stack, tuple[Join, list[nodes.Loop]]] = {}
        #: The loops that are being lowered, as yet without their bodies.
        self._nest: list[nodes.Loop] = []
        self._sharers: dict[Stack, ir.Statement] = {}
        self._repairs: dict[ir.Statement, Value] = {}
        self._producers: dict[Value, ir.Statement] = {}
        # The scalars that each loop was last found to carry, so that a nest is not searched anew.
        self._hints: dict[ir.Loop, list[list[Value]]] = {}

    def value(self, operand: ir.Operand) -> Value:
        match operand:
            case ir.Var():
                return self.values[operand]
            case ir.Pack(kind, items):
                values = [self.read(item) for item in items]
                return slice(*values) if kind is slice else kind(values)
        if operand is ir.UNDEFINED:
            return UNDEFINED
        return self.arrays.get(id(operand.value)) or value_of(operand.value)

    def read(self, operand: ir.Operand) -> Value:
        value = self.value(operand)
        if value is UNDEFINED:
            self.b.fail(UnboundLocalError, "a variable is read before it is assigned")
        return value

    def block(self, block: ir.Block, *extra: ir.Operand) -> list[Value]:
        """Lower a block in place, and return the values of its yields and of `extra`."""
        outputs = [*block.yields, *extra]
        try:
            for statement in block.statements:
                self.b.statement = statement
                try:
                    results = self._statement(statement)
                except Unsupported as reason:
                    raise Refusal(statement, str(reason)) from None
                self.values.update(zip(ir.results_of(statement), results, strict=True))
            return [self.value(output) for output in outputs]
        except Unreachable:
            return [UNDEFINED] * len(outputs)

    def _statement(self, statement: ir.Statement) -> list[Value]:
        b = self.b
        match statement:
            case ir.If():
                return self._branch(statement)
            case ir.Loop():
                self.lists.loops.append((b.depth, len(self.lists.written)))
                around = list(self._nest)
                try:
                    return self._loop(statement)
                finally:
                    self.lists.loops.pop()
                    self._nest = around
            case ir.Push() | ir.Pop() if self._stack(statement.stack).shared:
                return self._share(statement, self._stack(statement.stack))
            case ir.Push():
                stack, record = (
                    self._stack(statement.stack),
                    tuple(map(self.value, statement.values)),
                )
                join = Join([record], stack.depth)
                self._records[stack] = join, self._loops_within(stack)
                b.emit(nodes.Push(stack, join.send(b, record)))
                return []
            case ir.Pop():
                stack = self._stack(statement.stack)
                if stack not in self._records:
                    b.fail(IndexError, "pop from empty list")
                join, forward = self._records[stack]
                counters = nodes.mirrored(forward, self._loops_within(stack))
                record, targets = join.receive(b.depth, counters)
                b.emit(nodes.Pop(targets, stack))
                return list(record)
            case ir.Invoke():
                raise Unsupported(obstacle(statement))
        if opens_stack(statement):
            b.emit(nodes.Open(stack := Stack(b.depth)))
            return [stack]
        if list_uses.concerns(statement, self.lists.private):
            return self._on_list(statement)
        for source in (list_uses.subject_of(statement), list_uses.addend_of(statement)):
            if source and source in self.lists.private:
                raise self.lists.demoted(source)  # It is going into a list of Python's.
        if isinstance(statement, ir.Call) and statement.function is data_lists.pair:
            self.lists.pair(statement.args[0], self.value(statement.args[1]))  # type: ignore[arg-type]
            return []
        for variable in callbacks.inputs_of(statement):
            if isinstance(variant := self.values.get(variable), Variant):
                return self._by_case(statement, variable, variant)
        emitted = len(b.block.statements)
        try:
            return self._operation(statement)
        except Unsupported as reason:
            # At the top level it is better to end the region, and start anew from real values.
            if not b.depth:
                raise
            del b.block.statements[emitted:]
            return self._call_back(statement, str(reason))

    def _loops_within(self, stack: Stack) -> list[nodes.Loop]:
        return [loop for loop in self._nest if loop.counter.depth > stack.depth]

    def _by_case(self, statement: ir.Statement, variable: ir.Var, variant: Variant) -> list[Value]:
        """Lower a statement once for each dtype that one of its operands may have."""

        def given(value: Value) -> list[Value]:
            self.values[variable] = value
            try:
                return self._statement(statement)
            except Unreachable:
                return [UNDEFINED] * len(ir.results_of(statement))
            finally:
                self.values[variable] = variant

        first, *others = variant.cases
        rest = Variant(variant.tag, tuple(others)) if len(others) > 1 else others[0]
        arms = [functools.partial(given, value) for value in (first, rest)]
        return list(self._either(statement, variant.holds(first), arms))

    def _on_list(self, statement: Any) -> list[Value]:
        is_store = isinstance(statement, ir.Store)
        args = list(map(self.read, ir.operands_of(statement) if is_store else statement.args))
        kwargs = {} if is_store else {name: self.read(x) for name, x in statement.kwargs.items()}
        return [self.lists.lower(statement, args, kwargs)][: len(ir.results_of(statement))]

    def _share(self, statement: ir.Push | ir.Pop, stack: Stack) -> list[Value]:
        if self._sharers.setdefault(stack, statement) is not statement:
            raise Unsupported("it both fills and empties a stack that Python also uses")
        if isinstance(statement, ir.Push):
            record = tuple(map(self.value, statement.values))
            stack.layout, sources = layouts.taken_apart(self.b, record)
            self.b.emit(nodes.Push(stack, sources))
            return []
        if stack.layout is None:
            raise Unsupported("what it reads was saved by Python")
        return list(layouts.popped(self.b, stack))

    def _stack(self, operand: ir.Operand) -> Stack:
        stack = self.read(operand)
        if not isinstance(stack, Stack):
            raise Unsupported("its stack is a Python list")
        return stack

    def _operation(self, statement: ir.Statement) -> list[Value]:
        b = self.b
        if reason := obstacle(statement):
            raise Unsupported(reason)
        if isinstance(statement, ir.Store):
            target, index, value = map(self.read, ir.operands_of(statement))
            is_complex = nodes.involves_complex((target, value))
            (complex_functions if is_complex else indexing).store(
                b, target, index, value, statement.accumulate
            )
            self.lists.written += nodes.buffers_in(target)
            return []
        assert isinstance(statement, ir.Call)
        args = [self.read(arg) for arg in statement.args]
        subject = list_uses.subject_of(statement)
        if subject in self.lists.packed and data_lists.is_reading(statement):
            return [data_lists.read(b, self.lists.packed[subject], *args[1:])]
        if statement.function is len and isinstance(args[0], Stack):
            count = ex.variable(INT, b.depth, (0, LONGEST))
            b.emit(nodes.Measure(count, args[0]))
            return [python_int(count)]
        if statement.function is tuple and statement.unpacks and isinstance(args[0], View):
            return self._unpacked(args[0], len(statement.results))
        kwargs = {name: self.read(arg) for name, arg in statement.kwargs.items()}
        result = b.call(statement.function, *args, **kwargs)
        changed = args[0] if statement.effect >= ir.Effect.MUTATES and args else None
        self.lists.written += nodes.buffers_in((changed, kwargs.get("out")))
        if statement.unpacks:
            return self._unpacked(result, len(statement.results))
        if isinstance(result, list) and statement.results:
            raise Unsupported("its result is a list")
        return [result][: len(statement.results)]

    def _unpacked(self, items: Value, count: int) -> list[Value]:
        b, size = self.b, integer(self.b, self.b.call(len, items))
        few = f"not enough values to unpack (expected {count}, got {{}})"
        b.check(size >= count, ValueError, few, size)
        b.check(size <= count, ValueError, f"too many values to unpack (expected {count})")
        return [b.call(operator.getitem, items, value_of(k)) for k in range(count)]

    def _call_back(self, statement: ir.Statement, reason: str) -> list[Value]:
        inputs = callbacks.inputs_of(statement)
        for variable in inputs:
            value = self.read(variable)
            if isinstance(value, Stack):
                raise Unsupported(reason)
            # Such a number would drag all that is computed from it into Python. If the loop stays
            # there, its body can specialise on what the number turns out to be.
            if isinstance(value, Boxed) and _is_used_as_number(variable, statement):
                culprit = self._producers.get(value, statement)
                raise Refusal(culprit, self.reasons.get(culprit, reason))
        self.reasons[statement] = reason
        if isinstance(product := self._repairs.get(statement), Scalar | View | nodes.Complex):
            return [callbacks.repair(self.b, statement, self.values, product)]
        results = callbacks.call_back(self.b, statement, self.values)
        if isinstance(statement, ir.Raise):
            raise Unreachable
        self._producers.update({value: statement for value in results if isinstance(value, Boxed)})
        return results

    def _branch(self, branch: ir.If) -> list[Value]:
        b = self.b
        condition = truth(b, self.read(branch.condition))
        if condition.op == "constant":
            return self.block(branch.then if condition.data else branch.orelse)
        if product := callbacks.repaired_by(branch):
            self._repairs[branch.then.statements[0]] = self.value(product)
        resized = {owner: self.values[owner] for owner in self.lists.resized_in(branch)}

        def lowered(arm: ir.Block) -> list[Value]:
            self.values.update(resized)
            return self.block(arm, *resized)

        arms = [functools.partial(lowered, arm) for arm in (branch.then, branch.orelse)]
        return self._with_lists(self._either(branch, condition, arms), list(resized))

    def _either(
        self, statement: ir.Statement, condition: Expr, arms: Sequence[Callable[[], list[Value]]]
    ) -> tuple[Value, ...]:
        """Emit a branch whose arms these functions lower, and join the values that they return."""
        b, blocks, yields = self.b, [], []
        for arm in arms:
            with b.nested() as block:
                yields.append(self._as_typed(arm(), statement))
            blocks.append(block)
        b.statement = statement
        join = Join(yields, b.depth, _result_types(statement))
        for block, values in zip(blocks, yields, strict=True):
            with b.nested(block):
                block.yields = join.send(b, values)
        results, targets = join.receive(b.depth)
        b.emit(nodes.If(targets, condition, *blocks))
        return results

    def _as_typed(self, values: list[Value], join: ir.Statement) -> tuple[Value, ...]:
        """A derivative of a scalar may be an array of no dimensions, which joins as its element."""
        for at, (value, result) in enumerate(zip(values, ir.results_of(join), strict=False)):
            if isinstance(value, View) and not value.ndim and types.is_scalar(result.type):
                values[at] = self.b.scalar(value.at(()))
        return tuple(values)

    def _with_lists(self, results: tuple[Value, ...], resized: list[ir.Var]) -> list[Value]:
        """Rebind the lists that came out of a block after its own results, and return those."""
        own = len(results) - len(resized)
        self.values.update(zip(resized, results[own:], strict=True))
        return list(results[:own])

    def _loop(self, loop: ir.Loop) -> list[Value]:
        b = self.b
        first, step, count = self._bounds(loop)
        initial = self._as_typed([self.value(each) for each in loop.initial], loop)
        if count is ZERO:
            return list(initial)
        steady = self.lists.steady_in(loop, count)
        resized = [owner for owner in self.lists.resized_in(loop) if owner not in steady]
        initial += tuple(map(self.value, resized))
        counter = b.counter(count)
        may_stop = None if loop.stop is None else ex.TRUE
        header = nodes.Loop([], counter, count, [], [], nodes.Block(), may_stop, loop.reverse)
        self._nest.append(header)
        self.values[loop.index] = python_int(first + step * counter)
        hinted = [
            tuple(map(_hinted, initial, hint))
            for hint in self._hints.get(loop, [])
            if len(hint) == len(initial)
        ]
        join = Join([initial, *hinted], b.depth, _result_types(loop), carried=True)
        while True:
            with b.nested() as body:
                values, carried = join.receive(b.depth)
                self.values.update(zip([*loop.carried, *resized], values, strict=True))
                self.lists.advance(steady, counter, is_inside=True)
                *yields, stop = self.block(loop.body, *resized, loop.stop or ir.Const(False))
                b.statement, yields = loop, list(self._as_typed(yields, loop))
                wider = join.widened(tuple(yields))
                if wider is join:
                    body.yields = join.send(b, tuple(yields))
                    stops = ex.FALSE if stop is UNDEFINED else truth(b, stop)
                    break
                join, self._hints[loop] = wider, [yields]
        self._weigh_callbacks(loop)
        sources = join.send(b, initial)
        results, targets = join.receive(b.depth)
        ends = None if stops is ex.FALSE else stops
        lowered = nodes.Loop(targets, counter, count, carried, sources, body, ends, loop.reverse)
        lowered.derived = b.is_derived
        lowered.derived_totals = frozenset(
            values[slot].expr for slot in _derived_totals(loop) if isinstance(values[slot], Scalar)
        )
        lowered.overspent = nodes.Failure(loop, Crowded, loop.budget) if loop.budget else None
        b.emit(lowered)
        self.lists.advance(steady, ZERO if count is None else count, is_inside=False)
        return self._with_lists(results, resized)

    def _weigh_callbacks(self, loop: ir.Loop) -> None:
        """Refuse a loop that would spend its time calling back, which Python does faster."""
        callers = [statement for statement in loop.body.statements if statement in self.reasons]
        nested = list(ir.walk(loop.body))
        if 3 * len(callers) > len(nested) and not any(isinstance(x, ir.Loop) for x in nested):
            raise Refusal(callers[0], self.reasons[callers[0]])

    def _bounds(self, loop: ir.Loop) -> tuple[Expr, Expr, Expr | None]:
        """Return the first index, the step and the number of passes."""
        if loop.bounds is None:
            return ZERO, ONE, None
        start, stop, step = (integer(self.b, self.read(bound)) for bound in loop.bounds)
        self.b.check(step.differs(0), ValueError, "range() arg 3 must not be zero")
        count = range_length(start, stop, step)
        if not loop.reverse:
            return start, step, count
        return start + step * (ex.positive_part(count) - 1), -step, count


def _derived_totals(loop: ir.Loop) -> list[int]:
    """Return the slots in which a loop of the user's adds up what a transform has made."""
    if loop.span.derived or not any(each.span.derived for each in ir.walk(loop.body)):
        return []
    found = (additions_to(loop, slot) for slot in range(len(loop.carried)))
    return [k for k, calls in enumerate(found) if calls and all(x.span.derived for x in calls)]


def _result_types(statement: ir.Statement) -> types.Type:
    return types.Tuple(tuple(result.type for result in ir.results_of(statement)))


def _hinted(initial: Value, earlier: Value) -> Value:
    return earlier if isinstance(earlier, Scalar) else initial


def _is_used_as_number(variable: ir.Var, statement: ir.Statement) -> bool:
    if variable.type != types.ANY:
        return isinstance(variable.type, types.Num)
    if not isinstance(statement, ir.Call) or not lowering_of(statement.function):
        return False
    return statement.function not in (len, tuple, operator.getitem, operator.is_, operator.is_not)
