"""Gives a call whose derivative is suspect the right one, from the points around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec import arguments
from tapec.arguments import Slot
from tapec.derivatives.derivative import MISS, Derivative, Suspicion
from tapec.derivatives.directional import Directional
from tapec.derivatives.neighbours import Call, Neighbours, prober
from tapec.derivatives.pullbacks import VectorJacobianProduct
from tapec_runtime import kernels, nans, nests
from tapec_runtime.errors import NonFiniteError
from tapec_runtime.singular import inquiry, vectors
from tapec_runtime.singular.events import Kind, Site, current
from tapec_runtime.singular.vectors import numbers_in, with_numbers
from tapec_runtime.tape.access import read
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.graph import Value, plain
from tapec_runtime.tape.repeats import Rewinds
from tapec_runtime.tape.results import record_call
from tapec_runtime.tape.snapshots import Snapshot

if TYPE_CHECKING:
    from tapec.derivatives.specialisation import Specialisation


class _Case:
    """One call, from before it is made until its derivative is settled."""

    def __init__(self, derivative: Derivative, call: Call, found: Specialisation | None) -> None:
        self.derivative, self.call, self.found = derivative, call, found
        self.before: Snapshot | None = None
        self.sites: Sequence[Site] = found.sites if found else ()
        self.is_nested = bool(found and found.is_nested) or isinstance(
            derivative.primal, Derivative
        )

    @property
    def roots(self) -> Any:
        return self.derivative.primal, *self.call[0], *self.call[1].values()

    def save_state(self, written: Sequence[Any]) -> None:
        """Take a snapshot, unless earlier calls have changed nothing."""
        is_delayed = isinstance(self.derivative, VectorJacobianProduct)
        if is_delayed or self.derivative._changes_state is not False:
            self.before = Snapshot(self.roots, also=written)

    def learn(self) -> None:
        if self.before and self.derivative._changes_state is None:
            self.derivative._changes_state = bool(self.before.changes())

    def settled(self, result: Any, is_probers: bool = False) -> Any:
        """Return a suspect result with its derivative made right."""
        position = self.derivative._position
        if isinstance(self.derivative, VectorJacobianProduct):
            return self._with_settling_pullback(result)
        if self.is_nested or position is None:  # Then the value is a derivative too.
            return self._settled(result, lambda whole: whole, is_probers)
        part = self._settled(result[position], lambda whole: whole[position], is_probers)
        return (*result[:position], part, *result[position + 1 :])

    def _with_settling_pullback(self, result: Any) -> Any:
        pull = result[1].pull

        def settling_pull(cotangent: Any) -> Any:
            with _Listening() as events:
                gradients = pull(cotangent)
            if not (self.sites or events.suspects or kernels.any_nan(*numbers_in(gradients))):
                return gradients
            return self._settled(gradients, lambda other: other[1].pull(plain(cotangent)), False)

        result[1].pull = settling_pull
        return result

    def _settled(self, nest: Any, part: Callable[[Any], Any], is_probers: bool) -> Any:
        derivative, found, numbers = self.derivative, self.found, numbers_in(nest)
        given = vectors.flattened(numbers)
        rewinds = None
        if self.before or not (found and found.can_run_twice):
            rewinds = Rewinds(self.roots, self.before)
            if found and found.runs_unknown_code and rewinds.may_print:
                found = None  # Only the tape can hold back what that code prints.
        if rewinds and not rewinds.is_possible and not (found and found.can_run_twice):
            inquiry.report_unchecked(self.sites)
            return nest

        @functools.cache
        def by_chain_rule() -> np.ndarray:
            if not (found and is_probers):
                return given
            with np.errstate(all="ignore"):
                result = found.careful_code(*found.inputs_of(derivative.primal, *self.call[:2]))
            return vectors.flattened(numbers_in(part(result)))

        place = Neighbours(derivative, self.call, found, rewinds, part, by_chain_rule)
        place.known = given if is_probers else None
        if (
            found
            and found.is_nested
            and not rewinds
            and not isinstance(derivative.primal, Derivative)
        ):
            centre = place.events(0.0, place.direction)
            if centre and centre.of_kind(
                Kind.SEARCH
            ):  # On the tape, each derivative checks its own.
                return on_tape(derivative, *self.call)
        answer = inquiry.settled(place, given, self.sites)
        if rewinds and rewinds.is_unsure:
            derivative._changes_state = True
        if np.array_equal(answer, given, equal_nan=True):
            return nest
        if found and np.isnan(given).any() and not np.isnan(answer).any():
            found.note_mended()
        leaves = filter(lambda leaf: numbers_in(leaf), nests.leaves(nest))
        changed = map(_replaced, leaves, vectors.unflattened(answer, numbers))
        return with_numbers(nest, list(changed))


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


def on_tape(
    derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
) -> Any:
    """Make a call on the tape, and settle its result if that is suspect."""
    if current.step is not None:  # It is inside a repeated call, and moves with that.
        with _Listening():
            return derivative._on_tape(*_displaced(args, kwargs, slots, current.step), slots)
    case = _Case(derivative, (args, kwargs, slots), None)
    given = [(kwargs if isinstance(slot, str) else args)[slot] for slot in slots]  # type: ignore[index]
    case.save_state(list(nests.leaves(given)) if derivative._changes_state is not False else ())
    with _Listening() as events:
        result = derivative._on_tape(args, kwargs, slots)
    case.learn()
    case.sites, case.is_nested = events.of_kind(*Kind) if events.suspects else (), events.is_nested
    position = derivative._position
    if case.sites or isinstance(derivative, VectorJacobianProduct):
        return case.settled(result)
    has_nan = kernels.any_nan(*numbers_in(result if position is None else result[position]))
    return case.settled(result) if has_nan else result


def debugged(derivative: Derivative, call: Call, found: Specialisation | None) -> Any:
    """Make a call under `debug_nans`. A NaN that the points around it mend is not reported."""
    case = _Case(derivative, call, None)
    before = Snapshot(case.roots, whole=True)
    try:
        if found and all(site.kind is Kind.POLE for site in found.sites):
            return derivative._debugged(found, *call)
        return on_tape(derivative, *call)
    except NonFiniteError:
        if (rewinds := Rewinds(case.roots, before)).is_possible:
            with rewinds.hidden(), nans.unwatched(), np.errstate(all="ignore"):
                result = on_tape(derivative, *call)
            if not nans.flaw_in(tuple(numbers_in(result))):
                return result
        raise


def _displaced(
    args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot], step: float
) -> tuple[list[Any], dict[str, Any]]:
    def moved(leaf: Any) -> Any:
        return leaf + vectors.displacement(plain(leaf), step) if step and numbers_in(leaf) else leaf

    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    given |= {slot: nests.map_leaves(moved, given[slot]) for slot in slots}
    return [given[at] for at in range(len(args))], {key: given[key] for key in kwargs}


def _bound(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    if isinstance(derivative, Directional):
        args, kwargs = derivative._matched(args, kwargs)
    return arguments.bind(derivative.primal, derivative._wrt, args, kwargs)


def entry_for(derivative: Derivative, found: Specialisation, *call: Any) -> Callable[..., Any]:
    """Return the entry of compiled code that has effects, or that has given way to its prober."""
    if found.can_run_twice:
        successor = prober(found, derivative, call)  # type: ignore[arg-type]
        return successor.entry if successor else lambda *call: MISS  # type: ignore[no-any-return]

    def entry(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        case = _Case(derivative, (args, kwargs, ()), found)
        if derivative._changes_state is not False or found.compiled.backward:  # type: ignore[union-attr]
            if (inputs := found.inputs_of(function, args, kwargs)) is MISS:
                return MISS
            case.save_state([inputs[at] for at in found.written_inputs])
        try:
            result = found.entry(function, args, kwargs)
        except Suspicion as suspicion:
            result, case.call = suspicion.result, _bound(derivative, args, kwargs)
        else:
            if result is not MISS:
                case.learn()
            return result
        case.learn()
        return case.settled(result)

    return entry


def after_compiled(
    derivative: Derivative, suspicion: Suspicion, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Settle the suspect result of compiled code that has no effects."""
    if suspicion.result is MISS:
        return derivative._dispatch(args, kwargs)
    call, found = _bound(derivative, args, kwargs), suspicion.found
    case = _Case(derivative, call, found.probed or found)
    if isinstance(derivative, VectorJacobianProduct):
        case.save_state(numbers_in([*args, *kwargs.values()]))
    return case.settled(suspicion.result, found.probes)
