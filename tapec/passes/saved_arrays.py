"""Saves a counted loop's floats in arrays, in place of a stack.

Within one function, the native back end does this itself, and can then run parts of each sweep on
vector lanes. It cannot see across two functions, so this is for sweeps that will be cut apart.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.builder import Builder
from tapec.ir.nodes import Block, Call, Const, Function, Loop, Operand, Pop, Push, Store, Var


def save_in_arrays(adjoint: Function) -> None:
    def_use, body = DefUse(adjoint), adjoint.body
    owners = {
        statement: loop
        for loop in body.statements
        if isinstance(loop, Loop) and _counts_by_one(loop)
        for statement in loop.body.statements
    }
    for pop, push in def_use.pushes.items():
        forward, backward = owners.get(push), owners.get(pop)
        if not (forward and backward and backward.reverse and not forward.reverse):
            continue
        is_private = len(def_use.uses[push.stack]) == 2  # type: ignore[index]
        if is_private and _ends(forward) == _ends(backward) and all(map(_is_float, pop.results)):
            _convert(body, forward, push, backward, pop)
            body.statements.remove(def_use.definitions[push.stack])


def _counts_by_one(loop: Loop) -> bool:
    step = loop.bounds and loop.bounds[2]
    return isinstance(step, Const) and step.value == 1 and not loop.stop


def _ends(loop: Loop) -> list[Any]:
    return [each.value if isinstance(each, Const) else each for each in loop.bounds or ()]


def _is_float(value: Var) -> bool:
    kind = value.type
    return (
        isinstance(kind, types.Num)
        and kind.is_scalar
        and kind.dtype == np.float64
        and kind.is_exact
    )


def _convert(body: Block, forward: Loop, push: Push, backward: Loop, pop: Pop) -> None:
    assert forward.bounds
    start, stop, _ = forward.bounds
    b = Builder(dataclasses.replace(push.span, derived=True))

    def insert(block: Block, position: int, replaced: int) -> None:
        block.statements[position : position + replaced], b.block = b.block.statements, Block()

    def offset(index: Operand) -> Var:
        return b.emit(operator.sub, [index, start], types.INT)

    count = b.emit(max, [offset(stop), Const(0)], types.INT)
    vector = types.Num(np.dtype(np.float64), 1, types.Form.ARRAY)
    arrays = [b.emit(np.empty, [count], vector) for _ in push.values]
    insert(body, body.statements.index(forward), 0)

    position = offset(forward.index)
    for array, value in zip(arrays, push.values, strict=True):
        b.add(Store(array, position, value, b.span))
    insert(forward.body, forward.body.statements.index(push), 1)

    position = offset(backward.index)
    for array, result in zip(arrays, pop.results, strict=True):
        b.add(Call([result], operator.getitem, [array, position], {}, b.span))
    insert(backward.body, backward.body.statements.index(pop), 1)
