"""The structured matrices of `scipy.linalg`, as selections from the values that define them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.products import conjugate
from tapec_runtime.rules.scipy.solves import doubled, system, unstacked
from tapec_runtime.samples import ANY, POSITIVE, case


def _vector(values: Any) -> Any:
    values = as_array(values)
    if np.ndim(values) > 1:
        raise NoRuleError("A structured matrix has a derivative only when built from vectors.")
    return values if np.ndim(values) == 1 else np.reshape(values, (1,))


@composite(linalg.toeplitz, samples=[ANY(3), case(ANY(2), [1.0, ANY(), ANY()])])
def _toeplitz(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = conjugate(c) if r is None else _vector(r)
    return np.concatenate([c, r[:0:-1]])[np.arange(len(c))[:, None] - np.arange(len(r))]


@composite(linalg.circulant, samples=[ANY(3)])
def _circulant(c: Any) -> Any:
    c = _vector(c)
    return c[np.arange(len(c))[:, None] - np.arange(len(c))]


@composite(linalg.hankel, samples=[ANY(3), case(ANY(2), ANY(3))])
def _hankel(c: Any, r: Any = None) -> Any:
    c = _vector(c)
    r = np.zeros_like(c) if r is None else _vector(r)
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]


@composite(linalg.companion, samples=[POSITIVE(4)])
def _companion(a: Any) -> Any:
    a = _vector(a)
    if len(a) < 2 or a[0] == 0:
        raise ValueError("`a` must have at least two coefficients, and the first must not be zero.")
    return np.concatenate(
        [-a[None, 1:] / a[0], np.eye(len(a) - 2, len(a) - 1, dtype=np.result_type(a))]
    )


@composite(linalg.block_diag, samples=[case(ANY(2, 3), ANY(), np.eye(2), ANY(2))])
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(unstacked(block)) for block in arrs]
    widths = [np.shape(block)[-1] for block in blocks]
    rows = [
        np.concatenate(
            [_blank(block, sum(widths[:k])), block, _blank(block, sum(widths[k + 1 :]))], axis=-1
        )
        for k, block in enumerate(blocks)
    ]
    return np.concatenate(rows, axis=-2)


def _blank(block: Any, width: int) -> Any:
    return np.zeros((*np.shape(block)[:-1], width), np.result_type(block))


@composite(linalg.khatri_rao, samples=[case(ANY(2, 3), ANY(2, 3))])
def _khatri_rao(a: Any, b: Any) -> Any:
    a, b = unstacked(a), unstacked(b)
    if np.ndim(a) != 2 or np.ndim(b) != 2 or np.shape(a)[1] != np.shape(b)[1]:
        raise ValueError("Both arrays should be matrices, with equal numbers of columns.")
    return np.reshape(a[:, None, :] * b, (-1, np.shape(a)[1]))


@nondifferentiable
def has_regular_minors(column: Any, row: Any) -> bool:
    """Tell whether SciPy's recursion gets through, which needs more than a regular matrix."""
    try:
        linalg.solve_toeplitz((column, row), np.ones(len(column)), check_finite=False)
    except np.linalg.LinAlgError:
        return False
    return True


@composite(
    linalg.solve_toeplitz,
    samples=[case(ANY(3, prepare=lambda c: 0.3 * c + [4, 0, 0]), ANY(3))],
)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    matrix = _toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else _toeplitz(c_or_cr)
    if np.size(matrix) and not has_regular_minors(matrix[:, 0], matrix[0]):
        raise np.linalg.LinAlgError("Singular principal minor")
    return np.linalg.solve(*system(doubled(matrix), b, check_finite))
