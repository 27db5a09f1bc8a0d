"""Runs a function on the tape: arguments go in as stand-ins, and plain values come out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tapec.fallback import offers
from tapec.fallback.calls import instrumented_function
from tapec.fallback.run import Run
from tapec.fallback.session import Compiler, Path, current
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, ResultError
from tapec_runtime.singular.events import current as noticed
from tapec_runtime.tape import access
from tapec_runtime.tape.access import ATOMS, ORDINARY_ARRAYS, copied, read, unusual_array
from tapec_runtime.tape.comparisons import TapeEvents
from tapec_runtime.tape.gradient_tape import TapeStateError
from tapec_runtime.tape.graph import (
    EVERY_THREAD,
    Node,
    Trace,
    Value,
    context,
    is_inexact,
    plain,
    recorders,
    root_of,
    wrap,
)
from tapec_runtime.tape.jacobians import pull_rows
from tapec_runtime.tape.memory import forget, preserve
from tapec_runtime.tape.singular_points import settled_sweep
from tapec_runtime.tape.steps import SameStep, is_foreign
from tapec_runtime.tape.sweep import owned, seed_for, sweep
from tapec_runtime.tape.tensor import Standin
from tapec_runtime.thread_state import restoring


class Recording:
    """A function's result, with the trace that gives its derivative in the arguments at `slots`."""

    value: Any
    aux: Any = None

    #: How many operations and calls the tape has had to follow itself.
    work = 0

    def __init__(self, compiler: Compiler | None, is_forward: bool) -> None:
        self._run = Run(compiler, is_forward)
        self._trace = Trace()
        #: Each differentiated argument, and for each of its leaves the data and the node, or None.
        self._slots: list[tuple[Any, list[tuple[Any, Node] | None]]] = []
        self._outputs: list[tuple[Any, Node | None]] = []

    def __del__(self) -> None:
        if hasattr(self, "_trace") and not self._trace.released:  # Ctrl-C may end `__init__`.
            self._trace.release()

    @property
    def paths(self) -> list[Path]:
        """How each of the user's functions ran, in the order of their first calls."""
        return list(self._run.session.paths.values())

    @restoring
    def pullback(self, cotangent: Any, *, keep: bool = False) -> tuple[Any, ...]:
        """Return a gradient for each slot. Unless `keep`, this frees the trace as it goes."""
        trace = self._trace
        if trace.released:
            raise TapeStateError("This recording has been used up.")
        given = [cotangent] if type(cotangent) in ATOMS else _paired(self.value, cotangent)
        seeds = [
            (node, seed_for(data, g))
            for (data, node), g in zip(self._outputs, given, strict=True)
            if node is not None and g is not None
        ]
        sources = {leaf[1]: leaf[0] for _, leaves in self._slots for leaf in leaves if leaf}
        selective = len(given) > 1 or type(given[0] if given else None) not in ATOMS
        steps = list(trace.steps) if keep else trace.steps
        if any(each.owner not in (None, EVERY_THREAD) for each in context.traces):
            found = settled_sweep(trace, steps, seeds, sources, selective)  # For a `GradientTape`.
        else:
            found = sweep(trace, steps, seeds, sources, selective=selective, is_whole=True)
        if not keep:
            trace.release()
        return tuple(
            [
                nests.unflatten(
                    nest, [leaf and self._gradient(leaf[0], found.get(leaf[1])) for leaf in leaves]
                )
                for nest, leaves in self._slots
            ]
        )

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Each slot's nest as it was on entry, with bare data for leaves and None for settings."""
        return tuple(
            [
                nests.unflatten(nest, [leaf and leaf[0] for leaf in leaves])
                for nest, leaves in self._slots
            ]
        )

    @property
    def has_foreign_steps(self) -> bool:
        """Some step's pullback is not one of the rules that come with tapec."""
        return any(map(is_foreign, self._trace.steps))

    def rows(self) -> list[list[Any]]:
        """Return, for each floating-point leaf of the value and then of the slots, the gradients
        of the former's elements, stacked."""
        leaves = [leaf for _, each in self._slots for leaf in each if leaf]
        sources = [wrap(Standin, *leaf) for leaf in leaves]
        found = []
        for data, node in self._outputs:
            if is_inexact(data):
                stacks = pull_rows(
                    self._trace, self._trace.steps, wrap(Standin, data, node), sources
                )
                likes = [np.broadcast_to(x, (np.size(data), *np.shape(x))) for x, _ in leaves]
                found.append(list(map(self._gradient, likes, stacks)))
        return found

    def _gradient(self, source: Any, g: Any) -> Any:
        data, node = owned(np.zeros(np.shape(source)) if g is None else g, source)
        return self._run.result(data if type(source) is np.ndarray else data[()], node)

    def _watched(self, argument: Any) -> Any:
        leaves: list[tuple[Any, Node] | None] = []

        def watch(leaf: Any) -> Any:
            outer = None
            if isinstance(leaf, Value) and is_inexact(leaf._primal):
                leaf = self._run.standin(leaf)
                leaf, outer = (
                    (leaf._primal, leaf._node) if isinstance(leaf, Value) else (leaf, None)
                )
            if not is_inexact(leaf):
                leaves.append(None)
                return leaf
            if isinstance(leaf, np.ndarray):
                if type(leaf) not in ORDINARY_ARRAYS:
                    raise unusual_array(leaf)
                leaf = np.asarray(leaf)
                root = root_of(leaf)
                self._trace.lent[id(root)] = root
            node = Node((self._trace,))
            if outer is not None and (traces := recorders((outer,))):
                node.traces = (*traces, self._trace)
                access.record(SameStep(node, outer), traces)
            leaves.append((leaf, node))
            return wrap(Standin, leaf, node)

        passed = self._run.passed(argument, watch)
        # The function may change the argument's containers, but the gradient mirrors them on entry.
        self._slots.append((nests.unflatten(argument, itertools.repeat(None)), leaves))
        return passed

    def _call(self, function: Any, args: list[Any], kwargs: dict[str, Any], has_aux: bool) -> None:
        trace, run = self._trace, self._run
        trace.start(EVERY_THREAD)
        try:
            with run.session:
                resolved = instrumented_function(_behind(function))
                value = resolved(*args, **kwargs)
                if has_aux:
                    value, self.aux = _pair(value)
                self._outputs = [read(leaf) for leaf in nests.leaves(value)]
            self._close()
        except BaseException as error:
            escape = trace.escape
            self._close()
            run.finish(error)
            if (
                escape is not None
                and isinstance(error, Exception)
                and not _caused_by(error, escape)
            ):
                raise escape from error
            raise
        value = nests.unflatten(
            value, [run.result(copied(data), node) for data, node in self._outputs]
        )
        try:
            self.value, self.aux = run.finish(value, self.aux, reachable=(function, args, kwargs))
        except RecursionError:
            nests.check_depth(self.aux)
            raise
        if trace.escape is not None:
            raise trace.escape

    def _close(self) -> None:
        if isinstance(events := noticed.events, TapeEvents):
            events.close(self._trace)
        self.work = len(self._trace.steps) + self._run.session.work
        offers.earn(self.work)
        self._trace.stop()
        forget(self._trace)

    def _detach(self) -> None:
        """Make the trace independent of every array that the user could change from now on."""
        for array in (*self._trace.lent.values(), *self._run.shared):
            preserve(self._trace, root_of(array))


