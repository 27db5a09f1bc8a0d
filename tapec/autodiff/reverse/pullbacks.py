"""Reverses a call by inlining its rule. No derivative formula is written here."""

from __future__ import annotations

import dataclasses
import operator

import numpy as np

from tapec.analysis import inference, operations
from tapec.autodiff.reverse.sweep import Sweep
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    Block,
    Call,
    Const,
    Effect,
    If,
    Operand,
    Pack,
    Var,
    is_constant,
    operands_of,
    variables_in,
)
from tapec_runtime import kernels, packages, registry
from tapec_runtime.registry import Adjoint, Elementwise, Linear


def reverse_call(sweep: Sweep, call: Call) -> None:
    if not any(map(sweep.is_active, call.results)):
        return
    result, view = call.results[0], operations.view_of(call)
    if view and sweep.aliases.is_shadowed(result) and sweep.aliases.is_shadowed(view[0]):
        if not operations.replayed_base(call):
            _reverse_if_copied(sweep, call, view[0])
        return
    cotangents = [sweep.take(each) if sweep.is_active(each) else None for each in call.results]
    if any(cotangents) and (
        operations.has_derivative(operations.rule_of(call)) or call.function is kernels.plain
    ):
        _pull_back(sweep, call, cotangents)


def _reverse_if_copied(sweep: Sweep, call: Call, base: Operand) -> None:
    """Reverse an operation that made a view or a copy. For a view there is nothing to do."""
    b, (result,) = sweep.b, call.results
    with sweep.forwards(call, after=True):
        is_view = b.emit(np.may_share_memory, [result, base], types.BOOL)
    copied = Block()
    with b.inside(copied):
        _pull_back(sweep, call, [sweep.take(result)])
    b.add(If([], is_view, Block(), copied, b.span))


def _pull_back(sweep: Sweep, call: Call, cotangents: list[Operand | None]) -> None:
    g, rule = cotangents[0], operations.rule_of(call)
    first = call.args[0] if call.args else None
    if g and first and call.function is kernels.plain:
        sweep.contribute(first, g)
    elif (
        g
        and call.function is operator.getitem
        and isinstance(first, Var)
        and types.is_mutable(first.type)
    ):
        index = sweep.as_read(call.args[1], call)
        if not _add_through_view(sweep, first, index, g):
            sweep.store(sweep.buffer(first), index, sweep.to_add(first, index, g), accumulate=True)
    elif g and isinstance(rule, Elementwise):
        _elementwise(sweep, call, rule, g)
    elif g and isinstance(rule, Linear):
        _linear(sweep, call, rule, g)
    else:
        assert isinstance(rule, Adjoint), call.function
        _adjoint(sweep, call, rule, cotangents)


def _add_through_view(sweep: Sweep, view: Var, index: Operand, g: Operand) -> bool:
    """Reverse a read from a broadcast, a diagonal or windows that each pass of a loop takes anew.

    A buffer has no such view that can be added to. So the same view is taken of the array's own
    positions, and says where the cotangent goes. Tells whether the read was of that kind.
    """
    b, def_use, maker = sweep.b, sweep.def_use, sweep.def_use.definitions.get(view)
    if not isinstance(maker, Call) or not maker.args or sweep.aliases.is_shadowed(view):
        return False
    array, rank = maker.args[0], maker.args[0].type.ndim
    if operations.view_of(maker) != (array, "always") or operations.replayed_base(maker):
        return False
    if not (isinstance(array, Var) and rank and inference.is_basic(index)):
        return False
    if not def_use.loop_between(def_use.births[array], def_use.points[maker]):
        return False
    with b.inside(sweep.mirrors[def_use.births[array].blocks[-1]]):
        grids = _positions(sweep, array, rank)
    assert isinstance(view.type, types.Num)
    places, kind = [], dataclasses.replace(view.type, dtype=np.dtype(np.intp))
    for grid in grids:
        seen = b.emit(maker.function, [grid, *maker.args[1:]], kind, kwargs=maker.kwargs)
        places.append(sweep.call(operator.getitem, seen, index))
    sweep.store(sweep.buffer(array), Pack(tuple, tuple(places)), g, accumulate=True)
    return True


