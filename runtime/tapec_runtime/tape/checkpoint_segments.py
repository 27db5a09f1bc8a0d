"""Checkpoints on the tape: a segment of steps gives up the arrays that it can compute again.

The user's code never runs twice. What is replayed is the recorded NumPy calls, from private copies
of what came into the segment, so closures, writes, random draws and effects need no care. An array
that a rule reads is given up only once a first replay has reproduced it exactly.
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.tape.access import snapshot
from tapec_runtime.tape.graph import Node, Trace, root_of
from tapec_runtime.tape.memory import LoadStep, StoreStep
from tapec_runtime.tape.steps import PickStep, RuleStep, SequenceStep, Step


class _Gap(Step):
    """Holds the place of a step, and its edges, until its segment is replayed."""

    __slots__ = ()

    def __init__(self, step: Step) -> None:
        self.node, self.parents = step.node, step.parents


class _Load:
    """A load, with its cell numbers compressed, and the elements that the segment did not store."""

    def __init__(self, step: LoadStep) -> None:
        self.step, self.shape = copy.copy(step), step.cells[0].shape
        self.step.cells = []
        self._cells = zlib.compress(np.diff(step.cells[0].ravel(), prepend=0).tobytes(), 1)
        self.patch: tuple[bytes, np.ndarray] | None = None

    def cells(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._cells), np.intp).cumsum().reshape(self.shape)


class _Replay:
    """One run through a segment. In a thinned step, a node stands for the array that it names."""

    def __init__(self, cells: range) -> None:
        self.known: dict[Any, Any] = {}
        # The first element stands for every cell from before the segment.
        self._stored, self._before = np.zeros(len(cells) + 1), cells.start - 1

    def stored(self, cells: np.ndarray, dtype: Any) -> np.ndarray:
        return self._stored.take(cells - self._before, mode="clip").astype(dtype, copy=False)

    def run(self, thin: Any) -> Any:
        """Return a step with its arrays back, and note its result."""
        if type(thin) is _Load:
            step = copy.copy(thin.step)
            step.cells = [thin.cells()]
            if thin.patch:
                where, values = thin.patch
                data = self.known[step.node] = self.stored(step.cells[0], values.dtype)
                data[np.frombuffer(zlib.decompress(where), bool).reshape(data.shape)] = values
            return step
        if type(thin) is PickStep:
            self.known[thin.node] = self.known[thin.parents[0]][thin.index]
            return thin
        step = copy.copy(thin)
        if type(step) is StoreStep:
            step.sample = self._filled(step.sample)
            start = getattr(step.index, "start", step.index) - self._before
            self._stored[start : start + np.size(step.sample)] = np.ravel(step.sample)
            return step
        step.values, ans = self._filled(step.values), getattr(step, "ans", None)
        if ans is None:
            args, kwargs = step.plan.split(step.values)
            ans = step.plan.rule.function(*args, **kwargs)
        if isinstance(step, RuleStep):
            step.ans = ans
        self.known[step.node] = ans
        return step

    def _filled(self, held: Any) -> Any:
        if type(held) is list:
            return [self._filled(part) for part in held]
        return self.known[held] if type(held) is Node else held


class Segment(Step):
    """Ends a segment. A sweep that comes to it has it put the whole steps back."""

    __slots__ = ("_cells", "_thin")

    def __init__(self, cells: range, thin: dict[int, Any]) -> None:
        self.node, self.parents, self._cells, self._thin = Node(), (), cells, thin

    def refill(self, steps: list[Step]) -> None:
        replay = _Replay(self._cells)
        for position, thin in self._thin.items():
            steps[position] = replay.run(thin)


class _Thinning:
    """Makes the thin form of each step of a segment in turn, replaying it as it goes."""

    def __init__(self, trace: Trace, cells: range) -> None:
        self._trace, self._cells, self._replay = trace, cells, _Replay(cells)
        self._loads: dict[Any, tuple[_Load, np.ndarray]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}

    def thin(self, step: Any) -> Any:
        """Return the step's thin form, or None if it is to stay as it is."""
        thin: Any = None
        if type(step) is LoadStep and len(step.cells) == 1 and np.ndim(step.cells[0]):
            self._loads[step.node] = (thin := _Load(step)), step.cells[0]
        elif type(step) is PickStep:
            if getattr(self._replay.known.get(step.parents[0]), "shape", None) == step.shape:
                thin = self._replay.run(step)
        elif type(step) is StoreStep:
            is_inside = getattr(step.index, "start", step.index) in self._cells
            if is_inside and not np.iscomplexobj(step.sample):
                store = copy.copy(step)
                store.sample = self._held(step.sample, step.parents[0], is_read=False)
                self._replay.run(store)
                thin = store
        elif type(step) is SequenceStep or (
            isinstance(step, RuleStep)
            and not isinstance(step.ans, tuple | list)
            and np.ndarray in map(type, (step.ans, *step.values))
        ):
            thin = self._call(step)
        return thin

    def _call(self, step: Any) -> Any:
        thin, is_read = copy.copy(step), step.plan.reads_values
        if type(step) is SequenceStep:
            nodes = {(step.position, *p): n for p, n in zip(step.paths, step.parents, strict=True)}
        else:
            nodes = {(position,): node for position, node in enumerate(step.parents)}
            thin.ans = None
        thin.values = self._all_held(list(step.values), (), nodes, is_read)
        found = self._tried(thin)
        if type(step) is SequenceStep:
            return None if found is None else thin
        if not _serves(found, step.ans, is_read):
            thin.ans = self._replay.known[step.node] = self._kept(step.ans)
        return thin

    def _all_held(self, held: Any, path: Any, nodes: dict[Any, Any], is_read: bool) -> Any:
        if type(held) is not list:
            return self._held(held, nodes.get(path), is_read)
        return [self._all_held(part, (*path, i), nodes, is_read) for i, part in enumerate(held)]

    def _tried(self, thin: Any) -> Any:
        if not packages.is_elementary(thin.plan.rule.function):  # It may not be called again.
            return None
        try:
            self._replay.run(thin)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return None  # An argument that no rule reads has been overwritten since.
        return self._replay.known[thin.node]

    def _held(self, held: Any, node: Node | None, is_read: bool) -> Any:
        """Return the node, if a replay gives an array that serves for `held`, or else a copy."""
        if type(held) is not np.ndarray:
            return held
        load, cells = self._loads.pop(node, (None, None))
        if load and cells is not None and held.shape == load.shape:
            differs = self._replay.stored(cells, held.dtype) != held
            load.patch = zlib.compress(differs.tobytes(), 1), held[differs]
            self._replay.known[node] = held
        return node if _serves(self._replay.known.get(node), held, is_read) else self._kept(held)

    def _kept(self, held: Any) -> Any:
        if id(held) not in self._copies:
            self._copies[id(held)] = held, snapshot(held, self._trace)
        return self._copies[id(held)][1]


