"""Gives a call whose derivative is suspect the right one, from the points around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.api.calls import Call
from tapec.api.derivative import Derivative, Suspicion
from tapec.api.pullbacks import VectorJacobianProduct
from tapec.artifacts.checks import MISS
from tapec_runtime import kernels, nans, nests, vectors
from tapec_runtime.errors import NonFiniteError
from tapec_runtime.singular import inquiry, moves
from tapec_runtime.singular.events import Kind, Site, current
from tapec_runtime.tape.access import read
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.graph import Value, plain
from tapec_runtime.tape.repeats import Rewinds
from tapec_runtime.tape.results import record_call
from tapec_runtime.tape.snapshots import Snapshot
from tapec_runtime.thread_state import restoring
from tapec_runtime.vectors import flat_numbers, numbers_in, with_numbers

if TYPE_CHECKING:
    from tapec.api.neighbours import Neighbours
    from tapec.api.specialisation import Specialisation


class _Case:
    """A call that has been made by the code `found`, or on the tape, from the state `before`."""

    def __init__(
        self,
        derivative: Derivative,
        call: Call,
        found: Specialisation | None,
        before: Snapshot | None = None,
    ) -> None:
        self._derivative, self._call, self._found = derivative, call, found
        self._before, self._roots = before, _roots(derivative, call.args, call.kwargs)
        self._rewinds: Rewinds | None = None
        #: The places that may have had events, and whether the function calls a derivative.
        self.sites: Sequence[Site] = found.sites if found else ()
        self.is_nested = bool(found and found.is_nested)

    def settled(self, result: Any) -> Any:
        """Return a suspect result with its derivative made right."""
        derivative, position = self._derivative, self._derivative._position
        derivative._doubts += 1
        if isinstance(derivative, VectorJacobianProduct):
            return self._with_settling_pullback(result)
        if position is None or self.is_nested or isinstance(derivative.primal, Derivative):
            return self._settled(result, lambda whole: whole)  # Its value is a derivative too.
        part = self._settled(result[position], lambda whole: whole[position])
        return (*result[:position], part, *result[position + 1 :])

    def _with_settling_pullback(self, result: Any) -> Any:
        def value_in(whole: Any) -> np.ndarray:
            return flat_numbers(whole[0][0] if self._derivative._has_aux else whole[0])

        def is_same_call(other: Any) -> bool:
            """What the function reads may have changed by the time that the pullback is called."""
            return np.allclose(value_in(other), value, rtol=1e-12, atol=0, equal_nan=True)

        @restoring
        def settling_pull(cotangent: Any) -> Any:
            with _Listening() as events:
                gradients = pull(cotangent)
            self.sites = [*noticed, *events.of_kind(*Kind)]
            if not (self.sites or _has_nan(gradients)):
                return gradients
            return self._settled(gradients, lambda x: x[1].pull(plain(cotangent)), is_same_call)

        if self.sites and not self._before:
            self._before = Snapshot(self._roots, also=numbers_in(self._call.at(self._call.slots)))
        value, noticed = value_in(result), self.sites
        pull, result[1].pull = result[1].pull, settling_pull
        return result

    @restoring
    def _settled(
        self, nest: Any, part: Callable[[Any], Any], test: Callable[[Any], bool] | None = None
    ) -> Any:
        from tapec.api.neighbours import Outgrown

        while True:
            try:
                return self._inquired(nest, part, test)
            except Outgrown:
                assert self._found
                (self._found.probed or self._found).probers.clear()

    def _inquired(
        self, nest: Any, part: Callable[[Any], Any], test: Callable[[Any], bool] | None
    ) -> Any:
        numbers = numbers_in(nest)
        given = vectors.flattened(numbers)
        place = self._neighbours(part, given)
        if place is None or (test and not place.repeats(test)):
            inquiry.report_unchecked(self.sites)
            return nest
        if self._has_inner_search(place):  # On the tape, each derivative checks its own.
            return on_tape(self._derivative, self._call)
        answer = inquiry.settled(place, given, self.sites)
        if self._rewinds and self._rewinds.is_unsure:
            self._derivative._changes_state = True
        if np.array_equal(answer, given, equal_nan=True):
            return nest
        self._derivative._mendings += 1
        if self._found and np.isnan(given).any() and not np.isnan(answer).any():
            self._found.note_mended()
        leaves = filter(numbers_in, nests.leaves(nest))
        return with_numbers(nest, [*map(_replaced, leaves, vectors.unflattened(answer, numbers))])

    def _neighbours(self, part: Callable[[Any], Any], given: np.ndarray) -> Neighbours | None:
        """Return the points around the call, unless repeating it would show."""
        from tapec.api.neighbours import Neighbours
        from tapec.api.probers import conduct_of

        found, is_pure = self._found, bool(self._found and self._found.can_run_twice)
        rewinds = Rewinds(self._roots, self._before) if self._before or not is_pure else None
        self._rewinds = rewinds
        if rewinds and not is_pure:
            if not rewinds.is_possible:
                return None
            if found and rewinds.may_print and conduct_of(found).runs_unknown_code:
                found = None  # Only the tape can hold back what that code prints.
        return Neighbours(self._derivative, self._call, found, rewinds, part, given)

    def _has_inner_search(self, place: Neighbours) -> bool:
        found, derivative = self._found, self._derivative
        if not (found and found.is_nested and found.can_run_twice):
            return False
        if isinstance(derivative, VectorJacobianProduct) or isinstance(
            derivative.primal, Derivative
        ):
            return False
        centre = place.events(0.0, place.direction)
        return bool(centre and centre.of_kind(Kind.SEARCH))


def _roots(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return derivative.primal, *args, *kwargs.values()


def _learn(derivative: Derivative, before: Snapshot | None) -> None:
    """If the first call changes no state, later ones do without a snapshot."""
    if before and derivative._changes_state is None:
        derivative._changes_state = bool(before.changes())


def _replaced(leaf: Any, data: Any) -> Any:
    """Return new data for a leaf. One that an outer tape follows keeps its derivatives."""
    if not isinstance(leaf, Value):
        return data
    return record_call(lambda parts, _: [parts[0]], [read(leaf)[1]], [data], type(leaf))[0]


class _Listening:
    """Collects the events of a block, and then passes them on to any call around it."""

    def __enter__(self) -> TapeEvents:
        self._outer, self._events = current.events, TapeEvents(current.budget)
        current.events = self._events
        return self._events

    def __exit__(self, *exception: object) -> None:
        current.events = self._outer
        if self._outer:
            self._outer.merge(self._events)
            self._outer.is_nested = True


def on_tape(derivative: Derivative, call: Call) -> Any:
    """Make a call on the tape, and settle its result if that is suspect."""
    if current.step is not None:  # It is inside a repeated call, and moves with that.
        with _Listening():
            return derivative._on_tape(*_displaced(call, current.step))
    before, position = None, derivative._position
    if derivative._changes_state is not False:
        written = [*nests.leaves(call.at(call.slots))]
        before = Snapshot(_roots(derivative, call.args, call.kwargs), also=written)
    with _Listening() as events:
        result = derivative._on_tape(*call)
    _learn(derivative, before)
    if not (
        events.suspects
        or isinstance(derivative, VectorJacobianProduct)
        or _has_nan(result if position is None else result[position])
    ):
        return result
    case = _Case(derivative, call, None, before)
    case.sites, case.is_nested = events.of_kind(*Kind), events.is_nested
    return case.settled(result)


def _has_nan(nest: Any) -> bool:
    is_plain = type(nest) is np.ndarray or type(nest) is np.float64
    return kernels.any_nan(nest) if is_plain else kernels.any_nan(*numbers_in(nest))


def _displaced(call: Call, step: float) -> Call:
    def moved(leaf: Any) -> Any:
        return leaf + moves.displacement(plain(leaf), step) if numbers_in(leaf) else leaf

    return (
        call.replacing(call.slots, nests.map_leaves(moved, call.at(call.slots))) if step else call
    )


def debugged(derivative: Derivative, call: Call) -> Any:
    """Make a call under `debug_nans`. A NaN that the points around it mend is not reported."""
    roots = _roots(derivative, call.args, call.kwargs)
    before = Snapshot(roots, also=numbers_in(call.at(call.slots)))
    try:
        return on_tape(derivative, call)
    except NonFiniteError:
        if (rewinds := Rewinds(roots, before)).is_possible:
            with rewinds.hidden(), nans.unwatched(), np.errstate(all="ignore"):
                result = on_tape(derivative, call)
            if not (rewinds.is_unsure or nans.flaw_in(tuple(numbers_in(result)))):
                return result
        raise


def entry_for(derivative: Derivative, found: Specialisation, call: Call) -> Callable[..., Any]:
    """Return the entry of compiled code that has effects, or that has given way to its prober."""
    from tapec.api.probers import conduct_of, prober_for

    if found.can_run_twice:
        prober = prober_for(found, derivative, call)
        return prober.entry if prober else lambda *call: MISS
    written = conduct_of(found).written

    def entry(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        before = None
        if derivative._changes_state is not False:
            if (inputs := found.inputs_of(function, args, kwargs)) is MISS:
                return MISS
            before = Snapshot(_roots(derivative, args, kwargs), also=[inputs[at] for at in written])
        try:
            return found.entry(function, args, kwargs)
        except Suspicion as suspicion:
            result = suspicion.result
        finally:
            _learn(derivative, before)
        return _Case(derivative, Call.of(derivative, args, kwargs), found, before).settled(result)

    return entry


def after_compiled(
    derivative: Derivative, suspicion: Suspicion, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Settle the suspect result of compiled code that has no effects."""
    from tapec.api import probers

    found, result = suspicion.found, suspicion.result
    if result is MISS:
        return derivative._dispatch(args, kwargs)
    is_whole = not (isinstance(derivative, VectorJacobianProduct) or _has_nan(result))
    if is_whole and probers.has_only_usual_events(found, derivative.primal, args, kwargs):
        return result
    return _Case(derivative, Call.of(derivative, args, kwargs), found).settled(result)
