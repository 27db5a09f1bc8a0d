"""A sparse matrix whose values carry a derivative, as finite elements and differences assemble it.

Each operation runs on SciPy's own matrix, which decides the result's class, shape and values, and
then on triplets for the derivative.
"""

from __future__ import annotations

import copy
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.triplets import Triplets, flat
from tapec_runtime.rules.substitutes import Substitute, refusal
from tapec_runtime.samples import ANY, POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.tape.memory import memory_of

KINDS = [
    getattr(sparse, f"{layout}_{kind}")
    for layout in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
    for kind in ("array", "matrix")
]


class Dense(Substitute, of=[np.matrix]):
    """Stands for the `np.matrix` that the older classes return, until it is made an array."""

    def __init__(self, array: Any) -> None:
        self.A, self.A1, self.shape = array, np.ravel(array), np.shape(array)

    def _left_behind(self) -> Any:
        return np.matrix(peeked(self.A))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.A

    def __array_function__(self, *args: Any, **kwargs: Any) -> Any:
        raise NoRuleError(
            "An np.matrix has arithmetic of its own, so it cannot hold active values.",
            "Convert it with np.asarray, or use SciPy's sparse arrays.",
        )

    __array_ufunc__ = __mul__ = __rmul__ = __getitem__ = __array_function__


class _Loan:
    """The user's arrays that SciPy would share with a matrix, and the copies that it has instead.

    SciPy sorts a matrix's arrays in place, which it must not do to those that the tape follows.
    """

    def __init__(self, values: Any, data: np.ndarray, indices: list[np.ndarray]) -> None:
        self.values, self.data, self._seen = values, data, data.copy()
        self._indices = [(each, each.copy()) for each in indices]

    def current(self) -> Any:
        """Bring the matrix's data up to date. Return a copy of the values, if they were written."""
        now = peeked(self.values)
        is_written = memory_of(now) is not None
        is_changed = is_written and not np.array_equal(now, self._seen, equal_nan=True)
        is_sorted_since = is_changed and not np.array_equal(self.data, self._seen, equal_nan=True)
        if is_sorted_since or not all(np.array_equal(*pair) for pair in self._indices):
            raise refusal(
                "A change to the arrays that a sparse matrix shares", "Work on a copy of them."
            )
        if is_changed:
            self.data[...] = self._seen[...] = now
        return np.copy(self.values) if is_written else None

    def scale(self, factor: Any) -> None:
        self.values *= factor
        self._seen[...] = peeked(self.values)


def _converter(name: str) -> Any:
    def convert(self: Sparse, copy: bool = False) -> Any:
        return self._result(getattr(original(self), name)(copy=copy), self._now())

    return convert


def _operator(function: Callable[..., Any], formula: Callable[..., Any], swap: bool = False) -> Any:
    def operate(self: Sparse, other: Any) -> Any:
        operand, order = as_operand(other), -1 if swap else 1
        theirs = original(other if isinstance(other, (list, tuple)) else operand)
        value = function(*(original(self), theirs)[::order])
        return self._result(value, formula(*(self, operand)[::order]))

    return operate


def _in_place(name: str, formula: Callable[..., Any]) -> Any:
    def update(self: Sparse, other: Any) -> Any:
        other = as_operand(other)
        # The formats without an array of data replace all their entries.
        if self.format in ("lil", "dok"):
            before = self.copy()
            if getattr(self._original, name)(original(other)) is NotImplemented:
                return NotImplemented
            self._triplets = _as_triplets(formula(before, before if other is self else other))
            return self
        sharers = [each for each in self._family.values() if _share(each._original, self._original)]
        for each in sharers:
            each._now()
        if getattr(self._original, name)(original(other)) is NotImplemented:
            return NotImplemented
        factor = other if name == "__imul__" else 1.0 / other
        for each in sharers:
            each._triplets = each._triplets.times(factor)
        for loan in filter(None, (self._loan, *self._diagonals.values())):
            loan.scale(factor)
        return self

    return update


def _entries(operand: Any) -> Any:
    """Return a sparse operand's triplets, and any other as it is."""
    if not is_sparse(operand):
        if np.ndim(operand) > 2:
            raise refusal("An operand with more than two axes")
        return operand
    return proxy_of(operand)._now()