def _serves(found: Any, held: Any, is_read: bool) -> bool:
    is_alike = type(found) is type(held) is np.ndarray and found.dtype == held.dtype
    return is_alike and (np.array_equal(found, held) if is_read else found.shape == held.shape)


def begin(trace: Trace) -> Callable[[], None]:
    """Start a segment, and return the function that ends it."""
    steps, start, first_cell = trace.steps, len(trace.steps), trace.cell_count

    def end() -> None:
        if trace.steps is not steps or type(steps) is not list:  # It is released, or debugged.
            return
        whole, cells = steps[start:], range(first_cell, trace.cell_count)
        thinning, thin = _Thinning(trace, cells), {}
        with np.errstate(all="ignore"):
            for position, step in enumerate(whole, start):
                if (found := thinning.thin(step)) is not None:
                    thin[position], steps[position] = found, _Gap(step)
        if thin:
            steps.append(Segment(cells, thin))
        if trace.indexed > start:
            _unlist(trace, {whole[position - start] for position in thin})

    return end


def _unlist(trace: Trace, replaced: set[Step]) -> None:
    """Drop steps from the trace's index of who holds which array, where they would stay alive."""
    held = (each for s in replaced if isinstance(s, RuleStep) for each in (*s.values, s.ans))
    for key in {id(root_of(each)) for each in held if type(each) is np.ndarray}:
        if others := [step for step in trace.holders.pop(key, ()) if step not in replaced]:
            trace.holders[key] = others
