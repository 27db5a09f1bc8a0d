"""Recognises the shape of a search: a float that comparisons move, and no derivative reaches.

In a bisection, `middle * middle < a` reads `low`, and chooses the next `low` from values that `a`
does not flow to. A controller may have that shape too. Only the margins at run time tell them apart.
"""

from __future__ import annotations

import numpy as np

from tapec.analysis.activity import Activity
from tapec.analysis.dependences import Dependences, Node
from tapec.analysis.graphs import reached
from tapec.analysis.layout import Layout
from tapec.ir.nodes import Call, If, Invoke, Loop, Store, Var, functions_of, variables_in, walk


class Searches:
    def __init__(self, layout: Layout, activity: Activity, dependences: Dependences) -> None:
        self._layout, self._activity, self._dependences = layout, activity, dependences

    def is_steered_by(self, comparison: Call) -> bool:
        point = self._layout.points[comparison]
        for loop in self._layout.loops(point):
            read = self._dependences.flowing_to(comparison.args, loop)
            states = (x for x in read if x in loop.carried or self._dependences.writes_in(x, loop))
            if any(self._is_only_chosen(state, loop) for state in states):
                return True
        return self._layout.is_in_callee(point) and self._steers_recursion(comparison)

    def _is_only_chosen(self, state: Node, loop: Loop) -> bool:
        if not (isinstance(state, Var) and self._activity.is_useful(state)):
            return False
        dependences = self._dependences
        flowing = dependences.flowing_to([state], loop)
        inner = {each for each in flowing if dependences.is_inside(each, loop)}
        outer = [
            x for x in flowing - inner if isinstance(x, Var) and not dependences.writes_in(x, loop)
        ]
        has_shape = any(map(self._is_choice, inner)) and any(map(self._is_computed, inner))
        return has_shape and not self._activity.is_varied(*outer)

    def _is_computed(self, node: Node) -> bool:
        """A state that only takes given values, as a switch does, narrows nothing."""
        maker = self._layout.definitions.get(node) if isinstance(node, Var) else None
        return isinstance(maker, Call | Invoke) and getattr(maker, "function", None) is not np.where

    def _is_choice(self, node: Node) -> bool:
        maker = self._layout.definitions.get(node) if isinstance(node, Var) else node
        function = getattr(maker, "function", None)
        return isinstance(maker, If | Store) or function is np.where or function is np.sign

    def _steers_recursion(self, comparison: Call) -> bool:
        body = self._layout.points[comparison].blocks[0]
        callee = next(each for each in functions_of(self._layout.entry) if each.body is body)
        calls = (each for each in walk(body) if isinstance(each, Invoke) and each.callee is callee)
        pairs = (pair for call in calls for pair in zip(callee.parameters, call.args, strict=True))
        read = reached(variables_in(*comparison.args), self._dependences.sources)
        moved = (
            parameter for parameter, arg in pairs if parameter is not arg and parameter in read
        )
        return any(self._activity.is_useful(x) and not self._activity.is_varied(x) for x in moved)
