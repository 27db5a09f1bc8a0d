"""`scipy.optimize.least_squares` for a nest of parameters, with an exact Jacobian."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.api.jacobians import jacobian
from tapec.optimize.packing import Packing, as_floats
from tapec_runtime import nests, vectors
from tapec_runtime.errors import ArgumentError, OptionError, ResultError


def least_squares(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    lower: Any = None,
    upper: Any = None,
    backend: str = "auto",
    **options: Any,
) -> Any:
    """Minimise a sum of squares with SciPy, for parameters in a nest and with the exact Jacobian.

    Parameters
    ----------
    f : callable
        `f(x, *args)` returns the residuals, as an array or a nest of them.
    x0, args, lower, upper, backend
        As for `minimize`.
    **options
        SciPy's, such as `method`, `loss`, `xtol` and `bounds`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `.x` and `.stderr` have the form of `x0`, and `.covariance` is over the flattened
        parameters. As in `curve_fit`, the residuals' variance is taken from the fit. A parameter
        that the data do not determine has an infinite error.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> fit = tapec.least_squares(lambda p: p["mean"] - np.array([1.0, 3.0]), {"mean": 1.0})
    >>> print(f"{fit.x['mean']:.3f} +- {fit.stderr['mean']:.3f}")
    2.000 +- 1.000
    """
    try:
        from scipy import optimize
    except ImportError as error:
        error.add_note("tapec.least_squares needs SciPy: pip install scipy")
        raise
    from tapec.optimize.uncertainties import Fit

    if not callable(f):
        raise ArgumentError(f"least_squares takes a function, not {f!r:.60}.")
    if "jac" in options or "jac_sparsity" in options:
        raise OptionError("least_squares finds the Jacobian, and its pattern.", "Leave them out.")
    x0 = as_floats(x0)
    packing = Packing.for_fitting(x0)
    if limits := packing.bounds(lower, upper, options.get("bounds")):
        options["bounds"] = limits
    args, named = args if isinstance(args, tuple) else (args,), options.pop("kwargs", None) or {}
    may_be_sparse = options.get("method") != "lm" and options.get("tr_solver") != "exact"
    residuals = _Residuals(f, args, named, packing, backend, may_be_sparse)
    if callback := options.get("callback"):
        options["callback"] = lambda vector: callback(packing.unpack(vector))
    found = optimize.least_squares(
        residuals.values, packing.pack(x0), residuals.jacobian, **options
    )
    fit = Fit(found, x=packing.unpack(found.x), grad=packing.unpack(found.grad, settings=False))
    if not packing.is_large:  # Otherwise they are computed when they are read.
        fit.add_uncertainties()
    return fit


class _Residuals:
    """The user's function, and its Jacobian, as functions of a vector."""

    def __init__(
        self, f: Any, args: Any, named: Any, packing: Packing, backend: str, may_be_sparse: bool
    ) -> None:
        self._f, self._args, self._named, self._packing = f, args, named, packing
        self._dense, self._large = jacobian(f, backend=backend), None
        if may_be_sparse and packing.is_large:
            from tapec.api.sparse.choosing import LargeJacobian

            self._large = LargeJacobian(f, 0, backend, packing.size)
        self._is_sparse: bool | None = None

    def values(self, vector: np.ndarray) -> np.ndarray:
        found = _joined(self._f(self._packing.unpack(vector), *self._args, **self._named))
        if found.dtype.kind not in "fiu":
            raise ResultError(
                f"The function must return real residuals, but it returns {found.dtype}.",
                "Return the real and the imaginary parts as separate residuals.",
            )
        return found

    def jacobian(self, vector: np.ndarray) -> Any:
        """SciPy needs it to be sparse either always or never, so the first one decides."""
        from scipy import sparse

        x = self._packing.unpack(vector)
        matrix = self._large.if_sparse(x, *self._args, **self._named) if self._large else None
        if matrix is None:
            matrix = _matrix(self._dense(x, *self._args, **self._named), x)
        if self._is_sparse is None:
            self._is_sparse = sparse.issparse(matrix)
        return sparse.csr_array(matrix) if self._is_sparse else matrix


def _joined(result: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in nests.leaves(result)])


def _matrix(jacobian: Any, x: Any) -> np.ndarray:
    """Join the blocks of a Jacobian. Each result has one for each leaf of the parameters."""
    sizes = [np.size(leaf) for leaf in nests.leaves(x) if vectors.is_floating(leaf)]
    blocks = [block for block in nests.leaves(jacobian) if vectors.is_floating(block)]
    rows = (blocks[start : start + len(sizes)] for start in range(0, len(blocks), len(sizes)))
    return np.block([[_columns(*x) for x in zip(row, sizes, strict=True) if x[1]] for row in rows])


def _columns(block: np.ndarray, count: int) -> np.ndarray:
    """A complex parameter has two."""
    wide = np.ascontiguousarray(block, complex if np.iscomplexobj(block) else float)
    return wide.reshape(-1, count).view(float)
