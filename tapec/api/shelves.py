"""The specialisations that this process keeps, on a shelf for each definition used lately.

Closures of one definition share a shelf, so a new lambda is not compiled anew.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tapec.system.locks import compiling

if TYPE_CHECKING:
    from tapec.api.specialisation import Specialisation

#: How many specialisations a shelf holds, and how many shelves are kept.
CAPACITY, _MOST_SHELVES = 32, 512


class Shelf:
    """The specialisations of one transform of one definition, newest first."""

    def __init__(self) -> None:
        self.kept: list[Specialisation] = []

    def serving(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Specialisation | None:
        return next((each for each in self.kept if each.accepts(function, args, kwargs)), None)

    def add(self, made: Specialisation, replaced: Specialisation | None = None) -> None:
        """The caller holds the lock for compiling."""
        self.kept = [made, *(each for each in self.kept if each is not replaced)][:CAPACITY]


_shelves: OrderedDict[object, Shelf] = OrderedDict()


def shelf_for(key: object) -> Shelf:
    with compiling:
        shelf = _shelves[key] = _shelves.pop(key, Shelf())
        if len(_shelves) > _MOST_SHELVES:
            _shelves.popitem(last=False)
        return shelf
