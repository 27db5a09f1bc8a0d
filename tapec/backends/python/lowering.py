"""From the IR to the tree: yields become copies, and stop flags and final branches become jumps.

A loop's results share the variables of its carried values. Every line still holds one operation.
The IR is left as it was.
"""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Sequence

from tapec.backends.python.iteration import Iterations
from tapec.backends.python.tree import (
    Apply,
    Assign,
    Branch,
    Copy,
    Expr,
    Jump,
    Line,
    Repeat,
    Syntax,
    is_constant,
    jumps_away,
    negated,
)
from tapec.backends.python.unpacking import Unpack, with_unpacking
from tapec.ir import nodes
from tapec.ir.nodes import UNDEFINED, Block, Const, Effect, Operand, Pack, Span, Statement, Var
from tapec.ir.types import ANY, INT, Stack, has_dtype, is_array, is_scalar

#: Makes the lines that end a block, from its yields.
Exit = Callable[[list[Expr]], list[Line]]
#: Tells whether a block's last branch decides how it ends, given what it yields.
Decides = Callable[[nodes.If, list[Operand]], bool]

_DISPLAYS = {tuple: Syntax.TUPLE, list: Syntax.LIST, slice: Syntax.SLICE}
_UPDATES = (operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow)


def lower(function: nodes.Function) -> list[Line]:
    """Return the body of a function as a tree."""

    def leave(values: list[Expr]) -> list[Line]:
        value = values[0] if len(values) == 1 else Apply(Syntax.TUPLE, values)
        return [Jump([], [value], keyword="return")]

    body = function.body
    return _Lowering(function).block(body, body.yields, leave, lambda branch, exits: True)


class _Lowering:
    def __init__(self, function: nodes.Function) -> None:
        self.uses = collections.Counter(nodes.variables_in(*function.body.yields))
        for statement in nodes.walk(function.body):
            read = [*nodes.operands_of(statement), *nodes.exits_of(statement)]
            self.uses.update(nodes.variables_in(*read))
        self.iterations = Iterations(function, self.uses)
        self.replacements: dict[Var, Operand] = {}
        #: Values that are spelled out wherever they are read, such as `i - 1`.
        self.repeated: dict[Var, nodes.Call] = {}

    def value(self, operand: Operand) -> Expr:
        if isinstance(operand, Pack):
            return Apply(_DISPLAYS[operand.kind], self.values(operand.items), operand.type)
        if isinstance(operand, Var) and operand in self.replacements:
            return self.value(self.replacements[operand])
        if isinstance(operand, Var) and (call := self.repeated.get(operand)):
            # An index belongs to whichever of the user's lines reads it.
            span = None if operand.type == INT else call.span
            return Apply(call.function, self.values(call.args), operand.type, span)
        return operand

    def is_better_repeated(self, call: nodes.Call) -> bool:
        """Tell whether a call is as short as a name for it would be, and costs next to nothing."""
        match call:
            case nodes.Call([Var(kind, "")], operator.add | operator.sub, [Var() as i, Const()]):
                return kind == i.type == INT and i not in self.repeated
            case nodes.Call([Var(kind, "")], operator.neg, [Var() as x]):
                return is_scalar(kind) and has_dtype(kind, "f") and x not in self.repeated
        return False

    def values(self, operands: Sequence[Operand]) -> list[Expr]:
        return [self.value(operand) for operand in operands]

    def block(
        self,
        block: Block,
        exits: list[Operand],
        leave: Exit,
        decides: Decides = lambda branch, exits: False,
    ) -> list[Line]:
        """Lower a block. If it ends in a branch that `decides` the exit, each arm exits itself."""
        kept = [each for each in block.statements if each not in self.iterations.absorbed]
        statements = with_unpacking(_with_early_pushes(kept), self.iterations.definitions)
        last = statements[-1] if statements else None
        if isinstance(last, nodes.If) and last.results and decides(last, exits):
            lines = [line for each in statements[:-1] for line in self.statement(each)]
            then, orelse = (
                self.final_arm(last, arm, exits, leave, decides) for arm in (last.then, last.orelse)
            )
            return lines + _branch(self.value(last.condition), then, orelse, last.span)
        lines = [line for each in statements for line in self.statement(each)]
        return lines if jumps_away(lines) else lines + leave(self.values(exits))

    def final_arm(
        self,
        branch: nodes.If,
        arm: Block,
        exits: list[Operand],
        leave: Exit,
        decides: Decides,
    ) -> list[Line]:
        yielded = dict(zip(branch.results, arm.yields, strict=True))
        exits = [nodes.substituted(each, lambda var: yielded.get(var, var)) for each in exits]
        return self.block(arm, exits, leave, decides)

    def statement(self, statement: Statement | Unpack) -> list[Line]:
        span = statement.span
        if isinstance(statement, Unpack):
            return [Assign(statement.targets, [self.value(statement.sequence)], span, unpacks=True)]
        if isinstance(statement, nodes.Call) and self.is_better_repeated(statement):
            self.repeated[statement.results[0]] = statement
            return []
        operands = self.values(nodes.operands_of(statement))
        match statement:
            case nodes.Call():
                return [self.call(statement, operands)]
            case nodes.Store(accumulate=True):
                return [_action(Syntax.ACCUMULATE, operands, span)]
            case nodes.Store():
                return [_action(Syntax.STORE, [operands[2], *operands[:2]], span)]
            case nodes.If(results, _, then, orelse):
                arms = [self.block(arm, arm.yields, _copier(results)) for arm in (then, orelse)]
                return _branch(operands[0], arms[0], arms[1], span)
            case nodes.Loop():
                return self.loop(statement)
            case nodes.Push():
                stack, *saved = operands
                record = saved[0] if len(saved) == 1 else Apply(Syntax.TUPLE, saved)
                return [_action(Syntax.PUSH, [stack, record], span)]
            case nodes.Pop(results):
                pop = Apply(Syntax.POP, operands, ANY, span, Effect.MUTATES)
                return [Assign(list(results), [pop], span, unpacks=len(results) > 1)]
            case nodes.Raise():
                return [Jump([], operands, span, "raise")]
            case nodes.Invoke(results, callee):
                kind = results[0].type if len(results) == 1 else ANY
                call = Apply(callee, operands, kind, span, Effect.OPAQUE)
                return [Assign(list(results), [call], span, unpacks=len(results) > 1)]
        raise AssertionError(f"{type(statement).__name__} is left in finished code")

    def call(self, call: nodes.Call, args: list[Expr]) -> Line:
        results, function, span = list(call.results), call.function, call.span
        kind = results[0].type if results and not call.unpacks else ANY
        used = any(self.uses[var] for var in results)
        if function is setattr and not used:
            return _action(Syntax.SET_ATTRIBUTE, [args[2], *args[:2]], span, call.effect)
        if function is operator.setitem and not used:
            return _action(Syntax.STORE, [args[2], *args[:2]], span, call.effect)
        if function is operator.contains:
            function, args = Syntax.IN, args[::-1]
        value = Apply(function, args, kind, span, call.effect, tuple(call.kwargs))
        value.result = results[0] if results and not call.unpacks else None
        if value.is_one_of(*_UPDATES) and results and is_array(args[0].type) and is_array(kind):
            # An array that is updated in place is its own result.
            self.replacements[results.pop()] = call.args[0]
        return Assign(results, [value], span, call.unpacks)

    def loop(self, loop: nodes.Loop) -> list[Line]:
        carry = _copier(loop.carried)

        def leave(values: list[Expr]) -> list[Line]:
            *yields, stop = values
            if stop is UNDEFINED:
                return carry(yields)
            if isinstance(stop, Const):
                return carry(yields) + [Jump([], [])] * bool(stop.value)
            stopping = [*carry(yields), Jump([], [])]
            return [Branch([], [stop], loop.span, stopping), *carry(yields)]

        exits = [*loop.body.yields, loop.stop or Const(False)]
        lines = carry(self.values(loop.initial))
        targets, source = self.header(loop)
        body = self.block(
            loop.body, exits, leave, lambda branch, exits: exits[-1] in branch.results
        )
        lines.append(Repeat(targets, source, loop.span, body))
        for result, carried in zip(loop.results, loop.carried, strict=True):
            if result.type == carried.type:
                self.replacements[result] = carried
            else:
                lines.append(Copy([result], [carried]))
        return lines

    def header(self, loop: nodes.Loop) -> tuple[list[Var], list[Expr]]:
        """Return a loop's targets and what it runs over."""
        source: Expr
        if iteration := self.iterations.of(loop):
            targets, source = list(iteration.targets), self.value(iteration.sequence)
            if iteration.counts:
                return [loop.index, *targets], [Apply(enumerate, [source])]
        elif loop.bounds is None:
            counts = self.uses[loop.index]
            return ([loop.index], [Apply(itertools.count, [])]) if counts else ([], [])
        else:
            bounds = self.values(loop.bounds)
            if is_constant(bounds[2], 1):
                bounds = bounds[1:2] if is_constant(bounds[0], 0) else bounds[:2]
            targets, source = [loop.index], Apply(range, bounds, span=loop.span)
        is_read = any(self.uses[var] for var in targets)
        return targets, [Apply(reversed, [source]) if loop.reverse and is_read else source]


