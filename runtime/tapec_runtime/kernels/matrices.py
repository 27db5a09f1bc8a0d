"""Matrix kernels that NumPy lacks, for one matrix or a stack.

They use NumPy's BLAS alone. SciPy has these routines, but its BLAS is a second pool of threads,
and the two pools slow each other down.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive

# The rows that LAPACK's general routines take at a time. All other work is matrix products.
_BLOCK = 48


@primitive
def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    """Return `np.linalg.solve(a, b)`, reading only the lower or the upper triangle of `a`."""
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], lower)[..., 0]
    n = a.shape[-1]
    if n <= _BLOCK or b.shape[-2] != n:
        if lower:  # An upper triangle needs no row exchanges, so its factorisation is exact.
            return np.linalg.solve(np.triu(a[..., ::-1, ::-1]), b[..., ::-1, :])[
                ..., ::-1, :
            ].copy()
        return np.linalg.solve(np.triu(a), b)
    first, second = slice(n // 2), slice(n // 2, n)
    if not lower:
        first, second = second, first
    x = solve_triangular(a[..., first, first], b[..., first, :], lower)
    rest = b[..., second, :] - a[..., second, first] @ x
    y = solve_triangular(a[..., second, second], rest, lower)
    return np.concatenate((x, y) if lower else (y, x), axis=-2)


@primitive
def cholesky_cotangent(g: Any, factor: Any) -> Any:
    """Return the cotangent of the lower triangle of `a`, given that of `factor = cholesky(a)`.

    With `half` for the lower triangle with its diagonal halved, this is `half(S + S.T)`, where
    `S = inv(L).T @ half(L.T @ g) @ inv(L)`. Going by blocks takes a sixth of that formula's work.
    """
    factor = factor.conj() if factor.dtype.kind == "c" else factor
    n = factor.shape[-1]
    total = np.empty(g.shape, np.result_type(g, factor))  # S + S.T, filled from the last block.
    for start in reversed(range(0, n, _BLOCK)):
        here, below = slice(start, start + _BLOCK), slice(start + _BLOCK, n)
        corner, local = factor[..., here, here], g[..., here, here]
        inverse = np.linalg.inv(corner.mT).mT
        if below.start < n:
            panel = factor[..., below, here]
            side = (g[..., below, here] - total[..., below, below] @ panel) @ inverse
            total[..., below, here], total[..., here, below] = side, side.mT.conj()
            local = local - side.mT.conj() @ panel
        half = _half(corner.mT.conj() @ np.tril(local))
        total[..., here, here] = inverse.mT.conj() @ (half + half.mT.conj()) @ inverse
    return _half(total)


def _half(a: Any) -> Any:
    half = np.tril(a)
    np.einsum("...ii->...i", half)[...] *= 0.5
    return half


@primitive
def cofactors(a: Any) -> Any:
    """Return the derivative of the determinant, which a singular matrix has too."""
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        if np.all(np.abs(determinant) >= np.finfo(determinant.dtype).tiny):
            return determinant * np.linalg.inv(a).mT
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    others = np.prod(np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]), axis=-1)
    phase = np.linalg.det(u @ vh)[..., None, None]
    return np.where(finite, phase * ((u * others[..., None, :]) @ vh).conj(), np.nan)


@primitive
def root(squares: Any) -> Any:
    """Return `np.sqrt(squares)`. Its derivative at 0 is 0, as befits the length of a vector."""
    return np.sqrt(squares)
