"""A sparse matrix whose values carry a derivative, as finite elements and differences assemble it.

It is a list of values with their rows and columns, in which repeated places add up. It never
changes, and it stands for every one of SciPy's formats.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via
from tapec_runtime.tape.graph import plain


def _refused(what: str) -> NoRuleError:
    return NoRuleError(
        f"{what} is not supported for a sparse matrix whose values carry a derivative.",
        "Build it from (values, (rows, columns)) or with diags, or convert it with toarray.",
    )


class Dense(Substitute):
    """Stands for the `np.matrix` that the older classes return, until it is made an array."""

    def __init__(self, array: Any) -> None:
        self.A, self.A1, self.shape = array, np.ravel(array), np.shape(array)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.A

    def _refuse(self, *args: Any) -> Any:
        raise NoRuleError(
            "An np.matrix has arithmetic of its own, so it cannot hold active values.",
            "Convert it with np.asarray, or use SciPy's sparse arrays.",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __getitem__ = _refuse
    __array_ufunc__ = __array_function__ = _refuse


class Triplets(Substitute):
    """Has the arithmetic of SciPy's sparse arrays, or if `legacy` of its sparse matrices."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(self, values: Any, rows: Any, columns: Any, shape: Any, legacy: bool) -> None:
        self._values, self._rows, self._columns = values, rows, columns
        self.shape, self._legacy = tuple(shape), legacy

    @staticmethod
    def of(matrix: Any) -> Triplets:
        """Return a sparse matrix of SciPy's, or one of these, as one of these."""
        if isinstance(matrix, Triplets):
            return matrix
        coo = matrix.tocoo(copy=True)
        return Triplets(coo.data, coo.row, coo.col, coo.shape, sparse.isspmatrix(matrix))

    def _with(self, values: Any, rows: Any, columns: Any, shape: Any) -> Triplets:
        return Triplets(values, rows, columns, shape, self._legacy)

    def without_derivative(self) -> Any:
        """Return the same matrix as one of SciPy's."""
        return sparse.csr_array((plain(self._values), (self._rows, self._columns)), self.shape)

    def asformat(self, format: Any = None, copy: bool = False) -> Triplets:
        return self

    tocsr = tocsc = tocoo = copy = asformat

    def transpose(self) -> Triplets:
        return self._with(self._values, self._columns, self._rows, self.shape[::-1])

    T = property(transpose)

    def toarray(self) -> Any:
        return kernels.scatter(self._values, self.shape, (self._rows, self._columns))

    def diagonal(self) -> Any:
        on = self._rows == self._columns
        return kernels.scatter(self._values[on], (min(self.shape),), self._rows[on])

    def sum(self, axis: int | None = None) -> Any:
        if axis is None:
            return np.sum(self._values)
        totals = kernels.scatter(
            self._values, (self.shape[::-1][axis],), (self._columns, self._rows)[axis]
        )
        return Dense(np.expand_dims(totals, axis)) if self._legacy else totals

    def todense(self) -> Any:
        return Dense(self.toarray()) if self._legacy else self.toarray()

    def __neg__(self) -> Triplets:
        return self * -1

    def __truediv__(self, other: Any) -> Triplets:
        return self * (1 / other)

    def __mul__(self, other: Any) -> Any:
        if not is_sparse(other) and np.ndim(other) == 0:
            return self._with(self._values * other, self._rows, self._columns, self.shape)
        if not self._legacy:
            raise _refused("An elementwise product")
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        is_scalar = not is_sparse(other) and np.ndim(other) == 0
        return self.__rmatmul__(other) if self._legacy and not is_scalar else self * other

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if np.ndim(other) == 0 and other == 0 and isinstance(other, int):  # As `sum` begins.
                return self
            raise _refused("Adding a dense operand")
        other = Triplets.of(other)
        if other.shape != self.shape:
            raise ValueError("inconsistent shapes")
        pairs = (
            (self._values, other._values),
            (self._rows, other._rows),
            (self._columns, other._columns),
        )
        values, rows, columns = (np.concatenate(pair) for pair in pairs)
        return self._with(values, rows, columns, self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __matmul__(self, other: Any) -> Any:
        other = Triplets.of(other) if is_sparse(other) else as_array(other)
        if other.shape[:1] != self.shape[1:] or other.ndim > 2:
            raise ValueError("dimension mismatch")
        if isinstance(other, Triplets):
            left, right = _equal_pairs(self._columns, other._rows)
            values = self._values[left] * other._values[right]
            return self._with(
                values, self._rows[left], other._columns[right], (self.shape[0], other.shape[1])
            )
        terms = (self._values if other.ndim == 1 else self._values[:, None]) * other[self._columns]
        return kernels.scatter(terms, (self.shape[0], *other.shape[1:]), self._rows)

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Any:
        return Triplets.of(other) @ self if is_sparse(other) else (self.T @ as_array(other).T).T

    def __getitem__(self, index: Any) -> Triplets:
        down, across = index if isinstance(index, tuple) else (index, slice(None))
        is_block = np.shape(down)[1:] == (1,) and np.shape(across)[:-1] == (1,)
        vectors = [np.ndim(part) for part in (down, across) if not isinstance(part, slice)]
        if not is_block and vectors not in ([], [1]):
            raise _refused("Selecting single elements or rows")
        rows, columns = (
            np.arange(self.shape[0])[down].ravel(),
            np.arange(self.shape[1])[across].ravel(),
        )
        kept, new_rows = _equal_pairs(self._rows, rows)
        both, new_columns = _equal_pairs(self._columns[kept], columns)
        return self._with(
            self._values[kept[both]], new_rows[both], new_columns, (len(rows), len(columns))
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        raise _refused("Assignment")

    def solve(self, b: Any) -> Any:
        """Return the solution of the linear system with this matrix."""
        if self.shape != (len(b), len(b)):
            raise ValueError("matrix - rhs dimension mismatch")
        return triplet_solution(self._values, b, self._rows, self._columns)


def is_sparse(matrix: Any) -> bool:
    return isinstance(matrix, (Triplets, sparse.sparray, sparse.spmatrix))


def _equal_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of places `i`, `j` at which `left[i] == right[j]`."""
    order = np.argsort(right, kind="stable")
    starts = np.searchsorted(right[order], left)
    counts = np.searchsorted(right[order], left, "right") - starts
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(left)), counts), order[places]


@primitive
def triplet_solution(values: Any, b: Any, rows: Any, columns: Any) -> Any:
    matrix = sparse.csc_matrix((values, (rows, columns)), (len(b), len(b)))
    return np.reshape(linalg.spsolve(matrix, b), b.shape)


_ROWS, _COLUMNS = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])


@adjoint(triplet_solution, "values", "b", samples=[case(POSITIVE(4), ANY(2, 3), _ROWS, _COLUMNS)])
def _triplet_solution(g: Any, ans: Any, values: Any, b: Any, rows: Any, columns: Any) -> Any:
    db = triplet_solution(values, g, columns, rows)
    terms = db[rows] * ans[columns]
    return -(terms if np.ndim(b) == 1 else np.sum(terms, axis=1)), db


def _register_constructor(kind: Any) -> None:
    legacy = issubclass(kind, sparse.spmatrix)

    @composite(
        kind,
        needs_tape=True,
        samples=[via(lambda v, x: kind((v, (_ROWS, _COLUMNS))) @ x, ANY(4), REAL(2))],
    )
    def construct(arg1: Any, shape: Any = None) -> Any:
        if isinstance(arg1, Triplets):
            return Triplets(arg1._values, arg1._rows, arg1._columns, arg1.shape, legacy)
        if not isinstance(arg1, tuple):
            # A zero of a dense matrix is kept, because its derivative need not be zero.
            dense = np.atleast_2d(as_array(arg1))
            rows, columns = np.indices(np.shape(dense)).reshape(2, -1)
            return Triplets(np.copy(np.ravel(dense)), rows, columns, np.shape(dense), legacy)
        # SciPy lays out the places of the values, and checks them.
        values = np.copy(as_array(arg1[0]))
        layout = sparse.coo_array if len(arg1) == 2 else kind
        coo = layout((np.arange(len(values)), *arg1[1:]), shape).tocoo(copy=True)
        return Triplets(values[coo.data], coo.row, coo.col, coo.shape, legacy)


for _layout in ("coo", "csr", "csc"):
    _register_constructor(getattr(sparse, f"{_layout}_array"))
    _register_constructor(getattr(sparse, f"{_layout}_matrix"))


def _from_diagonals(diagonals: Any, offsets: Any, shape: Any, legacy: bool) -> Triplets:
    if np.ndim(offsets) == 0:
        is_nested = len(diagonals) == 1 and np.ndim(as_array(diagonals[0])) == 1
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    parts = [np.atleast_1d(as_array(part)) for part in diagonals]
    # SciPy lays out the places of the values, counted from one, and checks them.
    ends = np.cumsum([len(part) for part in parts])
    places = [np.arange(end - len(part), end) + 1.0 for part, end in zip(parts, ends, strict=True)]
    coo = sparse.diags(places, offsets, shape).tocoo()
    return Triplets(
        np.concatenate(parts)[coo.data.astype(int) - 1], coo.row, coo.col, coo.shape, legacy
    )


def _solved(middle: Any, side: Any) -> Any:
    return linalg.spsolve(sparse.diags([side, middle + 4, -1.0], [-1, 0, 1], (3, 3), "csr"), middle)


@composite(sparse.diags, needs_tape=True, samples=[via(_solved, POSITIVE(3), REAL(2))])
def _diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None) -> Any:
    return _from_diagonals(diagonals, offsets, shape, True)


@composite(
    sparse.diags_array,
    needs_tape=True,
    samples=[via(lambda d: sparse.diags_array(d, offsets=1).toarray(), ANY(2))],
)
def _diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None
) -> Any:
    return _from_diagonals(diagonals, offsets, shape, False)
