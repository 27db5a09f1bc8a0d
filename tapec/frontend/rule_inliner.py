"""Inlines a derivative rule into a transform's IR. It is all that they get of the front end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from tapec.frontend import calls, containers, operands, subscripts
from tapec.frontend.tracer import Restart, Tracer, Unreachable
from tapec.frontend.values import Fixed, Ref, Value, constant, is_tuple
from tapec.ir.builder import Builder
from tapec.ir.nodes import Const, Operand, Pack, Var
from tapec_runtime.errors import CompileError


class RuleInliner:
    """It goes on with a finished trace, so what a user's rule reads joins the same guard."""

    def __init__(self, t: Tracer) -> None:
        self._t = t

    def inline(
        self,
        b: Builder,
        place: object,
        rule: Any,
        args: Sequence[Operand],
        kwargs: Mapping[str, Operand],
    ) -> Operand | None:
        """Add the code of `rule(*args, **kwargs)`, or add nothing and return None.

        What a failed attempt teaches is remembered for this `place` alone.
        """
        t, start, heap = self._t, len(b.block.statements), self._t.heap
        while isinstance(rule, FunctionType):
            t.heap = dict(heap)
            try:
                with self._writing_to(b, place):
                    with t.step("arguments"):
                        given = [self._value(arg) for arg in args]
                        keywords = {name: self._value(arg) for name, arg in kwargs.items()}
                    result = calls.inline(t, Const(rule), given, keywords)
                    if isinstance(result, Var | Const | Fixed | Ref):
                        return self._operand(result)
                break
            except Restart:
                del b.block.statements[start:]
            except (CompileError, Unreachable):
                break
        del b.block.statements[start:]
        t.heap = heap
        return None

    def item(self, b: Builder, sequence: Operand, position: int) -> Operand:
        """Add a read of one of the things that a rule has returned."""
        with self._writing_to(b, None):
            return self._operand(subscripts.load(self._t, self._value(sequence), Const(position)))

    @contextlib.contextmanager
    def _writing_to(self, b: Builder, place: object) -> Iterator[None]:
        t = self._t
        t.block, t.span, t.size, t.path = b.block, b.span, b.size, (place,)
        try:
            yield
        finally:
            b.size = t.size

    def _value(self, operand: Operand) -> Value:
        if not isinstance(operand, Pack):
            return constant(operand.value) if isinstance(operand, Const) else operand
        items = [self._value(item) for item in operand.items]
        if operand.kind is list:
            return containers.new_list(self._t, items)
        return Fixed(tuple(items), operand.kind)

    def _operand(self, value: Value) -> Operand:
        if isinstance(value, Fixed) and is_tuple(value):  # A namedtuple too.
            return Pack(tuple, tuple(map(self._operand, value.items)))
        return operands.operand(self._t, value)
