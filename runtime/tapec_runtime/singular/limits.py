"""Decides what a suspect derivative is, from the derivatives at the points around it.

An event that the points around share is part of the function, as the zero diagonal of a matrix of
distances is, and does no harm. One that they do not share is an accident of this point. If the
derivative then has one limit from all sides, that is its value. At a true kink the convention
stays, and an infinite slope is never given as a finite one.
"""

from __future__ import annotations

import abc
import functools
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.singular import differences, vectors
from tapec_runtime.singular.events import Events, Kind, Site
from tapec_runtime.singular.extrapolation import Estimate, Limits, limits

#: This step leaves any tolerance behind, and hardly changes what else a function does.
CLEAR_STEP = 2.0**-8
#: An iteration has work to do at this step, whatever its tolerance.
_FAR_STEP = 2.0**-11
#: Up to so many coordinates are moved one at a time, to tell a shortcut from a kink beside it.
_MOST_AXES = 256
_SOLVERS = "Give it the derivative of its solution with tapec.implicit, or use a SciPy solver."


class Neighbourhood(abc.ABC):
    """Repeats one call at points around its own. Arguments and results are flat real vectors.

    A method that takes a step gives None where the call fails.
    """

    def __init__(self, point: Sequence[Any]) -> None:
        self.point = point
        self.eps, self.direction = vectors.precision(point), vectors.direction(point)
        self._latest: tuple[float, np.ndarray | None, Any] = 0.0, None, None

    @abc.abstractmethod
    def look(self, step: float, direction: np.ndarray) -> tuple[Events, np.ndarray | None] | None:
        """Return the events at a point and, if it comes at no further cost, the derivative."""

    def _looked(self, step: float, direction: np.ndarray) -> Any:
        if self._latest[0] != step or self._latest[1] is not direction:
            self._latest = step, direction, self.look(step, direction)
        return self._latest[2] or (None, None)

    def events(self, step: float, direction: np.ndarray) -> Events | None:
        return self._looked(step, direction)[0]  # type: ignore[no-any-return]

    def derivative(self, step: float, direction: np.ndarray) -> np.ndarray | None:
        """Return the derivative, to which a pole with a finite value adds nothing."""
        return self._looked(step, direction)[1]  # type: ignore[no-any-return]

    @abc.abstractmethod
    def by_chain_rule(self) -> np.ndarray:
        """Return the derivative at the point itself, with every inf and NaN of its poles."""

    def values(self, step: float) -> np.ndarray | None:
        """Return the function's own result along `direction`, if that can be trusted."""
        return None

    def lines(self) -> Sequence[differences.Line]:
        """Return the function along `direction`, and then its derivatives below this order."""
        return ()


def settled(place: Neighbourhood, given: np.ndarray, noticed: Sequence[Site]) -> np.ndarray:
    """Return the derivative, given what the real call found and noticed. May raise."""
    with np.errstate(all="ignore"):
        centre = place.events(0.0, place.direction)
        ours: np.ndarray | None = given
        if centre and (centre.of_kind(Kind.POLE) or np.isnan(given).any()):
            ours = place.derivative(0.0, place.direction)
        if centre is None or ours is None or len(ours) != len(given):
            return unverified(place.by_chain_rule(), noticed)
        return _Inquiry(place, centre, ours).answer()


def unverified(derivative: np.ndarray, sites: Sequence[Site]) -> np.ndarray:
    """Return the chain rule's derivative for a call that cannot be repeated, or raise."""
    for site in sites:
        if site.kind is Kind.DEGENERATE:
            raise EscapeError(
                f"The matrix in {site.name} is degenerate, so the derivative has to come from the "
                "points around this one. tapec cannot run the function there.",
                "Move files, iterators and checks that only this point passes out of the function.",
                site.location,
            )
    for site in (each for each in sites if each.kind is not Kind.POLE):
        place = f" at {site.location.brief}" if site.location else ""
        warnings.warn(
            f"The derivative may be wrong at this point, since {site.name}{place} is on the edge "
            "between two cases. tapec cannot check it, as the function cannot be run again unseen.",
            RuntimeWarning,
            stacklevel=2,
        )
        break
    return derivative


