"""`eigsh` and `expm_multiply`: SciPy's own values, with derivatives from products alone."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime import faults, kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.jacobians import factorised
from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.proxies import valued
from tapec_runtime.rules.scipy.sparse import applied
from tapec_runtime.rules.scipy.sparse_proxy import as_operand, is_sparse, original
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.samples import POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked

# Eigenvalues closer than this, relative to the matrix's norm, have no vectors of their own.
_SMALLEST_GAP = 1e-13
# Taylor's series has this many terms, for steps whose matrix has at most this norm.
_TERMS, _REACH = 32, 4.0


def _matrix(given: Any, name: str) -> Any:
    if isinstance(getattr(given, "__wrapped__", given), linalg.LinearOperator):
        raise NoRuleError(f"{name} has no derivative for a LinearOperator.", "Pass a matrix.")
    return as_operand(given)


class _Bordered:
    """The Jacobian of an eigenpair's equations. It is factorised only if a sweep needs it."""

    def __init__(self, stiffness: Any, mass: Any, value: float, vector: np.ndarray) -> None:
        self._parts = stiffness, mass, value, vector

    @functools.cached_property
    def _factors(self) -> tuple[Any, float]:
        stiffness, mass, value, vector = self._parts
        shifted, border = stiffness - value * mass, sparse.csc_array(-(mass @ vector)[:, None])
        whole = sparse.block_array([[shifted, border], [border.T, None]], format="csc")
        return factorised(whole), linalg.norm(shifted, 1)

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        if not b.any():
            return np.zeros_like(b)
        factors, size = self._factors
        if factors:  # The matrix is symmetric.
            x = factors.solve(b, False)
            if _SMALLEST_GAP * size * np.abs(x[:-1]).max() <= np.abs(b[:-1]).max() + size * abs(
                b[-1]
            ):
                return x  # type: ignore[no-any-return]
        raise faults.error_for(faults.REPEATED_EIGENVALUE)


def _lowest(middle: Any) -> Any:
    matrix = sparse.diags([np.arange(5.0) + middle, -1.0, -1.0], [0, 1, -1], (5, 5), "csr")
    values, vectors = linalg.eigsh(matrix, 2, which="SA", v0=np.ones(5))
    return values + vectors[0] ** 2


@composite(linalg.eigsh, needs_tape=True, samples=[via(_lowest, POSITIVE(5))])
def _eigsh(
    A: Any, k: int = 6, M: Any = None, sigma: Any = None, which: Any = "LM", **options: Any
) -> Any:
    A, M, order = _matrix(A, "eigsh"), None if M is None else _matrix(M, "eigsh"), Solve().order
    if np.result_type(A.dtype, getattr(M, "dtype", float)).kind == "c":
        raise NoRuleError("eigsh has no derivative for a complex matrix.", "np.linalg.eigh has.")
    options = {name: original(each) for name, each in options.items()}
    run = functools.partial(linalg.eigsh, original(A), k, original(M), peeked(sigma), which)
    has_vectors = options.pop("return_eigenvectors", True)
    values, vectors = run(**options)
    if not has_vectors:  # SciPy then has them in an order of its own.
        alone = run(**options, return_eigenvectors=False)
        values, vectors = alone, vectors[:, np.argsort(values)[np.argsort(np.argsort(alone))]]
    stiffness = sparse.csc_array(original(A), copy=True)
    mass = sparse.eye_array(len(vectors)) if M is None else sparse.csc_array(original(M), copy=True)
    quotients, columns = [], []
    for value, vector in zip(values, vectors.T, strict=True):
        system, pair = _Bordered(stiffness, mass, value, vector), np.append(vector, value)
        found = pair
        for _ in range(order):
            v = found[:-1]
            pushed, weighed = applied(A, v), v if M is None else applied(M, v)
            # Rayleigh's quotient is right to one more order than its vector.
            quotient = v @ pushed / (v @ weighed)
            left = np.append(pushed - found[-1] * weighed, (1 - v @ weighed) / 2)
            step = kernels.solved(kernels.valued(np.zeros_like(pair), left), [system], 0)
            found = kernels.valued(pair, found - step)
        quotients.append(quotient)
        columns.append(found[:-1])
    values = valued(values, np.stack(quotients))
    return (values, valued(vectors, np.stack(columns, axis=1))) if has_vectors else values


def _cooled(rates: Any, b: Any) -> Any:
    return linalg.expm_multiply(sparse.diags([-rates, 1.0], [0, 1], (2, 2), "csc"), b, 0, 1, 3)


@composite(linalg.expm_multiply, needs_tape=True, samples=[via(_cooled, POSITIVE(2), REAL(2))])
def _expm_multiply(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Any:
    if is_sparse(B):
        raise NoRuleError("expm_multiply has no derivative for a sparse B.", "Pass B.toarray().")
    A, B, spacing = _matrix(A, "expm_multiply"), as_array(B), peeked((start, stop, num, endpoint))
    value = linalg.expm_multiply(original(A), peeked(B), *spacing, peeked(traceA))
    own = sparse.csc_array(original(A))
    shift = own.trace() / own.shape[0]
    size = linalg.norm(own - shift * sparse.eye_array(own.shape[0]), 1)

    def advanced(x: Any, time: Any) -> Any:
        """The series has a fixed length, since a term may be zero where its derivative is not."""
        count = max(math.ceil(abs(peeked(time)) * size / _REACH), 1)
        for _ in range(count):
            term = x
            for k in range(1, _TERMS):
                term = (applied(A, term) - shift * term) * (time / (count * k))
                x = x + term
            x = x * np.exp(shift * time / count)
        return x

    if all(each is None for each in spacing):
        return valued(value, advanced(B, 1.0))
    times = np.linspace(start, stop, len(value), endpoint is None or endpoint)
    found = [advanced(B, times[0])]
    for k in range(1, len(value)):
        found.append(advanced(found[-1], times[k] - times[k - 1]))
    return valued(value, np.stack(found))
