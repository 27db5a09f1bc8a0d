"""The code that probes the points around a singular one. It is compiled when it is first needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.analysis.def_use import DefUse
from tapec.api.calls import Call
from tapec.api.derivative import Derivative
from tapec.api.specialisation import Specialisation
from tapec.artifacts.checks import MISS
from tapec.autodiff import singular_checks
from tapec.ir.limits import deep_recursion
from tapec.system.locks import compiling
from tapec_runtime import registry
from tapec_runtime.errors import SpeculationError
from tapec_runtime.singular import moves
from tapec_runtime.singular.events import (
    GAPS,
    MOST_MARGINS,
    Events,
    Kind,
    Runaway,
    Site,
    budget_after,
    is_search,
    margins_from,
)
from tapec_runtime.singular.neighbourhood import CLEAR_STEP


class Conduct:
    """What a compiled function does, as far as that bears on repeating it."""

    def __init__(self, found: Specialisation) -> None:
        assert found.compiled
        program = found.compiled.primal
        def_use = DefUse(program.function)
        aliases, parameters = Aliases(program, def_use), def_use.entry.parameters
        rules = (registry.lookup(getattr(each, "function", None)) for each in def_use.statements)
        self.is_steered = any(rule and rule.steers for rule in rules)
        self.runs_unknown_code = aliases.runs_unknown_code
        #: The positions of the parameters of its code that it stores to, and that it watches.
        self.written = [at for at, each in enumerate(parameters) if aliases.is_written(each)]
        self.watched = [at for at, each in enumerate(parameters) if each in program.watched]
        self.counters: dict[tuple[bool, bool], Counter] = {}


def conduct_of(found: Specialisation) -> Conduct:
    if found.conduct is None:
        with compiling:
            found.conduct = Conduct(found)
    return found.conduct


def prober_for(
    found: Specialisation, derivative: Derivative, call: Call, key: Any = None
) -> Specialisation | None:
    """Return the specialisation of a derivative that probes for `found`, or None if refused."""
    with compiling:
        made = found.probers.get(key)
        if not (made and made.accepts(derivative.primal, call.args, call.kwargs)):
            made = derivative._new_specialisation(*call, found.allowed, probes=True)
            found.probers[key], made.probed = made, found
        return None if made.error else made


class Counter:
    """The code that counts the events of a prober's call, without finding the derivative."""

    def __init__(self, prober: Specialisation, moves_inputs: bool) -> None:
        assert prober.compiled
        with compiling, deep_recursion():
            function, self.sites = singular_checks.counting(prober.compiled.primal, moves_inputs)
            self._code, self._inputs = prober.build(function), len(function.parameters) - 2
        self._caught = prober.restart.caught if prober.restart else ()
        self._searches = [at for at, site in enumerate(self.sites) if site.kind is Kind.SEARCH]

    def __call__(self, inputs: Sequence[Any], budget: float) -> tuple[dict[Site, int], int]:
        """Return the count of each site that has events, and the passes. May raise `Runaway`."""
        tally = np.zeros(len(self.sites) + 2, np.int64)
        margins = np.zeros((len(self.sites), MOST_MARGINS + 1, GAPS))
        tally[-1] = min(budget, 2**62)
        try:
            self._code(*inputs[: self._inputs], tally, margins)
        except TimeoutError:
            raise Runaway from None
        except self._caught as error:
            raise SpeculationError("The function catches an exception here.") from error
        *counts, passes, _ = tally.tolist()
        for at in self._searches:
            counts[at] *= is_search(margins_from(margins[at, : min(counts[at], MOST_MARGINS)]))
        return {site: n for site, n in zip(self.sites, counts, strict=True) if n}, passes


def _counter(prober: Specialisation, moves_inputs: bool = False) -> Counter:
    counters, key = conduct_of(prober).counters, (moves_inputs, prober.is_native)
    return counters.get(key) or counters.setdefault(key, Counter(prober, moves_inputs))


def counted(
    prober: Specialisation, inputs: Sequence[Any], budget: float, moves_inputs: bool = False
) -> Events:
    """Return the events of a call. May raise `Runaway`."""
    events = Events()
    counts, events.passes = _counter(prober, moves_inputs)(inputs, budget)
    events.is_steered, events.is_nested = conduct_of(prober).is_steered, prober.is_nested
    for site, count in counts.items():
        events.add(site, count)
    return events


@np.errstate(all="ignore")
def has_only_usual_events(
    found: Specialisation, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> bool:
    """Tell quickly that a call without effects has the events of a point nearby, and is right.

    It spares the inquiry for a function that has them on every call, such as the zero distance of
    each point from itself. False says nothing.
    """
    prober = found if found.probes else found.probers.get(None)
    if not (prober and prober.compiled) or prober.is_nested:
        return False
    inputs, watched = prober.inputs_of(function, args, kwargs), conduct_of(prober).watched
    if inputs is MISS or len(watched) < len(prober.compiled.primal.watched):
        return False
    prober.is_native |= found.is_native
    # Only a prober's result is right at a pole.
    doubtful = {Kind.SEARCH, Kind.ROUNDED} | (set() if found.probes else {Kind.POLE})
    try:
        count = _counter(prober)
        here, passes = count(inputs, np.inf)
        if not here or any(site.kind in doubtful for site in here):
            return not here
        for at in watched:
            inputs[at] = moves.nudged(inputs[at], CLEAR_STEP, seed=at)
        return count(inputs, budget_after(passes))[0] == here
    except (Exception, Runaway):
        return False
