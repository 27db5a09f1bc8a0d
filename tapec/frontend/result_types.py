"""Infers the result types of a call that has a custom derivative.

Its source is traced apart, only to learn the structure and types of its result, as a real nest of
sketches, and whether it has effects. The compiled code checks the result against those types.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.analysis.effects import is_outward
from tapec.artifacts import guards
from tapec.artifacts.guards import Is, Known, Term
from tapec.frontend import containers, objects, operands, tracing
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Fixed, Ref, Value, is_tuple, type_of
from tapec.ir import types
from tapec.ir.nodes import Call, Const, Effect, Operand, Pack, walk
from tapec_runtime import nests, packages
from tapec_runtime.detaching import detached
from tapec_runtime.errors import TapecError

ANY_NUMBER = types.Sketch(types.Num())
# The rank of the real solution that each of SciPy's solvers returns, or has in its result's `x`.
_RANKS = dict.fromkeys(["brentq", "brenth", "bisect", "ridder", "fminbound"], 0) | {"fsolve": 1}
_RANKS_OF_X = {"minimize": 1, "least_squares": 1, "minimize_scalar": 0, "root": None}


def survey(
    t: Tracer,
    function: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    part: Callable[[Tracer, Value], Value] = lambda _, result: result,
) -> tuple[Any, bool]:
    """Return sketches for a `part` of the result, and whether the function surely has no effect.

    Unless the source says more, the result is `ANY_NUMBER`.
    """
    found: list[Any] = []
    t.externals.guard.is_portable = False

    def outputs(inner: Tracer, result: Value) -> tuple[list[Operand], list[Operand]]:
        found[:] = [_sketch(inner, part(inner, result), is_result=True)]
        return [], []

    try:
        sketches = [_sketch(t, arg) for arg in args]
        keywords = {name: _sketch(t, arg) for name, arg in kwargs.items()}
        trace = tracing.trace(tracing.Subject(function, sketches, keywords), outputs)
    except TapecError:
        return ANY_NUMBER, False
    if not found:
        return ANY_NUMBER, False
    if not all(isinstance(kind, types.Num) for kind in types_in(found[0])):
        t.refuse("The compiler needs this function to return only numbers and arrays.")
    return found[0], _is_pure(trace)


def require_same(t: Tracer, term: Term, function: Any) -> None:
    """Guard that a function is the surveyed one. Closures of one definition may differ in type."""
    guard = t.externals.guard
    if not isinstance(function, FunctionType) or function.__closure__ or function.__defaults__:
        guard.require(Is(term, Known(function)))
    if isinstance(function, FunctionType):
        guard.require(Is(guards.attribute(term, "__code__"), Known(function.__code__)))


def _is_pure(trace: tracing.Trace) -> bool:
    """Tell whether a function changes nothing but its arguments, which are copies."""
    program, sources = trace.program, trace.tracer.externals.variables
    aliases = Aliases(program, DefUse(program.function))
    examples = {each: getattr(sources.get(each), "example", None) for each in program.inputs}
    others = (each for each, example in examples.items() if type(example) is not types.Sketch)
    changes_outside = any(map(aliases.is_written, others))
    return not changes_outside and not any(map(is_outward, aliases.def_use.statements))


def argument(t: Tracer, value: Value, is_sink: bool) -> Operand:
    """Return an argument in a form that lets the function neither keep nor change the original."""
    kinds = (getattr(leaf, "type", types.NONE) for leaf in leaves_of(t, value))
    if not any(isinstance(kind, types.Num) and types.is_differentiable(kind) for kind in kinds):
        return operands.operand(t, value, kept=True)
    emit = functools.partial(t.emit, kind=types.ANY, effect=Effect.ORDERED, is_sink=is_sink)
    parts = _parts(t, value)
    if parts is None or not isinstance(value, Fixed | Ref) or getattr(value, "external", None):
        held = operands.operand(t, value)
        return held if types.is_scalar(held.type) else emit(detached, [held])
    if dataclasses.is_dataclass(value.kind) and isinstance(value, Ref):
        parts = t.heap[value]  # With the attributes that are no fields.
    items = Pack(tuple, tuple(argument(t, part, is_sink) for part in parts.values()))
    return emit(nests.build, [Const(value.kind), Const(tuple(parts)), items])


def described(kinds: Sequence[types.Num]) -> Const:
    """Return the dtype and the rank of each leaf, for the compiled code's check."""
    return Const(tuple((None if k.dtype is None else k.dtype.name, k.ndim) for k in kinds))


