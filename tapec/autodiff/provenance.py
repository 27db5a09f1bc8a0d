"""`debug_nans` in compiled code: a copy of the IR that notes where each NaN or inf comes from.

The copy takes a `Ledger` before its other arguments, and runs every operation through it. The
function still runs just once, so its effects do too.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tapec.ir import nodes, types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Effect,
    Function,
    Method,
    Operand,
    Span,
    Statement,
    Var,
)
from tapec.ir.quoting import expression_at
from tapec_runtime import nans
from tapec_runtime.nans import Culprit


class _Site(NamedTuple):
    function: Any
    span: Span
    #: The user's operation that this is, or is part of the derivative of.
    original: Any
    #: The names of the operands that have one, by position.
    inputs: dict[int, str]

    def culprit(self, flaw: str) -> Culprit:
        name = nans.operation_name(self.original)
        source = f"made by the derivative of {name}" if self.span.derived else f"made by {name}"
        quoted = expression_at(self.span)
        return Culprit(flaw, f"{source}, in `{quoted}`" if quoted else source, self.span.location)


class Ledger:
    """Who is to blame for each value that is not finite, by the identity of its memory."""

    def __init__(self) -> None:
        # Holding the value keeps its identity from being used again.
        self._entries: dict[int, tuple[Any, Culprit]] = {}

    def call(self, site: _Site, /, *args: Any, **kwargs: Any) -> Any:
        inherited = self._inherited(site, (*args, *kwargs.values()))
        # The error will say more than a warning from the backward sweep would.
        with np.errstate(all="ignore" if site.span.derived else None):
            result = site.function(*args, **kwargs)
        if flaw := nans.flaw_in(result):
            self._enter(result, inherited or site.culprit(flaw))
        return result

    def store(self, site: _Site, target: Any, index: Any, value: Any) -> None:
        was_clean = not nans.flaw_in(target) if nans.flaw_in(value) else False
        site.function(target, index, value)
        if culprit := self._inherited(site, [value]):
            self._enter(target, culprit, replace=was_clean)

    def check(self, gradients: Iterable[Any]) -> None:
        """Raise if any of these arrays and numbers is not finite."""
        for gradient in gradients:
            if flaw := nans.flaw_in(gradient):
                raise nans.error_for(flaw, self._find(gradient))

    def _find(self, value: Any) -> Culprit | None:
        return self._entries.get(id(_memory_of(value)), (None, None))[1]

    def _inherited(self, site: _Site, operands: Iterable[Any]) -> Culprit | None:
        for position, operand in enumerate(operands):
            if isinstance(operand, list | tuple):
                if culprit := self._inherited(site._replace(inputs={}), operand):
                    return culprit
            elif flaw := nans.flaw_in(operand):
                name = site.inputs.get(position, "")
                source = f"given in {f'`{name}`, ' if name else ''}an argument or a constant"
                return self._find(operand) or Culprit(flaw, source, site.span.location)
        return None

    def _enter(self, value: Any, culprit: Culprit, replace: bool = False) -> None:
        for part in value if isinstance(value, tuple) else [value]:
            memory = _memory_of(part)
            if replace or id(memory) not in self._entries:
                self._entries[id(memory)] = memory, culprit


def _memory_of(value: Any) -> Any:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


def with_ledger(function: Function, primal: Function) -> Function:
    """Return a copy of an adjoint that takes a `Ledger`. The primal names the user's operations."""
    return _Rewriter(function, primal).copies[function]


class _Rewriter:
    def __init__(self, entry: Function, primal: Function) -> None:
        self.originals = {
            (statement.span.location.file, statement.span.extent): statement.function
            for function in nodes.functions_of(primal)
            for statement in nodes.walk(function.body)
            if isinstance(statement, Call)
        }
        self.copies = {
            each: Function(each.name, [Var(types.ANY, "ledger"), *each.parameters], Block())
            for each in nodes.functions_of(entry)
        }
        for function, copy in self.copies.items():
            copy.body = self.block(function.body, copy.parameters[0])

    def block(self, block: Block, ledger: Var) -> Block:
        return Block([self.statement(each, ledger) for each in block.statements], block.yields)

    def site(self, function: Any, span: Span, operands: list[Operand]) -> Const:
        names = {at: each.name for at, each in enumerate(operands) if isinstance(each, Var)}
        original = self.originals.get((span.location.file, span.extent), function)
        return Const(_Site(function, span, original if span.derived else function, names))

    def statement(self, statement: Statement, ledger: Var) -> Statement:
        replace = dataclasses.replace
        match statement:
            case Call(results, function, args, _, span) if not _is_discrete(results):
                args = [ledger, self.site(function, span, args), *args]
                return replace(statement, function=Method("call"), args=args, effect=Effect.OPAQUE)
            case nodes.Store(target, index, value, span, accumulate):
                write = _accumulate if accumulate else operator.setitem
                args = [ledger, self.site(write, span, [value]), target, index, value]
                return Call([], Method("store"), args, {}, span, Effect.OPAQUE)
            case nodes.If(then=then, orelse=orelse):
                then, orelse = self.block(then, ledger), self.block(orelse, ledger)
                return replace(statement, then=then, orelse=orelse)
            case nodes.Loop(body=body):
                return replace(statement, body=self.block(body, ledger))
            case nodes.Invoke(callee=callee, args=args):
                return replace(statement, callee=self.copies[callee], args=[ledger, *args])
        return statement


def _is_discrete(results: list[Var]) -> bool:
    return not any(types.is_differentiable(var.type) for var in results)


def _accumulate(target: Any, index: Any, value: Any) -> None:
    if isinstance(target, np.ndarray):
        np.add.at(target, index, value)
    else:
        target[index] = target[index] + value
