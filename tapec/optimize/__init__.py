"""`scipy.optimize.minimize` for a nest of parameters, with the derivatives that its method wants.

SciPy sees only vectors, and the user's functions see only nests.
"""

from __future__ import annotations

import copy
import inspect
import math
import numbers
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import tapec
from tapec.optimize.packing import Packing
from tapec_runtime.errors import ArgumentError, OptionError

_WITHOUT_DERIVATIVES = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_SECONDS_BETWEEN_REPORTS = 1.0


def minimize(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str | Callable[..., Any] | None = None,
    *,
    jac: bool = False,
    lower: Any = None,
    upper: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    progress: bool = False,
    backend: str = "auto",
) -> Any:
    """Minimise `f(x, *args)` over a nest `x`, starting from `x0`.

    Returns SciPy's `OptimizeResult`, with `.x` and the gradient in the same nest as `x0`.

    `lower` and `upper` are bounds in the form of that nest. A number serves for everything beneath
    it, and None or a missing key means no bound. With `jac=True`, `f` itself returns the value and
    the gradient. `progress=True` reports on standard error about once a second. The other arguments
    are SciPy's: `bounds` and a `LinearConstraint` apply to the flattened parameters, and the
    callback and the functions of other constraints receive the nest.
    """
    try:
        from scipy import optimize
    except ImportError as error:
        error.add_note("tapec.minimize needs SciPy: pip install scipy")
        raise
    if not isinstance(jac, bool):
        raise OptionError("`jac` must be True or False.", "Leave it out: tapec finds the gradient.")
    x0 = _as_floats(x0)
    packing = Packing(x0)
    if not packing.size:
        raise ArgumentError("`x0` has no floating-point number to optimise.", "Write 1.0 for 1.")
    if fixed := packing.fixed_integers():
        names = ", ".join(f"x0{path}" for path in fixed)
        warnings.warn(f"Integers are held fixed: {names}. Use floats to fit them.", stacklevel=2)
    if lower is not None or upper is not None:
        if bounds is not None:
            raise OptionError("Give either `bounds`, or `lower` and `upper`, but not both.")
        limits = packing.limits(lower, -np.inf, "lower"), packing.limits(upper, np.inf, "upper")
        bounds = optimize.Bounds(*limits)
    if not isinstance(constraints, list | tuple):
        constraints = [constraints] if constraints is not None else []

    objective = _Objective(f, args if isinstance(args, tuple) else (args,), packing, jac, backend)
    monitor = _Monitor(objective, callback, progress)
    result = optimize.minimize(
        x0=packing.pack(x0),
        method=method,
        bounds=bounds,
        constraints=[_flat_constraint(each, packing, backend) for each in constraints],
        tol=tol,
        callback=monitor.iteration if callback or progress else None,
        options=options,
        **objective.functions_for(method),
    )
    if progress:
        print(f"finished        value {result.fun:<16.10g}{result.message}", file=sys.stderr)
    result.x = packing.unpack(result.x)
    # The one method that has `grad` uses `jac` for its constraints.
    key = "grad" if "grad" in result else "jac"
    if np.shape(result.get(key)) == (packing.size,):
        result[key] = packing.unpack(result[key], settings=False)
    return result


def _as_floats(x0: Any) -> Any:
    """Read an integer, an integer array or a flat list of numbers as SciPy would."""
    if isinstance(x0, list) and all(_is_real(item) for item in x0):
        return np.array(x0, float)
    if isinstance(x0, np.ndarray) and x0.dtype.kind in "iu":
        return x0.astype(float)
    return float(x0) if _is_real(x0) and isinstance(x0, numbers.Integral) else x0


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