def record(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    slots: Sequence[int | str],
    *,
    has_aux: bool = False,
    compile_callees: Compiler | None = None,
    delayed: bool = True,
    is_forward: bool = False,
) -> Recording:
    """Call `function` on the tape, watching the arguments at the positions or keys in `slots`.

    `compile_callees` offers each of the user's functions that it calls to the compiler.
    Unless `delayed`, the caller promises to pull back before any of the user's code runs again.
    With `is_forward`, the pullback will itself be recorded.
    """
    recording = Recording(compile_callees, is_forward)
    positional, named = list(args), dict(kwargs)
    for slot in slots:
        place: Any = named if isinstance(slot, str) else positional
        place[slot] = recording._watched(place[slot])
    recording._call(function, positional, named, has_aux)
    if delayed:
        recording._detach()
    return recording


def is_recording() -> bool:
    """Tell whether a transform or a `GradientTape` is open on this thread."""
    return bool(context.traces) or current.session is not None


def _behind(function: Any) -> Any:
    """Return the function that a recording was made of, and any other as it is."""
    return (
        vars(function).get("in_place_of", function) if type(function) is FunctionType else function
    )


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ResultError(
            f"With has_aux=True the function must return (value, aux), not {plain(result)!r:.60}."
        )
    return result[0], result[1]


def _paired(value: Any, cotangent: Any) -> list[Any]:
    """Return the cotangent of each of the value's leaves."""
    parts = nests.children(value)
    if parts is None:
        return [cotangent]
    given = dict.fromkeys(parts) if cotangent is None else nests.children(cotangent)
    if given is None or given.keys() != parts.keys():
        raise ArgumentError(f"The cotangent must have the result's entries, {list(parts)}.")
    return [g for key, part in parts.items() for g in _paired(part, given[key])]


def _caused_by(error: BaseException | None, cause: BaseException) -> bool:
    while error is not None and error is not cause:
        error = error.__cause__
    return error is cause
