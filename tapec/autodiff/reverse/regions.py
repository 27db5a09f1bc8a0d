"""Reverses blocks, branches, loops, stacks and calls of functions that were not inlined."""

from __future__ import annotations

import numpy as np

from tapec.analysis.operations import access_of
from tapec.autodiff.reverse import pullbacks, stores
from tapec.autodiff.reverse.sweep import Sweep
from tapec.autodiff.writing import ZERO, cotangent_type
from tapec.ir import types
from tapec.ir.nodes import (
    Block,
    Call,
    Const,
    Function,
    If,
    Invoke,
    Loop,
    Operand,
    Pop,
    Push,
    Statement,
    Store,
    Var,
    exits_of,
    operands_of,
    variables_in,
    walk,
)


def reverse_block(sweep: Sweep, block: Block) -> None:
    """Write the adjoint of a block's statements, whose yields have their cotangents already."""
    _unbox(sweep, block)
    for statement in reversed(block.statements):
        if statement not in sweep.def_use.points:  # It belongs to a shadow.
            continue
        sweep.b.move_to(statement)
        match statement:
            case Call() if statement.results[0] in sweep.program.inputs:
                pass
            case Call() if access_of(statement):
                stores.reverse_access(sweep, statement)
            case Call():
                pullbacks.reverse_call(sweep, statement)
            case Store():
                stores.undo(sweep, statement)
                stores.reverse_store(sweep, statement)
            case If():
                _branch(sweep, statement)
            case Loop():
                _loop(sweep, statement)
            case Invoke():
                _invoke(sweep, statement)
            case Pop():
                _pop(sweep, statement)
            case Push() if statement in sweep.cotangent_stacks:
                _push(sweep, statement)
        _unbox(sweep, statement)


def _unbox(sweep: Sweep, place: Block | Statement) -> None:
    for value, box in sweep.boxes.get(place, ()):
        if sweep.is_active(value):
            sweep.contribute(value, sweep.call(np.copy, box))
            if sweep.repeatable:
                sweep.store(box, Const(...), ZERO)


def _phi(sweep: Sweep, primal: Var) -> Var:
    cotangent = Var(cotangent_type(primal.type))
    sweep.named(cotangent, primal)
    sweep.shapes.assume(cotangent, primal)
    return cotangent


def _branch(sweep: Sweep, branch: If) -> None:
    b, span = sweep.b, sweep.b.span
    incoming = [sweep.take(result) if sweep.is_value(result) else None for result in branch.results]
    before = sweep.cotangents
    arms: list[tuple[Block, dict[Var, Operand]]] = []
    for arm in (branch.then, branch.orelse):
        backward = sweep.mirrors[arm] = Block()
        sweep.cotangents = dict(before)
        with b.inside(backward):
            for value, cotangent in zip(arm.yields, incoming, strict=True):
                if cotangent:
                    sweep.contribute(value, cotangent)
            reverse_block(sweep, arm)
        arms.append((backward, sweep.cotangents))
    b.span = span
    changed = [
        variable
        for variable in {**arms[0][1], **arms[1][1]}
        if arms[0][1].get(variable) is not arms[1][1].get(variable)
    ]
    for backward, cotangents in arms:
        with b.inside(backward):
            backward.yields = [cotangents.get(each) or sweep.zeros(each) for each in changed]
    results = [_phi(sweep, variable) for variable in changed]
    sweep.cotangents = arms[0][1] | dict(zip(changed, results, strict=True))
    reversed_branch = If(results, branch.condition, arms[0][0], arms[1][0], span)
    sweep.reversed_from[reversed_branch] = branch
    b.add(reversed_branch)


def _outer_scalars(sweep: Sweep, loop: Loop) -> list[Var]:
    """Return the active scalars that a loop uses but does not define. Arrays collect in buffers."""
    used = list(variables_in(*loop.body.yields))
    for statement in walk(loop.body):
        used += variables_in(*operands_of(statement), *exits_of(statement))
    return [
        variable
        for variable in dict.fromkeys(used)
        if not types.is_mutable(variable.type)
        and sweep.is_value(variable)
        and loop.body not in sweep.def_use.births[variable].blocks
    ]


