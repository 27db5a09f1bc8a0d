"""Checks that a function keeps the rules of the IR, so that a faulty pass is caught where it ran.

Each value is defined once and read only where it is visible, counts of values agree wherever they
are passed on, and a stack has one `Push` and one `Pop` with records of one length.
"""

from __future__ import annotations

from collections.abc import Iterable, Sized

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
    Operand,
    Pack,
    Pop,
    Push,
    Raise,
    Span,
    Statement,
    TakeGradient,
    Var,
    Watch,
    functions_of,
    operands_of,
    results_of,
)
from tapec.ir.printer import Printer
from tapec.ir.types import Never, Stack

#: Has both IRs verified after each pass. The tests turn it on; users would only wait longer.
after_every_pass = False


class InvalidIRError(AssertionError):
    """A pass broke a rule of the IR. This is a fault in tapec, never in the user's code."""


def verify(function: Function) -> None:
    """Raise `InvalidIRError` unless the function, and all that it invokes, is well formed."""
    for each in functions_of(function):
        _Verifier(each).run()


def after_pass(*functions: Function | None) -> None:
    """Verify what a pass has left, if `after_every_pass` asks for that."""
    if after_every_pass:
        for function in filter(None, functions):
            verify(function)


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.printer = Printer()
        self.current: Statement | None = None
        self.defined: set[Var] = set()
        self.visible: set[Var] = set()
        self.seen: set[Statement] = set()
        self.pushes: dict[Operand, Push] = {}
        self.pops: dict[Operand, Pop] = {}

    def run(self) -> None:
        self.block(self.function.body, self.function.parameters)
        for stack, pop in self.pops.items():
            if stack in self.pushes:
                self.current = pop
                self.same_count(pop.results, self.pushes[stack].values, "results", "pushed values")

    def require(self, holds: bool, fault: str, *culprits: Operand) -> None:
        if holds:
            return
        text = "\n".join(self.printer.function(self.function))
        message = f"In {self.function.name}: {fault.format(*map(self.printer.operand, culprits))}"
        if self.current is not None:
            message += f"\n  at: {self.printer.headline(self.current)}"
        error = InvalidIRError(message)
        error.add_note(text)
        raise error

    def same_count(self, left: Sized, right: Sized, these: str, those: str) -> None:
        self.require(len(left) == len(right), f"{len(left)} {these} for {len(right)} {those}")

    def define(self, variables: Iterable[Var]) -> None:
        for var in variables:
            self.require(isinstance(var, Var), "{} is defined, but is not a Var", var)
            self.require(var not in self.defined, "{} is defined twice", var)
            self.defined.add(var)
            self.visible.add(var)

    def read(self, operands: Iterable[Operand]) -> None:
        for operand in operands:
            match operand:
                case Var():
                    self.require(operand in self.visible, "{} is read out of scope", operand)
                case Pack(kind, items):
                    known = kind in (tuple, list) or (kind is slice and len(items) == 3)
                    self.require(known, "{} is no tuple, list or slice of three", operand)
                    self.read(items)
                case Const(value):
                    wrapped = isinstance(value, Var | Const | Pack)
                    self.require(not wrapped, "a constant holds an operand")
                case _:
                    self.require(False, "{}", operand)

    def block(self, block: Block, parameters: list[Var], stop: Operand | None = None) -> None:
        owner = self.current
        self.define(parameters)
        for statement in block.statements:
            self.current = statement
            self.statement(statement)
            if isinstance(statement, Raise):
                self.require(statement is block.statements[-1], "statements follow a raise")
                undefined = all(value is UNDEFINED for value in block.yields)
                self.require(undefined, "a block that raises yields a value")
        self.current = owner
        self.read(block.yields if stop is None else [*block.yields, stop])
        self.visible.difference_update(parameters, *map(results_of, block.statements))

    def statement(self, statement: Statement) -> None:
        self.require(statement not in self.seen, "one statement object appears twice")
        self.seen.add(statement)
        self.require(isinstance(statement.span, Span), "the statement has no span")
        self.read(operands_of(statement))
        match statement:
            case Call(results, function, args, _, _, effect, unpacks):
                self.require(callable(function), "the function is not callable")
                self.require(unpacks or len(results) <= 1, "several results need `unpacks`")
                self.require(effect is not Effect.MUTATES or bool(args), "nothing to mutate")
            case If(results, _, then, orelse):
                for arm in then, orelse:
                    self.same_count(arm.yields, results, "yields", "results")
                    self.block(arm, [])
            case Loop():
                self.loop(statement)
            case Push(stack):
                self.stack(stack, self.pushes.setdefault(stack, statement) is statement, "pushed")
            case Pop(_, stack):
                self.stack(stack, self.pops.setdefault(stack, statement) is statement, "popped")
            case Invoke(results, callee, args):
                self.same_count(args, callee.parameters, "arguments", "parameters")
                self.same_count(results, callee.body.yields, "results", "returned values")
            case Watch(results, args):
                self.same_count(results, args, "results", "watched values")
            case TakeGradient(results, args):
                self.same_count(results, args[1:], "gradients", "watched values")
        self.define(results_of(statement))

    def loop(self, loop: Loop) -> None:
        self.same_count(loop.initial, loop.carried, "initial values", "carried ones")
        self.same_count(loop.body.yields, loop.carried, "yields", "carried values")
        self.same_count(loop.results, loop.carried, "results", "carried values")
        if loop.bounds is None:
            self.require(not loop.reverse, "a loop without bounds is reversed")
        else:
            self.require(len(loop.bounds) == 3, "the bounds are not start, stop and step")
        self.block(loop.body, [loop.index, *loop.carried], loop.stop)

    def stack(self, stack: Operand, first: bool, verb: str) -> None:
        self.require(isinstance(stack.type, Stack | Never), "{} is not typed as a stack", stack)
        self.require(first or stack is UNDEFINED, f"{{}} is {verb} in two places", stack)
