"""Gives a function's zero its derivatives, by the implicit function theorem.

The zero takes chord steps, `x - J⁻¹ f(x)`, in which the Jacobian is a constant. A step keeps the
value, and makes one more order of derivatives exact.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec_runtime import faults, kernels
from tapec_runtime.jacobians import Jacobians, factorised
from tapec_runtime.kernels import constant, solved, valued
from tapec_runtime.kernels.solving import Factors

Function = Callable[..., Any]

# A point counts as a zero if Newton's step from it is within these, relative and absolute.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-7


def followed_zero(
    solve: Any, residual: Function, zero: Any, fault: int, slack: float = 0.0, checked: Any = None
) -> Any:
    """Return a plain zero of `residual` as a function of the active values that that reads.

    It may be a further `slack` from the true zero. Only its first `checked` elements must be near.
    """
    if np.iscomplexobj(zero):
        return solve.result(zero, np.sum(kernels.array(residual(zero))) + zero, faults.NO_ROOT)
    if np.ndim(zero) == 0:
        return _of_one_unknown(solve, residual, zero, fault, slack)

    def flat(x: Any) -> Any:
        given = np.copy(x) if np.ndim(zero) == 1 else np.reshape(np.copy(x), np.shape(zero))
        return np.ravel(kernels.array(residual(given), np.float64))

    x = start = np.ravel(zero)
    factors, found = solve.on_values(
        (None, 0), _factors, _product(solve, flat, x), x, slack, checked
    )
    for _ in range(solve.order):
        x = valued(start, x - solved(flat(x), factors, 0))
    return solve.result(zero, np.reshape(x, np.shape(zero)), fault or found)


def _product(solve: Any, residual: Function, like: Any) -> Any:
    def product(x: Any, v: Any) -> Any:
        value, tangent = solve.pushed(residual, (x,), (v,))
        return constant(value), constant(tangent)

    return solve.outlined(product, like, like)


def newton_step(solve: Any, residual: Function, x: np.ndarray) -> np.ndarray | None:
    """On the tape: return what Newton's method takes off a point, or None if it is singular."""
    return _linearised(_product(solve, residual, x), x)[2]


def _of_one_unknown(solve: Any, residual: Function, zero: Any, fault: int, slack: float) -> Any:
    def scalar(x: Any) -> Any:
        return kernels.as_double(residual(x))

    x = start = kernels.as_double(zero)
    left, slope = solve.pushed(scalar, (x,), (1.0,))
    left, slope = constant(left), constant(slope)
    reach = abs(slope) * (_RELATIVE * abs(start) + _ABSOLUTE + slack)
    is_simple = 0 < abs(slope) < np.inf and abs(left) <= reach
    gain = 1 / slope if is_simple else np.float64(0.0)
    for _ in range(solve.order):
        x = valued(start, x - gain * scalar(x))
    return solve.result(zero, x, fault or (0 if is_simple else faults.NO_ROOT))


class _Nothing:
    """Stands for the factors of a matrix that has none."""

    def __init__(self, equations: int, unknowns: int) -> None:
        self._sizes = unknowns, equations

    def solve(self, b: Any, transposed: bool) -> Any:
        return np.zeros(self._sizes[transposed])


@np.errstate(all="ignore")
def _linearised(product: Function, x: np.ndarray) -> tuple[np.ndarray, Factors | None, Any]:
    """Return the residual, the factors of its Jacobian, and Newton's step."""
    left = product(x, x)[0]
    matrix = Jacobians(len(x)).found(lambda v: product(x, v)[1]) if len(left) == len(x) else None
    factors = None if matrix is None else factorised(matrix)
    return left, factors, factors and factors.solve(left, False)


def _factors(product: Function, x: np.ndarray, slack: float, checked: Any) -> tuple[Any, int]:
    left, factors, step = _linearised(product, x)
    allowed = _RELATIVE * np.abs(x[:checked]).max(initial=0) + _ABSOLUTE + slack
    if factors and np.abs(step[:checked]).max(initial=0) <= allowed:
        return [factors], 0
    return [_Nothing(len(left), len(x))], faults.NO_ROOT