class _Inquiry:
    def __init__(self, place: Neighbourhood, centre: Events, ours: np.ndarray) -> None:
        self.place, self.centre, self.ours = place, centre, ours
        self.eps = place.eps
        self.smallest = 64 * place.eps
        #: The sites whose events are accidents, with their counts at the points around.
        self.accidents: dict[Site, int] = {}

    def answer(self) -> np.ndarray:
        place, centre = self.place, self.centre
        around = self._events_around() if centre.suspects else centre
        if around is None:  # The function is defined at this point alone.
            return unverified(
                place.by_chain_rule(), centre.of_kind(Kind.DEGENERATE, Kind.CONVERGED)
            )
        searches = centre.of_kind(Kind.SEARCH) or around.of_kind(Kind.SEARCH)
        if searches and self._hides_slope():
            cause = "A search reaches its result by comparisons alone, so it has no derivative."
            raise EscapeError(cause, _SOLVERS, searches[0].location)
        self.accidents = {
            site: around.counts[site]
            for site in centre.of_kind(*set(Kind) - {Kind.SEARCH})
            if centre.counts[site] != around.counts[site]
        }
        if converged := self._of_kind(Kind.CONVERGED):
            self.smallest = _FAR_STEP
            if self._hides_slope():
                return self._from_afar(converged[0])
            if not centre.is_nested:  # Or else its values prove nothing.
                self.accidents = {k: v for k, v in self.accidents.items() if k not in converged}
        if not (self.accidents or self._has_lone_nans()) or self._fits(place.direction):
            return self.ours
        return self._from_limits()

    def _of_kind(self, *kinds: Kind) -> list[Site]:
        return [site for site in self.accidents if site.kind in kinds]

    def _events_around(self) -> Events | None:
        steps = (sign * size for size in (CLEAR_STEP, self.eps**0.35) for sign in (1, -1))
        found = (self.place.events(step, self.place.direction) for step in steps)
        return next(filter(None, found), None)

    def _hides_slope(self) -> bool:
        lines = () if self.centre.is_steered else self.place.lines()
        return any(differences.hides_slope(line, self.eps) for line in lines)

    def _has_lone_nans(self) -> bool:
        """Tell whether the derivative has a NaN that the points next to this one do not."""
        if not (lost := np.isnan(self.ours)).any():
            return False
        steps = (sign * self.eps**0.35 for sign in (1, -1))
        found = (self._sample(step, self.place.direction) for step in steps)
        return any(each is not None and np.isfinite(each[lost]).any() for each in found)

    def _sample(self, step: float, direction: np.ndarray) -> np.ndarray | None:
        """Return the derivative at a step, or None if the accidents happen there too."""
        events = self.place.events(step, direction)
        if events and self._recur(events.counts, direction):
            return None
        found = self.place.derivative(step, direction) if events else None
        is_defined = found is not None and len(found) == len(self.ours)
        return found if is_defined else np.full(len(self.ours), np.nan)

    def _recur(self, counts: Counter[Site], direction: np.ndarray) -> bool:
        at_centre = self.centre.counts
        if direction is not self.place.direction:  # It may not end them all.
            return bool(self.accidents) and all(counts[s] == at_centre[s] for s in self.accidents)
        return any(
            counts[site] == at_centre[site]
            or (counts[site] > usual and site.kind is not Kind.CONVERGED)
            for site, usual in self._steady.items()
        )

    @functools.cached_property
    def _steady(self) -> dict[Site, int]:
        """The accidents whose count is the same all around. Rounding decides that of some."""
        steps = (CLEAR_STEP * each for each in (-1, 0.61, -0.37, 0.13))
        others = [*filter(None, (self.place.events(step, self.place.direction) for step in steps))]
        return {
            site: usual
            for site, usual in self.accidents.items()
            if site.kind is Kind.CONVERGED or all(each.counts[site] == usual for each in others)
        }

    def _fits(self, direction: np.ndarray) -> bool:
        """Tell cheaply that the derivative is the mean of both sides, or the limit of one."""
        if not np.isfinite(self.ours).all():
            return False
        step = self.eps**0.35
        allowed = self.eps**0.55 * (np.abs(self.ours) + np.max(np.abs(self.ours), initial=0) / 100)
        left, right = self._sample(-step, direction), self._sample(step, direction)
        # A function that has died away at both steps may have a smaller scale than they do.
        if left is None or right is None or np.all(left == 0) & np.all(right == 0):
            return False
        fits = np.abs((left + right) / 2 - self.ours) <= allowed
        for sign, near in ((-1, left), (1, right)):
            if not fits.all() and (far := self._sample(2 * sign * step, direction)) is not None:
                fits |= np.abs(2 * near - far - self.ours) <= allowed
        return bool(fits.all())

    def _limits(self, direction: np.ndarray) -> Limits:
        return limits(lambda t: self._sample(t, direction), len(self.ours), self.eps, self.smallest)

    def _from_afar(self, site: Site) -> np.ndarray:
        """Return the limit from points so far away that the iteration has work to do."""
        found = self._limits(self.place.direction)
        limit, is_smooth = _common(found, self.eps)
        if not is_smooth.all():
            cause = "An iteration starts at its solution, so its passes do not give a derivative."
            raise EscapeError(cause, _SOLVERS, site.location)
        return self._rounded(limit)

    def _rounded(self, limit: Estimate) -> np.ndarray:
        """Return a limit, or the chain rule's value or zero where it is not told from them."""
        value = np.where(np.abs(limit.value) <= 4 * limit.error, 0, limit.value)
        return np.where(np.abs(limit.value - self.ours) <= 4 * limit.error, self.ours, value)

    def _from_limits(self) -> np.ndarray:
        place = self.place
        found = self._limits(place.direction)
        limit, is_smooth = _common(found, self.eps)
        is_smooth &= self._is_limit_elsewhere(limit, found.step)
        answer = np.where(is_smooth, self._rounded(limit), self.ours)
        if is_smooth.all() and np.array_equal(answer, self.ours):
            return answer
        plain = place.by_chain_rule()
        if self._of_kind(Kind.TIE) and differences.jumps(place.values, found.step, self.eps):
            return plain
        is_kink = ~is_smooth & _both_converge(found, self.eps)
        answer = np.where(is_smooth, answer, plain)
        if is_kink.any():
            # Where three or more cases meet, two opposite sides can agree by chance.
            answer = np.where(np.isfinite(plain), self._beside_kinks(found, plain), answer)
            answer = np.where(is_kink & ~np.isfinite(plain), _middle(found), answer)
        is_lost = ~is_smooth & ~is_kink & np.isfinite(plain)
        if not self._of_kind(Kind.KINK, Kind.DEGENERATE):
            is_lost &= _is_outside(found, plain, self.eps)
        return np.where(is_lost, np.nan, answer)

    def _is_limit_elsewhere(self, limit: Estimate, step: float) -> np.ndarray:
        """Mark the elements that another direction does not take to some other value."""
        place, step = self.place, 4 * step
        directions = place.direction, vectors.direction(place.point, seed=1)
        same, other = (self._sample(step, each) for each in directions)
        if same is None or other is None:
            return np.ones(len(self.ours), bool)
        nearby = np.abs(same - limit.value) + limit.error + self.eps**0.25 * np.abs(limit.value)
        return ~(np.abs(other - limit.value) > 100 * (nearby + np.median(nearby)))

    def _beside_kinks(self, found: Limits, plain: np.ndarray) -> np.ndarray:
        """Correct the elements that no convention explains, moving one coordinate at a time."""
        place, answer = self.place, plain
        if not (is_odd := _is_outside(found, plain, self.eps)).any():
            return plain
        if len(place.direction) > _MOST_AXES:
            return np.where(is_odd & bool(self._of_kind(Kind.DEGENERATE)), np.nan, plain)
        for axis in np.eye(len(place.direction)):
            direction = axis * place.direction
            events = place.events(CLEAR_STEP, direction) or place.events(-CLEAR_STEP, direction)
            if events and not self._recur(events.counts, direction) and not self._fits(direction):
                along = self._limits(direction)
                answer = np.where(_is_outside(along, plain, self.eps), _middle(along), answer)
        return answer


