"""Plans the steps of an ODE's derivative, on plain values.

It marches until the rate's decisions change, and looks into the change. At a jump the step is cut.
If the jump moves, steps of no length follow, whose length has the derivatives of the delay.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime import faults
from tapec_runtime.rules.solving import marching, runge_kutta
from tapec_runtime.rules.solving.jumps import Crossing, Instruments, Unfollowable, Watch
from tapec_runtime.rules.solving.marching import BEGIN, END, MATRIX, STATE, SWEEPS, Position
from tapec_runtime.rules.solving.probes import blocks_for

# Derivatives are never solved for more loosely than the first, whatever the user allows the state,
# or more tightly than the second.
_LOOSEST, _TIGHTEST = 1e-7, 1e-13
# A step passes at most twice this many of the times that the library has needed. Those show where
# something happens, such as a pulse, that a longer step might miss.
_TIMES_PER_STOP = 24
_MOST_STEPS = 200_000


class Course(NamedTuple):
    """What the library's own solve has shown, and was asked for."""

    #: The times at which it called the rate.
    seen: list[float]
    end: float
    #: Its states, one in each column.
    states: np.ndarray
    is_stiff: bool
    rtol: Any
    atol: Any
    max_step: float
    fault: int
    #: The times at which the solution is read, or None for any.
    wanted: np.ndarray | None
    #: With a rate that has set some of the state to zero: the times of the states.
    clamped: np.ndarray | None = None


class Kernels(NamedTuple):
    march: Callable[..., Any]
    #: The rate's Jacobian times a vector, if the problem may be stiff.
    product: Callable[..., Any] | None
    instruments: Instruments | None


class Plan(NamedTuple):
    #: A row for each step, as `marching` lays it out.
    steps: np.ndarray
    #: For each step: how many stages it has, where its polynomial is kept, and for one of no length
    #: which margin gives its derivatives. Place 0 is for the steps that are not read.
    roles: np.ndarray
    #: For a step of no length, how fast its margin changes.
    speeds: np.ndarray
    inverses: np.ndarray
    shelf: Any
    #: The ends of the steps that are kept, but for the last, times the direction of time.
    borders: np.ndarray
    way: float
    is_stiff: bool
    fault: int
    nodes: np.ndarray
    feeds: np.ndarray
    weights: np.ndarray
    powers: np.ndarray
    errors: np.ndarray


def example_plan() -> Plan:
    row, table = np.zeros(1), np.zeros((1, 1))
    method = runge_kutta.Method(row, table, row, table, table)
    roles, inverses = np.zeros((1, 1), np.int64), np.zeros((1, 1, 1, 1))
    return Plan(table, roles, row, inverses, None, row, 0.0, False, 0, *method)


class _Mesh:
    def __init__(self, kernels: Kernels, course: Course, start: float, order: int) -> None:
        self._kernels, self._course, self._order = kernels, course, order
        self.is_stiff = course.is_stiff
        self.method = runge_kutta.RADAU if course.is_stiff else runge_kutta.explicit()
        self._settings, self._peak = _settings(course, start)
        n = len(course.states)
        self.shelf = runge_kutta.Shelf(kernels.product, n) if kernels.product else []
        self.tables: list[np.ndarray] = []
        self.inverses = [np.empty((0, 3, 2 * n, 2 * n))]
        self.count = 0
        #: By its number, the crossing of each step that has no length.
        self.crossings: dict[int, Crossing] = {}
        self.watch = None
        if kernels.instruments:
            floor = np.abs(course.states).max(axis=1) / abs(course.end - start)
            first = self._settings.stops[1] - start
            self.watch = Watch(kernels.instruments, (start, course.end), first, order, floor)

    def build(self, start: float, y0: np.ndarray, probe: np.ndarray, most: int) -> bool:
        """Tell whether the end can be reached in so many steps."""
        blocks, stops, watch = blocks_for(self._order), self._settings.stops, self.watch
        z, peaks = np.concatenate([y0, *[probe] * (blocks - 1)]), np.zeros(blocks)
        peaks[0] = self._peak
        here = Position(
            np.float64(start), z, min(stops[1] - start, (stops[-1] - start) / 16, key=abs), peaks
        )
        if watch:
            watch.begin(start, y0)
        for end, state in (*self._checks(), (self._course.end, None)):
            while (end - here.t) / here.h > 0:
                here, rises, ending = self._march(here, end, watch.expected if watch else np.nan)
                if ending == marching.STUCK or self.count > most:
                    return False
                if watch and ending == marching.SWITCHED:
                    here = self._past_switch(watch, here, rises)
            if state is not None and self._strays(here.z[: len(y0)], state):
                raise Unfollowable(faults.STATE_WRITTEN)
        return True

    def _checks(self) -> list[tuple[float, np.ndarray]]:
        """Return some of the library's times and states, if the rate has changed those."""
        times, states = self._course.clamped, self._course.states
        if times is None:
            return []
        return [(times[k], states[:, k]) for k in np.linspace(0, len(times) - 1, 16).astype(int)]

    def _strays(self, found: np.ndarray, state: np.ndarray) -> bool:
        """Tell whether a state is further from the library's than its tolerance explains."""
        course = self._course
        allowed = course.atol + course.rtol * np.abs(course.states).max(axis=1)
        return bool(np.any(np.abs(found - state) > 10 * allowed))

    def _march(self, here: Position, end: float, expected: float) -> tuple[Position, Any, int]:
        given = np.float64(end), np.float64(expected), self._settings, self.method, self.shelf
        steps, inverses, *position, rises, ending = self._kernels.march(here, *given)
        if len(inverses):
            steps[:, MATRIX] += sum(map(len, self.inverses))
            self.inverses.append(inverses)
        self.tables.append(steps)
        self.count += len(steps)
        return Position(*position), rises, ending

    def _past_switch(self, watch: Watch, here: Position, rises: np.ndarray) -> Position:
        """Look into the last step. If it has a switch that matters, end it there instead."""
        last, stops = self.tables[-1][-1], self._settings.stops
        t, h, n = last[BEGIN], last[END] - last[BEGIN], len(last) - STATE
        z = here.z - self.method.weights @ rises
        z[:n] = last[STATE:]
        state, probe = (
            marching.stretch_of(self.method, t, h, z[at], rises[:, at])
            for at in (slice(n), slice(n, 2 * n))
        )
        looks = marching.FEWEST_LOOKS + int(marching.LOOKS * h / (stops[-1] - stops[0]))
        crossing = watch.advance(state, t, here.t, looks, probe, False)
        if crossing is None:
            return here
        self.tables[-1], self.count = self.tables[-1][:-1], self.count - 1
        before, after, there = crossing.before, crossing.after, Position(t, z, h, here.peaks)
        while (before.t - there.t) / h > 0:
            there, _, ending = self._march(there, before.t, np.nan)
            if ending == marching.STUCK:
                raise Unfollowable(faults.UNRESOLVED)
        if watch.is_timed(crossing, there.z[:n]):  # Then this state is the more accurate.
            before, after = before._replace(y=there.z[:n]), after._replace(y=there.z[:n])
        for _ in range(self._order if crossing.margin else 0):
            row = np.concatenate([last[:STATE], before.y])
            row[:MATRIX] = before.t, before.t, self._order, 0.0
            self.tables.append(row[None])
            self.crossings[self.count], self.count = crossing, self.count + 1
        z = np.concatenate([after.y, there.z[n:]])
        z[n : 2 * n] += crossing.delay * (before.slope - after.slope)
        return Position(
            after.t, z, np.copysign(max(abs(h), abs(stops[-1] - t) / 64), h), there.peaks
        )


