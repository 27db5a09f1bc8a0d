"""Traces a derivative that is called inside the function being compiled.

The inner function is inlined between a `Watch` and a `Differentiate`, which `autodiff.nested` later
replaces by the inner derivative's own code. A second derivative is two such pairs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec.frontend import calls, containers, numeric, prelude, traced_nests
from tapec.frontend.tracer import INNER, Tracer
from tapec.frontend.values import Closure, Fixed, Ref, Value, type_of
from tapec.ir import types
from tapec.ir.nodes import (
    NONE,
    Const,
    Differentiate,
    Operand,
    Pack,
    TakeGradient,
    TakeJacobian,
    TakeTangent,
    Var,
    Watch,
)

NAMES: tuple[str, ...] = ("grad", "value_and_grad", "jvp", "hvp", "jacobian", "hessian")
_UNKNOWN_RESULT = "The compiler cannot tell the structure of the inner function's result."


class _Result(NamedTuple):
    value: Value
    aux: Value | None


#: Traces a function of the differentiated arguments, which it gets as `wrt` groups them.
_Function = Callable[[Value], _Result]


def call(
    t: Tracer,
    name: str,
    f: Value,
    wrt: Any,
    has_aux: bool,
    args: Sequence[Value],
    kwargs: dict[str, Value],
) -> Value:
    """Trace a call of the transform of `f` that has this name."""
    kwargs = dict(kwargs)
    direction = kwargs.pop("tangent", None) if name in ("jvp", "hvp") else NONE
    if direction is None:
        t.refuse("This inner derivative is given no `tangent`.")
    arguments: dict[int | str, Value] = dict([*enumerate(args), *kwargs.items()])
    several = isinstance(wrt, tuple | list)
    slots = [_slot(t, f, each, arguments) for each in (wrt if several else [wrt])]
    if len(set(slots)) != len(slots):
        t.refuse("This inner derivative names one argument twice.")
    given = tuple(_as_float(t, arguments[slot]) for slot in slots)
    point = Fixed(given) if several else given[0]

    def primal(moved: Value) -> _Result:
        own = arguments | dict(zip(slots, moved.items if several else [moved], strict=True))  # type: ignore[union-attr]
        positional = [own[position] for position in range(len(args))]
        result = calls.call(t, f, positional, {key: own[key] for key in kwargs})
        pair = containers.fixed_items(t, result) if has_aux else [result, None]
        return _Result(*pair) if pair and len(pair) == 2 else t.refuse(_UNKNOWN_RESULT)  # type: ignore[arg-type]

    def gradient(moved: Value) -> _Result:
        result, found = _gradient(t, primal, moved)
        return _Result(found, result.aux)

    function = gradient if name in ("hvp", "hessian") else primal
    if name in ("jvp", "hvp"):
        (value, aux), found = _tangent(t, function, point, direction)
    else:
        (value, aux), found = (_gradient if name.endswith("grad") else _jacobian)(
            t, function, point
        )
    if name in ("value_and_grad", "jvp"):
        return Fixed((value if aux is None else Fixed((value, aux)), found))
    return found if aux is None else Fixed((found, aux))


def _slot(t: Tracer, f: Value, named: Any, arguments: dict[int | str, Value]) -> int | str:
    names: Sequence[str] = ()
    if isinstance(f, Closure):
        names = [arg.id for arg in (*f.node.args.posonlyargs, *f.node.args.args)]
    elif isinstance(f, Ref) and f.external and hasattr(f.external.example, "__code__"):
        code = f.external.example.__code__
        names = code.co_varnames[: code.co_argcount]
    count, slot = sum(type(each) is int for each in arguments), named
    if type(named) is int and -count <= named < 0:
        slot = named + count
    elif named in names and named not in arguments:
        slot = names.index(named)
    elif type(named) is int and count <= named < len(names):
        slot = names[named]
    if type(slot) is bool or slot not in arguments:
        t.refuse(f"The compiler cannot find the argument {named!r} of this inner derivative.")
    return slot  # type: ignore[no-any-return]


def _as_float(t: Tracer, argument: Value) -> Value:
    """Convert the integers that `wrt` names, as a plain call of the derivative does."""
    kind = type_of(argument)
    if types.has_dtype(kind, "iu") and types.is_array(kind):
        return numeric.apply(t, np.array, [argument, Const(np.float64)], {})
    if types.has_dtype(kind, "iu") and types.is_scalar(kind):
        return numeric.apply(t, float if kind == types.INT else np.float64, [argument], {})
    items = containers.fixed_items(t, argument) if containers.is_list(argument) else None
    if items and all(types.is_scalar(type_of(each)) for each in items):
        return t.allocate(list, {at: _as_float(t, each) for at, each in enumerate(items)})
    if not any(_is_moved(t, leaf) for leaf in traced_nests.leaves(t, argument)):
        t.refuse("This inner derivative's argument holds nothing to differentiate.")
    return argument


def _is_moved(t: Tracer, leaf: Value) -> bool:
    """Tell a floating-point leaf of an argument from a setting."""
    kind = type_of(leaf)
    if types.has_dtype(kind, "fc"):
        return True
    if not types.has_dtype(kind, "biu") and kind not in (types.NONE, types.Object(str)):
        t.refuse(
            "The compiler cannot tell that this inner derivative's argument is floating-point."
        )
    return False


def _like(t: Tracer, point: Value, found: Sequence[Var]) -> Value:
    """Return a nest like the arguments, with something for each leaf that is no setting."""
    remaining = iter(found)
    return traced_nests.map_leaves(t, lambda x: next(remaining) if _is_moved(t, x) else NONE, point)


def _watched(
    t: Tracer, function: _Function, point: Value, end: type[Differentiate]
) -> tuple[_Result, list[Var]]:
    """Trace a function on stand-ins for its arguments. Returns its result, and those."""
    given: list[Any] = [leaf for leaf in traced_nests.leaves(t, point) if _is_moved(t, leaf)]
    watched = [Var(leaf.type) for leaf in given]
    t.add(Watch(list(watched), given, t.span, end))
    remaining = iter(watched)
    moved = traced_nests.map_leaves(t, lambda x: next(remaining) if _is_moved(t, x) else x, point)
    before = traced_nests.records(t, moved)
    with t.step(INNER):
        t.facts.active.add(t.site)  # The function may be a derivative in its turn.
        result = function(moved)
    if before != traced_nests.records(t, moved):
        t.refuse("The inner function changes the container that it is differentiated in.")
    return result, watched


def _gradient(t: Tracer, function: _Function, point: Value) -> tuple[_Result, Value]:
    result, watched = _watched(t, function, point, TakeGradient)
    if not isinstance(result.value, Var | Const):
        t.refuse(_UNKNOWN_RESULT)
    found = [Var(types.gradient_type(x.type), x.name and f"d{x.name}") for x in watched]
    t.add(TakeGradient(found, [result.value, *watched], t.span))
    return result, _like(t, point, found)


def _numbers(t: Tracer, result: Value) -> list[Operand]:
    """Return the leaves of a result that have derivatives, or that may once they are opened up."""
    found = [leaf for leaf in traced_nests.leaves(t, result) if not _is_blank(leaf)]
    kinds = [type_of(leaf) for leaf in found if isinstance(leaf, Var | Const)]
    if len(kinds) < len(found) or not all(
        isinstance(x, types.Num) or x == types.ANY for x in kinds
    ):
        t.refuse(_UNKNOWN_RESULT)
    return found  # type: ignore[return-value]


def _is_blank(leaf: Value) -> bool:
    return type_of(leaf) in (types.NONE, types.Object(str))


def _tangent(
    t: Tracer, function: _Function, point: Value, direction: Value
) -> tuple[_Result, Value]:
    seeds = _seeds(t, point, direction)
    result, watched = _watched(t, function, point, TakeTangent)
    values = _numbers(t, result.value)
    found = [Var(_tangent_type(each.type), "derivative") for each in values]
    t.add(TakeTangent(found, [Pack(tuple, tuple(values)), *watched, *seeds], t.span))
    remaining = iter(found)
    return result, traced_nests.map_leaves(
        t, lambda leaf: NONE if _is_blank(leaf) else next(remaining), result.value
    )


def _tangent_type(kind: types.Type) -> types.Type:
    dtype = np.dtype(float) if types.has_dtype(kind, "biu") else kind.dtype
    return types.gradient_type(types.Num(dtype, kind.ndim, kind.form))


def _seeds(t: Tracer, point: Value, direction: Value) -> list[Any]:
    """Return the tangent of each leaf that is no setting, in its dtype and of a checked shape."""
    parts, others = (traced_nests.children(t, each) for each in (point, direction))
    if parts is not None:
        others = dict.fromkeys(parts, NONE) if type_of(direction) == types.NONE else others
        if others is not None and others.keys() == parts.keys():
            return [seed for key, part in parts.items() for seed in _seeds(t, part, others[key])]
    elif not _is_moved(t, point):
        return []
    else:
        if others is not None:
            direction = numeric.apply(t, np.array, [direction], {})
        kind, given = type_of(point), type_of(direction)
        is_apt = given.ndim == kind.ndim and (types.is_real(given) or types.has_dtype(kind, "c"))
        if given == types.NONE or (is_apt and isinstance(given, types.Num)):
            seed = functools.partial(calls.inline, t, Const(prelude.as_tangent))
            return [seed([direction, point, Const(kind.dtype)], {})]
    t.refuse("The compiler cannot tell that the tangent matches this inner derivative's argument.")


def _jacobian(t: Tracer, function: _Function, point: Value) -> tuple[_Result, Value]:
    result, watched = _watched(t, function, point, TakeJacobian)
    values = _numbers(t, result.value)
    rows = [[Var(types.block_type(y.type, x.type), "jacobian") for x in watched] for y in values]
    blocks = [block for row in rows for block in row]
    t.add(TakeJacobian(blocks, [Pack(tuple, tuple(values)), *watched], t.span))
    remaining = iter(rows)
    return result, traced_nests.map_leaves(
        t, lambda leaf: NONE if _is_blank(leaf) else _like(t, point, next(remaining)), result.value
    )
