"""The user's constraints on a nest, as SciPy's constraints on the vector."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tapec.api import directions
from tapec.optimize.exact_jacobians import ExactJacobian
from tapec.optimize.packing import Packing
from tapec_runtime import nests
from tapec_runtime.errors import OptionError, ResultError
from tapec_runtime.jacobians import FULLEST

# "2-point" is a `NonlinearConstraint`'s default, and a complex step would be exact too.
_LEFT_TO_TAPEC = (None, False, "2-point", "cs")
_UPPER_LIMITS = {"eq": 0.0, "ineq": np.inf}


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
        jac = ExactJacobian(function, packing, backend, is_sparse)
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


def kept_sparse(
    constraints: list[Any], start: np.ndarray, options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the constraints and the options with which `trust-constr` makes no dense matrix.

    They are those given if the Jacobians are dense, or if the options ask for dense ones.
    """
    needs_dense = options.get("factorization_method") in ("QRFactorization", "SVDFactorization")
    if needs_dense or options.get("sparse_jacobian") not in (None, True):
        return constraints, options
    forms = [_sparse_form(each) for each in constraints]
    matrices = [each.jac(start) for each in forms if each]
    if sum(x.nnz for x in matrices) >= FULLEST * sum(math.prod(x.shape) for x in matrices):
        return constraints, options
    found = [new or old for new, old in zip(forms, constraints, strict=True)]
    return found, options | {"sparse_jacobian": True}


def _sparse_form(constraint: Any) -> Any:
    """Return a `NonlinearConstraint` with sparse derivatives, if tapec finds them, or else None."""
    from scipy import optimize

    is_dict = isinstance(constraint, dict)
    exact = constraint.get("jac") if is_dict else getattr(constraint, "jac", None)
    if not isinstance(exact, ExactJacobian):
        return None
    args = tuple(constraint.get("args", ())) if is_dict else ()

    def with_args(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: function(*given, *args)

    if not is_dict:
        form = copy.copy(constraint)
    elif (upper := _UPPER_LIMITS.get(str(constraint.get("type")).lower())) is not None:
        form = optimize.NonlinearConstraint(with_args(constraint["fun"]), 0.0, upper)
    else:
        return None  # SciPy says what is wrong with it.
    form.jac = with_args(exact.sparse)
    if type(form.hess) is optimize.BFGS:  # The default, which is a dense matrix.
        form.hess = with_args(exact.curvature)
    return form
