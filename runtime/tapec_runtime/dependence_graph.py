"""The kernels with which compiled code records what each number depends on.

A *node* is a whole number, held as a float64 so that it can take the place of a tangent. Node 0
depends on nothing, the next ones are the inputs, and each later one depends on its *sources*.

A *graph* is an int32 array with a row `(node, source)` for each edge. Its first row holds the
number of rows in use, and the number of nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

FULL = "The dependence graph is full."


def new_graph(room: int) -> np.ndarray:
    graph = np.empty((room, 2), np.int32)
    graph[0] = 1
    return graph


def connect(graph: np.ndarray, nodes: Any, sources: Any) -> None:
    """Have nodes depend on the sources that they broadcast against."""
    nodes, sources = np.broadcast_arrays(nodes, sources)
    start = int(graph[0, 0])
    if (stop := start + nodes.size) > len(graph):
        raise BufferError(FULL)
    graph[start:stop, 0], graph[start:stop, 1] = nodes.ravel(), sources.ravel()
    graph[0, 0] = stop


def new_nodes(graph: np.ndarray, shape: tuple[int, ...], *sources: Any) -> Any:
    """Return nodes of a shape, connected to each of the `sources`."""
    first = int(graph[0, 1])
    nodes = np.arange(first, first + math.prod(shape), dtype=float).reshape(shape)
    graph[0, 1] += nodes.size
    for each in sources:
        connect(graph, nodes, each)
    return nodes[()]


def examined(graph: np.ndarray, examine: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return the nodes of a call that the compiler has no formula for."""
    return examine(graph, *args, **kwargs)
