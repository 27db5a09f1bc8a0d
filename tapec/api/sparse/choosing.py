"""For the optimisers and solvers: finds a large matrix as a sparse one, if that is what it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.api.directional import jvp
from tapec.api.sparse.matrices import SparseHessian, SparseJacobian
from tapec.pipeline.request import TANGENT
from tapec_runtime import nests, vectors
from tapec_runtime.detaching import detached
from tapec_runtime.errors import ResultError
from tapec_runtime.jacobians import FULLEST, Jacobians

#: A Hessian with more entries than this in each row, on average, is better used by its products.
_LONGEST_ROWS = 64


class LargeJacobian:
    """The Jacobian of a function in one positional argument, as a matrix over `size` reals.

    The pattern comes from the code if it can. Otherwise the values of products may show one, as
    they do on the tape, or where a dense array holds a banded matrix.
    """

    def __init__(self, f: Callable[..., Any], position: int, backend: str, size: int) -> None:
        self._position, self._product = position, jvp(f, position, backend=backend)
        self._structural: SparseJacobian[Any] = SparseJacobian(
            f, position, False, _for_sparse(backend)
        )
        self._numerical = Jacobians(size)
        #: Whether the code gives a sparse pattern. The first point decides.
        self._is_structural: bool | None = None

    def if_sparse(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return a CSR array of float64, or None."""
        point = args[self._position]
        if self._is_structural is None:
            fits = _fits(self._structural, lambda m, n: FULLEST * m * n, point, args, kwargs)
            self._is_structural = fits
        if self._is_structural:
            return self._structural(*args, **kwargs).astype(float, copy=False)

        def product(direction: np.ndarray) -> np.ndarray:
            tangent = vectors.as_tangent(direction, point)
            pushed = self._product(*detached(args), tangent=tangent, **detached(kwargs))[1]
            return np.concatenate([np.ravel(leaf) for leaf in nests.leaves(detached(pushed))])

        matrix = self._numerical.if_sparse(product)
        return None if matrix is None else matrix.tocsr()


def hessian_if_sparse(f: Callable[..., Any], backend: str, /, *args: Any) -> Any:
    """Return the sparse Hessian of a function in its first argument, if a call shows it to be."""
    hessian: SparseHessian[Any] = SparseHessian(f, 0, False, _for_sparse(backend))
    fits = _fits(hessian, lambda n, _: min(FULLEST * n, _LONGEST_ROWS) * n, args[0], args, {})
    return hessian if fits else None


def _for_sparse(backend: str) -> str:
    return "auto" if backend == "replay" else backend


def _fits(
    matrix: SparseJacobian[Any],
    most: Callable[[int, int], float],
    point: Any,
    args: Any,
    kwargs: Any,
) -> bool:
    if TANGENT in kwargs or any(map(np.iscomplexobj, vectors.numbers_in(point))):
        return False
    try:
        return matrix._fits(most, *args, **kwargs)
    except ResultError:  # The caller's own way takes more kinds of result, or says what is wrong.
        return False
