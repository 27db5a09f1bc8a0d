"""Finds the limit of a vector function of a step as the step goes to zero, from either side.

The scale on which the function changes is not known, and very small steps may drown in rounding.
So steps shrink until rounding shows, and Richardson's tables then grow outwards from there. Each
element keeps its own best estimate, since one may converge while another diverges.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Gives NaN where the function is undefined, and None where the step is too small to count.
Sample = Callable[[float], np.ndarray | None]

_LARGEST_STEP = 0.25
_STRIDE = 8
_MOST_COLUMNS = 8
# Uneven, since rounding errors at even spaces can lie on a line.
_CLUSTER = (0.0, -0.0413, -0.0171, 0.0097, 0.0283, 0.0461)


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    #: The size against which the error counts. NaN where the function has no value on this side.
    scale: np.ndarray

    def is_within(self, share: float) -> np.ndarray:
        return self.error <= share * self.scale

    def rounded_to(self, guess: np.ndarray) -> np.ndarray:
        """Return the value, or a guess or zero where it cannot be told from them."""
        value = np.where(np.abs(self.value) <= 4 * self.error, 0, self.value)
        return np.where(np.abs(self.value - guess) <= 4 * self.error, guess, value)

    def unless(self, other: Estimate, is_better: np.ndarray) -> Estimate:
        return Estimate(*(np.where(is_better, y, x) for x, y in zip(self, other, strict=True)))


class Limits(NamedTuple):
    left: Estimate
    right: Estimate
    #: The limit of the mean of both sides, which is more exact if the function is analytic.
    mean: Estimate
    #: The smallest step that was used, and whether it was rounding that ruled out smaller ones.
    step: float
    is_noisy: bool
    eps: float

    def both_converge(self, share: float | None = None) -> np.ndarray:
        share = share or self.eps**0.25
        return self.left.is_within(share) & self.right.is_within(share)

    def common(self) -> tuple[Estimate, np.ndarray]:
        """Return the best estimate, and mark where it is the limit on each side that has one."""
        left, right, mean = self.left, self.right, self.mean
        best = left.unless(right, right.error < left.error)
        best = best.unless(mean, (mean.error < best.error) & self._agree(mean, best))
        are_equal = self.both_converge() & self._agree(left, right)
        is_edge = np.isnan(left.scale) | np.isnan(right.scale)
        return best, (are_equal | is_edge) & best.is_within(self.eps ** (1 / 3))

    def middle(self) -> np.ndarray:
        left, right = self.left, self.right
        both = Estimate((left.value + right.value) / 2, left.error + right.error, left.scale)
        return both.rounded_to(np.zeros(len(both.value)))

    def excludes(self, value: np.ndarray) -> np.ndarray:
        """Mark the elements that are clearly not between the limits of the two sides."""
        left, right = self.left, self.right
        low, high = np.minimum(left.value, right.value), np.maximum(left.value, right.value)
        slack = 30 * (left.error + right.error) + self.eps**0.5 * np.maximum(
            left.scale, right.scale
        )
        return (value < low - slack) | (value > high + slack)

    def _agree(self, a: Estimate, b: Estimate) -> np.ndarray:
        allowed = 10 * (a.error + b.error) + self.eps**0.6 * np.maximum(a.scale, b.scale)
        return np.abs(a.value - b.value) <= allowed


class _Floor(NamedTuple):
    """The end of a descent."""

    step: float
    #: The size of the rounding errors there.
    noise: np.ndarray
    #: A size against which a limit of zero counts, if the samples tend to that.
    reach: np.ndarray
    diverges: np.ndarray


def limits(sample: Sample, size: int, eps: float, smallest: float) -> Limits:
    """Extrapolate to zero from steps no smaller than `smallest`, for numbers of precision `eps`."""
    left, right = (_descend(sample, sign, size, eps, smallest) for sign in (-1, 1))
    step = first = max(left.step, right.step) or _LARGEST_STEP
    noise, reach = np.fmax(left.noise, right.noise), np.fmax(left.reach, right.reach)
    tables = [_Table(ratio, noise, eps) for ratio in (2, 2, 4)]
    while step <= _LARGEST_STEP and not all(table.is_done() for table in tables):
        before, after = (_or_nan(sample(sign * step), size) for sign in (-1, 1))
        for table, row in zip(tables, (before, after, (before + after) / 2), strict=True):
            table.add(row)
        step *= 2
    diverging = left.diverges, right.diverges, left.diverges | right.diverges
    from_left, from_right, mean = (
        table.estimate(reach, diverges) for table, diverges in zip(tables, diverging, strict=True)
    )
    return Limits(from_left, from_right, mean, first, bool(np.any(noise > 0)), eps)


def _or_nan(found: np.ndarray | None, size: int) -> np.ndarray:
    return np.full(size, np.nan) if found is None else found


def _descend(sample: Sample, sign: int, size: int, eps: float, smallest: float) -> _Floor:
    """Shrink the step for as long as rounding does not grow."""
    step, floor = _LARGEST_STEP, 0.0
    first = last = change = former_change = np.full(size, np.nan)
    #: For how many steps in a row each element has changed by no less than before.
    growth = np.zeros(size)
    while step >= smallest and (found := sample(sign * step)) is not None:
        former_change, change = change, np.abs(found - last)
        first, last = np.where(np.isnan(first), found, first), found
        floor = step if np.isfinite(found).any() else floor
        visible = eps**0.45 * (np.abs(found) + np.nanmax(np.abs(found), initial=0) * eps**0.25)
        is_steady = (change >= 0.9 * former_change) & (former_change > visible / _STRIDE**2)
        growth = np.where(np.isnan(found), growth, (growth + 1) * is_steady)
        if np.any((change > former_change / 4) & (change > visible)):
            outer = noise = _noise(sample, sign * step, size)
            if np.any(noise > visible):
                outer = _noise(sample, sign * step * _STRIDE**2, size)
            # A solver's own errors are as large further out, and vanish at still smaller steps.
            if np.any((noise > visible) & (noise > 16 * outer)):
                reach = np.where(np.abs(first) <= 30 * outer, noise / eps**0.5, 0)  # Only noise.
                return _Floor(step, noise, reach, (growth > 2) & (change > 30 * noise))
        step /= _STRIDE
    is_settling = (change <= 0.6 * former_change) | (change == 0)
    return _Floor(floor, np.zeros(size), np.where(is_settling, np.abs(first), 0), growth > 2)


def _noise(sample: Sample, step: float, size: int) -> np.ndarray:
    """Return the size of the rounding errors near a step, or 0 where the function looks smooth."""
    near = np.array([_or_nan(sample(step * (1 + each)), size) for each in _CLUSTER])
    rough, fine = (np.max(np.abs(_misfit(degree) @ (near - near[0])), axis=0) for degree in (1, 3))
    turns = np.diff(near[np.argsort(_CLUSTER)], axis=0)
    is_steep = (np.all(turns > 0, axis=0) | np.all(turns < 0, axis=0)) & (
        np.ptp(near, axis=0) > np.abs(near[0]) / 4
    )
    return np.where((fine > 0.05 * rough) & ~is_steep, 2 * fine, 0)


@functools.cache
def _misfit(degree: int) -> np.ndarray:
    """Return the matrix that takes a cluster's samples to what a polynomial leaves of them."""
    basis = np.linalg.qr(np.vander(_CLUSTER, degree + 1))[0]
    return np.eye(len(_CLUSTER)) - basis @ basis.T


