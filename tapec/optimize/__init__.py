"""`scipy.optimize.minimize` for a nest of parameters, with the derivatives that its method wants.

SciPy sees only vectors, and the user's functions see only nests.
"""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.optimize.callbacks import Monitor, unpacked
from tapec.optimize.constraints import flattened, listed
from tapec.optimize.objective import Objective, checked_jac
from tapec.optimize.packing import Packing
from tapec_runtime import nests
from tapec_runtime.errors import ArgumentError, CompileError, OptionError


def minimize(
    fun: Callable[..., Any] | None = None,
    x0: Any = None,
    args: Any = (),
    method: str | Callable[..., Any] | None = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    lower: Any = None,
    upper: Any = None,
    progress: bool = False,
    backend: str = "auto",
    f: Callable[..., Any] | None = None,
) -> Any:
    """Minimise `fun(x, *args)` over a nest `x`, starting from `x0`.

    Returns SciPy's `OptimizeResult`, with `.x` and the gradient in the same nest as `x0`.

    The positional arguments are SciPy's, and tapec supplies each derivative that is left out.
    Every function among them receives the nest. `bounds`, a `LinearConstraint` and the columns of
    a matrix apply to the flattened parameters. `f` is another name for `fun`.

    `lower` and `upper` are bounds in the form of that nest. A number serves for everything beneath
    it, and None or a missing key means no bound. `progress=True` reports on standard error about
    once a second.
    """
    try:
        from scipy import optimize
    except ImportError as error:
        error.add_note("tapec.minimize needs SciPy: pip install scipy")
        raise
    function = f if fun is None else fun
    if not callable(function) or (fun is not None and f is not None):
        raise ArgumentError(f"minimize takes one function, not {function!r:.60}.")
    jac, x0, constraints = checked_jac(jac), _as_floats(x0), listed(constraints)
    args = args if isinstance(args, tuple) else (args,)
    name = method.lower() if isinstance(method, str) else None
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
    start = packing.pack(x0)

    def solve(objective: Objective) -> Any:
        result = optimize.minimize(
            x0=start.copy(),
            method=method,
            bounds=bounds,
            constraints=[flattened(each, objective.packing, backend) for each in constraints],
            tol=tol,
            callback=Monitor(objective, callback, progress).callback_for(name),
            options=options,
            **objective.functions_for(name, hess, hessp),
        )
        if progress:
            value, message = result.get("fun", np.nan), result.get("message", "")
            print(f"finished        value {value:<16.10g}{message}", file=sys.stderr)
        return unpacked(result, objective.packing)

    objective = Objective(function, args, packing, jac, backend)
    try:
        return solve(objective)
    except (TypeError, AttributeError, IndexError, CompileError):
        # SciPy would pass these as a vector, and a function that needs one fails at the start.
        is_flat = _is_real(x0) or (type(x0) is tuple and all(map(_is_real, x0)))
        if not is_flat or fixed or objective.evaluations > 1:
            raise
        return solve(Objective(function, args, Packing(start), jac, backend))


def _as_floats(x0: Any) -> Any:
    """Read as SciPy would what is no nest of parameters: integers, a flat list, an array-like."""
    is_whole = isinstance(x0, tuple | range) and all(isinstance(i, numbers.Integral) for i in x0)
    is_flat = isinstance(x0, list) or (is_whole and not hasattr(x0, "_fields"))
    if is_flat and all(map(_is_real, x0)):
        return np.array(x0, float)
    if _is_real(x0):
        return x0 if isinstance(x0, float | np.floating) else float(x0)
    if nests.children(x0) is None and hasattr(x0, "__len__") and not isinstance(x0, np.ndarray):
        x0 = np.asarray(x0)
    return x0.astype(float) if isinstance(x0, np.ndarray) and x0.dtype.kind in "iu" else x0


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
