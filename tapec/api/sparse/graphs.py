"""Finds, in a recorded dependence graph, the inputs that each output depends on.

A set for every node would take quadratic room for a long sum, and a search from every output
quadratic time for a long recurrence. So a node gets its set once the path to the nearest sets has
grown longer than those are large, and searches stop at the nodes that have one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from tapec.api.sparse import loops
from tapec_runtime.packages import like_users

_SHORTEST_PATH = 32
_USED, _OUTPUT = 1, 2


def pattern_of(graph: np.ndarray, outputs: np.ndarray, inputs: int, most: float) -> Any:
    """Return a CSR array with a row for each node in `outputs`, or None past `most` entries."""
    pool, firsts, sizes = loops.run(_sets, len(graph), graph, outputs, inputs, float(most))
    firsts, sizes = firsts[outputs], sizes[outputs]
    starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    if starts[-1] > most or sizes.min(initial=0) < 0:
        return None
    columns = pool[np.repeat(firsts - starts[:-1], sizes) + np.arange(starts[-1])]
    return marked(columns, starts, inputs)


def marked(columns: np.ndarray, starts: np.ndarray, width: int) -> Any:
    index = sparse.get_index_dtype(maxval=max(len(columns), len(starts), width))
    parts = np.ones(len(columns), bool), columns.astype(index, copy=False), starts.astype(index)
    pattern = sparse.csr_array(parts, (len(starts) - 1, width))
    pattern.sort_indices()
    return pattern


def rows_of(pattern: Any) -> np.ndarray:
    """Return the row of each entry."""
    return np.repeat(
        np.arange(pattern.shape[0], dtype=pattern.indices.dtype), np.diff(pattern.indptr)
    )


@like_users
def _sets(graph: Any, outputs: Any, inputs: int, most: float) -> tuple[Any, Any, Any]:
    """Return the sets end to end, and each node's first place and size there, or -1 for none."""
    count = int(graph[0, 1])
    latest, earlier = np.zeros(count, np.int32), np.zeros(len(graph), np.int32)
    for row in range(1, len(graph)):  # Links each node's edges.
        earlier[row], latest[graph[row, 0]] = latest[graph[row, 0]], row
    roles = np.zeros(count, np.int8)
    roles[outputs] = _OUTPUT
    for node in range(count - 1, inputs, -1):
        edge = int(latest[node]) if roles[node] else 0
        while edge:
            roles[graph[edge, 1]] = max(int(roles[graph[edge, 1]]), _USED)
            edge = int(earlier[edge])

    pool, used = np.zeros(4 * inputs + 64, np.int32), inputs
    firsts, sizes = np.arange(-1, count - 1), np.full(count, -1, np.int32)
    pool[:inputs], sizes[0], sizes[1 : inputs + 1] = np.arange(inputs), 0, 1
    paths, largest = np.zeros(count, np.int32), np.zeros(count, np.int32)
    seen, stack = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for node in range(inputs + 1, count):
        edge, degree = int(latest[node]) if roles[node] else 0, 0
        while edge:
            paths[node] = max(paths[node], paths[graph[edge, 1]])
            largest[node] = max(largest[node], largest[graph[edge, 1]])
            edge, degree = int(earlier[edge]), degree + 1
        paths[node] += degree
        if roles[node] != _OUTPUT and paths[node] <= _SHORTEST_PATH + largest[node]:
            continue
        if used + inputs > len(pool):
            pool = np.concatenate((pool, np.zeros_like(pool)))
        firsts[node], stack[0], depth = used, node, 1
        while depth:
            depth -= 1
            edge = int(latest[stack[depth]])
            while edge:
                source, edge = int(graph[edge, 1]), int(earlier[edge])
                if seen[source] == node:
                    continue
                if sizes[source] < 0:
                    stack[depth], depth = source, depth + 1
                for at in range(firsts[source], firsts[source] + sizes[source]):
                    if seen[pool[at] + 1] != node:
                        seen[pool[at] + 1], pool[used], used = node, pool[at], used + 1
                seen[source] = node
        sizes[node] = largest[node] = used - firsts[node]
        paths[node] = 0
        most -= int(sizes[node]) if roles[node] == _OUTPUT else 0
        if most < 0:
            break
    return pool, firsts, sizes
