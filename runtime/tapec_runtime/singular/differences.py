"""Compares how a function's values change along a line with what its slopes there add up to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

#: Gives a function's values at a step, with their slopes, or None where it is undefined.
Line = Callable[[float], tuple[np.ndarray, np.ndarray] | None]

_LARGEST_STEP = 2.0**-5


def hides_slope(line: Line, eps: float) -> bool:
    """Tell whether the values move at a steady rate that the slopes leave out.

    The same rate has to show on both sides and at two scales, which neither a jump nor a kink does.
    """
    if (centre := line(0.0)) is None:
        return False
    value, slope = centre
    step, former = _LARGEST_STEP, None
    while step > eps**0.4:
        left, right = line(-step), line(step)
        missed = None
        if left and right:
            rate = (right[0] - left[0]) / (2 * step)
            scale = np.fmax(np.abs(rate), np.abs(slope))
            unseen = eps**0.4 * scale + 100 * eps * np.abs(value) / step
            if np.all(np.abs(rate - (left[1] + 4 * slope + right[1]) / 6) <= unseen):  # Simpson.
                return False
            missed = [(value - left[0]) / step - (left[1] + slope) / 2]
            missed += [(right[0] - value) / step - (right[1] + slope) / 2]
            if former:
                hidden, spread = np.abs(missed[0]), np.ptp([*former, *missed], axis=0)
                # A coarse search gives a coarse rate. It counts only if it is a large share.
                allowed = np.where(hidden > 0.01 * scale, 0.3, 0.01) * hidden
                if np.any((hidden > unseen) & (spread < allowed)):
                    return True
        step, former = step / 4, missed
    return False


def bends(line: Line, step: float, eps: float) -> bool:
    """Tell whether the slopes at a step to each side differ as much as those further out do."""
    found = [line(step * each) for each in (-4, -1, 1, 4)]
    if len(slopes := [each[1] for each in found if each]) < 4:
        return False
    near, far = slopes[2] - slopes[1], slopes[3] - slopes[0]
    is_clear = np.abs(near) > eps**0.25 * np.max(np.abs(slopes), axis=0)
    return bool(np.any(is_clear & (np.abs(far - near) < 0.5 * np.abs(near))))


def jumps(values: Callable[[float], np.ndarray | None], step: float, eps: float) -> bool:
    """Tell whether a function's values at step zero are not the limits of those around.

    The same gap has to show at each scale from `step` up, which curvature and rounding do not give.
    """
    if (centre := values(0.0)) is None:
        return False
    gaps, is_clear = [], np.ones(len(centre), bool)
    for size in sorted({step, 4 * step, max(step, eps**0.375)}):
        sides = [[values(sign * size * each) for each in (1, 2, 4)] for sign in (-1, 1)]
        rows = np.array([side for side in sides if all(each is not None for each in side)])
        if not len(rows):
            return False
        gap = (8 * rows[:, 0] - 6 * rows[:, 1] + rows[:, 2]) / 3 - centre
        change, rounding = (
            np.max(np.abs(rows[:, 2] - rows[:, 0]), axis=0),
            eps**0.6 * np.abs(centre),
        )
        # A shortcut that has a tolerance is a little off, but by the same amount on both sides.
        is_off = np.any(np.abs(gap) > change + rounding, axis=0)
        is_clear &= is_off | (np.ptp(gap, axis=0) > 0.005 * change + rounding)
        gaps.append(np.max(np.abs(gap), axis=0))
    return bool(np.any(is_clear & (np.ptp(gaps, axis=0) <= 0.1 * gaps[0])))
