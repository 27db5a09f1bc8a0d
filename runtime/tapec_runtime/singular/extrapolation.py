"""Finds the limit of a vector function of a step as the step goes to zero, from either side.

The scale on which the function changes is not known, and very small steps may drown in rounding.
So steps shrink until rounding shows, and Richardson's tables then grow outwards from there. Each
element keeps its own best estimate, since one may converge while another diverges.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Gives NaN where the function is undefined, and None where the step is too small to count.
Sample = Callable[[float], np.ndarray | None]

_LARGEST_STEP = 0.25
_STRIDE = 8
_MOST_COLUMNS = 8


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    #: The error is small enough for the value to be the limit.
    converges: np.ndarray
    #: The function has no value on this side.
    is_absent: np.ndarray


class Limits(NamedTuple):
    left: Estimate
    right: Estimate
    #: The limit of the mean of both sides, which is more exact if the function is analytic.
    mean: Estimate
    #: The smallest step that was used.
    step: float


class _Floor(NamedTuple):
    """The end of a descent."""

    step: float
    noise: np.ndarray
    #: For an element that tends to zero, its size at the largest step.
    reach: np.ndarray


def limits(sample: Sample, size: int, eps: float, smallest: float) -> Limits:
    """Extrapolate to zero from steps no smaller than `smallest`, for numbers of precision `eps`."""
    floors = [_descend(sample, sign, size, eps, smallest) for sign in (-1, 1)]
    step = first = max(floor.step for floor in floors)
    noise, reach = np.fmax(floors[0].noise, floors[1].noise), np.fmax(*(f.reach for f in floors))
    tables = [_Table(size, ratio, noise, eps) for ratio in (2, 2, 4)]
    while step <= _LARGEST_STEP and not all(table.is_done() for table in tables[:2]):
        left, right = (_or_nan(sample(sign * step), size) for sign in (-1, 1))
        for table, row in zip(tables, (left, right, (left + right) / 2), strict=True):
            table.add(row)
        step *= 2
    return Limits(*(table.estimate(reach) for table in tables), first)  # type: ignore[call-arg]


def _or_nan(found: np.ndarray | None, size: int) -> np.ndarray:
    return np.full(size, np.nan) if found is None else found


def _descend(sample: Sample, sign: int, size: int, eps: float, smallest: float) -> _Floor:
    """Shrink the step for as long as rounding does not grow."""
    step = floor = _LARGEST_STEP
    first = last = change = former_change = np.full(size, np.nan)
    noise = np.zeros(size)
    while step >= smallest and (found := sample(sign * step)) is not None:
        former_change, change = change, np.abs(found - last)
        first, last = np.where(np.isnan(first), found, first), found
        floor = step if np.isfinite(found).any() else floor
        visible = eps**0.45 * (np.abs(found) + np.nanmax(np.abs(found), initial=0) * eps**0.25)
        if np.any((change > former_change / 2) & (change > visible)):
            noise = _noise(sample, sign * step, found)
            if np.any(grows := noise > visible):
                wider = sign * step * _STRIDE**2
                grows &= noise > 16 * _noise(sample, wider, _or_nan(sample(wider), size))
                if grows.any():
                    return _Floor(step, noise, np.zeros(size))
        step /= _STRIDE
    is_settling = (change <= 0.6 * former_change) | (change == 0)
    return _Floor(floor, noise, np.where(is_settling, np.abs(first), 0))


def _noise(sample: Sample, step: float, middle: np.ndarray) -> np.ndarray:
    """Return the size of the rounding errors near a step, or 0 where the function looks smooth."""
    near = [_or_nan(sample(step * (1 + each / 251)), len(middle)) for each in (-2, -1, 1, 2)]
    second = np.diff([*near[:2], middle, *near[2:]], 2, axis=0)
    fourth = np.abs(np.diff(second, 2, axis=0)[0])
    return np.where(fourth > 0.1 * np.max(np.abs(second), axis=0), fourth, 0)


class _Table:
    """Neville's table for a polynomial in a variable that grows by `ratio` from row to row."""

    def __init__(self, size: int, ratio: int, noise: np.ndarray, eps: float) -> None:
        self._ratio, self._noise, self._eps = ratio, noise, eps
        self._row: list[np.ndarray] = []
        self._value, self._error = np.full(size, np.nan), np.full(size, np.inf)
        #: The largest sample so far, and the largest behind the best value.
        self._largest, self._scale = np.full(size, np.nan), np.zeros(size)
        self._rows = self._idle_rows = 0

    def add(self, sample: np.ndarray) -> None:
        row, has_gained = [sample], False
        self._largest = np.fmax(self._largest, np.abs(sample))
        for column, inner in enumerate(self._row[:_MOST_COLUMNS], start=1):
            outer = row[-1]
            row.append(value := inner + (inner - outer) / (self._ratio**column - 1))
            error = np.abs(value - outer) + self._eps * np.abs(value)
            # Samples that agree by chance are no better than their rounding, which falls outwards.
            error = error + self._noise / 32.0**self._rows
            # Far out, the function may level off at some other value.
            is_near = ~(np.abs(value - self._value) > 100 * self._error + 10 * self._noise)
            is_better = (error < self._error) & is_near
            has_gained |= bool(np.any(is_better & (2 * error < self._error)))
            self._value = np.where(is_better, value, self._value)
            self._error = np.where(is_better, error, self._error)
            self._scale = np.where(is_better, self._largest, self._scale)
        self._row, self._rows = row, self._rows + 1
        self._idle_rows = 0 if has_gained else self._idle_rows + 1

    def is_done(self) -> bool:
        return self._idle_rows > 3

    def estimate(self, reach: np.ndarray) -> Estimate:
        scale = np.fmax(np.fmax(np.abs(self._value), self._scale), reach)
        converges = self._error <= self._eps ** (1 / 3) * scale
        whole = np.max(np.abs(self._value), where=converges, initial=0)
        converges |= self._error <= self._eps ** (2 / 3) * whole
        # Nothing but rounding error has been seen.
        is_noise = self._largest <= 30 * self._noise
        value = np.where(is_noise, 0, self._value)
        error = np.where(is_noise, np.fmin(self._error, self._noise), self._error)
        return Estimate(value, error, converges | is_noise, np.isnan(self._largest))
