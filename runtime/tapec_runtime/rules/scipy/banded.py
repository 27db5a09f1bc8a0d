"""Rules for the banded systems of `scipy.linalg`, at a cost in proportion to the bands."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, declare, nondifferentiable
from tapec_runtime.rules.products import conjugate
from tapec_runtime.rules.scipy.solves import checked, unstacked
from tapec_runtime.samples import ANY, case
from tapec_runtime.traits import Trait


@primitive
def banded_solution(ab: Any, b: Any, above: int) -> Any:
    """Solve with the bands `ab`, of which `above` are above the diagonal, and change neither."""
    if ab.ndim != 2 or b.ndim > 2:
        raise NoRuleError("A banded solve has a derivative for one matrix at a time, not a stack.")
    return linalg.solve_banded((len(ab) - 1 - above, above), ab, b, check_finite=False)


@nondifferentiable
def band_rows(below: int, above: int, n: int) -> tuple[Any, Any]:
    """Return the row of the matrix that each element of its bands is in, and which are in one."""
    rows = np.arange(-above, below + 1)[:, None] + np.arange(n)
    return np.clip(rows, 0, n - 1), (rows >= 0) & (rows < n)


declare(Trait.ARRAY_CODE, band_rows)


def _transposed_bands(ab: Any, below: int, above: int) -> Any:
    rows, inside = band_rows(above, below, np.shape(ab)[1])
    return np.where(inside, np.take_along_axis(ab[::-1], rows, axis=1), 0)


def _bands(count: int, main: int) -> Any:
    return ANY(count, 4, prepare=lambda ab: 0.3 * ab + 4.0 * (np.arange(count) == main)[:, None])


@adjoint(banded_solution, "ab", "b", samples=[case(_bands(4, 1), ANY(4, 2), 1)])
def _banded_solution(g: Any, ans: Any, ab: Any, b: Any, above: int) -> Any:
    below = len(ab) - 1 - above
    db = banded_solution(_transposed_bands(ab, below, above), g, below)
    rows, inside = band_rows(below, above, len(b))
    terms = db[rows] * ans
    return np.where(inside, -(terms if np.ndim(b) == 1 else np.sum(terms, axis=-1)), 0), db


@composite(
    linalg.solve_banded, samples=[case((k, k), _bands(2 * k + 1, k), ANY(4)) for k in (1, 2)]
)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    below, above = l_and_u
    ab, b = checked(unstacked(ab), check_finite), checked(unstacked(b), check_finite)
    if below + above + 1 != len(ab):
        raise ValueError("invalid values for the number of lower and upper diagonals")
    return banded_solution(ab, b, above)


@nondifferentiable
def definite(ab: Any, lower: bool) -> bool:
    try:
        linalg.cholesky_banded(ab, lower=lower, check_finite=False)
    except np.linalg.LinAlgError:
        return False
    return True


@composite(
    linalg.solveh_banded,
    samples=[case(_bands(3, 2), ANY(4)), case(_bands(2, 0), ANY(4, 2), lower=True)],
)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = checked(unstacked(ab), check_finite), checked(unstacked(b), check_finite)
    if not definite(ab, lower):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    width = len(ab) - 1
    other = conjugate(_transposed_bands(ab, width, 0) if lower else _transposed_bands(ab, 0, width))
    top, bottom = (other, ab) if lower else (ab, other)
    bands = np.concatenate([top[:-1], np.real(top[-1:]), bottom[1:]])
    return banded_solution(bands, b, width)
