"""Shortens the chain of a recurrence that is linear in its state, as a backward sweep is.

Each next value is regrouped as a sum of the present ones times coefficients. The coefficients wait
for nothing, so they can be computed ahead in vectors, and little is left to do in turn. This
regroups arithmetic, so it is only for code that a transform has written.
"""

from __future__ import annotations

import functools
import operator

from tapec.backends.native.loops import costs
from tapec.backends.native.loops import expressions as ex
from tapec.backends.native.loops.expressions import Expr
from tapec.backends.native.passes.recurrences import Carried

#: The coefficient of each state, and under None the part that has no state in it.
Form = dict[Expr | None, Expr]

_MOST_STATES = 4


def regrouped(recurring: list[Carried]) -> list[Carried]:
    """Return the recurrence in its short form, or as it is if that would gain little."""
    states = [each.variable for each in recurring]
    if not 0 < len(states) <= _MOST_STATES or any(state.dtype.kind != "f" for state in states):
        return recurring
    forms: dict[Expr, Form] = {state: {state: ex.constant(1, state.dtype)} for state in states}
    waits = dict.fromkeys(states, 0)
    for expr in ex.walk(each.following for each in recurring):
        if any(arg in forms for arg in expr.args):
            form = _form_of(expr, forms)
            if form is None:
                return recurring
            forms[expr] = form
            waits[expr] = costs.cost_of(expr) + max(waits.get(arg, 0) for arg in expr.args)
    if max(waits.get(each.following, 0) for each in recurring) <= len(states) + 1:
        return recurring

    def total(form: Form) -> Expr:
        terms = [
            form[key] if key is None else form[key] * key for key in (None, *states) if key in form
        ]
        return functools.reduce(operator.add, terms)

    return [
        each._replace(following=total(forms[each.following])) if each.following in forms else each
        for each in recurring
    ]


def _form_of(expr: Expr, forms: dict[Expr, Form]) -> Form | None:
    parts = [forms.get(arg, {None: arg}) for arg in expr.args]
    match expr.op, [arg in forms for arg in expr.args]:
        case "negative", _:
            return {key: -part for key, part in parts[0].items()}
        case "multiply" | "divide", [True, False]:
            return {key: ex.apply(expr.op, part, expr.args[1]) for key, part in parts[0].items()}
        case "multiply", [False, True]:
            return {key: expr.args[0] * part for key, part in parts[1].items()}
        case "add" | "subtract", _:
            form = dict(parts[0])
            for key, part in parts[1].items():
                alone = part if expr.op == "add" else -part
                form[key] = ex.apply(expr.op, form[key], part) if key in form else alone
            return form
        case "select", [False, *_]:
            zero = ex.constant(0, expr.dtype)
            return {
                key: ex.select(expr.args[0], parts[1].get(key, zero), parts[2].get(key, zero))
                for key in parts[1] | parts[2]
            }
    return None
