"""What a transform returns: a callable that finds, or makes, the code for each call."""

from __future__ import annotations

import functools
import inspect
import math
import os
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tapec.api import arguments, policy, shelves, slow_paths
from tapec.api.arguments import Bound, HoldsObjects, Wrt
from tapec.api.second_tries import GivenBack, second_try
from tapec.artifacts import guards
from tapec.artifacts.checks import MISS
from tapec.artifacts.guards import Equals, HasClass, Known
from tapec.artifacts.outcomes import Assumptions
from tapec.frontend import source
from tapec.frontend.effort import FIRST_ALLOWANCE
from tapec.pipeline.request import Layer, Request
from tapec.system import collector
from tapec.system.locks import compiling
from tapec.system.signatures import Slot
from tapec_runtime import nans, nests
from tapec_runtime.dispatch import Traced
from tapec_runtime.errors import (
    OUT_OF_MEMORY,
    ArgumentError,
    CompileError,
    EscapeError,
    OptionError,
    SpeculationError,
    Unforeseen,
)
from tapec_runtime.introspection import nested_codes, signature_of
from tapec_runtime.thread_state import restoring

if TYPE_CHECKING:
    from tapec.api.replays import Replays
    from tapec.api.specialisation import Specialisation, Wrap
    from tapec.fallback import Path, Recording
    from tapec.inspection.explanation import Explanation

BACKENDS = ("auto", "numpy", "native", "tape", "replay")

# Until this module is imported, nothing can be recording.
_TAPE = "tapec_runtime.tape"
_debugs_nans = nans.watching.get
_USUAL = Assumptions()


class Suspicion(Exception):
    """Compiled code has met a point where its result may be wrong. With `MISS`, it gave up."""

    def __init__(self, found: Specialisation, result: Any) -> None:
        self.found, self.result = found, result


