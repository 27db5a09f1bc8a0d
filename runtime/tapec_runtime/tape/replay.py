"""Runs a trace's steps again from inputs that have moved. None of the user's code runs.

A step keeps only the values that its rule reads, so what is handed along is each value's change.
Whatever was decided by a comparison stays as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime import packages
from tapec_runtime.tape.access import store
from tapec_runtime.tape.checkpoint_segments import Segment
from tapec_runtime.tape.graph import Node, Trace, is_inexact, plain, wrap
from tapec_runtime.tape.memory import UNWRITTEN, LoadStep, StoreStep
from tapec_runtime.tape.operations import apply
from tapec_runtime.tape.rebinding import rebound
from tapec_runtime.tape.steps import (
    CallStep,
    PartStep,
    PickStep,
    RuleStep,
    SameStep,
    SequenceStep,
    Step,
)
from tapec_runtime.tape.tensor import Standin


class FormulaStep(CallStep):
    """A call that can be replayed: `changes` takes those of its parents to those of its results."""

    __slots__ = ("changes",)
    changes: Callable[[list[Any]], list[Any]]


class Replay:
    """The steps of a trace that lead to some targets."""

    def __init__(self, trace: Trace, steps: list[Step], targets: Sequence[Node | None]) -> None:
        steps = list(steps)
        for step in reversed(steps):
            if type(step) is Segment:
                step.refill(steps)
        needed, self._steps = set(targets), []
        for step in reversed(steps):
            if step.node in needed:
                needed.update(step.parents)
                self._steps.append(step)
        self._steps.reverse()
        self._cells, self._cell_count = trace.cells, trace.cell_count
        made = {None, trace.cells, *(step.node for step in self._steps)}
        #: The values that come from outside, or None for one whose shape no step tells.
        self.inputs: dict[Node, Any] = {}
        for step in self._steps:
            for node, value in zip(step.parents, _operands(step), strict=False):
                if node not in made and self.inputs.get(node) is None:  # type: ignore[arg-type]
                    self.inputs[node] = value  # type: ignore[index]

    @property
    def is_possible(self) -> bool:
        return all(map(_can_replay, self._steps))

    def run(self, moves: dict[Node, Any]) -> dict[Any, Any]:
        """Return how each value changes, if some are moved. The changes may be tensors."""
        changes: dict[Any, Any] = dict(moves)
        changes[self._cells] = cells = wrap(Standin, np.zeros(self._cell_count), None)
        for step in self._steps:
            given: list[Any] = [changes.get(node) for node in step.parents]
            if all(each is None for each in given):
                continue
            if type(step) is StoreStep:
                parts = [np.real(given[0]), np.imag(given[0])] if step.is_complex else given
                flat = rebound(np.concatenate)([np.ravel(each) for each in parts])
                store(cells, step.index, flat if type(step.index) is slice else flat[0])
            else:
                change = _change_in(step, given)
                changes[step.node] = change + moves[step.node] if step.node in moves else change
        return changes


def _can_replay(step: Step) -> bool:
    if isinstance(step, RuleStep | SequenceStep):
        return packages.is_elementary(step.plan.rule.function) or step.plan.is_library
    return isinstance(step, PickStep | PartStep | SameStep | LoadStep | StoreStep | FormulaStep)


def _operands(step: Step) -> list[Any]:
    """Return the value of each parent, or zeros of its shape."""
    match step:
        case RuleStep():
            return step.values
        case SequenceStep():
            return [_item(step.values[step.position], path) for path in step.paths]
        case PickStep():
            return [np.zeros(step.shape, step.dtype)]
        case StoreStep():
            return [step.sample]
    return [None] * len(step.parents)


def _item(nest: Any, path: Sequence[int]) -> Any:
    return _item(nest[path[0]], path[1:]) if path else nest


def _change_in(step: Step, given: list[Any]) -> Any:
    match step:
        case PickStep():
            return given[0][step.index]
        case PartStep():
            return given[0][step.position]
        case LoadStep():
            loaded = [given[1][cells] for cells in step.cells]
            change = loaded[0] if len(loaded) == 1 else loaded[0] + 1j * loaded[1]
            is_old = step.cells[0] == UNWRITTEN
            return change if given[0] is None else change + np.where(is_old, given[0], 0)
        case FormulaStep():
            return step.changes(given)
        case SequenceStep():
            moves = {(step.position, *path): x for path, x in zip(step.paths, given, strict=True)}
            return _recomputed(step, _moved(list(step.values), (), moves), None)
        case RuleStep():
            moves = {(position,): change for position, change in enumerate(given)}
            old = step.ans if step.plan.reads_values else None
            return _recomputed(step, _moved(list(step.values), (), moves), old)
    return given[0]


def _moved(values: Any, path: tuple[int, ...], moves: dict[Any, Any]) -> Any:
    if moves.get(path) is not None:
        return values + moves[path]
    if type(values) is list:
        return [_moved(part, (*path, at), moves) for at, part in enumerate(values)]
    return values


def _recomputed(step: RuleStep | SequenceStep, values: list[Any], old: Any) -> Any:
    rule = step.plan.rule
    if old is None:  # Its arguments may have been overwritten since, but it is linear in them.
        args, kwargs = step.plan.split(step.values)
        old = rule.function(*args, **kwargs)
    new = apply(rule.function, *step.plan.split(values), rule)
    if isinstance(old, tuple | list):
        return [_difference(*pair) for pair in zip(new, old, strict=True)]
    return _difference(new, old)


def _difference(new: Any, old: Any) -> Any:
    if not is_inexact(old):
        return None
    if np.all(is_finite := np.isfinite(old)):
        return new - old
    if np.any(np.isfinite(plain(new)) & ~is_finite):
        raise FloatingPointError("no change leads from an infinite value to a finite one")
    return np.where(is_finite, new - np.where(is_finite, old, 0), 0)
