"""The IR builder with which a transform writes a derivative, and its one way to inline a rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tapec.ir.builder import Builder
from tapec.ir.nodes import Block, Const, Operand, Pack, Span, Statement, Var
from tapec.passes.typed_calls import add_call


class Inliner(Protocol):
    """Turns the Python of a rule into IR. The front end has the one that is used."""

    def inline(
        self,
        b: Builder,
        place: object,
        rule: Any,
        args: Sequence[Operand],
        kwargs: Mapping[str, Operand],
    ) -> Operand | None: ...

    def item(self, b: Builder, sequence: Operand, position: int) -> Operand: ...


def derived(span: Span) -> Span:
    return dataclasses.replace(span, derived=True, errstate=())


class DerivativeBuilder(Builder):
    def __init__(self, span: Span, inliner: Inliner, probes: bool) -> None:
        super().__init__(span)
        self.inliner = inliner
        #: Every zero absorbs an inf, and a pole passes no derivative on.
        self.probes = probes
        #: What is being written will be differentiated in its turn.
        self.is_inner = False
        #: The statement whose derivative is being written or, before any, its block.
        self.primal: Any = Block()

    def move_to(self, statement: Statement) -> None:
        """Have what follows count as the derivative of a statement."""
        self.span, self.primal = derived(statement.span), statement

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Var:
        """Add a call of a registered function. Arguments that are not operands are constants."""
        keywords = {name: _operand(arg) for name, arg in kwargs.items()}
        return add_call(self, function, [*map(_operand, args)], keywords)


def _operand(value: Any) -> Operand:
    return value if isinstance(value, Var | Const | Pack) else Const(value)
