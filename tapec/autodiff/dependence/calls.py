"""Rewrites one call of tangent code, which is linear in its tangents, to work on nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.analysis.operations import Access
from tapec.autodiff.batching.lanes import shape_of
from tapec.autodiff.dependence.nodes import DOUBLE, Nodes, holds_nodes, node_type
from tapec.autodiff.seeded import terms_of
from tapec.ir import types
from tapec.ir.nodes import NONE, Block, Call, Const, Effect, Loop, Operand, Pack, Var, operands_of
from tapec_runtime import dependence_graph, kernels
from tapec_runtime.registry import Elementwise, Linear, has_trait
from tapec_runtime.traits import Trait

#: Like the ufuncs, these give each element from those at its own position.
_ELEMENTWISE = (
    *(np.real, np.imag, kernels.project, kernels.gradient, kernels.assigned, kernels.cast),
    *(float, complex, np.float16, np.float32, np.float64, np.complex64, np.complex128),
)
#: Like the views, these only put elements in other places.
_MOVING = (
    *(operator.getitem, np.array, np.asarray, np.copy, np.astype, np.full, np.stack),
    *(np.concatenate, np.diag, np.fft.fftshift, np.fft.ifftshift, np.broadcast_to),
    *(np.reshape, np.ravel, np.ascontiguousarray, np.asfortranarray, np.require),
    *(kernels.unreduce, kernels.snapshot, kernels.mirror, kernels.diagonals),
)


def rewrite(nodes: Nodes, call: Call) -> None:
    if not nodes.is_tangent(*call.results, *call.args[: call.effect is Effect.MUTATES]):
        if nodes.is_tangent(*operands_of(call)):  # It asks for no more than a shape.
            call.args = [nodes.of(x) if nodes.is_tangent(x) else x for x in call.args]
        nodes.b.block.statements.append(call)
        return
    result, rule = call.results[0], operations.rule_of(call)
    function = rule.function if rule else call.function
    is_given = nodes.is_tangent(*terms_of(call))
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    if result in nodes.program.inputs or call.effect is Effect.OPAQUE:
        nodes.refuse(getattr(function, "__name__", "this call"))
    if call.function is kernels.add_items:
        _add_items(nodes, *call.args[:2])
    elif operations.access_of(call) or operations.is_container(result.type):
        nodes.define(result, _on_container(nodes, call))
    elif call.effect is Effect.MUTATES:
        nodes.refuse(getattr(function, "__name__", "this call"))
    elif result.type == types.NONE:
        pass  # A check of the tangent's values.
    elif not is_given:
        nodes.define(result, _zeros(nodes, call))
    elif function is np.where and not _is_varied(nodes, call.args[0]):
        given = [call.args[0], *map(nodes.of, call.args[1:])]
        nodes.define(result, nodes.b.emit(np.where, given, node_type(result.type)))
    elif is_ufunc or isinstance(rule, Elementwise) or operations.is_one_of(function, _ELEMENTWISE):
        _elementwise(nodes, call)
    elif operations.is_one_of(function, _MOVING) or getattr(rule, "view", None) == "always":
        nodes.define(result, _moved(nodes, call))
    elif operations.view_of(call) and nodes.aliases.is_shadowed(result):
        nodes.refuse("a write through this view")
    else:
        formula = next((each for key, each in _FORMULAS.items() if key is function), None)
        if found := formula and formula(nodes, call):
            nodes.define(result, _owned(nodes, found, result))
        else:
            _examined(nodes, call)


def _is_varied(nodes: Nodes, value: Operand) -> bool:
    return nodes.is_in(nodes.varied, value) or nodes.is_tangent(value)


def _zeros(nodes: Nodes, call: Call) -> Operand:
    """Return the nodes of memory that a tangent is later stored in."""
    (result,), function = call.results, call.function
    if not isinstance(result.type, types.Num):
        nodes.refuse(getattr(function, "__name__", "this call"))
    if has_trait(function, Trait.FILLS):
        return nodes.zeros(call.args[0], result.type)
    call.args = [nodes.of(x) if nodes.is_tangent(x) else x for x in call.args]
    nodes.b.block.statements.append(call)
    if holds_nodes(result.type) and operations.is_one_of(function, (np.zeros_like, kernels.shadow)):
        return result
    if function is kernels.shadow and result.type.ndim != 0:
        nodes.refuse("a write to a reshaped array that is not of float64")
    return nodes.zeros(shape_of(nodes, result), result.type)


def _elementwise(nodes: Nodes, call: Call) -> None:
    (result,), given = call.results, terms_of(call)
    if operations.view_of(call) and nodes.aliases.is_shadowed(result):
        nodes.refuse("a write to a part of a complex array")
    chosen = given[1:] if call.function is np.where else given
    terms = list(dict.fromkeys(filter(nodes.is_tangent, chosen))) or given[:1]
    if types.is_scalar(result.type) and all(term in nodes.sources for term in terms):
        nodes.join_scalars(result, terms)
        return
    found = [*map(nodes.of, terms)]
    found = [nodes.call(np.array, x) if isinstance(x, Pack) else x for x in found]
    others = [x for x in given if x not in terms and not isinstance(x.type, types.Object)]
    others += [x for x in given if x not in terms and isinstance(x, Pack)]
    shapes = [shape_of(nodes, x) for x in (*found, *others) if not types.is_scalar(x.type)]
    if len(terms) == 1 and (nodes.shapes.fills(terms[0], result) or not shapes):
        nodes.define(result, _owned(nodes, found[0], result))
        return
    shape = _broadcast(nodes, shapes, result)
    joined = nodes.new(shape, *found) if found[1:] else nodes.call(np.broadcast_to, *found, shape)
    nodes.define(result, joined if found[1:] and shapes else _owned(nodes, joined, result))


def _broadcast(nodes: Nodes, shapes: list[Operand], result: Var) -> Operand:
    if len(shapes) == 1:
        return shapes[0]
    rank = getattr(result.type, "ndim", None)
    kind = types.Object(tuple) if rank is None else types.Tuple((types.INT,) * rank)
    return nodes.b.emit(np.broadcast_shapes, shapes, kind)


def _owned(nodes: Nodes, found: Operand, result: Var) -> Operand:
    """Return nodes in the class of a result, and in new memory if either may be written."""
    kind, call = node_type(result.type), nodes.b.primal
    if types.is_scalar(kind):
        return found if types.is_scalar(found.type) else nodes.b.emit(np.float64, [found], kind)
    variables = (x for x in (result, *operands_of(call)) if isinstance(x, Var))
    if types.is_array(found.type) and not any(map(nodes.aliases.is_written, variables)):
        return found
    return nodes.call(np.array, found)


def _moved(nodes: Nodes, call: Call) -> Operand:
    (result,), rule = call.results, operations.rule_of(call)
    if call.function is kernels.mirror and not holds_nodes(result.type):
        nodes.refuse("a write to a reshaped array that is not of float64")
    if call.function is operator.getitem and nodes.is_tangent(call.args[1]):
        nodes.refuse("a subscript that depends on a derivative")

    def given(name: str, value: Operand) -> Operand:
        if name == "dtype":
            return Const(DOUBLE)
        return nodes.of(value) if nodes.is_tangent(value) else value

    names = operations.parameter_names(rule, len(call.args)) if rule else [""] * len(call.args)
    kwargs = {name: given(name, value) for name, value in call.kwargs.items()}
    args = [*map(given, names, call.args)]
    return nodes.b.emit(call.function, args, node_type(result.type), kwargs=kwargs)


def _on_container(nodes: Nodes, call: Call) -> Operand:
    access, args, (result,) = operations.access_of(call), call.args, call.results
    if access is Access.MAKE and call.function is dict and args:
        pairs = (pair.items for pair in args[0].items)  # type: ignore[union-attr]
        args = [Pack(list, tuple(Pack(tuple, (key, nodes.of(value))) for key, value in pairs))]
    elif access in (Access.APPEND, Access.INSERT):
        args = [nodes.of(args[0]), *args[1:-1], nodes.of(args[-1])]
    elif args and (access or isinstance(args[0], Pack) or call.function is kernels.snapshot):
        args = [nodes.of(args[0]), *args[1:]]
    elif args and (nodes.is_tangent(*args) or not holds_nodes(result.type)):
        nodes.refuse("this container")
    return nodes.b.emit(call.function, args, node_type(result.type), call.effect)


def _add_items(nodes: Nodes, twin: Operand, added: Operand) -> None:
    b, target, terms = nodes.b, nodes.of(twin), nodes.of(added)
    kind, position, body = nodes.item_type(target), Var(types.INT, "item"), Block()
    bounds = Const(0), b.emit(len, [target], types.INT), Const(1)
    with b.inside(body):
        old, term = (b.emit(operator.getitem, [each, position], kind) for each in (target, terms))
        nodes.store(target, position, nodes.new(shape_of(nodes, old), old, term))
    b.add(Loop([], position, bounds, [], [], body, b.span))


# Sums and products. A formula that does not suit a call returns None.


def _along(nodes: Nodes, found: Operand, axis: Operand) -> Operand:
    """Return a node for each line along an axis, which is kept."""
    totals = nodes.call(np.sum, found, axis=axis, keepdims=True)
    return nodes.new(shape_of(nodes, totals), found)


def _sum(nodes: Nodes, call: Call) -> Operand | None:
    rule = operations.rule_of(call)
    given = rule and operations.arguments_of(call, rule)
    if not given or not given.keys() <= {"a", "axis", "keepdims", "dtype"}:
        return None
    found, axis = nodes.of(given["a"]), given.get("axis", NONE)
    if isinstance(found, Pack) or operations.is_container(found.type):
        found = nodes.call(np.array, found)
    if types.is_scalar(call.results[0].type):
        return nodes.new(Pack(tuple, ()), found)
    totals = nodes.call(np.sum, found, axis=axis, keepdims=given.get("keepdims", False))
    return nodes.call(np.reshape, _along(nodes, found, axis), shape_of(nodes, totals))


def _unbroadcast(nodes: Nodes, call: Call) -> Operand:
    return nodes.new(call.args[1], nodes.of(call.args[0]))


def _scatter(nodes: Nodes, call: Call) -> Operand | None:
    rule, kind = operations.rule_of(call), call.results[0].type
    given = rule and operations.arguments_of(call, rule)
    if not given or not isinstance(kind, types.Num):
        return None
    nodes.accumulate(total := nodes.zeros(given["shape"], kind), given["index"], given["g"])
    return total


def _matrix_product(nodes: Nodes, call: Call) -> Operand | None:
    """Each element depends on a whole row of the first factor, or a whole column of the second."""
    ranks = [getattr(each.type, "ndim", 0) for each in call.args]
    may_be_scalar = 0 in ranks or (None in ranks and call.function is np.dot)
    if (
        call.kwargs
        or len(ranks) != 2
        or may_be_scalar
        or sum(map(nodes.is_tangent, call.args)) != 1
    ):
        return None
    if ranks[1] is None:
        rank = nodes.call(np.ndim, nodes.of(x) if nodes.is_tangent(x := call.args[1]) else x)
        axis = nodes.call(max, nodes.call(operator.sub, rank, 2), 0)
    else:
        axis = Const(max(ranks[1] - 2, 0))
    factors = [
        _along(nodes, nodes.of(each), along)
        if nodes.is_tangent(each)
        else nodes.call(
            np.ones, shape_of(nodes, nodes.call(np.sum, each, axis=along, keepdims=True))
        )
        for each, along in zip(call.args, (Const(-1), axis), strict=True)
    ]
    return nodes.call(call.function, *factors)


def _solve(nodes: Nodes, call: Call) -> Operand | None:
    rank = getattr(call.args[-1].type, "ndim", None)
    if call.kwargs or nodes.is_tangent(call.args[0]) or not rank:
        return None
    found = nodes.of(call.args[1])
    lines = _along(nodes, found, Const(-2 if rank > 1 else -1))
    matrix = nodes.call(np.ones_like, call.args[0])
    return nodes.call(np.broadcast_to, lines, shape_of(nodes, nodes.call(np.matmul, matrix, found)))


def _outer(nodes: Nodes, call: Call) -> Operand | None:
    if call.kwargs or all(map(nodes.is_tangent, call.args)):
        return None
    factors = [
        nodes.of(each) if nodes.is_tangent(each) else nodes.call(np.ones, shape_of(nodes, each))
        for each in call.args
    ]
    return nodes.call(np.outer, *factors)


_FORMULAS: dict[Any, Callable[[Nodes, Call], Operand | None]] = {
    **dict.fromkeys((np.sum, np.mean), _sum),
    **dict.fromkeys((np.matmul, np.dot), _matrix_product),
    kernels.unbroadcast: _unbroadcast,
    kernels.scatter: _scatter,
    np.linalg.solve: _solve,
    np.outer: _outer,
}


def _examined(nodes: Nodes, call: Call) -> None:
    """Have the pattern of a call found as it runs. Its other factors are then all ones."""
    rule = operations.rule_of(call)
    factors = rule.operands if isinstance(rule, Linear) else ()
    names = operations.parameter_names(rule, len(call.args)) if rule else [""] * len(call.args)
    given: dict[Any, Operand] = dict([*enumerate(call.args), *call.kwargs.items()])
    dtypes = {}
    for name, (place, value) in zip([*names, *call.kwargs], given.items(), strict=True):
        if nodes.is_tangent(value):
            given[place] = nodes.of(value)
            dtypes[place] = complex if types.has_dtype(value.type, "c") else float
        elif name in factors and isinstance(value.type, types.Num):
            given[place] = nodes.call(np.ones_like, value)
    args = [given.pop(position) for position in range(len(call.args))]
    args[:0] = nodes.graph, nodes.examine, Const(call.function), Const(tuple(dtypes.items()))
    kinds = [node_type(each.type) for each in call.results]
    found = [nodes.b.emit(dependence_graph.examined, args, kinds[0], Effect.MUTATES, given)]
    for result, each in zip(
        call.results, nodes.b.unpack(kinds) if call.unpacks else found, strict=True
    ):
        nodes.define(result, each)
