"""Fast paths of `apply` for the usual call: one or two operands, under a single transform.

They record exactly the step that `apply` would, and leave every other case to it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy import dtype, ndarray

from tapec_runtime.registry import Linear, lookup
from tapec_runtime.tape.access import snapshot
from tapec_runtime.tape.comparisons import compares
from tapec_runtime.tape.decisions import listeners
from tapec_runtime.tape.graph import EVERY_THREAD, Node, is_inexact
from tapec_runtime.tape.memory import memory_of, written
from tapec_runtime.tape.operations import STEPS, apply, recorded
from tapec_runtime.tape.plans import Plan, plan_for
from tapec_runtime.tape.tensor import NUMBERS, Standin

#: The classes of the operands that the shortcuts take. At least one must be a `Standin`.
OPERANDS = NUMBERS | {ndarray, Standin}

_FLOAT64 = dtype(float)
_new = object.__new__


def _plain_plan(function: Any, count: int) -> Plan | None:
    """Return the plan of a call, if each argument is an operand and the result is no view."""
    rule = lookup(function)
    if rule is None or compares(rule):
        return None
    plan = plan_for(rule, count, ())
    if (
        plan.misfit
        or type(plan.rule) not in STEPS
        or (type(plan.rule) is Linear and plan.rule.view)
    ):
        return None
    return plan if all(role.is_operand for role in plan.roles) else None


def unary(function: Any) -> Callable[[Any], Any]:
    """Return a function that records `function(standin)` by the rule that it has now."""
    plan = _plain_plan(function, 1)
    if plan is None:
        return lambda a: apply(function, (a,), {})
    make_step = STEPS[type(plan.rule)]

    def run(a: Any) -> Any:
        x, parent = a._data, a._node
        if parent is None or listeners or (written and type(x) is ndarray and memory_of(x)):
            return apply(function, (a,), {})
        traces = parent.traces
        if len(traces) != 1 or traces[0].owner is not EVERY_THREAD:
            return apply(function, (a,), {})
        ans = function(x)
        if getattr(ans, "dtype", None) is not _FLOAT64 and not is_inexact(ans):
            return recorded(function, plan, [x], [parent], ans, Standin)
        result = _new(Standin)
        result._data = ans
        result._node = node = Node(traces)
        traces[0].steps.append(make_step(node, [parent], plan, [x], ans))
        return result

    return run


def binary(function: Any) -> Callable[[Any, Any], Any]:
    """Return a function that records `function(a, b)` by the rule that it has now."""
    plan = _plain_plan(function, 2)
    if plan is None:
        return lambda a, b: apply(function, (a, b), {})
    make_step, reads_values = STEPS[type(plan.rule)], plan.reads_values

    def run(a: Any, b: Any) -> Any:
        x, left = (a._data, a._node) if type(a) is Standin else (a, None)
        y, right = (b._data, b._node) if type(b) is Standin else (b, None)
        traces = left.traces if left is not None else right.traces if right is not None else ()
        if (
            len(traces) != 1
            or traces[0].owner is not EVERY_THREAD
            or listeners
            or (right is not None and right.traces != traces)
            or type(x) is range
            or type(y) is range
            or (type(x) is ndarray and (x.dtype.hasobject or (written and memory_of(x))))
            or (type(y) is ndarray and (y.dtype.hasobject or (written and memory_of(y))))
        ):
            return apply(function, (a, b), {})
        ans = function(x, y)
        if getattr(ans, "dtype", None) is not _FLOAT64 and not is_inexact(ans):
            return recorded(function, plan, [x, y], [left, right], ans, Standin)
        if reads_values:
            if left is None and type(x) is ndarray:
                x = snapshot(x, traces[0])
            elif right is None and type(y) is ndarray:
                y = snapshot(y, traces[0])
        result = _new(Standin)
        result._data = ans
        result._node = node = Node(traces)
        traces[0].steps.append(make_step(node, [left, right], plan, [x, y], ans))
        return result

    return run
