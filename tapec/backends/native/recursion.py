"""Turns a function that calls itself into a loop with stacks of frames, for machine code to run.

Each pass of the loop goes through the function's body once, in a *mode*. It is running, or is on
its way to the call that has just returned, or has made a call and is on its way out. Only running
code does anything, so the body keeps its branches and loops:

    def tree(n):                    while True:
        if n > 0:                       if (n > 0 if mode == RUNNING else mode == 1):
            a = tree(n - 1)                 if mode == RUNNING:
                                                frames.append((n, back))
                                                given, back, mode = n - 1, 1, LEAVING
                                            elif mode == 1:
                                                (n, back), a, mode = frames.pop(), result, RUNNING
            ...                             if mode == RUNNING: ...
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tapec.backends.native.loops.nodes import Scalar
from tapec.backends.native.lowering.builder import lowers
from tapec.ir import nodes as ir
from tapec.ir import types
from tapec.ir.builder import Builder
from tapec.ir.copying import copy_function
from tapec.ir.nodes import UNDEFINED, Block, Const, Function, If, Invoke, Loop, Operand, Var

# The other modes are the numbers of the calls, from 1 in program order.
_RUNNING, _LEAVING, _FINISHED = Const(0), Const(-1), Const(-2)
_TOO_DEEP = "maximum recursion depth exceeded"


def _check_depth(depth: int, limit: int) -> None:
    if depth > limit:
        raise RecursionError(_TOO_DEEP)


@lowers(_check_depth)
def _lowered_check(b: Any, depth: Scalar, limit: Scalar) -> None:
    b.check(depth.expr <= limit.expr, RecursionError, _TOO_DEEP)


def without_recursion(entry: Function) -> Function:
    """Return a function that does the same with loops, where it can. The original is kept."""
    if not any(map(_is_convertible, ir.functions_of(entry))):
        return entry
    entry, limit = copy_function(entry), Var(types.INT)
    while function := next(filter(_is_convertible, ir.functions_of(entry)), None):
        function.body = _Machine(function, limit).body()
        _inline_if_called_once(function, entry)
    for function in ir.functions_of(entry):
        if limit in ir.used_in(function.body):
            own, span = Var(types.INT), function.body.statements[0].span
            ir.replace_in(function.body, {limit: own})
            function.body.statements.insert(0, ir.Call([own], sys.getrecursionlimit, [], {}, span))
    return entry


def _calls_in(*statements: ir.Statement) -> list[Invoke]:
    return [each for each in ir.walk(Block([*statements])) if isinstance(each, Invoke)]


def _is_convertible(function: Function) -> bool:
    """Tell whether it calls itself and no other, and the loop would not be left to Python."""
    if {call.callee for call in _calls_in(*function.body.statements)} != {function}:
        return False
    for each in ir.walk(function.body):
        if isinstance(each, Loop) and each.bounds and _calls_in(each):
            if not (isinstance(step := each.bounds[2], Const) and step.value):
                return False
        elif isinstance(each, ir.Call) and each.effect is ir.Effect.OPAQUE:
            return False
    return True


def _inline_if_called_once(callee: Function, entry: Function) -> None:
    """A second copy would push on the stacks of the first, and a stack has one `Push`."""
    sites = [
        (caller, block, each)
        for caller in ir.functions_of(entry)
        for block in (caller.body, *(x for s in ir.walk(caller.body) for x in ir.blocks_of(s)))
        for each in block.statements
        if isinstance(each, Invoke) and each.callee is callee
    ]
    if len(sites) == 1:
        ((caller, block, call),) = sites
        ir.replace_in(callee.body, dict(zip(callee.parameters, call.args, strict=True)))
        position = block.statements.index(call)
        block.statements[position : position + 1] = callee.body.statements
        results = dict(zip(call.results, callee.body.yields, strict=True))
        ir.replace_in(caller.body, results)


class _Machine:
    """Treats the function's values as variables, and puts them back into SSA form as it goes."""

    def __init__(self, function: Function, limit: Var) -> None:
        self.function, self.limit = function, limit
        self.calls = _calls_in(*function.body.statements)
        self.b = Builder(ir.Span(self.calls[0].span.location, derived=True))
        self.opening = self.b.block
        #: What each variable holds at the point that has been reached.
        self.now: dict[Var, Operand] = {}
        self.mode, self.back = Var(types.INT, "mode"), Var(types.INT, "back")
        #: The parameters that some call changes, by position, each with its next value.
        self.given = {
            position: Var(each.type, each.name)
            for position, each in enumerate(function.parameters)
            if any(call.args[position] is not each for call in self.calls)
        }
        self.returned = [Var(each.type, each.name) for each in self.calls[0].results]
        self.state = [self.mode, self.back, *self.given.values(), *self.returned]

    def body(self) -> Block:
        function = self.function
        parameters = [function.parameters[position] for position in self.given]
        self.assign(self.state, [_RUNNING, _FINISHED, *parameters, *[UNDEFINED] * len(self.state)])

        def one_pass() -> Operand:
            self.assign(parameters, list(self.given.values()))
            self.block(function.body, ())
            self.either(
                self.is_in(_RUNNING),
                lambda: self.assign(
                    [self.mode, *self.returned], [self.back, *function.body.yields]
                ),
                lambda: self.assign([self.mode], [_RUNNING]),
            )
            return self.is_in(_FINISHED)

        self.repeat(one_pass, ())
        self.opening.yields = list(map(self.read, self.returned))
        return self.opening

    def read(self, operand: Operand) -> Operand:
        return ir.substituted(operand, lambda variable: self.now.get(variable, variable))

    def assign(self, variables: Iterable[Var], values: Iterable[Operand]) -> None:
        self.now |= dict(zip(variables, [*map(self.read, values)], strict=False))

    def test(self, function: Any, *args: Operand) -> Var:
        return self.b.emit(function, [*map(self.read, args)], types.BOOL)

    def is_in(self, mode: Const) -> Var:
        return self.test(operator.eq, self.mode, mode)

    def is_seeking(self, block: Block) -> Operand:
        """Test whether the call that has just returned is in a block."""
        numbers = [Const(self.calls.index(each) + 1) for each in _calls_in(*block.statements)]
        if not numbers:
            return Const(False)
        is_late_enough = self.test(operator.ge, self.mode, numbers[0])
        return self.test(
            operator.and_, is_late_enough, self.test(operator.le, self.mode, numbers[-1])
        )

    def either(
        self,
        condition: Operand,
        then: Callable[[], object],
        orelse: Callable[[], object] = tuple,
        needed: Iterable[Var] = (),
    ) -> None:
        """Emit a branch. Of what it assigns, the state and the `needed` are kept."""
        before, arms, ends = self.now, (Block(), Block()), []
        for arm, action in zip(arms, (then, orelse), strict=True):
            self.now = dict(before)
            with self.b.inside(arm):
                action()
            ends.append(self.now)
        kept = dict.fromkeys([*self.state, *needed])
        changed = [x for x in kept if any(end.get(x) is not before.get(x) for end in ends)]
        for arm, end in zip(arms, ends, strict=True):
            raises = bool(arm.statements) and isinstance(arm.statements[-1], ir.Raise)
            arm.yields = [UNDEFINED if raises else end.get(x, UNDEFINED) for x in changed]
        self.b.add(If(results := _like(changed), condition, *arms, self.b.span))
        self.now = before | dict(zip(changed, results, strict=True))

    def repeat(self, one_pass: Callable[[], Operand], needed: Iterable[Var]) -> None:
        """Emit a loop, whose body gives the test that ends it."""
        variables = list(dict.fromkeys([*self.state, *(x for x in needed if x in self.now)]))
        before, carried, body = self.now, _like(variables), Block()
        self.now = before | dict(zip(variables, carried, strict=True))
        with self.b.inside(body):
            stop = one_pass()
        body.yields = [self.now[x] for x in variables]
        initial, results = [before[x] for x in variables], _like(variables)
        self.b.add(Loop(results, Var(types.INT), None, carried, initial, body, self.b.span, stop))
        self.now = before | dict(zip(variables, results, strict=True))

    def block(self, block: Block, needed: Sequence[Var]) -> None:
        """`needed` has the values that are read after it."""
        rest = list(block.statements)
        while rest:
            run = list(itertools.takewhile(lambda each: not _calls_in(each), rest))
            first, rest = rest[0], rest[len(run) or 1 :]
            later = [*ir.used_in(Block(rest, block.yields)), *needed]
            if run:
                self.either(self.is_in(_RUNNING), lambda run=run: self.run(run), needed=later)  # type: ignore[misc]
            elif isinstance(first, Invoke):
                self.call(first, later)
            elif isinstance(first, If):
                self.branch(first, later)
            elif isinstance(first, Loop):
                self.loop(first, later)

    def run(self, statements: list[ir.Statement]) -> None:
        ir.replace_in(Block(statements), self.now)
        self.b.block.statements += statements
        self.now |= {result: result for each in statements for result in ir.results_of(each)}

    def call(self, call: Invoke, later: Sequence[Var]) -> None:
        b, number = self.b, Const(self.calls.index(call) + 1)
        saved = list(dict.fromkeys([self.back, *(x for x in later if x in self.now)]))
        frames = Var(types.Stack(), "frames")
        self.opening.statements.insert(0, ir.Call([frames], list, [], {}, b.span))

        def leave() -> None:
            depth = b.emit(len, [frames], types.INT)
            b.add(ir.Call([], _check_depth, [depth, self.limit], {}, call.span))
            b.add(ir.Push(frames, list(map(self.read, saved)), b.span))
            args = [call.args[position] for position in self.given]
            self.assign([self.mode, self.back, *self.given.values()], [_LEAVING, number, *args])

        def resume() -> None:
            b.add(ir.Pop(popped := _like(saved), frames, b.span))
            self.assign([self.mode, *saved, *call.results], [_RUNNING, *popped, *self.returned])

        self.either(
            self.is_in(_RUNNING),
            leave,
            lambda: self.either(self.is_in(number), resume, needed=later),
            later,
        )

    def choice(self, if_running: Callable[[], Operand], block: Block) -> Operand:
        """Return whether to enter a block: as the program says, or to find a call in it."""
        enters = Var(types.BOOL)
        self.either(
            self.is_in(_RUNNING),
            lambda: self.assign([enters], [if_running()]),
            lambda: self.assign([enters], [self.is_seeking(block)]),
            [enters],
        )
        return self.now.pop(enters)

    def branch(self, branch: If, later: Sequence[Var]) -> None:
        def arm(block: Block) -> None:
            self.block(block, later)
            self.assign(branch.results, block.yields)

        taken = self.choice(lambda: self.test(operator.truth, branch.condition), branch.then)
        self.either(taken, lambda: arm(branch.then), lambda: arm(branch.orelse), later)

    def loop(self, loop: Loop, later: Sequence[Var]) -> None:
        """A pass may be left and entered again, so the index is a variable like the others."""
        index, variables, done = loop.index, [loop.index, *loop.carried], Var(types.BOOL)
        start, stop, step = loop.bounds or (Const(0), Const(sys.maxsize), Const(1))
        assert isinstance(step, Const)
        sign = 1 if step.value > 0 else -1
        edge, stride = (start, -step.value) if loop.reverse else (stop, step.value)

        def number(function: Any, *args: Operand) -> Var:
            return self.b.emit(function, [*map(self.read, args)], types.INT)

        def begin() -> None:
            first = start
            if loop.reverse:
                span = number(operator.sub, number(operator.sub, stop, start), Const(sign))
                offset = number(operator.mul, number(operator.floordiv, span, step), step)
                first = number(operator.add, start, offset)
            self.assign(variables, [first, *loop.initial])

        def is_past() -> Var:
            tests = (operator.lt, operator.gt) if loop.reverse else (operator.ge, operator.le)
            return self.test(tests[sign < 0], index, edge)

        def advance() -> None:
            stops = self.test(operator.truth, loop.stop or Const(False))
            self.assign(variables, [number(operator.add, index, Const(stride)), *loop.body.yields])
            self.assign([done], [self.test(operator.or_, stops, is_past())])

        def one_pass() -> Operand:
            self.block(loop.body, [*inside, *ir.variables_in(loop.stop or UNDEFINED)])
            self.assign([done], [Const(True)])
            self.either(self.is_in(_RUNNING), advance, needed=[*variables, done])
            return self.now.pop(done)

        self.either(self.is_in(_RUNNING), begin, needed=variables)
        used = [*variables, *ir.used_in(loop.body), *ir.variables_in(edge, *ir.exits_of(loop))]
        inside = [x for x in (*used, *later) if x in self.now]
        enters = self.choice(lambda: self.test(operator.not_, is_past()), loop.body)
        self.either(enters, lambda: self.repeat(one_pass, inside), needed=inside)
        self.assign(loop.results, loop.carried)


def _like(variables: Iterable[Var]) -> list[Var]:
    return [Var(each.type, each.name) for each in variables]
