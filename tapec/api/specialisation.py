"""A derivative compiled for one kind of call: its guard, and its code on each back end."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.analysis import effects, singularities
from tapec.api.derivative import Suspicion
from tapec.artifacts.checks import MISS, Check
from tapec.artifacts.outcomes import Outcome
from tapec.autodiff import provenance, suspicion
from tapec.backends import python
from tapec.ir.copying import copy_function
from tapec.ir.limits import deep_recursion
from tapec.ir.nodes import Function, Loop, functions_of, walk
from tapec.ir.types import Stack
from tapec.passes.dead_code import remove_dead_code
from tapec.system.locks import compiling
from tapec_runtime.errors import CompileError, InternalError, TapecError, crash

if TYPE_CHECKING:
    from tapec.api.probers import Conduct
    from tapec_runtime.singular.events import Site

#: Under `backend="auto"`, code without loops becomes machine code at this call.
CALLS_BEFORE_NATIVE = 32

#: Makes what a call returns from a forward sweep's result and its backward sweep, which takes a
#: cotangent for each leaf that is marked.
Wrap = Callable[[tuple[bool, ...], Any, Callable[..., Any]], Any]

_reported: set[str] = set()


def _paired(seeded: tuple[bool, ...], result: Any, sweep: Callable[..., Any]) -> Any:
    return result, sweep


def _warn_once(failure: InternalError) -> None:
    if (text := str(failure)) not in _reported:
        _reported.add(text)
        assert failure.location
        warnings.warn_explicit(text, RuntimeWarning, failure.location.file, failure.location.line)


class Specialisation:
    """`entry(function, args, kwargs)` gives the derivative, or `MISS` if the guard fails.

    If compiling was refused, `error` says why, and the guard says for which calls.
    """

    def __init__(
        self, outcome: Outcome, backend: str, probes: bool, wrap: Wrap | None = None
    ) -> None:
        self.outcome = outcome
        self.speculates, self.is_nested = outcome.speculates, outcome.is_nested
        #: It is for the points around a singular one.
        self.probes, self._wrap = probes, wrap or _paired
        #: The specialisations that probe for this one, by what they compute.
        self.probers: dict[Any, Specialisation] = {}
        #: The one that this probes for.
        self.probed: Specialisation | None = None
        self.conduct: Conduct | None = None
        self.error: CompileError | None = None
        self.compiled = None if isinstance(outcome.result, CompileError) else outcome.result
        if isinstance(outcome.result, CompileError):
            self.give_up(outcome.result)
        #: A NaN has shown that the optimistic code will not do for this function's data.
        self.needs_care = self.probes or not (self.compiled and self.compiled.optimistic)
        self.is_native = backend == "native" or (
            backend == "auto" and self._has_loop() and _has_native()
        )
        self.calls_left = CALLS_BEFORE_NATIVE if backend == "auto" and not self.is_native else 0
        self._has_been_mended = False
        self._installed: tuple[bool, ...] = ()
        self._check = Check(outcome.guard, [each.term for each in outcome.captures])
        self._check.forward_to(self._first_run)
        self.entry = self._check.enter
        #: Gives the arguments of the compiled code for a call, or `MISS`.
        self.inputs_of = self._check.values

    def accepts(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return self.inputs_of(function, args, kwargs) is not MISS

    def give_up(self, error: CompileError) -> None:
        """Leave these calls to the tape. That is worth a warning if the reason is a bug."""
        self.error, self.compiled = error.with_traceback(None), None
        # Their frames would keep the arguments alive.
        error.__context__ = error.__cause__ = None
        if isinstance(error, InternalError):
            _warn_once(error)

    @functools.cached_property
    def can_run_twice(self) -> bool:
        """Other code may take over a call that this has begun."""
        return self.compiled is not None and effects.can_run_twice(self.compiled.primal)

    @functools.cached_property
    def sites(self) -> list[Site]:
        """The places at which its code looks out for events."""
        return suspicion.sites_in(self.compiled.careful) if self.compiled else []

    @property
    def needs_prober(self) -> bool:
        """Its careful code would not notice a pole that it absorbs, or has given a needless NaN."""
        return self._has_been_mended or (self.needs_care and self._has_unnoted_poles)

    def note_mended(self) -> None:
        """Hear that the prober had no NaN where this code had one. It does later calls itself."""
        if self.compiled and self.can_run_twice and not (self.probes or self.compiled.backward):
            with compiling:
                self._has_been_mended = True
                self._install()

    @functools.cached_property
    def _has_unnoted_poles(self) -> bool:
        if self.probes or not (self.compiled and self.compiled.optimistic):
            return False
        return singularities.has_poles(self.compiled.primal)

    def _has_loop(self) -> bool:
        functions = functions_of(self.compiled.careful) if self.compiled else []
        return any(isinstance(each, Loop) for function in functions for each in walk(function.body))

    @property
    def function(self) -> Function:
        """The IR that runs, without its tests for NaN and for singular points."""
        assert self.compiled
        if self.needs_care or not self.compiled.optimistic:
            return suspicion.without_notes(self.compiled.careful)
        with deep_recursion():
            shown = copy_function(suspicion.without_notes(self.compiled.optimistic))
            shown.body.yields.pop()
            remove_dead_code(shown, set())
        return shown

    def source(self) -> str:
        if self.error:
            lines = (
                f"This derivative runs on the tape, so it has no source.\n{self.error}".splitlines()
            )
            return "".join(f"# {line}\n" for line in lines)
        backward = self.compiled and self.compiled.backward
        with deep_recursion():
            return "\n\n".join(python.source_of(each) for each in (self.function, backward) if each)

    def run_with_ledger(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, provenance.Ledger]:
        """Run the careful code, and note where each NaN or inf in it comes from."""
        ledger = provenance.Ledger()
        return self._with_ledger(ledger, *self.inputs_of(function, args, kwargs)), ledger

    @functools.cached_property
    def _with_ledger(self) -> Callable[..., Any]:
        assert self.compiled
        careful = suspicion.without_notes(self.compiled.careful)
        return python.compile_function(
            provenance.with_ledger(careful, self.compiled.primal.function)
        )

    @functools.cached_property
    def careful_code(self) -> Callable[..., Any]:
        """Gives the chain rule's result, whatever events happen."""
        assert self.compiled
        with compiling:
            return self.build(suspicion.without_notes(self.compiled.careful))

    def built(self) -> tuple[Function, Callable[..., Any]]:
        """Return the IR that the next call runs, and its code."""
        assert self.compiled
        with compiling:
            self._install()
            return self._running, self.code

    def build(self, function: Function) -> Callable[..., Any]:
        try:
            with deep_recursion():
                if not self.is_native:
                    return python.compile_function(function)
                from tapec.backends import native

                return native.compile_function(function)
        except (TapecError, MemoryError):
            raise
        except Exception as error:
            raise crash(error, self.outcome.location) from error

    def _first_run(self, *inputs: Any) -> Any:
        with compiling:
            self._install()
        return self._check.code(*inputs)

    def _install(self) -> None:
        """Have the entry call the code that suits the back end and the data seen so far.

        Those change only under the lock, as this runs, so racing threads build each code once.
        """
        assert self.compiled
        state = self.needs_care, self.needs_prober, self.is_native, self.calls_left > 0
        if state == self._installed:
            return
        function = (None if self.needs_care else self.compiled.optimistic) or self.compiled.careful
        is_flagged = bool(suspicion.sites_in(function))
        if not (self._installed and self.needs_prober):
            with deep_recursion():
                self._running = suspicion.flagged(function) if is_flagged else function
            self.code = self.build(self._running)
        if self.needs_prober:
            run = self._give_way
        elif self.compiled.backward:
            run = self._with_pullback(self.code, self.compiled.backward)
        elif not self.needs_care:
            run = self._hopefully(self.code)
        else:
            run = self._warily(self.code) if is_flagged else self.code
        self._check.forward_to(functools.partial(self._counting, run) if self.calls_left else run)
        self._installed = state

    def _give_way(self, *inputs: Any) -> Any:
        raise Suspicion(self, MISS)

    def _warily(self, flagged: Callable[..., Any]) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            result, is_suspect = flagged(*inputs)
            if is_suspect:
                raise Suspicion(self, result)
            return result

        return run

    def _with_pullback(self, forward: Callable[..., Any], backward: Function) -> Callable[..., Any]:
        """Wrap a forward sweep to give `(result, pullback)`, where `pullback` takes the seeds."""
        assert self.compiled
        code = self.build(suspicion.without_notes(backward))
        wrap = functools.partial(self._wrap, self.compiled.seeded)
        stacks = [i for i, each in enumerate(backward.parameters) if isinstance(each.type, Stack)]

        def run(*inputs: Any) -> Any:
            result, residuals, *flag = forward(*inputs)

            def pullback(*seeds: Any) -> Any:
                given = [*residuals, *seeds]
                for position in stacks:  # A sweep uses its stacks up.
                    given[position] = copy.copy(given[position])
                return code(*given)

            if flag and flag[0]:
                raise Suspicion(self, wrap(result, pullback))
            return wrap(result, pullback)

        return run

    def _counting(self, run: Callable[..., Any], *inputs: Any) -> Any:
        with compiling:
            self.calls_left = max(self.calls_left - 1, 0)
            if not self.calls_left:
                self.is_native, run = _has_native(), self._first_run
        return run(*inputs)

    def _hopefully(self, optimistic: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the optimistic code, which has no effects, so that the careful can take over."""
        if not self.is_native:
            # A warning may be about a discarded value. If not, the careful code repeats it.
            optimistic = np.errstate(divide="raise", over="raise", invalid="raise")(optimistic)

        def run(*inputs: Any) -> Any:
            try:
                found = optimistic(*inputs)  # The result, the test for NaN, and perhaps a flag.
                if not found[1]:
                    if found[-1]:
                        raise Suspicion(self, found[0])
                    return found[0]
            except FloatingPointError:
                pass
            with compiling:
                self.needs_care = True
            return self._first_run(*inputs)

        return run


@functools.cache
def _has_native() -> bool:
    from tapec.backends import native

    return native.is_available()
