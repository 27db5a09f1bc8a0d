"""Hashes active numbers, so that two are one key only if their derivatives are equal too.

A cache must not take one for another that merely has its value, as `x[0]` and `x[1]` may, and a
table must find `x[0]` when it is read a second time.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.tape.graph import Node, Trace, escaped, recorders
from tapec_runtime.tape.sweep import seed_for, sweep


def hash_of(data: Any, node: Node) -> int:
    """Return the hash of a number, which stays the same after its trace has ended."""
    if not hasattr(node, "key"):
        traces = recorders((node,))
        node.key = hash(_first_like(data, node, traces) if traces else node)
    return node.key


def _first_like(data: Any, node: Node, traces: tuple[Trace, ...]) -> Node:
    """Return the first key with this value and derivative. Only a tie in value costs a sweep."""
    trace = traces[-1]
    first, by_derivative = trace.keys.setdefault(data, (node, {}))
    if first is node:
        return node
    if not by_derivative:
        by_derivative[_derivative(data, first, trace)] = first
    found = by_derivative.setdefault(_derivative(data, node, trace), node)
    if found is not node and len(traces) > 1:
        error = EscapeError(
            "Two keys of a dict or set are equal, and may differ in their higher derivatives.",
            "Key it by position, or by tapec.stop_gradient of the value.",
        )
        raise escaped(error, traces)
    return found


def _derivative(data: Any, node: Node, trace: Trace) -> Hashable:
    steps = list(trace.steps)
    inputs: set[Any] = {node, *(parent for step in steps for parent in step.parents)}
    inputs -= {None, trace.cells, *(step.node for step in steps)}
    found = sweep(trace, steps, [(node, seed_for(data, None))], inputs, silent=True)
    return frozenset((each, np.add(g, 0.0).tobytes()) for each, g in found.items() if np.any(g))
