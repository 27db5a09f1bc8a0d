"""Traces `with` blocks: for the user's classes and generators, and a few of the libraries' own."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import gast
import numpy as np

from tapec.analysis import effects
from tapec.frontend import (
    calls,
    contents,
    exceptions,
    expressions,
    objects,
    operands,
    outside,
    statements,
)
from tapec.frontend.control import Action
from tapec.frontend.frames import Consumer
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import DYNAMIC, Fixed, Partial, Ref, Value
from tapec.ir import types
from tapec.ir.nodes import NONE, Block, Const, Operand, is_constant, walk

# The code of every function that `contextlib.contextmanager` has decorated.
_DECORATED = contextlib.contextmanager(iter).__code__  # type: ignore[arg-type,attr-defined]
_JUMPS = (gast.Return, gast.Break, gast.Continue, gast.Yield, gast.YieldFrom)


def statement(t: Tracer, node: Any, position: int = 0) -> None:
    """Trace a `with` statement, from one of its items on."""
    if position == len(node.items):
        statements.run(t, node.body)
        return
    if position == len(node.items) - 1 and _ignores_warnings(t, node):
        return
    item = node.items[position]

    def body(entered: Value) -> None:
        if item.optional_vars:
            statements.assign(t, item.optional_vars, entered)
        statement(t, node, position + 1)

    with t.at(item.context_expr):
        if isinstance(item.context_expr, gast.Call):
            callee, args, kwargs = expressions.parts_of_call(t, item.context_expr)
            if _by_meaning(t, callee, args, kwargs, body):
                return
            manager = calls.call(t, callee, args, kwargs)
        else:
            manager = expressions.evaluate(t, item.context_expr)
        _by_protocol(t, manager, body)


def _ignores_warnings(t: Tracer, node: Any) -> bool:
    """Trace `with warnings.catch_warnings():` if it starts by ignoring them, and tell if so."""

    def calls_to(call: Any, *functions: Any) -> bool:
        is_named = isinstance(call, gast.Call) and isinstance(call.func, gast.Name | gast.Attribute)
        name = is_named and (getattr(call.func, "id", None) or call.func.attr)
        found = [each for each in functions if each.__name__ == name]
        return bool(found) and is_constant(expressions.evaluate(t, call.func), found[0])

    item, first = node.items[-1], getattr(node.body[0], "value", None)
    if item.optional_vars or not calls_to(item.context_expr, warnings.catch_warnings):
        return False
    if not calls_to(first, warnings.simplefilter, warnings.filterwarnings):
        return False
    _, args, kwargs = expressions.parts_of_call(t, first)
    given = operands.literal(t, Fixed((*args, *kwargs.values())))
    if given not in (("ignore",), ("ignore", RuntimeWarning), ("ignore", Warning)):
        return False
    start = len(t.block.statements)
    _with_errstate(t, {"all": "ignore"}, partial(statements.run, t, node.body[1:]))
    # Anything but NumPy's arithmetic would need the real filter.
    if any(map(effects.is_outward, walk(Block(t.block.statements[start:])))):
        _refuse(t)
    return True


def _by_meaning(
    t: Tracer, callee: Value, args: Sequence[Value], kwargs: dict[str, Value], body: Any
) -> bool:
    """Trace the block if its manager comes from a function that is known. Tells whether it did."""
    if is_constant(callee, np.errstate) and not args:
        _with_errstate(
            t, {key: operands.static(t, x) for key, x in kwargs.items()}, partial(body, NONE)
        )
    elif is_constant(callee, contextlib.nullcontext) and len(args) + len(kwargs) < 2:
        body([*args, *kwargs.values(), NONE][0])
    elif is_constant(callee, contextlib.suppress) and not kwargs:
        classes = operands.literal(t, Fixed(tuple(args)))
        if classes is DYNAMIC or not all(map(inspect.isclass, classes)):
            return False
        handler = exceptions.Handler(classes, lambda _: None, reads_error=False)
        exceptions.protected(t, partial(body, NONE), [handler], lambda: None)
    elif isinstance(callee, Partial):
        return _by_meaning(t, callee.function, [*callee.args, *args], callee.kwargs | kwargs, body)
    elif generator := _decorated(t, callee):
        _with_generator(t, generator, args, kwargs, body)
    else:
        return False
    return True


def through_seterr(t: Tracer, body: Sequence[Any], start: int) -> int | None:
    """Trace from `old = np.seterr(...)` to `np.seterr(**old)` as a block under `np.errstate`.

    Returns the position after the second, or None if the statements are not of that form.
    """
    match body[start]:
        case gast.Assign(targets=[gast.Name(id=name)], value=gast.Call(func=func, args=[]) as call):
            if (getattr(func, "id", None) or getattr(func, "attr", None)) != "seterr":
                return None
        case _:
            return None
    restoring = f"{gast.unparse(func)}(**{name})"
    ends = (at for at in range(start + 1, len(body)) if gast.unparse(body[at]) == restoring)
    if (end := next(ends, None)) is None or not t.may_restart:
        return None
    inside = [node for each in body[start + 1 : end] for node in gast.walk(each)]
    uses = [node for node in gast.walk(t.frame.node) if getattr(node, "id", None) == name]
    if len(uses) != 2 or any(isinstance(node, _JUMPS) for node in inside):
        return None
    callee, _, settings = expressions.parts_of_call(t, call)
    if not is_constant(callee, np.seterr):
        t.refuse("The compiler cannot tell what this `seterr` is.")
    modes = {key: operands.static(t, each) for key, each in settings.items()}
    _with_errstate(t, modes, partial(statements.run, t, body[start + 1 : end]))
    # An exception would have left the settings changed, so then the tape has to make the call.
    t.rely_on("may_restart")
    return end + 1


def _with_errstate(t: Tracer, modes: dict[str, Any], body: Action) -> None:
    if not all(isinstance(mode, str) for mode in modes.values()):
        _refuse(t)
    outer = t.span
    settings = modes if "all" in modes else dict(outer.errstate) | modes
    t.span = dataclasses.replace(outer, errstate=tuple(settings.items()))
    try:
        body()
    finally:
        t.span = outer


def _decorated(t: Tracer, callee: Value) -> Ref | None:
    """Return the generator function behind a `contextmanager`."""
    external = callee.external if isinstance(callee, Ref) else None
    if not external or getattr(external.example, "__code__", None) is not _DECORATED:
        return None
    t.externals.require_identity(t.externals.attribute(external, "__code__"))
    found = contents.field(t, outside.cell(t, external, 0, external.hint), "cell_contents")
    is_generator = isinstance(found, Ref) and inspect.isgeneratorfunction(
        found.external and found.external.example
    )
    return found if is_generator else None  # type: ignore[return-value]


def _with_generator(
    t: Tracer, generator: Ref, args: Sequence[Value], kwargs: dict[str, Value], body: Any
) -> None:
    """Inline the generator, with the block at its one `yield`."""
    frame, depth, place = t.frame, t.depth, (list(t.frames), t.path, t.node)
    entered: list[Any] = []

    def receive(value: Value) -> None:
        if t.depth > depth or entered:
            _refuse(t)
        entered.append(value)
        inner, outer = (t.frames, t.path, t.node), frame.catchers
        (t.frames, t.path, t.node), frame.catchers = place, (*outer, None)
        try:
            body(value)
        finally:
            (t.frames, t.path, t.node), frame.catchers = inner, outer

    calls.inline(t, generator, args, kwargs, Consumer(frame, receive, is_managed=True))
    if not entered:
        _refuse(t)


def _by_protocol(t: Tracer, manager: Value, body: Any) -> None:
    enter, leave = (objects.special_method(t, manager, name) for name in ("__enter__", "__exit__"))
    if enter is None or leave is None:
        _refuse(t)
    assert enter and leave

    def cleanup(error: Value | None) -> Operand | None:
        if error is None:
            calls.call(t, leave, [NONE, NONE, NONE])
            return None
        kind = calls.call(t, Const(type), [error])
        traceback = t.emit(getattr, [operands.operand(t, error), Const("__traceback__")], types.ANY)
        return operands.truth(t, calls.call(t, leave, [kind, error, traceback]))

    entered = calls.call(t, enter, [])
    exceptions.with_cleanup(t, partial(body, entered), cleanup, may_recover=True)


def _refuse(t: Tracer) -> None:
    t.refuse("The compiler cannot differentiate through this `with` statement.")