def _loop(sweep: Sweep, loop: Loop) -> None:
    b, span = sweep.b, sweep.b.span
    lanes = [lane for lane, carried in enumerate(loop.carried) if sweep.is_value(carried)]
    outer = _outer_scalars(sweep, loop)
    initial = [sweep.take(loop.results[lane]) or sweep.zeros(loop.results[lane]) for lane in lanes]
    initial += [sweep.cotangents.get(variable, ZERO) for variable in outer]
    primals = [*(loop.carried[lane] for lane in lanes), *outer]
    carried = [_phi(sweep, primal) for primal in primals]

    undone = sweep.undoing.arrays.get(loop, [])
    sweep.states |= {array: stores.final_state(sweep, array, loop) for array in undone}
    body = sweep.mirrors[loop.body] = Block()
    around, sweep.cotangents = (
        sweep.cotangents,
        dict(zip(outer, carried[len(lanes) :], strict=True)),
    )
    sweep.loops.append(loop)
    with b.inside(body):
        for lane, cotangent in zip(lanes, carried, strict=False):
            sweep.contribute(loop.body.yields[lane], cotangent)
        reverse_block(sweep, loop.body)
        b.span = span
        body.yields = [sweep.take(primal) or sweep.zeros(primal) for primal in primals]
    sweep.loops.pop()
    sweep.states = {array: state for array, state in sweep.states.items() if array not in undone}

    results = [_phi(sweep, primal) for primal in primals]
    # Until `saving` counts the passes of a loop that can stop, its index stands for the count.
    counted = (Const(0), loop.index, Const(1))
    bounds = loop.bounds if loop.bounds and loop.stop is None else counted
    index = Var(types.INT, loop.index.name)
    reversed_loop = Loop(
        results, index, bounds, carried, initial, body, span, reverse=not loop.reverse
    )
    sweep.reversed_from[reversed_loop] = loop
    b.add(reversed_loop)
    sweep.cotangents = around | dict(zip(outer, results[len(lanes) :], strict=True))
    for lane, cotangent in zip(lanes, results, strict=False):
        sweep.contribute(loop.initial[lane], cotangent)


def _pop(sweep: Sweep, pop: Pop) -> None:
    """Push the cotangents of what an inner gradient has taken from its stack."""
    b, def_use = sweep.b, sweep.def_use
    push = def_use.pushes[pop]
    lanes = [lane for lane, result in enumerate(pop.results) if sweep.is_value(result)]
    if not lanes:
        return
    if any(def_use.is_in_callee(def_use.points[each]) for each in (push, pop)):
        b.refuse("The compiler cannot reverse the gradient of a recursive function.")
    assert isinstance(pop.stack, Var)
    with b.inside(sweep.mirrors[def_use.births[pop.stack].blocks[-1]]):
        stack = b.emit(list, [], types.Stack())
    stack.name, popped = f"d{pop.stack.name}", [pop.results[lane] for lane in lanes]
    sweep.cotangent_stacks[push] = stack, lanes
    b.add(Push(stack, [sweep.take(each) or sweep.zeros(each) for each in popped], b.span))


def _push(sweep: Sweep, push: Push) -> None:
    stack, lanes = sweep.cotangent_stacks[push]
    values = [push.values[lane] for lane in lanes]
    results = [_phi(sweep, each) for each in values]  # type: ignore[arg-type]
    sweep.b.add(Pop(results, stack, sweep.b.span))
    for value, cotangent in zip(values, results, strict=True):
        sweep.contribute(value, cotangent)


def _invoke(sweep: Sweep, invoke: Invoke) -> None:
    callee = invoke.callee
    outputs = [lane for lane, value in enumerate(callee.body.yields) if sweep.is_value(value)]
    inputs = [lane for lane, parameter in enumerate(callee.parameters) if sweep.is_value(parameter)]
    args = []
    for lane in outputs:
        result = invoke.results[lane]
        args.append((sweep.take(result) if sweep.is_value(result) else None) or sweep.zeros(result))
    span = sweep.b.span
    backward = sweep.backward_functions.get(callee) or _reverse_function(
        sweep, callee, outputs, inputs
    )
    sweep.b.span = span
    results = [_phi(sweep, callee.parameters[lane]) for lane in inputs]
    sweep.b.add(Invoke(results, backward, args, span))
    for lane, cotangent in zip(inputs, results, strict=True):
        sweep.contribute(invoke.args[lane], cotangent)


def _reverse_function(
    sweep: Sweep, callee: Function, outputs: list[int], inputs: list[int]
) -> Function:
    seeds = [Var(cotangent_type(callee.body.yields[lane].type), "dresult") for lane in outputs]
    backward = sweep.backward_functions[callee] = Function(
        f"{callee.name}_backward", seeds, Block()
    )
    sweep.reversed_from[backward] = callee
    sweep.mirrors[callee.body] = backward.body
    around = sweep.cotangents, sweep.loops
    sweep.cotangents, sweep.loops = {}, []
    with sweep.b.inside(backward.body):
        for lane, seed in zip(outputs, seeds, strict=True):
            sweep.accumulate(callee.body.yields[lane], seed)
        reverse_block(sweep, callee.body)
        parameters = (callee.parameters[lane] for lane in inputs)
        backward.body.yields = [sweep.take(each) or sweep.zeros(each) for each in parameters]
    sweep.cotangents, sweep.loops = around
    return backward
