"""Fast paths for the usual operations under a single transform: on one or two operands or elements.

They record what `apply`, `pick` and `store` would, and leave every other case to those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy import dtype, float64, intp, ndarray

from tapec_runtime.registry import Linear, lookup, revision
from tapec_runtime.tape.access import snapshot
from tapec_runtime.tape.comparisons import compares
from tapec_runtime.tape.decisions import listeners
from tapec_runtime.tape.graph import EVERY_THREAD, Node, context, is_inexact
from tapec_runtime.tape.memory import CONSTANT, UNWRITTEN, StoreStep, memory_of, new_cells, written
from tapec_runtime.tape.operations import STEPS, recorded
from tapec_runtime.tape.plans import Plan, plan_for
from tapec_runtime.tape.scalars import FLOATS, REALS, ElementStep, ScalarStep
from tapec_runtime.tape.tensor import NUMBERS, Standin

#: The classes of the operands that need no conversion.
OPERANDS = NUMBERS | {ndarray, Standin}

_FLOAT64 = dtype(float)
_INTEGERS = frozenset({int, intp})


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


def unary(function: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that records `function(a)`, and is `otherwise(a)` in unusual cases."""
    plan, seen = None, -1

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal plan, seen
        if kwargs or len(args) != 1:
            return otherwise(*args, **kwargs)
        a = args[0]
        if type(a) is not Standin:
            return function(a) if type(a) in REALS else otherwise(a)
        if seen != revision[0]:
            plan, seen = _plain_plan(function, 1), revision[0]
        x, parent = a._primal, a._node
        if parent is None or plan is None or listeners:
            return otherwise(a)
        traces = parent.traces
        if len(traces) != 1 or (trace := traces[0]).owner is not EVERY_THREAD:
            return otherwise(a)
        if written and type(x) is ndarray and memory_of(x):
            return otherwise(a)
        ans = function(x)
        if type(ans) not in FLOATS or type(x) not in FLOATS or not plan.for_scalars:
            return _recorded(function, plan, [x], [parent], ans, traces)
        step = ScalarStep()
        step.traces, step.plan, step.ans = traces, plan, ans
        step.x, step.y = x, None
        step.left, step.right = parent, None
        trace.steps.append(step)
        result = Standin()
        result._primal, result._node = ans, step
        return result

    return run


def binary(
    function: Any, otherwise: Callable[[Any, Any], Any], takes_arrays: bool = True
) -> Callable[[Any, Any], Any]:
    """Like `unary`, for `function(a, b)`."""
    plan, seen = None, -1

    def run(a: Any, b: Any) -> Any:
        nonlocal plan, seen
        if type(a) is Standin:
            x, left = a._primal, a._node
            if left is None:
                return otherwise(a, b)
            traces = left.traces
            if type(b) is Standin:
                y, right = b._primal, b._node
                if right is None or (right.traces is not traces and right.traces != traces):
                    return otherwise(a, b)
            else:
                y, right = b, None
        elif type(b) is Standin and (right := b._node) is not None:
            x, y, left = a, b._primal, None
            traces = right.traces
        else:
            return function(a, b) if type(a) in NUMBERS and type(b) in NUMBERS else otherwise(a, b)
        if seen != revision[0]:
            plan, seen = _plain_plan(function, 2), revision[0]
        if plan is None or listeners or len(traces) != 1:
            return otherwise(a, b)
        if (trace := traces[0]).owner is not EVERY_THREAD:
            return otherwise(a, b)
        if type(x) not in REALS or type(y) not in REALS or not plan.for_scalars:
            if not (takes_arrays and _is_plain(x) and _is_plain(y)):
                return otherwise(a, b)
            return _recorded(function, plan, [x, y], [left, right], function(x, y), traces)
        if type(ans := function(x, y)) not in FLOATS:
            return _recorded(function, plan, [x, y], [left, right], ans, traces)
        step = ScalarStep()
        step.traces, step.plan, step.ans = traces, plan, ans
        step.x, step.y = x, y
        step.left, step.right = left, right
        trace.steps.append(step)
        result = Standin()
        result._primal, result._node = ans, step
        return result

    return run


def _is_plain(data: Any) -> bool:
    if type(data) is ndarray:
        return not (data.dtype.hasobject or (written and memory_of(data)))
    return type(data) in NUMBERS and type(data) is not range


def _recorded(
    function: Any, plan: Plan, values: list[Any], nodes: list[Any], ans: Any, traces: Any
) -> Any:
    if getattr(ans, "dtype", None) is not _FLOAT64 and not is_inexact(ans):
        return recorded(function, plan, values, nodes, ans, Standin)
    if plan.reads_values and None in nodes:
        at = nodes.index(None)
        values[at] = snapshot(values[at], traces[0])
    result = Standin()
    result._primal, result._node = ans, Node(traces)
    traces[0].steps.append(STEPS[type(plan.rule)](result._node, nodes, plan, values, ans))
    return result


def element(array: Any, index: Any) -> Any:
    """Return `array[index]` for a stand-in or a plain array, or None if that is no usual float."""
    data, whole = (array._primal, array._node) if type(array) is Standin else (array, None)
    if type(data) is not ndarray or (type(index) is not int and not _is_position(index)):
        return None
    if type(ans := data[index]) is not float64:
        return None
    node = None
    if written and (memory := memory_of(data)):
        if len(memory.layers) != 1:
            return None
        (trace,) = memory.layers
        cell = memory.cells(trace, data)[0].item(index)
        if trace.owner is not EVERY_THREAD or (whole is not None and whole.traces != (trace,)):
            return None
        if cell == CONSTANT or (cell == UNWRITTEN and whole is None):
            return ans
        if cell != UNWRITTEN and (node := trace.scalar_cells.get(cell)) is None:
            return None
    elif whole is None:
        return ans
    if node is None:
        assert whole is not None
        traces = whole.traces
        if len(traces) != 1 or traces[0].owner is not EVERY_THREAD:
            return None
        node = ElementStep()
        node.traces, node.whole = traces, whole
        node.array, node.index = data, index
        traces[0].steps.append(node)
    result = Standin()
    result._primal, result._node = ans, node
    return result


def _is_position(index: Any) -> bool:
    return (type(index) is tuple and _INTEGERS.issuperset(map(type, index))) or type(index) is intp


def stored_element(array: Any, index: Any, value: Any) -> bool:
    """Carry out `array[index] = value` for one float in written memory, or tell that it is not."""
    data, own = (array._primal, array._node) if type(array) is Standin else (array, None)
    number, node = (value._primal, value._node) if type(value) is Standin else (value, None)
    if type(data) is not ndarray or data.dtype is not _FLOAT64 or type(number) not in FLOATS:
        return False
    if not (
        data.ndim == 1 if type(index) is int else _is_position(index) and data[index].ndim == 0
    ):
        return False
    memory = memory_of(data)
    if memory is None or len(memory.layers) != 1 or len(context.traces) != 1:
        return False
    traces = tuple(memory.layers)
    if (node is not None and node.traces != traces) or (own is not None and own.traces != traces):
        return False
    if (trace := traces[0]) is not context.traces[0] or trace.owner is not EVERY_THREAD:
        return False
    data[index], memory.latest = number, None
    cell = CONSTANT
    if node is not None:
        cell = new_cells(trace, 1)
        trace.scalar_cells[cell] = node
        trace.steps.append(StoreStep(trace, node, cell, number, False))
    memory.cells(trace, data)[0][index] = cell
    return True
