"""The backward sweep: seeds on some nodes go in, and the cotangents of others come out.

Where an outer trace follows a step, its rule runs on tensors and so is recorded in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tapec_runtime import kernels, nans
from tapec_runtime.singular.events import Kind, current
from tapec_runtime.tape.access import read
from tapec_runtime.tape.batches import Batch, row_by_row
from tapec_runtime.tape.checkpoint_segments import Segment
from tapec_runtime.tape.graph import Node, Trace, Value, context, plain, recorders, wrap
from tapec_runtime.tape.memory import StoreStep
from tapec_runtime.tape.nan_origins import Inquiry
from tapec_runtime.tape.scalars import ElementStep, ScalarStep, sweep_scalars
from tapec_runtime.tape.shadows import Shadow
from tapec_runtime.tape.steps import (
    AdjointStep,
    CallStep,
    CompiledStep,
    LinearStep,
    Parts,
    Picked,
    RuleStep,
    Step,
    conjugate,
    fit,
)
from tapec_runtime.tape.tensor import Standin

_FLOAT64 = np.dtype(np.float64)
_ON_SCALARS = (ScalarStep, ElementStep)


class _Followed:
    """The nodes that a trace follows, all of which depend on what it watches."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __contains__(self, node: Any) -> bool:
        return node is not None and self._trace in node.traces

    def isdisjoint(self, nodes: Iterable[Node | None]) -> bool:
        return not any(map(self.__contains__, nodes))


def leading_to(trace: Trace, steps: Iterable[Step], sources: Iterable[Node]) -> set[Any]:
    """Return the nodes that depend on the sources, and so the only ones worth a cotangent."""
    reached: set[Any] = {node for node in sources if trace in node.traces}
    for step in steps:
        if not reached.isdisjoint(step.parents):
            reached.add(step.node)
    return reached


def is_recorded(steps: Iterable[Step]) -> bool:
    """Tell whether a sweep over the steps would itself be recorded."""
    return bool(recorders(step.node for step in steps))


def sweep(
    trace: Trace,
    steps: list[Step],
    seeds: Iterable[tuple[Node | None, Any]],
    sources: Collection[Node],
    *,
    selective: bool = False,
    silent: bool = False,
    is_whole: bool = False,
) -> dict[Node, Any]:
    """Return the cotangents of the sources that the seeds reach. It empties the list `steps`.

    `selective` says that a zero in a seed drops that element, even if its derivative is NaN.
    A `silent` sweep is not recorded, even by a trace that follows its steps. With `is_whole`,
    the sources are all that the trace watches.
    """
    wanted: Any = _Followed(trace) if is_whole else leading_to(trace, steps, sources)
    pending: dict[Any, Any] = {}
    found: dict[Node, Any] = {}
    for node, seed in seeds:
        if node in wanted or node in sources:
            _add(pending, node, conjugate(seed))
    careful: set[Any] = set(pending) if selective else set()
    is_batch = Batch in map(type, pending.values())
    nested = trace.owner is not None
    inquiry = Inquiry(trace, steps) if nans.watching.get() else None
    is_probing = current.step is not None
    is_usual = is_whole and not (is_batch or inquiry or context.traces)
    with np.errstate(all="ignore"), _Sweeping(silent):
        while steps:
            if is_usual and type(steps[-1]) in _ON_SCALARS:
                sweep_scalars(steps, pending, careful, is_probing)
                if not steps:
                    break
            step = steps.pop()
            node = step.node
            if node not in pending:
                if type(step) is Segment:
                    step.refill(steps)
                elif step.singularity and step.singularity.kind is Kind.POLE:
                    _examine_unused(step)  # type: ignore[arg-type]
                continue
            if type(step) is StoreStep:
                g = pending[node].at(step.index)
                if step.parents[0] not in wanted or (
                    not g if type(g) is np.float64 else _is_zero(g)
                ):
                    continue
                lift = Standin if isinstance(g, Value) else None
            else:
                g = pending.pop(node)
                if type(g) is Shadow:
                    g = g.total()
                if node in sources:
                    found[node] = g
                    if wanted.isdisjoint(step.parents):
                        continue
                followed = (nested or len(node.traces) > 1) and not silent and recorders((node,))
                lift = Standin if followed or type(g) is Standin else None
                if step.singularity and (followed or is_probing or type(step) is AdjointStep):
                    _examine(step, g, 2 if followed else 1)  # type: ignore[arg-type]
            is_careful = node in careful or (is_probing and type(step) is LinearStep)
            if is_batch:
                cotangents = _pull_batch(step, g, wanted, is_careful)
            else:
                cotangents = step.pull(g, wanted, is_careful, lift)
            if inquiry:
                inquiry.pulled(step, g, cotangents)
            for position, cotangent in enumerate(cotangents):
                if cotangent is None:
                    continue
                parent = step.parents[position]
                if parent in pending or type(cotangent) is Picked:
                    _add(pending, parent, cotangent)
                else:
                    pending[parent] = cotangent
            if is_careful or step.discards:
                careful.update(step.parents)
    for node, g in pending.items():
        total = g.total() if type(g) is Shadow else g
        if node in sources:
            found[node] = total
    if inquiry:
        inquiry.check(found)
    return found