class Derivative:
    """A transformed function. A subclass names its layers, and says how to tape it."""

    #: The name of the transform.
    _name: str
    #: What the compiler applies to the primal, from the innermost.
    _layers: tuple[str, ...]
    #: A transform of it can be compiled as those layers and one more.
    _is_transparent = False
    #: `jit` and `vmap` do not, and their `wrt` is empty.
    _differentiates = True
    #: The effort that a first call may spend on compiling, under "auto".
    _first_allowance: float = FIRST_ALLOWANCE

    def __init__(self, primal: Any, wrt: Wrt, has_aux: bool, backend: str, *options: Any) -> None:
        if not callable(primal):
            raise ArgumentError(f"{self._name} takes a function, not {primal!r:.60}.")
        if backend not in BACKENDS:
            raise OptionError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
        functools.update_wrapper(self, primal, updated=())
        #: The function that is differentiated.
        self.primal = primal
        self._wrt = arguments.checked_wrt(primal, wrt) if self._differentiates else ()
        self._has_aux, self._backend, self._options = bool(has_aux), backend, options
        #: The keywords that would make it again, which the guard of a compiled caller reads.
        self._settings = tuple(self._keywords().items())
        #: It chooses its own way to make each call. A replay is one more way to choose from.
        self._is_auto = backend in ("auto", "replay")
        self._replays: Replays | None = None
        #: The derivatives that serve calls with objects, by the source of their primals.
        self._with_objects: dict[str, Derivative] = {}
        self._own_code = frozenset(_code_that_names_itself(primal))
        self._latest: Specialisation | None = None
        self._compilations = 0
        self._entry: Callable[..., Any] = _miss
        #: How each function ran in the latest call, if that went to the tape.
        self._paths: Sequence[Path] | None = None
        #: Whether a call has been seen to change outside state. None before the first.
        self._changes_state: bool | None = None
        #: How much the tape has done for it, and whether the user has been told.
        self._work, self._has_warned = 0, False
        #: How many of its results were checked against the points around them, and were changed.
        self._doubts = self._mendings = 0
        source.remember(primal)

    def _keywords(self) -> dict[str, Any]:
        return {"wrt": self._wrt, "has_aux": self._has_aux, "backend": self._backend}

    def _own_layers(self, slots: Sequence[Slot]) -> tuple[Layer, ...]:
        several = isinstance(self._wrt, tuple)
        return tuple(Layer(name, tuple(slots), several, self._options) for name in self._layers)

    @property
    def _takes_tangent(self) -> bool:
        return self._name in ("jvp", "hvp")

    def _of(self, function: Any, slots: Sequence[Slot], backend: str) -> Derivative:
        """Return the same transform of a function that has this one's arguments at `slots`."""
        wrt = tuple(slots) if isinstance(self._wrt, tuple) else slots[0]
        return type(self)(function, wrt, self._has_aux, backend, *self._options)

    def _wrap(self) -> Wrap | None:
        """Return what gives a compiled pullback its public form, if this transform has one."""
        return None

    def _on_tape(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        raise NotImplementedError

    @property
    def _position(self) -> int | None:
        """Where the derivative is in the result, if that is a pair."""
        return 0 if self._has_aux else None

    @restoring
    def _taped(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        from tapec.api import singular_points

        call = singular_points.Call(args, kwargs, slots)
        return (singular_points.debugged if _debugs_nans() else singular_points.on_tape)(self, call)

    def _settled(self, suspicion: Suspicion, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        from tapec.api import singular_points

        return singular_points.after_compiled(self, suspicion, args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._own_code and sys._getframe(1).f_code in self._own_code:
            return self.primal(*args, **kwargs)
        try:
            if (_TAPE not in sys.modules or not _is_recording()) and not _debugs_nans():
                try:
                    result = self._entry(self.primal, args, kwargs)
                except Suspicion as raised:
                    result = raised.with_traceback(None)
                else:
                    if result is not MISS:
                        return result
                if result is not MISS:
                    return self._settled(result, args, kwargs)
            return self._dispatch(args, kwargs)
        except HoldsObjects as error:
            again: Any = functools.partial(self._call_with_objects, error.call)
        except EscapeError as error:
            needs_tape, error.needs_tape = error.needs_tape, False  # A caller may have had effects.
            if not needs_tape or not self._is_auto:
                raise
            return self._taped(*arguments.bind(self.primal, self._wrt, args, kwargs))
        except SpeculationError as error:
            if (again := second_try(self, error, args, kwargs)) is None:
                if isinstance(error, GivenBack):
                    raise error.refusal() from error.error
                raise
        except MemoryError as error:
            _let_go_of_frames(error)
            if str(error).startswith(OUT_OF_MEMORY):
                raise
            raise MemoryError(f"{OUT_OF_MEMORY} {error}".strip()) from error
        return again()

    def _call_with_objects(self, bound: Bound) -> Any:
        from tapec.api import objects

        call = objects.Call(self, *bound)
        try:
            return call.result()
        finally:
            self._latest, self._paths = call.derivative._latest, call.derivative._paths

    def _forget_entry(self) -> None:
        self._entry = _miss

    def _replace(
        self, found: Specialisation, call: Bound, allowed: Assumptions, allowance: float
    ) -> Specialisation:
        with compiling, collector.paused():
            made = self._new_specialisation(*call, allowed, allowance)
            self._shelf(call[2]).add(made, replaced=found)
            self._entry = _miss
        return made

    def _counted(self, found: Specialisation | None, caught: Exception | None, *call: Any) -> Any:
        """Make a call on the tape that `found` could not, and say so once that has cost much."""
        before = self._work
        result = self._taped(*call)
        if found:
            found.record.work += self._work - before
        is_slow = (
            self._work >= policy.WORK_BEFORE_WARNING
            and self._work - before > policy.LEAST_SLOW_WORK
        )
        if is_slow and not self._has_warned and self._backend != "tape":
            error = caught or (found.error if found else None)
            slow_paths.warn_of_tape(self.primal, error, self._paths or ())
            self._has_warned = True
        return result

    def _record(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        slots: Sequence[Slot],
        delayed: bool,
        is_forward: bool = False,
    ) -> Recording:
        """Run the primal on the tape. With `delayed`, the pullback may be called much later.

        With `is_forward`, the pullback will itself be recorded.
        """
        from tapec import fallback

        recording = fallback.record(
            self.primal,
            args,
            kwargs,
            slots,
            has_aux=self._has_aux,
            compile_callees=_compiled_call if self._is_auto and not _debugs_nans() else None,
            delayed=delayed,
            is_forward=is_forward,
        )
        self._work += recording.work
        self._paths = recording.paths
        return recording

    def _dispatch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args, kwargs, slots = arguments.bind(self.primal, self._wrt, args, kwargs)
        if self._backend == "tape" or is_under_tape(args, kwargs):
            self._latest, self._entry = None, _miss
            return self._taped(args, kwargs, slots)
        if (
            self._is_auto
            and self._compilations >= shelves.CAPACITY
            and not self._known(args, kwargs, slots)
        ):
            return self._taped(args, kwargs, slots)  # Compiling for every call costs more.
        found = self._latest = self._specialise(args, kwargs, slots)
        is_slow = found.error or found.record.race
        may_replay = is_slow and self._backend == "replay" and not _debugs_nans()
        if may_replay and (result := self._replayed(args, kwargs, slots)) is not MISS:
            return result
        if found.error and self._is_auto:
            has_left_out = isinstance(found.error, Unforeseen)
            if allowance := found.record.next_allowance(found.error, has_left_out):
                allowed = found.allowed._replace(known_branches=True)
                made = self._replace(found, (args, kwargs, slots), allowed, allowance)
                if made.error and not (made.error.is_postponed or found.error.is_postponed):
                    made.give_up(found.error)  # It says more than the one after a shortcut.
                made.seconds_left -= found.record.work * policy.SECONDS_PER_WORK
                found = self._latest = made
        if found.record.race and not found.error:
            start = time.perf_counter()
            result = self._run(found, args, kwargs, slots)
            found.record.timed(time.perf_counter() - start)
            self._entry = _miss if found.record.race or found.record.prefers_tape else self._entry
            return result
        return self._run(found, args, kwargs, slots)

    @restoring
    def _replayed(self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]) -> Any:
        """Make a call by a recording, or on the tape and record it. `MISS` if that is no use."""
        from tapec.api.replays import Call, Replays

        replays = self._replays = self._replays or Replays(self)
        if replays.has_given_up:
            return MISS
        if (result := replays.entry(self.primal, args, kwargs)) is MISS:
            self._entry, result = _miss, self._taped(args, kwargs, slots)
            replays.learn(Call(args, kwargs, slots), result)
        if replays.has_given_up:
            slow_paths.warn_of_replay(self.primal, replays.error)
        self._entry = replays.entry if replays.kept and not replays.has_given_up else _miss
        return result

    def _run(
        self,
        found: Specialisation,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        slots: Sequence[Slot],
    ) -> Any:
        if _debugs_nans():
            return self._taped(args, kwargs, slots)
        try:
            if not found.error:
                found.built()
        except CompileError as error:  # Python itself cannot compile code that is nested so deeply.
            if not self._is_auto:
                raise
            found.give_up(error)
        if found.error or found.record.prefers_tape:
            self._entry = _miss
            if found.error and not found.record.work and self._differentiates:
                _blame(self.primal, found.error)
            return self._counted(found, None, args, kwargs, slots)
        self._entry = entry = self._entry_of(found, args, kwargs, slots)
        self._paths = None
        try:
            result = entry(self.primal, args, kwargs)
        except Suspicion as raised:
            result = raised.with_traceback(None)
        found.save()
        if result is MISS:  # Another thread has changed something that the guard reads.
            return self._taped(args, kwargs, slots)
        return self._settled(result, args, kwargs) if type(result) is Suspicion else result

    def _entry_of(
        self,
        found: Specialisation,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        slots: Sequence[Slot],
    ) -> Callable[..., Any]:
        if not (found.needs_prober or (found.sites and not found.can_run_twice)):
            return found.entry
        from tapec.api import singular_points

        return singular_points.entry_for(self, found, singular_points.Call(args, kwargs, slots))

    def _shelf(self, slots: Sequence[Slot]) -> shelves.Shelf:
        options = (self._wrt, tuple(slots), self._has_aux, self._backend, self._options)
        return shelves.shelf_for((type(self), _definition_of(self.primal), *options))

    def _known(
        self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
    ) -> Specialisation | None:
        return self._shelf(slots).serving(self.primal, args, kwargs)

    def _specialise(
        self, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
    ) -> Specialisation:
        """Return the specialisation for a call, compiling it if need be. No user code runs."""
        with compiling:
            if known := self._known(args, kwargs, slots):
                return known
            with collector.paused():
                allowance = self._first_allowance if self._is_auto else math.inf
                made = self._new_specialisation(args, kwargs, slots, allowance=allowance)
            self._compilations += 1
            self._shelf(slots).add(made)
            return made

    def _new_specialisation(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        slots: Sequence[Slot],
        allowed: Assumptions = _USUAL,
        allowance: float = math.inf,
        probes: bool = False,
    ) -> Specialisation:
        from tapec.api.specialisation import Specialisation

        request = Request(self.primal, args, kwargs, self._own_layers(slots), self._has_aux)
        request = _looked_through(request)._replace(
            assumptions=allowed, allowance=allowance, probes=probes
        )
        return Specialisation(request, "auto" if self._is_auto else self._backend, self._wrap())

    def _replaying(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Derivative | None:
        """Return the derivative of the recording for these arguments, or for the latest call."""
        return self._replays.serving(args, kwargs) if self._replays else None

    def _described(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialisation:
        """Return the specialisation for these arguments or, given none, for the latest call."""
        if args or kwargs:
            return self._specialise(*self._bound(args, kwargs))
        return self._latest or self._new_specialisation(*arguments.sketch(self.primal, self._wrt))

    def _whole(
        self, args: Sequence[Any], kwargs: dict[str, Any], stands_alone: bool
    ) -> Specialisation:
        """Like `_described`, however long that takes. Code that `stands_alone` has no tape."""
        found = self._described(args, kwargs)
        relied = found.relies_on
        needs_tapec = (
            found.restart or relied.still_tables or relied.still_twins or relied.no_inner_nans
        )
        if not ((found.error and found.error.is_postponed) or (stands_alone and needs_tapec)):
            return found
        is_given = bool(args or kwargs)
        call = self._bound(args, kwargs) if is_given else arguments.sketch(self.primal, self._wrt)
        alone = Assumptions(
            may_restart=False, still_tables=False, still_twins=False, no_inner_nans=False
        )
        allowed = alone if stands_alone else _USUAL
        return self._new_specialisation(*call, allowed)

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
        return arguments.bind(self.primal, self._wrt, args, kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """Return the derivative as Python.

        Parameters
        ----------
        *args, **kwargs
            Those of a call. Without any, it is for the latest call or, before any call, for
            floating-point arguments of unknown rank.

        Returns
        -------
        str
            The code that `backend="numpy"` runs, without its tests for singular points.

        Examples
        --------
        >>> import tapec
        >>> def cube(x):
        ...     return x * x * x
        >>> print(tapec.grad(cube).source(2.0).splitlines()[0])
        def grad_cube(x):
        """
        subject = self._replaying(args, kwargs) or self
        return subject._whole(args, kwargs, stands_alone=False).source()

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Show the function's source with what is watched, what is saved, and where lines run.

        Parameters
        ----------
        *args, **kwargs
            As for `source`.

        Returns
        -------
        Explanation
            A string, which a notebook shows as HTML.

        Examples
        --------
        >>> import tapec
        >>> def cube(x):
        ...     return x * x * x
        >>> print(tapec.grad(cube).explain(2.0).splitlines()[1].strip())
        With respect to:  x: float
        """
        from tapec.api.explaining import explain

        return explain(self, args, kwargs)

    def export(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write a module that computes this derivative with NumPy and `tapec_runtime` alone.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        *args, **kwargs
            As for `source`. The module checks that it gets the same types.

        Raises
        ------
        ExportError
            If the function needs something that a module cannot hold.

        Examples
        --------
        >>> import tapec
        >>> import runpy, tempfile
        >>> def cube(x):
        ...     return x * x * x
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tapec.grad(cube).export(f"{folder}/slopes.py", 2.0)
        ...     print(runpy.run_path(f"{folder}/slopes.py")["grad_cube"](2.0))
        12.0
        """
        from tapec.api.exporting import export

        export(self, path, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, count positions from the argument after `self`, as for any bound method."""
        if instance is None or not hasattr(self.primal, "__get__"):
            return self
        first = next(iter(signature_of(self.primal).parameters), None)
        if first in (self._wrt if isinstance(self._wrt, tuple) else (self._wrt,)):
            return types.MethodType(self, instance)
        bound = self.primal.__get__(instance, owner)
        return type(self)(bound, self._wrt, self._has_aux, self._backend, *self._options)

    def __repr__(self) -> str:
        return f"<{self._name} of {getattr(self.primal, '__qualname__', self.primal)}>"

    def __reduce__(self) -> Any:
        from tapec.api.pickling import reduce_derivative

        return reduce_derivative(self)


def transform(kind: type[Derivative], function: Any, wrt: Wrt, has_aux: bool, backend: str) -> Any:
    """Apply a transform, or without a function yet, return the decorator that will."""
    if function is None:
        return functools.partial(kind, wrt=wrt, has_aux=has_aux, backend=backend)
    return kind(function, wrt, has_aux, backend)


def _looked_through(request: Request) -> Request:
    """Take the derivatives that a request's function is as more layers, where forward mode can."""
    inner, args, kwargs = request[:3]
    is_forward = request.layers[0].name in ("jvp", "jacobian")
    if not (is_forward and isinstance(inner, Derivative) and inner._is_transparent):
        return request
    new_args, new_kwargs, slots = arguments.bind(inner.primal, inner._wrt, args, kwargs)
    given, bound = [*args, *kwargs.values()], [*new_args, *new_kwargs.values()]
    hides_aux = request.has_aux and inner._name == "value_and_grad"
    if (
        list(map(id, given)) != list(map(id, bound))
        or inner._has_aux != request.has_aux
        or hides_aux
        or inner._backend == "tape"
    ):
        return request
    settings = (
        Equals(guards.attribute(request.term, name), guards.known(getattr(inner, name)))
        for name in ("_wrt", "_has_aux", "_backend")
    )
    return _looked_through(
        request._replace(
            function=inner.primal,
            outer=request.outer or inner,
            layers=inner._own_layers(slots) + request.layers,
            term=guards.attribute(request.term, "primal"),
            premises=(*request.premises, HasClass(request.term, Known(type(inner))), *settings),
        )
    )


def _miss(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return MISS


def _let_go_of_frames(error: BaseException | None) -> None:
    """Free what a failed sweep had saved, which would otherwise live as long as the exception."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__ if isinstance(error.__context__, MemoryError) else None


def _compiled_call(*call: Any) -> Any:
    from tapec.api.callees import compiled_call

    return compiled_call(*call)


def _blame(primal: Any, error: CompileError) -> None:
    """Have the tape offer the compiler what lies on each side of the line that it refused."""
    from tapec.fallback import plan_of

    if code := getattr(primal, "__code__", None):
        plan_of(code).blame(error.blamed)


def _is_recording() -> bool:
    global _is_recording
    with compiling:  # A child that was forked during the import would wait for it for ever.
        from tapec.fallback import is_recording

    _is_recording = is_recording  # Importing again would cost more than the rest of a call.
    return is_recording()


def is_under_tape(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if _TAPE not in sys.modules:
        return False
    return _is_recording() or any(isinstance(x, Traced) for x in nests.reachable((args, kwargs)))


def _definition_of(function: Any) -> object:
    """Return what callables have in common if the same specialisations may serve them."""
    if isinstance(function, functools.partial):
        return _definition_of(function.func)
    if isinstance(function, Derivative):
        return type(function), _definition_of(function.primal)
    if code := getattr(function, "__code__", None):
        return code, code.co_filename, id(getattr(function, "__globals__", None))
    return getattr(function, "__name__", None) or type(function)


def _code_that_names_itself(function: Any) -> Iterator[types.CodeType]:
    """Yield the code of a function, and of the closures in it, if it refers to its own name."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or isinstance(function, Derivative):
        return
    found = list(nested_codes(code))
    if any(code.co_name in each.co_names + each.co_freevars for each in found):
        yield from found


def primal_for(callee: Any, caller_code: types.CodeType) -> Any:
    """Inside a decorated function its own name means the primal. Other callees are unchanged."""
    return (
        callee.primal
        if isinstance(callee, Derivative) and caller_code in callee._own_code
        else callee
    )
