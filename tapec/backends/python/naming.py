"""Gives each variable of a tree its name in the generated function.

The two sides of a copy get one name where they are never alive at once, and so do the versions of
one of the user's variables. Two that the user named differently stay apart.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tapec.backends.python.hints import given_names, invent_names, saved_pairs
from tapec.backends.python.liveness import Liveness
from tapec.backends.python.operators import IN_PLACE, entry
from tapec.backends.python.tree import Apply, Assign, Copy, Line, lines_in, reads_of
from tapec.ir.nodes import Var

# How many names of a family are tried before a new one is made, which keeps the time linear.
_ATTEMPTS = 8


@dataclass(eq=False)
class _Web:
    """Variables that will share a name."""

    variables: list[Var]
    members: int
    conflicts: int
    #: The user's name for them, if any.
    given: str
    is_reassigned: bool = False

    def can_join(self, other: _Web) -> bool:
        return not (self.conflicts & other.members or other.conflicts & self.members)

    def absorb(self, other: _Web) -> None:
        self.variables += other.variables
        self.members |= other.members
        self.conflicts |= other.conflicts
        self.given = self.given or other.given
        self.is_reassigned |= other.is_reassigned


def choose_names(
    parameters: list[Var], body: list[Line], reserved: Collection[str]
) -> dict[Var, str]:
    """Return every variable's name, none of them `reserved`. One that nothing reads is `_`."""
    liveness = Liveness(parameters, body)
    lines = list(lines_in(body))
    read = {var for line in lines for var in reads_of(*line.values)}
    assigned = [var for line in lines for var in line.targets]
    given = given_names(parameters, lines)
    webs = {
        var: _Web([var], liveness.bits([var]), liveness.conflicts[var], given[var])
        for var in (*parameters, *(var for var in assigned if var in read))
    }
    for var, count in collections.Counter(assigned).items():
        if var in webs:
            webs[var].is_reassigned = count > 1
    for target, source in (*_copies(lines), *saved_pairs(lines)):
        if target in webs and source in webs:
            _coalesce(webs, webs[target], webs[source])
    # The plain name goes to a parameter, or else to the version that a loop or branch assigns.
    first = {webs[var] for var in parameters}
    order = sorted(
        dict.fromkeys(webs.values()), key=lambda web: (web not in first, not web.is_reassigned)
    )
    names = _allocate(order, invent_names(body), reserved)
    return dict.fromkeys(assigned, "_") | names


def _copies(lines: list[Line]) -> Iterator[tuple[Var, Var]]:
    """Yield the pairs that would best share a name; later lines, such as a loop's end, first."""
    for line in reversed(lines):
        match line:
            case Copy(targets, values):
                pairs = zip(targets, values, strict=True)
                yield from ((var, value) for var, value in pairs if isinstance(value, Var))
            case Assign([var], [Apply(function, [Var() as old, _])]) if entry(IN_PLACE, function):
                yield var, old


def _coalesce(webs: dict[Var, _Web], first: _Web, second: _Web) -> None:
    alike = first.given == second.given or not first.given or not second.given
    if first is not second and alike and first.can_join(second):
        if len(first.variables) < len(second.variables):
            first, second = second, first
        first.absorb(second)
        webs.update(dict.fromkeys(second.variables, first))


def _allocate(
    webs: list[_Web], invented: dict[Var, str], reserved: Collection[str]
) -> dict[Var, str]:
    given = {web.given for web in webs}
    taken = {*reserved, *given}
    families: dict[str, list[tuple[str, _Web]]] = collections.defaultdict(list)
    suffixes: collections.Counter[str] = collections.Counter()
    for web in webs:
        base = web.given or next(filter(None, map(invented.get, web.variables)), "t")
        # A made-up name must not pass for one of the user's variables.
        family = families[base if web.given or base not in given else f"{base} "]
        candidates = family[:1] + family[1:][-_ATTEMPTS:]
        if home := next((other for _, other in candidates if other.can_join(web)), None):
            home.absorb(web)
            continue
        name = f"{base}_" if base in reserved else base
        if family or name != web.given:
            while name in taken:
                suffixes[base] += 1
                name = f"{base}_{suffixes[base]}"
        taken.add(name)
        family.append((name, web))
    return {
        var: name for family in families.values() for name, web in family for var in web.variables
    }