class _Objective:
    """The user's function and its derivatives, as functions of a vector."""

    def __init__(
        self, f: Callable[..., Any], args: tuple, packing: Packing, has_gradient: bool, backend: str
    ) -> None:
        self.packing = packing
        self._f, self._args, self._has_gradient, self._backend = f, args, has_gradient, backend
        self._both = f if has_gradient else tapec.value_and_grad(f, backend=backend)
        self._latest: tuple[np.ndarray, float, np.ndarray | None] = np.empty(0), math.nan, None

    def functions_for(self, method: Any) -> dict[str, Any]:
        name = method.lower() if isinstance(method, str) else None
        if name in _WITHOUT_DERIVATIVES:
            return {"fun": self._value}
        functions = {"fun": self._value_and_gradient, "jac": True}
        if self._has_gradient or name not in _WITH_PRODUCTS | _WITH_HESSIAN:
            return functions
        hvp, unpack = tapec.hvp(self._f, backend=self._backend), self.packing.unpack

        def product(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
            tangent = unpack(direction, settings=False)
            return self.packing.pack(hvp(unpack(vector), *self._args, tangent=tangent))

        def hessian(vector: np.ndarray) -> np.ndarray:
            return np.array([product(vector, column) for column in np.eye(len(vector))])

        return functions | ({"hessp": product} if name in _WITH_PRODUCTS else {"hess": hessian})

    def state_at(self, vector: np.ndarray) -> tuple[float, np.ndarray | None]:
        """Return the value and, if it is at hand, the gradient."""
        if not np.array_equal(vector, self._latest[0]):
            self._value(vector)
        return self._latest[1:]

    def _value(self, vector: np.ndarray) -> float:
        result = self._f(self.packing.unpack(vector), *self._args)
        self._latest = vector.copy(), float(result[0] if self._has_gradient else result), None
        return self._latest[1]

    def _value_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, nest = self._both(self.packing.unpack(vector), *self._args)
        gradient = self.packing.pack(nest)
        self._latest = vector.copy(), float(value), gradient
        return float(value), gradient


class _Monitor:
    """Reports progress and calls the user's callback, after each iteration."""

    def __init__(
        self, objective: _Objective, callback: Callable[..., Any] | None, progress: bool
    ) -> None:
        self._objective, self._callback = objective, callback
        self._count = 0
        self._next_report = -math.inf if progress else math.inf
        try:
            # SciPy's own way of telling its two kinds of callback apart.
            names = set(inspect.signature(callback).parameters) if callback else set()
        except ValueError:
            names = set()
        self._wants_result = names == {"intermediate_result"}

    def iteration(self, vector: np.ndarray, *state: Any) -> Any:
        self._count += 1
        if time.monotonic() >= self._next_report:
            value, gradient = self._objective.state_at(vector)
            slope = "" if gradient is None else f"|gradient| {np.linalg.norm(gradient):.2e}"
            line = f"iteration {self._count:<6}value {value:<16.10g}{slope}"
            print(line.rstrip(), file=sys.stderr, flush=True)
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        if self._callback is None:
            return None
        x = self._objective.packing.unpack(vector)
        if not self._wants_result:
            return self._callback(x, *state)
        from scipy.optimize import OptimizeResult

        value, _ = self._objective.state_at(vector)
        return self._callback(intermediate_result=OptimizeResult(x=x, fun=value, nit=self._count))


def _flat_constraint(constraint: Any, packing: Packing, backend: str) -> Any:
    """Return a constraint on the vector, with its exact Jacobian."""
    is_dict = isinstance(constraint, dict)
    function = constraint.get("fun") if is_dict else getattr(constraint, "fun", None)
    if function is None:
        return constraint
    vjp = tapec.vjp(function, backend=backend)

    def values(vector: np.ndarray, *args: Any) -> np.ndarray:
        return np.ravel(function(packing.unpack(vector), *args))

    def jacobian(vector: np.ndarray, *args: Any) -> np.ndarray:
        value, pullback = vjp(packing.unpack(vector), *args)
        rows = Packing(value)
        return np.array([packing.pack(pullback(rows.unpack(row))) for row in np.eye(rows.size)])

    if is_dict:
        return {**constraint, "fun": values, "jac": jacobian}
    constraint = copy.copy(constraint)
    constraint.fun, constraint.jac = values, jacobian
    return constraint
