"""Watches the comparisons of active values on the tape, for shortcuts, searches and warm starts.

The compiler finds these from a program's loops. Here there is only the run of values that each
comparison in the source has seen.
"""

from __future__ import annotations

import contextlib
import functools
import linecache
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, TypeGuard

import numpy as np

from tapec_runtime import packages
from tapec_runtime.errors import Location
from tapec_runtime.introspection import position_at
from tapec_runtime.nests import list_leaves
from tapec_runtime.registry import Elementwise, Rule, name_of
from tapec_runtime.singular.events import (
    COMPARING,
    FINE_ROUNDING,
    LOOSE_TOLERANCE,
    MOST_MARGINS,
    NUMBERS,
    TOLERANCE,
    Events,
    Kind,
    Runaway,
    Site,
    any_gaps,
    current,
    is_at_one,
    is_near_one,
    is_nearly_converged,
    is_search,
    is_within_tolerance,
    margins_from,
)
from tapec_runtime.sizes import Making, is_size
from tapec_runtime.tape.access import is_active, read
from tapec_runtime.tape.graph import Node, Trace, context, plain
from tapec_runtime.tape.memory import LoadStep, StoreStep
from tapec_runtime.tape.steps import RuleStep, Step

_SCALARS = (float, np.float64, int, np.float32)
_HUGE = sys.float_info.max
_AT_SPECIAL_VALUES = (ZeroDivisionError, FloatingPointError, np.linalg.LinAlgError)
_FACING_DOWN = (np.less, np.less_equal)


