"""Gives a call whose derivative is suspect the right one, from the points around it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.derivatives.calls import Call
from tapec.derivatives.derivative import MISS, Derivative, Suspicion
from tapec.derivatives.pullbacks import VectorJacobianProduct
from tapec_runtime import kernels, nans, nests
from tapec_runtime.errors import NonFiniteError
from tapec_runtime.singular import inquiry, vectors
from tapec_runtime.singular.events import Kind, Site, current
from tapec_runtime.singular.vectors import flat_numbers, numbers_in, with_numbers
from tapec_runtime.tape.access import read
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.graph import Value, plain
from tapec_runtime.tape.repeats import Rewinds
from tapec_runtime.tape.results import record_call
from tapec_runtime.tape.snapshots import Snapshot

if TYPE_CHECKING:
    from tapec.derivatives.neighbours import Neighbours
    from tapec.derivatives.specialisation import Specialisation


class _Case:
    """One call, from before it is made until its derivative is settled."""

    def __init__(self, derivative: Derivative, call: Call, found: Specialisation | None) -> None:
        self._derivative, self.call, self._found = derivative, call, found
        self._before: Snapshot | None = None
        self._rewinds: Rewinds | None = None
        #: The places that may have had events, and whether the function calls a derivative.
        self.sites: Sequence[Site] = found.sites if found else ()
        self.is_nested = bool(found and found.is_nested)

    @property
    def roots(self) -> tuple[Any, ...]:
        return self._derivative.primal, *self.call.args, *self.call.kwargs.values()

    @contextlib.contextmanager
    def undoable(self, written: Callable[[], Sequence[Any]]) -> Iterator[None]:
        """Save the state before the real call, unless the first call showed it to change none."""
        if self._derivative._changes_state is not False:
            self._before = Snapshot(self.roots, also=written())
        yield
        if self._before and self._derivative._changes_state is None:
            self._derivative._changes_state = bool(self._before.changes())

    def settled(self, result: Any) -> Any:
        """Return a suspect result with its derivative made right."""
        derivative, position = self._derivative, self._derivative._position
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

        def settling_pull(cotangent: Any) -> Any:
            with _listening() as events:
                gradients = pull(cotangent)
            self.sites = [*noticed, *events.of_kind(*Kind)]
            if not (self.sites or kernels.any_nan(*numbers_in(gradients))):
                return gradients
            return self._settled(gradients, lambda x: x[1].pull(plain(cotangent)), is_same_call)

        if self.sites and not self._before:
            self._before = Snapshot(self.roots, also=numbers_in(self.call.at(self.call.slots)))
        value, noticed = value_in(result), self.sites
        pull, result[1].pull = result[1].pull, settling_pull
        return result

    def _settled(
        self, nest: Any, part: Callable[[Any], Any], test: Callable[[Any], bool] | None = None
    ) -> Any:
        numbers = numbers_in(nest)
        given = vectors.flattened(numbers)
        place = self._neighbours(part, given)
        if place is None or (test and not place.repeats(test)):
            inquiry.report_unchecked(self.sites)
            return nest
        if self._has_inner_search(place):  # On the tape, each derivative checks its own.
            return on_tape(self._derivative, self.call)
        answer = inquiry.settled(place, given, self.sites)
        if self._rewinds and self._rewinds.is_unsure:
            self._derivative._changes_state = True
        if np.array_equal(answer, given, equal_nan=True):
            return nest
        if self._found and np.isnan(given).any() and not np.isnan(answer).any():
            self._found.note_mended()
        leaves = filter(numbers_in, nests.leaves(nest))
        return with_numbers(nest, [*map(_replaced, leaves, vectors.unflattened(answer, numbers))])

    def _neighbours(self, part: Callable[[Any], Any], given: np.ndarray) -> Neighbours | None:
        """Return the points around the call, unless repeating it would show."""
        from tapec.derivatives.neighbours import Neighbours
        from tapec.derivatives.probers import conduct_of

        found, is_pure = self._found, bool(self._found and self._found.can_run_twice)
        rewinds = Rewinds(self.roots, self._before) if self._before or not is_pure else None
        self._rewinds = rewinds
        if rewinds and not is_pure:
            if not rewinds.is_possible:
                return None
            if found and rewinds.may_print and conduct_of(found).runs_unknown_code:
                found = None  # Only the tape can hold back what that code prints.
        return Neighbours(self._derivative, self.call, found, rewinds, part, given)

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


def _replaced(leaf: Any, data: Any) -> Any:
    """Return new data for a leaf. One that an outer tape follows keeps its derivatives."""
    if not isinstance(leaf, Value):
        return data
    return record_call(lambda parts, _: [parts[0]], [read(leaf)[1]], [data], type(leaf))[0]


@contextlib.contextmanager
def _listening() -> Iterator[TapeEvents]:
    """Collect the events of a block, and then pass them on to any call around it."""
    outer = current.events
    events = current.events = TapeEvents(current.budget)
    try:
        yield events
    finally:
        current.events = outer
        if outer:
            outer.merge(events)
            outer.is_nested = True


def on_tape(derivative: Derivative, call: Call) -> Any:
    """Make a call on the tape, and settle its result if that is suspect."""
    if current.step is not None:  # It is inside a repeated call, and moves with that.
        with _listening():
            return derivative._on_tape(*_displaced(call, current.step))
    case, position = _Case(derivative, call, None), derivative._position
    with case.undoable(lambda: [*nests.leaves(call.at(call.slots))]), _listening() as events:
        result = derivative._on_tape(*call)
    case.is_nested = events.is_nested
    if events.suspects or isinstance(derivative, VectorJacobianProduct):
        case.sites = events.of_kind(*Kind)
    elif not kernels.any_nan(*numbers_in(result if position is None else result[position])):
        return result
    return case.settled(result)


def _displaced(call: Call, step: float) -> Call:
    def moved(leaf: Any) -> Any:
        return leaf + vectors.displacement(plain(leaf), step) if numbers_in(leaf) else leaf

    return (
        call.replacing(call.slots, nests.map_leaves(moved, call.at(call.slots))) if step else call
    )


def debugged(derivative: Derivative, call: Call, found: Specialisation | None) -> Any:
    """Make a call under `debug_nans`. A NaN that the points around it mend is not reported."""
    roots = _Case(derivative, call, None).roots
    before = Snapshot(roots, also=numbers_in(call.at(call.slots)))
    try:
        if found and all(site.kind is Kind.POLE for site in found.sites):
            return derivative._debugged(found, *call)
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
    from tapec.derivatives.probers import conduct_of, prober_for

    if found.can_run_twice:
        prober = prober_for(found, derivative, call)
        return prober.entry if prober else lambda *call: MISS
    positions, slots = conduct_of(found).written, call.slots

    def entry(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (inputs := found.inputs_of(function, args, kwargs)) is MISS:
            return MISS
        case = _Case(derivative, Call(args, kwargs, slots), found)
        with case.undoable(lambda: [inputs[at] for at in positions]):
            try:
                return found.entry(function, args, kwargs)
            except Suspicion as suspicion:
                result = suspicion.result
        case.call = Call.of(derivative, args, kwargs)
        return case.settled(result)

    return entry


def after_compiled(
    derivative: Derivative, suspicion: Suspicion, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Settle the suspect result of compiled code that has no effects."""
    if suspicion.result is MISS:
        return derivative._dispatch(args, kwargs)
    return _Case(derivative, Call.of(derivative, args, kwargs), suspicion.found).settled(
        suspicion.result
    )
