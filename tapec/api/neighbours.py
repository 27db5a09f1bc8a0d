"""Repeats a call of a derivative at points around its own: compiled if it was, or on the tape."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tapec.api import directions
from tapec.api.calls import Call, chain_of, moved_slots
from tapec.api.derivative import Derivative, Suspicion
from tapec.api.directional import Directional, JacobianVectorProduct
from tapec.api.gradients import Gradient
from tapec.api.probers import counted, prober_for
from tapec.artifacts.checks import MISS
from tapec.artifacts.outcomes import Form
from tapec.frontend import coverage
from tapec.pipeline.request import TANGENT
from tapec_runtime import nans, nests, vectors
from tapec_runtime.detaching import detached
from tapec_runtime.errors import CompileError, Unforeseen
from tapec_runtime.singular import moves
from tapec_runtime.singular.differences import Line
from tapec_runtime.singular.events import Runaway, budget_after, current, noticing
from tapec_runtime.singular.neighbourhood import Neighbourhood, View
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.repeats import Rewinds
from tapec_runtime.vectors import flat_numbers, numbers_in, with_numbers

if TYPE_CHECKING:
    from tapec.api.specialisation import Specialisation

T = TypeVar("T")


class Outgrown(Exception):
    """A point around takes a branch that the prober left out, and that a new one would have."""


class _Tangent(NamedTuple):
    values: np.ndarray
    slopes: np.ndarray
    #: The values come from inner derivatives, and so are suspect themselves.
    is_nested: bool


class Neighbours(Neighbourhood):
    """`found` is the code that made the call, or None for the tape.

    `part` picks out of a result what is to be settled. For the call itself that was `given`.
    """

    def __init__(
        self,
        derivative: Derivative,
        call: Call,
        found: Specialisation | None,
        rewinds: Rewinds | None,
        part: Callable[[Any], Any],
        given: np.ndarray,
    ) -> None:
        self._derivative, self._call, self._rewinds = derivative, call, rewinds
        self._part, self._given = part, given
        self._moved = moved_slots(derivative, call.args, call.kwargs)
        #: The call was made by a prober, so what it gave is not the chain rule's own result.
        self._was_probed = bool(found and found.probed)
        self._found = found and (found.probed or found)
        with self._hidden():
            super().__init__(detached(numbers_in(call.at(self._moved))))
            self._prober = self._found and prober_for(self._found, derivative, call)
        self._budget = np.inf
        #: The sides on which a loop did not end.
        self._endless: set[bool] = set()

    def look(self, step: float, direction: np.ndarray) -> View | None:
        def run() -> View:
            call = self._moved_call(step, direction)
            if self._found and self._prober:  # Its guard may not hold for this point.
                self._prober = prober_for(self._found, self._derivative, call)
            if self._prober:
                inputs = self._prober.inputs_of(self._derivative.primal, call.args, call.kwargs)
                return counted(self._prober, inputs, self._budget), None
            events = current.events = TapeEvents(self._budget)
            return events, flat_numbers(self._part(self._derivative._on_tape(*call)))

        view = self._tried(step, run)
        if view and not step:
            self._budget = budget_after(view[0].passes)
            return None if self._rewinds and self._rewinds.is_unsure else view
        return view

    def derivative(self, step: float, direction: np.ndarray) -> np.ndarray | None:
        def run() -> np.ndarray:
            call = self._moved_call(step, direction)
            return flat_numbers(self._part(self._result(self._derivative, self._prober, call)))

        if self._was_probed and not step:
            return self._given
        if self._prober and self.events(step, direction):  # Counting has shown that it ends.
            return self._tried(step, run)
        return super().derivative(step, direction)

    def by_chain_rule(self) -> np.ndarray:
        if not (self._found and self._was_probed):
            return self._given
        inputs = self._found.inputs_of(self._derivative.primal, *self._call[:2])
        with np.errstate(all="ignore"):
            return flat_numbers(self._part(self._found.code_for(Form.UNCHECKED).run(*inputs)))

    def repeats(self, test: Callable[[Any], bool]) -> bool:
        """Tell whether a repeat of the call itself gives a result that passes a test."""
        return bool(
            self._tried(0, lambda: test(self._result(self._derivative, self._prober, self._call)))
        )

    def values(self, step: float) -> np.ndarray | None:
        found = self._tangent(0, step) if self._lower else None
        return None if found is None or found.is_nested else found.values

    def lines(self) -> Sequence[Line]:
        def line(order: int, step: float) -> tuple[np.ndarray, np.ndarray] | None:
            found = self._tangent(order, step)
            return found[:2] if found else None

        return [functools.partial(line, order) for order in range(len(self._lower))]

    @functools.cached_property
    def _lower(self) -> list[Derivative]:
        """A `jvp` of the innermost function, and of each derivative of it below this one."""
        chain, slots, backend = chain_of(self._derivative), tuple(self._moved), "auto"
        if isinstance(chain[-1].primal, Directional):  # Two tangents would need the one keyword.
            return []
        found: list[Derivative] = []
        for each in reversed(chain):
            functions = each.primal, Gradient(each.primal, slots, each._has_aux, backend)
            for function in functions[: len(each._layers)]:
                found.append(JacobianVectorProduct(function, slots, each._has_aux, backend))
        return found

    def _tangent(self, order: int, step: float) -> _Tangent | None:
        def run() -> _Tangent:
            jvp, arguments = self._lower[order], self._call.at(self._moved)
            tangent = with_numbers(arguments, vectors.unflattened(self.direction, self.point))
            tangent = directions.matched(tangent, arguments, TANGENT, "arguments")
            args, kwargs, _ = self._moved_call(step, self.direction)
            call = Call(args, kwargs | {TANGENT: tangent}, self._moved)
            prober = self._prober and self._found and prober_for(self._found, jvp, call, order)
            events = current.events = TapeEvents(self._budget)
            value, slope = self._result(jvp, prober, call)
            pairs = zip(
                nests.leaves(value[0] if jvp._has_aux else value), nests.leaves(slope), strict=True
            )
            values, slopes = zip(*(pair for pair in pairs if numbers_in(pair[0])), strict=True)
            return _Tangent(
                flat_numbers(values), flat_numbers(slopes), (prober or events).is_nested
            )

        return (
            self._tried(step, run)
            if not self._prober or self.events(step, self.direction)
            else None
        )

    def _moved_call(self, step: float, direction: np.ndarray) -> Call:
        if not step:
            return self._call
        moved = with_numbers(self._call.at(self._moved), moves.moved(self.point, step * direction))
        return self._call.replacing(self._moved, moved)

    def _hidden(self) -> contextlib.AbstractContextManager[None]:
        return self._rewinds.hidden() if self._rewinds else contextlib.nullcontext()

    def _tried(self, step: float, run: Callable[[], T]) -> T | None:
        """Return what a repeated call gives, or None if it fails."""
        if step and (step > 0) in self._endless:
            return None
        try:
            with self._hidden(), noticing(None, step, self._budget), nans.unwatched():
                return run()
        except Runaway:
            self._endless.add(step > 0)
        except CompileError as error:
            cause = getattr(error, "error", error)
            if self._prober and isinstance(cause, Unforeseen) and cause.arm not in coverage.taken:
                coverage.taken.add(cause.arm)
                raise Outgrown from None
            if self._prober:
                self._prober = None
                return self._tried(step, run)
        except MemoryError:
            raise
        except Exception:  # The point is outside the function's domain.
            pass
        return None

    @staticmethod
    def _result(derivative: Derivative, prober: Specialisation | None, call: Call) -> Any:
        try:
            result = prober.entry(derivative.primal, call.args, call.kwargs) if prober else MISS
        except Suspicion as suspicion:
            result = suspicion.result
        return derivative._on_tape(*call) if result is MISS else result
