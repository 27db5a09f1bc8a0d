"""Finds where the rate of an integral or an ODE jumps, and how that place moves.

The derivative of the rate on either side says nothing of the jump between them. If the jump comes
later, the state follows the earlier rate for longer, and that is a term of its own. A kink is a
jump of the rate's derivative, so it has such a term from the second order on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime import faults
from tapec_runtime.kernels import constant
from tapec_runtime.rules.solving.switches import margins_of, signature_of

Function = Callable[..., Any]

# A switch is placed to this fraction of the time that has passed. `_NEAR` times as far is still
# beside it.
_WIDTH, _NEAR = 1e-13, 1e3
# A smaller change, relative to the rate, is rounding error.
_SMALLEST_JUMP = 1e-9
# An iteration's test for convergence may change anywhere, so not every change can be looked into.
_MOST_SWITCHES = 8
# Past this many, switches at which the rate does not jump are left to the control of errors.
_MOST_CUTS = 10_000


class Unfollowable(Exception):
    """Holds the fault of a jump whose term cannot be found."""


class Stretch(NamedTuple):
    """The state during a step, as a polynomial in the fraction of the step that has passed."""

    start: float
    length: float
    coefficients: np.ndarray


def state_in(stretch: Stretch, t: float) -> Any:
    x, y = (t - stretch.start) / stretch.length, np.zeros(stretch.coefficients.shape[1])
    for k in range(len(stretch.coefficients) - 1, -1, -1):
        y = y * x + stretch.coefficients[k]
    return y


def first_change(
    signature: Function, expected: float, low: float, high: float, looks: int, width: float
) -> tuple[float, float]:
    """Bracket the first time at which a signature is unexpected. If none, both are `high`."""
    reach = (high - low) / looks
    while low != high:
        t = low + reach if abs(high - low) > 1.5 * abs(reach) else high
        if signature(t) == expected:
            low = t
        elif abs(t - low) <= width:
            return low, t
        else:
            high, reach = t, (t - low) / 2
    return low, high


class Instruments(NamedTuple):
    """The functions through which a `Watch` sees the user's rate."""

    look: Function
    bracket: Function
    margins: Function


def instruments_for(solve: Any, kinks: bool, rate: Function, y: Any) -> Instruments:
    def look(t: float, y: Any) -> Any:
        return signature_of(solve, kinks, rate, t, y)

    def bracket(
        stretch: Stretch, expected: float, low: float, high: float, looks: int, width: float
    ) -> Any:
        def signature(t: float) -> Any:
            return signature_of(solve, kinks, rate, t, state_in(stretch, t))[1]

        return first_change(signature, expected, low, high, looks, width)

    def both(t: float, y: Any) -> Any:
        return np.concatenate(margins_of(solve, kinks, rate, t, y))

    def margins(t: float, y: Any, slope: Any, probe: Any) -> Any:
        """Return them, how fast they change, how the probe moves them, and the probe's own rate."""
        found, speeds = solve.pushed(both, (t, y), (1.0, slope))
        shifts, n = constant(solve.pushed(both, (t, y), (0.0, probe), True)[1]), len(y)
        return constant(found[n:]), constant(speeds[n:]), shifts[n:].copy(), shifts[:n].copy()

    t = np.float64(0.0)
    return Instruments(
        solve.outlined(look, t, y),
        solve.outlined(bracket, Stretch(t, t, np.zeros((1, 1))), t, t, t, 0, t),
        solve.outlined(margins, t, y, y, y),
    )


class Look(NamedTuple):
    t: float
    y: np.ndarray
    slope: np.ndarray
    signature: float


class Crossing(NamedTuple):
    before: Look
    after: Look
    #: Which of the margins passes through zero, and how fast. At 0, the place need not be followed.
    margin: int = 0
    speed: float = 1.0
    #: How much later the probe makes it.
    delay: float = 0.0


