"""The points around a call, as each engine offers them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime import vectors
from tapec_runtime.singular import moves
from tapec_runtime.singular.differences import Line
from tapec_runtime.singular.events import Events

#: This step leaves any tolerance behind, and hardly changes what else a function does.
CLEAR_STEP = 2.0**-8

#: The events at a point and, if it came at no further cost, the derivative.
View = tuple[Events, np.ndarray | None]


class Neighbourhood(abc.ABC):
    """Repeats one call at `point + step * direction`. Derivatives are flat real vectors.

    A method that takes a step gives None where the call fails.
    """

    def __init__(self, point: Sequence[Any]) -> None:
        self.point = point
        self.eps, self.direction = vectors.precision(point), moves.direction(point)
        self._latest: tuple[float, np.ndarray | None, View | None] = 0.0, None, None

    @abc.abstractmethod
    def look(self, step: float, direction: np.ndarray) -> View | None: ...

    @abc.abstractmethod
    def by_chain_rule(self) -> np.ndarray:
        """Return the derivative at the point itself, with every inf and NaN of its poles."""

    def _view(self, step: float, direction: np.ndarray) -> View | None:
        if self._latest[0] != step or self._latest[1] is not direction:
            self._latest = step, direction, self.look(step, direction)
        return self._latest[2]

    def events(self, step: float, direction: np.ndarray) -> Events | None:
        view = self._view(step, direction)
        return view[0] if view else None

    def derivative(self, step: float, direction: np.ndarray) -> np.ndarray | None:
        """Return the derivative, to which a pole with a finite value adds nothing."""
        view = self._view(step, direction)
        return view[1] if view else None

    def values(self, step: float) -> np.ndarray | None:
        """Return the function's own result along `direction`, if that can be trusted."""
        return None

    def lines(self) -> Sequence[Line]:
        """Return the function along `direction`, and then its derivatives below this order."""
        return ()