def _with_early_pushes(statements: list[Statement]) -> list[Statement]:
    """Move each push up to where its record is complete, which frees the names in it sooner."""
    result: list[Statement] = []
    for statement in statements:
        place = len(result)
        if isinstance(statement, nodes.Push):
            saved = set(nodes.variables_in(*nodes.operands_of(statement)))
            while place and _lets_by(result[place - 1], saved):
                place -= 1
        result.insert(place, statement)
    return result


def _lets_by(statement: Statement, saved: set[Var]) -> bool:
    """Tell whether a push may go before a statement, which must not touch the stack in any way."""
    return saved.isdisjoint(nodes.results_of(statement)) and not any(
        isinstance(each, nodes.Invoke | nodes.Pop)
        or any(
            isinstance(value.type, Stack) and value in saved for value in nodes.operands_of(each)
        )
        for each in nodes.walk(Block([statement]))
    )


def _action(
    syntax: Syntax, operands: list[Expr], span: Span, effect: Effect = Effect.MUTATES
) -> Line:
    return Assign([], [Apply(syntax, operands, ANY, span, max(effect, Effect.MUTATES))], span)


def _copier(targets: list[Var]) -> Exit:
    def copy(values: list[Expr]) -> list[Line]:
        pairs = [pair for pair in zip(targets, values, strict=True) if pair[0] is not pair[1]]
        return [Copy([var for var, _ in pairs], [value for _, value in pairs])] if pairs else []

    return copy


def _branch(condition: Expr, then: list[Line], orelse: list[Line], span: Span) -> list[Line]:
    """Make a branch. An arm that jumps away becomes a guard, and the other follows it."""
    if jumps_away(then):
        return [Branch([], [condition], span, then), *orelse]
    if jumps_away(orelse):
        return [Branch([], [negated(condition)], span, orelse), *then]
    return [Branch([], [condition], span, then, orelse)]
