"""The notation that matrix rules are written in, and the matrices that they are tested on.

A rule that is not holomorphic conjugates its primal values first. From there on its formulas are
the textbook's, in which the gradient of `x + iy` is `dL/dx + i dL/dy`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime import kernels
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import ANY, Domain, Draw


def transposed(a: Any) -> Any:
    return a.T if np.ndim(a) == 2 else a.mT


def dagger(a: Any) -> Any:
    """Return the conjugate transpose."""
    return conjugate(transposed(a))


def real(a: Any) -> Any:
    return np.real(a) if np.iscomplexobj(a) else a


def triangle(a: Any, lower: bool) -> Any:
    return np.tril(a) if lower else np.triu(a)


def half(a: Any, lower: bool = True) -> Any:
    """Return a triangle of `a`, with its diagonal halved."""
    return 0.5 * (np.tril(a) + np.tril(a, -1) if lower else np.triu(a) + np.triu(a, 1))


def mirrored(a: Any, lower: bool = True) -> Any:
    """Return the Hermitian matrix that a routine sees when it reads one triangle of `a`."""
    part = half(a, lower)
    return part + dagger(part)


def folded(g: Any, lower: bool = True) -> Any:
    """Return the cotangent of `a`, given that of `mirrored(a)`."""
    return half(g + dagger(g), lower)


def diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def identity_like(a: Any) -> Any:
    return np.eye(np.shape(a)[-1], dtype=np.result_type(a))


def per_matrix(scalars: Any) -> Any:
    """Shape one number for each matrix so that it broadcasts against the stack."""
    return scalars if np.ndim(scalars) == 0 else scalars[..., None, None]


def spared(cotangent: Any, g: Any, axis: Any = (-2, -1)) -> Any:
    """Clear the NaNs from each matrix of the cotangent whose result was discarded.

    `axis` names the axes of `g` that belong to one matrix.
    """
    return kernels.absorb(cotangent, per_matrix(np.any(g != 0, axis=axis)))


def regular(*shape: int, domain: Domain = ANY) -> Draw:
    """Describe matrices of full rank, whose singular values and eigenvalues are well apart."""
    spread = np.eye(shape[-2], shape[-1]) * (3.0 + 2.0 * np.arange(shape[-1]))
    return domain(*shape, prepare=lambda a: 0.3 * a + spread)
