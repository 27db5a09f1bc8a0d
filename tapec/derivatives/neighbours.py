"""Repeats a call of a derivative at points around its own: compiled if it was, or on the tape."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.arguments import Slot, bind
from tapec.derivatives.derivative import MISS, Derivative, Suspicion
from tapec.derivatives.directional import TANGENT, Directional, JacobianVectorProduct
from tapec.derivatives.directions import is_inexact
from tapec.derivatives.gradients import Gradient
from tapec.locks import compiling
from tapec_runtime import nans, nests
from tapec_runtime.detaching import detached
from tapec_runtime.singular import events as watching
from tapec_runtime.singular import vectors
from tapec_runtime.singular.differences import Line
from tapec_runtime.singular.events import MOST_MARGINS, Events, Kind, Runaway, is_search
from tapec_runtime.singular.neighbourhood import Neighbourhood
from tapec_runtime.singular.vectors import numbers_in, with_numbers
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.repeats import Rewinds

if TYPE_CHECKING:
    from tapec.derivatives.specialisation import Specialisation

Call = tuple[Sequence[Any], dict[str, Any], Sequence[Slot]]

#: A repeated call may make this many passes of its open-ended loops, and as many for each hundredth
#: of the real call's.
SPARE_PASSES = 20_000

_counters: weakref.WeakKeyDictionary[Specialisation, Any] = weakref.WeakKeyDictionary()


def prober(found: Specialisation, derivative: Derivative, call: Call, key: Any = None) -> Any:
    """Return the specialisation of a derivative that probes for `found`, or None if refused."""
    with compiling:
        if key not in found.probers:
            made = derivative._new_specialisation(*call, found.speculates, probes=True)
            found.probers[key], made.probed = made, found
        return None if found.probers[key].error else found.probers[key]


def counted(
    found: Specialisation, inputs: Sequence[Any], budget: float, moves: bool = False
) -> Events:
    """Return the events of a call of code that probes, without finding the derivative."""
    from tapec.pipeline.compiler import deep_recursion
    from tapec.transforms import suspicion

    assert found.compiled
    if (moves, found.is_native) not in (built := _counters.setdefault(found, {})):
        with deep_recursion():
            function, sites = suspicion.counting(found.compiled.primal, moves)
            built[moves, found.is_native] = found.build(function), sites, len(function.parameters)
    code, sites, count = built[moves, found.is_native]
    counts, margins = np.zeros(len(sites) + 2, np.int64), np.zeros((len(sites), MOST_MARGINS + 1))
    counts[-1] = min(budget, 2**62)
    try:
        code(*inputs[: count - 2], counts, margins)
    except TimeoutError:
        raise Runaway from None
    events = Events()
    events.passes, events.is_steered = int(counts[-2]), found.is_steered
    events.is_nested = found.is_nested
    for site, times, seen in zip(sites, counts.tolist(), margins, strict=False):
        is_event = site.kind is not Kind.SEARCH or is_search(
            seen[: min(times, MOST_MARGINS)].tolist()
        )
        events.add(site, is_event and times)
    return events


class Neighbours(Neighbourhood):
    """`part` picks what is to be settled out of a result. `found` is None for the tape."""

    def __init__(
        self,
        derivative: Derivative,
        call: Call,
        found: Specialisation | None,
        rewinds: Rewinds | None,
        part: Callable[[Any], Any],
        plain_result: Callable[[], np.ndarray],
    ) -> None:
        self._derivative, self._found, self._rewinds = derivative, found, rewinds
        self._part, self._plain_result = part, plain_result
        self._chain, self._moved = _chain(derivative), moved_slots(derivative, *call[:2])
        self._call, self._prober = call, None
        with self._hidden():
            leaves = detached(numbers_in(self._arguments(call)))
            if found:
                self._prober = prober(found, derivative, call)
        super().__init__(leaves)
        self._budget = np.inf
        #: The sides on which a loop did not end.
        self._endless: set[bool] = set()
        #: The derivative at the point itself, if the code that probes has given it already.
        self.known: np.ndarray | None = None

    def _arguments(self, call: Call) -> list[Any]:
        return [(call[1] if isinstance(slot, str) else call[0])[slot] for slot in self._moved]  # type: ignore[index]

    def _hidden(self) -> Any:
        return self._rewinds.hidden() if self._rewinds else contextlib.nullcontext()

    def _at(self, step: float, direction: np.ndarray) -> Call:
        args, kwargs, slots = self._call
        if not step:
            return self._call
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        leaves = vectors.moved(self.point, step * direction)
        given |= zip(self._moved, with_numbers(self._arguments(self._call), leaves), strict=True)
        return [given[at] for at in range(len(args))], {key: given[key] for key in kwargs}, slots

    def _tried(self, step: float, run: Callable[[], Any]) -> Any:
        """Return what a repeated call gives, or None if it fails."""
        if step and (step > 0) in self._endless:
            return None
        try:
            with self._hidden(), watching.noticing(None, step, self._budget), nans.unwatched():
                return run()
        except Runaway:
            self._endless.add(step > 0)
        except MemoryError:
            raise
        except Exception:  # The point is outside the function's domain.
            pass
        return None

    def _run(self, derivative: Derivative, found: Specialisation | None, call: Call) -> Any:
        """Return a result, with the events if the tape has found them."""
        if found is None:
            events = watching.current.events = TapeEvents(self._budget)
            return derivative._on_tape(*call), events
        try:
            result = found.entry(derivative.primal, *call[:2])
        except Suspicion as suspicion:
            result = suspicion.result
        if result is MISS:
            raise LookupError("the guard has failed")
        return result, None

    def _flat_result(self, step: float, direction: np.ndarray) -> tuple[Any, np.ndarray]:
        result, events = self._run(self._derivative, self._prober, self._at(step, direction))
        return events, vectors.flattened(numbers_in(self._part(result)))

    def _count(self, step: float, direction: np.ndarray) -> tuple[Events, None]:
        assert self._prober
        inputs = self._prober.inputs_of(self._derivative.primal, *self._at(step, direction)[:2])
        return counted(self._prober, inputs, self._budget), None

    def look(self, step: float, direction: np.ndarray) -> Any:
        run = self._count if self._prober else self._flat_result
        found = self._tried(step, lambda: run(step, direction))
        if found and not step:
            self._budget = SPARE_PASSES + 100 * found[0].passes
            return None if self._rewinds and self._rewinds.is_unsure else found
        return found

    def derivative(self, step: float, direction: np.ndarray) -> np.ndarray | None:
        if not step and self.known is not None:
            return self.known
        if self._prober and self.events(step, direction):
            return self._tried(step, lambda: self._flat_result(step, direction)[1])  # type: ignore[no-any-return]
        return super().derivative(step, direction)

    def by_chain_rule(self) -> np.ndarray:
        return self._plain_result()

    def values(self, step: float) -> np.ndarray | None:
        found = self._along(self._twins[0], step) if self._twins else None
        return None if found is None or found[2] else found[0]

    def lines(self) -> Sequence[Line]:
        def line(twin: Derivative, step: float) -> Any:
            return (found := self._along(twin, step)) and found[:2]

        return [functools.partial(line, twin) for twin in self._twins]

    @functools.cached_property
    def _twins(self) -> list[Derivative]:
        """A `jvp` of the innermost function, and of each derivative of it below this one."""
        if any(isinstance(each.primal, Directional) for each in self._chain):
            return []
        slots, backend = tuple(self._moved), self._derivative._backend
        return [
            JacobianVectorProduct(function, slots, each._has_aux, backend)
            for each in reversed(self._chain)
            for function in (each.primal, Gradient(each.primal, slots, each._has_aux, backend))[
                : each._order
            ]
        ]

    def _along(self, twin: Derivative, step: float) -> tuple[np.ndarray, np.ndarray, bool] | None:
        """Return values and slopes, and whether the values come from inner derivatives."""

        def run() -> Any:
            args, kwargs, _ = self._at(step, self.direction)
            slopes = vectors.unflattened(self.direction, self.point)
            tangent = tuple(with_numbers(self._arguments(self._call), slopes))
            call = args, kwargs | {TANGENT: tangent}, self._moved
            found = self._prober and prober(self._found, twin, call, self._twins.index(twin))  # type: ignore[arg-type]
            (value, slope), events = self._run(twin, found, call)
            value = value[0] if twin._has_aux else value
            pairs = zip(nests.leaves(value), nests.leaves(slope), strict=True)
            kept = [pair for pair in pairs if is_inexact(pair[0])]
            flat = [vectors.flattened([plain(pair[at]) for pair in kept]) for at in (0, 1)]
            return *flat, (events or found).is_nested

        is_defined = not self._prober or self.events(step, self.direction)
        return self._tried(step, run) if is_defined else None  # type: ignore[no-any-return]


def _chain(derivative: Derivative) -> list[Derivative]:
    """Return a derivative, and those that it is a derivative of."""
    chain = [derivative]
    while isinstance(inner := chain[-1].primal, Derivative) and not isinstance(inner, Directional):
        chain.append(inner)
    return chain


def moved_slots(derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Slot]:
    """Return the arguments in which a derivative, or one inside it, differentiates."""
    bound = (bind(each.primal, each._wrt, args, kwargs) for each in _chain(derivative))
    given = [*range(len(args)), *kwargs]
    return list(dict.fromkeys(slot for *_, slots in bound for slot in slots if slot in given))
