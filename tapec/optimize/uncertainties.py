"""The result of a least-squares fit, with the covariance of its parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize, sparse

from tapec.optimize.packing import Packing


class Fit(optimize.OptimizeResult):  # type: ignore[misc]
    def __missing__(self, name: str) -> Any:
        if name not in ("covariance", "stderr"):
            raise KeyError(name)
        self.add_uncertainties()
        return self[name]

    def add_uncertainties(self) -> None:
        self.update(_uncertainties(self))


def _uncertainties(fit: Any) -> dict[str, Any]:
    """A parameter that the data do not determine has an infinite variance."""
    matrix, (m, n) = fit.jac, fit.jac.shape
    if sparse.issparse(matrix):  # Its square is smaller, at the price of half the digits.
        square = (matrix.T @ matrix).toarray()
        scales = np.sqrt(np.diag(square)) + (np.diag(square) == 0)
        squares, directions = np.linalg.eigh(square / np.outer(scales, scales))
        is_determined = squares > n * np.finfo(float).eps * squares.max()
    else:
        scales = np.linalg.norm(matrix, axis=0) + ~matrix.any(axis=0)
        padded = np.pad(matrix / scales, ((0, max(n - m, 0)), (0, 0)))
        _, sizes, rows = np.linalg.svd(padded, full_matrices=False)
        squares, directions = sizes**2, rows.T
        is_determined = sizes > max(m, n) * np.finfo(float).eps * sizes.max()
    known, freedom = directions[:, is_determined], m - np.count_nonzero(is_determined)
    covariance = (known / squares[is_determined]) @ known.T / np.outer(scales, scales)
    covariance = covariance * (2 * fit.cost / freedom) if freedom else np.full((n, n), np.inf)
    is_free = np.abs(directions[:, ~is_determined]).max(axis=1, initial=0) > 1e-6
    covariance[is_free] = covariance[:, is_free] = np.inf
    errors = Packing(fit.x).unpack(np.sqrt(np.diag(covariance)), settings=False)
    return {"covariance": covariance, "stderr": errors}
