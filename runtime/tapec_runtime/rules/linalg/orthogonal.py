"""Rules for the singular value and QR decompositions, of matrices of any shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite
from tapec_runtime.rules.linalg.degeneracy import (
    anchored_cotangent,
    anchoring_turn,
    near_ties_or_zero,
    over_gaps,
    ratio,
    small_pivots,
    turning,
    with_complement,
    without_complement,
)
from tapec_runtime.rules.linalg.parts import (
    dagger,
    diagonal,
    folded,
    half,
    identity_like,
    mirrored,
    real,
    regular,
    spared,
    transposed,
)
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import REAL, case, via
from tapec_runtime.singular.events import degeneracy


def _svd_tangent(
    t: Any,
    ans: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    if hermitian:
        t = mirrored(t)
    if not compute_uv:
        u, _, vh = np.linalg.svd(a, False, True, hermitian)
        return real(np.sum(conjugate(u) * (t @ dagger(vh)), axis=-2))
    s = ans[1]
    m, n, rank = np.shape(a)[-2], np.shape(a)[-1], np.shape(s)[-1]
    u, v, columns = ans[0][..., :rank], dagger(ans[2])[..., :rank], s[..., None, :]
    change = dagger(u) @ t @ v
    together = over_gaps(0.5 * (change + dagger(change)), s, change)
    apart = ratio(0.5 * (change - dagger(change)), columns + s[..., None])
    tu, tv = u @ (together + apart), v @ (together - apart)
    if m > n:
        tu = tu + ratio(t @ v - u @ change, columns)
    if n > m:
        tv = tv + ratio(dagger(t) @ u - v @ dagger(change), columns)
    if np.iscomplexobj(a):
        turn = anchoring_turn(tv, v, 0) if m >= n else anchoring_turn(tu, u, 0)
        tu, tv = tu + u * turn, tv + v * turn
    if full_matrices:
        tu, tv = with_complement(tu, ans[0]), with_complement(tv, dagger(ans[2]))
    return tu, real(diagonal(change)), dagger(tv)


def _svd_ties(
    ans: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    return near_ties_or_zero(ans[1] if compute_uv else ans)


@adjoint(
    np.linalg.svd,
    tangent=_svd_tangent,
    singularity=degeneracy(_svd_ties, order=2),
    samples=[
        regular(3, 3),
        case(regular(2, 4, 2), full_matrices=False),
        case(regular(2, 4), False),
        regular(2, 3, domain=REAL),
        case(regular(2, 3), compute_uv=False),
        case(regular(3, 3), hermitian=True),
        via(lambda a: np.linalg.svd(a).U[:, :2], regular(4, 2)),
        via(lambda a: np.linalg.svd(a).S, regular(3, 2)),
    ],
)
def _svd(
    g: Any,
    ans: Any,
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    if not compute_uv:
        g = None, g, None
        ans, full_matrices = np.linalg.svd(a, False, True, hermitian), False
    gu, gs, gvh = g
    s, rank = ans[1], np.shape(ans[1])[-1]
    u, v = conjugate(ans[0]), transposed(ans[2])
    if gu is None and gvh is None:
        da = (u[..., :rank] * gs[..., None, :]) @ dagger(v[..., :rank])
    else:
        gu = np.zeros_like(u) if gu is None else gu
        gv = np.zeros_like(v) if gvh is None else dagger(gvh)
        if full_matrices:
            gu, gv = without_complement(gu, u, rank), without_complement(gv, v, rank)
        da = _thin_svd(gu, gs, gv, u[..., :rank], s, v[..., :rank])
    return folded(da) if hermitian else da


def _thin_svd(gu: Any, gs: Any, gv: Any, u: Any, s: Any, v: Any) -> Any:
    m, n, columns = np.shape(u)[-2], np.shape(v)[-2], s[..., None, :]
    if np.iscomplexobj(u):
        turn = turning(gu, u) + turning(gv, v)
        if m >= n:
            gv = anchored_cotangent(gv, v, 0, turn)
        else:
            gu = anchored_cotangent(gu, u, 0, turn)
    left, right = dagger(u) @ gu, dagger(v) @ gv
    # Turning both bases together is ill-defined at a tie; turning them apart is not.
    together, apart = left + right, left - right
    inner = over_gaps(0.5 * (together - dagger(together)), s, together)
    inner = inner + ratio(0.5 * (apart - dagger(apart)), columns + s[..., None])
    if gs is not None:
        inner = inner + gs[..., None, :] * identity_like(inner)
    if m >= n:
        return (u @ inner + ratio(gu - u @ left, columns) if m > n else u @ inner) @ dagger(v)
    return u @ dagger(v @ dagger(inner) + ratio(gv - v @ right, columns))


@composite(np.linalg.svdvals, samples=[regular(2, 2, 3)])
def _svdvals(x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


def _factors(ans: Any, a: Any, mode: str) -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise NoRuleError(
            f"np.linalg.qr has no derivative with mode={mode!r}.",
            "Use mode='reduced', 'complete' or 'r'.",
        )
    return np.linalg.qr(a) if mode == "r" else ans


def _invertible(square: Any) -> Any:
    """Return a triangular factor with 1 for each pivot that is only rounding error.

    Also returns which columns of `q` are then arbitrary: the first such one, and all after it.
    """
    is_lost = small_pivots(square, 1)
    padded = square + is_lost[..., None, :] * identity_like(square)
    return padded, np.cumsum(is_lost, axis=-1)[..., None, :] > 0


def _qr_tangent(t: Any, ans: Any, a: Any, mode: str = "reduced") -> Any:
    basis, r = _factors(ans, a, mode)
    rank = min(np.shape(a)[-2], np.shape(a)[-1])
    q, (square, is_arbitrary) = basis[..., :rank], _invertible(r[..., :rank, :rank])
    scaled = dagger(kernels.solve_triangular(dagger(square), dagger(t[..., :rank]), True))
    change = dagger(q) @ scaled
    tq = scaled - q @ half(change + dagger(change), False)
    tr = np.triu(dagger(q) @ (t - tq @ r[..., :rank, :]))
    tq, tr = np.where(is_arbitrary, np.nan, tq), np.where(transposed(is_arbitrary), np.nan, tr)
    if mode == "complete":
        return with_complement(tq, basis), np.concatenate([tr, 0 * t[..., rank:, :]], axis=-2)
    return tr if mode == "r" else (tq, tr)


@adjoint(
    np.linalg.qr,
    tangent=_qr_tangent,
    singularity=degeneracy(
        lambda ans, a, mode="reduced": small_pivots(_factors(ans, a, mode)[1], 0.5)
    ),
    samples=[
        regular(3, 3),
        regular(2, 4, 2),
        regular(2, 4),
        case(regular(3, 2), "r"),
        case(regular(3, 2, domain=REAL), mode="complete"),
        via(lambda a: np.linalg.qr(a).Q, regular(3, 2)),
    ],
)
def _qr(g: Any, ans: Any, a: Any, mode: str = "reduced") -> Any:
    factors = _factors(ans, a, mode)
    q, r = conjugate(factors[0]), conjugate(factors[1])
    gq, gr = (None, g) if mode == "r" else g
    gq = np.zeros_like(q) if gq is None else gq
    gr = np.zeros_like(r) if gr is None else np.triu(gr)
    used = np.any(gq != 0, axis=(-2, -1), keepdims=True) | (gr != 0)
    rank = min(np.shape(a)[-2], np.shape(a)[-1])
    if mode == "complete":
        gq, gr = without_complement(gq, q, rank), gr[..., :rank, :]
        q, r = q[..., :rank], r[..., :rank, :]
    # The columns beyond the square part of a wide matrix are only projected onto `q`.
    gq = gq + conjugate(a[..., rank:]) @ dagger(gr[..., rank:])
    square, is_arbitrary = _invertible(r[..., :rank])
    is_read = np.any(gq != 0, axis=-2, keepdims=True) | np.any(gr != 0, axis=-1)[..., None, :]
    scaled = gq + q @ mirrored(gr[..., :rank] @ dagger(r[..., :rank]) - dagger(q) @ gq, False)
    scaled = np.where(is_arbitrary & is_read, np.nan, scaled)
    da = dagger(kernels.solve_triangular(square, dagger(scaled), False))
    return spared(np.concatenate([da, q @ gr[..., rank:]], axis=-1), used)
