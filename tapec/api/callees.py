"""Compiles a function that the tape calls, so that it is a single step there.

The compiler reads each tensor's data wherever the function finds the tensor: in an argument, a
closure, a global or an attribute.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np

from tapec.api.derivative import Suspicion
from tapec.api.probers import conduct_of, counted
from tapec.api.specialisation import Specialisation, saved
from tapec.artifacts.checks import MISS, Check
from tapec.artifacts.outcomes import Assumptions, TapeStep
from tapec.autodiff import finishing
from tapec.fallback import CompiledCall, Order
from tapec.ir import types
from tapec.ir.nodes import walk
from tapec.pipeline.request import Layer, Request
from tapec.system.locks import compiling
from tapec_runtime.detaching import detached
from tapec_runtime.errors import CompileError, SpeculationError
from tapec_runtime.singular.events import Events, Kind, Runaway, budget_after, current, noticing
from tapec_runtime.singular.neighbourhood import CLEAR_STEP

#: A function that needs more forms than this is cheaper to leave on the tape.
_MOST_SPECIALISATIONS = 16
_STEP = (Layer("step", ()),)

_specialisations: weakref.WeakKeyDictionary[CodeType, list[_Callee]] = weakref.WeakKeyDictionary()


class _Callee(Specialisation):
    """`inputs(function, args, kwargs)` gives the code's arguments and the step's, or `MISS`."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, "auto")
        self.step = self.compiled.step if self.compiled else None
        #: What it was compiled as.
        self.kind = request.layers, request.probes
        self.allowance = request.allowance
        groups = [self._artifact.passed, *(self.step[:5] if self.step else ())]
        ends = list(itertools.accumulate(map(len, groups), initial=0))
        parts = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        check = Check(self.outcome.guard, list(itertools.chain(*groups)))
        check.forward_to(lambda *values: [values[part] for part in parts])
        self.inputs = check.enter
        if self.compiled:
            statements = list(walk(self.compiled.primal.function.body))
            is_scalar = all(types.is_scalar(x.type) for x in self.compiled.primal.watched)
            #: It does less work than it takes to call it from the tape.
            self.is_slight = is_scalar and not self._summary.has_loop and len(statements) < 30

    def _undoable(self, run: Callable[..., Any]) -> Callable[..., Any]:
        return run  # The tape undoes a step itself.

    def _has_quick_backward(self) -> bool:
        assert self.compiled
        assert self.compiled.backward
        is_repeatable = self.is_native and not (self.probes or conduct_of(self).is_steered)
        return is_repeatable and finishing.is_careful(self.compiled.backward)

    def run(self, inputs: Sequence[Any], call: tuple[Any, Any, dict[str, Any]]) -> Any:
        """Return what the code gives, and pass any events on to the tape's call."""
        if self.probes and current.events:
            with self._unseen(inputs):
                current.events.merge(counted(self, inputs, current.budget))
        try:
            return self._check.code(*inputs)
        except Suspicion as suspicion:
            result = suspicion.result
        if self.probes:
            return result
        if current.events is None:
            assert self.step
            if self.kind[0] != _STEP or self.step.written:
                raise SpeculationError("A compiled step has met a singular point.")
            return result if self.step.has_effects else self._checked(result, *call)
        for site in self.sites:
            current.events.add(site, 1)
        return result

    @contextlib.contextmanager
    def _unseen(self, inputs: Sequence[Any]) -> Iterator[None]:
        undo = saved(self.restart, inputs) if self.restart else None
        try:
            yield
        finally:
            if undo:
                undo()

    def _checked(self, result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For a `GradientTape`, which can settle a singular point only on steps of its own."""
        prober = _callee_for((function, args, kwargs), _STEP, True, self.allowance)[0]
        if prober.error:
            return result
        inputs = prober.inputs_of(function, args, kwargs)
        found: list[Events] = []
        for step in (0.0, CLEAR_STEP):
            with contextlib.suppress(Exception, Runaway), noticing(None, step):
                budget = budget_after(found[0].passes) if found else np.inf
                found.append(counted(prober, inputs, budget, moves_inputs=True))
        sites = found[0].of_kind(Kind.POLE, Kind.DEGENERATE) if found else []
        if any(len(found) < 2 or found[0].counts[x] != found[1].counts[x] for x in sites):
            raise SpeculationError("A compiled step has met a singular point.")
        return prober.run(inputs, (function, args, kwargs)) if sites else result


def _callee_for(
    call: tuple[Any, Any, dict[str, Any]], layers: tuple[Layer, ...], probes: bool, allowance: float
) -> tuple[_Callee, Any, bool]:
    """Return the code for a call, its inputs, and whether it has only now been compiled."""
    with compiling:
        # A solver is compiled for each function that it is given, however many those are.
        is_solver = "solves" in vars(call[0])
        owner = call[1][0] if call[1] and is_solver else call[0]
        known = _specialisations.setdefault(getattr(owner, "__code__", call[0].__code__), [])
        for callee in known:
            is_outgrown = (
                callee.error and callee.error.is_postponed and callee.allowance < allowance
            )
            is_apt = callee.kind == (layers, probes) and not is_outgrown
            if is_apt and (inputs := callee.inputs(*call)) is not MISS:
                return callee, inputs, False
        if len(known) >= _MOST_SPECIALISATIONS:
            raise CompileError(f"{call[0].__name__} is called in too many different ways.")
        assumptions = Assumptions(no_errors=False, still_tables=is_solver)
        request = Request(
            *call, layers, assumptions=assumptions, probes=probes, allowance=allowance
        )
        known.append(callee := _Callee(request))
        return callee, callee.inputs(*call), True


def compiled_call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], order: Order, allowance: float
) -> CompiledCall:
    """Compile a call with tensors, without running it. Raises `CompileError` if it cannot be."""
    call = function, args, kwargs
    push = None if order is Order.REVERSE else _pushing(call, order, allowance)
    callee, (inputs, *objects), is_new = _compiled(call, _STEP, current.step is not None, allowance)
    assert callee.compiled
    assert callee.step
    return CompiledCall(
        TapeStep._make([*objects, *callee.step[5:]]),
        callee.compiled.seeded,
        functools.partial(callee.run, inputs, call),
        callee.restart and functools.partial(saved, callee.restart, inputs),
        push,
        callee,
        is_new,
    )


def _compiled(
    call: Any, layers: tuple[Layer, ...], probes: bool, allowance: float
) -> tuple[_Callee, Any, bool]:
    found = _callee_for(call, layers, probes, allowance)
    if error := found[0].error:
        raise error.with_traceback(None)
    return found


def _pushing(call: Any, order: Order, allowance: float) -> Callable[..., Sequence[Any]]:
    """Return a step's derivative along a direction. It runs later, on copies of the inputs."""
    layers = (Layer("step_grad", ()),) * (order is Order.SECOND) + (Layer("step_jvp", ()),)
    callee, (inputs, *_), _ = _compiled(call, layers, False, allowance)
    inputs = detached(inputs)

    def push(seeds: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        given = [*inputs, *(seeds if order is Order.SECOND else ()), *tangents]
        return callee.run(detached(given), call)  # type: ignore[no-any-return]

    return push
