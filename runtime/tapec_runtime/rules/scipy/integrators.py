"""Solves an initial value problem in recorded operations, so that it has derivatives of any order.

Steps that suit the state need not suit its derivatives: the state may be at rest, or a control may
be zero so far. So SciPy first solves for the state together with a sensitivity, on plain values.
Its accepted steps are then replayed on recorded values, each leaving a polynomial behind.
A step ends wherever the rate jumps, and the jump's own term is added there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from tapec_runtime.rules.scipy.jumps import Crossing, Watch
from tapec_runtime.rules.scipy.probes import Probe, Rate, bare, depth, jacobian
from tapec_runtime.tape.results import tripwire

# Derivatives are never solved for more loosely than this, whatever the user allows the state.
_TOLERANCE = 1e-7
_NUDGE = 1e-6
_NEWTON_STEPS = 10

# Radau IIA collocates at three nodes. The first matrix takes values there to a cubic's
# coefficients, and the second takes rates there to values.
_NODES = np.array([(4 - math.sqrt(6)) / 10, (4 + math.sqrt(6)) / 10, 1.0])
_CUBIC = np.linalg.inv(_NODES[:, None] ** [1, 2, 3])
_COLLOCATION = np.linalg.inv((_NODES[:, None] ** [0, 1, 2] * [1, 2, 3]) @ _CUBIC)


class Trajectory:
    """A solution between its first and last time, which is called as SciPy's `OdeSolution` is."""

    def __init__(self, times: np.ndarray, start: Any, pieces: Any, *, stiff: bool) -> None:
        self._times, self._start, self._pieces, self._stiff = times, start, pieces, stiff

    def __call__(self, t: Any) -> Any:
        times, direction = self._times, np.sign(self._times[-1] - self._times[0])
        step = np.searchsorted(direction * times[1:-1], direction * bare(t))
        begin = np.where(step == 0, self._start, times[step])
        x = np.expand_dims((t - begin) / (times[step + 1] - begin), -1)
        # Horner's scheme, in which DOP853's factors alternate between x and 1 - x.
        y = 0.0
        for k in reversed(range(1, np.shape(self._pieces)[1])):
            y = (y + self._pieces[step, k]) * (x if self._stiff or k % 2 else 1 - x)
        return np.transpose(y + self._pieces[step, 0])


class _Step(NamedTuple):
    end: float
    #: The plain state during the step, where the solver is implicit.
    path: Any
    #: The switch at which it ends.
    crossing: Crossing | None = None


def replayed(
    rate: Rate, start: Any, y0: Any, times: Any, states: Any, *, stiff: bool, **accuracy: Any
) -> tuple[Trajectory | None, Watch]:
    """Return the solution that passes through the plain `states` at `times`, or None on failure."""
    floor = np.max(np.abs(states), axis=1) / abs(times[-1] - times[0])
    watch = Watch(rate, (times[0], times[-1]), floor)
    solver_from = _solvers(rate, bare(y0), times, states, watch, stiff=stiff, **accuracy)
    steps = _mesh(solver_from, bare(y0), times, watch, stiff=stiff)
    if steps is None:
        return None, watch
    pieces, t, y, slope = [], start, y0, None
    for end, path, crossing in steps:
        h = (crossing.before.t if crossing else end) - t
        if stiff:
            guess = path(bare(t) + _NODES * bare(h)).T - bare(y)
            y, piece = _implicit_step(rate, t, h, y, guess, accuracy["atol"])
        else:
            y, slope, piece = _explicit_step(rate, t, h, y, slope)
        if crossing:
            y, slope = watch.across(crossing, y, functools.partial(flow, rate)), None
        pieces.append(piece)
        t = end
    whole = np.stack(pieces)
    if watch.kink_error:
        whole = whole + tripwire(whole, 1, watch.kink_error)
    mesh = np.array([times[0], *(each.end for each in steps)])
    return Trajectory(mesh, start, whole, stiff=stiff), watch


def flow(rate: Rate, t: Any, h: Any, y: Any) -> Any:
    return _explicit_step(rate, t, h, y, None)[0]


def _mesh(
    solver_from: Callable[..., Any], y0: np.ndarray, times: np.ndarray, watch: Watch, *, stiff: bool
) -> list[_Step] | None:
    """Return the solver's steps, cut at each switch. It starts afresh after a jump."""
    n, steps, solver = len(y0), [], solver_from(times[0], None)
    way = np.sign(times[-1] - times[0])
    watch.advance(times[0], lambda t: y0)
    while solver.status == "running":
        solver.step()
        if solver.status == "failed":
            return None
        dense = functools.cache(solver.dense_output)  # An explicit solver has to work for it.

        def path(t: Any, dense: Any = dense, end: float = solver.t, last: Any = solver.y) -> Any:
            return (last if np.ndim(t) == 0 and t == end else dense()(t))[:n]

        if stiff:
            dense()
        # The user's own solver may have seen a pulse that this one steps over.
        inside = slice(*np.searchsorted(way * times, way * np.array([solver.t_old, solver.t])))
        for t in (*(times[inside] if watch.has_decisions else ()), solver.t):
            crossings = watch.advance(t, path)
            steps += [_Step(each.after.t, path, each) for each in crossings]
            if crossings and crossings[-1].is_jump:
                solver = solver_from(steps[-1].end, dense()(steps[-1].end))
                break
        else:
            steps.append(_Step(solver.t, path))
    return steps


