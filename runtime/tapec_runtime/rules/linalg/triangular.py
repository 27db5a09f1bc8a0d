"""Rules for triangular systems and the Cholesky factor. Each reads one triangle of its matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint
from tapec_runtime.rules.linalg.parts import (
    dagger,
    half,
    mirrored,
    regular,
    spared,
    transposed,
    triangle,
)
from tapec_runtime.rules.linalg.solves import SYSTEMS, system_cotangents, system_tangent
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, case, via


def _solve_tangent(t: Any, ans: Any, a: Any, b: Any, lower: bool) -> Any:
    def solve(rhs: Any) -> Any:
        return kernels.solve_triangular(a, rhs, lower)

    return system_tangent(solve, triangle(t[0], lower), t[1], ans)


@adjoint(
    kernels.solve_triangular,
    "a",
    "b",
    tangent=_solve_tangent,
    samples=[case(a, b, k % 2 == 0) for k, (a, b) in enumerate(SYSTEMS)],
)
def _solve_triangular(g: Any, ans: Any, a: Any, b: Any, lower: bool) -> Any:
    def solve_transposed(rhs: Any) -> Any:
        return kernels.solve_triangular(transposed(a), rhs, not lower)

    da, db = system_cotangents(solve_transposed, g, ans, a, b)
    return triangle(da, lower), db


def _whitened(factor: Any, a: Any) -> Any:
    """Return `inv(L) @ A @ inv(L).H`, where the Hermitian `A` has the lower triangle of `a`."""
    left = kernels.solve_triangular(factor, mirrored(a), True)
    return kernels.solve_triangular(factor, dagger(left), True)


def _cholesky_tangent(t: Any, ans: Any, a: Any, *, upper: bool = False) -> Any:
    if upper:
        return transposed(half(_whitened(transposed(ans), transposed(t)))) @ ans
    return ans @ half(_whitened(ans, t))


@adjoint(
    np.linalg.cholesky,
    tangent=_cholesky_tangent,
    samples=[regular(3, 3), case(regular(2, 3, 3), upper=True)],
)
def _cholesky(g: Any, ans: Any, a: Any, *, upper: bool = False) -> Any:
    if upper:
        return spared(transposed(kernels.cholesky_cotangent(transposed(g), transposed(ans))), g)
    return spared(kernels.cholesky_cotangent(g, ans), g)


def _of_true_factor(g: Any, a: Any) -> Any:
    return kernels.cholesky_cotangent(g, np.linalg.cholesky(a))


@adjoint(kernels.cholesky_cotangent, samples=[via(_of_true_factor, ANY(3, 3), regular(3, 3))])
def _cholesky_cotangent(h: Any, ans: Any, g: Any, factor: Any) -> Any:
    inner = half(_whitened(factor, h))
    outer = kernels.solve_triangular(factor, mirrored(h), True)
    dfactor = conjugate(np.tril(g)) @ dagger(inner) - conjugate(ans + dagger(ans)) @ dagger(outer)
    return factor @ inner, conjugate(np.tril(dfactor))