def _positions(sweep: Sweep, array: Var, rank: int) -> list[Operand]:
    """Add, for each axis, an array of each element's position along it."""
    if rank == 1:
        return [sweep.call(np.arange, sweep.call(len, array))]
    shape, grids = sweep.call(np.shape, array), []
    for axis in range(rank):
        steps = sweep.call(np.arange, sweep.call(operator.getitem, shape, axis))
        column = sweep.call(np.reshape, steps, (-1,) + (1,) * (rank - 1 - axis))
        grids.append(sweep.call(np.broadcast_to, column, shape))
    return grids


def _elementwise(sweep: Sweep, call: Call, rule: Elementwise, g: Operand) -> None:
    b, (ans,) = sweep.b, call.results
    g = sweep.thin.get(g, g)
    narrower = any(
        isinstance(arg, Var)
        and types.has_dtype(arg.type, "fc")
        and arg.type.dtype != ans.type.dtype
        for arg in call.args
    )
    if (
        narrower
        and types.has_dtype(ans.type, "fc")
        and g.type.form in (types.Form.PYTHON, types.Form.SCALAR)
    ):
        g = sweep.call(kernels.cast, g, ans.type.dtype)
    primals = sweep.for_partials(rule, [sweep.as_read(each, call) for each in (ans, *call.args)])
    for at, (value, partial) in enumerate(zip(call.args, rule.partials, strict=True)):
        if partial is None or not sweep.is_active(value):
            continue
        start = len(b.block.statements)
        product = sweep.number(sweep.apply(partial, [g, *primals], {}))
        used = {v for each in b.block.statements[start:] for v in variables_in(*operands_of(each))}
        if (
            (call in sweep.absorbing or sweep.absorbs_always(rule))
            and rule.function is not np.where
            and not used.isdisjoint(primals)
        ):
            product = sweep.past_poles(sweep.call(kernels.absorb, product, g), rule, primals, at)
        sweep.contribute(value, sweep.unbroadcast(sweep.spread(product, ans), value))


def _linear(sweep: Sweep, call: Call, rule: Linear, g: Operand) -> None:
    b, arguments = sweep.b, operations.arguments_of(call, rule)
    assert arguments is not None
    if operations.may_convert(call):
        g = sweep.unless_truncated(g, call.results[0])
    if rule.sequence and _makes_complex_of_a_real_list(call, arguments[rule.operands[0]]):
        g = sweep.call(np.real, g)
    args = [g, *(sweep.as_read(each, call) for each in call.args)]
    kwargs = {name: sweep.as_read(each, call) for name, each in call.kwargs.items()}
    for name, transpose in rule.transposes.items():
        value = arguments.get(name)
        if value is None or not sweep.activity.is_active(value):
            continue
        cotangent = sweep.apply(
            transpose, args, kwargs, is_sequence=not isinstance(value.type, types.Num)
        )
        if len(rule.transposes) > 1 and (call in sweep.absorbing or sweep.absorbs_always(rule)):
            fast = sweep.number(cotangent)
            repaired = Block()
            with b.inside(repaired):
                repaired.yields = [_absorbed(sweep, rule, name, fast, args, kwargs)]
            cotangent = Var(fast.type)
            sweep.shapes.assume(cotangent, fast)
            b.add(
                If(
                    [cotangent],
                    sweep.call(kernels.any_nan, fast),
                    repaired,
                    Block([], [fast]),
                    b.span,
                )
            )
        distribute(sweep, value, cotangent, _broadcasts(call, rule))


