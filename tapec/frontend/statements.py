"""Traces statements."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import gast

from tapec.frontend import (
    calls,
    comprehensions,
    control,
    coverage,
    exceptions,
    expressions,
    frames,
    generators,
    iteration,
    libraries,
    loops,
    managers,
    names,
    objects,
    opaque,
    operands,
    operators,
    patterns,
    subscripts,
)
from tapec.frontend.control import BROKE, FLAGS, SKIP, STOP
from tapec.frontend.heap_joins import RESULT
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import TRUE, UNBOUND, Value
from tapec.ir import types
from tapec.ir.nodes import NONE, Const, Operand, Var, is_constant
from tapec_runtime.errors import Unforeseen

_WORDS = {"TryStar": "except*", "ClassDef": "class"}
# What follows a jump is nested in the other arm, until that would be too deep for Python.
_DEEPEST_CONTINUATION = 24


def run(t: Tracer, body: Sequence[Any], start: int = 0) -> None:
    """Trace a list of statements, up to where every path has jumped."""
    for position in range(start, len(body)):
        node, skip = body[position], control.flag(t, SKIP)
        if is_constant(skip, True):
            return
        is_shallow = t.depth < _DEEPEST_CONTINUATION
        if isinstance(skip, Var):
            control.unless(
                t, SKIP, partial(run, t, body if is_shallow else body[: position + 1], position)
            )
            if is_shallow:
                return
            continue
        with t.at(node, is_statement=True):
            t.spend()
            if (end := managers.through_seterr(t, body, position)) is not None:
                return run(t, body, end)
            trace: Callable[[], Any]
            if isinstance(node, gast.If):
                rest = (
                    partial(run, t, body, position + 1)
                    if is_shallow and node is not body[-1]
                    else None
                )
                trace = partial(_branch, t, node, rest)
            else:
                plainly = partial(opaque.statement, t, node)
                trace = partial(t.either, partial(_statement, t, node), plainly)
            is_simple = not hasattr(node, "body")
            if exceptions.guarded(t, trace, is_simple) if t.frame.catchers else trace():
                return


def _branch(t: Tracer, node: Any, rest: control.Action | None) -> bool:
    condition = _condition(t, node.test)
    is_open = isinstance(condition, Var) and condition not in t.outcomes

    def arm(holds: bool) -> None:
        if is_open and _is_left_out(t, node, holds):
            t.rely_on("known_branches")
            t.rely_on("may_restart")
            name = coverage.arm(t.frame.unit.code.co_filename, node, holds)
            t.throw(t.emit(Unforeseen, [Const(name)], types.Object(Unforeseen)))
        run(t, node.body if holds else node.orelse)

    return control.branch(t, condition, partial(arm, True), partial(arm, False), rest)


def _is_left_out(t: Tracer, node: Any, holds: bool) -> bool:
    """Tell whether an arm has never been taken, and is more than a little arithmetic."""
    if not (t.facts.assumptions.known_branches and t.may_restart):
        return False
    if not coverage.is_passed_by(t.frame.unit.code.co_filename, node, holds):
        return False
    own, other = (node.body, node.orelse) if holds else (node.orelse, node.body)
    has_the_rest = bool(other) and isinstance(other[-1], gast.Return)
    parts = (part for each in own for part in gast.walk(each))
    return has_the_rest or any(isinstance(part, gast.Call | gast.Global) for part in parts)


def _condition(t: Tracer, node: Any) -> Operand:
    return t.either(
        partial(expressions.condition, t, node),
        lambda reason: operands.truth(t, opaque.expression(t, node, reason)),
    )


def _value(t: Tracer, node: Any) -> Value:
    """Evaluate an expression in a statement that could not be opaque as a whole."""
    return t.either(partial(expressions.evaluate, t, node), partial(opaque.expression, t, node))


def _statement(t: Tracer, node: Any) -> None:
    match node:
        case gast.Expr(value=gast.Yield(value=value)) if t.frame.consumer:
            generators.give(t, expressions.evaluate(t, value) if value else NONE)
        case gast.Expr(value=gast.YieldFrom(value=value)) if t.frame.consumer:
            iteration.loop(t, expressions.evaluate(t, value), partial(generators.give, t), (), None)
        case gast.Expr(value=value):
            expressions.evaluate(t, value)
        case gast.Assign(targets=[gast.Tuple(elts=parts) as target], value=gast.ListComp()) if (
            not any(isinstance(part, gast.Starred) for part in parts)
        ):
            assign(t, target, comprehensions.for_unpacking(t, node.value, len(parts)))
        case gast.Assign(targets=targets, value=value):
            result = expressions.evaluate(t, value)
            for target in targets:
                assign(t, target, result)
        case gast.AnnAssign(target=target, value=value):
            if value:
                assign(t, target, expressions.evaluate(t, value))
        case gast.AugAssign():
            _update(t, node)
        case gast.Return(value=value):
            give(t, _value(t, value) if value else NONE)
        case gast.Break():
            control.set_flags(t, TRUE, SKIP, STOP, BROKE)
        case gast.Continue():
            control.set_flags(t, TRUE, SKIP)
        case gast.For():
            _for(t, node)
        case gast.While():
            _while(t, node)
        case gast.FunctionDef():
            decorators = [expressions.evaluate(t, each) for each in node.decorator_list]
            function = calls.closure(t, node)
            for decorator in reversed(decorators):
                function = calls.call(t, decorator, [function])
            names.store(t, node.name, function)
        case gast.Assert(test=test, msg=message):
            control.branch(t, _condition(t, test), None, lambda: _fail_assertion(t, message))
        case gast.Raise(exc=exception) if exception:
            _raise(t, exception, node.cause)
        case gast.Raise():
            exceptions.raise_again(t)
        case gast.Try():
            exceptions.statement(t, node)
        case gast.With():
            managers.statement(t, node)
        case gast.Match():
            patterns.match(t, _value(t, node.subject), node.cases)
        case gast.Import() | gast.ImportFrom():
            _import(t, node)
        case gast.Delete(targets=targets):
            for target in targets:
                _delete(t, target)
        case gast.Pass() | gast.Global() | gast.Nonlocal():
            pass
        case _:
            _unsupported(t, node)


def _unsupported(t: Tracer, node: Any) -> None:
    word = _WORDS.get(type(node).__name__, type(node).__name__.lower())
    t.refuse(f"The compiler cannot differentiate through this `{word}` statement.")


def give(t: Tracer, value: Value) -> None:
    """Return from the current function."""
    t.write(t.frame.scope, RESULT, value)
    control.set_flags(t, TRUE, *FLAGS)


def assign(t: Tracer, target: Any, value: Value) -> None:
    match target:
        case gast.Name(id=name):
            names.store(t, name, value)
        case gast.Tuple(elts=parts) | gast.List(elts=parts):
            stars = [i for i, part in enumerate(parts) if isinstance(part, gast.Starred)]
            with t.at(target):
                items = iteration.unpack(t, value, len(parts), stars[0] if stars else None)
            for part, item in zip(parts, items, strict=True):
                assign(t, part.value if isinstance(part, gast.Starred) else part, item)
        case gast.Subscript():
            base, index = (expressions.evaluate(t, part) for part in (target.value, target.slice))
            with t.at(target):
                subscripts.store(t, base, index, value)
        case gast.Attribute(attr=name):
            holder = expressions.evaluate(t, target.value)
            objects.store(t, holder, t.frame.unit.mangled(name), value)


def _update(t: Tracer, node: Any) -> None:
    """Trace `target op= value`."""
    target = node.target

    def updated(old: Value) -> Value:
        return operators.update(t, type(node.op), old, expressions.evaluate(t, node.value))

    if isinstance(target, gast.Name):
        names.store(t, target.id, updated(names.load(t, target.id)))
        return
    holder = expressions.evaluate(t, target.value)
    if isinstance(target, gast.Attribute):
        name = t.frame.unit.mangled(target.attr)
        with t.at(target):
            old = objects.attribute(t, holder, name)
        objects.store(t, holder, name, updated(old))
        return
    index = expressions.evaluate(t, target.slice)
    with t.at(target):
        old = subscripts.load(t, holder, index)
    new = updated(old)
    with t.at(target):
        if not subscripts.is_view(t, holder, index, old):
            subscripts.store(t, holder, index, new)


def _for(t: Tracer, node: Any) -> None:
    def body(item: Value) -> None:
        assign(t, node.target, item)
        run(t, node.body)

    iterable = _value(t, node.iter)
    orelse = (lambda: run(t, node.orelse)) if node.orelse else None
    iteration.loop(t, iterable, body, frames.bound_names(node.target, *node.body), orelse)


def _while(t: Tracer, node: Any) -> None:
    def body(index: Operand) -> None:
        control.branch(
            t,
            _condition(t, node.test),
            lambda: run(t, node.body),
            lambda: control.set_flags(t, TRUE, SKIP, STOP),
        )

    orelse = (lambda: run(t, node.orelse)) if node.orelse else None
    loops.loop(t, None, body, frames.bound_names(node.test, *node.body), orelse)
    is_endless = isinstance(node.test, gast.Constant) and node.test.value
    if is_endless and not _breaks(node.body) and RESULT in t.heap[t.frame.scope]:
        control.set_flags(t, TRUE, *FLAGS)  # Only a `return` leads here.


def _breaks(nodes: Iterable[Any]) -> bool:
    """Tell whether these parts of a loop's body hold a `break` out of that loop."""
    return any(
        isinstance(node, gast.Break)
        or _breaks(
            node.orelse if isinstance(node, gast.For | gast.While) else gast.iter_child_nodes(node)
        )
        for node in nodes
    )


