"""Rewrites each statement that depends on the seeds to work on all the lanes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Container, Sequence

import numpy as np

from tapec.analysis import operations
from tapec.analysis.operations import Access
from tapec.autodiff.batching import forms
from tapec.autodiff.batching.lanes import (
    Lanes,
    extended_shape,
    shape_of,
    stacked_type,
)
from tapec.autodiff.forward.tangents import depends_on_layout
from tapec.ir import types
from tapec.ir.nodes import (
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
    Statement,
    Store,
    Var,
    operands_of,
)
from tapec_runtime import kernels
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait


def batch_block(lanes: Lanes, block: Block, stacked: Container[int]) -> None:
    """Rewrite a block, whose yields at the positions in `stacked` then have lanes."""
    b, (statements, block.statements) = lanes.b, (block.statements, [])
    with b.inside(block):
        for statement in statements:
            b.move_to(statement)
            if isinstance(statement, Call):
                _call(lanes, statement)
            else:
                _rewrite(lanes, statement)
                block.statements.append(statement)
        block.yields = _handed(lanes, block.yields, stacked)


def _positions(lanes: Lanes, values: Sequence[Var]) -> set[int]:
    return {position for position, value in enumerate(values) if lanes.is_batched(value)}


def batched_results(lanes: Lanes, callee: Function) -> set[int]:
    invokes = (each for each in lanes.def_use.statements if isinstance(each, Invoke))
    return _positions(lanes, next(each for each in invokes if each.callee is callee).results)


def _handed(lanes: Lanes, values: list[Operand], stacked: Container[int]) -> list[Operand]:
    return [lanes.stacked(value) if i in stacked else value for i, value in enumerate(values)]


def _rewrite(lanes: Lanes, statement: Statement) -> None:
    match statement:
        case If():
            if lanes.is_batched(statement.condition):
                lanes.refuse("a branch on a derivative")
            for arm in (statement.then, statement.orelse):
                batch_block(lanes, arm, _positions(lanes, statement.results))
        case Loop():
            if lanes.is_batched(*(statement.bounds or ()), *filter(None, [statement.stop])):
                lanes.refuse("a loop whose length depends on a derivative")
            positions = _positions(lanes, statement.carried)
            statement.initial = _handed(lanes, statement.initial, positions)
            statement.carried = [*map(lanes.phi, statement.carried)]
            batch_block(lanes, statement.body, positions)
        case Invoke():
            stacked = set(lanes.rows.values())
            positions = {i for i, each in enumerate(statement.callee.parameters) if each in stacked}
            statement.args = _handed(lanes, statement.args, positions)
        case Push():
            statement.values = [lanes.rows.get(value, value) for value in statement.values]
        case Store() if lanes.is_batched(statement.target):
            if operations.is_container(statement.target.type):
                statement.value = lanes.stacked(statement.value)
            else:
                statement.index = lanes.index(statement.index)
                statement.value = lanes.aligned(statement.value)
            statement.target = lanes.rows[statement.target]
    if isinstance(statement, If | Loop | Invoke | Pop):
        statement.results = [*map(lanes.phi, statement.results)]


def _call(lanes: Lanes, call: Call) -> None:
    b, function = lanes.b, call.function
    is_given = lanes.is_batched(*operands_of(call))
    if not lanes.is_batched(*call.results, *call.args[: call.effect is Effect.MUTATES]):
        if is_given and function is kernels.any_nan:
            call.args = [lanes.rows.get(arg, arg) for arg in call.args]
        elif is_given and function is kernels.absorb:  # A shared factor goes if no lane uses it.
            call.args[1] = lanes.call(np.any, lanes.rows[call.args[1]], axis=-1)
        elif is_given:
            call.args = [_stand_in(lanes, arg) for arg in call.args]
        b.block.statements.append(call)
        return
    if call.results[0] in lanes.program.inputs or call.unpacks or call.effect is Effect.OPAQUE:
        lanes.refuse(getattr(function, "__name__", "this call"))
    (result,) = call.results
    if (
        depends_on_layout(call)
        and lanes.aliases.is_shadowed(result)
        and not forms.keeps_views(call)
    ):
        lanes.refuse("a write to a reshaped array")
    if (
        operations.access_of(call)
        or operations.is_container(result.type)
        or result.type == types.NONE
    ):
        found = _on_container(lanes, call)
    elif operations.is_one_of(function, (np.zeros, np.zeros_like, kernels.shadow)):
        found = _zeros(lanes, call)
    elif not is_given or (has_trait(function, Trait.QUERY | Trait.LIKE) and len(call.args) == 1):
        call.args = [_stand_in(lanes, arg) for arg in call.args]
        call.results = [plain := dataclasses.replace(result, name="")]
        b.block.statements.append(call)
        found = lanes.call(np.copy, lanes.stacked(plain), "C")
    else:
        found = _in_dtype(lanes, forms.batched(lanes, call) or _lane_by_lane(lanes, call), result)
    if isinstance(found, Var) and not found.name:
        found.name = result.name
    lanes.rows[result] = found


def _stand_in(lanes: Lanes, value: Operand) -> Operand:
    """Return what has the shape, length and dtype that a value had."""
    if operations.is_container(value.type):
        return lanes.rows.get(value, value)
    return lanes.lane(value, Const(0))


def _in_dtype(lanes: Lanes, found: Operand, result: Var) -> Operand:
    """Give rows their type. A Python scalar's would not have widened the result, as they may."""
    kind = stacked_type(result.type)
    have, want = (getattr(each, "dtype", None) for each in (found.type, kind))
    if have is not None and want is not None and have != want:
        found = lanes.call(kernels.cast, found, want)
    if isinstance(found, Var) and isinstance(kind, types.Num) and None not in (kind.ndim, want):
        found.type = kind
    return found


