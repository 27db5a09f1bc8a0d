"""The spectral and orthogonal decompositions of `scipy.linalg`, in terms of NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.linalg.eigen import matching
from tapec_runtime.rules.linalg.norms import scaled_length
from tapec_runtime.rules.linalg.parts import dagger, mirrored, regular
from tapec_runtime.rules.scipy.solves import checked, system, unstacked
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via

_NEAR_IDENTITY = ANY(3, 3, prepare=lambda b: 0.05 * b + np.eye(3))


@nondifferentiable
def scipy_signs(vectors: Any, solver: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the signs that turn eigenvectors into those that SciPy's own driver gives."""
    overlap = np.sum(np.conj(vectors) * solver(*args, **kwargs)[1], axis=-2, keepdims=True).real
    return np.copysign(1, overlap)


@nondifferentiable
def subset(values: Any, by_index: Any, by_value: Any) -> Any:
    if np.ndim(values) > 1 and by_index is None:
        raise NoRuleError("A range of eigenvalues has a derivative for one problem, not a stack.")
    if by_index is None:
        if by_value[0] > by_value[1]:
            raise ValueError("Requested eigenvalue bounds are not valid.")
        return np.flatnonzero((by_value[0] < values) & (values <= by_value[1]))
    if not 0 <= by_index[0] <= by_index[1] < values.shape[-1]:
        raise ValueError("Requested eigenvalue indices are not valid.")
    return np.arange(int(by_index[0]), int(by_index[1]) + 1)


def _selected(values: Any, a: Any, by_index: Any, by_value: Any) -> Any:
    return (
        a if by_index is None and by_value is None else a[..., subset(values, by_index, by_value)]
    )


def _unsigned(a: Any, *args: Any, **kwargs: Any) -> Any:
    w, v = linalg.eigh(a, *args, **kwargs)
    return w, v * v


@composite(
    linalg.eigh,
    samples=[
        via(_unsigned, regular(3, 3)),
        via(_unsigned, regular(3, 3), lower=False, subset_by_index=(0, 1)),
        case(regular(3, 3), _NEAR_IDENTITY),
        case(regular(3, 3), eigvals_only=True, subset_by_value=(4.0, 9.0)),
    ],
)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
    type: int = 1,
) -> Any:
    if type != 1:
        raise NoRuleError("A generalised eigenproblem has a derivative for `type=1` only.")
    a = standard = checked(a, check_finite)
    if b is not None:
        a, b = system(a, b, check_finite)
        factor = np.linalg.cholesky(b if lower else dagger(b))
        left = kernels.solve_triangular(factor, mirrored(a, lower), True)
        standard = kernels.solve_triangular(factor, dagger(left), True)
    if eigvals_only:
        w = np.linalg.eigvalsh(standard, "L" if lower else "U")
        return _selected(w, w, subset_by_index, subset_by_value)
    w, v = np.linalg.eigh(standard, "L" if lower else "U")
    v = _selected(w, v, subset_by_index, subset_by_value)
    if b is not None:
        v = kernels.solve_triangular(dagger(factor), v, False)
    signs = scipy_signs(
        v,
        linalg.eigh,
        a,
        b,
        lower=lower,
        subset_by_index=subset_by_index,
        subset_by_value=subset_by_value,
        driver=driver,
    )
    return _selected(w, w, subset_by_index, subset_by_value), v * signs


@composite(linalg.eigvalsh, samples=[case(regular(3, 3), subset_by_index=(1, 2))])
def _eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return _eigh(a, b, eigvals_only=True, **options)


_TRIDIAGONAL = REAL(3, prepare=lambda d: 0.3 * d + [0, 3, 6]), POSITIVE(2)


