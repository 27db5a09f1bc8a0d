"""Gives a call's tangent by inlining its rule. No derivative formula is written here."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.autodiff.forward import transposition
from tapec.autodiff.forward.tangents import Tangents, tangent_type
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    Call,
    Const,
    Effect,
    Operand,
    Pack,
    Var,
    is_constant,
    operands_of,
    variables_in,
)
from tapec.ir.types import Form
from tapec_runtime import kernels, registry
from tapec_runtime.registry import Adjoint, Elementwise, Linear, Nondifferentiable, has_trait
from tapec_runtime.traits import Trait

#: Kernels without a rule that are linear in one argument.
_LINEAR = {kernels.project: 0, kernels.snapshot: 0, kernels.mirror: 2}


def follow_call(tangents: Tangents, call: Call) -> None:
    if call.function is kernels.add_items:
        _add_items(tangents, call)
        return
    rule, moves = operations.rule_of(call), any(map(tangents.of, operands_of(call)))
    if call.origin.is_sink or isinstance(rule, Nondifferentiable):
        moves = False
    results = [each for each in call.results if tangents.is_active(each)]
    found: Sequence[Operand | None] = [None] * len(call.results)
    if moves and (results or call.effect > Effect.ORDERED):
        found = _tangents_of(tangents, call, rule)
    elif results and _makes_zeros(call):
        found = [_again(tangents, call, {})]
    view = operations.view_of(call)
    for result, tangent in zip(call.results, found, strict=True):
        if view and tangent and result in results:
            tangents.note(result, tangent)
        elif result in results:
            tangents.define(result, tangent)


def _makes_zeros(call: Call) -> bool:
    """Tell whether a call makes an adjoint's parallel container, which is its own tangent."""
    return call.span.derived and (
        call.function is defaultdict
        or (call.function is operator.mul and isinstance(call.args[0], Pack))
    )


def _tangents_of(tangents: Tangents, call: Call, rule: Any) -> Sequence[Operand | None]:
    function = call.function
    if has_trait(function, Trait.SAME_VALUE):
        return [tangents.of(call.args[0])]
    if operations.is_one_of(function, _LINEAR):
        return [_applied(tangents, call, [_LINEAR[function]])]
    if isinstance(rule, Elementwise):
        return [_elementwise(tangents, call, rule)]
    if isinstance(rule, Linear):
        places = _places(call, rule)
        return [
            _applied(tangents, call, [places[name] for name in rule.operands if name in places])
        ]
    if isinstance(rule, Adjoint):
        return _adjoint(tangents, call, rule)
    if call.span.derived and (factors := _factors(call)):
        return [_applied(tangents, call, factors)]
    tangents.b.refuse(
        f"The compiler cannot differentiate {registry.name_of(function)} in forward mode."
    )


def _add_items(tangents: Tangents, call: Call) -> None:
    twin, tangent = map(tangents.of, call.args[:2])
    if len(call.args) > 2:
        tangents.b.refuse("Forward mode cannot follow the adjoint of a list of written arrays.")
    if twin and tangent:
        tangents.b.emit(call.function, [twin, tangent], types.NONE, call.effect)


def _total(tangents: Tangents, terms: list[Operand]) -> Operand | None:
    return (
        functools.reduce(functools.partial(tangents.call, operator.add), terms) if terms else None
    )


# Elementwise rules.


def _elementwise(tangents: Tangents, call: Call, rule: Elementwise) -> Operand | None:
    (ans,), terms = call.results, []
    partials = list(zip(call.args, rule.tangents or rule.partials, strict=True))
    moved = [(arg, partial) for arg, partial in partials if partial and tangents.of(arg)]
    for arg, partial in moved:
        terms.append(_product(tangents, call, rule, arg, partial))
    if not rule.discards and any(arg in tangents.moving for arg, _ in moved):
        tangents.moving.add(ans)
    total = _total(tangents, terms)
    return total and tangents.fitted(total, ans)


def _product(
    tangents: Tangents, call: Call, rule: Elementwise, arg: Operand, partial: Any
) -> Operand:
    """Return a tangent times a partial derivative. A zero on either side may absorb the other."""
    block, primals = tangents.b.block, tangents.for_partials(rule, [*call.results, *call.args])
    tangent, start = tangents.filled(arg), len(block.statements)
    tangent = tangents.thin.get(tangent, tangent)
    product = tangents.number(
        tangents.apply(partial, [_as_wide(tangents, tangent, call), *primals], {})
    )
    made = block.statements[start:]
    used = {each for statement in made for each in variables_in(*operands_of(statement))}
    last = getattr(made[-1], "function", None) if made else None
    selects = last in (np.where, kernels.absorb) or (last is None and rule.discards)
    if selects or used.isdisjoint(primals):
        return product
    if arg not in tangents.moving or tangents.absorbs_always(rule):
        product = tangents.call(kernels.absorb, product, tangent)
    if rule.discards or arg in tangents.overflowed or tangents.b.probes:
        slope = tangents.number(tangents.apply(partial, [Const(1.0), *primals], {}))
        product = tangents.call(kernels.absorb, product, slope)
    return tangents.past_poles(product, rule, primals, call.args.index(arg))