def _raise(t: Tracer, exception: Any, cause: Any) -> None:
    def instance(node: Any) -> Operand:
        value = _value(t, node)
        is_class = isinstance(value, Const) and isinstance(value.value, type)
        return operands.operand(t, calls.call(t, value, []) if is_class else value)

    thrown = instance(exception)
    if cause:
        calls.sink(t, setattr, [thrown, Const("__cause__"), instance(cause)], {}, types.NONE)
    t.throw(thrown)


def _fail_assertion(t: Tracer, message: Any) -> None:
    args = [operands.operand(t, _value(t, message))] if message else []
    t.throw(calls.sink(t, AssertionError, args, {}, types.Object(AssertionError)))


def _import(t: Tracer, node: Any) -> None:
    """Import now. It would happen only once in any case."""
    package = t.frame.unit.namespace.get("__package__")
    for alias in node.names:
        try:
            if isinstance(node, gast.Import):
                importlib.import_module(alias.name)
                top = alias.name.partition(".")[0]
                names.store(
                    t, alias.asname or top, libraries.module(t, alias.name if alias.asname else top)
                )
                continue
            path = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            if not hasattr(importlib.import_module(path), alias.name):
                importlib.import_module(f"{path}.{alias.name}")
        except ImportError as error:
            t.refuse(f"This import fails: {error}")
        names.store(
            t,
            alias.asname or alias.name,
            objects.attribute(t, libraries.module(t, path), alias.name),
        )


def _delete(t: Tracer, target: Any) -> None:
    match target:
        case gast.Name(id=name) if owner := t.frame.owner(name):
            names.load(t, name)
            t.write(owner.scope, name, UNBOUND)
        case gast.Subscript():
            base, index = (expressions.evaluate(t, part) for part in (target.value, target.slice))
            subscripts.delete(t, base, index)
        case _:
            t.refuse("The compiler cannot differentiate through this `del` statement.")
