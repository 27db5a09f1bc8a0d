"""Adds a call of a registered function to the IR, with its type and its effect inferred."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tapec.analysis import inference, operations
from tapec.ir import types
from tapec.ir.builder import Builder
from tapec.ir.nodes import Const, Effect, Operand, Pack, Var
from tapec_runtime import registry
from tapec_runtime.registry import Elementwise, Linear, Rule


def add_call(
    b: Builder, function: Any, args: Sequence[Operand], kwargs: Mapping[str, Operand]
) -> Var:
    if b.span.derived:
        function = _without_exceptions(function, args)
    kind, rule = inference.result_type(function, args, kwargs), registry.lookup(function)
    is_foreign = any(map(_is_foreign, (*args, *kwargs.values())))
    if kind == types.ANY and isinstance(rule, Elementwise | Linear):
        kind = kind if any(map(_is_foreign, _operands(rule, args, kwargs))) else types.Num()
    return b.emit(function, args, kind, Effect.ORDERED if is_foreign else Effect.PURE, kwargs)


def _operands(rule: Rule, args: Sequence[Operand], kwargs: Mapping[str, Operand]) -> list[Operand]:
    """Return the arguments that a rule differentiates in."""
    if isinstance(rule, Elementwise):
        return list(args)
    named = [*zip(operations.parameter_names(rule, len(args)), args, strict=True), *kwargs.items()]
    return [value for name, value in named if name in rule.operands]


def _is_foreign(value: Operand) -> bool:
    """Tell whether a value may be an object that gives NumPy's functions a meaning of its own."""
    if isinstance(value, Pack):
        return any(map(_is_foreign, value.items))
    kind = value.type
    if isinstance(kind, types.Container):
        kind = kind.item
    return isinstance(value, Var) and types.is_mutable_object(kind)


def _without_exceptions(function: Any, args: Sequence[Operand]) -> Any:
    """Spell a derivative's arithmetic so that it gives inf or NaN where Python's would raise."""
    if function is operator.truediv:
        divisor = args[1]
        if isinstance(divisor, Const) and divisor.value != 0:
            return function
    elif function is not operator.pow:
        return function
    if any(types.is_numpys(arg.type) for arg in args):
        return function
    if function is operator.pow and all(types.has_dtype(arg.type, "iub") for arg in args):
        return function
    return np.divide if function is operator.truediv else np.power
