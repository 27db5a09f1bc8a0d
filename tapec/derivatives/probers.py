"""The code that probes the points around a singular one. It is compiled when it is first needed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec.analysis.aliases import Aliases
from tapec.analysis.layout import Layout
from tapec.derivatives.calls import Call
from tapec.derivatives.derivative import Derivative
from tapec.derivatives.specialisation import Specialisation
from tapec.locks import compiling
from tapec.pipeline.compiler import deep_recursion
from tapec.transforms import suspicion
from tapec_runtime import registry
from tapec_runtime.singular.events import MOST_MARGINS, Events, Kind, Runaway, Site, is_search


class Conduct:
    """What a compiled function does, as far as that bears on repeating it."""

    def __init__(self, found: Specialisation) -> None:
        assert found.compiled
        layout = Layout(found.compiled.primal.function)
        aliases = Aliases(found.compiled.primal, layout)
        rules = (registry.lookup(getattr(each, "function", None)) for each in layout.statements)
        self.is_steered = any(rule and rule.steers for rule in rules)
        self.runs_unknown_code = aliases.runs_unknown_code
        #: The positions of the parameters of its code that it stores to.
        self.written = [i for i, x in enumerate(layout.entry.parameters) if aliases.is_written(x)]
        #: The code that counts its events, with the site of each count and how many inputs it has.
        self.counters: dict[Any, tuple[Callable[..., Any], list[Site], int]] = {}


_conducts: weakref.WeakKeyDictionary[Specialisation, Conduct] = weakref.WeakKeyDictionary()


def conduct_of(found: Specialisation) -> Conduct:
    with compiling:
        return _conducts.get(found) or _conducts.setdefault(found, Conduct(found))


def prober_for(
    found: Specialisation, derivative: Derivative, call: Call, key: Any = None
) -> Specialisation | None:
    """Return the specialisation of a derivative that probes for `found`, or None if refused."""
    with compiling:
        made = found.probers.get(key)
        if not (made and made.accepts(derivative.primal, call.args, call.kwargs)):
            made = derivative._new_specialisation(*call, found.speculates, probes=True)
            found.probers[key], made.probed = made, found
        return None if made.error else made


def counted(
    prober: Specialisation, inputs: Sequence[Any], budget: float, moves_inputs: bool = False
) -> Events:
    """Return the events of a call, without finding the derivative. May raise `Runaway`."""
    assert prober.compiled
    conduct, key = conduct_of(prober), (moves_inputs, prober.is_native)
    if key not in conduct.counters:
        with deep_recursion():
            function, sites = suspicion.counting(prober.compiled.primal, moves_inputs)
            conduct.counters[key] = prober.build(function), sites, len(function.parameters) - 2
    code, sites, count = conduct.counters[key]
    counts, margins = np.zeros(len(sites) + 2, np.int64), np.zeros((len(sites), MOST_MARGINS + 1))
    counts[-1] = min(budget, 2**62)
    try:
        code(*inputs[:count], counts, margins)
    except TimeoutError:
        raise Runaway from None
    events = Events()
    events.passes = int(counts[-2])
    events.is_steered, events.is_nested = conduct.is_steered, prober.is_nested
    for site, times, seen in zip(sites, counts.tolist(), margins, strict=False):
        if site.kind is not Kind.SEARCH or is_search(seen[: min(times, MOST_MARGINS)].tolist()):
            events.add(site, times)
    return events
