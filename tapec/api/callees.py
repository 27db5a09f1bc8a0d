"""Compiles a function that the tape calls, so that it is a single step there.

The compiler reads each tensor's data wherever the function finds the tensor: in an argument, a
closure, a global or an attribute.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from tapec.api.derivative import Suspicion
from tapec.api.probers import counted
from tapec.api.specialisation import Specialisation
from tapec.artifacts.checks import MISS, Check
from tapec.fallback import CompiledCall
from tapec.pipeline.request import Layer, Request
from tapec.system.locks import compiling
from tapec_runtime.errors import CompileError, SpeculationError
from tapec_runtime.singular.events import Events, Kind, Runaway, budget_after, current, noticing
from tapec_runtime.singular.neighbourhood import CLEAR_STEP

#: A function that needs more forms than this is cheaper to leave on the tape.
_MOST_SPECIALISATIONS = 16

_specialisations: weakref.WeakKeyDictionary[CodeType, list[_Callee]] = weakref.WeakKeyDictionary()


class _Callee(Specialisation):
    """`inputs(function, args, kwargs)` gives the tensors and objects read, or `MISS`."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, "auto")
        self.step = self.compiled.step if self.compiled else None
        tensors, objects = self.step[:2] if self.step else ((), ())
        count, check = len(tensors), Check(self.outcome.guard, [*tensors, *objects])
        check.forward_to(lambda *values: (values[:count], values[count:]))
        self.inputs = check.enter

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Return the result and the pullback, and pass any events on to the tape's call."""
        if self.probes and current.events:
            inputs = self.inputs_of(function, args, kwargs)
            current.events.merge(counted(self, inputs, current.budget))
        try:
            return self.entry(function, args, kwargs)
        except Suspicion as suspicion:
            result = suspicion.result
        if self.probes:
            return result
        if current.events is None:
            assert self.step
            return (
                result if self.step.has_effects else self._checked(result, function, args, kwargs)
            )
        for site in self.sites:
            current.events.add(site, 1)
        return result

    def _checked(self, result: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For a `GradientTape`, which can settle a singular point only on steps of its own."""
        prober, _ = _callee_for(function, args, kwargs, probes=True)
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
        return prober.run(function, args, kwargs) if sites else result


def _callee_for(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], probes: bool
) -> tuple[_Callee, Any]:
    with compiling:
        known = _specialisations.setdefault(function.__code__, [])
        for callee in known:
            inputs = callee.inputs(function, args, kwargs) if callee.probes == probes else MISS
            if inputs is not MISS:
                break
        else:
            if len(known) == _MOST_SPECIALISATIONS:
                raise CompileError(f"{function.__name__} is called in too many different ways.")
            callee = _Callee(Request(function, args, kwargs, (Layer("step", ()),), probes=probes))
            known.append(callee)
            inputs = callee.inputs(function, args, kwargs)
    return callee, inputs


def compiled_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> CompiledCall:
    """Compile a call with tensors, without running it. Raises `CompileError` if it cannot be."""
    callee, inputs = _callee_for(function, args, kwargs, probes=current.step is not None)
    if callee.error:
        raise callee.error.with_traceback(None)
    assert callee.compiled
    assert callee.step
    seeded, varied = callee.compiled.seeded, iter(callee.step.varied)
    return CompiledCall(
        inputs[0],
        inputs[1],
        seeded,
        [is_seeded and next(varied) for is_seeded in seeded],
        lambda: callee.run(function, args, kwargs),
        callee.step.has_effects,
        callee.step.may_give_ints,
    )