def _users_frame(frame: FrameType) -> FrameType:
    while _is_own(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    return frame


@functools.cache
def _is_own(module: str | None) -> bool:
    return packages.package_named(module) in packages.OWN


@functools.lru_cache(maxsize=1024)
def _position(code: CodeType, offset: int) -> Any:
    """Return an instruction's place in the source. The test of a `while` is compiled twice."""
    return position_at(code, offset)


def _location(code: CodeType, line: int) -> Location:
    text = linecache.getline(code.co_filename, line).strip()
    return Location(code.co_filename, line, code.co_name, text)


class _History:
    """What one comparison has seen."""

    def __init__(self, rule: Rule, frame: Any) -> None:
        self.rule, self.code, self.line = rule, frame.f_code, frame.f_lineno
        self.margins: list[float] = []
        self.evaluations = self.ties = 0
        #: The first and the last size that failed to be within a tolerance, since one was.
        self.misses: tuple[float, float] | None = None
        self.has_early_success = False
        #: One of the values that were tied, unless a tie is suspect whatever the value is.
        self.witness: Node | None = None
        #: The witness was tied at zero, or within a tolerance.
        self.is_at_zero = False

    def site(self, kind: Kind, place: Any) -> Site:
        return Site(kind, name_of(self.rule.function), _location(self.code, self.line), place)

    def is_converging(self, size: float, succeeds: bool, tolerance: float = 0.0) -> bool:
        """Hear of a test against a tolerance, and tell whether it is part of an iteration."""
        misses = self.misses
        self.misses = None if succeeds else (misses[0] if misses else size, size)
        self.has_early_success |= succeeds and not misses
        if self.evaluations <= 2 and not succeeds:  # The first test may be of a dummy.
            self.has_early_success |= is_nearly_converged(size, tolerance)
        if not (misses and succeeds):
            return bool(misses and size < misses[0])
        return size > 0 or misses[1] < 0.01 * misses[0]


class TapeEvents(Events):
    """The events of a call on the tape."""

    def __init__(self, budget: float = np.inf) -> None:
        super().__init__(budget)
        self._histories: dict[tuple[int, Any, Rule], _History] = {}
        self._by_instruction: dict[tuple[int, int, Rule], _History] = {}
        #: The latest comparison, if it was a tie: its value, and which way it faced.
        self._last_tie: tuple[Any, bool] | None = None
        #: How many solvers are running, whose own iterations their rules see through.
        self.solvers = 0

    def _history(self, rule: Rule) -> _History:
        """Count a comparison, and return what the same one in the source has seen."""
        self.passes += 1
        if self.passes > self.budget:
            raise Runaway
        frame = _users_frame(sys._getframe(4))
        instruction = id(frame.f_code), frame.f_lasti, rule
        if not (history := self._by_instruction.get(instruction)):
            key = id(frame.f_code), _position(frame.f_code, frame.f_lasti), rule
            history = self._histories.setdefault(key, _History(rule, frame))
            self._by_instruction[instruction] = history
        history.evaluations += 1
        return history

    def compared_apart(self, rule: Rule, margin: float) -> None:
        """`compared`, for an ordering of two floats that is nowhere near a tie or a tolerance."""
        margins, self._last_tie = self._history(rule).margins, None
        if len(margins) < MOST_MARGINS and not self.solvers:
            margins.append(margin)

    def compared(self, rule: Rule, ans: Any, arguments: Sequence[Any]) -> None:
        assert rule.singularity
        history = self._history(rule)
        if rule.singularity.kind is Kind.ORDERING:
            self._ordered(history, *rule.singularity.where(ans, *arguments))
        else:
            self._equated(history, ans, plain(list(arguments)))

    def _equated(self, history: _History, ans: Any, values: list[Any]) -> None:
        assert history.rule.singularity
        ties: Any = np.count_nonzero(
            history.rule.singularity.where(
                ans, *(np.asarray(v) if type(v) is list else v for v in values)
            )
        )
        if "close" in history.rule.function.__name__ and np.ndim(ans) == 0:
            size = np.max(np.abs(np.subtract(*values[:2])), initial=0)
            if history.is_converging(size, bool(ties)):
                return
        history.ties += ties

    def _ordered(self, history: _History, left: Any, right: Any) -> None:
        x, y = getattr(left, "_primal", left), getattr(right, "_primal", right)
        is_scalar = type(x) in _SCALARS and type(y) in _SCALARS
        if not (is_scalar or (isinstance(x, NUMBERS) and isinstance(y, NUMBERS))):
            return
        if (type(x) is int and abs(x) > _HUGE) or (type(y) is int and abs(y) > _HUGE):
            return
        if len(history.margins) < MOST_MARGINS and not self.solvers:
            if is_scalar:
                history.margins.append(float(x) - float(y))
            elif history.evaluations > 1:
                history.margins += margins_from(any_gaps(x, y))
        last, self._last_tie = self._last_tie, None
        if type(right) in _SCALARS and is_near_one(y) and not isinstance(history.rule, Elementwise):
            history.ties += int(is_at_one(x, y) if is_scalar else np.sum(is_at_one(x, y)))
            return
        if (
            is_scalar
            and x != y
            and not (0 < abs(x) <= LOOSE_TOLERANCE or 0 < abs(y) <= LOOSE_TOLERANCE)
        ):
            return
        is_turned = not is_active(left)
        value, x, y = (right, y, x) if is_turned else (left, x, y)
        if (is_scalar or np.ndim(y) == 0) and 0 < abs(y) <= LOOSE_TOLERANCE:
            sizes = abs(x)
            size = sizes if is_scalar else np.max(sizes, initial=0)
            if history.is_converging(size, size <= abs(y), y) or (is_scalar and size > abs(y)):
                return
            ties = np.count_nonzero(sizes <= abs(y)) * (abs(y) <= TOLERANCE)
        else:
            ties = np.count_nonzero(x == y)
        if not ties:
            return
        faces_down = (history.rule.function in _FACING_DOWN) != is_turned
        is_at_zero = bool(np.any(is_within_tolerance(x, y)))
        is_better = is_at_zero and not history.is_at_zero and history.witness is not None
        if (is_better or not history.ties) and len(context.traces) < 2:
            history.witness, history.is_at_zero = read(value)[1], is_at_zero
        if not isinstance(history.rule, Elementwise):
            # As in `k > 0 or k < 0`, and in `a > b or b > a`.
            if last and (last[1] != faces_down) != (last[0] is right and right is not value):
                history.witness = None
            self._last_tie = value, faces_down
        history.ties += ties

    def close(self, trace: Trace) -> None:
        """Count the events, once the function has returned and before its steps are used up."""
        histories, self._histories, self._by_instruction = self._histories, {}, {}
        makers = _Makers(trace.steps)
        for (_, place, _), history in histories.items():
            if history.ties and (history.witness is None or makers.is_thin(history)):
                is_rounded = history.rule.singularity is FINE_ROUNDING
                self.add(
                    history.site(Kind.ROUNDED if is_rounded else Kind.TIE, place), history.ties
                )
            if is_search(history.margins):
                self.add(history.site(Kind.SEARCH, place), 1)
            # If it is a loop's test, it is made more often once the arguments move.
            if (history.has_early_success or current.step) and not self.solvers:
                site = history.site(Kind.CONVERGED, place)
                self.counts[site] += history.evaluations
                if history.has_early_success and not isinstance(history.rule, Elementwise):
                    self.suspects.add(site)


class _Makers:
    """Finds the step that made a value. Few calls need that, so the index is made on demand."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._by_node: dict[Any, Step] = {}

    def is_thin(self, history: _History) -> bool:
        """Tell whether the branch that a tie took may hold on no side of it."""
        self._by_node = self._by_node or {step.node: step for step in self._steps}
        splits_ties = isinstance(history.rule, Elementwise) and history.rule.discards
        is_symmetric = splits_ties and isinstance(history.rule.function, np.ufunc)
        has_kink = not is_symmetric and any(map(_is_at_kink, self._steps))
        return has_kink or (history.is_at_zero and is_size(history.witness, self._making_of))

    def _making_of(self, node: Node | None) -> Iterator[Making]:
        step = self._by_node.get(node)
        if isinstance(step, RuleStep):
            is_pair = len(step.values) > 1 and None not in step.parents[-2:]
            has_twins = is_pair and np.array_equal(*step.values[-2:])
            pairs = zip(step.values, step.parents, strict=True)
            literals = [x if node is None and type(x) in _SCALARS else None for x, node in pairs]
            yield Making(step.plan.rule, step.parents, has_twins, (literals[0], literals[-1]))
        elif type(step) is LoadStep:
            cell = np.max(step.cells[0], initial=0)
            stores = (each for each in self._steps if type(each) is StoreStep)
            yield Making(None, [each.parents[0] for each in stores if _holds(each.index, cell)])
        elif step is not None:
            yield Making(None, step.parents)


def _holds(cells: Any, cell: int) -> bool:
    return bool(cells.start <= cell < cells.stop if type(cells) is slice else cells == cell)


def _is_at_kink(step: Any) -> bool:
    is_kinked = step.singularity is not None and step.singularity.kind is Kind.KINK
    return is_kinked and bool(np.any(step.singular_elements()))


def compares(rule: Rule | None) -> TypeGuard[Rule]:
    return bool(rule and rule.singularity and rule.singularity.kind in COMPARING)


def notice(rule: Rule, ans: Any, arguments: Sequence[Any]) -> None:
    """Hear of a call whose rule `compares`. It counts if a value is active, and in a transform."""
    events = current.events
    if type(events) is TapeEvents and not events.is_sweeping:
        for argument in arguments[rule.singularity.deciding]:  # type: ignore[union-attr]
            if is_active(argument) or (type(argument) in (list, tuple) and _any_active(argument)):
                return events.compared(rule, ans, arguments)


def notice_ordering(rule: Rule, x: float, y: float) -> bool:
    """Hear quickly of `x < y` or the like, where one is active. False: it is for `notice`."""
    events, sizes = current.events, (abs(x), abs(y))
    if x == y or 0 < min(sizes) <= LOOSE_TOLERANCE or max(sizes) <= LOOSE_TOLERANCE:
        return False
    if 1 - TOLERANCE <= sizes[1] <= 1 and abs(sizes[0] - 1) < 0.5:
        return False
    if type(events) is TapeEvents and not events.is_sweeping:
        events.compared_apart(rule, float(x - y))
    return True


def notice_caught(error: BaseException | None) -> None:
    """Hear that the function goes on after an error. A division by zero is a test for zero."""
    if isinstance(error, _AT_SPECIAL_VALUES):
        notice_event(Kind.TIE, type(error).__name__)


def notice_event(kind: Kind, name: str) -> None:
    if current.events:
        frame = _users_frame(sys._getframe(1))
        current.events.add(Site(kind, name, _location(frame.f_code, frame.f_lineno)), 1)


def _any_active(sequence: Sequence[Any]) -> bool:
    return any(map(is_active, list_leaves(sequence)))


@contextlib.contextmanager
def solving() -> Iterator[None]:
    """Mark a block in which a solver, and its rule, call the user's function as they choose."""
    events = current.events if isinstance(current.events, TapeEvents) else TapeEvents()
    events.solvers += 1
    try:
        yield
    finally:
        events.solvers -= 1
