"""Finds a loop that has to run in Python because unknown code has made one of its inputs.

The tape would see what that input is, and could compile the loop for it.
"""

from __future__ import annotations

import operator

from tapec.analysis import operations
from tapec.ir import types
from tapec.ir.nodes import Call, Effect, Loop, Var, results_of, walk
from tapec.ir.program import Program
from tapec_runtime import kernels

_READS = (operator.getitem, kernels.has_item, kernels.plain, getattr)


def first(program: Program) -> Loop | None:
    """Return the first loop that reads, on each pass, an object of unknown class from before it."""
    for loop in walk(program.function.body):
        if isinstance(loop, Loop):
            inside = list(walk(loop.body))
            own = {result for each in inside for result in results_of(each)}
            calls = [each for each in inside if isinstance(each, Call)]
            reads = [each for each in calls if operations.is_one_of(each.function, _READS)]
            has_unknown_code = any(x.effect is Effect.OPAQUE and x not in reads for x in calls)
            sources = (each.args[0] for each in reads if isinstance(each.args[0], Var))
            if not has_unknown_code and any(x.type == types.ANY and x not in own for x in sources):
                return loop
    return None
