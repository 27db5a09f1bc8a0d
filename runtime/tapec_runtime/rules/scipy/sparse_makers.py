"""The functions that make a sparse matrix, from values or from other matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tapec_runtime import kernels
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.scipy.sparse_proxy import (
    KINDS,
    Sparse,
    as_operand,
    as_triplets,
    is_proxy,
    is_sparse,
    original,
    proxy_of,
)
from tapec_runtime.rules.scipy.sparse_stores import Loan
from tapec_runtime.rules.scipy.triplets import Triplets
from tapec_runtime.samples import ANY, POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked


def construct(kind: Any, arg1: Any, *args: Any, **kwargs: Any) -> Any:
    """Return `kind(arg1, *args, **kwargs)`."""
    if not isinstance(arg1, tuple):
        source = proxy_of(arg1) if is_sparse(arg1) else as_array(arg1)
        value = kind(original(source), *args, **kwargs)
        return source._result(value, source._now()) if is_sparse(source) else _own(value, source)
    values, structure = as_array(arg1[0]), peeked(arg1[1:])
    value = kind((peeked(values), *structure), *args, **kwargs)
    if value.format in ("dia", "bsr"):
        return _laid_out(
            value.copy(), lambda places: kind((places, *structure), value.shape), values
        )
    # SciPy lays out the places of the values.
    layout = sparse.coo_array if len(arg1) == 2 else kind
    coo = layout((np.arange(len(values)), *structure), value.shape).tocoo(copy=True)
    is_lent = values is arg1[0] and np.may_share_memory(value.data, peeked(values))
    own = [getattr(value, name, None) for name in ("indices", "indptr", "row", "col")]
    given = structure[0] if len(arg1) == 2 else structure
    indices = [a for a in given if any(np.may_share_memory(a, b) for b in own if b is not None)]
    proxy = _own(
        value.copy(), Triplets.placed(np.copy(values) if len(arg1) == 2 else values[coo.data], coo)
    )
    if is_proxy(proxy) and (is_lent or indices):
        lent = values[: len(coo.data)] if is_lent else np.copy(proxy._triplets.values)
        proxy._loan = Loan(lent, proxy._original.data, indices)
    return proxy


def _own(value: Any, formula: Any) -> Any:
    """Return SciPy's new matrix with the derivatives of a formula, unless it holds integers."""
    if value.dtype.kind not in "fc":
        return value
    triplets = as_triplets(formula)
    return Sparse(value, triplets.holding(kernels.cast(triplets.values, value.dtype)))


def _laid_out(value: Any, make: Callable[[np.ndarray], Any], values: Any) -> Any:
    """Return SciPy's new matrix, which `make` lays out again for the values' places, from one."""
    coo = make(np.arange(1.0, np.size(values) + 1).reshape(np.shape(values))).tocoo()
    return _own(value, Triplets.placed(np.ravel(values)[coo.data.astype(int) - 1], coo))


_ROWS, _COLUMNS = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])


def _register_constructor(kind: Any) -> None:
    @composite(
        kind,
        needs_tape=True,
        samples=[
            via(lambda v, x: kind(sparse.coo_array((v, (_ROWS, _COLUMNS)))) @ x, ANY(4), REAL(2))
        ],
    )
    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
        return construct(kind, arg1, shape, dtype, copy)


for _kind in KINDS:
    _register_constructor(_kind)


def _from_diagonals(value: Any, diagonals: Any, offsets: Any) -> Any:
    if np.ndim(offsets) == 0:
        is_nested = len(diagonals) == 1 and np.ndim(as_array(diagonals[0])) == 1
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    parts = [np.atleast_1d(as_array(part)) for part in diagonals]
    # SciPy lays out the places of the values, counted from one.
    ends = np.cumsum([len(part) for part in parts])
    places = [np.arange(end - len(part), end) + 1.0 for part, end in zip(parts, ends, strict=True)]
    coo = sparse.diags(places, offsets, value.shape).tocoo()
    return _own(value, Triplets.placed(np.concatenate(parts)[coo.data.astype(int) - 1], coo))


def _solved(middle: Any, side: Any) -> Any:
    matrix = sparse.diags([side, middle + 4, -1.0], [-1, 0, 1], (3, 3), "csr")
    return sparse.linalg.spsolve(matrix, middle)


@composite(sparse.diags, needs_tape=True, samples=[via(_solved, POSITIVE(3), REAL(2))])
def _diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    value = sparse.diags(peeked(diagonals), offsets, shape, format, dtype)
    return _from_diagonals(value, diagonals, offsets)