def _as_triplets(entries: Any) -> Triplets:
    if isinstance(entries, Triplets):
        return entries
    return flat(np.copy(np.ravel(entries)), np.arange(np.size(entries)), np.shape(entries))


def _sum(a: Any, b: Any, sign: float = 1.0) -> Any:
    a, b = _entries(a), _entries(b)
    if not isinstance(b, Triplets):
        return a if np.ndim(b) == 0 else a.dense() + sign * b  # The only number allowed is zero.
    b = b if sign == 1 else b.times(sign)
    if not isinstance(a, Triplets):
        return b if np.ndim(a) == 0 else a + b.dense()
    return a.plus(b)


def _difference(a: Any, b: Any) -> Any:
    return _sum(a, b, -1.0)


def _elementwise(a: Any, b: Any) -> Any:
    return _entries(a).times(_entries(b)) if is_sparse(a) else _elementwise(b, a)


def _quotient(a: Any, b: Any) -> Any:
    if is_sparse(b):
        raise refusal("Dividing by a sparse matrix", "Convert it with toarray.")
    return _elementwise(a, np.divide(1, b))


def _product(a: Any, b: Any) -> Any:
    left, right = _entries(a), _entries(b)
    if is_sparse(b) and b.ndim == 1:
        right = right.T
    return left.dot(right) if is_sparse(a) else right.T.dot(left.T).T


def _is_number(operand: Any) -> bool:
    return not is_sparse(operand) and np.ndim(operand) == 0


def _star(a: Any, b: Any) -> Any:
    """For the older classes, `*` is the matrix product unless one side is a number."""
    is_older = isinstance(proxy_of(a if is_sparse(a) else b)._original, sparse.spmatrix)
    return (_product if is_older and not (_is_number(a) or _is_number(b)) else _elementwise)(a, b)


