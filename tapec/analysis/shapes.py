"""Symbolic shapes: enough to see where nothing was broadcast, and so nothing needs summing back.

A length is a set of symbols, and means what they broadcast to. The empty set is the length one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tapec.analysis import inference, operations
from tapec.ir import types
from tapec.ir.nodes import UNDEFINED, Block, Call, Const, If, Loop, Operand, Pack, Statement, Var
from tapec.ir.program import Program
from tapec_runtime import kernels
from tapec_runtime.registry import Elementwise, has_trait
from tapec_runtime.traits import Trait


class Symbol(NamedTuple):
    key: Hashable
    #: It is known not to be one, so no broadcast can have stretched it.
    firm: bool = False


Length = frozenset[Symbol]
#: A length for each axis. Where the rank is unknown, one `Length` stands for the whole shape.
Shape = tuple[Length, ...] | Length
ONE: Length = frozenset()


def _length(key: Hashable, firm: bool = False) -> Length:
    return frozenset([Symbol(key, firm)])


def _is_firm(length: Length) -> bool:
    return any(symbol.firm for symbol in length)


def covers(length: Length, result: Length) -> bool:
    """Tell whether a length is certainly that of a result into which it was broadcast."""
    return result <= length or _is_firm(length)


def _broadcast(shapes: list[Shape]) -> Shape:
    ranked = [shape for shape in shapes if isinstance(shape, tuple)]
    if len(ranked) < len(shapes):
        wholes = (
            _length(each) if isinstance(each, tuple) else each for each in shapes if each != ()
        )
        return ONE.union(*wholes)
    lengths = []
    for axis in range(-max(map(len, ranked)), 0):
        found = [shape[axis] for shape in ranked if len(shape) >= -axis]
        lengths.append(next(filter(_is_firm, found), ONE.union(*found)))
    return tuple(lengths)


class Shapes:
    def __init__(self, program: Program) -> None:
        self._shapes: dict[Operand, Shape] = {}
        #: The lengths that integers hold, and the shapes that tuples do.
        self._sizes: dict[Operand, Length] = {}
        self._tuples: dict[Operand, Shape] = {}
        self._guesses: dict[Var, Shape] = {}
        for variable, known in program.inputs.items():
            if known.unit_axes is not None:
                self._shapes[variable] = tuple(
                    ONE if is_one else _length((variable, axis), firm=True)
                    for axis, is_one in enumerate(known.unit_axes)
                )
        self._inputs = set(self._shapes)
        self.visit(program.function.body.statements)

    def of(self, value: Operand) -> Shape:
        if value in self._shapes:
            return self._shapes[value]
        rank = value.type.ndim
        return (
            _length(value)
            if rank is None
            else tuple(_length((value, axis)) for axis in range(rank))
        )

    def assume(self, value: Operand, like: Operand) -> None:
        """Note that a value has the shape of another, as a cotangent has that of its primal."""
        if isinstance(value, Var) and value not in self._inputs:
            self._shapes[value] = self.of(like)

    def size_of(self, value: Operand) -> float:
        """Return how many elements a value has, or infinity if that is not a constant."""
        shape = self.of(value)
        if not isinstance(shape, tuple):
            return math.inf
        keys = (symbol.key for length in shape for symbol in length)
        return math.prod(key if type(key) is int else math.inf for key in keys)

    def fills(self, value: Operand, result: Operand) -> bool:
        """Tell whether a value that broadcasts to a result's shape certainly has that shape."""
        mine, whole = self.of(value), self.of(result)
        if isinstance(mine, tuple) and isinstance(whole, tuple):
            return len(mine) == len(whole) and all(map(covers, mine, whole))
        return mine == whole

    def visit(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            match statement:
                case Call(results=[result]) if result not in self._inputs:
                    self._note(result, self._of_call(statement, result))
                case If():
                    arms = statement.then, statement.orelse
                    self.visit([*arms[0].statements, *arms[1].statements])
                    for result, a, b in zip(
                        statement.results, arms[0].yields, arms[1].yields, strict=True
                    ):
                        self._note(result, self._either(result, self._known(a), self._known(b)))
                case Loop():
                    self._visit_loop(statement, statement.body)

    def _note(self, variable: Var, shape: Shape | None) -> None:
        rank = variable.type.ndim
        if shape is None or (len(shape) if isinstance(shape, tuple) else None) != rank:
            self._shapes.pop(variable, None)
        else:
            self._shapes[variable] = shape

    def _known(self, value: Operand) -> Shape | None:
        return None if value is UNDEFINED else self.of(value)

    def _either(self, phi: Var, a: Shape | None, b: Shape | None) -> Shape | None:
        if a == b:
            return a
        if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
            return None
        return tuple(
            x if x == y else _length((phi, axis), _is_firm(x) and _is_firm(y))
            for axis, (x, y) in enumerate(zip(a, b, strict=True))
        )

    def _visit_loop(self, loop: Loop, body: Block) -> None:
        """Assume that what a loop carries keeps its shape, and give way until that is so."""
        for carried, initial in zip(loop.carried, loop.initial, strict=True):
            guess = self._known(initial)
            self._note(carried, self._either(carried, guess, self._guesses.get(carried, guess)))
        while True:
            self.visit(body.statements)
            before = [self.of(carried) for carried in loop.carried]
            ends = [self._known(value) for value in body.yields]
            for carried, start, end in zip(loop.carried, before, ends, strict=True):
                self._note(carried, self._either(carried, start, end))
            if before == [self.of(carried) for carried in loop.carried]:
                break
        for carried, result in zip(loop.carried, loop.results, strict=True):
            shape = self._guesses[carried] = self.of(carried)
            # A length that the loop changes is not the same inside it and after it.
            if isinstance(shape, tuple):
                own = (
                    _length((result, axis), _is_firm(length)) for axis, length in enumerate(shape)
                )
                changed = [
                    any(s.key == (carried, axis) for s in length)
                    for axis, length in enumerate(shape)
                ]
                self._note(
                    result,
                    tuple(
                        new if c else old for old, new, c in zip(shape, own, changed, strict=True)
                    ),
                )
            else:
                self._note(result, None if shape == _length(carried) else shape)

    def _of_call(self, call: Call, result: Var) -> Shape | None:
        function, args = call.function, call.args
        if not args or (
            isinstance(args[0], Pack)
            and not (has_trait(function, Trait.FILLS) or function is np.array)
        ):
            return None
        first = self.of(args[0])
        if not isinstance(result.type, types.Num) or result.type == types.INT:
            self._note_size(call, result, first)
            return None
        if result.type.ndim == 0:
            return ()
        rule = operations.rule_of(call)
        function = rule.function if rule else function
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if function is kernels.assigned:
            return self.of(args[1]) if types.is_array(args[1].type) else None
        if (is_ufunc or isinstance(rule, Elementwise)) and not call.kwargs:
            numeric = all(isinstance(arg.type, types.Num) for arg in args)
            return _broadcast([self.of(arg) for arg in args]) if numeric else None
        if has_trait(function, Trait.FILLS):
            return self._written(args[0])
        if isinstance(args[0], Pack):
            rest = self.of(args[0].items[0]) if args[0].items else ()
            return (
                (self._size(Const(len(args[0].items))), *rest) if isinstance(rest, tuple) else None
            )
        if not isinstance(args[0].type, types.Num):
            return None
        if has_trait(function, Trait.SAME_SHAPE) and "shape" not in call.kwargs and len(args) <= 3:
            return first
        if not isinstance(first, tuple):
            return None
        return self._of_known_rank(call, function, first, rule)

    def _of_known_rank(
        self, call: Call, function: Any, first: tuple[Length, ...], rule: Any
    ) -> Shape | None:
        args = call.args
        if function is operator.getitem and inference.is_basic(args[1]):
            return _indexed(first, args[1], call.results[0])
        if function is np.transpose and len(args) == 1 and not call.kwargs:
            return first[::-1]
        if function is np.broadcast_to or function is kernels.unreduce:
            return self._written(args[1])
        if (function is np.matmul or function is np.dot) and len(args) == 2:
            second = self.of(args[1])
            if (
                isinstance(second, tuple)
                and 1 <= min(len(first), len(second)) <= max(len(first), len(second)) <= 2
            ):
                return (*first[:-1], *second[1:])
        if has_trait(function, Trait.REDUCES):
            given = operations.arguments_of(call, rule)
            return _reduced(first, given) if given and first else None
        return None

    def _note_size(self, call: Call, result: Var, first: Shape) -> None:
        is_array = types.is_array(call.args[0].type)
        if call.function is np.shape and is_array:
            self._tuples[result] = first
        elif call.function is len and is_array and isinstance(first, tuple) and first:
            self._sizes[result] = first[0]
        elif call.function is operator.getitem and isinstance(call.args[1], Const):
            shape = self._tuples.get(call.args[0])
            if isinstance(shape, tuple) and call.args[1].value in range(-len(shape), len(shape)):
                self._sizes[result] = shape[call.args[1].value]

    def _size(self, size: Operand) -> Length:
        if isinstance(size, Const):
            return ONE if size.value == 1 else _length(size.value, firm=True)
        return self._sizes.get(size, _length(size))

    def _written(self, shape: Operand) -> Shape | None:
        if isinstance(shape, Pack):
            return tuple(map(self._size, shape.items))
        return (self._size(shape),) if types.is_scalar(shape.type) else self._tuples.get(shape)


def _reduced(shape: tuple[Length, ...], arguments: dict[str, Operand]) -> Shape | None:
    axis, keepdims = arguments.get("axis", Const(None)), arguments.get("keepdims", Const(False))
    parts = axis.items if isinstance(axis, Pack) else (axis,)
    axes = [each.value for each in parts if isinstance(each, Const)]
    if len(axes) < len(parts) or not isinstance(keepdims, Const):
        return None
    gone = range(len(shape)) if axes == [None] else [each % len(shape) for each in axes]
    kept = (i for i in range(len(shape)) if keepdims.value or i not in gone)
    return tuple(ONE if i in gone else shape[i] for i in kept)


def _indexed(shape: tuple[Length, ...], index: Operand, result: Var) -> Shape | None:
    if isinstance(index, Var) and not types.is_scalar(index.type):
        return None
    parts = list(index.items) if isinstance(index, Pack) and index.kind is tuple else [index]
    remaining, lengths = list(shape), []
    for position, part in enumerate(parts):
        if part.type == types.NONE:
            lengths.append(ONE)
        elif part.type == types.Object(type(...)):
            later = sum(each.type != types.NONE for each in parts[position + 1 :])
            while len(remaining) > later:
                lengths.append(remaining.pop(0))
        elif not remaining:
            return None
        elif types.is_scalar(part.type):
            remaining.pop(0)
        else:
            lengths.append(_sliced(remaining.pop(0), part, (result, position)))
    return (*lengths, *remaining)


def _sliced(length: Length, part: Operand, unique: Hashable) -> Length:
    if not isinstance(part, Pack):
        return _length(unique)
    ends: list[Any] = [each.value if isinstance(each, Const) else each for each in part.items]
    start, stop, step = ends
    ends_are_known = isinstance(start, int | None) and isinstance(stop, int | None)
    if ends_are_known and step is None and (start or 0) >= 0 and (stop is None or stop < 0):
        trimmed = (start or 0) - (stop or 0)
        return _length((length, trimmed)) if trimmed else length
    return _length((length, start, stop, step))
