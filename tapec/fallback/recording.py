"""Runs a function on the tape: arguments go in as stand-ins, and plain values come out."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tapec.fallback.calls import instrumented_function
from tapec.fallback.leftovers import Holders, Scrubber
from tapec.fallback.session import Path, Session, current
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, ResultError
from tapec_runtime.tape.access import ATOMS, ORDINARY_ARRAYS, read, record, unusual_array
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
from tapec_runtime.tape.memory import forget, preserve
from tapec_runtime.tape.steps import SameStep
from tapec_runtime.tape.sweep import owned, seed_for, sweep
from tapec_runtime.tape.tensor import Standin, Tensor

_LEAVES = ATOMS | {np.ndarray, Standin}


class Run:
    """One instrumented call. Afterwards the user's objects hold no stand-ins."""

    def __init__(self, *, compiles: bool) -> None:
        self.session = Session(compiles=compiles)
        #: The class in which results go to a `GradientTape` that is recording around the call.
        self.kind: type[Value] = Tensor
        #: Arrays that the user can reach afterwards, and that steps may hold.
        self.shared: list[np.ndarray] = []
        self._copies: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._scrubber = Scrubber(self._left_behind)

    def passed(self, nest: Any, convert: Callable[[Any], Any]) -> Any:
        """Return the nest with each leaf converted. Containers that change are copied."""
        parts = None if type(nest) in _LEAVES else nests.children(nest)
        if parts is None:
            return convert(nest)
        converted = [self.passed(part, convert) for part in parts.values()]
        if all(map(operator.is_, converted, parts.values())):
            return nest
        if isinstance(nest, tuple):
            return nests.build(type(nest), parts, converted)
        twin = copy.copy(nest)
        assign = operator.setitem if isinstance(nest, (list, dict)) else object.__setattr__
        for key, part in zip(parts, converted, strict=True):
            assign(twin, key, part)
        self._copies.append((nest, twin, _contents(twin)))
        self._scrubber.substitute(twin, nest)
        return twin

    def standin(self, tensor: Value) -> Any:
        """Return a stand-in for one of the user's tensors, whose own data must never change."""
        self.kind = tensor._kind if not tensor._kind._mutable else self.kind
        data = np.array(tensor._data)
        return wrap(Standin, data if data.ndim else data[()], tensor._node)

    def result(self, data: Any, node: Node | None) -> Any:
        """Return bare data, as a tensor if a trace that is still recording follows it."""
        if node is None or not recorders((node,)):
            return data
        return wrap(Standin if current.session else self.kind, data, node)

    def finish(self, *loose: Any) -> list[Any]:
        """Pass on the writes to copied containers, and clean the user's objects and `loose`."""
        cleaned = self._scrubber.cleaned
        for original, twin, before in self._copies:
            now = _contents(twin)
            if now.keys() == before.keys() and all(now[key] is before[key] for key in now):
                continue
            if self.session.outer:
                self.session.holders.note(original, Holders.ANYWHERE)
            if isinstance(original, list):
                original[:] = map(cleaned, twin)
            elif isinstance(original, dict):
                original.clear()
                original.update({key: cleaned(part) for key, part in now.items()})
            else:
                for name, part in now.items():
                    object.__setattr__(original, name, cleaned(part))
        if not self.session.outer and self.session.holders.places:
            self._scrubber.clean(self.session.holders)
        return [cleaned(each) for each in loose]

    def _left_behind(self, standin: Any) -> Any:
        if self.session.outer:
            return standin
        data, node = read(standin)
        if node is not None and recorders((node,)):
            return wrap(self.kind, np.array(data)[()], node)
        if isinstance(data, np.ndarray):
            self.shared.append(standin._data)
        return standin._data


def _contents(container: Any) -> dict[Any, Any]:
    parts = nests.children(container) or {}
    return (
        parts if isinstance(container, (list, dict)) else getattr(container, "__dict__", {}) | parts
    )