def types_in(form: Any) -> list[types.Num]:
    parts = None if isinstance(form, types.Sketch) else nests.children(form)
    return [form.type] if parts is None else [k for part in parts.values() for k in types_in(part)]


def _sketch(t: Tracer, value: Value, is_result: bool = False) -> Any:
    """Return a real nest that stands for a traced one."""
    if (parts := _parts(t, value)) is not None:
        sketches = [_sketch(t, part, is_result) for part in parts.values()]
        return nests.build(value.kind, parts, sketches)  # type: ignore[union-attr]
    kind = type_of(value)
    if is_result and kind == types.ANY:
        kind = _from_scipy(t, value)
    if is_result and isinstance(kind, types.Num):
        form = None if kind.ndim is None else types.Form.ARRAY if kind.ndim else types.Form.NUMPY
        return types.Sketch(types.Num(kind.dtype, kind.ndim, form))
    if is_result:
        is_unknown = kind == types.ANY or isinstance(kind, types.Container)
        return ANY_NUMBER if is_unknown else types.Sketch(kind)  # type: ignore[arg-type]
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Ref) and value.external:
        return value.external.example
    return types.Sketch(kind)  # type: ignore[arg-type]


def _from_scipy(t: Tracer, value: Value) -> types.Type:
    """Return the type of an unknown value, if it is the solution of one of SciPy's solvers."""
    made = {each.results[0]: each for each in walk(t.block) if isinstance(each, Call)}
    source, ranks = made.get(value), _RANKS  # type: ignore[arg-type]
    if source and source.function is getattr and getattr(source.args[1], "value", "") == "x":
        source, ranks = made.get(source.args[0]), _RANKS_OF_X  # type: ignore[arg-type, assignment]
    if not source or packages.package_of(source.function) != "scipy":
        return types.ANY
    name = getattr(source.function, "__name__", "")
    is_known = name in ranks and "full_output" not in source.kwargs
    if not is_known:
        return types.ANY
    method = source.args[3] if source.args[3:] else source.kwargs.get("method", Const("hybr"))
    flattens = name == "root" and isinstance(method, Const) and method.value in ("hybr", "lm")
    return types.Num(np.dtype(float), 1 if flattens else ranks[name])


def _parts(t: Tracer, value: Value) -> dict[Any, Value] | None:
    """Return what `nests.children` would, for a traced value."""
    if isinstance(value, Fixed) and is_tuple(value):
        return dict(enumerate(value.items))
    if not isinstance(value, Ref):
        return None
    if dataclasses.is_dataclass(value.kind):
        names = (each.name for each in dataclasses.fields(value.kind))
        return {name: objects.attribute(t, value, name) for name in names}
    if containers.is_dict(value):
        return containers.fixed_mapping(t, value)
    return dict(enumerate(containers.fixed_items(t, value) or ())) if value.kind is list else None


def leaves_of(t: Tracer, value: Value) -> Iterator[Value]:
    parts = _parts(t, value)
    if parts is None:
        yield value
    else:
        for part in parts.values():
            yield from leaves_of(t, part)


def filled(t: Tracer, form: Any, leaves: Iterator[Value]) -> Value:
    parts = None if isinstance(form, types.Sketch) else nests.children(form)
    if parts is None:
        return next(leaves)
    items = {key: filled(t, part, leaves) for key, part in parts.items()}
    if isinstance(form, tuple):
        return Fixed(tuple(items.values()), type(form))
    if t.site in t.facts.real:
        t.refuse("The compiler cannot follow what is done with this result's containers.")
    return t.allocate(type(form), items)
