"""Rules for the pseudo-inverse and least squares, at the rank that NumPy settled on."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import adjoint, nondifferentiable
from tapec_runtime.rules.linalg.parts import dagger, folded, mirrored, regular, transposed
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, case, via
from tapec_runtime.widening import as_precise_as


def _at_constant_rank(g: Any, p: Any, a: Any) -> Any:
    """Return the cotangent of a tall `a`, given that of its pseudo-inverse `p`.

    No product is formed that has as many columns as `a` has rows.
    """
    ph, gh = dagger(p), dagger(g)
    left, right = gh @ (p @ ph), ph @ (p @ gh)
    return left - a @ (p @ left) + right - right @ (p @ a) - ph @ (g @ ph)


@nondifferentiable
def retained(p: Any, a: Any) -> Any:
    """Mark the singular values that the pseudo-inverse `p` inverts."""
    rank = np.rint(np.real(np.sum(p * transposed(a), axis=(-2, -1))))
    return np.arange(min(a.shape[-2:])) < rank[..., None]


def _truncation(g: Any, p: Any, a: Any) -> Any:
    """Return what the cotangent gains because the singular values cut off were not zero."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = retained(p, a)
    across = kept[..., :, None] != kept[..., None, :]
    large = np.where(kept[..., :, None], s[..., :, None], s[..., None, :])
    small = np.where(kept[..., :, None], s[..., None, :], s[..., :, None])
    inner = dagger(u) @ g @ dagger(vh)
    gain = across * small / np.where(across, large**2 - small**2, 1)
    return u @ (gain * (small * inner + large * dagger(inner))) @ vh


def _pinv_cotangent(g: Any, p: Any, a: Any, truncated: bool) -> Any:
    p, a = conjugate(p), conjugate(a)
    if np.shape(a)[-2] >= np.shape(a)[-1]:
        da = _at_constant_rank(g, p, a)
    else:
        da = dagger(_at_constant_rank(dagger(g), dagger(p), dagger(a)))
    return da + _truncation(da, p, a) if truncated else da


@adjoint(
    np.linalg.pinv,
    samples=[
        regular(4, 2),
        regular(2, 2, 3),
        case(regular(4, 3), 0.57),
        case(regular(3, 3), hermitian=True, rtol=1e-9),
        via(lambda a, b: np.linalg.pinv(a @ b, 1e-9), regular(3, 2), regular(2, 3)),
    ],
)
def _pinv(
    g: Any, ans: Any, a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Any:
    truncated = rcond is not None or rtol is not None
    if hermitian:
        return folded(_pinv_cotangent(g, ans, mirrored(a), truncated))
    return _pinv_cotangent(g, ans, a, truncated)


@nondifferentiable
def cutoff(s: Any, rank: Any) -> Any:
    """Return the `rcond` with which `pinv` keeps just the singular values that `lstsq` kept."""
    if rank == len(s):
        return 0.0
    return (s[rank - 1] + s[rank]) / (2 * s[0]) if rank else 1.0


@adjoint(
    np.linalg.lstsq,
    samples=[
        via(lambda a, b: np.linalg.lstsq(a, b)[0], regular(4, 2), ANY(4)),
        via(lambda a, b: np.linalg.lstsq(a, b)[0], regular(2, 3), ANY(2, 2)),
        via(lambda a, b: np.linalg.lstsq(a, b, rcond=0.57)[0], regular(4, 3), ANY(4)),
        via(lambda a, b: np.linalg.lstsq(a, b)[1], regular(4, 2), ANY(4, 3)),
        via(lambda a, b: np.linalg.lstsq(a, b)[3], regular(3, 2), ANY(3)),
    ],
)
def _lstsq(g: Any, ans: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    x, squares, rank, s = ans
    a = as_precise_as(a, x)
    x, columns = (x[:, None], b[:, None]) if np.ndim(b) == 1 else (x, b)
    da, db = np.zeros_like(a, np.result_type(x)), np.zeros_like(columns, np.result_type(x))
    if g[0] is not None:
        gx = g[0][:, None] if np.ndim(b) == 1 else g[0]
        p = np.linalg.pinv(a, cutoff(s, rank))
        da, db = _pinv_cotangent(gx @ columns.T, p, a, rcond is not None), p.T @ gx
    if g[1] is not None and np.size(squares) > 0:
        pull = 2 * g[1] * conjugate(columns - a @ x)
        da, db = da - pull @ x.T, db + pull
    if g[3] is not None:
        u, _, vh = np.linalg.svd(a, full_matrices=False)
        da = da + (conjugate(u) * g[3]) @ conjugate(vh)
    return da, db[:, 0] if np.ndim(b) == 1 else db