class _Table:
    """Neville's table for a polynomial in a variable that grows by `ratio` from row to row."""

    def __init__(self, ratio: int, noise: np.ndarray, eps: float) -> None:
        self._ratio, self._noise, self._eps = ratio, noise, eps
        self._row: list[np.ndarray] = []
        self._value, self._error = np.full(len(noise), np.nan), np.full(len(noise), np.inf)
        #: The largest of the samples behind the best value.
        self._size = self._value
        self._idle_rows = 0
        #: The smallest error in the latest row.
        self._latest = self._error

    def add(self, sample: np.ndarray) -> None:
        row, has_gained, least = [sample], False, np.full(len(sample), np.inf)
        for column, inner in enumerate(self._row[:_MOST_COLUMNS], start=1):
            row.append(inner + (inner - row[-1]) / (self._ratio**column - 1))
        for column in range(1, len(self._row)):
            value = row[column]
            error = np.maximum(np.abs(value - row[column - 1]), np.abs(value - self._row[column]))
            error = error + self._eps * np.abs(value)
            least = np.fmin(least, error)
            # Far out, the function may level off at some other value.
            is_far = np.abs(value - self._value) > 100 * self._error + 10 * self._noise
            is_better = (error < self._error) & ~is_far
            has_gained |= bool(np.any(is_better & (2 * error < self._error)))
            self._value = np.where(is_better, value, self._value)
            self._error = np.where(is_better, error, self._error)
            self._size = np.where(is_better, np.abs(sample), self._size)
        # Among rounding errors, the best so far may be a fluke. What counts is that they abate.
        has_gained |= bool(np.any((self._noise > 0) & (least < self._latest)))
        self._row, self._latest = row, least
        self._idle_rows = 0 if has_gained else self._idle_rows + 1

    def is_done(self) -> bool:
        return self._idle_rows > 3

    def estimate(self, reach: np.ndarray, diverges: np.ndarray) -> Estimate:
        scale = np.maximum(np.maximum(np.abs(self._value), self._size), reach)
        error = np.where(diverges, np.inf, self._error)
        is_clear = error <= self._eps**0.25 * scale
        whole = np.max(np.abs(self._value), where=is_clear, initial=0)
        return Estimate(self._value, error, np.maximum(scale, whole / 100))