@composite(
    sparse.diags_array,
    needs_tape=True,
    samples=[via(lambda d: sparse.diags_array(d, offsets=1).toarray(), ANY(2))],
)
def _diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    options = {"offsets": offsets, "shape": shape, "format": format, "dtype": dtype}
    return _from_diagonals(sparse.diags_array(peeked(diagonals), **options), diagonals, offsets)


@composite(
    sparse.spdiags,
    needs_tape=True,
    samples=[via(lambda d: sparse.spdiags(d, [-1, 1], 3, 3).toarray(), ANY(2, 3))],
)
def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    data = as_array(data)
    value = sparse.spdiags(peeked(data), diags, m, n, format).copy()
    return _laid_out(value, lambda places: sparse.spdiags(places, diags, m, n), data)


# Matrices from matrices.

_CSR = sparse.csr_array


def _triplets_of(block: Any) -> Triplets:
    return proxy_of(block)._now() if is_sparse(block) else as_triplets(as_operand(block))


def _originals(blocks: Any) -> Any:
    if isinstance(blocks, np.ndarray) and blocks.dtype == object:
        blocks = blocks.tolist()
    return list(map(_originals, blocks)) if isinstance(blocks, list | tuple) else original(blocks)


def _register_maker(name: str, sample: Callable[..., Any]) -> Callable[[Any], Any]:
    """Register a formula that takes the first arguments of a function, and gives triplets."""
    function = getattr(sparse, name)

    def decorate(formula: Any) -> Any:
        def make(*args: Any, **kwargs: Any) -> Any:
            value = function(*_originals(args), **{k: _originals(v) for k, v in kwargs.items()})
            return _own(value, formula(*args, **kwargs))

        composite(function, needs_tape=True, samples=[via(sample, ANY(2, 2))])(make)
        return formula

    return decorate


@_register_maker("kron", lambda a: sparse.kron(a, a[:1]).toarray())
def _kron(A: Any, B: Any, format: Any = None) -> Triplets:
    return _triplets_of(A).kron(_triplets_of(B))


@_register_maker("kronsum", lambda a: sparse.kronsum(a, a.T).toarray())
def _kronsum(A: Any, B: Any, format: Any = None) -> Triplets:
    a, b = _triplets_of(A), _triplets_of(B)
    first, second = (_triplets_of(sparse.identity(each.shape[0])) for each in (a, b))
    return second.kron(a).plus(b.kron(first))


@_register_maker("tril", lambda a: sparse.tril(a).toarray())
def _tril(A: Any, k: int = 0, format: Any = None) -> Triplets:
    triplets = _triplets_of(A)
    return triplets.where(triplets.columns - triplets.rows <= k)


@_register_maker("triu", lambda a: sparse.triu(_CSR(a), 1).toarray())
def _triu(A: Any, k: int = 0, format: Any = None) -> Triplets:
    triplets = _triplets_of(A)
    return triplets.where(triplets.columns - triplets.rows >= k)


def _joined(placed: dict[tuple[int, int], Any]) -> Triplets:
    """Return the matrix of blocks, given by their rows and columns in a grid."""
    blocks = {at: _triplets_of(block) for at, block in placed.items() if block is not None}
    sizes = np.zeros((2, 2 + max(map(max, placed))), np.int64)
    for (i, j), block in blocks.items():
        sizes[0, i + 1], sizes[1, j + 1] = block.shape
    tops, lefts = np.cumsum(sizes, axis=1)
    shape = int(tops[-1]), int(lefts[-1])
    moved = [
        Triplets(block.values, block.rows + tops[i], block.columns + lefts[j], shape)
        for (i, j), block in blocks.items()
    ]
    return moved[0].plus(*moved[1:])


@_register_maker("bmat", lambda a: sparse.bmat([[_CSR(a), None], [a[:1], a[1:]]]).toarray())
@_register_maker("block_array", lambda a: sparse.block_array([[None, a], [a, a]]).toarray())
def _grid(blocks: Any, *_: Any, **__: Any) -> Triplets:
    return _joined({(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row)})


@_register_maker("vstack", lambda a: sparse.vstack([_CSR(a), _CSR(a[:1])]).toarray())
def _vstack(blocks: Any, *_: Any, **__: Any) -> Triplets:
    return _joined({(i, 0): block for i, block in enumerate(blocks)})


@_register_maker("hstack", lambda a: sparse.hstack([_CSR(a), a[:, :1]]).toarray())
def _hstack(blocks: Any, *_: Any, **__: Any) -> Triplets:
    return _joined({(0, j): block for j, block in enumerate(blocks)})


@_register_maker("block_diag", lambda a: sparse.block_diag([_CSR(a), a[:1]]).toarray())
def _block_diag(mats: Any, *_: Any, **__: Any) -> Triplets:
    return _joined({(k, k): block for k, block in enumerate(mats)})
