"""Traces a `grad` that is called inside the function being differentiated.

The inner function is inlined between a `Watch` and a `Differentiate`, which
`autodiff.nested` later replaces by the inner derivative's own code.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tapec.frontend import calls, containers, contents, numeric, opaque, operands, outside
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    Closure,
    Fixed,
    Partial,
    Ref,
    Value,
    constant,
    is_tuple,
)
from tapec.ir import types
from tapec.ir.nodes import Const, Differentiate, Operand, Var, Watch
from tapec_runtime import packages
from tapec_runtime.errors import CompileError

_NAMES = ("grad", "value_and_grad")


def applied(
    name: str, f: Any, wrt: Any, has_aux: bool, backend: str, /, *args: Any, **kwargs: Any
) -> Any:
    """Call a transform of `f`. With the first five arguments given, it stands for that one."""
    transform = getattr(importlib.import_module("tapec"), name)
    return transform(f, wrt, has_aux=has_aux, backend=backend)(*args, **kwargs)


def transformed(
    t: Tracer, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """Trace `grad(f, ...)` itself. Returns None for any other call."""
    name = getattr(function, "__name__", None)
    if name not in _NAMES or getattr(function, "__module__", "") != "tapec.api.gradients":
        return None
    given: dict[str, Value] = {"wrt": Const(0), "has_aux": FALSE, "backend": Const("auto")}
    given |= dict(zip(("f", "wrt"), args, strict=False)) | kwargs
    if len(args) > 2 or given.keys() != {"f", "wrt", "has_aux", "backend"}:
        return None
    options = (given[key] for key in ("f", "wrt", "has_aux", "backend"))
    return Partial(Const(applied), (Const(name), *options))


def opened(t: Tracer, callee: Var) -> Partial | None:
    """Return an outside `grad(f)` as `transformed` would, if an active value reaches its call."""
    externals = t.externals
    external = externals.variables.get(callee)
    if not external or not t.is_active_here:
        return None
    example = external.example
    if packages.package_of(type(example)) != "tapec" or getattr(example, "_name", "") not in _NAMES:
        return None
    options = {name: getattr(example, name) for name in ("_wrt", "_has_aux", "_backend")}
    externals.require_settings(external, *options)
    primal = outside.traced(t, externals.attribute(external, "primal"))
    return Partial(Const(applied), (Const(example._name), primal, *map(constant, options.values())))


def call(t: Tracer, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Trace a call of `applied`."""

    def unopened(reason: CompileError | None = None) -> Value:
        return opaque.call(t, Const(applied), args, kwargs, reason)

    if not t.is_active_here:
        return unopened()
    return t.either(lambda: _inlined(t, args, kwargs), unopened)


def _inlined(t: Tracer, given: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    f, args = given[1], given[5:]
    name, wrt, has_aux, backend = (operands.static(t, given[i]) for i in (0, 2, 3, 4))
    if wrt is DYNAMIC or has_aux is DYNAMIC or backend not in ("auto", "numpy", "native"):
        t.refuse("The options of this inner derivative keep it from being compiled.")
    arguments: dict[int | str, Value] = dict([*enumerate(args), *kwargs.items()])
    several = isinstance(wrt, tuple | list)
    slots = [_slot(t, f, each, arguments) for each in (wrt if several else [wrt])]
    if len(set(slots)) != len(slots):
        t.refuse("This inner derivative names one argument twice.")
    originals = Fixed(tuple(_as_float(t, arguments[slot]) for slot in slots))
    leaves: list[Operand] = []
    _mapped(t, originals, leaves.append)  # type: ignore[arg-type]
    watched = [Var(leaf.type) for leaf in leaves]
    t.add(Watch(list(watched), leaves, t.span, Differentiate))
    standins = _filled(t, originals, iter(watched))
    before = [t.heap.get(each) for each in _containers(t, standins)]
    arguments |= zip(slots, standins.items, strict=True)
    with t.step("inner"):
        t.facts.active.add(t.site)  # The function may be a derivative in its turn.
        positional = [arguments[position] for position in range(len(args))]
        result = calls.call(t, f, positional, {key: arguments[key] for key in kwargs})
    if before != [t.heap.get(each) for each in _containers(t, standins)]:
        t.refuse("The inner function changes the container that it is differentiated in.")
    pair = containers.fixed_items(t, result) if has_aux else [result]
    if pair is None or len(pair) != 1 + bool(has_aux) or not isinstance(pair[0], Var | Const):
        t.refuse("The compiler cannot tell the structure of the inner function's result.")
    results = [
        Var(types.gradient_type(each.type), each.name and f"d{each.name}") for each in watched
    ]
    t.add(Differentiate(results, [pair[0], *watched], t.span))
    gradients = _filled(t, originals, iter(results))
    found = gradients if several else gradients.items[0]
    if name == "value_and_grad":
        return Fixed((Fixed(tuple(pair)) if has_aux else pair[0], found))
    return Fixed((found, pair[1])) if has_aux else found


def _slot(t: Tracer, f: Value, named: Any, arguments: dict[int | str, Value]) -> int | str:
    names: Sequence[str] = ()
    if isinstance(f, Closure):
        names = [arg.id for arg in (*f.node.args.posonlyargs, *f.node.args.args)]
    elif isinstance(f, Ref) and f.external and hasattr(f.external.example, "__code__"):
        code = f.external.example.__code__
        names = code.co_varnames[: code.co_argcount]
    slot = names.index(named) if named in names and named not in arguments else named
    if slot not in arguments:
        t.refuse(f"The compiler cannot find the argument {named!r} of this inner derivative.")
    return slot  # type: ignore[no-any-return]


def _as_float(t: Tracer, value: Value) -> Value:
    kind = getattr(value, "type", types.ANY)
    if types.is_scalar(kind) and types.has_dtype(kind, "iu"):
        return numeric.apply(t, np.float64, [value], {})
    return value


def _mapped(t: Tracer, nest: Value, change: Callable[[Operand], Value]) -> Value:
    """Return a nest of tuples, lists and dicts with each leaf, a floating-point one, changed."""
    if isinstance(nest, Fixed) and is_tuple(nest):
        return Fixed(tuple(_mapped(t, item, change) for item in nest.items), nest.kind)
    if isinstance(nest, Ref) and nest.kind in (list, dict):
        fields = contents.fields(t, nest)
        return t.allocate(
            nest.kind, {key: _mapped(t, part, change) for key, part in fields.items()}
        )
    if not isinstance(nest, Var | Const) or not types.has_dtype(nest.type, "fc"):
        t.refuse(
            "The compiler cannot tell that this inner derivative's argument is floating-point."
        )
    return change(nest)


def _filled(t: Tracer, nest: Fixed, leaves: Iterator[Var]) -> Fixed:
    filled = _mapped(t, nest, lambda _: next(leaves))
    assert isinstance(filled, Fixed)
    return filled


def _containers(t: Tracer, nest: Value) -> Iterator[Ref]:
    if isinstance(nest, Ref):
        yield nest
    parts = t.heap[nest].values() if isinstance(nest, Ref) else getattr(nest, "items", ())
    for part in parts:
        yield from _containers(t, part)