def _absorbed(
    sweep: Sweep,
    rule: Linear,
    name: str,
    fast: Operand,
    args: list[Operand],
    kwargs: dict[str, Operand],
) -> Operand:
    """Return a product's cotangent without the terms in which that of its result is zero."""
    b, transpose = sweep.b, rule.transposes[name]
    given = [Const(transpose), *args]
    found = b.emit(kernels.absorbing, given, fast.type, kwargs=kwargs, is_sink=b.is_inner)
    if not b.is_inner:
        return found

    # The same value by a formula, which the next transform can follow.
    def finite(own: str, value: Operand) -> Operand:
        is_factor = own in rule.operands and own != name and types.has_dtype(value.type, "fc")
        return (
            sweep.call(np.where, sweep.call(np.isfinite, value), value, 0) if is_factor else value
        )

    names = ["", *operations.parameter_names(rule, len(args) - 1)]
    keywords = {own: finite(own, value) for own, value in kwargs.items()}
    part = sweep.number(sweep.apply(transpose, [*map(finite, names, args)], keywords))
    chosen = sweep.call(np.where, sweep.call(np.isfinite, found), part, fast)
    return chosen if types.is_array(fast.type) else sweep.call(operator.getitem, chosen, ())


def _makes_complex_of_a_real_list(call: Call, operand: Operand) -> bool:
    """Tell whether a list that exists at run time would be handed complex cotangents."""
    item = operand.type
    while isinstance(item, types.Container):
        item = item.item
    is_real_list = item is not operand.type and types.has_dtype(item, "f")
    return is_real_list and not types.has_dtype(call.results[0].type, "f")


def _broadcasts(call: Call, rule: Linear | Adjoint) -> bool:
    on_matrices = operations.is_one_of(
        rule.function, (np.matmul, np.linalg.solve, kernels.solve_triangular)
    )
    is_single = all(arg.type.ndim in (0, 1, 2) for arg in call.args)
    return rule.broadcasts and not (on_matrices and is_single)


def _adjoint(sweep: Sweep, call: Call, rule: Adjoint, cotangents: list[Operand | None]) -> None:
    arguments = operations.arguments_of(call, rule)
    assert arguments is not None
    results = [sweep.as_read(each, call) for each in call.results]
    g: Operand = (
        Pack(tuple, tuple(each or NONE for each in cotangents))
        if call.unpacks
        else cotangents[0] or NONE
    )
    ans: Operand = Pack(tuple, tuple(results)) if call.unpacks else results[0]
    args = [g, ans, *(sweep.as_read(each, call) for each in call.args)]
    kwargs = {name: sweep.as_read(each, call) for name, each in call.kwargs.items()}
    several = len(rule.operands) > 1
    found = sweep.apply(rule.pullback, args, kwargs, is_sequence=several)
    is_built_in = packages.is_own(rule.pullback)
    if several and not is_built_in:
        given = [
            found,
            Const(len(rule.operands)),
            Const(registry.name_of(call.function)),
        ]
        found = sweep.b.emit(kernels.counted, given, types.ANY)
    for position, name in enumerate(rule.operands):
        if name in arguments and sweep.activity.is_active(arguments[name]):
            cotangent = sweep.item(found, position) if several else found
            if not is_built_in and not is_constant(cotangent, None):
                checked = [
                    cotangent,
                    arguments[name],
                    Const(rule.broadcasts),
                    Const(registry.name_of(call.function)),
                ]
                cotangent = sweep.b.emit(kernels.checked, checked, types.Num())
            distribute(sweep, arguments[name], cotangent, _broadcasts(call, rule))


def distribute(sweep: Sweep, value: Operand, cotangent: Operand, broadcasts: bool = False) -> None:
    """Hand a cotangent to an operand, or to the items of a list or tuple of operands."""
    if is_constant(cotangent, None) or not sweep.activity.is_active(value):
        return
    if isinstance(value, Pack):
        for position, item in enumerate(value.items):
            if sweep.activity.is_active(item):
                distribute(sweep, item, sweep.item(cotangent, position))
    elif isinstance(value, Var) and operations.is_container(value.type):
        by_reference = sweep.aliases.holds_shadows(value)
        parallel = sweep.buffer(value)
        if by_reference:
            with sweep.forwards(sweep.b.primal):
                parallel = sweep.b.emit(list, [parallel], parallel.type)
        args = [parallel, cotangent, *[Const(True)] * by_reference]
        sweep.b.emit(kernels.add_items, args, types.NONE, Effect.MUTATES)
    else:
        number = sweep.number(cotangent)
        if broadcasts:
            number = sweep.unbroadcast(number, value)
        sweep.contribute(value, number)
