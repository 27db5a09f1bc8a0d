"""Decides when a stretch is compiled: once its work on the tape has earned the wait.

Instrumented code calls `offer` as it comes to a stretch. That gives the stretch's results, if it
has run compiled, or else a mark, which goes to `count` when the tape is done with it.
"""

from __future__ import annotations

import sys
from types import GeneratorType
from typing import Any

import numpy as np

from tapec.fallback.compiled import DECLINED, attempt, order_needed
from tapec.fallback.session import Path, Session, current
from tapec.fallback.stretches import Stretch
from tapec.frontend.effort import FIRST_ALLOWANCE
from tapec_runtime.errors import CompileError
from tapec_runtime.singular import events
from tapec_runtime.tape.graph import context
from tapec_runtime.tape.labels import has_labels

#: Work is counted in operations on single numbers. The tape does this much in about a tenth of the
#: time that a short compile takes.
WORK_BEFORE_COMPILING = 20_000
#: What one compiled step costs the tape, and how many elements of an array cost what a number does.
_STEP_WORK, _ELEMENTS = 150, 500
#: The statements that may be traced in vain for each unit of work, and what any attempt counts as.
_CREDIT_PER_WORK, _LEAST_EFFORT = 1 / 25, 500
# Passing a long loop's arrays to and from the tape costs in proportion, so its neighbours join it.
_SPARED_PER_WORK = 32
# A stretch that gives way this often costs more than it saves.
_MOST_MISSES = 3

_credit = [float(FIRST_ALLOWANCE)]


def earn(work: float) -> None:
    _credit[0] = min(_credit[0] + work * _CREDIT_PER_WORK, FIRST_ALLOWANCE)


def offer(stretch: Stretch, *iterables: Any) -> Any:
    """Return a tuple of the stretch's results, or a mark. A loop's `iterables` tell its length."""
    session = current.session
    if session is None or session.compiler is None or not context.traces or stretch.error:
        return -1
    expected = 0
    if iterables:
        if GeneratorType in map(type, iterables):  # The compiler would keep it open past the loop.
            return -1
        expected = stretch.size * _passes(iterables)
    is_due = stretch.work + expected >= WORK_BEFORE_COMPILING << stretch.threshold
    if is_due:
        is_worthwhile = max(expected, stretch.work / max(stretch.entries, 1)) >= _STEP_WORK
        if is_worthwhile and (found := _compiled(stretch, session)) is not DECLINED:
            session.spared += expected // _SPARED_PER_WORK
            return (found,) if stretch.is_last else found
    stretch.first_step = len(context.traces[-1].steps)
    return _work_so_far(session)


def _work_so_far(session: Session) -> int:
    return session.work + session.spared + len(context.traces[-1].steps)


def count(stretch: Stretch, mark: Any) -> None:
    """Hear that the tape has run a stretch."""
    if type(mark) is not int or mark < 0 or events.probes or not context.traces:
        return  # The points around a singular one must all run the same code.
    steps, session = context.traces[-1].steps, current.session
    work = _work_so_far(session) - mark if session else 0
    if 0 < work < _STEP_WORK and (made := steps[stretch.first_step :]):
        work += sum([getattr(getattr(x, "ans", 0), "size", 0) for x in made]) // _ELEMENTS
    stretch.entries += 1
    stretch.work += work


def resume(stretch: Stretch, mark: int) -> Any:
    """Like `offer`, between two passes of a `while` loop."""
    if mark < 0 or not context.traces or not (session := current.session):
        return mark
    if _work_so_far(session) - mark < WORK_BEFORE_COMPILING:
        return mark
    count(stretch, mark)
    found = _compiled(stretch, session) if not stretch.threshold else DECLINED
    return _work_so_far(session) if found is DECLINED else found


def _passes(iterables: tuple[Any, ...]) -> int:
    """Guess a loop's length from what its header was given."""
    if all(type(each) is int for each in iterables):
        return (
            len(range(*iterables)[: 2**40]) if iterables[2:] != (0,) and len(iterables) < 4 else 0
        )
    sized = (
        x for x in iterables if isinstance(x, (list, tuple, range, np.ndarray)) or has_labels(x)
    )
    return max([len(each) for each in sized if getattr(each, "ndim", 1)], default=0)


def _compiled(stretch: Stretch, session: Session) -> Any:
    order, is_new = order_needed(session), not stretch.hits
    if order is None or stretch.error or stretch in session.declined:
        return DECLINED
    if is_new and (_credit[0] <= 0 or session.compiles_left <= 0 or events.probes):
        return DECLINED
    call = stretch.call(sys._getframe(2))
    if call is None:
        return DECLINED
    function, args = call
    place, origin = (id(stretch.plan), stretch.lines), stretch.plan.code()
    for position, name in enumerate(function.__code__.co_varnames[: len(args)]):
        if name in stretch.hoisted:
            args[position] = _as_sequence(args[position])
    try:
        found = attempt(
            function,
            args,
            {},
            session,
            order,
            FIRST_ALLOWANCE << stretch.threshold // 2,
            may_repeat=stretch.has_return and not stretch.is_last,
        )
    except CompileError as error:
        session.paths[place] = Path(origin, "tape", error, stretch.lines)
        _note_refusal(stretch, session, error)
        return DECLINED
    if found is DECLINED:
        stretch.misses += 1
        if stretch.misses >= _MOST_MISSES + stretch.hits:
            stretch.threshold, stretch.misses = stretch.threshold + 4, 0
        return DECLINED
    stretch.hits += 1
    session.work += _STEP_WORK
    session.paths[place] = Path(origin, "compiled", None, stretch.lines, session.latest)
    return found


def _as_sequence(items: Any) -> Any:
    """Return a plain Series of numbers as the list that a loop over it would see."""
    is_series = type(items).__name__ == "Series" and has_labels(items)
    return items.tolist() if is_series and isinstance(items.dtype, np.dtype) else items


def _note_refusal(stretch: Stretch, session: Session, error: CompileError) -> None:
    session.declined.add(stretch)
    if stretch.hits:  # It is these arguments alone that the compiler cannot take.
        return
    _credit[0] -= max(error.effort, _LEAST_EFFORT)
    if error.is_postponed:
        stretch.threshold += 4
        return
    stretch.error = error.with_traceback(None)
    if error.blamed in stretch.lines:
        stretch.plan.blame(error.blamed)
