"""The user's constraints on a nest, as SciPy's constraints on the vector."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tapec.api import directions, pullbacks
from tapec.optimize.packing import Packing
from tapec_runtime import nests
from tapec_runtime.errors import OptionError, ResultError

# "2-point" is a `NonlinearConstraint`'s default, and a complex step would be exact too.
_LEFT_TO_TAPEC = (None, False, "2-point", "cs")


def listed(constraints: Any) -> list[Any]:
    """Return none, one or any iterable of constraints as a list."""
    if isinstance(constraints, dict) or not isinstance(constraints, Iterable):
        return [] if constraints is None else [constraints]
    return list(constraints)


def flattened(constraint: Any, packing: Packing, backend: str) -> Any:
    """Return a constraint on the vector, with its own Jacobian or else the exact one."""
    is_dict = isinstance(constraint, dict)
    function = constraint.get("fun") if is_dict else getattr(constraint, "fun", None)
    if function is None:
        return constraint

    def values(vector: np.ndarray, *args: Any) -> np.ndarray:
        return _entries(function(packing.unpack(vector), *args))

    def on_vector(given: Callable[..., Any], name: str) -> Callable[..., Any]:
        role = f"A constraint's `{name}`"
        return lambda vector, *args: packing.matrix(given(packing.unpack(vector), *args), role)

    jac = constraint.get("jac") if is_dict else constraint.jac
    if callable(jac):
        jac = on_vector(jac, "jac")
    elif isinstance(jac, np.ndarray) or jac not in (*_LEFT_TO_TAPEC, "3-point"):
        cause = f"A constraint's `jac` must be a function, not {jac!r:.60}."
        raise OptionError(cause, "Leave it out: tapec finds the Jacobian.")
    elif is_dict or jac in _LEFT_TO_TAPEC:
        is_sparse = getattr(constraint, "finite_diff_jac_sparsity", None) is not None
        jac = _exact_jacobian(function, packing, backend, is_sparse)
    if is_dict:
        return {**constraint, "fun": values, "jac": jac}
    constraint = copy.copy(constraint)
    constraint.fun, constraint.jac = values, jac
    if callable(constraint.hess):
        constraint.hess = on_vector(constraint.hess, "hess")
    return constraint


def _entries(value: Any) -> np.ndarray:
    pieces = [np.asarray(leaf).ravel() for leaf in nests.leaves(value)]
    if any(piece.dtype.kind not in "biuf" for piece in pieces):
        cause = f"A constraint must return real numbers, not {directions.outline(value)}."
        raise ResultError(cause)
    return np.concatenate([np.empty(0), *pieces])


def _exact_jacobian(
    function: Callable[..., Any], packing: Packing, backend: str, is_sparse: bool
) -> Callable[..., Any]:
    vjp = pullbacks.vjp(function, backend=backend)

    def jacobian(vector: np.ndarray, *args: Any) -> Any:
        from scipy import sparse

        value, pullback = vjp(packing.unpack(vector), *args)
        leaves, rows = list(nests.leaves(value)), []
        for position, leaf in enumerate(leaves):
            if not directions.is_inexact(leaf):  # An integer has its rows too.
                rows += [np.zeros(packing.size)] * np.size(leaf)
                continue
            for unit in directions.units_for(leaf):
                seeds = [unit if each == position else None for each in range(len(leaves))]
                rows.append(packing.pack(pullback(nests.unflatten(value, seeds))))
        matrix = np.reshape(rows, (len(rows), packing.size))
        return sparse.csr_array(matrix) if is_sparse else matrix

    return jacobian
