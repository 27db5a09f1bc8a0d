"""`Solve`: all that a solver's rule asks of the engine that runs it.

Here each method does its work on the tape. The compiler has a meaning of its own for each, in
`tapec.frontend.solvers`.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import faults
from tapec_runtime.errors import TapecError
from tapec_runtime.rules.proxies import valued
from tapec_runtime.rules.solving import switches
from tapec_runtime.rules.solving.plain_values import unfollowed
from tapec_runtime.rules.solving.pushes import Pusher, followed, gradient_at
from tapec_runtime.rules.solving.trials import Trials
from tapec_runtime.singular import events
from tapec_runtime.tape import decisions
from tapec_runtime.tape.access import is_active, peeked
from tapec_runtime.tape.graph import context, plain
from tapec_runtime.tape.repeats import Repeats
from tapec_runtime.tape.results import tripwire

Function = Callable[..., Any]

_is_cross_checked = contextvars.ContextVar("is_cross_checked", default=False)


class Solve:
    """One call of a solver. The rule's own body makes it, from the user's functions and `args`."""

    #: The highest order of derivative that may be asked for. At zero, only the value is.
    order: int
    #: A `callback` may write to its arguments.
    may_write = True
    #: The call is part of a formula whose value will be compared with the library's own.
    is_cross_checked: bool

    def __init__(self, *roots: Any) -> None:
        self.order = max(sum(1 + trace.records_itself for trace in context.traces), 1)
        self._repeats, self._pusher = Repeats(*roots), Pusher()
        self._trials: list[Trials] = []
        self._follows_time, self.is_cross_checked = True, _is_cross_checked.get()

    def callback(
        self, function: Function, *examples: Any, moving: Any = None, aids: bool = False
    ) -> Function:
        """Return one of the user's functions as the library calls it, with arguments like these.

        `moving` is the position of the argument that the solver chooses by earlier results, or the
        values from which alone it computes the first. A function that only `aids` the solver, as a
        Jacobian does, is never differentiated.
        """
        self._trials.append(trials := Trials(function, examples, moving))
        return trials

    def outlined(self, function: Function, *examples: Any) -> Function:
        """Return part of a rule as plain code can call it. Its results must be constants."""

        def call(*args: Any) -> Any:
            with events.noticing(None, events.current.step), np.errstate(all="ignore"):
                return peeked(function(*args))

        return call

    def apart(self, function: Function, *args: Any) -> Any:
        """Call part of a rule whose results are constants."""
        return self.outlined(function)(*args)

    def on_values(self, like: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call any Python on plain values. Its results are `like` these, or where None, objects."""
        return function(*peeked(args), **peeked(kwargs))

    def hidden(self, function: Function, *args: Any) -> Any:
        """Call what calls the user's functions only for a derivative. They must show no effects."""
        with decisions.listening(None), self._repeats.hidden():
            return function(*args)

    def cross_checked(self, function: Function, *args: Any) -> Any:
        """Like `hidden`, for a formula whose value will be compared with the library's own."""
        token = _is_cross_checked.set(True)
        try:
            return self.hidden(function, *args)
        finally:
            _is_cross_checked.reset(token)

    def fault(self) -> int:
        """Return what is wrong with the user's functions, if anything. It must be `hidden`."""
        return 0 if all(each.are_repeatable() for each in self._trials) else faults.UNREPEATABLE

    def result(self, value: Any, formula: Any, fault: int) -> Any:
        """Return a plain value with the derivatives of a formula, unless there is a fault."""
        if not fault:
            return valued(plain(value), formula)
        if fault == faults.UNFOLLOWED_KINK:
            return valued(plain(value), formula + tripwire(formula, 1, faults.error_for(fault)))
        inputs = [formula, *(each for trials in self._trials for each in trials.inputs)]
        return unfollowed(np.asarray(plain(value))[()], inputs, faults.error_for(fault))

    def pushed(
        self, function: Function, args: Sequence[Any], tangents: Sequence[Any], probes: bool = False
    ) -> tuple[Any, Any]:
        """Return a function's value and its tangent.

        If it `probes`, each active value that the function reads moves too, in a direction that is
        arbitrary, and the same for each call.
        """
        return self._pusher.pushed(function, args, tangents, probes)

    def gradient(self, function: Function, x: Any) -> Any:
        """Return the gradient of a function of one array or number."""
        return gradient_at(function, x)

    def decides(self, kinks: bool, function: Function, *args: Any) -> bool:
        """Tell whether a function may take any decision of those that `listening` hears."""
        heard: list[Any] = []
        escapes = [(trace, trace.escape) for trace in context.traces]
        call = self.outlined(self.listening)
        try:
            call(lambda *decision: heard.append(decision), kinks, function, *args)
        except TapecError:  # It hands the time to code that has no rule.
            self._follows_time = False
            for trace, escape in escapes:
                trace.escape = escape
            call(lambda *decision: heard.append(decision), kinks, function, *args)
        return bool(heard)

    def listening(self, hear: Function, kinks: bool, function: Function, t: Any, y: Any) -> Any:
        """Call a function of a time and a state, and `hear(outcome, margin)` for each decision."""
        t = followed(t) if self._follows_time else plain(t) if not is_active(t) else t
        return switches.hearing(hear, kinks, function, t, followed(y))

    def mention(self, function: Function, *args: Any) -> None:
        """Call a function for an enclosing solver, if one is `listening`, to hear its decisions."""
        if decisions.is_heard():
            with self._repeats.hidden():
                function(*args)

    def blank(self, shape: Any) -> Any:
        """Return zeros in which active values can be stored."""
        return followed(np.zeros(shape))

    def setting(self, function: Any, name: str) -> Any:
        """Return an attribute of one of the user's functions, or else zero."""
        return getattr(function, name, getattr(getattr(function, "__wrapped__", None), name, 0))

    def shown(self, amended: Any) -> Any:
        """Return an `Amended` report as the user's code gets it."""
        return amended._real()

    def needs_tape(self, what: str) -> None:
        """Have the compiler refuse the call."""
