"""Traces what `tapec.checkpoint` marks as loops whose passes are to be computed again.

A marked loop becomes a loop over stretches around a loop over steps, and a marked call a loop
of one pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tapec.frontend import calls, control, loops, numeric, operands
from tapec.frontend.tracer import Tracer
from tapec.frontend.values import Maybe, Value
from tapec.ir.nodes import Const, Operand

_RESULT = "<recomputed>"


def call(t: Tracer, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    if not t.frames:
        return calls.call(t, function, args, kwargs)
    scope = t.frame.scope

    def once(_: Operand) -> None:
        t.write(scope, _RESULT, calls.call(t, function, args, kwargs))

    with t.step(_RESULT):
        loops.rolled(t, (Const(0), Const(1), Const(1)), once, (), recomputed=True)
    record = dict(t.heap[scope])
    result = record.pop(_RESULT, None)
    t.heap[scope] = record
    return operands.bound(t, result.value if isinstance(result, Maybe) else result, NameError, "")


def loop(
    t: Tracer,
    count: Value,
    step: Callable[[Operand], None],
    assigned: Iterable[str],
    orelse: control.Action | None,
) -> None:
    def compute(function: object, *args: Value) -> Operand:
        return operands.operand(t, numeric.apply(t, function, args, {}))

    length = compute(operator.add, compute(int, compute(np.sqrt, count)), Const(1))

    def stretch(start: Operand) -> None:
        end = compute(min, compute(operator.add, start, length), count)
        with t.step("steps"):
            loops.rolled(t, (start, end, Const(1)), step, assigned)
        control.set_flags(t, control.flag(t, control.BROKE), control.STOP)

    loops.rolled(t, (Const(0), operands.operand(t, count), length), stretch, assigned, True)
    control.leave(t, orelse)
