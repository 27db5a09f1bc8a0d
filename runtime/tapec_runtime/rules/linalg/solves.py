"""Rules for square linear systems, inverses and matrix powers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint, composite, nondifferentiable
from tapec_runtime.rules.linalg.parts import identity_like, regular, spared, transposed
from tapec_runtime.rules.operands import as_array
from tapec_runtime.samples import ANY, case
from tapec_runtime.traits import Trait

SYSTEMS = [
    (regular(3, 3), ANY(3)),
    (regular(3, 3), ANY(3, 2)),
    (regular(2, 3, 3), ANY(3)),
    (regular(2, 1, 2, 2), ANY(2, 2, 3)),
]


def system_cotangents(solve_transposed: Any, g: Any, x: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Return the cotangents of `a` and `b`, given that of the solution of `a @ x = b`."""
    if np.ndim(a) == 2 and np.ndim(b) == 1:
        db = solve_transposed(g)
        used = np.any(g != 0)
        return kernels.absorb(np.outer(-db, x), used), kernels.absorb(db, used)
    if np.ndim(b) == 1:
        g, x = g[..., None], x[..., None]
    used = np.any(g != 0, axis=-2, keepdims=True)  # Each column is a system of its own.
    db = kernels.absorb(solve_transposed(g), used)
    da = spared(-db @ transposed(kernels.absorb(x, used)), g)
    if np.ndim(g) == 2:
        return da, db
    db = db[..., 0] if np.ndim(b) == 1 else db
    return kernels.unbroadcast(da, np.shape(a)), kernels.unbroadcast(db, np.shape(b))


def system_tangent(solve: Any, ta: Any, tb: Any, x: Any) -> Any:
    """Return the tangent of the solution of `a @ x = b`."""
    if np.ndim(ta) > 2 and np.ndim(tb) == 1:
        return solve(tb[:, None] - ta @ x[..., None])[..., 0]
    return solve(tb - ta @ x)


def _solve_tangent(t: Any, ans: Any, a: Any, b: Any) -> Any:
    return system_tangent(lambda rhs: np.linalg.solve(a, rhs), t[0], t[1], ans)


@adjoint(
    np.linalg.solve,
    tangent=_solve_tangent,
    traits=Trait.ALLOCATES,
    samples=[case(a, b) for a, b in SYSTEMS],
)
def _solve(g: Any, ans: Any, a: Any, b: Any) -> Any:
    return system_cotangents(lambda rhs: np.linalg.solve(transposed(a), rhs), g, ans, a, b)


@adjoint(
    np.linalg.inv,
    tangent=lambda t, ans, a: -ans @ t @ ans,
    traits=Trait.ALLOCATES,
    samples=[regular(3, 3), regular(2, 2, 2)],
)
def _inv(g: Any, ans: Any, a: Any) -> Any:
    return spared(-transposed(ans) @ g @ transposed(ans), g)


@composite(np.linalg.tensorsolve, samples=[case(regular(4, 4), ANY(4), axes=(0,))])
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    shape = np.shape(a)[np.ndim(b) :]
    return np.reshape(np.linalg.solve(np.reshape(a, (-1, math.prod(shape))), np.ravel(b)), shape)


@composite(np.linalg.tensorinv, samples=[case(regular(3, 3), 1), regular(1, 3, 3)])
def _tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    a = as_array(a)
    rows, columns = np.shape(a)[:ind], np.shape(a)[ind:]
    return np.reshape(np.linalg.inv(np.reshape(a, (math.prod(columns), -1))), columns + rows)


@nondifferentiable
def binary_digits(n: int) -> int:
    return operator.index(n).bit_length()


@composite(
    np.linalg.matrix_power,
    unstable_type=True,
    samples=[case(ANY(2, 2), 5), case(regular(2, 2, 2), -2)],
)
def _matrix_power(a: Any, n: int) -> Any:
    a = as_array(a)
    if np.ndim(a) < 2 or np.shape(a)[-1] != np.shape(a)[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    digits = binary_digits(n)
    if n == 0:
        return np.zeros_like(a) + identity_like(a)
    if n < 0:
        a, n = np.linalg.inv(a), -n
    power = a
    for digit in range(digits - 2, -1, -1):
        power = power @ power
        if (n >> digit) & 1:
            power = power @ a
    return power
