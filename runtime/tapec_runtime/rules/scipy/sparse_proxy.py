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

from tapec_runtime.errors import NoRuleError
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.sparse_stores import Elements, Loan
from tapec_runtime.rules.scipy.sparse_subscripts import block_of, place_of, places_of
from tapec_runtime.rules.scipy.triplets import Triplets, as_matrix, flat
from tapec_runtime.rules.solving.plain_values import unfollowed
from tapec_runtime.rules.substitutes import Substitute, refusal
from tapec_runtime.tape.access import is_active, peeked, store
from tapec_runtime.tape.graph import root_of, wrap
from tapec_runtime.tape.tensor import Standin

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


class _OfSomeFormats:
    """A method that a matrix has only if its original does."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, matrix: Any, owner: Any = None) -> Any:
        if matrix is not None:
            getattr(matrix._original, self._name)
        return self._method.__get__(matrix, owner)


def _converter(name: str) -> Any:
    def convert(self: Sparse, copy: bool = False) -> Any:
        return self._result(getattr(original(self), name)(copy=copy), self._now())

    return convert


def _rearranging(name: str) -> Any:
    """Return a method that changes how SciPy stores the matrix, and none of its elements."""

    def rearrange(self: Sparse) -> None:
        getattr(original(self), name)()

    return _OfSomeFormats(rearrange)


def _index_array(name: str) -> Any:
    """A write to it would change the original alone, so it is shown as a read-only copy."""

    def get(self: Sparse) -> Any:
        found = np.array(getattr(original(self), name))
        found.flags.writeable = False
        return tuple(found) if name == "coords" else found

    return property(get)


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
            before = self._now()
            if getattr(self._original, name)(original(other)) is NotImplemented:
                return NotImplemented
            self._hold(as_triplets(formula(before, before if other is self else other)))
            return self
        sharers = [each for each in self._family.values() if _share(each._original, self._original)]
        for each in sharers:
            each._now()
        if getattr(self._original, name)(original(other)) is NotImplemented:
            return NotImplemented
        factor = other if name == "__imul__" else 1.0 / other
        for each in sharers:
            each._hold(each._now().times(factor))
        for loan in filter(None, (self._loan, *self._diagonals.values())):
            loan.scale(factor)
        return self

    return update


def _entries(operand: Any) -> Any:
    """Return a sparse operand's triplets, and any other as it is."""
    if isinstance(operand, Triplets):
        return operand
    if not is_sparse(operand):
        if np.ndim(operand) > 2:
            raise refusal("An operand with more than two axes")
        return operand
    return proxy_of(operand)._now()


def as_triplets(entries: Any) -> Triplets:
    if isinstance(entries, Triplets):
        return entries
    shape = np.shape(peeked(entries))
    places = np.arange(math.prod(shape))
    values = entries[np.unravel_index(places, shape)] if shape else np.reshape(entries, 1)
    return flat(values, places, shape)


def _sum(a: Any, b: Any, sign: float = 1.0) -> Any:
    a, b = _entries(a), _entries(b)
    if not isinstance(b, Triplets):
        return a if np.ndim(b) == 0 else a.dense() + (b if sign == 1 else -b)  # A number is zero.
    b = b if sign == 1 else b.times(sign)
    if not isinstance(a, Triplets):
        return b if np.ndim(a) == 0 else a + b.dense()
    return a.plus(b)


def _difference(a: Any, b: Any) -> Any:
    return _sum(a, b, -1.0)


