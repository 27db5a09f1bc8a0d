"""Gives a function's minimum its derivatives, as a zero of the conditions for one.

Without limits that is the gradient. With them, each limit that binds adds its equation and a
multiplier, as Karush, Kuhn and Tucker have it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.rules.solving.pushes import Linearisation
from tapec_runtime.rules.solving.zeros import followed_zero, newton_step

Function = Callable[..., Any]

# A minimiser that reports success may still be this far off, as Nelder and Mead's is by default.
_SLACK = 3e-4
# A limit may bind if the solution is this near to it. Interior-point methods stay at a distance.
_NEAR = 1e-3


class Limits(NamedTuple):
    lower: Any
    upper: Any
    #: Functions whose values must be zero, and those whose values must not be negative.
    equalities: tuple[Function, ...] = ()
    inequalities: tuple[Function, ...] = ()


def followed_minimum(solve: Any, objective: Function, x: Any, succeeded: bool, limits: Any) -> Any:
    """Return a plain minimiser as a function of the active values. It must be `hidden`."""
    slack = _SLACK if succeeded else 0.0
    if limits is None:
        return followed_zero(solve, lambda x: solve.gradient(objective, x), x, solve.fault(), slack)
    solve.needs_tape("A minimum with bounds or constraints")
    shape, x = np.shape(x), np.ravel(x)
    conditions = _Conditions(solve, lambda v: objective(np.reshape(v, shape)[()]), x, limits)
    # A limit that is only near has a multiplier of the wrong sign, once Newton has corrected it.
    while (step := newton_step(solve, conditions, conditions.start)) is not None:
        if not conditions.release(conditions.start - step):
            break
    found = followed_zero(solve, conditions, conditions.start, solve.fault(), slack, len(x))
    return np.reshape(found[: len(x)], shape)[()]


class _Conditions:
    """The equations for the unknowns, and after them the multipliers of the limits that bind."""

    def __init__(self, solve: Any, objective: Function, x: np.ndarray, limits: Limits) -> None:
        self._solve, self._objective, self._limits, self._x = solve, objective, limits, x
        n, values = len(x), bare(self._values(x))
        count = sum(np.size(bare(each(np.copy(x)))) for each in limits.equalities)
        self._is_equality = np.zeros(len(values), bool)
        self._is_equality[2 * n : 2 * n + count] = True
        general = Linearisation(lambda v: self._values(v)[2 * n :], x)
        units = (np.arange(len(values) - 2 * n) == k for k in range(len(values) - 2 * n))
        rows = np.array([general.transposed(unit * 1.0) for unit in units]).reshape(-1, n)
        scales = np.r_[np.tile(np.abs(x) + 0.1, 2), np.abs(rows) @ (np.abs(x) + 0.1)]
        self._binds = self._is_equality | (values <= _NEAR * scales)
        slope = bare(solve.gradient(objective, x))
        is_both = self._binds[:n] & self._binds[n : 2 * n]
        self._binds[:n] &= ~is_both | (slope > 0)
        self._binds[n : 2 * n] &= ~is_both | (slope <= 0)
        is_free, used = ~(self._binds[:n] | self._binds[n : 2 * n]), self._binds[2 * n :]
        self._multipliers = np.zeros(len(values))
        found = np.linalg.lstsq(rows[used][:, is_free].T, slope[is_free])[0]
        self._multipliers[2 * n :][used] = found
        rest = slope - found @ rows[used]
        self._multipliers[: 2 * n] = np.r_[rest, -rest]

    def _values(self, x: Any) -> Any:
        lower, upper, equalities, inequalities = self._limits
        general = [np.ravel(each(np.copy(x))) for each in (*equalities, *inequalities)]
        return np.concatenate([x - lower, upper - x, *general])

    @property
    def start(self) -> np.ndarray:
        return np.concatenate([self._x, self._multipliers[self._binds]])

    def release(self, corrected: np.ndarray) -> bool:
        """Let go of the limits that pull where they should push. Tells whether there were any."""
        pulls = np.zeros(len(self._binds), bool)
        pulls[self._binds] = corrected[len(self._x) :] < 0
        self._binds &= self._is_equality | ~pulls
        return bool(np.any(pulls & ~self._is_equality))

    def __call__(self, z: Any) -> Any:
        x, multipliers = z[: len(self._x)], z[len(self._x) :]

        def lagrangian(v: Any) -> Any:
            return self._objective(np.copy(v)) - np.sum(multipliers * self._values(v)[self._binds])

        return np.concatenate([self._solve.gradient(lagrangian, x), self._values(x)[self._binds]])