@composite(
    linalg.eigh_tridiagonal,
    samples=[case(*_TRIDIAGONAL), case(*_TRIDIAGONAL, select="i", select_range=(0, 1))],
)
def _eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    d, e = system(unstacked(d, 1), unstacked(e, 1), check_finite)
    if len(d) != len(e) + 1:
        raise ValueError("d must have one more element than e")
    select = select.lower() if isinstance(select, str) else select
    by_index = select_range if select in ("i", "index", 2) else None
    by_value = select_range if select in ("v", "value", 1) else None
    dense = np.diag(d) + np.diag(e, -1)
    if eigvals_only:
        w = np.linalg.eigvalsh(dense)
        return _selected(w, w, by_index, by_value)
    w, v = np.linalg.eigh(dense)
    v = _selected(w, v, by_index, by_value)
    signs = scipy_signs(v, linalg.eigh_tridiagonal, d, e, False, select, select_range)
    return _selected(w, w, by_index, by_value), v * signs


@composite(linalg.eigvalsh_tridiagonal, samples=[case(*_TRIDIAGONAL)])
def _eigvalsh_tridiagonal(
    d: Any, e: Any, select: str = "a", select_range: Any = None, check_finite: bool = True
) -> Any:
    return _eigh_tridiagonal(d, e, True, select, select_range, check_finite)


@composite(linalg.eig, unstable_type=True, samples=[regular(3, 3)])
def _eig(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = checked(a, check_finite)
    w, v = np.linalg.eig(a)
    # NumPy's vectors are always complex from version 2.5 on.
    return w + 0j, np.real(v) if np.isrealobj(a) and np.all(np.imag(w) == 0) else v


@composite(linalg.eigvals, samples=[regular(3, 3), case(regular(3, 3), _NEAR_IDENTITY)])
def _eigvals(a: Any, b: Any = None, overwrite_a: bool = False, *, check_finite: bool = True) -> Any:
    a = checked(a, check_finite)
    if b is None:
        return np.linalg.eigvals(a) + 0j
    a, b = system(a, b, check_finite)
    values = np.linalg.eigvals(np.linalg.solve(b, a)) + 0j
    return np.take_along_axis(values, scipy_order(values, a, b), -1)


@nondifferentiable
def scipy_order(values: Any, a: Any, b: Any) -> Any:
    return matching(values, linalg.eigvals(a, b))


@composite(linalg.svd, samples=[case(regular(3, 2), full_matrices=False)])
def _svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    return np.linalg.svd(checked(a, check_finite), full_matrices, compute_uv)


@composite(linalg.svdvals, samples=[regular(2, 3)])
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(checked(a, check_finite))


@composite(linalg.qr, samples=[regular(3, 3), case(regular(4, 2), mode="economic")])
def _qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode == "raw":
        raise NoRuleError("scipy.linalg.qr has no derivative with mode='raw'.")
    complete: Any = "complete" if mode in ("full", "qr", "r") else mode
    q, r = np.linalg.qr(checked(a, check_finite), "reduced" if mode == "economic" else complete)
    return (r,) if mode == "r" else (q, r)


@composite(linalg.norm, samples=[ANY(3), case(ANY(2, 3), 1, axis=0)])
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = checked(a, check_finite)
    if np.ndim(a) == 1 and axis is None and not keepdims and ord in (None, 2):
        is_blas = np.issubdtype(np.result_type(a), np.inexact)  # That gives a Python float.
        return kernels.item(scaled_length(a)) if is_blas else scaled_length(a)
    return np.linalg.norm(a, ord, axis, keepdims)


@composite(linalg.polar, samples=[regular(3, 2), case(regular(3, 3), "left")])
def _polar(a: Any, side: str = "right") -> Any:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    a = checked(a, True)
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    unitary = u @ vh
    return unitary, dagger(unitary) @ a if side == "right" else a @ dagger(unitary)


@composite(linalg.orthogonal_procrustes, samples=[case(*[regular(4, 2, domain=REAL)] * 2)])
def _orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:
    A, B = checked(A, check_finite), checked(B, check_finite)
    if np.shape(A)[-1] != np.shape(B)[-1]:
        raise ValueError("the shapes of A and B differ")
    overlap = dagger(A) @ B
    rotation, stretch = _polar(overlap)
    return rotation, np.real(np.trace(stretch, 0, -2, -1))
