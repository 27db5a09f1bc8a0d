"""Finds where it matters that a value whose type says float may be an int.

After `total = 0` and a loop that adds floats, or `max(0, x)`, a number is one or the other. Its
type says float, which arithmetic cannot tell from the truth. An array that is made of it can, since
it truncates what is stored in it, and so can a subscript and a test of its class.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from tapec.analysis import inference, operations
from tapec.analysis.aliases import phi_edges
from tapec.analysis.layout import Layout
from tapec.ir import types
from tapec.ir.nodes import Call, Loop, Operand, Statement, Store, Var, substituted, variables_in


def first_reliance(layout: Layout) -> Statement | None:
    """Return a statement that would act differently if one of its floats were an int."""
    doubtful: set[Var] = set()
    while found := {
        result
        for statement in layout.statements
        for result in _maybe_integers(statement, doubtful)
        if result not in doubtful and types.has_dtype(result.type, "f")
    }:
        doubtful |= found
    for statement in layout.statements if doubtful else ():
        if not doubtful.isdisjoint(variables_in(*_sensitive(statement))):
            return statement
    return None


def _maybe_integers(statement: Statement, doubtful: set[Var]) -> Iterator[Var]:
    def may_be_integer(value: Operand) -> bool:
        return value in doubtful or types.has_dtype(value.type, "biu")

    def as_integer(value: Var) -> Var:
        kind = value.type
        if value in doubtful and isinstance(kind, types.Num):
            return Var(types.Num(np.dtype(int), kind.ndim, kind.form))
        return value

    yield from (target for source, target in phi_edges(statement) if may_be_integer(source))
    if not isinstance(statement, Call) or len(statement.results) != 1:
        return
    function, args = statement.function, statement.args
    if operations.is_one_of(function, (min, max)):
        yield from statement.results if any(map(may_be_integer, args)) else ()
    elif not doubtful.isdisjoint(variables_in(*args, *statement.kwargs.values())):
        kwargs = {name: substituted(arg, as_integer) for name, arg in statement.kwargs.items()}
        function = operations.UPDATES[function] if _is_update(statement) else function
        kind = inference.result_type(function, [substituted(x, as_integer) for x in args], kwargs)
        yield from statement.results if types.has_dtype(kind, "biu") else ()


def _is_update(call: Call) -> bool:
    return operations.is_one_of(call.function, operations.UPDATES)


def _sensitive(statement: Statement) -> list[Operand]:
    match statement:
        case Store(target, index, value):
            return [index] if types.has_dtype(value.type, "biu") else [target, index]
        case Loop(bounds=bounds):
            return list(bounds or ())
        case Call(function=function, args=[_, index]) if function is operator.getitem:
            return [index]
        case Call(function=function, args=[value, *_]):
            return (
                [value]
                if operations.is_one_of(function, (isinstance, type, operator.index))
                else []
            )
    return []
