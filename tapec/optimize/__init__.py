"""`scipy.optimize.minimize` for a nest of parameters, with the derivatives that its method wants.

SciPy sees only vectors, and the user's functions see only nests.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tapec.optimize.callbacks import Monitor, unpacked
from tapec.optimize.constraints import flattened, kept_sparse, listed
from tapec.optimize.objective import Objective, checked_jac
from tapec.optimize.packing import Packing, as_floats, is_real
from tapec_runtime.errors import ArgumentError, CompileError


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
    jac, x0, constraints = checked_jac(jac), as_floats(x0), listed(constraints)
    args = args if isinstance(args, tuple) else (args,)
    name = method.lower() if isinstance(method, str) else None
    packing = Packing.for_fitting(x0)
    if limits := packing.bounds(lower, upper, bounds):
        bounds = optimize.Bounds(*limits)
    start = packing.pack(x0)

    def solve(objective: Objective) -> Any:
        flat = [flattened(each, objective.packing, backend) for each in constraints]
        own = options
        if name == "trust-constr" and packing.is_large:
            flat, own = kept_sparse(flat, start, options or {})
        result = optimize.minimize(
            x0=start.copy(),
            method=method,
            bounds=bounds,
            constraints=flat,
            tol=tol,
            callback=Monitor(objective, callback, progress).callback_for(name),
            options=own,
            **objective.functions_for(name, hess, hessp, start),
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
        is_flat = is_real(x0) or (type(x0) is tuple and all(map(is_real, x0)))
        if not is_flat or packing.fixed_integers() or objective.evaluations > 1:
            raise
        return solve(Objective(function, args, Packing(start), jac, backend))
