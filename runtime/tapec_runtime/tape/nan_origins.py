"""`debug_nans` on the tape: traces a gradient's NaN or inf back to the step that made it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tapec_runtime import nans
from tapec_runtime.errors import Location, caller_location
from tapec_runtime.nans import Culprit
from tapec_runtime.tape.graph import Node, Trace, plain
from tapec_runtime.tape.steps import Picked, RuleStep, Step


class Inquiry:
    """Follows one sweep, and remembers who is to blame for each cotangent that is not finite."""

    def __init__(self, trace: Trace, steps: Iterable[Step]) -> None:
        self._locations: dict[Step, Location | None] = getattr(trace.steps, "locations", {})
        self._values: dict[Node | None, Culprit] = {}
        self._cotangents: dict[Node | None, Culprit] = {}
        for step in steps:
            if culprit := self._of_value(step):
                self._values.setdefault(step.node, culprit)

    def pulled(self, step: Step, g: Any, cotangents: Sequence[Any]) -> None:
        for parent, cotangent in zip(step.parents, cotangents, strict=True):
            if flaw := _flaw_in(cotangent):
                inherited = self._cotangents.get(step.node) if _flaw_in(g) else None
                own = self._blame(step, flaw, f"made by the derivative of {_name(step)}")
                culprit = inherited or self._of_operands(step) or self._of_result(step) or own
                self._cotangents.setdefault(parent, culprit)

    def check(self, gradients: dict[Node, Any]) -> None:
        for node, g in gradients.items():
            if flaw := _flaw_in(g):
                raise nans.error_for(flaw, self._cotangents.get(node))

    def _of_value(self, step: Step) -> Culprit | None:
        if not isinstance(step, RuleStep):  # It only moves values about, or keeps none.
            return next(filter(None, map(self._values.get, step.parents)), None)
        if flaw := nans.flaw_in(step.ans):
            return self._of_operands(step) or self._blame(step, flaw, f"made by {_name(step)}")
        return None

    def _of_result(self, step: Step) -> Culprit | None:
        return self._values.get(step.node) if isinstance(step, RuleStep) else None

    def _of_operands(self, step: Step) -> Culprit | None:
        values = step.values if isinstance(step, RuleStep) else []
        for parent, value in zip(step.parents, values, strict=False):
            if flaw := nans.flaw_in(value):
                given = self._blame(
                    step, flaw, f"given to {_name(step)} in an argument or a constant"
                )
                return self._values.get(parent, given)
        return None

    def _blame(self, step: Step, flaw: str, source: str) -> Culprit:
        return Culprit(flaw, source, self._locations.get(step) or caller_location())


def _name(step: Step) -> str:
    plan = getattr(step, "plan", None)
    return nans.operation_name(plan.rule.function) if plan else "a function with its own pullback"


def _flaw_in(g: Any) -> str:
    if isinstance(g, dict):
        return next(filter(None, map(_flaw_in, g.values())), "")
    g = g.g if isinstance(g, Picked) else g
    return nans.flaw_in(plain(getattr(g, "rows", g)))
