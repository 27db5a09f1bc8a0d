"""Rules for the linear systems of `scipy.linalg`. Dense ones become NumPy's, and use its BLAS.

SciPy may overwrite an argument when it is allowed to. These never do.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.linalg.parts import (
    dagger,
    half,
    identity_like,
    mirrored,
    regular,
    transposed,
)
from tapec_runtime.rules.operands import as_array, in_dtype
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, REAL, case, via


def checked(a: Any, check_finite: bool) -> Any:
    """Return an operand as an array, after SciPy's check of its values."""
    a = as_array(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def system(a: Any, b: Any, check_finite: bool) -> tuple[Any, Any]:
    """Return two operands in the one precision that LAPACK gets them in."""
    a, b = checked(a, check_finite), checked(b, check_finite)
    real = np.result_type(np.real(a), np.real(b), np.float32)
    return in_dtype(a, np.result_type(a, real)), in_dtype(b, np.result_type(b, real))


def unstacked(a: Any, rank: int = 2) -> Any:
    """Return an operand as an array, for a rule that does not take SciPy's stacks of problems."""
    a = as_array(a)
    if np.ndim(a) > rank:
        raise NoRuleError(
            "This function has a derivative for one problem at a time, not a stack.",
            "Call it in a loop over the leading axes.",
        )
    return a


def doubled(a: Any) -> Any:
    """Return an operand in double precision, for a function that SciPy computes in no other."""
    return kernels.cast(a, np.result_type(a, np.float64))


_UNTURNED = (0, "N", None)


def oriented(a: Any, trans: Any) -> Any:
    return a if trans in _UNTURNED else transposed(a) if trans in (1, "T") else dagger(a)


@composite(
    linalg.solve_triangular,
    samples=[
        case(regular(3, 3), ANY(3), lower=True),
        case(regular(3, 3), ANY(3, 2), "T"),
        case(ANY(3, 3), ANY(3), 2, True, unit_diagonal=True),
    ],
)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = system(a, b, check_finite)
    if unit_diagonal:
        a = np.where(identity_like(a) == 1, 1, a)
    return kernels.solve_triangular(oriented(a, trans), b, bool(lower) == (trans in _UNTURNED))


@composite(linalg.cholesky, samples=[regular(3, 3), case(regular(3, 3), lower=True)])
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = checked(a, check_finite)
    return np.linalg.cholesky(a) if lower else np.linalg.cholesky(a, upper=True)


# Some versions leave the matrix itself in the factor's other triangle.
_IS_CLEARED = bool(linalg.cho_factor(np.eye(2) + 1)[0][1, 0] == 0)


@composite(linalg.cho_factor, samples=[via(lambda a: linalg.cho_factor(a)[0], regular(3, 3))])
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = _cholesky(a, lower, overwrite_a, check_finite)
    if not _IS_CLEARED:
        factor = factor + (np.triu(as_array(a), 1) if lower else np.tril(as_array(a), -1))
    return factor, lower


def solve_twice(first: Any, second: Any, b: Any, lower: bool = True) -> Any:
    """Solve with two triangular factors in turn."""
    is_shared_vector = np.ndim(b) == 1 and np.ndim(first) > 2
    halfway = kernels.solve_triangular(first, b[:, None] if is_shared_vector else b, lower)
    x = kernels.solve_triangular(second, halfway, not lower)
    return x[..., 0] if is_shared_vector else x


@composite(
    linalg.cho_solve,
    samples=[
        case((regular(3, 3, domain=REAL), True), ANY(3)),
        case((regular(2, 2, domain=REAL), False), REAL(2, 3)),
    ],
)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    c, b = system(c, b, check_finite)
    factor = c if lower else dagger(c)
    return solve_twice(factor, dagger(factor), b)


def _as_read(a: Any, structure: Any, lower: bool) -> Any:
    """Return the matrix that `solve` sees when it assumes a structure."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("sym", "symmetric"):
        return half(a, lower) + transposed(half(a, lower))
    if structure in ("her", "hermitian"):
        return mirrored(a, lower)
    if structure in ("diagonal", "tridiagonal"):
        width = 0 if structure == "diagonal" else 1
        return np.triu(np.tril(a, width), -width)
    if structure in ("lower triangular", "upper triangular"):
        return np.tril(a) if structure == "lower triangular" else np.triu(a)
    raise ValueError(f"{structure} is not a recognized matrix structure")


@composite(
    linalg.solve,
    samples=[
        case(regular(3, 3), ANY(3)),
        case(regular(3, 3, domain=REAL), REAL(3, 2), transposed=True),
        case(regular(3, 3), ANY(3), lower=True, assume_a="pos"),
        *(case(regular(3, 3), ANY(3), assume_a=kind) for kind in ("sym", "her", "pos")),
    ],
)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = system(a, b, check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = np.linalg.cholesky(a if lower else dagger(a))
        factor = conjugate(factor) if transposed else factor
        return solve_twice(factor, dagger(factor), b)
    a = _as_read(a, assume_a, lower)
    return np.linalg.solve(a.mT if transposed else a, b)


@composite(linalg.inv, samples=[regular(3, 3)])
def _inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.inv(checked(a, check_finite))


@composite(linalg.det, samples=[ANY(3, 3)])
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(doubled(checked(a, check_finite)))


@composite(linalg.pinv, samples=[regular(3, 2), case(regular(4, 3), rtol=0.57)])
def _pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return np.linalg.pinv(checked(a, check_finite), rtol=rtol)


@composite(
    linalg.lstsq,
    unstable_type=True,
    samples=[via(lambda a, b: linalg.lstsq(a, b)[:2], regular(4, 2), ANY(4))],
)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = system(unstacked(a), unstacked(b), check_finite)
    x, squares, rank, s = np.linalg.lstsq(a, b, -1 if cond is None else cond)
    return x, squares[0] if np.ndim(b) == 1 and len(squares) else squares, rank, s
