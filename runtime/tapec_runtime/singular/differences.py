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


def jumps(values: Callable[[float], np.ndarray | None], step: float, eps: float) -> bool:
    """Tell whether a function's values at step zero are not the limits of those around."""
    if (centre := values(0.0)) is None:
        return False
    step, gaps, changes = max(step, eps**0.375), [], []
    for sign in (-1, 1):
        near, middle, far = (values(sign * step * each) for each in (1, 2, 4))
        if near is not None and middle is not None and far is not None:
            gaps.append((8 * near - 6 * middle + far) / 3 - centre)
            changes.append(np.abs(far - near))
    if not gaps:
        return False
    # A shortcut that has a tolerance is a little off, but by the same amount on both sides.
    change, rounding = np.fmax.reduce(changes), eps**0.6 * np.abs(centre)
    is_far = np.abs(gaps) > change + rounding
    return bool(np.any(is_far) or np.any(np.ptp(gaps, axis=0) > 0.02 * change + rounding))
