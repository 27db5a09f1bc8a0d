"""`debug_nans` in a sweep: traces a gradient's NaN or inf back to the step that made it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.nans import flaw_in, reports
from tapec_runtime.nans.culprits import Culprit, PlacedSteps, Role
from tapec_runtime.tape.graph import Node, Trace, plain
from tapec_runtime.tape.steps import Picked, RuleStep, Step

#: The step that is to blame, and how.
Blame = tuple[Step, Culprit]


class Inquiry:
    """Follows one sweep, and remembers who is to blame for each cotangent that is not finite."""

    def __init__(self, trace: Trace, steps: Iterable[Step]) -> None:
        self._record = trace.steps if isinstance(trace.steps, PlacedSteps) else PlacedSteps()
        self._values: dict[Node | None, Blame] = {}
        self._cotangents: dict[Node | None, Blame] = {}
        #: The steps at which a value went wrong, and the cotangents of those that were not dropped.
        self._origins: dict[Step, Culprit] = {}
        self._reached: dict[Step, Any] = {}
        for step in steps:
            if blame := self._of_value(step):
                self._values.setdefault(step.node, blame)
                self._origins.setdefault(*blame)

    def pulled(self, step: Step, g: Any, cotangents: Sequence[Any]) -> None:
        g = _bare(g)
        inherited = self._cotangents.get(step.node) if flaw_in(g) else None
        if step in self._origins and _is_used(step.ans, g):  # type: ignore[attr-defined]
            self._reached[step] = g
        for position, cotangent in enumerate(map(_bare, cotangents)):
            if flaw_in(cotangent):
                own = self._culprit(step, Role.DERIVATIVE, cotangent)
                # The sweep goes backwards, so what remains is the first in the function's order.
                self._cotangents[step.parents[position]] = (
                    inherited
                    or self._of_operands(step)
                    or (self._values.get(step.node) if isinstance(step, RuleStep) else None)
                    or (step, own._replace(cotangent=g, position=position))
                )

    def check(self, gradients: dict[Node, Any]) -> None:
        for node, g in gradients.items():
            if not (flaw := flaw_in(_bare(g))):
                continue
            if node not in self._cotangents:
                raise reports.error_for(flaw, None)
            step, culprit = self._cotangents[node]
            if culprit.role is not Role.DERIVATIVE and self._reached:
                # An array keeps the blame of its first flaw, which may have been a harmless one.
                if step in self._origins and step not in self._reached:
                    step = next(reversed(self._reached))
                    culprit = self._origins[step]
                culprit = culprit._replace(cotangent=self._reached.get(step))
            raise reports.error_for(flaw, culprit, self._repeats(step, culprit))

    def _repeats(self, step: Step, culprit: Culprit) -> int:
        """Count the earlier steps of the same operation, at the same place."""
        places, plan = self._record.places, getattr(step, "plan", None)
        alike = [x for x in places if places[x] == culprit.place and getattr(x, "plan", 0) is plan]
        return alike.index(step) if step in alike else 0

    def _of_value(self, step: Step) -> Blame | None:
        if not isinstance(step, RuleStep):  # It only moves values about, or keeps none.
            return next(filter(None, map(self._values.get, step.parents)), None)
        if flaw_in(step.ans):
            return self._of_operands(step) or (step, self._culprit(step, Role.VALUE, step.ans))
        return None

    def _of_operands(self, step: Step) -> Blame | None:
        for position, value in enumerate(step.values if isinstance(step, RuleStep) else []):
            if flaw_in(value):
                reader = self._culprit(step, Role.OPERAND, value)
                known = self._values.get(step.parents[position])
                return known or (step, self._record.source_of(reader, position))
        return None

    def _culprit(self, step: Step, role: Role, value: Any) -> Culprit:
        place, plan = self._record.places.get(step, ()), getattr(step, "plan", None)
        operands, result = getattr(step, "values", ()), getattr(step, "ans", None)
        return Culprit(role, plan and plan.rule.function, operands, value, place, result)


def _is_used(result: Any, g: Any) -> bool:
    """Tell whether an element that is not finite has a cotangent."""
    if isinstance(result, tuple) or np.shape(g) != np.shape(result):
        return True
    return bool(np.any(~np.isfinite(result) & (g != 0)))


def _bare(g: Any) -> Any:
    if isinstance(g, dict):
        return tuple(map(_bare, g.values()))
    g = g.g if isinstance(g, Picked) else g
    return plain(getattr(g, "rows", g))
