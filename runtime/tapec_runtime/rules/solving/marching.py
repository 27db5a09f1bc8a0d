"""Takes steps of an ODE and its probes, each as long as their error allows.

This is the inner loop of a plan. The compiler outlines it with the user's rate inside.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.kernels import constant
from tapec_runtime.rules.solving import runge_kutta
from tapec_runtime.rules.solving.jumps import Stretch, first_change, state_in
from tapec_runtime.rules.solving.probes import probed
from tapec_runtime.rules.solving.runge_kutta import MAIN_STAGES, Method
from tapec_runtime.rules.solving.switches import signature_of

Rate = Callable[[Any, Any], Any]

#: Why a march has ended: at its end or with no more room, after a change of decisions, or stuck.
PAUSED, SWITCHED, STUCK = range(3)
#: The columns of the table of steps. The state at the step's start comes after them.
BEGIN, END, SWEEPS, RATIO, MATRIX, STATE = range(6)
#: Decisions are looked at about this many times over the whole span, and a few times in each step.
LOOKS, FEWEST_LOOKS = 256, 4
_MOST_SWEEPS, _MOST_FORCED = 12, 30


class Position(NamedTuple):
    t: float
    #: The state with its probes.
    z: np.ndarray
    #: The length of the next step to try.
    h: float
    #: For each block of `z`, the largest multiple of the units that it has reached.
    peaks: np.ndarray


class Settings(NamedTuple):
    rtol: float
    #: For each element of the state, its absolute tolerance, its natural size, and its rounding.
    scales: np.ndarray
    #: The times that a step may pass only one of, from the first to the last.
    stops: np.ndarray
    longest: float
    is_stiff: bool
    #: How many steps there is room for.
    room: int


def example_arguments(y: Any) -> tuple[Any, ...]:
    """Return values of the types that `march` takes after its first four."""
    t, table = np.float64(0.0), np.zeros((1, 1))
    method = Method(y, table, y, table, table)
    return Position(t, y, t, y), t, t, Settings(t, table, y, t, False, 0), method, None


def jacobian_product(solve: Any, rate: Rate, t: Any, y: Any, v: Any) -> Any:
    found = constant(solve.pushed(lambda y: rate(t, y), (y,), (v,))[1])
    return np.where(np.isfinite(found), found, 0.0)


def march(
    solve: Any,
    rate: Rate,
    may_be_stiff: bool,
    decides: bool,
    position: Position,
    end: float,
    expected: float,
    settings: Settings,
    method: Method,
    shelf: Any,
) -> Any:
    """Return the table of steps, the inverses, the new position, the last rises, and why it ended.

    The decisions are watched unless the `expected` signature is NaN.
    """
    t, z, h, peaks = position
    rtol, scales, stops, longest, is_stiff, room = settings
    is_stiff, n = may_be_stiff and is_stiff, scales.shape[1]
    probed_rate, is_small = probed(solve, rate), runge_kutta.is_small(n)
    stages = len(method.nodes) if is_stiff or decides else MAIN_STAGES
    steps, rises = np.empty((room, STATE + n)), np.zeros((len(method.nodes), len(z)))
    inverses = np.empty((room if is_stiff and is_small else 0, 3, 2 * n, 2 * n))
    count, stop, forced, ending = 0, 0, 0, PAUSED
    # The matrices at `which` were made for steps of this length. A kept step may use them.
    factored: float = np.float64(0.0)
    earlier: float = np.float64(np.inf)
    which, is_in_use = -1, True
    way, most = np.sign(end - t), 10.0

    while count < room and t != end and ending == PAUSED:
        while stop + 2 < len(stops) and way * stops[stop] <= way * t:
            stop += 1
        shortest = max(2e-15 * abs(t), 1e-25 * longest)
        size = max(min(abs(h), longest, abs(stops[stop + 1] - t)), shortest)
        is_last = 1.02 * size >= abs(end - t)
        h = end - t if is_last else way * size
        later, ratio = end if is_last else t + h, h / earlier
        guess = runge_kutta.predictor(ratio) @ rises if is_stiff else rises
        if is_stiff and h != factored:
            middle, y = t + method.nodes[2] * h, z[:n] + method.feeds[2] @ guess[:, :n]
            if is_small:
                which += int(is_in_use)
                inverses[which] = runge_kutta.inverted(_jacobian(solve, rate, middle, y), h)
            else:
                which = solve.on_values(0, runge_kutta.shelved, shelf, middle, y, h, is_in_use)
            factored, is_in_use = h, False

        sweeps, update, has_converged = 0, np.float64(np.inf), False
        after, reached, allowed = z, peaks, z
        while not has_converged and sweeps < _MOST_SWEEPS:
            sweeps += 1
            found = np.zeros((len(method.nodes), len(z)))
            runge_kutta.sweep(probed_rate, method, stages, (t, h, later, z, is_stiff), guess, found)
            change = found - guess
            if is_stiff:
                for first in range(0, len(z), n):
                    block = change[:, first : first + n]
                    block[:] = runge_kutta.correction(block, inverses, shelf, which)
                found = guess + change
            guess, after = found, z + method.weights @ found
            reached, allowed = _allowed(z, after, peaks, rtol, scales)
            if is_stiff:
                before, update = update, np.max(np.abs(change) / allowed)
                has_converged = sweeps > 1 and update * min(update / (before + 1e-300), 1.0) < 0.05
                if not (sweeps < 4 or update < before) or update != update:
                    break
            else:
                has_converged = True

        estimates = np.abs(method.errors @ guess) / allowed
        error, coarse = np.max(estimates[0]), np.max(estimates[1])
        error = error * error / (np.hypot(error, 0.1 * coarse) + 1e-300)
        # Radau's estimate is of the fifth order, and its error of the sixth.
        error, exponent = (error * rtol ** (1 / 6), -1 / 5) if is_stiff else (error, -1 / 8)
        is_finite = bool(error == error and np.all(np.isfinite(after)))
        is_sound = has_converged and is_finite
        growth = min(max(0.85 * (error + 1e-30) ** exponent, 0.2), most) if is_sound else 0.3
        is_accurate = is_sound and error <= 1
        # No step may be short enough for a jump. This one is, for finding where to cut it.
        is_brief = size <= max(0.01 * rtol, 1e-11) * abs(t - stops[0])
        if decides and expected == expected and (is_accurate or (is_brief and is_finite)):
            stretch = stretch_of(method, t, h, z[:n], guess[:, :n])
            looks = FEWEST_LOOKS + int(LOOKS * h / (stops[-1] - stops[0]))
            low, high = _first_change(solve, rate, stretch, expected, later, looks)
            ending = PAUSED if low == high else SWITCHED
        if not is_accurate and ending != SWITCHED:
            if size > shortest:
                h, most, factored = h * growth, 1.0, np.float64(0.0)
                continue
            forced += 1
            if not is_finite or forced > _MOST_FORCED:
                ending = STUCK
                break

        steps[count, BEGIN], steps[count, END], steps[count, SWEEPS] = t, later, sweeps
        steps[count, RATIO], steps[count, MATRIX], steps[count, STATE:] = ratio, which, z[:n]
        if is_stiff and sweeps > _MOST_SWEEPS // 2:
            growth, factored = min(growth, 1.0), np.float64(0.0)
        elif is_stiff and 1 <= growth < 1.3:  # That saves new matrices.
            growth = 1.0
        t, z, rises, peaks, count = later, after, guess, reached, count + 1
        earlier, h, most, is_in_use = h, h * growth, 4.0 if is_stiff else 10.0, True

    kept = np.copy(inverses[: which + 1])
    return np.copy(steps[:count]), kept, t, z, h, peaks, rises, ending


def stretch_of(method: Method, t: float, h: float, y: Any, rises: Any) -> Stretch:
    return Stretch(t, h, np.concatenate([y[None], method.powers @ rises]))


def _first_change(
    solve: Any, rate: Rate, stretch: Stretch, expected: float, end: float, looks: int
) -> Any:
    def signature(t: float) -> Any:
        return signature_of(solve, solve.order > 1, rate, t, state_in(stretch, t))[1]

    return first_change(signature, expected, stretch.start, end, looks, np.inf)


def _jacobian(solve: Any, rate: Rate, t: float, y: Any) -> Any:
    found = np.empty((len(y), len(y)))
    for column in range(len(y)):
        found[:, column] = jacobian_product(solve, rate, t, y, (np.arange(len(y)) == column) * 1.0)
    return found


def _allowed(z: Any, after: Any, peaks: Any, rtol: float, scales: Any) -> tuple[Any, Any]:
    """Return the new peaks, and the error that each element may have.

    A probe has no size of its own, so its absolute tolerance follows the size that it has reached.
    """
    sizes = np.reshape(np.maximum(np.abs(z), np.abs(after)), (len(peaks), scales.shape[1]))
    reached = np.maximum(peaks, np.max(sizes / scales[1], axis=1))
    return reached, np.ravel(rtol * sizes + np.maximum(reached[:, None] * scales[0], scales[2]))
