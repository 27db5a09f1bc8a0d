"""What makes a derivative suspect, and the tally that one call keeps of it."""

from __future__ import annotations

import contextlib
import enum
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapec_runtime.errors import Location
from tapec_runtime.thread_state import ThreadState

#: A bound up to this size is a tolerance, which stands for zero.
TOLERANCE = 1e-6
#: The same for a test that ends a loop.
LOOSE_TOLERANCE = 1e-3
#: How many of a comparison's first margins are kept, to tell whether it steers a search.
MOST_MARGINS = 64
#: How many elements stand for a comparison of arrays.
GAPS = 16
NUMBERS = (np.ndarray, np.number, float, int)
#: The functions and methods that only give output, which a repeated call leaves out.
OUTPUT_NAMES = frozenset(
    {"print", "pprint", "write", "writelines", "flush", "warn"}
    | {"debug", "info", "warning", "error", "critical", "exception", "log"}
)


class Kind(enum.Enum):
    #: An infinite slope, as for `sqrt` at 0.
    POLE = enum.auto()
    #: A slope that is a convention, as for `abs` at 0, and so has no slope of its own.
    KINK = enum.auto()
    #: A decomposition whose factors are not unique.
    DEGENERATE = enum.auto()
    #: An equality that holds, and may have chosen a shortcut.
    TIE = enum.auto()
    #: A comparison of sizes. It is a tie only near zero, and may also end or steer a loop.
    ORDERING = enum.auto()
    #: A test of convergence that passes at once, or nearly does.
    CONVERGED = enum.auto()
    #: A rounding to many digits, which may be the key of a cache.
    ROUNDED = enum.auto()
    #: A comparison by which a loop narrows a bracket.
    SEARCH = enum.auto()


#: The kinds that belong to calls with no derivative of their own, or hardly any.
COMPARING = (Kind.TIE, Kind.ORDERING, Kind.ROUNDED)


class Singularity(NamedTuple):
    """Where a function's rule may not give the derivative of the program around it."""

    kind: Kind
    #: `where(ans, *args, **kwargs)` marks those elements. For an ordering it gives both sides.
    where: Callable[..., Any]
    #: The lowest order of derivative that suffers. It is 1 where several results are used.
    order: int = 1
    #: At a pole, the function's value may be finite, as that of `sqrt` is and that of `log` is not.
    has_value: bool = False
    #: The positional arguments whose values decide it. At a pole, only their slopes are infinite.
    deciding: slice = slice(None)

    def is_edge_for(self, position: int) -> bool:
        """Tell whether the slope in an argument may be infinite where the value is not."""
        return self.has_value and position in range(position + 1)[self.deciding]


