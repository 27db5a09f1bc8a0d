"""Jacobians from a trace: one-hot seeds go through the sweep, in batches or one at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tapec_runtime.tape.access import read
from tapec_runtime.tape.batches import Batch
from tapec_runtime.tape.graph import Node, Trace, Value
from tapec_runtime.tape.rebinding import rebound
from tapec_runtime.tape.steps import Step
from tapec_runtime.tape.sweep import is_recorded, sweep

# Unless the user says otherwise, a batch has about this many elements of the largest value that is
# known in advance. Larger ones only fall out of the cache.
_BATCH_ELEMENTS = 1 << 18


def pull_rows(
    trace: Trace,
    steps: list[Step],
    target: Value,
    sources: Sequence[Value],
    *,
    shared_axes: int = 0,
    chunk: int | None = None,
    batched: bool = True,
) -> list[Any]:
    """Return, for each source, its cotangents stacked over the target's elements, or None.

    The target's first `shared_axes` axes are all seeded at once, and give no rows of their own.
    """
    data, node = read(target)
    shape, dtype = np.shape(data), np.result_type(data)
    inner = shape[shared_axes:]
    count = math.prod(inner)
    nodes = [source._node for source in sources]
    wanted = {each for each in nodes if each is not None}

    def seeds(start: int, stop: int) -> np.ndarray:
        rows = np.eye(stop - start, count, start, dtype)
        rows = rows.reshape(stop - start, *(1,) * shared_axes, *inner)
        return np.broadcast_to(rows, (stop - start, *shape))

    def pulled(seed: Any) -> dict[Node, Any]:
        return sweep(trace, list(steps), [(node, seed)], wanted, selective=True)

    join: Callable[[list[Any]], Any]
    sizes: list[tuple[int, ...]]
    if not count:
        found = pulled(np.zeros(shape, dtype))
        return [np.zeros((0, *np.shape(found[each]))) if each in found else None for each in nodes]
    if batched and not is_recorded(steps):
        largest = max(
            math.prod(np.shape(each._primal)[shared_axes:]) for each in (target, *sources)
        )
        chunk = chunk or max(1, _BATCH_ELEMENTS // max(largest, 1))
        starts = range(0, count, chunk)
        passes = [pulled(Batch.of_rows(seeds(at, min(at + chunk, count)))) for at in starts]
        sizes = [(min(chunk, count - start),) for start in starts]
        passes = [{key: g.rows for key, g in found.items()} for found in passes]
        join = np.concatenate
    else:
        passes = [pulled(seeds(row, row + 1)[0]) for row in range(count)]
        sizes = [()] * count
        join = rebound(np.stack)
    stacks: list[Any] = []
    for source, each in zip(sources, nodes, strict=True):
        if each is None or not any(each in found for found in passes):
            stacks.append(None)
            continue
        zeros = [np.broadcast_to(0.0, size + np.shape(source._primal)) for size in sizes]
        stacks.append(join([f.get(each, z) for f, z in zip(passes, zeros, strict=True)]))
    return stacks
