"""Finds the pattern of a linear map from its products with vectors alone.

The columns are halved again and again. At each level, blocks that no row is known to share are
probed at once: with NaN, which no zero factor hides, and with numbers, in case NaNs are dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tapec.api.sparse import colouring, graphs
from tapec_runtime import dependence_graph, nests, packages, vectors

#: Given a mask of the columns, returns one of the rows that they reach.
Probe = Callable[[np.ndarray], np.ndarray]

#: A row that reaches each of so many blocks is taken to reach every column.
_FULL = 256


def reached(product: Callable[[np.ndarray], np.ndarray], moved: np.ndarray) -> np.ndarray:
    weights = np.random.default_rng(0).uniform(1, 2, moved.shape)
    with np.errstate(all="ignore"):
        lit = product(np.where(moved, weights, 0.0)) != 0
        try:
            return lit | (product(np.where(moved, np.nan, 0.0)) != 0)  # type: ignore[no-any-return]
        except ValueError:  # It checks its input for NaN, so only a single row is sure to be out.
            return np.full_like(lit, moved.any())


def bisected(
    probe: Probe, shape: tuple[int, int], is_crowded: Callable[[np.ndarray, int], Any]
) -> tuple[Any, np.ndarray]:
    """Return a pattern, and a mask of the rows that it leaves out.

    `is_crowded` picks those from the number of blocks that each row reaches, and of all blocks.
    """
    (height, width), shift = shape, max(shape[1] - 1, 0).bit_length()
    rows = np.flatnonzero(probe(np.ones(width, bool)))
    blocks, left_out = np.zeros(len(rows), int), np.zeros(height, bool)
    while shift:
        shift -= 1
        halves = np.arange(width) >> shift
        count = int(halves[-1]) + 1
        colours = colouring.coloured(_matrix(rows, blocks, (height, (count + 1) // 2)))
        rows, blocks = np.repeat(rows, 2), (2 * blocks[:, None] + [0, 1]).ravel()
        rounds, own = 2 * colours[blocks >> 1] + blocks % 2, 2 * colours[halves >> 1] + halves % 2
        order, is_kept = np.argsort(rounds, kind="stable"), blocks < count
        for number, part in enumerate(np.split(order, np.cumsum(np.bincount(rounds))[:-1])):
            is_kept[part] &= probe(own == number)[rows[part]]
        if shift:
            left_out |= is_crowded(np.bincount(rows[is_kept], minlength=height), count)
        is_kept &= ~left_out[rows]
        rows, blocks = rows[is_kept], blocks[is_kept]
    return _matrix(rows, blocks, shape), left_out


def empty(shape: tuple[int, int]) -> Any:
    return sparse.csr_array(shape, dtype=bool)


def selection(columns: np.ndarray, width: int) -> Any:
    return _matrix(np.arange(len(columns)), columns, (len(columns), width))


def canonical(pattern: Any) -> Any:
    pattern = pattern.tocsr()
    return graphs.marked(pattern.indices, pattern.indptr, pattern.shape[1])


def _matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


class Examiner:
    """Records, in a graph, a linear call that the compiler has no formula for."""

    def __init__(self) -> None:
        #: The patterns of the calls that were given nothing but nodes, ones and settings.
        self._known: dict[Any, Any] = {}

    def __call__(self, graph: Any, function: Any, dtypes: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`dtypes` pairs the position or keyword of each tangent with its kind of number."""
        if exact := _EXACT.get((packages.package_of(function), getattr(function, "__name__", ""))):
            return exact(graph, *args, **kwargs)
        given, dtypes = dict([*enumerate(args), *kwargs.items()]), dict(dtypes)
        tangents = {place: given.pop(place) for place in dtypes}
        leaves = vectors.numbers_in(tangents)
        dtype = np.result_type(*dtypes.values())

        def apply(numbers: list[Any]) -> Any:
            unit = 1 + 1j if dtype.kind == "c" else 1.0
            own = given | vectors.with_numbers(tangents, [unit * each for each in numbers])
            positional = [own.pop(position) for position in range(len(args))]
            return function(*positional, **own)

        key = _key(function, dtype, [*map(np.shape, leaves)], given)
        if key is None or key not in self._known:
            zeros = [np.zeros(np.shape(each)) for each in leaves]
            with np.errstate(all="ignore"):
                result = apply(zeros)
            self._known[key] = result, [_by_axes(apply, zeros, at) for at in range(len(leaves))]
        result, patterns = self._known[key]
        sizes = [np.size(each) for each in vectors.numbers_in(result)]
        nodes = dependence_graph.new_nodes(graph, (sum(sizes),))
        for sources, (full, rows, columns) in zip(leaves, patterns, strict=True):
            if full:
                shape = tuple(1 if k in full else n for k, n in enumerate(np.shape(sources)))
                sources = dependence_graph.new_nodes(graph, shape, sources)
            dependence_graph.connect(graph, nodes[rows], np.ravel(sources)[columns])
        parts = zip(np.split(nodes, np.cumsum(sizes)), vectors.numbers_in(result), strict=False)
        return vectors.with_numbers(result, [_shaped_like(*each) for each in parts])


