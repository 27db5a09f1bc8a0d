"""Krylov solvers: SciPy's own value, with the derivatives of the exact solution.

Those of the iterations would be wrong wherever the right-hand side lets the solver stop early. The
derivative's systems go to the same solver and preconditioner, so no matrix is factorised, and an
operator needs none.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from tapec_runtime import faults
from tapec_runtime.errors import NoRuleError
from tapec_runtime.kernels import solved, valued
from tapec_runtime.registry import composite, name_of
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.scipy.sparse import applied
from tapec_runtime.rules.scipy.sparse_proxy import as_operand, original
from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.rules.solving.pushes import Linearisation
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked

Product = Callable[[np.ndarray], np.ndarray]

_EXAMPLE = sparse.csr_array(np.array([[2.0, 0.5], [0.5, 3.0]]))
# The derivative's systems are solved to the first of these if they can be. The second is enough,
# if the user has asked no more of the value.
_WANTED, _ENOUGH = 1e-10, 1e-6


class _Krylov:
    """Solves the systems of the backward sweep. Each pair has a product, and its transpose."""

    def __init__(self, solver: Any, products: Any, preconditioners: Any, options: Any) -> None:
        self._solver, self._products, self._preconditioners = solver, products, preconditioners
        self._rtol = options.get("rtol", 1e-5)
        self._options = {"restart": options["restart"]} if "restart" in options else {}

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        if not (size := np.linalg.norm(b)) < np.inf or not size:
            return b * 0 if size == 0 else b * np.nan
        product, inverse = self._products[transposed], self._preconditioners[transposed]
        b = b.astype(np.result_type(b, np.float64))
        operator = _operator(product, b)
        x, best = np.zeros_like(b), size
        for solver, options in ((self._solver, self._options), (linalg.lgmres, {})):
            if solver in (linalg.bicg, linalg.qmr):  # These two would need the transpose too.
                solver = linalg.bicgstab
            for preconditioner in (inverse, None) if inverse else (None,):
                given = {"rtol": min(self._rtol, _WANTED), "M": _operator(preconditioner, b)}
                with np.errstate(all="ignore"), contextlib.suppress(ValueError):
                    found = solver(operator, b, x, **given, **options)[0]
                    if (left := np.linalg.norm(b - product(found))) < best:
                        x, best = found, left
                if best <= size * max(min(self._rtol, _ENOUGH), _WANTED) * 10:
                    return x
        raise faults.error_for(faults.NOT_SOLVED)


def _operator(product: Product | None, like: np.ndarray) -> Any:
    return product and linalg.LinearOperator((len(like),) * 2, product, dtype=like.dtype)


def _is_operator(thing: Any) -> bool:
    return isinstance(getattr(thing, "__wrapped__", thing), linalg.LinearOperator)


def _for_scipy(solve: Solve, thing: Any, b: np.ndarray, moving: Any) -> Any:
    """Return a matrix or an operator as SciPy can use it, on plain values."""
    if not _is_operator(thing):
        return original(thing)
    own = getattr(thing, "__wrapped__", thing)
    product = solve.callback(lambda v: np.ravel(thing(v)), b, moving=moving)
    return linalg.LinearOperator(own.shape, product, own.rmatvec, dtype=own.dtype)


def _products(thing: Any, x: np.ndarray) -> tuple[Product, Product]:
    """Return the products with a matrix or an operator as it is now, and with its transpose."""
    if _is_operator(thing):
        linear = Linearisation(lambda v: np.ravel(thing(v)), x)
        return linear.applied, linear.transposed
    matrix = original(thing).copy()
    return matrix.dot, matrix.T.dot


def _preconditioners(given: Any, for_scipy: Any) -> tuple[Any, Any]:
    """Any preconditioner gives the right solution, so one with no transpose serves as it is."""
    if given is None:
        return None, None
    if not _is_operator(given):
        return for_scipy.dot, for_scipy.T.dot
    return (for_scipy.matvec,) * 2


def _register(solver: Any) -> None:
    @composite(
        solver,
        needs_tape=True,
        samples=[via(lambda b: solver(_EXAMPLE, b, rtol=1e-12)[0], REAL(2))],
    )
    def iterate(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
        if options.get("shift"):
            raise NoRuleError(
                f"{name_of(solver)} has no derivative with a shift.", "Subtract it from the matrix."
            )
        A, b, M = A if _is_operator(A) else as_operand(A), as_array(b), options.get("M")
        solve, flat = Solve(A, M, options.get("callback")), np.ravel(bare(b))
        given = {name: _for_scipy(solve, each, flat, None) for name, each in options.items()}
        if options.get("callback"):
            given["callback"] = solve.callback(options["callback"], b, moving=[b])
        x, info = solver(_for_scipy(solve, A, flat, 0), bare(b), peeked(x0), **given)

        def follow() -> Any:
            inverses = _preconditioners(M, given.get("M"))
            system, found = _Krylov(solver, _products(A, x), inverses, options), x
            for _ in range(solve.order):
                left = np.ravel(b) - np.ravel(A(found) if _is_operator(A) else applied(A, found))
                found = valued(x, found + solved(valued(np.zeros_like(x), left), [system], 0))
            return solve.result(x, found, faults.NOT_SOLVED if info else solve.fault())

        return solve.hidden(follow), info


for _name in (
    "cg",
    "cgs",
    "bicg",
    "bicgstab",
    "gmres",
    "lgmres",
    "minres",
    "qmr",
    "gcrotmk",
    "tfqmr",
):
    _register(getattr(linalg, _name))
