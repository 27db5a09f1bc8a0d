"""Rules for eigenvalues and eigenvectors, normalised as LAPACK normalises them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import adjoint, nondifferentiable
from tapec_runtime.rules.linalg.degeneracy import (
    anchored_cotangent,
    anchoring_turn,
    coalescing,
    completion,
    near_ties,
    over_gaps,
    turning,
)
from tapec_runtime.rules.linalg.parts import (
    dagger,
    diagonal,
    folded,
    identity_like,
    mirrored,
    real,
    regular,
    spared,
)
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import REAL, case, via
from tapec_runtime.singular.events import degeneracy


def _eigh_tangent(t: Any, ans: Any, a: Any, UPLO: Any = "L") -> Any:
    w, v = ans
    lower = UPLO in ("L", "l")
    change = dagger(v) @ mirrored(t, lower) @ v
    tv = v @ over_gaps(change, w, change)
    if np.iscomplexobj(v):
        tv = tv + v * anchoring_turn(tv, v, 0 if lower else -1)
    return real(diagonal(change)), tv


@adjoint(
    np.linalg.eigh,
    tangent=_eigh_tangent,
    singularity=degeneracy(lambda ans, a, UPLO="L": near_ties(ans[0]), order=2),
    samples=[
        regular(3, 3),
        via(lambda a: np.linalg.eigh(a, "U").eigenvectors, regular(2, 3, 3)),
        via(lambda a: np.linalg.eigh(a)[0], regular(2, 2)),
    ],
)
def _eigh(g: Any, ans: Any, a: Any, UPLO: Any = "L") -> Any:
    gw, gv = g
    w, v = ans[0], conjugate(ans[1])
    lower = UPLO in ("L", "l")
    if gv is None:
        return spared(folded((v * gw[..., None, :]) @ dagger(v), lower), gw, -1)
    used = gv != 0 if gw is None else (gv != 0) | (gw[..., None, :] != 0)
    if np.iscomplexobj(v):
        gv = anchored_cotangent(gv, v, 0 if lower else -1, turning(gv, v))
    coupling = dagger(v) @ gv
    inner = over_gaps(0.5 * (coupling - dagger(coupling)), w, coupling)
    if gw is not None:
        inner = inner + gw[..., None, :] * identity_like(v)
    return spared(folded(v @ inner @ dagger(v), lower), used)


def _eigvalsh_tangent(t: Any, ans: Any, a: Any, UPLO: Any = "L") -> Any:
    v = np.linalg.eigh(a, UPLO)[1]
    return real(np.sum(conjugate(v) * (mirrored(t, UPLO in ("L", "l")) @ v), axis=-2))


@adjoint(
    np.linalg.eigvalsh,
    tangent=_eigvalsh_tangent,
    singularity=degeneracy(lambda ans, a, UPLO="L": near_ties(ans), order=2),
    samples=[regular(3, 3), case(regular(2, 2, 2), UPLO="U")],
)
def _eigvalsh(g: Any, ans: Any, a: Any, UPLO: Any = "L") -> Any:
    return _eigh((g, None), np.linalg.eigh(a, UPLO), a, UPLO)


def _eig_tangent(t: Any, ans: Any, a: Any) -> Any:
    w, v = ans[0], ans[1] + completion(ans[0], a)
    change = np.linalg.solve(v, t @ v)
    tv = v @ over_gaps(change, w, change)
    tv = tv - v * real(np.sum(conjugate(v) * tv, axis=-2, keepdims=True))
    if np.iscomplexobj(v):
        tv = tv + v * anchoring_turn(tv, v, None)
    return diagonal(change), tv


# A real matrix with a pair of complex eigenvalues.
_SPIRAL = REAL(3, 3, prepare=lambda a: 0.2 * a + np.array([[0, 4, 0], [-2, 0, 0], [0, 0, 5]]))


@adjoint(
    np.linalg.eig,
    tangent=_eig_tangent,
    singularity=degeneracy(lambda ans, a: coalescing(ans[0], a)),
    unstable_type=True,
    samples=[regular(3, 3), regular(2, 2, 2), _SPIRAL],
)
def _eig(g: Any, ans: Any, a: Any) -> Any:
    gw, gv = g
    w, v = conjugate(ans[0]), conjugate(ans[1]) + completion(ans[0], a)
    inner = 0.0 if gw is None else gw[..., None, :] * identity_like(v)
    if gv is not None:
        if np.iscomplexobj(v):
            gv = anchored_cotangent(gv, v, None, turning(gv, v))
        gv = gv - v * real(np.sum(conjugate(v) * gv, axis=-2, keepdims=True))
        coupling = dagger(v) @ gv
        inner = inner + over_gaps(coupling, conjugate(w), coupling)
    return np.linalg.solve(dagger(v), inner @ dagger(v))


def _eigvals_tangent(t: Any, ans: Any, a: Any) -> Any:
    v = _eigenvectors(a, ans) + completion(ans, a)
    return diagonal(np.linalg.solve(v, t @ v))


def _eigenvectors(a: Any, values: Any) -> Any:
    """Return the eigenvectors in the order of `values`, which LAPACK finds by another path."""
    w, v = np.linalg.eig(a)
    return np.take_along_axis(v, matching(w, values)[..., None, :], axis=-1)


@nondifferentiable
def matching(found: Any, wanted: Any) -> Any:
    """Return, for each wanted value in turn, the place of the nearest found one not yet taken."""
    distance = np.abs(wanted[..., :, None] - found[..., None, :])
    order = np.empty(wanted.shape, np.intp)
    for i in range(wanted.shape[-1]):
        order[..., i] = np.argmin(distance[..., i, :], axis=-1)
        np.put_along_axis(distance, order[..., i, None, None], np.inf, axis=-1)
    return order


@adjoint(
    np.linalg.eigvals,
    tangent=_eigvals_tangent,
    singularity=degeneracy(coalescing),
    unstable_type=True,
    samples=[regular(2, 3, 3), _SPIRAL],
)
def _eigvals(g: Any, ans: Any, a: Any) -> Any:
    return _eig((g, None), (ans, _eigenvectors(a, ans)), a)
