"""Finds where the rate of an integral or an ODE jumps, and how that place moves.

The derivative of the rate on either side says nothing of the jump between them. If the jump comes
later, the state follows the earlier rate for longer, and that is a term of its own. A kink is a
jump of the rate's derivative, so it has such a term from the second order on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.errors import NoRuleError
from tapec_runtime.rules.scipy.probes import Rate, bare, change_in, depth, leaf_cotangents
from tapec_runtime.rules.scipy.switches import Decision, decisions_of, pass_on, same_outcomes
from tapec_runtime.tape.access import read
from tapec_runtime.tape.batches import Batch
from tapec_runtime.tape.graph import Node, context, recorders, wrap
from tapec_runtime.tape.tensor import Standin

#: `flow(t, h, y)` is the state that follows from `y` after a time `h`.
Flow = Callable[[Any, Any, Any], Any]
Path = Callable[[float], np.ndarray]

# A switch is placed to this fraction of the whole span. `_NEAR` times as far is still beside it.
_WIDTH, _NEAR = 1e-13, 1e3
# A smaller change, relative to the rate, is rounding error.
_SMALLEST_JUMP = 1e-9
# An iteration's test for convergence may change anywhere, so not every change can be looked into.
_MOST_SWITCHES = 8
_ADVICE = "Smooth the switch, as with np.tanh, or integrate the pieces one at a time."


class Unfollowable(Exception):
    """Holds the error for a jump whose term cannot be found."""


class Look(NamedTuple):
    t: float
    y: np.ndarray
    slope: np.ndarray
    decisions: list[Decision]


class Crossing(NamedTuple):
    before: Look
    after: Look
    is_jump: bool
    #: Which of the margins passes through zero, and how fast.
    margin: int
    speed: float


class Watch:
    """Goes along a solution, and compares the rate's decisions from one time to the next."""

    def __init__(self, rate: Rate, span: tuple[float, float], floor: Any = 0.0) -> None:
        """`floor` is the size that the rate is taken to have where it is small."""
        self._rate, self._floor, self._limits = rate, floor, (min(span), max(span))
        width = max(_WIDTH * abs(span[1] - span[0]), 8 * np.spacing(np.max(np.abs(span))))
        self._width = np.copysign(width, span[1] - span[0])
        self._follows_kinks = depth() > 1
        self._first: Look | None = None
        self.last: Look | None = None
        self.has_decisions = False
        #: Some kink could not be followed, so only first derivatives are right.
        self.kink_error: NoRuleError | None = None

    def advance(self, t: float, path: Path) -> list[Crossing]:
        """Return the crossings up to a time, or up to the first jump if there is one."""
        if self.last and (t - self.last.t) / self._width <= 0:
            return []
        low, high = self.last, self._look(t, path)
        found: list[Crossing] = []
        self._first, self.last = self._first or high, high
        self.has_decisions |= bool(high.decisions)
        for attempt in range(_MOST_SWITCHES + 1):
            if low is None or (high.t - low.t) / self._width <= 0 or _is_alike(low, high):
                break
            is_guess = attempt == _MOST_SWITCHES
            before, low = self._bracket(low, high, path, _by_slope if is_guess else _by_decisions)
            if is_guess:
                self._give_up_on_kinks("changes its mind too often")
            if min(abs(each - low.t) for each in self._limits) < _NEAR * abs(self._width):
                continue  # The derivative is one-sided, and is that of the side without the switch.
            if self._is_jump(before, low, path):
                self.last = low
                return [*found, self._crossing(before, low, is_jump=True)]
            if self._follows_kinks and not self.kink_error:
                try:
                    found.append(self._crossing(before, low, is_jump=False))
                except Unfollowable:
                    self._give_up_on_kinks("has a kink whose movement cannot be followed")
        return found

    def across(self, crossing: Crossing, y: Any, flow: Flow) -> Any:
        """Take a recorded state over a crossing. No time passes, but the derivatives change."""
        before, after = crossing.before, crossing.after
        y, delay = before.y + change_in(y), 0.0
        # Each pass makes one more order of the delay's derivatives right. Its value stays zero.
        for order in range(depth()):
            there = flow(before.t, delay, y) if order else y
            margins = self._margins(_followed(0.0) + before.t + delay, _followed(0.0) + there)
            delay = delay - change_in(margins[crossing.margin]) / crossing.speed
        return flow(after.t + delay, -delay, after.y + change_in(flow(before.t, delay, y)))

    def report(self) -> None:
        """Tell an enclosing integrator what was decided, as far as it can make the result jump."""
        if self._first and self.last:
            pass_on([*self._first.decisions, *self.last.decisions])

    def _give_up_on_kinks(self, fault: str) -> None:
        cause = f"The function {fault}, so the result has no second derivative."
        self.kink_error = self.kink_error or NoRuleError(cause, _ADVICE)

    def _look(self, t: float, path: Path) -> Look:
        t = np.float64(np.clip(t, *self._limits))
        y = path(t)
        slope, taken = decisions_of(self._rate, t, _followed(y), kinks=self._follows_kinks)
        return Look(t, y, bare(slope), taken)

    def _bracket(self, low: Look, high: Look, path: Path, is_earlier: Any) -> tuple[Look, Look]:
        """Return looks at either side of a switch, far enough from it to be clear of rounding."""
        while abs(high.t - low.t) > abs(self._width):
            middle = self._look((low.t + high.t) / 2, path)
            low, high = (low, middle) if is_earlier(low, middle, high) else (middle, high)
        return self._look(low.t - self._width, path), self._look(high.t + self._width, path)

    def _is_jump(self, before: Look, after: Look, path: Path) -> bool:
        change = np.abs(after.slope - before.slope)
        size = np.maximum(np.abs(before.slope), self._floor)
        if not np.any(large := change > _SMALLEST_JUMP * size):
            return False
        # Where the rate is only steep, it changes by more over a wider interval.
        reach = _NEAR * self._width
        wider = self._look(after.t + reach, path).slope - self._look(before.t - reach, path).slope
        return bool(np.any(large & (change > 0.5 * np.abs(wider))))

    def _margins(self, t: Any, y: Any) -> Any:
        """Return every margin, after the time itself, which keeps the list from being empty."""
        taken = decisions_of(self._rate, t, y, kinks=True)[1]
        parts = [np.ravel(each.margin) for each in taken if each.margin is not None]
        return np.concatenate([np.ravel(t), *parts])

    def _crossing(self, before: Look, after: Look, *, is_jump: bool) -> Crossing:
        t, y = _followed(before.t), _followed(before.y)
        marks = {trace: (len(trace.steps), trace.cell_count) for trace in t._node.traces}
        data, node = read(self._margins(t, y))
        slopes = {
            leaf: np.reshape(rows, (len(data), -1))
            for trace, mark in marks.items()
            for leaf, rows in leaf_cotangents(trace, *mark, node, Batch(np.eye(len(data)))).items()
        }
        in_state = slopes.get(y._node, np.zeros((len(data), np.size(y))))
        speeds, later = (
            slopes[t._node][:, 0] + np.real(in_state @ np.ravel(side.slope))
            for side in (before, after)
        )
        is_near = np.abs(data) < _NEAR * np.abs(self._width * speeds)
        near = 1 + np.flatnonzero(is_near[1:])
        if not len(near):
            raise _refusal("jumps, and tapec cannot tell how the place of the jump moves")
        for rows in slopes.values():
            moves = rows[near] / speeds[near, None]
            if not np.allclose(moves, moves[0], 1e-6, 1e-9 * np.max(np.abs(moves), initial=0)):
                raise _refusal("has several switches at one place that do not move together")
        if later[near[0]] / speeds[near[0]] < -1e-6:
            raise _refusal("jumps back and forth, since both sides drive the state to the switch")
        return Crossing(before, after, is_jump, near[0], speeds[near[0]])


def _followed(data: Any) -> Any:
    """Return a new value that is active, though it depends on nothing."""
    return wrap(Standin, np.array(data)[()], Node(recorders([Node(tuple(context.traces))])))


def _is_alike(first: Look, second: Look) -> bool:
    return same_outcomes(first.decisions, second.decisions)


def _by_decisions(low: Look, middle: Look, high: Look) -> bool:
    return not _is_alike(low, middle)


def _by_slope(low: Look, middle: Look, high: Look) -> bool:
    """A solver takes a short step over a jump that matters, so there it outweighs all else."""
    first, second = np.abs(middle.slope - low.slope), np.abs(high.slope - middle.slope)
    return bool(np.max(first) > np.max(second))


def _refusal(fault: str) -> Unfollowable:
    return Unfollowable(NoRuleError(f"The function that is integrated {fault}.", _ADVICE))