def _elementwise(a: Any, b: Any) -> Any:
    a, b = _entries(a), _entries(b)
    return a.times(b) if isinstance(a, Triplets) else b.times(a)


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
    getnnz, count_nonzero = described("getnnz"), described("count_nonzero")
    nonzero, get_shape = described("nonzero"), described("get_shape")
    has_sorted_indices = described("has_sorted_indices")
    has_canonical_format = described("has_canonical_format")
    indices, indptr, row, col, coords = map(
        _index_array, ("indices", "indptr", "row", "col", "coords")
    )

    def __init__(self, original: Any, triplets: Triplets, source: Sparse | None = None) -> None:
        self._original = original
        self._triplets: Triplets | None = triplets.reshaped(original.shape)
        #: The proxies that may share its data, as a transpose does, and so be scaled with it.
        self._family: Any = weakref.WeakValueDictionary()
        #: The user's values that it shares, which are in the order of the triplets.
        self._loan: Loan | None = None
        if source is not None and _share(original, source._original):
            self._family, self._loan = source._family, source._loan
        self._family[id(self)] = self
        #: The diagonals that were handed out as views, as the format DIA does, by their offsets.
        self._diagonals: dict[int, Loan] = {}
        #: The loans of its data as that was before SciPy rearranged it, which must stay unchanged.
        self._lapsed: list[Loan] = []
        #: Its entries, once one has been stored to. The triplets are then made on demand.
        self._elements: Elements | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            self._take_data(as_array(value))
        else:
            super().__setattr__(name, value)

    def _hold(self, triplets: Triplets) -> None:
        self._triplets, self._elements = triplets, None

    def _now(self) -> Triplets:
        """Return the triplets, after any write to the array that the matrix was made from."""
        if self._triplets is None:
            assert self._elements
            self._triplets = self._elements.triplets()
        for loan in self._lapsed:
            loan.current()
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
            return Sparse(value, as_triplets(formula), self)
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

    tolil, todok, todia = _converter("tolil"), _converter("todok"), _converter("todia")

    def tobsr(self, blocksize: Any = None, copy: Any = None) -> Any:
        options = {} if copy is None else {"copy": copy}  # The formats differ in its default.
        return self._result(original(self).tobsr(blocksize, **options), self._now())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        value, triplets = original(self).astype(dtype, casting, copy), self._now()
        values = triplets.values if value.dtype.kind == "c" else np.real(triplets.values)
        return self._result(value, triplets.holding(values))

    def reshape(self, *args: Any, **kwargs: Any) -> Any:
        value, triplets = original(self).reshape(*args, **kwargs), self._now()
        if kwargs.get("order") == "F":
            triplets = triplets.T.reshaped(as_matrix(value.shape)[::-1]).T
        return self._result(value, triplets)

    def conjugate(self, copy: bool = True) -> Any:
        triplets = self._now()
        value = self._original.conjugate(copy)
        return self._result(value, triplets.holding(np.conj(triplets.values)))

    conj = conjugate
    sum_duplicates, sort_indices = _rearranging("sum_duplicates"), _rearranging("sort_indices")
    # The triplets keep a zero that is dropped, since its derivative need not be zero.
    eliminate_zeros, prune = _rearranging("eliminate_zeros"), _rearranging("prune")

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
        index = peeked(index)
        if (elements := self._elements) and (place := place_of(self.shape, index)) is not None:
            return valued(self._original[index], elements.get(place))
        triplets = None if elements else self._now()
        value, block = self._original[index], block_of(self.shape, index)
        if triplets and block:
            return self._result(value, triplets.block(*block))
        if elements and block and len(block[0]) * len(block[1]) > self.nnz:
            return self._result(value, self._now().block(*block))
        places = np.ravel(places_of(self.shape, index))
        if triplets:
            return self._result(value, triplets.at(places))
        assert elements
        found = elements.get(places.tolist())
        return self._result(value, flat(found, np.arange(len(places)), places.shape))

    @_OfSomeFormats
    def getrow(self, i: int) -> Any:
        rows, columns = np.array([i % self.shape[0]]), np.arange(self.shape[1])
        return self._result(original(self).getrow(i), self._now().block(rows, columns))

    @_OfSomeFormats
    def getcol(self, j: int) -> Any:
        rows, columns = np.arange(self.shape[0]), np.array([j % self.shape[1]])
        return self._result(original(self).getcol(j), self._now().block(rows, columns))

    # Stores.

    def _for_stores(self) -> Elements:
        if self._elements is None:
            triplets, own = self._now(), self._original
            others = (x for x in self._family.values() if x is not self)
            if any(_share(each._original, own) for each in others) or self._diagonals:
                raise refusal("A store to a sparse matrix that shares its data", "Store to a copy.")
            if self._loan:  # The lent values would change too, and now raise if they are used.
                withhold(self._loan.values, triplets.values)
            self._elements, self._loan = Elements(triplets, own.dtype), None
        elif len(self._family) > 1 and self.format not in ("lil", "dok"):
            self._hold(self._now())
            return self._for_stores()
        self._triplets = None
        return self._elements

    def __setitem__(self, index: Any, value: Any) -> None:
        index, value = peeked(index), value.A if type(value) is Dense else as_operand(value)
        given = proxy_of(value)._now() if is_sparse(value) else None
        elements = self._for_stores()
        self._original[index] = original(value)
        if (place := place_of(self.shape, index)) is not None and given is None:
            return elements.put([place], value if np.ndim(value) == 0 else np.ravel(value))
        block = block_of(self.shape, index)
        if block and given is None and not is_active(value) and not np.any(peeked(value)):
            return elements.clear(*block)
        if block and given and given.shape == (len(block[0]), len(block[1])):
            given, (down, across) = given.merged(), block
            if all(len(set(each.tolist())) == len(each) for each in block):
                elements.clear(down, across)
                places = down[given.rows] * self.shape[1] + across[given.columns]
                return elements.put(places.tolist(), given.values)
        places, value = places_of(self.shape, index), value if given is None else given.dense()
        if np.size(value) != places.size:
            value = np.broadcast_to(value, np.broadcast_shapes(np.shape(value), places.shape))
        return elements.put(np.ravel(places).tolist(), np.ravel(value))

    def setdiag(self, values: Any, k: int = 0) -> None:
        values, elements = as_array(values), self._for_stores()
        self._original.setdiag(peeked(values), k)
        rows, columns = self.shape
        count = min(rows + min(k, 0), columns - max(k, 0))
        count = min(count, len(values)) if np.ndim(values) else count
        places = np.arange(count) * (columns + 1) + (k if k > 0 else -k * columns)
        elements.put(places.tolist(), values[:count] if np.ndim(values) else values)

    @property
    def data(self) -> Any:
        """The stored values, as an array of the tape's, whose changes the matrix follows."""
        triplets, loan = self._now(), self._loan
        if loan and loan.is_in_step and len(loan.data) == len(self._original.data):
            return loan.values
        stored = self._stored()
        if np.array_equal(stored.places, triplets.places):
            formula = triplets.values
        elif len(np.unique(stored.places)) == len(stored.places) == len(np.unique(triplets.places)):
            formula = triplets.at(stored.places).dense()
        else:
            raise refusal(
                "`data`, where SciPy has dropped a zero or repeats a place,",
                "Keep the values in an array of your own, and make the matrix from that.",
            )
        values = valued(self._original.data.copy(), formula)
        values = values if isinstance(values, Standin) else wrap(Standin, values, None)
        self._lapsed += [loan] if loan else []
        self._lend(values)
        return values

    def _stored(self) -> Triplets:
        """Return the original's own entries, in the order of its data."""
        if self.format not in ("csr", "csc", "coo"):
            raise refusal(f"The `data` of the format {self.format}", "Convert it with tocsr.")
        coo = self._original.tocoo(copy=False)
        return Triplets.placed(coo.data, coo.copy())

    def _lend(self, values: Any) -> None:
        """Have the matrix, and those that share its data, follow an array in that data's order."""
        loan = Loan(values, self._original.data, [])
        for each in list(self._family.values()):
            if _share(each._original, self._original):
                each._hold(each._stored().holding(np.copy(values)))
                each._loan = loan

    def _take_data(self, values: Any) -> None:
        is_lent = self._loan and root_of(peeked(values)) is root_of(peeked(self._loan.values))
        if is_lent and np.shape(values) == np.shape(self.data):
            return  # As after `matrix.data *= 2`.
        if np.shape(values) != np.shape(self.data):
            raise refusal("Assigning `data` of another size")
        self._original.data = np.array(peeked(values))
        self._lend(values if isinstance(values, Standin) else wrap(Standin, values, None))

    def __iter__(self) -> Iterator[Any]:
        rows = self if self.format in ("lil", "dok") else self.tocsr()
        return (rows[number] for number in range(self.shape[0]))

    def diagonal(self, k: int = 0) -> Any:
        value = original(self).diagonal(k)
        found = valued(value.copy(), self._now().diagonal(k, len(value)))
        if self.format == "dia" and np.may_share_memory(value, self._original.data):
            return self._diagonals.setdefault(k, Loan(found, value, [])).values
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
    __imul__ = _in_place("__imul__", _elementwise)
    __itruediv__ = _in_place("__itruediv__", _quotient)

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


def withhold(array: Any, source: Any) -> None:
    error = NoRuleError(
        "An array that a sparse matrix shared is used after a store to that matrix.",
        "Give the matrix a copy of it.",
    )
    store(array, ..., unfollowed(peeked(array), [source], error))


def is_proxy(matrix: Any) -> bool:
    return issubclass(type(matrix), Sparse)


def proxy_of(matrix: Any) -> Sparse:
    """Return a proxy as it is, and one of SciPy's own matrices in a proxy."""
    if is_proxy(matrix):
        return matrix  # type: ignore[no-any-return]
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
    if not is_proxy(operand):
        return peeked(operand)
    if not operand._elements:
        operand._now()
    return operand._original


def _share(a: Any, b: Any) -> bool:
    has_data = all(each.format not in ("lil", "dok") for each in (a, b))
    return a is b or (has_data and np.may_share_memory(a.data, b.data))


def _no(out: Any) -> Any:
    if out is not None:
        raise refusal("`out=`", "Assign the result instead.")
    return out