def _shaped_like(nodes: np.ndarray, like: Any) -> Any:
    return nodes.reshape(like.shape) if isinstance(like, np.ndarray) else nodes[0]


def _key(function: Any, dtype: Any, shapes: list[Any], others: dict[Any, Any]) -> Any:
    def described(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and (leaf == 1).all():
            return "ones", leaf.shape
        return leaf if isinstance(leaf, int | str | None) else NotImplemented

    settings = [(path, described(leaf)) for path, leaf in nests.with_paths(others)]
    is_plain = all(each is not NotImplemented for _, each in settings)
    return (id(function), dtype, *shapes, *settings) if is_plain else None


def _by_axes(
    apply: Callable[[list[Any]], Any], zeros: list[np.ndarray], at: int
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Find the indices along each axis of an operand that each output depends on.

    Returns the axes on which that is all of them, and the entries of the other axes' product.
    """

    def product(values: np.ndarray) -> np.ndarray:
        found = vectors.numbers_in(apply([*zeros[:at], values, *zeros[at + 1 :]]))
        return np.concatenate([np.zeros(0), *map(np.ravel, found)])

    def is_full(counts: np.ndarray, blocks: int) -> Any:
        return counts == blocks if blocks >= _FULL else False

    shape, full = zeros[at].shape, []
    is_reached = reached(product, np.ones(shape, bool))
    rows = np.flatnonzero(is_reached)
    columns = np.zeros(len(rows), int)
    for axis, length in enumerate(shape):

        def probe(moved: np.ndarray, axis: int = axis) -> np.ndarray:
            slab = moved.reshape([-1 if k == axis else 1 for k in range(len(shape))])
            return reached(product, np.broadcast_to(slab, shape))

        pattern, is_whole = bisected(probe, (len(is_reached), length), is_full)
        if (is_whole | (np.diff(pattern.indptr) == length))[rows].all():
            full.append(axis)
            continue
        whole = np.flatnonzero(is_whole)
        every = np.repeat(whole, length), np.tile(np.arange(length), len(whole))
        own = (pattern + _matrix(*every, pattern.shape))[rows]
        pairs = graphs.rows_of(own)
        rows, columns = rows[pairs], columns[pairs] * length + own.indices
    return full, rows, columns


def _cumulative(graph: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = np.ravel(a) if axis is None else np.asarray(a)
    lines = np.moveaxis(nodes := dependence_graph.new_nodes(graph, a.shape, a), axis or 0, 0)
    dependence_graph.connect(graph, lines[1:], lines[:-1])
    return nodes


def _binned(graph: Any, x: Any, weights: Any, minlength: int = 0) -> Any:
    nodes = dependence_graph.new_nodes(graph, np.bincount(x, minlength=minlength).shape)
    dependence_graph.connect(graph, nodes[x], weights)
    return nodes


def _sparse_product(graph: Any, x: Any, matrix: Any, transposed: bool = False) -> Any:
    entries = (matrix.T if transposed else matrix).tocoo()
    nodes = dependence_graph.new_nodes(graph, (entries.shape[0], *np.shape(x)[1:]))
    dependence_graph.connect(graph, nodes[entries.row], np.asarray(x)[entries.col])
    return nodes


def _unknown(graph: Any, t: Any, *others: Any) -> Any:
    return np.array(t)[()]


# Formulas for calls that would take long to probe, by name, since the rules are loaded lazily.
_EXACT: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "cumsum"): _cumulative,
    ("numpy", "bincount"): _binned,
    ("tapec_runtime", "sparse_product"): _sparse_product,
    ("tapec_runtime", "unknown_tangent"): _unknown,
}