def _as_wide(tangents: Tangents, tangent: Operand, call: Call) -> Operand:
    """Keep a Python scalar from taking a narrower operand's precision."""
    ans = call.results[0].type
    is_weak = getattr(tangent.type, "form", None) in (Form.PYTHON, Form.SCALAR)
    kinds = [arg.type for arg in call.args if types.has_dtype(arg.type, "fc")]
    if is_weak and types.has_dtype(ans, "f") and not all(types.same_dtype(k, ans) for k in kinds):
        if types.has_dtype(tangent.type, "c"):  # The result may be real, as that of `abs` is.
            return tangents.call(kernels.cast, tangent, np.result_type(ans.dtype, 1j))  # type: ignore[union-attr]
        if types.has_dtype(tangent.type, "fiu"):
            return tangents.call(kernels.cast, tangent, ans.dtype)  # type: ignore[union-attr]
    return tangent


# Linear rules.


def _places(call: Call, rule: Linear | Adjoint) -> dict[str, int | str]:
    """Return the position or keyword at which a call gives each of a rule's parameters."""
    keywords = {name: name for name in call.kwargs}
    return rule.signature.bind(*range(len(call.args)), **keywords).arguments


def _factors(call: Call) -> list[int | str]:
    """Return where a call of a transpose has the cotangent, and the factors that multiply it.

    A transpose is called if it cannot be inlined, or through `kernels.absorbing`. For any other
    call the list is empty.
    """
    first = int(operations.is_one_of(call.function, (kernels.absorbing, operator.call)))
    transpose = getattr(call.args[0], "value", None) if first else call.function
    keywords = {name: name for name in call.kwargs}
    for _, rule in registry.entries():
        if not isinstance(rule, Linear) or rule.sequence:
            continue
        for own, each in rule.transposes.items():
            if each is transpose:
                given = range(first + 1, len(call.args))
                places = rule.signature.bind(*given, **keywords).arguments
                return [first, *(places[x] for x in rule.operands if x != own and x in places)]
    return []


def _applied(tangents: Tangents, call: Call, places: Sequence[int | str]) -> Operand | None:
    """Return the tangent of a call that is linear in the argument at each of the places."""
    given: dict[int | str, Operand] = dict([*enumerate(call.args), *call.kwargs.items()])
    terms = [
        _again(tangents, call, {place: _like(tangents, tangent, given[place], call)})
        for place in places
        if (tangent := tangents.of(given[place]))
    ]
    total, (result,) = _total(tangents, terms), call.results
    if total is None or operations.view_of(call) or not operations.may_convert(call):
        return total
    return tangents.unless_truncated(total, result)


def _again(tangents: Tangents, call: Call, changed: dict[int | str, Operand]) -> Operand:
    """Add the same call with some of its arguments changed."""
    args = [changed.get(position, arg) for position, arg in enumerate(call.args)]
    kwargs = {name: changed.get(name, arg) for name, arg in call.kwargs.items()}
    (result,) = call.results
    kind = result.type if isinstance(result.type, types.Num) else tangent_type(result.type)
    if types.is_scalar(kind) and kind.form is not Form.NUMPY:  # type: ignore[union-attr]
        kind = tangent_type(kind)
    found = tangents.b.emit(call.function, args, kind, kwargs=kwargs)
    tangents.shapes.assume(found, result)
    return found


def _like(tangents: Tangents, tangent: Operand, primal: Operand, call: Call) -> Operand:
    """Return a tangent that a call takes just as it does the primal, whose class may differ."""
    kind = primal.type
    if not isinstance(kind, types.Num) or types.is_array(tangent.type):
        return tangent
    if types.is_array(kind) or (kind.is_scalar and call.function is operator.getitem):
        return tangents.call(np.asarray, tangent)
    if kind.form is Form.NUMPY and tangent.type != kind and kind.dtype != np.float64:
        return tangents.call(kernels.cast, tangent, kind.dtype)
    return tangent


# Rules with a pullback.


def _adjoint(tangents: Tangents, call: Call, rule: Adjoint) -> list[Operand | None]:
    arguments = operations.arguments_of(call, rule)
    assert arguments is not None
    given = [arguments.get(name, NONE) for name in rule.operands]
    if not any(map(tangents.of, given)):
        return [None] * len(call.results)
    ans: Operand = Pack(tuple, tuple(call.results)) if call.unpacks else call.results[0]
    if rule.tangent is None:
        found = transposition.transposed_pullback(tangents, call, rule, ans, given)
    else:
        moved = [NONE if each.type == types.NONE else tangents.filled(each) for each in given]
        args = [Pack(tuple, tuple(moved)) if len(moved) > 1 else moved[0], ans, *call.args]
        result = tangents.apply(rule.tangent, args, call.kwargs, is_sequence=call.unpacks)
        count = len(call.results)
        parts = [tangents.item(result, i) for i in range(count)] if call.unpacks else [result]
        found = [None if is_constant(part, None) else tangents.number(part) for part in parts]
    return [
        _finished(tangents, tangent, result) if tangent and tangents.is_active(result) else None
        for tangent, result in zip(found, call.results, strict=True)
    ]


def _finished(tangents: Tangents, tangent: Operand, result: Var) -> Operand:
    tangents.shapes.assume(tangent, result)
    return tangents.converted(tangent, result)
