"""Two Runge-Kutta methods: Dormand and Prince's of order 8, and for stiff problems Radau IIA.

A step's unknowns are its *rises*: the rate at each stage, times the step's length. An explicit
method finds them in one sweep over the stages. Radau's repeats the sweep, each time with Newton's
correction by a constant matrix. Either way a step is plain arithmetic, and its derivative is the
same step of the sensitivity equations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial

from tapec_runtime.jacobians import LARGEST_SMALL, Jacobians, factorised
from tapec_runtime.kernels import solved, valued


class Method(NamedTuple):
    """Each matrix takes the rises to something."""

    nodes: np.ndarray
    #: To the change of the state at each stage.
    feeds: np.ndarray
    #: To its change over the step.
    weights: np.ndarray
    #: To the coefficients of x, x², ... of its change over a fraction x of the step.
    powers: np.ndarray
    #: To an estimate of the error, and to one of a lower order that tempers it.
    errors: np.ndarray


#: The stages of the explicit method that give the next state. The rest are for the polynomial.
MAIN_STAGES = 12


@functools.cache
def explicit() -> Method:
    from scipy.integrate import DOP853

    feeds, errors, first, last = np.zeros((16, 16)), np.zeros((2, 16)), *np.eye(16)[[0, 12]]
    feeds[:12, :12], feeds[12, :12], feeds[13:] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    errors[:, :13], weights = [DOP853.E5, DOP853.E3], feeds[12].copy()
    terms = [weights, first - weights, 2 * weights - first - last, *DOP853.D]
    powers = np.zeros((8, 16))
    factor: Any = np.ones(1)
    for k, term in enumerate(terms):  # The factors alternate between x and 1 - x.
        factor = polynomial.polymul(factor, [1, -1] if k % 2 else [0, 1])
        powers[: len(factor)] += np.outer(factor, term)
    return Method(np.r_[DOP853.C, 1.0, DOP853.C_EXTRA], feeds, weights, powers[1:].copy(), errors)


def _radau() -> Method:
    nodes, degrees = (legendre.legroots([0, 0, 0, 0, -1, 1]).real + 1) / 2, np.arange(1, 6)
    nodes[-1] = 1.0
    powers = np.linalg.inv(degrees * nodes[:, None] ** (degrees - 1))
    feeds = nodes[:, None] ** degrees @ powers
    # The polynomial's last Chebyshev term. Unlike an embedded estimate, it shows a stiff
    # component's error inside the step too, where the results are read.
    return Method(nodes, feeds, feeds[-1].copy(), powers, np.array([powers[-1] / 512, np.zeros(5)]))


RADAU = _radau()

# Newton's matrix falls apart into one for each eigenvalue of the feeds, and those come in pairs.
_ROOTS, _VECTORS = np.linalg.eig(RADAU.feeds)
_IS_KEPT = _ROOTS.imag >= 0
_INTO = np.linalg.inv(_VECTORS)[_IS_KEPT]
_BACK = (_VECTORS * np.where(_ROOTS.imag > 0, 2, 1))[:, _IS_KEPT]
_ROOTS = _ROOTS[_IS_KEPT]
# The same in real numbers, with each imaginary part after its real one.
_REAL_INTO = np.stack([_INTO.real, _INTO.imag], axis=1).reshape(6, 5)
_REAL_BACK = np.stack([_BACK.real, -_BACK.imag], axis=2).reshape(5, 6)
_REAL_ROOTS = np.array([[[z.real, -z.imag], [z.imag, z.real]] for z in _ROOTS])
_SLOPE_POWERS = np.arange(1.0, 6.0)[:, None] * RADAU.powers
_RADAU_NODES = RADAU.nodes


def sweep(
    rate: Callable[..., Any], method: Method, stages: int, at: Any, guess: Any, found: Any
) -> Any:
    """Fill `found` with the rises of some stages, and return it. Only Radau's has a `guess`."""
    t, h, end, y, is_stiff = at
    for i in range(stages):
        change = method.feeds[i] @ guess if is_stiff else method.feeds[i, :i] @ found[:i]
        time = t + method.nodes[i] * h
        # Rounding must not take it past the end, where the user's data may stop.
        found[i] = h * rate(valued(end, time) if method.nodes[i] == 1 else time, y + change)
    return found


def predictor(ratio: float) -> Any:
    """Return what takes Radau's rises to a guess at those of a step `ratio` times as long."""
    x, found = 1 + ratio * _RADAU_NODES[:, None], np.zeros((5, 5))
    for k in range(4, -1, -1):
        found = found * x + _SLOPE_POWERS[k]
    return ratio * found


def is_small(n: int) -> bool:
    """Tell whether machine code inverts Newton's matrices itself. A `Shelf` has larger ones."""
    return n <= LARGEST_SMALL


def inverted(jacobian: Any, h: float) -> Any:
    """Return the inverses of a small system's three matrices."""
    n = len(jacobian)
    parts = _REAL_ROOTS[:, :, None, :, None] * (h * jacobian)[:, None, :]
    return np.linalg.inv(np.eye(2 * n) - np.reshape(parts, (3, 2 * n, 2 * n)))


def correction(residuals: Any, inverses: Any, shelf: Any, which: int) -> Any:
    """Return Newton's correction of the rises, by one of the matrices that a plan has kept."""
    n = residuals.shape[1]
    if not is_small(n):
        return solved(residuals, shelf, which)
    parts = inverses[which] @ np.reshape(_REAL_INTO @ residuals, (3, 2 * n, 1))
    return _REAL_BACK @ np.reshape(parts, (6, n))


class _Matrices:
    """Newton's matrices for a large system, factorised."""

    def __init__(self, jacobian: Any, h: float) -> None:
        from scipy import sparse

        n = jacobian.shape[0]
        if isinstance(jacobian, np.ndarray):
            whole = np.eye(n) - (h * _ROOTS)[:, None, None] * jacobian
        else:  # One matrix of three blocks saves calls.
            rows, starts, blocks = jacobian.indices, jacobian.indptr, np.arange(3)[:, None]
            is_diagonal = rows == np.repeat(np.arange(n), np.diff(starts))
            values = is_diagonal - (h * _ROOTS)[:, None] * jacobian.data
            starts = np.append(starts[:-1] + len(rows) * blocks, values.size)
            whole = sparse.csc_array((values.ravel(), np.ravel(rows + n * blocks), starts))
        self._factors, self._is_dense = factorised(whole), isinstance(jacobian, np.ndarray)

    def solve(self, b: Any, transposed: bool) -> Any:
        into, back = (_BACK.T, _INTO.T) if transposed else (_INTO, _BACK)
        if self._factors is None:
            return np.full_like(b, np.nan)
        parts = (into @ b).reshape((3, -1, 1) if self._is_dense else -1)
        return (back @ self._factors.solve(parts, transposed).reshape(3, -1)).real.copy()


class Shelf(list[_Matrices]):
    """The matrices of a large system's steps."""

    def __init__(self, product: Callable[..., Any], n: int) -> None:
        self._product, self._jacobians = product, Jacobians(n)


def shelved(shelf: Shelf, t: float, y: Any, h: float, keeps_last: bool) -> int:
    """Factorise the matrices at a point, after the last ones or in their place. Returns where."""
    y = np.array(y)
    jacobian = shelf._jacobians.found(lambda v: shelf._product(t, y, v))
    shelf[len(shelf) - (not keeps_last) :] = [_Matrices(jacobian, h)]
    return len(shelf) - 1
