"""Carries tangents through blocks, branches, loops, stacks and functions that were not inlined."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tapec.analysis.operations import access_of
from tapec.autodiff.forward import pushforwards, stores
from tapec.autodiff.forward.tangents import Tangents
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Function,
    If,
    Invoke,
    Loop,
    Pop,
    Push,
    Statement,
    Store,
    Var,
)


def follow_block(
    tangents: Tangents, block: Block, inputs: Sequence[Var] = (), lanes: Sequence[int] = ()
) -> None:
    """Add the tangent code to a block, which then also yields the tangents of those `lanes`."""
    b, (statements, block.statements) = tangents.b, (block.statements, [])
    with b.inside(block):
        b.primal = block
        for variable in inputs:
            _open(tangents, variable)
        for statement in statements:
            b.move_to(statement)
            _follow(tangents, statement)
        block.yields += [tangents.filled(block.yields[lane]) for lane in lanes]


def _open(tangents: Tangents, variable: Var) -> None:
    if not tangents.is_active(variable):
        return
    seed, aliases = tangents.seeds.get(variable), tangents.aliases
    writes_outside = aliases.runs_unknown_code or any(
        group.writes and (group.external or group.foreign) for group in aliases.groups
    )
    # The seed may be one of the arrays that are written, by another name.
    if seed and writes_outside and types.is_array(seed.type) and not aliases.is_written(variable):
        seed = tangents.call(np.copy, seed)
    tangents.define(variable, seed)


def _active(tangents: Tangents, values: Sequence[Var]) -> list[int]:
    return [lane for lane, value in enumerate(values) if tangents.is_active(value)]


def _follow(tangents: Tangents, statement: Statement) -> None:
    match statement:
        case If():
            lanes = _active(tangents, statement.results)
            for arm in (statement.then, statement.orelse):
                follow_block(tangents, arm, lanes=lanes)
            statement.results += [tangents.phi(statement.results[lane]) for lane in lanes]
        case Loop():
            lanes = _active(tangents, statement.carried)
            statement.initial += [tangents.filled(statement.initial[lane]) for lane in lanes]
            statement.carried += [tangents.phi(statement.carried[lane]) for lane in lanes]
            follow_block(tangents, statement.body, lanes=lanes)
            statement.results += [tangents.phi(statement.results[lane]) for lane in lanes]
        case Invoke():
            _invoke(tangents, statement)
        case Push():
            pops = [pop for pop, push in tangents.def_use.pushes.items() if push is statement]
            lanes = _active(tangents, pops[0].results) if pops else []
            statement.values += [tangents.filled(statement.values[lane]) for lane in lanes]
        case Pop():
            lanes = _active(tangents, statement.results)
            statement.results += [tangents.phi(statement.results[lane]) for lane in lanes]
    tangents.b.block.statements.append(statement)
    match statement:
        case Store():
            stores.follow_store(tangents, statement)
        case Call() if statement.results and statement.results[0] in tangents.program.inputs:
            _open(tangents, statement.results[0])
        case Call() if access_of(statement):
            stores.follow_access(tangents, statement)
        case Call():
            pushforwards.follow_call(tangents, statement)


def _invoke(tangents: Tangents, invoke: Invoke) -> None:
    if invoke.callee not in tangents.lanes:
        span = tangents.b.span
        _follow_function(tangents, invoke.callee)
        tangents.b.span = span
    inputs, outputs = tangents.lanes[invoke.callee]
    invoke.args += [tangents.filled(invoke.args[lane]) for lane in inputs]
    invoke.results += [tangents.phi(invoke.results[lane]) for lane in outputs]


def _follow_function(tangents: Tangents, callee: Function) -> None:
    invokes = [
        each
        for each in tangents.def_use.statements
        if isinstance(each, Invoke) and each.callee is callee
    ]
    inputs = _active(tangents, callee.parameters)
    outputs = sorted({lane for each in invokes for lane in _active(tangents, each.results)})
    tangents.lanes[callee] = inputs, outputs
    callee.parameters += [tangents.phi(callee.parameters[lane]) for lane in inputs]
    follow_block(tangents, callee.body, lanes=outputs)