def _zeros(lanes: Lanes, call: Call) -> Operand:
    like, (result,) = call.args[0], call.results
    if call.function is np.zeros:
        shape, dtypes = like, [*call.args[1:], *call.kwargs.values()]
    else:
        like, dtype = _stand_in(lanes, like), getattr(result.type, "dtype", None)
        shape = shape_of(lanes, like)
        if dtype is None:
            dtypes = [lanes.call(np.result_type, like, 0.0)]
        else:
            dtypes = [Const(dtype)] * (dtype != np.float64)
    args = [extended_shape(lanes, shape, lanes.width), *dtypes]
    return lanes.b.emit(np.zeros, args, stacked_type(result.type))


def _on_container(lanes: Lanes, call: Call) -> Operand:
    access, args, function = operations.access_of(call), call.args, call.function
    if access is Access.MAKE and not (function is dict and args):
        args = [*map(lanes.stacked, args)]
    elif access in (Access.APPEND, Access.INSERT) or function is kernels.add_items:
        args = [lanes.stacked(args[0]), *args[1:-1], lanes.stacked(args[-1])]
    elif (access and access is not Access.MAKE) or (
        function is operator.mul and isinstance(args[0], Pack)
    ):
        args = [lanes.stacked(args[0]), *args[1:]]
    else:
        lanes.refuse("this container")
    return lanes.b.emit(function, args, stacked_type(call.results[0].type), call.effect)


def _lane_by_lane(lanes: Lanes, call: Call) -> Operand:
    """Make a call that has no batched form once for each lane."""
    b, (result,) = lanes.b, call.results
    if lanes.aliases.is_shadowed(result) and operations.view_of(call):
        lanes.refuse("a write through this view")
    if not isinstance(result.type, types.Num):
        lanes.refuse(getattr(call.function, "__name__", "this call"))

    def at(position: Operand) -> Var:
        args = [lanes.lane(arg, position) for arg in call.args]
        kwargs = {name: lanes.lane(arg, position) for name, arg in call.kwargs.items()}
        return b.emit(call.function, args, result.type, call.effect, kwargs)

    first, body, position = at(Const(0)), Block(), Var(types.INT, "lane")
    shape, dtype = extended_shape(lanes, shape_of(lanes, first), lanes.width), result.type.dtype
    args = [shape, lanes.call(np.result_type, first) if dtype is None else Const(dtype)]
    rows = b.emit(np.empty, args, stacked_type(result.type))
    lanes.store(rows, Pack(tuple, (Const(...), Const(0))), first)
    with b.inside(body):
        lanes.store(rows, Pack(tuple, (Const(...), position)), at(position))
    b.add(Loop([], position, (Const(1), lanes.width, Const(1)), [], [], body, b.span))
    return rows