class _Sweeping:
    """Marks the comparisons in a block as those of rules, which are no events."""

    def __init__(self, silent: bool) -> None:
        self._silent = silent

    def __enter__(self) -> None:
        self._was_silent, context.is_silent = context.is_silent, self._silent
        self._events = current.events
        if self._events:
            self._was_sweeping, self._events.is_sweeping = self._events.is_sweeping, True

    def __exit__(self, *exception: object) -> None:
        context.is_silent = self._was_silent
        if self._events:
            self._events.is_sweeping = self._was_sweeping


def _examine(step: RuleStep, g: Any, order: int) -> None:
    """Report a step's singular elements, if they can harm a derivative of this order."""
    assert step.singularity
    kind, lowest = step.singularity.kind, step.singularity.order
    if order >= (2 if kind is Kind.ORDERING else lowest) or (type(g) is Parts and len(g) > 1):
        step.report()


def _examine_unused(step: RuleStep) -> None:
    """Report a 0/0 that the function has dropped, since it may have put the limit in its place."""
    if kernels.any_nan(step.ans):
        step.report()


def _add(pending: dict[Any, Any], node: Any, g: Any) -> None:
    earlier = pending.get(node)
    if type(g) is Picked:
        if type(earlier) is not Shadow:
            pending[node] = shadow = Shadow(g)
            if earlier is not None:
                shadow.add(..., earlier)
            earlier = shadow
        earlier.add(g.index, g.g)
    elif type(earlier) is Shadow:
        earlier.add(..., g)
    else:
        pending[node] = g if earlier is None else earlier + g


def _is_zero(g: Any) -> bool:
    """Tell whether a cotangent is a constant zero, so that nothing has read what was stored."""
    data = g.lanes if type(g) is Batch else g
    return type(data) is np.ndarray and not data.any()


def _pull_batch(step: Step, g: Any, wanted: set[Any], careful: bool) -> Any:
    pull = functools.partial(step.pull, wanted=wanted, careful=careful, lift=None)
    if type(step) not in (CallStep, CompiledStep):
        try:
            cotangents = pull(g)
        except (TypeError, ValueError, AttributeError):
            pass  # A rule is pure, so it can run again. A real fault then shows on a plain row.
        else:
            if not any(isinstance(each, (np.ndarray, np.generic)) for each in cotangents):
                return cotangents
    return row_by_row(pull, g)


def seed_for(target: Any, cotangent: Any) -> Any:
    """Return the user's cotangent for the bare data `target`, or ones, as a sweep takes it."""
    if type(target) in (float, np.float64) and type(cotangent) in (float, np.float64):
        return np.float64(cotangent)
    if cotangent is None:
        return np.ones_like(target)[()]
    data, node = read(cotangent)
    if recorders((node,)):
        return fit(wrap(Standin, data, node), target)
    dtype = np.result_type(target)
    seed = np.asarray(plain(data))
    return (seed if dtype.kind == "c" else seed.real).astype(dtype)[()]


def owned(g: Any, source: Any) -> tuple[Any, Node | None]:
    """Return a source's cotangent as a gradient: a fresh array of its dtype, and a node."""
    if type(g) is type(source) is np.ndarray and g.dtype is source.dtype is _FLOAT64:
        return g.copy("K"), None
    dtype = source.dtype if hasattr(source, "dtype") else np.dtype(type(source))
    g = conjugate(g) if dtype.kind == "c" else g
    data, node = read(g) if type(g) is Standin else (g, None)
    return np.array(data, dtype if dtype.isnative else dtype.newbyteorder()), node
