"""Recognises the shape of a search: a float that comparisons move, and no derivative reaches.

In a bisection, `middle * middle < a` reads `low`, and chooses the next `low` from values that `a`
does not flow to. A controller may have that shape too. Only margins at run time tell them apart.
"""

from __future__ import annotations

import operator

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.def_use import DefUse
from tapec.analysis.dependences import Dependences, Node
from tapec.analysis.graphs import reached
from tapec.ir.nodes import Call, Effect, Invoke, Loop, Var, functions_of, variables_in, walk


class Searches:
    def __init__(self, def_use: DefUse, activity: Activity, dependences: Dependences) -> None:
        self._def_use, self._activity, self._dependences = def_use, activity, dependences

    def is_steered_by(self, comparison: Call) -> bool:
        point, dependences = self._def_use.points[comparison], self._dependences
        for loop in self._def_use.loops(point):
            read = dependences.flowing_to(comparison.args, loop)
            own = (x for x in read if x in loop.carried or dependences.writes_in(x, loop))
            states = [x for x in own if isinstance(x, Var) and self._is_out_of_reach(x, loop)]
            states += self._outside_states(comparison, loop)
            if not dependences.behind(states).isdisjoint(comparison.results):
                return True
        return self._def_use.is_in_callee(point) and self._steers_recursion(comparison)

    def _is_out_of_reach(self, state: Var, loop: Loop) -> bool:
        """Tell whether a loop computes a state anew, and only from values that are not varied."""
        dependences = self._dependences
        flowing = dependences.flowing_to([state], loop)
        inner = {each for each in flowing if dependences.is_inside(each, loop)}
        outer = [
            x for x in flowing - inner if isinstance(x, Var) and not dependences.writes_in(x, loop)
        ]
        is_wanted = self._activity.is_useful(state) and any(map(self._is_computed, inner))
        return is_wanted and not self._activity.is_varied(*outer)

    def _is_computed(self, node: Node) -> bool:
        """A state that only takes given values, as a switch does, narrows nothing."""
        maker = self._def_use.definitions.get(node) if isinstance(node, Var) else None
        return isinstance(maker, Call | Invoke) and getattr(maker, "function", None) is not np.where

    def _outside_states(self, comparison: Call, loop: Loop) -> list[Var]:
        """Return what a comparison reads, in each pass, from objects that the loop may change."""
        read = reached(variables_in(*comparison.args), self._dependences.sources)
        return [
            call.results[0]
            for call in walk(loop.body)
            if isinstance(call, Call)
            and call.effect is not Effect.PURE
            and (call.function is getattr or call.function is operator.getitem)
            and call.results[0] in read
        ]

    def _steers_recursion(self, comparison: Call) -> bool:
        body = self._def_use.points[comparison].blocks[0]
        callee = next(each for each in functions_of(self._def_use.entry) if each.body is body)
        calls = (each for each in walk(body) if isinstance(each, Invoke) and each.callee is callee)
        pairs = (pair for call in calls for pair in zip(callee.parameters, call.args, strict=True))
        read = reached(variables_in(*comparison.args), self._dependences.sources)
        moved = (
            parameter for parameter, arg in pairs if parameter is not arg and parameter in read
        )
        return any(self._activity.is_useful(x) and not self._activity.is_varied(x) for x in moved)
