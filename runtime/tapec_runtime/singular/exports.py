"""Settles the singular points of an exported derivative, whose code only says that it met one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from inspect import BoundArguments
from typing import Any

import numpy as np

from tapec_runtime import vectors
from tapec_runtime.singular import inquiry, moves
from tapec_runtime.singular.events import Events, Kind, Site
from tapec_runtime.singular.neighbourhood import Neighbourhood


class _Calls(Neighbourhood):
    def __init__(
        self,
        flagged: Callable[..., Any],
        call: BoundArguments,
        wrt: Sequence[str],
        part: Callable[[Any], Any],
        sites: Sequence[Site],
        given: np.ndarray,
    ) -> None:
        self._moved = {name: call.arguments[name] for name in wrt}
        super().__init__(vectors.numbers_in(self._moved))
        self._flagged, self._call, self._part = flagged, call, part
        self._sites, self._given = sites, given

    def look(self, step: float, direction: np.ndarray) -> tuple[Events, np.ndarray] | None:
        # Nothing tells how many events there are, so the point itself is taken to have the most.
        found, count = self._given, 2
        if step:
            moved = vectors.with_numbers(self._moved, moves.moved(self.point, step * direction))
            with contextlib.suppress(ArithmeticError, AssertionError, LookupError, ValueError):
                result, count = self._flagged(**self._call.arguments | moved)
                found = vectors.flat_numbers(self._part(result))
        events = Events()
        events.is_nested = True  # It has no values to compare.
        for site in self._sites:
            events.add(site, count)
        return None if step and found is self._given else (events, found)

    def by_chain_rule(self) -> np.ndarray:
        return self._given


def settled(
    flagged: Callable[..., Any],
    call: BoundArguments,
    result: Any,
    wrt: Sequence[str],
    position: int | None,
    kinds: Sequence[str],
) -> Any:
    """Return a suspect result with its derivative, which is at `position` in a pair, made right."""

    def part(whole: Any) -> Any:
        return whole if position is None else whole[position]

    numbers = vectors.numbers_in(part(result))
    given = vectors.flattened(numbers)
    sites = [Site(Kind[kind], flagged.__name__) for kind in kinds]
    answer = inquiry.settled(_Calls(flagged, call, wrt, part, sites, given), given, sites)
    right = vectors.with_numbers(part(result), vectors.unflattened(answer, numbers))
    return right if position is None else (*result[:position], right, *result[position + 1 :])
