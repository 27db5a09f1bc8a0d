"""Finite differences with error bars, for a vector function of one step length `t`.

No one step suits every function, so a doubtful slope is taken at many. A claim is rejected only
if the most precise of them excludes it, and no precise one at a shorter step supports it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

_USUAL_STEP, _LONGEST_STEP = 1e-4, 0.1
# Not a whole number, so that successive steps do not fall on the same phase of a periodic function.
_RATIO = 3.7
_MOST_STEPS = 64
#: Error bars are estimates, so a claim may lie this many of them away.
_MARGIN = 10


class Differences:
    """The slope of `function(t)` at zero. `eps` is the precision of the function's values."""

    def __init__(
        self,
        function: Callable[[float], np.ndarray],
        shortest: float,
        eps: float,
        step: float | None,
    ) -> None:
        self._at, self._eps = functools.cache(function), eps
        self._first = step or _USUAL_STEP
        steps = _LONGEST_STEP / _RATIO ** np.arange(_MOST_STEPS)
        self._steps = step * _RATIO ** np.arange(1.0, -2, -1) if step else steps[steps >= shortest]

    def _slope(self, t: float) -> np.ndarray:
        near, far = (self._at(h) - self._at(-h) for h in (t / 2, t))
        return (8 * near - far) / (6 * t)  # type: ignore[no-any-return]

    def _rounding(self, t: float) -> np.ndarray:
        size = np.maximum(np.abs(self._at(t)), np.abs(self._at(-t))) + np.abs(self._slope(t))
        return self._eps * size / t  # type: ignore[no-any-return]

    def magnitude(self, centre: np.ndarray) -> np.ndarray:
        """Return the size of the value and of its curvature, which a slope's rounding follows."""
        t = self._first
        bend = np.abs(self._at(t) + self._at(-t) - 2 * centre) / t**2
        return np.abs(centre) + np.nan_to_num(bend, posinf=0.0)  # type: ignore[no-any-return]

    def judge(
        self, claimed: np.ndarray, weights: np.ndarray | None, rtol: float, atol: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which claims are wrong, and the best estimates. `weights` mix the outputs."""

        def mixed(values: np.ndarray, by: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
            if weights is None:
                return values
            return np.where(weights != 0, by(weights) * values, 0).sum(axis=1)  # type: ignore[no-any-return]

        first = mixed(self._slope(self._first))
        if np.all(np.isfinite(first) & (np.abs(claimed - first) <= rtol * np.abs(first))):
            return np.zeros(len(claimed), bool), first
        slopes = np.array([mixed(self._slope(t)) for t in self._steps])
        changes = np.abs(np.diff(slopes, axis=0))
        rounding = np.array([mixed(self._rounding(t), np.abs) for t in self._steps[1:-1]])
        slopes, errors = slopes[1:-1], np.maximum(changes[:-1], changes[1:]) + rounding
        errors = np.where(np.isfinite(errors), errors, np.inf)
        relative = np.nan_to_num(errors / np.abs(slopes), nan=np.inf)
        is_resolved = relative.min(axis=0) < 1e-2
        level = np.where(is_resolved, relative.argmin(axis=0), errors.argmin(axis=0))
        best = slopes[level, np.arange(len(claimed))]
        levels = np.arange(len(slopes))[:, None]
        # Past a kink that is close by, long steps agree on a slope that short ones contradict.
        contradicts = (errors < 1e-3 * np.abs(best)) & (np.abs(slopes - best) > _MARGIN * errors)
        is_witness = (levels == level) | ((levels > level) & contradicts)
        agrees = np.abs(claimed - slopes) <= _MARGIN * errors + rtol * np.abs(slopes) + atol
        return ~np.any(agrees & is_witness & np.isfinite(errors), axis=0), best