class Watch:
    """Goes along a solution, and looks into each change of the rate's decisions."""

    def __init__(
        self, instruments: Instruments, span: Any, first: float, order: int, floor: Any = 0.0
    ) -> None:
        """A time below `first` counts as that long, and a rate below `floor` as that large."""
        self._instruments, self._order, self._floor = instruments, order, floor
        self._start, self._first, self._limits = span[0], first, (min(span), max(span))
        self._width = np.float64(first)
        #: The signature of the decisions at the latest time that has been passed.
        self.expected: float = np.float64(0.0)
        #: Some kink could not be followed, so only first derivatives are right.
        self.fault = self._cuts = 0

    def begin(self, t: float, y: np.ndarray) -> None:
        self.expected = np.float64(self._instruments.look(np.float64(t), y)[1])

    def advance(
        self, stretch: Stretch, low: float, high: float, looks: int, probe: Stretch, cuts: bool
    ) -> Crossing | None:
        """Go on to the first switch that matters. With `cuts`, so does one that changes no term."""
        passed = max(abs(high - self._start), abs(self._first))
        self._width = np.copysign(max(_WIDTH * passed, 2e-15 * abs(high)), self._first)
        for attempt in range(_MOST_SWITCHES + 1):
            if (high - low) / self._width <= 0:
                return None
            if attempt < _MOST_SWITCHES:
                ends = np.float64(low), np.float64(high), looks, abs(self._width)
                early, late = self._instruments.bracket(stretch, self.expected, *ends)
                if early == late:
                    return None
            else:
                self._give_up_on_kinks()
                early, late = self._steepest(stretch, low, high)
            # These are far enough from the switch to be clear of rounding.
            before = self._look(stretch, early - self._width)
            after = self._look(stretch, late + self._width)
            low, self.expected = after.t, after.signature
            if min(abs(each - low) for each in self._limits) < _NEAR * abs(self._width):
                continue  # The derivative is one-sided, and is that of the side without the switch.
            if self._is_jump(stretch, before, after):
                return self._crossing(before, after, probe)
            if self._order > 1 and not self.fault:
                try:
                    return self._crossing(before, after, probe)
                except Unfollowable:
                    self._give_up_on_kinks()
            elif self._cuts < _MOST_CUTS and (cuts or self._turns_probe(before, after, probe)):
                self._cuts += 1
                return Crossing(before, after)
        self.expected = self._look(stretch, high).signature
        return None

    def is_timed(self, crossing: Crossing, y: np.ndarray) -> bool:
        """Tell whether a state that stood still would meet the same switch."""
        looks = crossing.before, crossing.after
        return all(self._instruments.look(x.t, y)[1] == x.signature for x in looks)

    def _give_up_on_kinks(self) -> None:
        self.fault = faults.UNFOLLOWED_KINK if self._order > 1 else 0

    def _look(self, stretch: Stretch, t: float) -> Look:
        t = np.float64(min(max(t, self._limits[0]), self._limits[1]))
        x = (t - stretch.start) / stretch.length
        inside = min(max(x, 0), 1)  # A polynomial across a jump is of no use outside its step.
        y = inside ** np.arange(len(stretch.coefficients)) @ stretch.coefficients
        if x != inside:
            y += (x - inside) * stretch.coefficients[1:].sum(axis=0)
        slope, signature = self._instruments.look(t, y)
        return Look(t, y, slope, np.float64(signature))

    def _steepest(self, stretch: Stretch, start: float, end: float) -> tuple[float, float]:
        """A solver takes a short step over a jump that matters, so there it outweighs all else."""
        low, high = self._look(stretch, start), self._look(stretch, end)
        while abs(high.t - low.t) > abs(self._width):
            middle = self._look(stretch, (low.t + high.t) / 2)
            first, second = np.abs(middle.slope - low.slope), np.abs(high.slope - middle.slope)
            low, high = (low, middle) if np.max(first) > np.max(second) else (middle, high)
        return low.t, high.t

    def _is_jump(self, stretch: Stretch, before: Look, after: Look) -> bool:
        change = np.abs(after.slope - before.slope)
        large = change > _SMALLEST_JUMP * np.maximum(np.abs(before.slope), self._floor)
        if not large.any():
            return False
        # Where the rate is only steep, it changes by more over a wider interval.
        reach = _NEAR * self._width
        later, earlier = self._look(stretch, after.t + reach), self._look(stretch, before.t - reach)
        return bool((large & (change > 0.5 * np.abs(later.slope - earlier.slope))).any())

    def _turns_probe(self, before: Look, after: Look, probe: Stretch) -> bool:
        """Tell whether the derivative's rate jumps, as it does between two equal controls."""
        measure, direction = self._instruments.margins, state_in(probe, before.t)
        early, late = (measure(x.t, x.y, x.slope, direction)[3] for x in (before, after))
        return bool(np.any(np.abs(late - early) > 1e-7 * (np.abs(early) + np.abs(late))))

    def _crossing(self, before: Look, after: Look, probe: Stretch) -> Crossing:
        measure, direction = self._instruments.margins, state_in(probe, before.t)
        margins, speeds, shifts, _ = measure(before.t, before.y, before.slope, direction)
        # In widths. A slow state takes many of them to change by its own rounding error.
        distances = np.nan_to_num(np.abs(margins / (self._width * speeds)), nan=np.inf)
        if distances.min() > _NEAR**2:
            raise Unfollowable(faults.UNPLACED_JUMP)
        near = np.flatnonzero(distances < _NEAR + 10 * distances.min())
        delays = -shifts[near] / speeds[near]
        if np.ptp(delays) > 1e-6 * np.max(np.abs(delays)):
            raise Unfollowable(faults.COINCIDENT_JUMPS)
        first = near[0]
        if measure(before.t, before.y, after.slope, direction)[1][first] / speeds[first] < -1e-6:
            raise Unfollowable(faults.SLIDING)
        moves = self._order > 1 or delays[0] != 0
        return Crossing(before, after, int(first * moves), speeds[first], delays[0])
