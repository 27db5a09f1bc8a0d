"""Turns tangent code into code that records which inputs each number depends on.

Each tangent becomes a node of `tapec_runtime.dependence_graph`. Whatever only moves numbers moves
nodes just so, a product with a partial derivative keeps its tangent's node, and a sum makes a new
one:

    dy[i] = 2 * x[i] * dx[i] + dx[i + 1]      dy[i] = new_nodes(graph, (), dx[i], dx[i + 1])

So the graph follows the sizes, the indices and the branches of a call, and no value that happens to
be zero. `nodes` holds the state, `calls` rewrites one call, and `steering` finds the inputs whose
values may change the graph.
"""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from tapec.analysis import operations
from tapec.autodiff.builder import DerivativeBuilder
from tapec.autodiff.dependence import calls
from tapec.autodiff.dependence.nodes import Nodes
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
    functions_of,
)
from tapec.ir.program import Program


def record_graph(
    b: DerivativeBuilder,
    program: Program,
    seeds: Mapping[Var, Operand],
    tools: tuple[Var, Var],
    wanted: Iterable[int],
) -> None:
    """Put each seed's nodes in its place. The yields at `wanted` then are nodes too.

    `tools` are the graph, and what `dependence_graph.examined` calls. May raise `CompileError`.
    """
    span, nodes = b.span, Nodes(b, program, seeds, *tools)
    entry, *callees = functions_of(program.function)
    returned = {callee: _returned_by(nodes, callee) for callee in callees}
    for callee in callees:
        nodes.passed[callee] = _positions(nodes, callee.parameters)
        callee.parameters = [*map(nodes.phi, callee.parameters)]
    for function, positions in [(entry, set(wanted)), *returned.items()]:
        _block(nodes, function.body, positions)
    b.span = span


def _positions(nodes: Nodes, values: Sequence[Var]) -> set[int]:
    return {position for position, value in enumerate(values) if nodes.is_tangent(value)}


def _returned_by(nodes: Nodes, callee: Function) -> set[int]:
    invokes = (x for x in nodes.def_use.statements if isinstance(x, Invoke) and x.callee is callee)
    return {position for each in invokes for position in _positions(nodes, each.results)}


def _handed(nodes: Nodes, values: list[Operand], positions: Container[int]) -> list[Operand]:
    return [nodes.of(value) if at in positions else value for at, value in enumerate(values)]


def _block(nodes: Nodes, block: Block, positions: Container[int]) -> None:
    _statements(nodes, block)
    _close(nodes, block, positions)


def _statements(nodes: Nodes, block: Block) -> None:
    statements, block.statements = block.statements, []
    with nodes.b.inside(block):
        for statement in statements:
            nodes.b.move_to(statement)
            if isinstance(statement, Call):
                calls.rewrite(nodes, statement)
            elif isinstance(statement, Store) and nodes.is_tangent(statement.target):
                _store(nodes, statement)
            else:
                _rewrite(nodes, statement)
                block.statements.append(statement)


def _close(nodes: Nodes, block: Block, positions: Container[int]) -> None:
    with nodes.b.inside(block):
        block.yields = _handed(nodes, block.yields, positions)


def _rewrite(nodes: Nodes, statement: Statement) -> None:
    match statement:
        case If():
            _branch(nodes, statement)
        case Loop():
            if nodes.is_tangent(*(statement.bounds or ()), *filter(None, [statement.stop])):
                nodes.refuse("a loop whose length depends on a derivative")
            positions = _positions(nodes, statement.carried)
            statement.initial = _handed(nodes, statement.initial, positions)
            statement.carried = [*map(nodes.phi, statement.carried)]
            _block(nodes, statement.body, positions)
        case Invoke():
            statement.args = _handed(nodes, statement.args, nodes.passed[statement.callee])
        case Push():
            statement.values = [nodes.of(x) if nodes.is_tangent(x) else x for x in statement.values]
    if isinstance(statement, Loop | Invoke | Pop):
        statement.results = [*map(nodes.phi, statement.results)]


def _branch(nodes: Nodes, branch: If) -> None:
    """A scalar with the same sources in both arms needs no result, so the test may not steer."""
    if nodes.is_tangent(branch.condition):
        nodes.refuse("a branch on a derivative")
    arms, kept = (branch.then, branch.orelse), []
    for arm in arms:
        _statements(nodes, arm)
    for at, result in enumerate(branch.results):
        first, second = (nodes.sources.get(arm.yields[at]) for arm in arms)
        if first and second and first.keys() == second.keys():
            nodes.sources[result] = first
        else:
            kept.append(at)
    results = [branch.results[at] for at in kept]
    for arm in arms:
        arm.yields = [arm.yields[at] for at in kept]
        _close(nodes, arm, _positions(nodes, results))
    branch.results = [*map(nodes.phi, results)]


def _store(nodes: Nodes, store: Store) -> None:
    target, is_moved = nodes.of(store.target), nodes.is_tangent(store.value)
    if nodes.is_tangent(store.index):
        nodes.refuse("a subscript that depends on a derivative")
    if not operations.is_container(store.target.type) and not store.accumulate:
        nodes.store(target, store.index, nodes.of(store.value) if is_moved else Const(0.0))
    elif not store.accumulate:
        nodes.store(target, store.index, nodes.of(store.value))
    elif is_moved and operations.is_container(target.type):
        old = nodes.b.emit(operator.getitem, [target, store.index], nodes.item_type(target))
        total = nodes.new(nodes.call(np.shape, old), old, nodes.of(store.value))
        nodes.store(target, store.index, total)
    elif is_moved:
        nodes.accumulate(target, store.index, store.value)
