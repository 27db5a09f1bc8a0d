"""The derivatives of a constraint on a nest, as functions of the vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.api import directions, pullbacks
from tapec.api.directional import hvp
from tapec.optimize.packing import Packing
from tapec_runtime import nests
from tapec_runtime.packages import like_users


class ExactJacobian:
    def __init__(
        self, function: Callable[..., Any], packing: Packing, backend: str, is_sparse: bool
    ) -> None:
        def weighted(x: Any, weights: np.ndarray, *args: Any) -> Any:
            return weights @ _joined(function(x, *args))

        self._packing, self._backend, self._is_sparse = packing, backend, is_sparse
        self._vjp, self._large = pullbacks.vjp(function, backend=backend), None
        self._weighted, self._product = weighted, hvp(weighted, backend=backend)
        #: Holds the sparse Hessian of that sum, or None, once it has been looked for.
        self._hessians: list[Any] = []
        if packing.is_large:
            from tapec.api.sparse.choosing import LargeJacobian

            self._large = LargeJacobian(function, 0, backend, packing.size)

    def __call__(self, vector: np.ndarray, *args: Any) -> Any:
        if self._is_sparse:
            return self.sparse(vector, *args)
        matrix = self._if_sparse(vector, args)
        return self._dense(vector, args) if matrix is None else matrix.toarray()

    def sparse(self, vector: np.ndarray, *args: Any) -> Any:
        from scipy import sparse

        matrix = self._if_sparse(vector, args)
        return sparse.csr_array(self._dense(vector, args)) if matrix is None else matrix

    def _if_sparse(self, vector: np.ndarray, args: Any) -> Any:
        return self._large.if_sparse(self._packing.unpack(vector), *args) if self._large else None

    def _dense(self, vector: np.ndarray, args: Any) -> np.ndarray:
        packing = self._packing
        value, pullback = self._vjp(packing.unpack(vector), *args)
        leaves, rows = list(nests.leaves(value)), []
        for position, leaf in enumerate(leaves):
            if not directions.is_inexact(leaf):  # An integer has its rows too.
                rows += [np.zeros(packing.size)] * np.size(leaf)
                continue
            for unit in directions.units_for(leaf):
                seeds = [unit if each == position else None for each in range(len(leaves))]
                rows.append(packing.pack(pullback(nests.unflatten(value, seeds))))
        return np.reshape(rows, (len(rows), packing.size))

    def curvature(self, vector: np.ndarray, weights: np.ndarray, *args: Any) -> Any:
        """Return the Hessian of a weighted sum of the entries: sparse, or else as an operator."""
        from scipy.sparse.linalg import LinearOperator

        from tapec.api.sparse.choosing import hessian_if_sparse

        packing, point, given = self._packing, vector.copy(), (np.array(weights, float), *args)
        if not self._hessians:
            found = hessian_if_sparse(self._weighted, self._backend, packing.unpack(point), *given)
            self._hessians.append(found)
        if hessian := self._hessians[0]:
            return hessian(packing.unpack(point), *given).astype(float, copy=False)

        def product(direction: np.ndarray) -> np.ndarray:
            tangent = packing.unpack(np.ravel(direction), settings=False)
            return packing.pack(self._product(packing.unpack(point), *given, tangent=tangent))

        return LinearOperator((packing.size,) * 2, product, dtype=float)


@like_users
def _joined(value: Any) -> Any:
    """Return the entries of a nest, in code that compiles."""
    if isinstance(value, dict):
        return _joined([value[key] for key in value])
    if isinstance(value, list | tuple):
        return np.concatenate([np.zeros(0)] + [_joined(part) for part in value])
    if hasattr(value, "__dataclass_fields__"):
        return _joined(list(nests.leaves(value)))
    return np.ravel(value)
