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
    """Minimise a function with SciPy, for parameters in a nest and with exact derivatives.

    The positional arguments are SciPy's, in its order, and every function among them receives the
    nest. A derivative that you give is used, and tapec supplies those that you leave out. The
    *flattened* parameters are the leaves in the nest's order, with arrays in C order and a complex
    number as two reals.

    Parameters
    ----------
    fun : callable
        `fun(x, *args)` returns a real value of size one.
    x0 : float, array or nest
        The start. Its floating-point and complex leaves are fitted. An integer leaf of a nest is
        held fixed, with a warning. Integers that are the whole of `x0` become floats, as in SciPy.
    args, method, tol, options
        As in SciPy.
    jac : callable, bool or str, optional
        A function for the gradient, in the form of `x0` or flat. True if `fun` returns
        `(value, gradient)`. "2-point" or "3-point" for SciPy's differences.
    hess, hessp : callable, optional
        `hess` returns a matrix over the flattened parameters. `hessp` takes and returns nests.
        With a `jac` of your own, tapec supplies these only to a method that cannot run without
        them, and never with `jac=True`.
    bounds : sequence or scipy.optimize.Bounds, optional
        Over the flattened parameters.
    constraints : dict, constraint or sequence of them
        SciPy's. One with no function or "3-point" for its `jac` gets the exact Jacobian. A
        `LinearConstraint` is over the flattened parameters.
    callback : callable, optional
        Gets the nest after each iteration or, if its parameter is named `intermediate_result`, the
        method's result. With "trust-constr", a second parameter gets that result.
    lower, upper : float or nest, optional
        Bounds in the form of `x0`. A number serves for everything beneath it. None or a missing key
        means no bound.
    progress : bool
        Whether to print the iteration, the value and the gradient's norm to standard error, about
        once a second.
    backend : str
        As for `grad`.
    f : callable, optional
        Another name for `fun`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `.x`, `.allvecs` and the gradient have the form of `x0`. Matrices such as `.hess_inv` are
        over the flattened parameters.

    Examples
    --------
    >>> import tapec
    >>> def misfit(p):
    ...     return (p["a"] - 3) ** 2 + (p["b"] + 1) ** 2
    >>> fit = tapec.minimize(misfit, {"a": 1.0, "b": 1.0}, lower=0)
    >>> print(f"{fit.x['a']:.3f} {fit.x['b']:.3f}")
    3.000 0.000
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
