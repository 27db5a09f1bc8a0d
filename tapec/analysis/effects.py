"""Effect analysis: tells whether running code a second time would show."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tapec.analysis import operations
from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.ir import types
from tapec.ir.nodes import Call, Differentiate, Effect, Statement, Var, Watch
from tapec.ir.program import Program
from tapec_runtime import kernels, validation
from tapec_runtime.kernels import pandas_checks
from tapec_runtime.registry import has_trait
from tapec_runtime.traits import Trait

# These are ordered only because they read an object of unknown class.
_READS = (
    *(operator.getitem, operator.contains, operator.index, getattr, tuple, bool),
    *(kernels.still_like, kernels.unchanged),
)
_ITERATING = (operator.contains, tuple, list, sum, min, max, math.fsum, math.prod, np.fromiter)


def is_check(statement: Statement) -> bool:
    """Tell whether a statement is ordered only because it may raise."""
    return isinstance(statement, Call) and _only_checks(statement.function)


def may_consume(statement: Statement) -> bool:
    """Tell whether a statement reads through an object that may be an iterator."""
    if not isinstance(statement, Call) or not operations.is_one_of(statement.function, _ITERATING):
        return False
    kind = statement.args[0].type if statement.args else None
    return isinstance(kind, types.Object) and (kind.kind is None or hasattr(kind.kind, "__next__"))


def is_outward(statement: Statement) -> bool:
    """Tell whether a statement prints, draws, changes an outside object or runs unknown code."""
    if isinstance(statement, Watch):  # The code of an inner derivative is not known yet.
        return issubclass(statement.end, Differentiate)
    if not isinstance(statement, Call) or statement.effect in (Effect.PURE, Effect.MUTATES):
        return False
    if statement.effect is Effect.OPAQUE or may_consume(statement):
        return True
    only_computes = statement.origin.is_sink and statement.results[0].type != types.NONE
    is_harmless = _only_checks(statement.function) or operations.is_one_of(
        statement.function, _READS
    )
    return not (
        only_computes or is_harmless or statement.span.derived or operations.rule_of(statement)
    )


def can_run_twice(program: Program, but_for_derivatives: bool = False) -> bool:
    return overwritten_inputs(program, but_for_derivatives) == []


def overwritten_inputs(program: Program, but_for_derivatives: bool) -> list[Var] | None:
    """Return the arrays among the inputs that are written, or None if there is any other effect."""
    aliases = Aliases(program, DefUse(program.function))
    written = [x for x in aliases.groups if x.writes and (x.external or x.foreign)]
    inputs = [x for group in written for x in group.members if x in program.inputs]
    if any(group.foreign for group in written) or not all(types.is_array(x.type) for x in inputs):
        return None
    outward = filter(is_outward, aliases.def_use.statements)
    return inputs if all(but_for_derivatives and isinstance(x, Watch) for x in outward) else None


def _only_checks(function: Any) -> bool:
    checks = *pandas_checks.CHECKS, validation.validate
    return has_trait(function, Trait.CHECKS) or operations.is_one_of(function, checks)