def _is_zero(ans: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return x == 0


def is_zero_float(ans: Any, x: Any, *args: Any) -> Any:
    """For an argument whose truth is tested, and which is usually a truth value already."""
    return x == 0 if np.issubdtype(np.result_type(x), np.inexact) else False


def _keeps_many_digits(
    ans: Any, x: Any, decimals: Any = None, ndigits: Any = None, **_: Any
) -> Any:
    return (decimals or ndigits or 0) >= 6


def _both(ans: Any, x: Any, y: Any) -> Any:
    return x, y


def pole(where: Callable[..., Any], **traits: Any) -> Singularity:
    return Singularity(Kind.POLE, where, **traits)


def tie(where: Callable[..., Any], **traits: Any) -> Singularity:
    return Singularity(Kind.TIE, where, **traits)


def degeneracy(where: Callable[..., Any], order: int = 1) -> Singularity:
    return Singularity(Kind.DEGENERATE, where, order)


POLE_AT_ZERO = pole(_is_zero)
EDGE_AT_ZERO = pole(_is_zero, has_value=True, deciding=slice(1))
EDGE_AT_ONE = pole(lambda ans, x: (x == 1) | (x == -1), has_value=True)
#: For a function whose result is a size, such as `abs` or a length.
KINK_AT_ZERO = Singularity(Kind.KINK, lambda ans, *args, **kwargs: ans == 0, order=2)
TIE_AT_ZERO = tie(_is_zero)
TIE_IF_TRUE = tie(lambda ans, *args, **kwargs: ans)
FINE_ROUNDING = Singularity(Kind.ROUNDED, _keeps_many_digits)
ORDERING = Singularity(Kind.ORDERING, _both)
SIGN = Singularity(Kind.ORDERING, lambda ans, x, *args: (x, 0.0))


class Site(NamedTuple):
    """One operation of a program."""

    kind: Kind
    name: str
    location: Location | None = None
    #: Tells apart the sites of one line.
    place: Any = None


#: Stand for a NaN in the derivative, for the start of the code that may make one, and for
#: one pass of a loop that might not end.
NANS, QUIET, PASS = (Site(Kind.POLE, name) for name in ("a NaN", "no warnings", "a pass"))


class Runaway(BaseException):
    """A repeated call goes on far longer than the real one did, and may never end."""


class Events:
    """What one call has met."""

    def __init__(self, budget: float = np.inf) -> None:
        self.counts: Counter[Site] = Counter()
        #: The sites whose events call for a closer look. The others are only counted.
        self.suspects: set[Site] = set()
        #: How many passes its open-ended loops have made, and may make.
        self.passes, self.budget = 0, budget
        #: It holds a value constant or has a gradient of its own, so differences prove nothing.
        self.is_steered = False
        #: It calls another derivative, so its own value may be wrong.
        self.is_nested = False
        #: Comparisons are being made by a rule, and not by the user's function.
        self.is_sweeping = False

    def add(self, site: Site, count: Any) -> None:
        if count:
            self.counts[site] += int(count)
            self.suspects.add(site)

    def merge(self, inner: Events) -> None:
        self.counts += inner.counts
        self.suspects |= inner.suspects
        self.passes += inner.passes
        self.is_steered |= inner.is_steered

    def of_kind(self, *kinds: Kind) -> list[Site]:
        return [site for site in self.counts if site in self.suspects and site.kind in kinds]


def budget_after(passes: int) -> int:
    """Return how many passes a repeated call may make, given those of the real one."""
    return 20_000 + 100 * passes


class _Current(ThreadState):
    #: The tally of the innermost call on the tape.
    events: Events | None = None
    #: How far a repeated call has moved from the real one. None in the real one.
    step: float | None = None
    budget: float = np.inf


current = _Current()
#: Has an item for each repeated call on any thread, and is quicker to read than `current`.
probes: list[None] = []


@contextlib.contextmanager
def noticing(
    events: Events | None, step: float | None = None, budget: float = np.inf
) -> Iterator[None]:
    """Have a block add to a tally. With a step it is a repeated call, which passes over poles."""
    former = current.events, current.step, current.budget
    current.events, current.step, current.budget = events, step, budget
    probes.extend([None] * (step is not None))
    try:
        with contextlib.nullcontext() if step is None else np.errstate(all="ignore"):
            yield
    finally:
        if step is not None:
            probes.pop()
        current.events, current.step, current.budget = former


def is_within_tolerance(value: Any, bound: Any) -> Any:
    """Mark where a value lies within a bound that is small enough to stand for zero."""
    return (abs(value) <= abs(bound)) & (abs(bound) <= TOLERANCE)


def is_tied(value: Any, bound: Any) -> Any:
    return (value == bound) | is_within_tolerance(value, bound)


def is_nearly_converged(first: Any, tolerance: Any) -> Any:
    """Tell whether an iteration's first error is so small that its derivative lags far behind."""
    return (first <= 1e5 * abs(tolerance)) & (first <= 1e-4)


def is_near_one(bound: Any) -> Any:
    """Tell whether a bound may be the end of a cosine's range, which has only one side."""
    return (abs(bound) <= 1) & (abs(bound) >= 1 - TOLERANCE)


def is_at_one(value: Any, bound: Any) -> Any:
    """Mark where a value has reached such a bound, and is not clearly past the end."""
    return is_near_one(bound) & (value * bound >= bound * bound) & (abs(value) <= 1 + TOLERANCE)


def past_pole(product: Any, ans: Any, is_pole: Any) -> Any:
    """Return a cotangent or tangent with zero where the slope of a finite result is infinite."""
    return np.where(is_pole & np.isfinite(ans), 0, product)


def gaps(value: Any, bound: Any) -> Any:
    """Return how far a comparison of arrays is from going the other way, at a few elements."""
    every = np.ravel(value - bound)
    return every[np.arange(GAPS) * len(every) // GAPS] if len(every) else np.zeros(GAPS)


@np.errstate(all="ignore")
def any_gaps(value: Any, bound: Any) -> Any:
    """The same for sides that may be no real arrays."""
    is_numeric = isinstance(value, NUMBERS) and isinstance(bound, NUMBERS)
    return np.real(gaps(value, bound)) if is_numeric else np.zeros(GAPS)


def margins_from(rows: Any) -> list[float]:
    """Return a typical one of the gaps in each row."""
    rows = np.reshape(rows, (-1, GAPS))
    typical = rows[np.arange(len(rows)), np.argsort(np.abs(rows))[:, GAPS // 3]]
    return list(typical.tolist())


def is_search(margins: Sequence[float]) -> bool:
    """Tell whether the signed margins of a comparison shrink as those of a bisection do."""
    margins = [*filter(math.isfinite, margins)]
    if len(margins) < 9:
        return False
    sizes = [*map(abs, margins)]
    peaks = [*map(max, sizes, sizes[1:], sizes[2:])]

    def narrows(start: int, blocks: int) -> bool:
        """Each three passes come closer than the three before, and the outcome varies."""
        run = peaks[start : start + 3 * blocks : 3]
        signs = [each > 0 for each in margins[start : start + 3 * blocks + 9]]
        return run == sorted(run, reverse=True) and sum(map(operator.ne, signs, signs[1:])) > 1

    return (0 < 12 * peaks[6] <= peaks[0] and narrows(0, 3)) or any(
        narrows(at, 5) for at, late in enumerate(peaks[12:]) if 0 < 100 * late <= peaks[at]
    )
