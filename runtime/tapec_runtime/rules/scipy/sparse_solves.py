"""Direct solvers for sparse matrices. One factorisation serves every solve, in both sweeps."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime import faults
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, linear, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.sparse import unchanging
from tapec_runtime.rules.scipy.sparse_makers import construct
from tapec_runtime.rules.scipy.sparse_proxy import Sparse, is_sparse, original, proxy_of
from tapec_runtime.rules.scipy.triplets import Triplets
from tapec_runtime.rules.solving.plain_values import unfollowed
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via
from tapec_runtime.tape.access import peeked
from tapec_runtime.traits import Trait

_EXAMPLE = sparse.csc_matrix(np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-1.0, 0.5, 4.0]]))
_FACTORS = linalg.splu(_EXAMPLE)


class Decomposed:
    """A matrix's LU factors, which take any right-hand side that `spsolve` does."""

    def __init__(self, factors: Any, dtype: Any, is_transposed: bool = False) -> None:
        self._factors, self._dtype, self._is_transposed = factors, dtype, is_transposed

    @staticmethod
    def of(matrix: Any, b: Any, permc_spec: Any = None) -> Decomposed | None:
        """Factorise as `spsolve` does. Returns None where that would raise or warn."""
        dtype = np.result_type(matrix.dtype, np.result_type(b), np.float32)
        is_transposed = matrix.format == "csr"
        if matrix.shape != (len(b), len(b)):
            return None
        matrix = (matrix.T if is_transposed else matrix.tocsc()).astype(dtype)
        try:
            return Decomposed(linalg.splu(matrix, permc_spec), dtype, is_transposed)
        except RuntimeError:  # It is singular.
            return None

    def solve(self, b: Any, trans: str) -> Any:
        if np.iscomplexobj(b) and self._dtype.kind != "c":
            return self.solve(b.real, trans) + 1j * self.solve(b.imag, trans)
        is_flipped = (trans == "T") != self._is_transposed
        return self._factors.solve(np.asarray(b, self._dtype), "T" if is_flipped else "N")


class _Singular:
    """Stands for the factors of a matrix that has none."""

    def __init__(self, matrix: Any, b: Any) -> None:
        linalg.spsolve(matrix, b)  # It raises, or warns.

    def solve(self, b: Any, trans: str) -> Any:
        return np.full(np.shape(b), np.nan)


# For as long as a recording has them, the factors of each copy from `unchanging`, by its `id`.
_factors: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


@nondifferentiable
def factors_of(matrix: Any, b: Any, permc_spec: Any = None) -> Any:
    """Return the factors of a constant matrix, which solves share until the user changes it."""
    kept = unchanging(matrix)
    key = id(kept), np.result_type(b), np.shape(b)[0], permc_spec
    if (found := _factors.get(key)) is None:
        found = _factors[key] = Decomposed.of(kept, b, permc_spec) or _Singular(kept, b)
        vars(found)["_matrix"] = kept  # So that its `id` stays its own.
    return found


@primitive
def factored_solution(b: Any, factors: Any, transposed: bool) -> Any:
    return factors.solve(b, "T" if transposed else "N")


@linear(factored_solution, "b", samples=[case(REAL(3, 2), _FACTORS, True)])
def _factored_solution(g: Any, b: Any, factors: Any, transposed: bool) -> Any:
    return np.reshape(factored_solution(g, factors, not transposed), np.shape(b))


class System:
    """The places of a matrix's values, and something that solves with the matrix as it is."""

    def __init__(self, triplets: Triplets, factors: Any) -> None:
        self.rows, self.columns, self.factors = triplets.rows, triplets.columns, factors


@primitive
def triplet_solution(b: Any, values: Any, system: System, transposed: bool) -> Any:
    """In compiled code, `b` must have the dtype of the solution."""
    return system.factors.solve(b, "T" if transposed else "N")


def _sampled_solution(values: Any, b: Any) -> Any:
    places = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])
    return linalg.spsolve(sparse.csr_array((values, places)), b)


@adjoint(
    triplet_solution,
    "b",
    "values",
    traits=Trait.SAME_TYPE | Trait.SAME_SHAPE,
    samples=[via(_sampled_solution, POSITIVE(4), ANY(2, 3))],
)
def _triplet_solution(
    g: Any, ans: Any, b: Any, values: Any, system: System, transposed: bool
) -> Any:
    db = triplet_solution(g, values, system, not transposed)
    left, right = (ans, -db) if transposed else (-db, ans)
    terms = np.take(left, system.rows, 0) * np.take(right, system.columns, 0)
    return db, terms if np.ndim(b) == 1 else np.sum(terms, axis=1)


def _system_of(matrix: Sparse, b: Any, permc_spec: Any) -> tuple[Any, System]:
    """Return a proxy's values and its system, which solves share until its triplets change."""
    triplets, key = matrix._now(), (np.result_type(b), np.shape(b)[0], permc_spec)
    known = vars(matrix).get("_system")
    if not (known and known[0] is triplets and known[1] == key):
        factors = Decomposed.of(own := matrix._original, b, permc_spec) or _Singular(own, peeked(b))
        known = vars(matrix)["_system"] = triplets, key, System(triplets, factors)
    return triplets.values, known[2]