class Sparse(Proxy, of=KINDS):
    """Stands for a sparse array or matrix of any format."""

    __array_ufunc__ = None
    shape, ndim, dtype = described("shape"), described("ndim"), described("dtype")
    format, nnz, size = described("format"), described("nnz"), described("size")
    __bool__, __len__ = described("__bool__"), described("__len__")

    def __init__(self, original: Any, triplets: Triplets, source: Sparse | None = None) -> None:
        self._original, self._triplets = original, triplets.reshaped(original.shape)
        #: The proxies that may share its data, as a transpose does, and so be scaled with it.
        self._family: Any = weakref.WeakValueDictionary()
        #: The user's values that it shares, which are in the order of the triplets.
        self._loan: _Loan | None = None
        if source is not None and _share(original, source._original):
            self._family, self._loan = source._family, source._loan
        self._family[id(self)] = self
        #: The diagonals that were handed out as views, as the format DIA does, by their offsets.
        self._diagonals: dict[int, _Loan] = {}

    def _now(self) -> Triplets:
        """Return the triplets, after any write to the array that the matrix was made from."""
        if self._loan and not np.may_share_memory(self._original.data, self._loan.data):
            self._loan = None
        if self._loan and (values := self._loan.current()) is not None:
            self._triplets = self._triplets.holding(values)
        for k, loan in self._diagonals.items():
            if (values := loan.current()) is not None:
                self._triplets = self._triplets.with_diagonal(k, values)
        return self._triplets

    def _result(self, value: Any, formula: Any) -> Any:
        """Return SciPy's result, sparse or dense, with the derivatives of a formula."""
        if value is self._original:
            return self
        if value.dtype.kind not in "fc":
            return value
        if is_sparse(value):
            return Sparse(value, _as_triplets(formula), self)
        formula = formula.dense() if isinstance(formula, Triplets) else formula
        if isinstance(value, np.matrix):
            return Dense(valued(np.asarray(value), formula))
        return valued(value, formula)

    def _left_behind(self) -> Any:
        return original(self)

    # Conversions.

    def asformat(self, format: Any, copy: bool = False) -> Any:
        return self._result(original(self).asformat(format, copy), self._now())

    tocsr, tocsc, tocoo = _converter("tocsr"), _converter("tocsc"), _converter("tocoo")

    def copy(self) -> Any:
        return self._result(original(self).copy(), self._now())

    def __copy__(self) -> Any:
        return self._result(copy.copy(original(self)), self._now())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        return self._result(original(self).transpose(axes, copy), self._now().T)

    T = property(transpose)

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        return self._result(original(self).toarray(order, _no(out)), self._now())

    def todense(self, order: Any = None, out: Any = None) -> Any:
        return self._result(original(self).todense(order, _no(out)), self._now())

    # Selections and sums.

    def __getitem__(self, index: Any) -> Any:
        triplets, index = self._now(), peeked(index)
        value, parts = self._original[index], index if isinstance(index, tuple) else (index,)
        if any(map(is_sparse, parts)):
            raise refusal("A sparse index")
        down, across = (np.arange(length) for length in triplets.shape)
        if self.ndim == 2 and (block := _block(parts)):
            rows, columns = np.ravel(down[block[0]]), np.ravel(across[block[1]])
            return self._result(value, triplets.block(rows, columns))
        grids = (np.broadcast_to(each, triplets.shape) for each in (down[:, None], across))
        return self._result(
            value, triplets.at(*(each.reshape(self.shape)[index] for each in grids))
        )

    def __iter__(self) -> Iterator[Any]:
        rows = self if self.format in ("lil", "dok") else self.tocsr()
        return (rows[number] for number in range(self.shape[0]))

    def diagonal(self, k: int = 0) -> Any:
        value = original(self).diagonal(k)
        found = valued(value.copy(), self._now().diagonal(k, len(value)))
        if self.format == "dia" and np.may_share_memory(value, self._original.data):
            return self._diagonals.setdefault(k, _Loan(found, value, [])).values
        return found

    def trace(self, offset: int = 0) -> Any:
        return valued(
            original(self).trace(offset), np.sum(self._now().diagonal(offset, max(self.shape)))
        )

    def _totals(self, axis: Any) -> Any:
        triplets = self._now()
        if axis is None or np.size(axis) == self.ndim:
            return np.sum(triplets.values)
        return (triplets if np.ravel(axis)[0] % 2 else triplets.T).row_sums()

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return self._result(original(self).sum(axis, dtype, _no(out)), self._totals(axis))

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        value = original(self).mean(axis, dtype, _no(out))
        return self._result(value, self._totals(axis) * np.size(value) / math.prod(self.shape))

    # Arithmetic.

    __add__, __radd__ = _operator(operator.add, _sum), _operator(operator.add, _sum, swap=True)
    __sub__ = _operator(operator.sub, _difference)
    __rsub__ = _operator(operator.sub, _difference, swap=True)
    __mul__, __rmul__ = _operator(operator.mul, _star), _operator(operator.mul, _star, swap=True)
    __matmul__ = _operator(operator.matmul, _product)
    __rmatmul__ = _operator(operator.matmul, _product, swap=True)
    __truediv__ = _operator(operator.truediv, _quotient)
    __rtruediv__ = _operator(operator.truediv, _quotient, swap=True)
    multiply = _operator(lambda a, b: a.multiply(b), _elementwise)
    __iadd__, __isub__ = _in_place("__iadd__", _sum), _in_place("__isub__", _difference)
    __imul__, __itruediv__ = _in_place("__imul__", _star), _in_place("__itruediv__", _quotient)

    def dot(self, other: Any) -> Any:
        other = as_operand(other)
        return self * other if np.isscalar(peeked(other)) else self @ other

    def __neg__(self) -> Any:
        return self._result(-original(self), self._now().times(-1))

    def __abs__(self) -> Any:
        merged = self._now().merged()
        return self._result(abs(self._original), merged.holding(np.abs(merged.values)))

    def power(self, n: Any, dtype: Any = None) -> Any:
        merged, value = self._now().merged(), self._original.power(peeked(n), dtype)
        return self._result(value, merged.holding(merged.values**n))

    def __pow__(self, power: Any) -> Any:
        if not isinstance(self._original, sparse.spmatrix):
            return self.power(power)
        triplets, value = self._now(), self._original ** peeked(power)
        total = proxy_of(sparse.identity(self.shape[0]))._now()
        for _ in range(power):
            total = total.dot(triplets).merged()
        return self._result(value, total)


