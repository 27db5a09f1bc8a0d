"""A derivative compiled for one kind of call: its guard, and its code on each back end."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tapec.api.derivative import Suspicion
from tapec.api.policy import Record
from tapec.api.second_tries import GivenBack
from tapec.artifacts import store
from tapec.artifacts.checks import MISS, Check
from tapec.artifacts.deferred import at_hand
from tapec.artifacts.outcomes import Artifact, Code, Compiled, Form, Outcome, Undoing
from tapec.pipeline.request import Request
from tapec.system import collector, notices
from tapec.system.locks import compiling
from tapec_runtime import blame
from tapec_runtime.errors import CompileError, InternalError, PerformanceWarning, TapecError, crash

if TYPE_CHECKING:
    from tapec.api.probers import Conduct
    from tapec.ir.nodes import Function

#: Under `backend="auto"`, code without loops becomes machine code at this call, or once its
#: calls have taken this long.
CALLS_BEFORE_NATIVE, _SECONDS_BEFORE_NATIVE = 32, 1.0
_SECONDS_PER_STATEMENT = 5e-4
_ON_TAPE = "This derivative runs on the tape"

#: Makes what a call returns from a forward sweep's result and its backward sweep, which takes a
#: cotangent for each leaf that is marked.
Wrap = Callable[[tuple[bool, ...], Any, Callable[..., Any]], Any]


def _paired(seeded: tuple[bool, ...], result: Any, sweep: Callable[..., Any]) -> Any:
    return result, sweep


def saved(undoing: Undoing, inputs: Sequence[Any]) -> Callable[[], None]:
    """Save the arrays and the generators that a call may change. Returns what puts them back."""
    things = [
        functools.reduce(lambda part, step: step[0](part, step[1]), reads, inputs[position])
        for position, reads in undoing.saved
    ]
    actions = list(map(_saved, things + [np.random] * undoing.draws))

    def undo() -> None:
        for action in actions:
            action()

    return undo


def _saved(thing: Any) -> Callable[[], None]:
    if isinstance(thing, np.ndarray):
        return functools.partial(np.copyto, thing, thing.copy()) if thing.flags.writeable else tuple  # type: ignore[return-value]
    if isinstance(thing, np.random.Generator):
        return functools.partial(setattr, thing.bit_generator, "state", thing.bit_generator.state)
    return functools.partial(thing.set_state, thing.get_state(legacy=False))


def _found_or_compiled(request: Request) -> tuple[Artifact, store.CacheSlot | None]:
    key, call = request.cache_key, request.call
    if key and (found := store.find(key, call)):
        return found
    with collector.importing():
        from tapec.pipeline import driver, forms

    outcome = driver.compile(request)
    is_kept = key and outcome.guard.is_portable and isinstance(outcome.result, Compiled)
    artifact = forms.artifact_of(outcome, request.probes)
    return artifact, store.slot_for(key, outcome.guard, call) if is_kept else None


class Specialisation:
    """`entry(function, args, kwargs)` gives the derivative, or `MISS` if the guard fails.

    It is loaded from the cache if it is there, and then the compiler is imported only if more is
    asked of it than was in the earlier process. If compiling was refused, `error` says why, and the
    guard says for which calls.
    """

    def __init__(self, request: Request, backend: str, wrap: Wrap | None = None) -> None:
        self._artifact, self._slot = _found_or_compiled(request)
        self._summary = summary = self._artifact.summary
        self.is_nested, self.restart = summary.is_nested, summary.restart
        #: What the compiler was allowed to take for granted, and what this code does.
        self.allowed, self.relies_on = request.assumptions, summary.assumptions
        self.record = Record(request.allowance, summary.has_untyped_loop and backend == "auto")
        self.can_run_twice, self.sites = summary.can_run_twice, summary.sites
        #: It is for the points around a singular one.
        self.probes, self._wrap = request.probes, wrap or _paired
        #: The specialisations that probe for this one, by what they compute.
        self.probers: dict[Any, Specialisation] = {}
        #: The one that this probes for.
        self.probed: Specialisation | None = None
        self.conduct: Conduct | None = None
        self.error: CompileError | None = None
        self._uncompiled = _ON_TAPE if request.layers[0].slots else "This runs as plain Python"
        if not self._artifact.codes and isinstance(error := self.outcome.result, CompileError):
            if backend in ("numpy", "native") and not self.probes:
                raise error.with_traceback(None) from error.__cause__
            self.give_up(error)
        #: A NaN has shown that the optimistic code will not do for this function's data.
        self.needs_care = self.probes or not summary.has_optimistic_form
        is_urgent = summary.has_loop or request.layers[0].name == "jit"
        is_due = backend == "native" or (backend == "auto" and is_urgent and not summary.bulk)
        self.is_native = is_due and not self.error and _has_native()
        self.calls_left = CALLS_BEFORE_NATIVE if backend == "auto" and not is_due else 0
        #: How much longer it has to run in NumPy, if it is long, to earn its machine code.
        self.seconds_left = summary.bulk * _SECONDS_PER_STATEMENT
        self.calls_left = min(self.calls_left, 1) if summary.bulk else self.calls_left
        self._has_been_mended = self._has_new_code = False
        self._installed: tuple[bool, ...] = ()
        self._check = Check(self._artifact.guard, self._artifact.passed)
        self._check.forward_to(self._first_run)
        self.entry = self._check.enter
        #: Gives the arguments of the compiled code for a call, or `MISS`.
        self.inputs_of = self._check.values

    @property
    def outcome(self) -> Outcome:
        return self._artifact.outcome.get()

    @property
    def compiled(self) -> Compiled | None:
        result = self.outcome.result
        return None if self.error or isinstance(result, CompileError) else result

    def accepts(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return self.inputs_of(function, args, kwargs) is not MISS

    def give_up(self, error: CompileError) -> None:
        """Leave these calls to the tape. That is worth a warning if the reason is a bug."""
        self.error, self.can_run_twice, self.sites = error.with_traceback(None), False, ()
        # Their frames would keep the arguments alive.
        error.__context__ = error.__cause__ = None
        if isinstance(error, InternalError):
            notices.warn_once(str(error), RuntimeWarning, error.location)

    @property
    def needs_prober(self) -> bool:
        """Its careful code would not notice a pole that it absorbs, or has given a needless NaN."""
        misses_poles = self.needs_care and self._summary.has_unnoted_poles and not self.probes
        return self._has_been_mended or misses_poles

    def note_mended(self) -> None:
        """Hear that the prober had no NaN where this code had one. It does later calls itself."""
        if self.can_run_twice and not self.probes and self._summary.stacks is None:
            with compiling:
                self._has_been_mended = True
                self._install()

    @property
    def _form(self) -> Form:
        return Form.CAREFUL if self.needs_care else Form.OPTIMISTIC

    @property
    def function(self) -> Function:
        """The IR that runs, without its tests for NaN and for singular points."""
        from tapec.pipeline import forms

        assert self.compiled
        return forms.to_show(self.compiled, self._form)

    def source(self) -> str:
        from tapec.backends import python
        from tapec.ir.limits import deep_recursion

        if self.error:
            lines = f"{self._uncompiled}, so it has no source.\n{self.error}".splitlines()
            return "".join(f"# {line}\n" for line in lines)
        backward = self.compiled and self.compiled.backward
        with deep_recursion():
            return "\n\n".join(python.source_of(each) for each in (self.function, backward) if each)

    def built(self) -> Code:
        """Return the code that the next call runs."""
        with compiling:
            self._install()
            return self._running

    def code_for(self, form: Form) -> Code:
        key, codes = (form, self.is_native), self._artifact.codes
        with compiling:
            if key not in codes:
                from tapec.pipeline import forms

                assert self.compiled
                function = forms.to_run(self.compiled, form)
                codes[key], self._has_new_code = Code(self.build(function), at_hand(function)), True
            return codes[key]

    def build(self, function: Function) -> Callable[..., Any]:
        from tapec.backends import native, python
        from tapec.ir.limits import deep_recursion

        try:
            with deep_recursion():
                return (native if self.is_native else python).compile_function(function)  # type: ignore[no-any-return]
        except (TapecError, MemoryError):
            raise
        except Exception as error:
            raise crash(error, self.outcome.location) from error

    def save(self) -> None:
        """Put new code in the cache. Once it has run, that includes what became of its regions."""
        if self._has_new_code and self._slot:
            with compiling, collector.paused():
                self._has_new_code = False
                self._slot.save(self._artifact)

    def _first_run(self, *inputs: Any) -> Any:
        with compiling:
            self._install()
        result = self._check.code(*inputs)
        self.save()
        return result

    def _install(self) -> None:
        """Have the entry call the code that suits the back end and the data seen so far.

        Those change only under the lock, as this runs, so racing threads build each code once.
        """
        state = self.needs_care, self.needs_prober, self.is_native, self.calls_left > 0
        if state == self._installed:
            return
        if not (self._installed and self.needs_prober):
            self._running = self.code_for(self._form)
        run = self._running.run
        if self.needs_care and not self.is_native:  # The optimistic code gives way at a warning.
            run = blame.forwarding(run)
        if self.needs_prober:
            run = self._give_way
        elif self._summary.stacks is not None:
            run = self._with_pullback(run, self._summary.stacks)
        elif not self.needs_care:
            run = self._with_careful_fallback(run)
        elif self.sites:
            run = self._raising_suspicion(run)
        run = self._undoable(run) if self.restart else run
        self._check.forward_to(functools.partial(self._counting, run) if self.calls_left else run)
        self._installed = state

    def _give_way(self, *inputs: Any) -> Any:
        raise Suspicion(self, MISS)

    def _raising_suspicion(self, flagged: Callable[..., Any]) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            result, is_suspect = flagged(*inputs)
            if is_suspect:
                raise Suspicion(self, result)
            return result

        return run

    def _has_quick_backward(self) -> bool:
        """Tell whether to try a backward sweep that absorbs nothing first."""
        return False

    def _with_pullback(
        self, forward: Callable[..., Any], stacks: Sequence[int]
    ) -> Callable[..., Any]:
        """Wrap a forward sweep to give `(result, pullback)`, where `pullback` takes the seeds."""
        is_quick = self._has_quick_backward()
        code = self.code_for(Form.OPTIMISTIC_BACKWARD if is_quick else Form.BACKWARD).run
        wrap = functools.partial(self._wrap, self._summary.seeded)

        def sweep(code: Callable[..., Any], given: list[Any]) -> Any:
            for position in stacks:  # A sweep uses its stacks up.
                given[position] = copy.copy(given[position])
            return code(*given)

        def run(*inputs: Any) -> Any:
            result, residuals, *flag = forward(*inputs)

            def pullback(*seeds: Any) -> Any:
                found = sweep(code, [*residuals, *seeds])
                if is_quick and found[1]:
                    return sweep(self.code_for(Form.BACKWARD).run, [*residuals, *seeds])
                return found[0] if is_quick else found

            if flag and flag[0]:
                raise Suspicion(self, wrap(result, pullback))
            return wrap(result, pullback)

        return run

    def _counting(self, run: Callable[..., Any], *inputs: Any) -> Any:
        with compiling:
            is_earned = self.seconds_left < -_SECONDS_BEFORE_NATIVE
            self.calls_left = 0 if is_earned else max(self.calls_left - 1, self.seconds_left > 0)
            if not self.calls_left:
                self.is_native, run = _has_native(), self._first_run
        start = time.perf_counter()
        try:
            return run(*inputs)
        finally:
            self.seconds_left -= time.perf_counter() - start

    def _undoable(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap code that may give a call back."""
        undoing = self.restart
        assert undoing

        def run_or_undo(*inputs: Any) -> Any:
            undo = saved(undoing, inputs) if undoing.saved or undoing.draws else None
            try:
                return run(*inputs)
            except (Suspicion, MemoryError, PerformanceWarning):
                raise
            except Exception as error:
                if undo:
                    undo()
                raise GivenBack(self, error) from None

        return run_or_undo

    def _with_careful_fallback(self, optimistic: Callable[..., Any]) -> Callable[..., Any]:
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


def _has_native() -> bool:
    from tapec.backends import native

    return native.is_available()