def _solvers(
    rate: Rate,
    y0: np.ndarray,
    times: np.ndarray,
    states: np.ndarray,
    watch: Watch,
    *,
    stiff: bool,
    rtol: Any,
    atol: Any,
    max_step: float,
) -> Callable[..., Any]:
    """Return a maker of solvers for the state, and a perturbation forced as the true ones are."""
    n, probe = len(y0), Probe(rate)
    span = times[0], times[-1]
    size = np.max(np.abs(states), axis=1)
    size = np.where(size > 0, size, np.max(size) or 1.0)
    shape = size * np.random.default_rng(0).uniform(0.5, 1.0, n)
    looks = np.linspace(*span, 9)
    nearest = np.argmin(np.abs(times[:, None] - looks), axis=0)
    strength = max(abs(probe(t, states[:, k])[1]) for t, k in zip(looks, nearest, strict=True))
    forcing = shape / ((strength or 1.0) * abs(span[1] - span[0]))

    def nudged(z: np.ndarray) -> tuple[np.ndarray, float]:
        nudge = _NUDGE / max(np.max(np.abs(z[n:]) / size), _NUDGE)
        return z[:n] + nudge * z[n:], nudge

    def difference(t: float, nearby: np.ndarray, slope: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # The nudge may leave the function's domain.
            return np.nan_to_num(bare(rate(t, nearby)) - slope, posinf=0, neginf=0)

    def both(t: float, z: np.ndarray) -> np.ndarray:
        slope, mixture = probe(t, z[:n])
        if stiff:  # Newton's method would stall on the rounding error of a difference.
            response = jacobian(functools.partial(rate, t), z[:n]) @ z[n:]
        else:
            nearby, nudge = nudged(z)
            response = difference(t, nearby, slope) / nudge
            if watch.has_decisions:  # One of the two nudges may go over a jump.
                other = difference(t, 2 * z[:n] - nearby, slope) / -nudge
                response = np.where(np.abs(response) > 100 * np.abs(other), other, response)
        return np.concatenate([slope, response + mixture * forcing])

    def both_jacobian(t: float, z: np.ndarray) -> np.ndarray:
        nearby, nudge = nudged(z)
        here, there = (jacobian(functools.partial(rate, t), at) for at in (z[:n], nearby))
        return np.block([[here, np.zeros_like(here)], [(there - here) / nudge, here]])

    rtol = min(np.min(rtol), _TOLERANCE)
    if stiff:
        method = functools.partial(integrate.Radau, rtol=rtol, jac=both_jacobian)
    else:
        method = functools.partial(integrate.DOP853, rtol=np.repeat([rtol, _TOLERANCE], n))
    atol = np.concatenate([np.minimum(atol, _TOLERANCE * size), _TOLERANCE * size])
    start = np.concatenate([y0, shape])
    return lambda t, z: method(both, t, start if z is None else z, span[1], max_step, atol=atol)


def _explicit_step(rate: Rate, t: Any, h: Any, y: Any, slope: Any) -> tuple[Any, Any, Any]:
    """Take a step of DOP853. Return the new state, its rate, and the step's polynomial."""
    method = integrate.DOP853
    slope = rate(t, y) if slope is None else slope
    stages = [slope]

    def extend(weights: Any, nodes: Any) -> None:
        for row, node in zip(weights, nodes, strict=True):
            stages.append(rate(t + node * h, y + (h * row[: len(stages)]) @ np.stack(stages)))

    extend(method.A[1:], method.C[1:])
    change = (h * method.B) @ np.stack(stages)
    final = rate(t + h, y + change)
    stages.append(final)
    extend(method.A_EXTRA, method.C_EXTRA)
    ends = np.stack([y, change, h * slope - change, 2 * change - h * (final + slope)])
    return y + change, final, np.concatenate([ends, (h * method.D) @ np.stack(stages)])


def _implicit_step(rate: Rate, t: Any, h: Any, y: Any, changes: Any, atol: Any) -> tuple[Any, Any]:
    """Take a step of Radau IIA, given a good guess of the state's changes at its nodes.

    Once the values have converged, each further Newton step settles one more order of derivative.
    """
    n, step, state = len(y), bare(h), bare(y)
    slopes = [
        jacobian(functools.partial(rate, bare(t) + node * step), state + change)
        for node, change in zip(_NODES, changes, strict=True)
    ]
    coupled = np.block(
        [[a * slope for a, slope in zip(row, slopes, strict=True)] for row in _COLLOCATION]
    )
    inverse = np.linalg.inv(np.eye(3 * n) - step * coupled)
    settled = 0
    for _ in range(_NEWTON_STEPS + depth()):
        rates = np.stack([rate(t + node * h, y + changes[k]) for k, node in enumerate(_NODES)])
        update = np.reshape(inverse @ np.ravel((h * _COLLOCATION) @ rates - changes), (3, n))
        changes = changes + update
        settled += bool(np.all(np.abs(bare(update)) <= atol + _TOLERANCE * np.abs(state)))
        if settled > depth():
            break
    return y + changes[-1], np.concatenate([y[None], _CUBIC @ changes])