@composite(linalg.spsolve, samples=[case(_EXAMPLE.tocsr(), ANY(3)), case(_EXAMPLE, REAL(3, 1))])
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if is_sparse(b) and b.shape[1:] not in ((), (1,)):
        raise NoRuleError(
            "spsolve has no rule for a sparse matrix of right-hand sides.", "Pass b.toarray()."
        )
    b = b.toarray() if is_sparse(b) else as_array(b)
    if issubclass(type(A), Sparse):
        values, system = _system_of(A, b, permc_spec)
        x = triplet_solution(b, values, system, False)
    elif is_sparse(A):
        x = np.reshape(factored_solution(b, factors_of(A, b, permc_spec), False), np.shape(b))
    else:
        x = np.linalg.solve(as_array(A), b)
    return x[:, 0] if np.ndim(b) == 2 and np.shape(b)[1] == 1 else x


@composite(linalg.SuperLU.solve, samples=[via(lambda b: _FACTORS.solve(b), REAL(3))])
def _solve(self: Any, rhs: Any, trans: str = "N") -> Any:
    if trans not in ("N", "T", "H", "n", "t", "h"):
        raise ValueError("trans must be N, T, or H")
    b = np.conj(as_array(rhs)) if trans in "Hh" else as_array(rhs)
    x = np.reshape(factored_solution(b, self, trans not in "Nn"), np.shape(b))
    return np.conj(x) if trans in "Hh" else x


class Factors(Proxy):
    """Stands for the factors of a matrix that carries a derivative."""

    shape, nnz = described("shape"), described("nnz")

    def __init__(self, original: Any, triplets: Triplets, is_exact: bool = True) -> None:
        self._original, self._is_exact = original, is_exact
        # Each solve's pullback goes over the entries, so those are made few.
        merged = (
            triplets.merged() if is_exact and len(triplets.rows) > original.nnz / 8 else triplets
        )
        self._values, self._system = merged.values, System(merged, original)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        b = as_array(rhs)
        if not self._is_exact or trans not in ("N", "T", "H", "n", "t", "h"):
            value = self._original.solve(peeked(b), trans)
            return unfollowed(value, [self._values, b], faults.error_for(faults.INCOMPLETE))
        b = np.conj(b) if trans in "Hh" else b
        x = triplet_solution(b, self._values, self._system, trans not in "Nn")
        return np.conj(x) if trans in "Hh" else x


def _as_proxy(A: Any) -> Sparse:
    return proxy_of(A) if is_sparse(A) else construct(sparse.csc_array, A)


@composite(
    linalg.splu,
    needs_tape=True,
    samples=[via(lambda k, b: linalg.splu(k * _EXAMPLE).solve(b, "T"), POSITIVE(), REAL(3))],
)
def _splu(A: Any, permc_spec: Any = None, **options: Any) -> Any:
    A = _as_proxy(A)
    return Factors(linalg.splu(original(A), permc_spec, **options), A._now())


def _preconditioned(k: Any, b: Any) -> Any:
    inverse = linalg.LinearOperator((3, 3), linalg.spilu(k * _EXAMPLE).solve, dtype=float)
    return linalg.gmres(k * _EXAMPLE, b, rtol=1e-13, M=inverse)[0]


@composite(linalg.spilu, needs_tape=True, samples=[via(_preconditioned, POSITIVE(), REAL(3))])
def _spilu(A: Any, *args: Any, **options: Any) -> Any:
    A = _as_proxy(A)
    return Factors(linalg.spilu(original(A), *args, **options), A._now(), is_exact=False)


@composite(
    linalg.factorized,
    needs_tape=True,
    samples=[via(lambda k, b: linalg.factorized(k * _EXAMPLE)(b), POSITIVE(), REAL(3))],
)
def _factorized(A: Any) -> Any:
    return _splu(A).solve


def _sampled_triangular(k: Any, b: Any) -> Any:
    return linalg.spsolve_triangular(sparse.triu(k * _EXAMPLE, format="csr"), b, lower=False)


@composite(
    linalg.spsolve_triangular,
    needs_tape=True,
    samples=[via(_sampled_triangular, POSITIVE(), REAL(3))],
)
def _spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    A, b = _as_proxy(A), as_array(b)
    value = linalg.spsolve_triangular(original(A), peeked(b), lower, unit_diagonal=unit_diagonal)
    triplets = A._now()
    depths = (triplets.rows - triplets.columns) * (1 if lower else -1)
    read = (sparse.tril if lower else sparse.triu)(
        original(A), unit_diagonal * (-1 if lower else 1)
    )
    part = Sparse(read, triplets.where(depths >= unit_diagonal))
    whole = part + sparse.identity(len(b)) if unit_diagonal else part
    return valued(value, _spsolve(whole.tocsc(), b, "NATURAL"))