class Recording:
    """A function's result, with the trace that gives its derivative in the arguments at `slots`."""

    value: Any
    aux: Any = None

    def __init__(self, compile_callees: bool) -> None:
        self._run = Run(compiles=compile_callees)
        self._trace = Trace()
        #: Each differentiated argument, and for each of its leaves the data and the node, or None.
        self._slots: list[tuple[Any, list[tuple[Any, Node] | None]]] = []
        self._outputs: list[tuple[Any, Node | None]] = []

    def __del__(self) -> None:
        self._trace.release()

    @property
    def paths(self) -> list[Path]:
        """How each of the user's functions ran, in the order of their first calls."""
        return list(self._run.session.paths.values())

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
        sources = {leaf[1] for _, leaves in self._slots for leaf in leaves if leaf}
        selective = len(given) > 1 or type(given[0] if given else None) not in ATOMS
        found = sweep(
            trace, list(trace.steps) if keep else trace.steps, seeds, sources, selective=selective
        )
        if not keep:
            trace.release()
        return tuple(
            [
                _unflattened(
                    nest, [leaf and self._gradient(leaf[0], found.get(leaf[1])) for leaf in leaves]
                )
                for nest, leaves in self._slots
            ]
        )

    def _gradient(self, source: Any, g: Any) -> Any:
        data, node = owned(np.zeros(np.shape(source)) if g is None else g, source)
        return self._run.result(data if type(source) is np.ndarray else data[()], node)

    def _watched(self, argument: Any) -> Any:
        leaves: list[tuple[Any, Node] | None] = []

        def watch(leaf: Any) -> Any:
            outer = None
            if isinstance(leaf, Value) and is_inexact(leaf._data):
                leaf = leaf if leaf._mutable else self._run.standin(leaf)
                leaf, outer = leaf._data, leaf._node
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
                record(SameStep(node, outer), traces)
            leaves.append((leaf, node))
            return wrap(Standin, leaf, node)

        passed = self._run.passed(argument, watch)
        # The function may change the argument's containers, but the gradient mirrors them on entry.
        self._slots.append((_unflattened(argument, itertools.repeat(None)), leaves))
        return passed

    def _call(self, function: Any, args: list[Any], kwargs: dict[str, Any], has_aux: bool) -> None:
        trace, run = self._trace, self._run
        trace.start(EVERY_THREAD)
        try:
            with run.session:
                resolved = instrumented_function(function)
                value = resolved(*args, **kwargs)
                if has_aux:
                    value, self.aux = _pair(value)
                self._outputs = [read(leaf) for leaf in _leaves(value)]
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
        self._close()
        leaves = [run.result(_copied(data), node) for data, node in self._outputs]
        self.value, self.aux = run.finish(_unflattened(value, leaves), self.aux)
        if trace.escape is not None:
            raise trace.escape

    def _close(self) -> None:
        self._trace.stop()
        forget(self._trace)

    def _detach(self) -> None:
        """Make the trace independent of every array that the user could change from now on."""
        for array in (*self._trace.lent.values(), *self._run.shared):
            preserve(self._trace, root_of(array))


def record_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    slots: Sequence[int | str],
    *,
    has_aux: bool = False,
    compile_callees: bool = False,
    delayed: bool = True,
) -> Recording:
    """Call `function` on the tape, watching the arguments at the positions or keys in `slots`.

    Unless `delayed`, the caller promises to pull back before any of the user's code runs again.
    """
    recording = Recording(compile_callees)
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


def _leaves(nest: Any) -> Iterable[Any]:
    return (nest,) if type(nest) in _LEAVES else nests.leaves(nest)


def _unflattened(nest: Any, leaves: Iterable[Any]) -> Any:
    """`nests.unflatten`, but quick on the usual nests, since it runs at every call."""
    remaining = iter(leaves)
    if type(nest) in _LEAVES:
        return next(remaining)
    if type(nest) is list or type(nest) is tuple:
        return type(nest)([_unflattened(part, remaining) for part in nest])
    return nests.unflatten(nest, remaining)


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


def _copied(data: Any) -> Any:
    return data.copy("K") if type(data) is np.ndarray else data


def _caused_by(error: BaseException | None, cause: BaseException) -> bool:
    while error is not None and error is not cause:
        error = error.__cause__
    return error is cause
