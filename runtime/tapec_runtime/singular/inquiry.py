"""Decides what a suspect derivative is, from the derivatives at the points around it.

An event that the points around share is part of the function, as the zero diagonal of a matrix of
distances is, and does no harm. One that they do not share is an accident of this point. If the
derivative then has one limit from all sides, that is its value. At a true kink the convention
stays, and an infinite slope is never given as a finite one.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tapec_runtime.errors import EscapeError, warn_at
from tapec_runtime.singular import differences, moves
from tapec_runtime.singular.events import Events, Kind, Site
from tapec_runtime.singular.extrapolation import Estimate, Limits, limits
from tapec_runtime.singular.neighbourhood import CLEAR_STEP, Neighbourhood

#: An iteration has work to do at this step, and a cache has no entry, whatever their tolerances.
_FAR_STEP = 2.0**-11
#: The units that are tried for a coordinate at zero, if a function hardly changes on a scale of 1.
_LARGE_UNITS = (2.0**10, 2.0**20, 2.0**30, 2.0**40)
#: Up to so many coordinates are moved one at a time, to tell a shortcut from a kink beside it.
_MOST_AXES = 256
_SOLVERS = "Give it the derivative of its solution with tapec.implicit, or use a SciPy solver."


def settled(place: Neighbourhood, given: np.ndarray, noticed: Sequence[Site]) -> np.ndarray:
    """Return the derivative, given what the real call found and noticed. May raise."""
    with np.errstate(all="ignore"):
        centre = place.events(0.0, place.direction)
        ours: np.ndarray | None = given
        if centre and (centre.of_kind(Kind.POLE) or np.isnan(given).any()):
            ours = place.derivative(0.0, place.direction)
        if centre and ours is not None and len(ours) == len(given):
            return _Inquiry(place, centre, ours).answer()
    report_unchecked(noticed)
    return place.by_chain_rule()


def report_unchecked(sites: Sequence[Site]) -> None:
    """For a call that cannot be repeated, raise or warn unless the chain rule can be trusted."""
    if site := next((each for each in sites if each.kind is Kind.DEGENERATE), None):
        raise EscapeError(
            f"The matrix in {site.name} is degenerate, so the derivative has to come from the "
            "points around this one. tapec cannot run the function there.",
            "Move files, iterators and checks that only this point passes out of the function.",
            site.location,
        )
    if site := next((each for each in sites if each.kind not in (Kind.POLE, Kind.ROUNDED)), None):
        place = site.location.brief if site.location else site.name
        warn_at(
            site.location,
            f"The derivative may be wrong at this point, which is a special case for {place}. "
            "tapec cannot check it, since the function cannot be run again unseen.",
            RuntimeWarning,
        )


class _Inquiry:
    def __init__(self, place: Neighbourhood, centre: Events, ours: np.ndarray) -> None:
        self._place, self._centre, self._ours = place, centre, ours
        self._eps, self._smallest_step = place.eps, 64 * place.eps
        #: The sites whose events are accidents, with their counts at the points around.
        self._accidents: dict[Site, int] = {}

    def answer(self) -> np.ndarray:
        place, centre = self._place, self._centre
        around = self._events_around() if centre.suspects else centre
        if around is None:  # The function is defined at this point alone.
            report_unchecked(centre.of_kind(Kind.DEGENERATE, Kind.CONVERGED))
            return place.by_chain_rule()
        searches = centre.of_kind(Kind.SEARCH) or around.of_kind(Kind.SEARCH)
        if searches and self._hides_slope():
            cause = "A search reaches its result by comparisons alone, so it has no derivative."
            raise EscapeError(cause, _SOLVERS, searches[0].location)
        self._accidents = {
            site: around.counts[site]
            for site in centre.of_kind(*set(Kind) - {Kind.SEARCH})
            if centre.counts[site] != around.counts[site] or site.kind is Kind.ROUNDED
        }
        if self._of_kind(Kind.CONVERGED, Kind.ROUNDED):
            self._smallest_step = _FAR_STEP
        if converged := self._of_kind(Kind.CONVERGED):
            if self._hides_slope():
                return self._from_afar(converged[0])
            if not (centre.is_nested or centre.is_steered):  # Or else its values prove nothing.
                self._accidents = {k: v for k, v in self._accidents.items() if k not in converged}
        if not (self._accidents or self._has_lone_nans()) or self._fits(place.direction):
            return self._ours
        return self._from_limits()

    def _of_kind(self, *kinds: Kind) -> list[Site]:
        return [site for site in self._accidents if site.kind in kinds]

    def _events_around(self) -> Events | None:
        steps = (sign * size for size in (CLEAR_STEP, self._eps**0.35) for sign in (1, -1))
        found = (self._place.events(step, self._place.direction) for step in steps)
        return next(filter(None, found), None)

    def _hides_slope(self) -> bool:
        lines = () if self._centre.is_steered else self._place.lines()
        return any(differences.hides_slope(line, self._eps) for line in lines)

    # Samples.

    def _sample(
        self, step: float, direction: np.ndarray, on_axis: bool = False
    ) -> np.ndarray | None:
        """Return the derivative at a step, or None if the accidents happen there too."""
        events = self._place.events(step, direction)
        if events and (self._all_recur if on_axis else self._any_recurs)(events.counts):
            return None
        found = self._place.derivative(step, direction) if events else None
        if found is None or len(found) != len(self._ours):
            return np.full(len(self._ours), np.nan)
        return found

    def _all_recur(self, counts: Counter[Site]) -> bool:
        is_same = [counts[site] == self._centre.counts[site] for site in self._accidents]
        return bool(is_same) and all(is_same)

    def _any_recurs(self, counts: Counter[Site]) -> bool:
        def recurs(site: Site, usual: int) -> bool:
            if site.kind is Kind.CONVERGED:
                return counts[site] == self._centre.counts[site]
            is_back = counts[site] > usual or counts[site] == self._centre.counts[site]
            # Rounding decides the count of some sites, which then tells nothing.
            return is_back and all(each.counts[site] == usual for each in self._further_events)

        return any(
            recurs(*each) for each in self._accidents.items() if each[0].kind is not Kind.ROUNDED
        )

    @functools.cached_property
    def _further_events(self) -> list[Events]:
        steps = (CLEAR_STEP * each for each in (-1, 0.61, -0.37, 0.13))
        return [*filter(None, (self._place.events(step, self._place.direction) for step in steps))]

    # Quick tests.

    def _has_lone_nans(self) -> bool:
        """Tell whether the derivative has a NaN that the points next to this one do not."""
        if not (lost := np.isnan(self._ours)).any():
            return False
        found = (self._sample(sign * self._eps**0.35, self._place.direction) for sign in (1, -1))
        return any(each is not None and np.isfinite(each[lost]).any() for each in found)

    def _fits(self, direction: np.ndarray, on_axis: bool = False) -> bool:
        """Tell whether the derivative is the mean of both sides, or the limit of one."""
        ours, step = self._ours, self._eps**0.35
        if not np.isfinite(ours).all():
            return False
        allowed = self._eps**0.55 * (np.abs(ours) + np.max(np.abs(ours), initial=0) / 100)
        left, right = (self._sample(sign * step, direction, on_axis) for sign in (-1, 1))
        # A function that has died away at both steps may have a smaller scale than they do.
        if left is None or right is None or not (left.any() or right.any()):
            return False
        fits = np.abs((left + right) / 2 - ours) <= allowed
        for sign, near in () if self._of_kind(Kind.POLE) else ((-1, left), (1, right)):
            far = None if fits.all() else self._sample(2 * sign * step, direction, on_axis)
            if far is not None and (is_side := np.abs(2 * near - far - ours) <= allowed).any():
                # At a true kink that holds on any scale, however small.
                close = self._sample(sign * self._eps**0.8, direction, on_axis)
                fits |= is_side & (
                    close is None or np.abs(close - ours) <= np.abs(near - ours) + allowed
                )
        return bool(fits.all())

    # Limits.

    def _limits(self, direction: np.ndarray, on_axis: bool = False) -> Limits:
        sample = functools.partial(self._sample, direction=direction, on_axis=on_axis)
        return limits(sample, len(self._ours), self._eps, self._smallest_step)

    def _best_limits(self) -> tuple[Limits, np.ndarray]:
        """Return the limits, and the units of the coordinates in which they were found."""
        direction, is_zero = self._place.direction, moves.at_zero(self._place.point)
        found, units = self._limits(direction), np.ones(len(direction))
        for unit in _LARGE_UNITS if is_zero.any() else ():
            if not found.is_noisy or found.step < CLEAR_STEP:
                break
            wider = self._limits(direction * np.where(is_zero, unit, 1))
            before, after = (
                np.nansum(np.fmin(x.left.error, x.right.error)) for x in (found, wider)
            )
            if after > before:
                break
            found, units = wider, np.where(is_zero, unit, 1)
        return found, units

    def _from_afar(self, site: Site) -> np.ndarray:
        """Return the limit from points so far away that the iteration has work to do."""
        limit, is_smooth = self._limits(self._place.direction).common()
        if not is_smooth.all():
            cause = "An iteration starts too near its solution for its passes to give a derivative."
            raise EscapeError(cause, _SOLVERS, site.location)
        return limit.rounded_to(self._ours)

    def _from_limits(self) -> np.ndarray:
        place, (found, units) = self._place, self._best_limits()
        limit, is_smooth = found.common()
        is_smooth &= self._is_limit_elsewhere(limit, 4 * found.step * units)
        answer = limit.rounded_to(self._ours)
        if is_smooth.all() and np.array_equal(answer, self._ours):
            return answer
        plain = place.by_chain_rule()
        if is_smooth.all() and np.allclose(answer, plain, rtol=self._eps**0.75, atol=0):
            return plain  # Whether a tie is its own case, which is slow to tell, would not matter.
        if self._of_kind(Kind.TIE) and self._is_own_case(found.step * units.max()):
            return plain
        answer, has_value = np.where(is_smooth, answer, plain), np.isfinite(plain)
        is_wrong = found.excludes(plain)
        if (is_kink := ~is_smooth & found.both_converge()).any():
            # Where three or more cases meet, two opposite sides can agree by chance.
            answer = np.where(has_value, self._beside_kinks(found, plain), answer)
            # The chain rule has no convention for a pole, so it gets that of `abs`.
            is_lost = ~has_value | (is_wrong & bool(self._of_kind(Kind.POLE)))
            answer = np.where(is_kink & is_lost, found.middle(), answer)
        if self._of_kind(Kind.KINK, Kind.DEGENERATE):
            is_wrong |= ~found.both_converge(0.01)
        return np.where(~is_smooth & ~is_kink & has_value & is_wrong, np.nan, answer)

    def _is_own_case(self, step: float) -> bool:
        """Tell whether a tie's branch is no shortcut: it has its own value, or rounds a corner."""
        place = self._place
        if differences.jumps(place.values, step, self._eps):
            return True
        has_width = self._sample(64 * self._eps, place.direction) is None
        return has_width and any(differences.bends(x, step, self._eps) for x in place.lines()[:-1])

    def _is_limit_elsewhere(self, limit: Estimate, steps: np.ndarray) -> np.ndarray:
        """Mark the elements that another direction does not take to some other value."""
        step, point = steps.min(initial=1), self._place.point
        same, other = (
            self._sample(step, steps / step * moves.direction(point, seed)) for seed in (0, 1)
        )
        if same is None or other is None:
            return np.ones(len(self._ours), bool)
        nearby = np.abs(same - limit.value) + limit.error + self._eps**0.25 * np.abs(limit.value)
        return ~(np.abs(other - limit.value) > 100 * (nearby + np.median(nearby)))

    def _beside_kinks(self, found: Limits, plain: np.ndarray) -> np.ndarray:
        """Correct the elements that no convention explains, moving one coordinate at a time."""
        place, answer = self._place, plain
        if not (is_odd := found.excludes(plain)).any():
            return plain
        if self._of_kind(Kind.DEGENERATE):  # No one coordinate need break all its ties.
            return np.where(is_odd, found.middle(), plain)
        if len(place.direction) > _MOST_AXES:
            return plain
        for axis in np.diag(place.direction):
            events = place.events(CLEAR_STEP, axis) or place.events(-CLEAR_STEP, axis)
            if events and not (self._all_recur(events.counts) or self._fits(axis, on_axis=True)):
                along = self._limits(axis, on_axis=True)
                answer = np.where(along.excludes(plain), along.middle(), answer)
        return answer
