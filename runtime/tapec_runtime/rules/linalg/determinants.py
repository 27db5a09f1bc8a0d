"""Rules for determinants, which are differentiable at singular matrices too."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.registry import adjoint, nondifferentiable
from tapec_runtime.rules.linalg.parts import per_matrix, regular, transposed
from tapec_runtime.samples import ANY, via
from tapec_runtime.singular.events import tie


@adjoint(np.linalg.det, samples=[ANY(3, 3), ANY(2, 2, 2), ANY(1, 1)])
def _det(g: Any, ans: Any, a: Any) -> Any:
    return kernels.absorb(per_matrix(g) * kernels.cofactors(a), per_matrix(g))


@nondifferentiable
def invertible(a: Any) -> bool:
    """Tell whether formulas with the inverse keep most of their digits. NaNs are let through."""
    if np.size(a) == 0 or not np.all(np.isfinite(a)):
        return True
    s = np.linalg.svdvals(a)
    return bool(np.all(s[..., -1] > s[..., 0] * np.finfo(s.dtype).eps ** 0.25))


def _along(h: Any, ans: Any, a: Any) -> Any:
    """Apply the Hessian of the determinant, which is symmetric and so serves both modes."""
    if invertible(a):
        inverse = transposed(np.linalg.inv(a))
        along = per_matrix(np.sum(inverse * h, axis=(-2, -1)))
        return along * ans - ans @ transposed(h) @ inverse
    # The determinant is linear in each row, so its derivative along `h` is a sum of determinants.
    rows = np.eye(np.shape(a)[-1], dtype=bool)[:, :, None]
    exchanged = np.where(rows, h[..., None, :, :], a[..., None, :, :])
    return np.sum(np.where(rows, 0.0, kernels.cofactors(exchanged)), axis=-3)


adjoint(
    kernels.cofactors,
    tangent=_along,
    samples=[ANY(3, 3), ANY(2, 2, 2), ANY(3, 3, prepare=lambda a: np.outer(a[0], a[1]))],
)(_along)


def _inverse(a: Any, sign: Any) -> Any:
    """Return the inverse, with NaNs for each singular matrix, which `slogdet` accepts."""
    return np.linalg.inv(np.where(per_matrix(sign) == 0, np.nan, a))


def _slogdet_tangent(t: Any, ans: Any, a: Any) -> Any:
    change = np.sum(transposed(_inverse(a, ans[0])) * t, axis=(-2, -1))
    if np.iscomplexobj(a):
        return 1j * np.imag(change) * ans[0], np.real(change)
    return np.zeros_like(change), change


@adjoint(
    np.linalg.slogdet,
    tangent=_slogdet_tangent,
    singularity=tie(lambda ans, a: ans[0] == 0),
    samples=[regular(3, 3), via(lambda a: np.linalg.slogdet(a).logabsdet, regular(2, 2, 2))],
)
def _slogdet(g: Any, ans: Any, a: Any) -> Any:
    weight = 0.0 if g[1] is None else g[1]
    if np.iscomplexobj(a) and g[0] is not None:
        weight = weight + 1j * np.imag(g[0] * ans[0])
    weight = per_matrix(weight)
    return kernels.absorb(weight * transposed(_inverse(a, ans[0])), weight)
