"""Binds a call's arguments to a function's parameters, with the defaults that it has now."""

from __future__ import annotations

import inspect
import types as builtin_types
from collections.abc import Sequence
from typing import Any

import gast

from tapec.artifacts import guards
from tapec.artifacts.guards import Known
from tapec.frontend import (
    classes,
    containers,
    outside,
)
from tapec.frontend.externals import External
from tapec.frontend.frames import Frame
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Closure, Fixed, Partial, Ref, Value, constant
from tapec.ir.nodes import NONE, Const, is_constant


def completed(t: Tracer, first: Sequence[Value], more: Sequence[Value]) -> list[Value]:
    """Return the positional arguments of a partial, whose placeholders are filled first."""
    places = [i for i, arg in enumerate(first) if is_constant(arg, outside.PLACEHOLDER)]
    if len(more) < len(places):
        t.fail(TypeError, "missing positional arguments in 'partial' call")
    filled = dict(zip(places, more, strict=False))
    return [*(filled.get(i, arg) for i, arg in enumerate(first)), *more[len(places) :]]


def positional_count(callee: Value) -> int | None:
    """Return how many positional arguments a function takes, if there is just one such number."""
    match callee:
        case Partial(function, args, kwargs) if not kwargs:
            count = positional_count(function)
            given = sum(not is_constant(arg, outside.PLACEHOLDER) for arg in args)
            return None if count is None else count - given
        case Closure(node) if not node.args.defaults and not node.args.vararg:
            return len(node.args.posonlyargs) + len(node.args.args)
        case Ref(builtin_types.FunctionType, _, External(function)):
            is_exact = (
                not function.__defaults__ and not function.__code__.co_flags & inspect.CO_VARARGS
            )
            return function.__code__.co_argcount if is_exact else None
        case Const(type() as kind) if classes.is_record(kind):
            count = len(kind._fields)  # type: ignore[attr-defined]
            is_exact = kind.__new__.__code__.co_argcount == count + 1
            return count if is_exact and not kind.__new__.__defaults__ else None
    return None


def default_nodes(node: Any) -> dict[str, Any]:
    args = node.args
    positional = [arg.id for arg in (*args.posonlyargs, *args.args)]
    pairs = [
        *zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True),
        *zip((arg.id for arg in args.kwonlyargs), args.kw_defaults, strict=True),
    ]
    return {name: default for name, default in pairs if default is not None}


def bind(
    t: Tracer, frame: Frame, callee: Value, args: Sequence[Value], kwargs: dict[str, Value]
) -> dict[str, Value]:
    spec = frame.node.args
    positional = [arg.id for arg in (*spec.posonlyargs, *spec.args)]
    by_keyword = [arg.id for arg in (*spec.args, *spec.kwonlyargs)]
    variables = dict(zip(positional, args, strict=False))
    spare = {name: value for name, value in kwargs.items() if name not in by_keyword}
    if spec.vararg:
        variables[spec.vararg.id] = Fixed(tuple(args[len(positional) :]))
    elif len(args) > len(positional):
        counts = f"{len(positional)} positional arguments but {len(args)} were given"
        t.fail(TypeError, f"{frame.name}() takes {counts}")
    if spec.kwarg:
        pairs = [(Const(name), value) for name, value in spare.items()]
        variables[spec.kwarg.id] = containers.new_dict(t, pairs)
    elif spare:
        t.fail(TypeError, f"{frame.name}() got an unexpected keyword argument {min(spare)!r}")
    for name in dict.fromkeys([*positional, *by_keyword]):
        if name in kwargs and name not in spare:
            if name in variables:
                t.fail(TypeError, f"{frame.name}() got multiple values for argument {name!r}")
            variables[name] = kwargs[name]
        elif name not in variables:
            default = (
                callee.defaults.get(name)
                if isinstance(callee, Closure)
                else _default(t, frame, name)
            )
            if default is None:
                t.fail(TypeError, f"{frame.name}() missing 1 required argument: {name!r}")
            variables[name] = default
    return variables


def default_of(t: Tracer, function: External, name: str) -> External | None:
    """Return the default of a real function's parameter, as the function object has it now."""
    example, code = function.example, function.example.__code__
    positional = code.co_varnames[: code.co_argcount]
    key: Any = positional.index(name) - len(positional) if name in positional else name
    holder = "__defaults__" if name in positional else "__kwdefaults__"
    defaults, path = getattr(example, holder) or (), guards.attribute(function.term, holder)
    is_own = isinstance(function.term, Known)  # Nothing of tapec's own is guarded.
    if not (-key <= len(defaults) if name in positional else key in defaults):
        if not is_own:
            current = t.externals.read(path, getattr(example, holder), "")
            if current.example is None:
                t.externals.require_identity(current)
            else:
                t.externals.require_length(current)
        return None
    if is_own:
        return External(defaults[key], Known(defaults[key]), name)
    return t.externals.read(guards.item(path, key), defaults[key], name)


def _default(t: Tracer, frame: Frame, name: str) -> Value | None:
    external, externals = default_of(t, frame.unit.function, name), t.externals
    if external is None:
        return None
    example = external.example
    if frame.unit.library:
        return NONE if example is None else constant(example)
    written = default_nodes(frame.node).get(name)
    if (
        isinstance(written, gast.Constant)
        and type(example) in (int, float, str, bool)
        and repr(example) == repr(written.value)
    ):
        externals.require_identity(external)
        return Const(example)
    return outside.traced(t, external)
