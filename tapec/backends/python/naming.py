"""Gives each variable of a tree its name in the generated function.

The two sides of a copy get one name where they are never alive at once, and so do the versions of
one of the user's variables. Two that the user named differently stay apart.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator

from tapec.backends.python.hints import identifier, invent_names, namesakes, saved_pairs
from tapec.backends.python.liveness import Liveness
from tapec.backends.python.operators import IN_PLACE, entry
from tapec.backends.python.tree import Apply, Assign, Copy, Line, lines_in, reads_of
from tapec.ir.nodes import Var
from tapec.system.lean import dataclass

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
    bearers = namesakes(parameters, lines)
    webs = {
        var: _Web(
            [var], liveness.bits([var]), liveness.conflicts[var], identifier(bearers[var].name)
        )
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
    allocator = _Allocator(order, invent_names(body), reserved)
    primals = {web: _primal_of(web, bearers, webs) for web in order if web not in first}
    for web in order:
        if not primals.get(web):
            allocator.place(web)
    cotangents = {web: allocator.names.get(var) for web, var in primals.items() if var}
    for web, version in cotangents.items():
        web.given = f"d{version}" if version else web.given
        allocator.taken.add(web.given)
    for web in cotangents:
        allocator.place(web)
    return dict.fromkeys(assigned, "_") | allocator.names


def _primal_of(web: _Web, bearers: dict[Var, Var], webs: dict[Var, _Web]) -> Var | None:
    """Return the version of the user's variable that a web holds the cotangent of, if any."""
    primals = (bearers[var].primal for var in web.variables)
    named = [var for var in primals if var and var in webs and f"d{webs[var].given}" == web.given]
    return max(named, key=lambda var: webs[var].is_reassigned, default=None)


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


class _Allocator:
    """Gives each web the first name of its family that it does not conflict with."""

    def __init__(
        self, webs: list[_Web], invented: dict[Var, str], reserved: Collection[str]
    ) -> None:
        self.names: dict[Var, str] = {}
        self._invented, self._reserved = invented, reserved
        self._given = {web.given for web in webs}
        #: The names that are in use or spoken for, and so cannot be made up.
        self.taken = {*reserved, *self._given}
        self._used = set(reserved)
        self._families: dict[str, list[tuple[str, _Web]]] = collections.defaultdict(list)
        self._suffixes: collections.Counter[str] = collections.Counter()

    def place(self, web: _Web) -> None:
        base = web.given or next(filter(None, map(self._invented.get, web.variables)), "t")
        # A made-up name must not pass for one of the user's variables.
        family = self._families[base if web.given or base not in self._given else f"{base} "]
        for name, home in family[:1] + family[1:][-_ATTEMPTS:]:
            if home.can_join(web):
                self.names |= dict.fromkeys(web.variables, name)
                home.absorb(web)
                return
        name = f"{base}_" if base in self._reserved else base
        if name != web.given or name in self._used:
            while name in self.taken:
                self._suffixes[base] += 1
                name = f"{base}_{self._suffixes[base]}"
        self.taken.add(name)
        self._used.add(name)
        family.append((name, web))
        self.names |= dict.fromkeys(web.variables, name)
