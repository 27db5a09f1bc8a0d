"""What a program under construction can name: variables with symbolic shapes, and views of them.

Sizes are counted from the program's `n` and `m`, so that one program runs at many sizes.
"""

from __future__ import annotations

import dataclasses
import random
from typing import NamedTuple


class DeadEnd(Exception):
    """The form being filled in needs something that is not in scope."""


class Size(NamedTuple):
    base: str  # An expression, or nothing for a constant size.
    offset: int = 0

    def __str__(self):
        if not self.base:
            return str(self.offset)
        return f"({self.base} {self.offset:+})" if self.offset else f"({self.base})"

    def plus(self, count):
        return Size(self.base, self.offset + count)

    @property
    def least(self):
        """The smallest that this size is, except where a program is run at degenerate sizes."""
        return self.offset + {"": 0, "n": 4, "m": 3}.get(self.base, 2)


N, M, ONE, TWO, THREE = Size("n"), Size("m"), Size("", 1), Size("", 2), Size("", 3)


class Variable(NamedTuple):
    """Whatever can be assigned to: a name, a field, or an item of a container."""

    text: str
    shape: tuple[Size, ...] = ()
    kind: str = "real"  # Or "complex", "mask", or "index".
    into: Size | None = None  # The axis that an array of indices fits.


class Counter(NamedTuple):
    """An integer that is at least `start` and less than `stop`."""

    text: str
    start: int
    stop: Size


class Callee(NamedTuple):
    call: str  # A form, with a hole for each argument.
    result: tuple[Size, ...] | None


@dataclasses.dataclass
class Scope:
    variables: list[Variable] = dataclasses.field(default_factory=list)
    counters: list[Counter] = dataclasses.field(default_factory=list)
    lists: list[Variable] = dataclasses.field(default_factory=list)  # With their items' shape.
    callees: list[Callee] = dataclasses.field(default_factory=list)
    result: tuple[Size, ...] | None = ()
    loops: int = 0  # Around this point, in this function.
    depth: int = 0

    def inner(self, **changes):
        """Return a scope whose new names are not seen from this one."""
        names = {k: list(v) for k, v in vars(self).items() if isinstance(v, list)}
        return dataclasses.replace(self, **(names | {"depth": self.depth + 1} | changes))


def pick(rng: random.Random, options):
    if not options:
        raise DeadEnd
    return rng.choice(options)


def index(rng, scope, size):
    """Return an integer expression that is in range for an axis."""
    options = []
    for counter in scope.counters:
        room = (size.offset if counter.stop.base else size.least) - counter.stop.offset
        if counter.stop.base in ("", size.base) and room >= -counter.start:
            shifts = range(-counter.start - 1, min(room, 1) + 1)  # Below zero wraps around.
            options += [f"{counter.text} {k:+}" if k else counter.text for k in shifts]
            if room >= 0:
                options += [counter.text] * 3 + [f"-1 - {counter.text}"]
        else:
            options.append(f"{counter.text} % {size}")
    if options and rng.random() < 0.8:
        return rng.choice(options)
    reach = max(min(size.least, 3), 1)
    return str(rng.randrange(-reach, reach))


def _cut(rng, scope, size):
    """Return a slice of an axis, and its size."""
    options = [(":", size), ("::-1", size)]
    if size.least >= 3:
        options += [("1:", size.plus(-1)), (":-1", size.plus(-1))] * 2
        options += [(":0:-1", size.plus(-1)), (":2", TWO), ("-3:", THREE), ("2::-1", THREE)]
    if size.least >= 4:
        options += [(cut, size.plus(-2)) for cut in ("1:-1", "2:", ":-2")]
    if size == N:
        half = Size("(n + 1) // 2")
        options += [("::2", half), ("::-2", half), (f":{half}", half)]
    for counter in scope.counters:
        if counter.stop == size and counter.start > 0:
            options += [(f"{counter.text} - 1:{counter.text} + 1", TWO)] * 2
    return rng.choice(options)


def view(rng, scope, variable):
    """Return a random view of an array, of rank one or more."""
    text, shape = variable.text, variable.shape
    if len(shape) == 2 and rng.random() < 0.2:
        text, shape = f"{text}.T", shape[::-1]
    parts, sizes = [], []
    kept = rng.randrange(len(shape))
    for axis, size in enumerate(shape):
        if axis != kept and rng.random() < 0.5:
            parts.append(index(rng, scope, size))
        else:
            cut, left = _cut(rng, scope, size)
            parts.append(cut)
            sizes.append(left)
    while len(parts) > 1 and parts[-1] == ":" and rng.random() < 0.7:
        parts.pop()
    return variable._replace(text=f"{text}[{', '.join(parts)}]", shape=tuple(sizes))
