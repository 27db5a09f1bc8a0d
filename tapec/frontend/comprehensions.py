"""Comprehensions and generator expressions, as the loops that they mean."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from typing import Any

import gast
import numpy as np

from tapec.frontend import calls, control, expressions, iteration, iterators, operands, subscripts
from tapec.frontend.frames import Frame
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Closure, Fixed, Partial, Value, type_of
from tapec.ir import types
from tapec.ir.nodes import Block, Call, Const, Effect, Invoke, Method, Statement, Store, Var, walk

# Each kind: the statement ahead of the loops, the one inside them, and the one after.
_TEMPLATES = {
    list: ("result = []", "result.append(ITEM)", "return result"),
    dict: ("result = {}", "result[KEY] = ITEM", "return result"),
    sum: ("result = 0", "result = result + ITEM", "return result"),
    any: ("pass", "if ITEM: return True", "return False"),
    next: ("pass", "return ITEM", "pass"),
    all: ("pass", "if not ITEM: return False", "return True"),
    iter: ("pass", "yield ITEM", "pass"),
}
_EXHAUSTING = (set, frozenset, math.fsum, np.fromiter)


def collected(t: Tracer, node: Any) -> Value:
    """Evaluate a comprehension, or a generator expression as a list."""
    return _run(t, node, dict if isinstance(node, gast.DictComp) else list)


def for_unpacking(t: Tracer, node: Any, count: int) -> Value:
    """Evaluate a comprehension that must have `count` items. Over an array it needs no list."""
    first = _first_iterable(t, node)
    if skips_or_nests(node) or not (isinstance(first, Var) and types.is_array(first.type)):
        return run(t, node, list, t.frame, first)

    def misfit() -> None:
        iteration.unpack(t, run(t, node, list, t.frame, first), count, None)
        t.fail(ValueError, f"expected {count} values to unpack")

    differs = iterators.integer(t, operator.ne, iteration.length(t, first), count)
    control.branch(t, operands.operand(t, differs), misfit)
    items = []
    for position in range(count):
        with t.step(position):
            items.append(element(t, node, t.frame, subscripts.load(t, first, Const(position))))
    return Fixed(tuple(items))


def reduced(t: Tracer, callee: Value, call: Any) -> Value | None:
    """Evaluate `sum`, `any` or `all` of a generator expression. Returns None for any other call."""
    function = callee.value if isinstance(callee, Const) else None
    if (
        not any(function is each for each in (sum, any, all))
        or call.keywords
        or len(call.args) != 1
    ):
        return None
    iterable = call.args[0]
    if isinstance(iterable, gast.GeneratorExp):
        return _run(t, iterable, function)
    if function is sum and isinstance(iterable, gast.ListComp):
        return t.either(lambda: _summed_as_made(t, iterable), lambda reason: None)
    return None


def _summed_as_made(t: Tracer, node: Any) -> Value:
    """Add up a list's items without the list, unless a later pass might change an earlier one."""
    first, start = _first_iterable(t, node), len(t.block.statements)
    total = run(t, node, sum, t.frame, first)
    kind = type_of(total)
    if not isinstance(kind, types.Num) or (
        not kind.is_scalar
        and not isinstance(node.elt, gast.BinOp)
        and any(map(_writes, walk(Block(t.block.statements[start:]))))
    ):
        t.refuse("The items of this list may change before they are added up.")
    return total


def _writes(statement: Statement) -> bool:
    effect = statement.effect if isinstance(statement, Call) else Effect.PURE
    return isinstance(statement, Store | Invoke) or effect >= Effect.MUTATES


def exhausts(callee: Value) -> bool:
    """Tell whether a function that takes no `Lazy` reads an iterator to its end at once."""
    match callee:
        case Partial(Const(Method("join")), (Const(str()) | Var(types.Object(builtins.str)),)):
            return True
    return isinstance(callee, Const) and any(callee.value is each for each in _EXHAUSTING)


def _run(t: Tracer, node: Any, kind: Any) -> Value:
    return run(t, node, kind, t.frame, _first_iterable(t, node))


def _first_iterable(t: Tracer, node: Any) -> Value:
    if any(each.is_async for each in node.generators):
        t.refuse("The compiler cannot differentiate through an asynchronous comprehension.")
    return expressions.evaluate(t, node.generators[0].iter)


def run(t: Tracer, node: Any, kind: Any, frame: Frame, first: Value) -> Value:
    """Trace the loops of a comprehension that was written in `frame`."""
    return calls.inline(t, Closure(_function(node, kind), frame), [first], {})


def generator(t: Tracer, node: Any) -> Value:
    """Evaluate a generator expression that is read later, if at all."""
    t.frame.capture()
    made = iterators.lazy(
        t, node, [Closure(node, t.frame), iterators.started(t, _first_iterable(t, node))]
    )
    return made or t.refuse(
        "The compiler cannot follow this generator expression to where it is read."
    )


def skips_or_nests(node: Any) -> bool:
    """Tell whether a generator expression is more than an element for each item of an iterable."""
    clause, *more = node.generators
    # A closure in the element shares the one variable with those of the other items.
    shares = any(isinstance(part, gast.Lambda | gast.GeneratorExp) for part in gast.walk(node.elt))
    return bool(more or clause.ifs or shares)


def as_function(node: Any, frame: Frame) -> Closure:
    """Return a generator expression as a generator function of its first iterable."""
    return Closure(_function(node, iter), frame)


def element(t: Tracer, node: Any, frame: Frame, item: Value) -> Value:
    """Evaluate a generator expression's element for one item."""
    return run(t, node, next, frame, Fixed((item,)))


@functools.lru_cache(maxsize=4096)
def _function(node: Any, kind: Any) -> Any:
    """Return a function of the first iterable that runs the loops. It has no name."""
    is_dict = isinstance(node, gast.DictComp)
    holes = {"ITEM": node.value, "KEY": node.key} if is_dict else {"ITEM": node.elt}
    # The trailing underscores keep these two names from hiding any of the user's.
    texts = (text.replace("result", "_result_") for text in _TEMPLATES[kind])
    before, inner, after = (_filled(text, node, holes) for text in texts)
    function = _filled("def comprehension(_items_): pass", node, {})
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = gast.copy_location(gast.If(test, [inner], []), node)
        is_first = clause is node.generators[0]
        iterable = _filled("_items_", node, {}).value if is_first else clause.iter
        inner = gast.copy_location(gast.For(clause.target, iterable, [inner], [], None), node)
    function.name, function.body = "", [before, inner, after]
    # An assignment expression binds in the enclosing function.
    if walruses := [part.target.id for part in gast.walk(node) if isinstance(part, gast.NamedExpr)]:
        function.body.insert(0, gast.copy_location(gast.Nonlocal(walruses), node))
    return function


def _filled(text: str, place: Any, holes: dict[str, Any]) -> Any:
    """Parse a statement of a template, and put the user's expressions in its holes."""

    class Fill(gast.NodeTransformer):
        def visit_Name(self, name: Any) -> Any:
            return holes.get(name.id, name)

    statement = gast.parse(text).body[0]
    for part in gast.walk(statement):
        gast.copy_location(part, place)
    return Fill().visit(statement)