def proxy_of(matrix: Any) -> Sparse:
    """Return a proxy as it is, and one of SciPy's own matrices in a proxy."""
    if type(matrix) is Sparse:
        return matrix
    coo = matrix.tocoo(copy=True)
    return Sparse(matrix, Triplets.placed(coo.data, coo))


def is_sparse(matrix: Any) -> bool:
    return isinstance(matrix, (Sparse, sparse.sparray, sparse.spmatrix))


def as_operand(operand: Any) -> Any:
    """Return a sparse matrix as it is, and anything else as an array or a number."""
    if type(operand) is Dense:
        operand.__array_function__()
    return operand if is_sparse(operand) else as_array(operand)


def original(operand: Any) -> Any:
    """Return an operand as the plain function would have it."""
    if type(operand) is not Sparse:
        return peeked(operand)
    operand._now()
    return operand._original


def _share(a: Any, b: Any) -> bool:
    has_data = all(each.format not in ("lil", "dok") for each in (a, b))
    return a is b or (has_data and np.may_share_memory(a.data, b.data))


def _no(out: Any) -> Any:
    if out is not None:
        raise refusal("`out=`", "Assign the result instead.")
    return out


def _block(parts: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """Return the indices of rows and of columns, if a subscript selects all their crossings."""
    parts = tuple(part for part in parts if part is not None)
    if len(parts) < 3 and not any(np.ndim(part) > 1 for part in parts):
        down, across = (slice(None) if part is ... else part for part in (*parts, ..., ...)[:2])
        return (down, across) if slice in (type(down), type(across)) else None
    is_block = len(parts) == 2 and np.shape(parts[0])[1:] == (1,) == np.shape(parts[1])[:-1]
    return (parts[0], parts[1]) if is_block else None


def construct(kind: Any, arg1: Any, *args: Any, **kwargs: Any) -> Any:
    """Return `kind(arg1, *args, **kwargs)`, for a class of the formats COO, CSR and CSC."""
    if not isinstance(arg1, tuple):
        source = proxy_of(arg1) if is_sparse(arg1) else as_array(arg1)
        value = kind(original(source), *args, **kwargs)
        return source._result(value, source._now()) if is_sparse(source) else _own(value, source)
    values, structure = as_array(arg1[0]), peeked(arg1[1:])
    value = kind((peeked(values), *structure), *args, **kwargs)
    # SciPy lays out the places of the values.
    layout = sparse.coo_array if len(arg1) == 2 else kind
    coo = layout((np.arange(len(values)), *structure), value.shape).tocoo(copy=True)
    is_lent = values is arg1[0] and np.may_share_memory(value.data, peeked(values))
    own = [getattr(value, name, None) for name in ("indices", "indptr", "row", "col")]
    given = structure[0] if len(arg1) == 2 else structure
    indices = [a for a in given if any(np.may_share_memory(a, b) for b in own if b is not None)]
    proxy = _own(value.copy(), Triplets.placed(values[coo.data], coo))
    if type(proxy) is Sparse and (is_lent or indices):
        lent = values[: len(coo.data)] if is_lent else np.copy(proxy._triplets.values)
        proxy._loan = _Loan(lent, proxy._original.data, indices)
    return proxy


def _own(value: Any, formula: Any) -> Any:
    """Return SciPy's new matrix with the derivatives of a formula, unless it holds integers."""
    if value.dtype.kind not in "fc":
        return value
    triplets = _as_triplets(formula)
    return Sparse(value, triplets.holding(kernels.cast(triplets.values, value.dtype)))


_ROWS, _COLUMNS = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])


def _register_constructor(kind: Any) -> None:
    @composite(
        kind,
        needs_tape=True,
        samples=[via(lambda v, x: kind((v, (_ROWS, _COLUMNS))) @ x, ANY(4), REAL(2))],
    )
    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
        return construct(kind, arg1, shape, dtype, copy)


for _kind in KINDS[:6]:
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