def _settings(course: Course, start: float) -> tuple[marching.Settings, float]:
    """Return the settings of a march, and the peak of the state."""
    asked = max(float(np.min(course.rtol)), _TIGHTEST)
    rtol = min(asked, _LOOSEST)
    sizes = np.fmin(np.abs(course.states).max(axis=1), 1e300)
    scales = np.empty((3, len(sizes)))
    scales[0] = np.multiply(course.atol, rtol / asked)
    scales[1] = sizes + scales[0] / rtol + 1e-290
    scales[2] = 1e-15 * sizes + 1e-300
    span, way = abs(course.end - start), np.sign(course.end - start)
    seen = way * np.array(sorted(set(course.seen))[:: int(way)][::_TIMES_PER_STOP])
    inner = way * seen[(way * start < seen) & (seen < way * course.end)]
    stops = np.concatenate([[start], inner, [course.end, course.end]])
    matrices = 12 * len(sizes) ** 2 * (course.is_stiff and runge_kutta.is_small(len(sizes)))
    room = min(max(2**19 // (len(sizes) + matrices), 8), 256)
    longest = np.float64(min(course.max_step, span))
    settings = marching.Settings(np.float64(rtol), scales, stops, longest, course.is_stiff, room)
    return settings, float((sizes / scales[1]).max(initial=0))


@np.errstate(all="ignore")
def planned(kernels: Kernels, course: Course, initial: Any, order: int, fault: int) -> Plan:
    start, y0, probe = float(initial[0]), initial[1], initial[2]
    if course.end == start:  # The solution still has a slope there.
        course = course._replace(end=start + 1e-6 * max(abs(start), 1))
    fault, mesh = course.fault or fault, _Mesh(kernels, course, start, order)
    try:
        # The library may have found the state not stiff only because it is at rest.
        may_retry = kernels.product and not course.is_stiff
        most = len(course.seen) + 300 if may_retry else 10 * len(course.seen) + _MOST_STEPS
        if not (fault or mesh.build(start, y0, np.nan_to_num(probe), most)):
            if may_retry:
                return planned(kernels, course._replace(is_stiff=True), initial, order, fault)
            fault = faults.UNRESOLVED
    except Unfollowable as refusal:
        fault = refusal.args[0]
    if fault:  # A step with no stages calls nothing.
        mesh.tables = [np.concatenate([[start, course.end, 0, 0, 0], y0])[None]]
        mesh.crossings, mesh.is_stiff = {}, False
    steps = np.concatenate(mesh.tables)
    way, roles = float(np.sign(course.end - start)), np.zeros((len(steps), 3), np.int64)
    speeds = np.ones(len(steps))
    for number, crossing in mesh.crossings.items():
        roles[number, 2], speeds[number] = crossing.margin, crossing.speed
    kept = np.flatnonzero(roles[:, 2] == 0)
    if course.wanted is not None:
        places = np.searchsorted(way * steps[kept[:-1], END], way * course.wanted)
        kept = kept[np.flatnonzero(np.bincount(places))] if len(places) else kept[:1]
    roles[:, 0] = len(mesh.method.nodes) if mesh.is_stiff else runge_kutta.MAIN_STAGES
    roles[kept, 0], roles[kept, 1] = len(mesh.method.nodes), np.arange(1, len(kept) + 1)
    steps[:, SWEEPS] += mesh.is_stiff * (order - 1)
    fault = fault or (mesh.watch.fault if mesh.watch else 0)
    inverses, borders = np.concatenate(mesh.inverses), way * steps[kept[:-1], END]
    return Plan(
        steps, roles, speeds, inverses, mesh.shelf, borders, way, mesh.is_stiff, fault, *mesh.method
    )
