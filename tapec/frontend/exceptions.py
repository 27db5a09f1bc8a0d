"""Traces `try` blocks. The IR has no handlers, so an exception is either a jump or a restart.

A `raise` that the trace can see becomes a jump, by the flags that `return` uses. Any other
exception leaves the compiled code, and the call is undone and made again: see `restarts`. The first
program assumes that none will, and costs what it would without the `try`. The second tests ahead
for the usual ones, such as a division by zero.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gast

from tapec.analysis import operations
from tapec.frontend import calls, control, expressions, names, operands, prelude, statements
from tapec.frontend.control import FLAGS, Action
from tapec.frontend.heap_joins import RESULT
from tapec.frontend.tracer import Tracer, Unreachable
from tapec.frontend.values import DYNAMIC, FALSE, TRUE, UNBOUND, Heap, Value
from tapec.ir import types
from tapec.ir.copying import copy_block
from tapec.ir.nodes import (
    NONE,
    UNDEFINED,
    Block,
    Call,
    Const,
    Effect,
    If,
    Invoke,
    Operand,
    Raise,
    Statement,
    Store,
    Var,
    operands_of,
    walk,
)
from tapec.ir.types import Form
from tapec_runtime.errors import Unforeseen

#: The exception that the innermost handler has caught.
_HANDLED = "<handled>"
_OF_ARITHMETIC = (ArithmeticError, ValueError, IndexError, TypeError, MemoryError, Warning)
_NEVER_FAILING = frozenset({"add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne", "not_"})


class Handler(NamedTuple):
    classes: Any
    run: Callable[[Value], object]
    #: It looks at the exception, if only to raise it again.
    reads_error: bool = True
    #: The function may go on after it.
    may_recover: bool = True


class _Catcher(NamedTuple):
    handlers: Sequence[Handler]
    #: The variables that say which handler is due, counting from one, and what was raised.
    due: str
    error: str


def statement(t: Tracer, node: Any) -> None:
    """Trace a `try` statement."""

    def run(body: Sequence[Any]) -> Action:
        return partial(statements.run, t, body)

    def excepting() -> None:
        protected(
            t, run(node.body), [_handler(t, each) for each in node.handlers], run(node.orelse)
        )

    if node.finalbody:
        with_cleanup(
            t, excepting if node.handlers else run(node.body), lambda _: run(node.finalbody)()
        )
    else:
        excepting()


def _handler(t: Tracer, clause: Any) -> Handler:
    try:
        named = expressions.evaluate(t, clause.type) if clause.type else Const(BaseException)
    except Unreachable:
        named = NONE
    classes = operands.literal(t, named)
    flat = classes if isinstance(classes, tuple) else (classes,)
    if classes is DYNAMIC or not all(isinstance(each, type) for each in flat):
        t.refuse("The compiler cannot tell which exceptions this `try` statement catches.")
    name = clause.name and clause.name.id
    parts = [part for each in clause.body for part in gast.walk(each)]
    raises_again = any(isinstance(part, gast.Raise) and not part.exc for part in parts)
    is_named = any(isinstance(part, gast.Name) and part.id == name for part in parts)

    def run(error: Value) -> None:
        outer = t.heap[t.frame.scope].get(_HANDLED, UNBOUND)
        t.write(t.frame.scope, _HANDLED, error if raises_again else UNBOUND)
        if name:
            names.store(t, name, error if is_named else NONE)
        statements.run(t, clause.body)
        if name:
            names.store(t, name, UNBOUND)
        t.write(t.frame.scope, _HANDLED, outer)

    return Handler(flat, run, raises_again or is_named)


def raise_again(t: Tracer) -> None:
    """Trace a bare `raise`."""
    error = t.heap[t.frame.scope].get(_HANDLED, UNBOUND)
    if not isinstance(error, Var):
        t.refuse("The compiler cannot tell which exception this raises again.")
    t.throw(error)


def with_cleanup(
    t: Tracer, body: Action, cleanup: Callable[[Value | None], Any], may_recover: bool = False
) -> None:
    """Trace `body`, and then `cleanup(error)` however that ends. A true result drops the error."""

    def after_error(error: Value) -> None:
        assert isinstance(error, Var)
        is_dropped = _without_jumps(t, partial(cleanup, error))
        control.branch(t, is_dropped or FALSE, None, lambda: t.throw(error))

    handler = Handler((BaseException,), after_error, may_recover=may_recover)
    protected(t, body, [handler], lambda: _without_jumps(t, partial(cleanup, None)))


def _without_jumps(t: Tracer, action: Action) -> Any:
    """Trace `action` even if the function is on its way out, and then let it go on its way."""
    flags = {name: control.flag(t, name) for name in FLAGS}
    control.set_flags(t, FALSE, *FLAGS)
    found = action()
    if any(control.flag(t, name) is not FALSE for name in FLAGS):
        t.refuse("The compiler cannot follow a jump out of a `finally` block.")
    t.heap[t.frame.scope] = t.heap[t.frame.scope] | flags
    return found


def protected(t: Tracer, body: Action, handlers: Sequence[Handler], otherwise: Action) -> None:
    """Trace `body`, and then the handler of what it raised, or else `otherwise`."""
    frame, outer, start = t.frame, t.frame.catchers, len(t.block.statements)
    catcher = _Catcher(handlers, f"<due {len(outer)}>", f"<error {len(outer)}>")
    t.heap[frame.scope] = t.heap[frame.scope] | {catcher.due: Const(0), catcher.error: UNDEFINED}
    frame.catchers = (*outer, catcher)
    try:
        guarded(t, body)
    except Unreachable:
        _leave_to_a_restart(t, t.block.statements[start:], handlers)
        raise
    finally:
        frame.catchers = outer
    _leave_to_a_restart(t, t.block.statements[start:], handlers)
    record = dict(t.heap[frame.scope])
    due, error = record.pop(catcher.due), record.pop(catcher.error)
    t.heap[frame.scope] = record

    def dispatch(position: int) -> None:
        def handle() -> None:
            control.set_flags(t, FALSE, *FLAGS)
            handlers[position].run(error)

        if position == len(handlers):
            otherwise()
        else:
            is_due = operands.truth(
                t, calls.call(t, Const(operator.eq), [due, Const(position + 1)])
            )
            control.branch(t, is_due, handle, partial(dispatch, position + 1))

    dispatch(0)


def _leave_to_a_restart(t: Tracer, body: list[Statement], handlers: Sequence[Handler]) -> None:
    """Note that a block may still raise what its handlers are for."""
    inside = [each for each in walk(Block(body)) if each not in t.tested]
    for handler in handlers:
        if not any(_may_raise(each, handler.classes) for each in inside):
            continue
        if not t.may_restart:
            t.refuse(
                "The compiler can follow this block only in a function that can be run again: one "
                "that does not print, and calls no unknown code."
            )
        t.rely_on("may_restart")
        if handler.may_recover:
            t.caught.update(handler.classes)
            if t.facts.assumptions.no_errors:
                t.rely_on("no_errors")


def _class_of(exception: Operand) -> type | None:
    kind = getattr(exception.type, "kind", None)
    return kind if kind and issubclass(kind, BaseException) else None


def _may_raise(statement: Statement, classes: tuple[type, ...]) -> bool:
    if isinstance(statement, Raise):
        kind = _class_of(statement.exception)
        return kind is not Unforeseen and (kind is None or issubclass(kind, classes))
    if not isinstance(statement, Call | Store):
        return isinstance(statement, Invoke)
    kinds = [each.type for each in operands_of(statement) if isinstance(each, Var)]
    if isinstance(statement, Call):
        if operations.makes_exception(statement):
            return False
        if statement.effect is Effect.OPAQUE or not operations.rule_of(statement):
            return True
        is_float = all(types.is_scalar(x) and types.has_dtype(x, "fb") for x in kinds)
        if is_float and getattr(statement.function, "__name__", "") in _NEVER_FAILING:
            return False
    overlaps = any(issubclass(a, b) or issubclass(b, a) for a in classes for b in _OF_ARITHMETIC)
    return overlaps or not all(isinstance(kind, types.Num | types.Tuple) for kind in kinds)


def _catcher_for(catchers: Sequence[Any], kind: type | None) -> tuple[_Catcher, int] | None:
    """Return the innermost block that catches a class of exception, and which handler does."""
    for catcher in reversed(catchers) if kind and kind is not Unforeseen else ():
        if catcher is None:  # A generator's own handlers come next.
            break
        for position, handler in enumerate(catcher.handlers):
            if issubclass(kind, handler.classes):  # type: ignore[arg-type]
                return catcher, position
    return None


def guarded(t: Tracer, action: Callable[[], Any], is_simple: bool = False) -> Any:
    """Trace a statement inside a `try` block, with a jump for each `raise` that it catches."""
    catchers, found = t.frame.catchers, t.block.statements
    before, outcomes, start = dict(t.heap), t.outcomes, len(found)
    try:
        result = action()
    except Unreachable:
        last = found[-1]
        target = isinstance(last, Raise) and _catcher_for(catchers, _class_of(last.exception))
        if not target:
            raise
        _jump(t, *target, found.pop().exception)  # type: ignore[union-attr]
        return True
    if is_simple and not t.facts.assumptions.no_errors:
        _test_ahead(t, start, before, outcomes)
    return result


def _jump(t: Tracer, catcher: _Catcher, position: int, error: Operand) -> None:
    record = {RESULT: UNDEFINED} | t.heap[t.frame.scope] | {catcher.due: Const(position + 1)}
    if catcher.handlers[position].reads_error:
        record[catcher.error] = error
    t.heap[t.frame.scope] = record
    control.set_flags(t, TRUE, *FLAGS)


def _test_ahead(t: Tracer, start: int, before: Heap, outcomes: Any) -> None:
    """Turn a statement that may raise into a test of that, and a jump or the statement itself."""
    made, catchers = t.block.statements[start:], t.frame.catchers

    def target_of(each: Statement) -> Any:
        return isinstance(each, Raise) and _catcher_for(catchers, _class_of(each.exception))

    inside = list(walk(Block(made)))
    raises: list[Any] = list(filter(target_of, inside))
    if not raises or any(map(_has_effect, inside)):
        return
    catcher, position = target = target_of(raises[0])
    is_as_before = all(t.thrown[x].get(ref) is before[ref] for x in raises for ref in before)
    if not is_as_before or any(target_of(each) != target for each in raises):
        return
    del t.block.statements[start:]
    test = _tested(copy_block(Block(made), {}).statements, [], target_of)
    t.block.statements += test.statements
    t.tested.update(each for each in _outside_loops(made) if each in raises)
    after, t.heap, t.outcomes = t.heap, before, outcomes

    def as_traced() -> None:
        t.block.statements += made
        t.heap = after

    control.branch(
        t, test.yields[0], partial(_jump, t, catcher, position, test.yields[1]), as_traced
    )


def _has_effect(statement: Statement) -> bool:
    if not isinstance(statement, Call):
        return isinstance(statement, Store | Invoke)
    only_computes = statement.origin.is_sink and statement.results[0].type != types.NONE
    return statement.effect is not Effect.PURE and not only_computes


def _outside_loops(found: Sequence[Statement]) -> list[Statement]:
    arms = (arm for each in found if isinstance(each, If) for arm in (each.then, each.orelse))
    return [*found, *(inner for arm in arms for inner in _outside_loops(arm.statements))]


def _tested(found: list[Statement], yields: list[Operand], is_caught: Any) -> Block:
    """Return code that stops at a `raise`. It yields whether it did, the exception and `yields`."""
    unread = [UNDEFINED] * len(yields)
    for position, each in enumerate(found):
        if isinstance(each, Raise) and is_caught(each):
            return Block(found[:position], [TRUE, each.exception, *unread])
        if isinstance(each, If) and any(map(is_caught, _outside_loops([each]))):
            arms = [_tested(x.statements, x.yields, is_caught) for x in (each.then, each.orelse)]
            first = _branch(each.condition, arms, each, each.results)
            arms = [
                Block([], [TRUE, first.results[1], *unread]),
                _tested(found[position + 1 :], yields, is_caught),
            ]
            second = _branch(first.results[0], arms, each, [Var(x.type) for x in yields])
            return Block([*found[:position], first, second], [*second.results])
    return Block(found if yields else [], [FALSE, UNDEFINED, *yields])


def _branch(condition: Operand, arms: list[Block], place: If, results: list[Var]) -> If:
    error = Var(types.join_all(arm.yields[1].type for arm in arms), "error")
    return If([Var(types.BOOL, "raised"), error, *results], condition, arms[0], arms[1], place.span)


#: For each function of Python's numbers, its exception and the test for that.
_FAILURES: dict[Any, tuple[type[Exception], Any]] = {
    **dict.fromkeys(
        (operator.truediv, operator.floordiv, operator.mod),
        (ZeroDivisionError, prelude.divides_by_zero),
    ),
    **dict.fromkeys((math.log, math.log2, math.log10), (ValueError, prelude.is_not_positive)),
    **dict.fromkeys((math.acos, math.asin), (ValueError, prelude.is_past_one)),
    math.sqrt: (ValueError, prelude.is_negative),
    math.exp: (OverflowError, prelude.overflows_exp),
}


def spell_out(t: Tracer, function: Any, args: Sequence[Operand]) -> bool:
    """Spell out when a call raises, if a `try` block is waiting for that. Tells whether it did."""
    if t.facts.assumptions.no_errors or t.span.derived or not any(x.catchers for x in t.frames):
        return False
    kind: type[Exception]
    if function is operator.getitem:
        is_dict = operations.is_dict(args[0].type)
        is_sized = types.is_array(args[0].type) or isinstance(args[0].type, types.Container)
        if not (is_dict or (is_sized and args[0].type.ndim != 0 and args[1].type == types.INT)):
            return False
        kind, test = (KeyError, prelude.lacks) if is_dict else (IndexError, prelude.is_outside)
    elif operations.is_one_of(function, tuple(_FAILURES)):
        kind, test = _FAILURES[function]
        # NumPy's own scalars divide by zero without raising.
        is_pythons = kind is not ZeroDivisionError or all(x.type.form is Form.PYTHON for x in args)
        are_reals = all(types.is_scalar(x.type) and types.is_real(x.type) for x in args)
        if not (is_pythons and are_reals and len(args) == test.__code__.co_argcount):
            return False
    else:
        return False
    target = _catcher_for([each for frame in t.frames for each in frame.catchers], kind)
    if not target or target[0].handlers[target[1]].reads_error:  # Its message would not be exact.
        return False
    with t.step("tested"):
        fails = operands.truth(t, calls.inline(t, Const(test), args, {}))
    control.branch(t, fails, partial(t.fail, kind, ""))
    return True