def _agree(a: Estimate, b: Estimate, eps: float) -> np.ndarray:
    return np.abs(a.value - b.value) <= 10 * (a.error + b.error) + eps**0.6 * np.abs(a.value)


def _better(a: Estimate, b: Estimate, takes_second: np.ndarray) -> Estimate:
    return Estimate(*(np.where(takes_second, y, x) for x, y in zip(a, b, strict=True)))


def _common(found: Limits, eps: float) -> tuple[Estimate, np.ndarray]:
    """Return the best estimate, and mark where it is the limit on each side that has one."""
    left, right, mean, _ = found
    best = _better(left, right, right.error < left.error)
    best = _better(best, mean, (mean.error < best.error) & _agree(mean, best, eps))
    are_equal = _both_converge(found, eps) & _agree(left, right, eps)
    is_edge = np.isnan(left.scale) | np.isnan(right.scale)
    return best, (are_equal | is_edge) & best.is_within(eps ** (1 / 3))


def _both_converge(found: Limits, eps: float) -> np.ndarray:
    return found.left.is_within(eps**0.25) & found.right.is_within(eps**0.25)


def _middle(found: Limits) -> np.ndarray:
    left, right = found.left, found.right
    middle, error = (left.value + right.value) / 2, left.error + right.error
    return np.where(np.abs(middle) <= 4 * error, 0, middle)


def _is_outside(found: Limits, value: np.ndarray, eps: float) -> np.ndarray:
    """Mark the elements that are clearly not between the limits of the two sides."""
    left, right = found.left, found.right
    slack = 30 * (left.error + right.error) + eps**0.5 * np.fmax(abs(left.value), abs(right.value))
    low, high = np.minimum(left.value, right.value), np.maximum(left.value, right.value)
    return (value < low - slack) | (value > high + slack)
