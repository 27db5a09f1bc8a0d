"""Turns traced values into what a use needs: an IR operand, a constant, or a truth value."""

from __future__ import annotations

import functools
import operator
import types as builtin_types
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.frontend import (
    calls,
    classes,
    containers,
    contents,
    control,
    implicit_calls,
    objects,
    opaque,
    outside,
    prelude,
)
from tapec.frontend.externals import External
from tapec.frontend.tracer import Restart, Tracer
from tapec.frontend.values import (
    DYNAMIC,
    FALSE,
    TRUE,
    UNBOUND,
    Closure,
    Conflict,
    Fixed,
    Lazy,
    Maybe,
    Partial,
    Ref,
    Value,
    may_be_unbound,
)
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Effect, Operand, Pack, Var
from tapec_runtime import nests, packages
from tapec_runtime.twins import Twin


def bound(t: Tracer, value: Value | None, error: type[Exception], message: str) -> Value:
    """Return the value of a variable or field, raising `error` at run time where it has none."""
    if value is None or value is UNBOUND:
        t.unbound_reads += 1
        t.fail(error, message)
    if may_be_unbound(value):
        control.branch(t, value.present, None, lambda: t.fail(error, message))
        value = value.value
    if isinstance(value, Maybe) and value.present in t.outcomes:
        value = value.value if t.outcomes[value.present] else NONE
    if isinstance(value, Conflict):
        if value.sites <= t.facts.real:
            t.try_unrolling()
        t.make_real(value.sites, "has a different structure on each path that leads here")
    return value


def not_none(t: Tracer, value: Value, error: type[Exception] = TypeError) -> Value:
    """Return a value for an operation that None does not support."""
    if isinstance(value, Maybe):
        message = "'NoneType' object does not support this operation"
        control.branch(t, value.present, None, lambda: t.fail(error, message))
        return bound(t, value.value, error, message)
    return value


def literal(t: Tracer, value: Value, guard: bool = False) -> Any:
    """Return the Python value of a constant, or `DYNAMIC`."""
    match value:
        case Const(constant):
            return constant if classes.is_inert(type(constant)) else DYNAMIC
        case Var() if guard and value in t.guardable:
            term, example = t.guardable[value]
            if isinstance(example, np.ndarray):
                return DYNAMIC
            t.externals.require_equal(term, example)
            return example
        case Fixed(items, kind) if classes.is_inert(kind):
            parts = [literal(t, item, guard) for item in items]
        case Ref(kind=kind) if kind is list:
            parts = [literal(t, item, guard) for item in contents.fields(t, value).values()]
        case _:
            return DYNAMIC
    if any(part is DYNAMIC for part in parts):
        return DYNAMIC
    try:
        return kind(*parts) if kind in (slice, range) else nests.build(kind, (), parts)
    except (TypeError, ValueError):  # A range with bad bounds, which raises when it runs.
        return DYNAMIC


def static(t: Tracer, value: Value) -> Any:
    """Return a value as a constant, specialising on it if it is an outside int, bool or string."""
    return literal(t, value, guard=True)


def operand(t: Tracer, value: Value, kept: bool = False) -> Operand:
    """Return a value as it exists at run time.

    A copy of a list, dict or instance will do, unless it may be `kept` or changed by its user.
    """
    match value:
        case Var() | Const() | Pack():
            return value
        case Fixed() if view := containers.view_of(value):
            return containers.real_view(t, *view, kept)
        case Fixed(items, kind):
            parts = tuple(operand(t, item, kept) for item in items)
            if kind in (tuple, slice):
                return Pack(kind, parts)
            if kind is range:
                return t.emit(range, parts, types.Object(range))
            return t.emit(kind._make, [Pack(tuple, parts)], types.Object(kind))  # type: ignore[attr-defined]
        case Ref():
            return _reference(t, value, kept)
        case Maybe():
            chosen = control.choose(
                t,
                value.present,
                lambda: _opaque(t, operand(t, value.value, kept)),
                lambda: _opaque(t, NONE),
            )
            assert isinstance(chosen, Var)
            return chosen
        case Closure():
            return opaque.function(t, value)
        case Partial(origin=External() as external):
            return t.externals.variable(external)
        case Partial(function, args, kwargs, is_method):
            given = [operand(t, part, True) for part in (function, *args)]
            keywords = {name: operand(t, part, True) for name, part in kwargs.items()}
            kind = builtin_types.MethodType if is_method else functools.partial
            return t.emit(kind, given, types.Object(kind), Effect.OPAQUE, keywords)
        case Lazy(state=state):
            t.make_real(state.sites, "is handed to code that the compiler cannot see into")
    return operand(t, bound(t, value, NameError, ""), kept)


def original(t: Tracer, value: Value) -> Operand:
    """Return a value for code that may compare it, hash it or ask for its identity."""
    return operand(t, value, kept=objects.holds_instance(t, value))


def _opaque(t: Tracer, value: Operand) -> Var:
    """Return a value under a type that says nothing, so that it merges with any other."""
    return t.emit(operator.getitem, [Pack(tuple, (value,)), Const(0)], types.ANY, Effect.ORDERED)


def _reference(t: Tracer, ref: Ref, kept: bool) -> Operand:
    is_container = ref.kind is list or ref.kind in outside.DICTS
    if issubclass(ref.kind, Twin):  # Only the library's own object will do.
        t.facts.assumptions = t.facts.assumptions._replace(still_twins=False)
        raise Restart
    if not kept and not t.in_library and implicit_calls.write_when_converted(ref.kind):
        kept = True
        t.hooks.add(operations.ANY_USE)
    if ref.external and (kept or not is_container):
        return t.externals.variable(ref.external)
    if kept or ref.kind in (prelude.DefaultDict, prelude.Attributes):
        t.make_real(ref.sites, "is handed to code that the compiler cannot see into")
    record = contents.fields(t, ref)
    parts = tuple(
        operand(t, bound(t, part, AttributeError, str(key))) for key, part in record.items()
    )
    if ref.kind is list:
        return Pack(list, parts)
    made = t.container(ref.kind, tuple(record), parts)
    # A step of the tape leaves that until its results are recorded.
    if hasattr(ref.kind, "_real") and packages.is_own(ref.kind) and t.externals.tensors is None:
        return t.emit(ref.kind._real, [made], types.ANY)
    return made


def truth(t: Tracer, value: Value) -> Operand:
    """Return `bool(value)`."""
    if (own := objects.truth(t, value)) is not None:
        return own
    match value:
        case Var() if value.type in (types.BOOL, types.Object(str)) and value in t.guardable:
            return TRUE if static(t, value) else FALSE
        case Const(constant):
            return operand(t, calls.folded(t, bool, [constant], {}))
        case Var(types.Tuple(items)):
            return TRUE if items else FALSE
        case Var(kind) if types.is_scalar(kind) and types.has_dtype(kind, "b"):
            return value
        case Var(kind):
            effect = Effect.ORDERED if isinstance(kind, types.Object) else Effect.PURE
            return t.emit(bool, [value], types.BOOL, effect)
        case Maybe(present, inner, _):
            return operand(t, control.choose(t, present, lambda: truth(t, inner), lambda: FALSE))
        case Fixed(items, kind) if issubclass(kind, tuple):
            return TRUE if items else FALSE
        case Fixed() if view := containers.view_of(value):
            return truth(t, view[0])
        case Fixed():
            return t.emit(bool, [operand(t, value)], types.BOOL)
        case Ref(kind=kind) if kind is list or kind in outside.DICTS:
            return TRUE if contents.keys(t, value) else FALSE
    return TRUE
