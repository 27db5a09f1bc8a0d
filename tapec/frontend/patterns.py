"""Traces `match` statements whose patterns are values, names, alternatives and fixed sequences."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import gast

from tapec.frontend import containers, control, expressions, names, operands, operators, statements
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import FALSE, TRUE, Value, constant
from tapec.ir.nodes import Operand


def match(t: Tracer, subject: Value, cases: Sequence[Any]) -> None:
    if not cases:
        return
    case, *rest = cases
    tests = [partial(_matches, t, case.pattern, subject)]
    tests += [partial(expressions.condition, t, case.guard)] if case.guard else []
    body = partial(statements.run, t, case.body)
    control.branch(t, _chain(t, tests, stops_at=False), body, partial(match, t, subject, rest))


def _chain(t: Tracer, tests: Sequence[control.Action], stops_at: bool) -> Operand:
    """Trace tests in turn until one has the outcome `stops_at`, as `and` and `or` do."""
    if not tests:
        return FALSE if stops_at else TRUE
    arms: list[control.Action] = [
        lambda: TRUE if stops_at else FALSE,
        partial(_chain, t, tests[1:], stops_at),
    ]
    return operands.operand(t, control.choose(t, tests[0](), *(arms if stops_at else arms[::-1])))


def _matches(t: Tracer, pattern: Any, subject: Value) -> Operand:
    match pattern:
        case gast.MatchValue(value=value):
            equal = operators.compare(t, gast.Eq, subject, expressions.evaluate(t, value))
            return operands.truth(t, equal)
        case gast.MatchSingleton(value=value):
            return operands.truth(t, operators.compare(t, gast.Is, subject, constant(value)))
        case gast.MatchOr(patterns=options):
            return _chain(t, [partial(_matches, t, each, subject) for each in options], True)
        case gast.MatchAs(pattern=None, name=name):
            if name:
                names.store(t, name, subject)
            return TRUE
        case gast.MatchSequence(patterns=parts):
            items = containers.fixed_items(t, subject)
            if items is not None and not any(isinstance(each, gast.MatchStar) for each in parts):
                tests = [partial(_matches, t, *pair) for pair in zip(parts, items, strict=False)]
                return _chain(t, tests, False) if len(items) == len(parts) else FALSE
    t.refuse("The compiler cannot differentiate through this `match` pattern.")
