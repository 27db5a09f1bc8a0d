"""Rules for the LU factors of `scipy.linalg`, with the row exchanges held as they fell."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, nondifferentiable
from tapec_runtime.rules.linalg.parts import (
    identity_like,
    regular,
)
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.scipy.solves import checked, oriented, solve_twice, system, unstacked
from tapec_runtime.samples import ANY, case, via


@primitive
def packed_lu(a: Any) -> Any:
    """Return `lu_factor(a)`, leaving `a` as it is."""
    return linalg.lu_factor(a, check_finite=False)


@nondifferentiable
def row_order(pivots: Any, rows: int) -> Any:
    """Return the order that LAPACK's row exchanges leave the rows in."""
    if np.ndim(pivots) != 1:
        raise NoRuleError("LU factors have a derivative for one matrix at a time, not a stack.")
    order = np.arange(rows)
    for row, pivot in enumerate(pivots):
        order[row], order[pivot] = order[pivot], order[row]
    return order


def _unpacked(lu: Any) -> tuple[Any, Any]:
    m, n = np.shape(lu)
    rank = min(m, n)
    return np.tril(lu[:, :rank], -1) + np.eye(m, rank, dtype=np.result_type(lu)), np.triu(lu[:rank])


@adjoint(
    packed_lu, samples=[via(lambda a: packed_lu(a)[0], ANY(*shape)) for shape in ((4, 2), (2, 3))]
)
def _packed_lu(g: Any, ans: Any, a: Any) -> Any:
    order, packed = row_order(ans[1], len(a)), g[0]
    low, up = _unpacked(ans[0])
    k = len(up)
    # What lies beyond the leading square of a tall or a wide matrix is a solve with its factors.
    below = kernels.solve_triangular(up[:, :k], packed[k:, :k].T, False).T
    beside = kernels.solve_triangular(low[:k].T, packed[:k, k:], False)
    g_low = np.tril(packed[:k, :k] - beside @ up[:, k:].T, -1)
    g_up = np.triu(packed[:k, :k] - low[k:].T @ below)
    inner = np.tril(low[:k].T @ g_low, -1) + np.triu(g_up @ up[:, :k].T)
    inner = kernels.solve_triangular(low[:k].T, inner, False)
    square = kernels.solve_triangular(up[:, :k], inner.T, False).T
    da = np.concatenate([square, below]) if len(a) > k else np.concatenate([square, beside], axis=1)
    return da[np.argsort(order)]


_EXCHANGED = ANY(3, 3, prepare=lambda a: 0.3 * a + np.roll(np.diag([3.0, 4.0, 5.0]), 1, axis=0))


@composite(linalg.lu_factor, samples=[via(lambda a: linalg.lu_factor(a)[0], _EXCHANGED)])
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return packed_lu(checked(a, check_finite))


@composite(
    linalg.lu_solve,
    samples=[case((regular(3, 3), np.array([2, 2, 2])), ANY(3), trans) for trans in (0, 1, 2)],
)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lu, b = system(unstacked(lu_and_piv[0]), checked(b, check_finite), False)
    order, trans = row_order(lu_and_piv[1], len(lu)), int(trans or 0)
    low = np.where(identity_like(lu) == 1, 1, lu)
    if len(b) != len(lu):
        raise ValueError(f"Shapes of lu {np.shape(lu)} and b {np.shape(b)} are incompatible")
    if trans == 0:
        return solve_twice(low, lu, b[order])
    return solve_twice(oriented(lu, trans), oriented(low, trans), b)[np.argsort(order)]


@composite(linalg.lu, samples=[_EXCHANGED, case(_EXCHANGED, permute_l=True)])
def _lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    if np.size(as_array(a)) == 0:
        raise NoRuleError("An empty matrix has no LU factors to differentiate.")
    lu, pivots = packed_lu(checked(a, check_finite))
    places = np.argsort(row_order(pivots, len(lu)))
    low, up = _unpacked(lu)
    if permute_l:
        return low[places], up
    return (
        np.astype(places, np.int32)
        if p_indices
        else np.eye(len(lu), dtype=np.result_type(np.real(lu)))[places],
        low,
        up,
    )
