"""A derivative compiled for one kind of call: its guard, and its code on each back end."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.analysis import effects, singularities
from tapec.artifacts.checks import MISS, Check
from tapec.artifacts.guards import Guard, Term
from tapec.backends import python
from tapec.derivatives.derivative import Suspicion
from tapec.inspection import provenance
from tapec.ir.copying import copy_function
from tapec.ir.nodes import Function, Loop, functions_of, walk
from tapec.ir.types import Stack
from tapec.lean import dataclass
from tapec.locks import compiling
from tapec.pipeline.compiler import Compiled, deep_recursion
from tapec.transforms import suspicion
from tapec.transforms.dead_code import remove_dead_code
from tapec_runtime.errors import CompileError, InternalError, Location, TapecError

if TYPE_CHECKING:
    from tapec.derivatives.probers import Conduct
    from tapec.frontend.tracer import Tracer
    from tapec.frontend.tracing import Request
    from tapec_runtime.singular.events import Site

#: Under `backend="auto"`, code without loops becomes machine code at this call.
CALLS_BEFORE_NATIVE = 32

_reported: set[str] = set()


@dataclass(frozen=True)
class Capture:
    """A parameter of the compiled code."""

    #: How the guard gets its value, and the user's name for it.
    term: Term
    name: str
    #: It is one of the call's own arguments, and not a global, a cell or an attribute.
    is_argument: bool


def checked(compile_request: Callable[[Request], Compiled], request: Request) -> Compiled:
    """Compile, with a `CompileError` for whatever goes wrong, since the tape may still do."""
    try:
        return compile_request(request)
    except (TapecError, MemoryError):
        raise
    except Exception as error:
        if request.tracer is None:
            raise
        raise _crash(error, request.tracer.span.location) from error


def _crash(error: Exception, location: Location) -> InternalError:
    cause = f"The compiler failed on this function, which is a bug in tapec: {error!r}"
    advice = 'Please report it. Meanwhile backend="auto" runs the function on the tape.'
    return InternalError(cause, advice, location)


def _warn_once(crash: InternalError) -> None:
    if (text := str(crash)) not in _reported:
        _reported.add(text)
        assert crash.location
        warnings.warn_explicit(text, RuntimeWarning, crash.location.file, crash.location.line)


class Specialisation:
    """`entry(function, args, kwargs)` gives the derivative, or `MISS` if the guard fails.

    If compiling was refused, `error` says why, and the guard says for which calls.
    """

    def __init__(self, tracer: Tracer, outcome: Compiled | CompileError, backend: str) -> None:
        self.guard: Guard = tracer.externals.guard
        self.captures = [
            Capture(each.term, each.hint, each.is_argument)
            for each in tracer.externals.inputs.values()
        ]
        #: The lines of each file from which a function was inlined, by the function's code.
        self.sources = {code: unit.lines for code, unit in tracer.units.items()}
        #: Its code checks as it runs that a power is real.
        self.speculates = tracer.speculates
        #: It is for the points around a singular one, and the function calls a derivative itself.
        self.probes, self.is_nested = tracer.probes, tracer.is_nested
        #: The specialisations that probe for this one, by what they compute.
        self.probers: dict[Any, Specialisation] = {}
        #: The one that this probes for.
        self.probed: Specialisation | None = None
        self.conduct: Conduct | None = None
        self.error: CompileError | None = None
        self.compiled = None if isinstance(outcome, CompileError) else outcome
        self._location = tracer.span.location
        if isinstance(outcome, CompileError):
            self.give_up(outcome)
        #: A NaN has shown that the optimistic code will not do for this function's data.
        self.needs_care = self.probes or not (self.compiled and self.compiled.optimistic)
        self.is_native = backend == "native" or (
            backend == "auto" and self._has_loop() and _has_native()
        )
        self._calls_left = CALLS_BEFORE_NATIVE if backend == "auto" and not self.is_native else 0
        self._has_been_mended = False
        self._installed: tuple[bool, ...] = ()
        self._check = Check(self.guard, [each.term for each in self.captures])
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
            raise _crash(error, self._location) from error

    def _first_run(self, *inputs: Any) -> Any:
        with compiling:
            self._install()
        return self._check.code(*inputs)

    def _install(self) -> None:
        """Have the entry call the code that suits the back end and the data seen so far.

        Those change only under the lock, as this runs, so racing threads build each code once.
        """
        assert self.compiled
        state = self.needs_care, self.needs_prober, self.is_native, self._calls_left > 0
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
        self._check.forward_to(functools.partial(self._counting, run) if self._calls_left else run)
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
        code, wrap = self.build(suspicion.without_notes(backward)), self.compiled.wrap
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
            self._calls_left = max(self._calls_left - 1, 0)
            if not self._calls_left:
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
