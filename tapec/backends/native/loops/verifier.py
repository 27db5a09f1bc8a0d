"""Checks that a program keeps the rules of the loop IR, to catch a faulty pass where it ran.

Each variable, buffer and stack is defined once, and used only where it is visible and not yet
released. Slots agree in number and dtype, only kernels and views have axes, and only `Let` and
`Kernel` load. No position of a kernel provably reads what another writes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops import nodes
from tapec.backends.native.loops.aliasing import loads_of
from tapec.backends.native.loops.buffers import Buffer, Shape, View
from tapec.backends.native.loops.expressions import BOOL, INT, Expr
from tapec.backends.native.loops.nodes import Block, Program, Source, Statement, Target
from tapec.ir.verifier import InvalidIRError

_COMBINERS = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or")


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise InvalidIRError(complaint)


def _names_in(values: Iterable[nodes.Value]) -> list[Target]:
    """List the variables and buffers that some values from outside consist of."""
    exprs: list[Expr] = []
    buffers = []
    for source in nodes.sources_in(list(values)):
        if isinstance(source, View):
            buffers.append(source.buffer)
            exprs += [*source.shape, *source.buffer.shape, *source.buffer.strides]
        else:
            exprs.append(source)
    return [*(expr for expr in ex.walk(exprs) if expr.op == "variable"), *dict.fromkeys(buffers)]


class Verifier:
    """Verifies one program again and again. What passes leave alone is not worked out twice."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._defined: set[object] = set()
        #: Variables, buffers and stacks, and those of them that the current block defines.
        self._visible: set[object] = set()
        self._own: set[object] = set()
        self._records: dict[nodes.Stack, Sequence[Source]] = {}
        self._needs = functools.cache(_needs_of)
        self._check_writes = functools.cache(_check_writes)

    def after(self, stage: str) -> None:
        """Raise `InvalidIRError`, naming the stage, unless it has left the program well formed."""
        self._defined, self._visible, self._own, self._records = set(), set(), set(), {}
        try:
            self._define(_names_in(self._program.parameters))
            for statement in self._program.body.statements:
                self._statement(statement)
            self._use(nodes.sources_in(self._program.results))
        except InvalidIRError as error:
            raise InvalidIRError(f"After {stage}: {error}") from None

    def _define(self, names: Iterable[object]) -> None:
        for name in names:
            _require(name not in self._defined, "a name is defined twice")
            _require(getattr(name, "op", "variable") == "variable", "an expression is assigned to")
            self._defined.add(name)
            self._visible.add(name)
            self._own.add(name)

    def _use(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if isinstance(source, View):
                _require(len(source.index) == len(source.buffer.shape), "a view has the wrong rank")
                _require(source.buffer in self._visible, "a view's buffer is not there")
                self._compute([*source.shape, *source.buffer.strides])
                self._compute(source.index, source.ndim)
            elif source is not None:
                self._compute([source])

    def _compute(self, roots: Sequence[Expr], ndim: int = 0, may_load: bool = False) -> None:
        for root in roots:
            if root.op == "constant":
                continue
            _require(not root.axes >> ndim, "an expression varies along an axis that is not there")
            _require(may_load or not root.loads, "memory is read outside a Let or a Kernel")
            variables, elements = self._needs(root)
            _require(variables <= self._visible, "a variable is used where it is not defined")
            for element in elements:
                _require(element.data in self._visible, "an element's buffer is not there")
                for index, stride in zip(element.args, element.data.strides, strict=True):
                    self._compute([stride] if index is not ex.ZERO else [])

    def _statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Let(variable, value):
                _require(variable.dtype == value.dtype, "a Let changes the dtype")
                self._compute([value], may_load=True)
            case nodes.Kernel(shape, writes):
                self._compute(shape)
                self._compute(statement.exprs, len(shape), may_load=True)
                self._check_writes(shape, *writes)
            case nodes.Release(buffer):
                _require(buffer in self._own, "a block releases a buffer that is not its own")
                _require(buffer in self._visible, "a buffer is released twice")
                self._visible.remove(buffer)
            case _:
                self._use(nodes.operands_of(statement))
        match statement:
            case nodes.Check():
                _require(statement.condition.dtype == BOOL, "a check's condition is no bool")
            case nodes.If():
                _require(statement.condition.dtype == BOOL, "a branch's condition is no bool")
                for arm in (statement.then, statement.orelse):
                    self._block(arm, [], statement.results)
            case nodes.Loop():
                self._fill(statement.carried, statement.initial)
                self._fill(statement.results, statement.initial)
                arrivals = [statement.counter, *statement.carried]
                self._block(statement.body, arrivals, statement.carried, statement.stop)
            case nodes.Open(stack):
                self._define([stack])
            case nodes.Push() | nodes.Pop() | nodes.Measure() if not statement.stack.shared:
                self._access(statement)
        self._define(nodes.results_of(statement))

    def _block(
        self, block: Block, arrivals: list[Target], slots: list[Target], stop: Expr | None = None
    ) -> None:
        outer, self._own = self._own, set()
        self._define(arrivals)
        for statement in block.statements:
            self._statement(statement)
        self._use([*block.yields, stop])
        self._fill(slots, block.yields)
        self._visible.difference_update(self._own)
        self._own = outer

    def _fill(self, targets: Sequence[Target], sources: Sequence[Source]) -> None:
        _require(len(targets) == len(sources), "slots and their values differ in number")
        for target, source in zip(targets, sources, strict=True):
            is_memory = isinstance(target, Buffer)
            _require(is_memory != isinstance(source, Expr), "a slot mixes numbers and memory")
            _require(source is None or source.dtype == target.dtype, "a slot mixes dtypes")

    def _access(self, statement: nodes.Push | nodes.Pop | nodes.Measure) -> None:
        _require(statement.stack in self._visible, "a stack is used where it is not open")
        if isinstance(statement, nodes.Push):
            self._records[statement.stack] = statement.values
        elif isinstance(statement, nodes.Pop) and statement.stack in self._records:
            self._fill(statement.results, self._records[statement.stack])


def _needs_of(root: Expr) -> tuple[set[Expr], list[Expr]]:
    """Return the variables and the elements in an expression, having checked its dtypes."""
    exprs = list(ex.walk([root]))
    for expr in exprs:
        dtypes = [arg.dtype for arg in expr.args]
        if expr.op == "element":
            _require(dtypes == [INT] * len(expr.data.shape), "an element is badly indexed")
        elif expr.op == "select":
            _require(dtypes == [BOOL, expr.dtype, expr.dtype], "a select mixes dtypes")
        else:
            _require(len(set(dtypes)) < 2, f"the operands of {expr.op} differ in dtype")
    return {x for x in exprs if x.op == "variable"}, [x for x in exprs if x.op == "element"]


def _check_writes(shape: Shape, *writes: nodes.Write) -> None:
    _require(all(size.dtype == INT for size in shape), "a size is no integer")
    loads = loads_of(nodes.Kernel(shape, list(writes))) if shape else []
    for target, value, combine in writes:
        _require(target.op == "element", "a kernel writes to what is no element")
        _require(target.dtype == value.dtype, "a write changes the dtype")
        if combine:
            is_known = combine in _COMBINERS and combine == ex.operation_for(combine, value.dtype)
            _require(is_known, f"a write of {value.dtype} combines by {combine}")
        for load in loads:
            meet = load.data is target.data and _surely_meet(load, target, shape)
            _require(not meet, "one position of a kernel reads what another writes")


def _surely_meet(load: Expr, target: Expr, shape: Sequence[Expr]) -> bool:
    """Tell whether a position loads the element that a neighbour along one axis writes."""
    for number, size in enumerate(shape):
        for step in (1, -1) if size.interval[1] > 1 else ():
            moved = [axis + step * (k == number) for k, axis in enumerate(ex.axes(len(shape)))]
            if ex.at_position([target], moved)[0] is load:
                return True
    return False
