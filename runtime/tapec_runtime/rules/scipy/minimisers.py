"""An inner minimiser or fit: SciPy's own solution, with the derivatives of the exact minimum."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from tapec_runtime import faults, kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.introspection import signature_of
from tapec_runtime.kernels import as_double, valued
from tapec_runtime.registry import composite
from tapec_runtime.rules.solving.minima import Limits, followed_minimum
from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.rules.solving.reports import amended
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.samples import POSITIVE, REAL, via

Function = Callable[..., Any]

_TIMES = np.linspace(0, 1, 4)
_DESIGN = np.vander(_TIMES, 2)


def _by_scipy(solver: Function, /, *args: Any, **options: Any) -> tuple[Any, Any, bool]:
    report = solver(*args, **options)
    return report, np.asarray(report.x, float)[()], bool(report.success)


def _field(report: Any, name: str) -> Any:
    return np.asarray(report[name], float)[()]


def _value(report: Any) -> np.float64:
    return np.float64(np.ravel(report.fun)[0])


def _applied(function: Function, extra: Any, named: Any = None) -> Function:
    return lambda *x: function(*x, *extra, **(named or {}))


def _aid(solve: Any, function: Any, extra: Any, *examples: Any) -> Any:
    """Return a Jacobian or a Hessian as SciPy takes it: a function, or a way to estimate it."""
    if not callable(function):
        return function
    return solve.callback(_applied(function, extra), *examples, moving=0, aids=True)


def _vector(x0: Any) -> Any:
    return np.atleast_1d(kernels.array(x0, np.float64))


def _between(lower: Any, upper: Any) -> Limits:
    return Limits(kernels.array(lower, float), kernels.array(upper, float))


def _bounds_of(bounds: Any) -> Limits:
    if isinstance(bounds, optimize.Bounds):
        return _between(bounds.lb, bounds.ub)
    lower = [-np.inf if low is None else low for low, _ in bounds]
    return _between(lower, [np.inf if high is None else high for _, high in bounds])


def _with_constraint(solve: Any, limits: Limits, given: Any, x: Any) -> tuple[Limits, Any]:
    """Add one of SciPy's kinds of constraint. Returns it too, as SciPy can use it."""
    if isinstance(given, dict):
        extra = given.get("args", ())
        function = _applied(given["fun"], extra)
        low, high = 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
        own = {"type": given["type"], "fun": solve.callback(function, x, moving=0)}
        if "jac" in given:
            own["jac"] = _aid(solve, given["jac"], extra, x)
    elif isinstance(given, optimize.LinearConstraint):
        function, low, high = lambda x: given.A @ x, given.lb, given.ub
        matrix = given.A if hasattr(given.A, "tocsr") else bare(given.A)
        own = optimize.LinearConstraint(matrix, bare(low), bare(high), given.keep_feasible)
    else:
        function, low, high = given.fun, kernels.array(given.lb), kernels.array(given.ub)
        aids = _aid(solve, given.jac, (), x), _aid(solve, given.hess, (), x, x)
        plain = solve.callback(function, x, moving=0), bare(low), bare(high)
        own = optimize.NonlinearConstraint(*plain, *aids, given.keep_feasible)
    is_equal = bare(low) == bare(high)

    def equal(x: Any) -> Any:
        gaps = np.ravel(kernels.array(function(x)) - low)
        return gaps[np.broadcast_to(is_equal, gaps.shape)]

    def within(x: Any) -> Any:
        value = np.ravel(kernels.array(function(x)))
        is_free = ~np.broadcast_to(is_equal, value.shape)
        return np.concatenate([(value - low)[is_free], (high - value)[is_free]])

    return Limits(*limits[:2], (*limits[2], equal), (*limits[3], within)), own


def _ridge(penalty: Any, target: Any) -> Any:
    def cost(w: Any) -> Any:
        return np.sum(np.cosh(w - target) + penalty * w**2)

    def slope(w: Any) -> Any:
        return np.sinh(w - target) + 2 * penalty * w

    found = optimize.minimize(cost, np.zeros(2), jac=slope, tol=1e-12)
    return found.x + found.fun


@composite(optimize.minimize, solves=True, samples=[via(_ridge, POSITIVE(), REAL(2))])
def _minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    extra, x = args if isinstance(args, tuple) else (args,), _vector(x0)
    solve, function = Solve(fun, extra, jac, constraints), _applied(fun, extra)
    if callback is not None or callable(method):
        raise NoRuleError("minimize has no derivative with a callback, or a method of your own.")
    listed = tuple(constraints) if isinstance(constraints, list | tuple) else (constraints,)
    limits, own = None, {"method": method, "tol": tol, "options": options}
    if bounds is not None or (constraints is not None and len(listed)):
        solve.needs_tape("A minimum with bounds or constraints")
        limits, own["constraints"] = _between(-np.inf, np.inf), []
        if bounds is not None:
            limits = _bounds_of(bounds)
            keeps = getattr(bounds, "keep_feasible", False)
            own["bounds"] = optimize.Bounds(bare(limits.lower), bare(limits.upper), keeps)
        for each in filter(None, listed):
            limits, plain = _with_constraint(solve, limits, each, x)
            own["constraints"].append(plain)
    own["jac"], own["hess"] = _aid(solve, jac, extra, x), _aid(solve, hess, extra, x)
    own["hessp"] = _aid(solve, hessp, extra, x, x)
    given = optimize.minimize, solve.callback(function, x, moving=0), x
    report, x, succeeded = solve.on_values((None, x, False), _by_scipy, *given, **own)

    def objective(x: Any) -> Any:
        return as_double(
            kernels.array(function(np.copy(x))[0] if jac is True else function(np.copy(x)))
        )

    return _reported(solve, report, objective, x, succeeded, limits)


def _reported(
    solve: Any, report: Any, objective: Function, x: Any, succeeded: bool, limits: Any
) -> Any:
    value = solve.on_values(np.float64(0.0), _value, report)
    solve.mention(objective, x)
    if solve.order:
        x = solve.hidden(followed_minimum, solve, objective, x, succeeded, limits)
        value = valued(value, solve.hidden(objective, x))
    by_products = "jac", "hess", "hess_inv", "grad", "multipliers", "v", "constr", "final_simplex"
    return amended(solve, report, {"x": x, "fun": value}, by_products, x)


def _lowest(a: Any) -> Any:
    return optimize.minimize_scalar(lambda x: (x - a) ** 2 + a * x, (-1.0, 1.0)).fun


@composite(optimize.minimize_scalar, solves=True, samples=[via(_lowest, POSITIVE())])
def _minimize_scalar(
    fun: Function,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    extra, x = args if isinstance(args, tuple) else (args,), np.float64(0.0)
    solve, function = Solve(fun, extra), _applied(fun, extra)
    if callable(method):
        raise NoRuleError("minimize_scalar has no derivative with a method of your own.")
    given = solve.callback(function, x, moving=0), bracket, bounds, (), method, tol, options
    report, x, succeeded = solve.on_values(
        (None, x, False), _by_scipy, optimize.minimize_scalar, *given
    )
    limits = None if bounds is None else _between(bounds[0], bounds[1])
    return _reported(solve, report, lambda x: as_double(function(x)), x, succeeded, limits)


def _cost(residuals: Any, loss: Any, scale: Any) -> Any:
    """Return what `least_squares` minimises."""
    if not isinstance(loss, str):
        raise NoRuleError("least_squares has no derivative with a loss of your own.")
    z = (residuals / scale) ** 2
    if loss == "soft_l1":
        z = 2 * (np.sqrt(1 + z) - 1)
    elif loss == "huber":
        z = np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1)
    elif loss != "linear":
        z = np.log1p(z) if loss == "cauchy" else np.arctan(z)
    return 0.5 * scale**2 * np.sum(z)


def _limits_of_fit(solve: Any, bounds: Any) -> tuple[Any, dict[str, Any]]:
    """Return the limits, and the option that tells SciPy of them."""
    if bounds is None:
        return None, {}
    solve.needs_tape("A fit with bounds")
    limits = _bounds_of(bounds) if isinstance(bounds, optimize.Bounds) else _between(*bounds)
    return limits, {"bounds": (bare(limits.lower), bare(limits.upper))}


def _misfit(data: Any) -> Any:
    found = optimize.least_squares(lambda w: _DESIGN @ w - data, [1.0, 1.0], lambda w: _DESIGN)
    return found.cost + found.fun


@composite(optimize.least_squares, solves=True, samples=[via(_misfit, POSITIVE(4))])
def _least_squares(
    fun: Function,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = None,
    method: Any = "trf",
    *,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    solve, x, function = Solve(fun, args, kwargs), _vector(x0), _applied(fun, args, kwargs)
    if options.get("callback") is not None:
        raise NoRuleError("least_squares has no derivative with a callback.")
    limits, own = _limits_of_fit(solve, bounds)
    jac = _aid(solve, _applied(jac, args, kwargs) if callable(jac) else jac, (), x)
    given = optimize.least_squares, solve.callback(function, x, moving=0), x, jac
    own.update(method=method, loss=loss, f_scale=f_scale)
    report, x, succeeded = solve.on_values((None, x, False), _by_scipy, *given, **own, **options)
    left = solve.on_values(x, _field, report, "fun")
    cost = solve.on_values(x[0], _field, report, "cost")

    def residuals(x: Any) -> Any:
        return np.ravel(kernels.array(function(np.copy(x)), np.float64))

    def objective(x: Any) -> Any:
        return _cost(residuals(x), loss, f_scale)

    solve.mention(residuals, x)
    if solve.order:
        x = solve.hidden(followed_minimum, solve, objective, x, succeeded, limits)
        left = valued(left, solve.hidden(residuals, x))
        cost = valued(cost, _cost(left, loss, f_scale))
    return amended(solve, report, {"x": x, "fun": left, "cost": cost}, ("jac", "grad"), x)


def _fitted_line(data: Any) -> Any:
    options = {"sigma": data, "jac": lambda t, a, b: _DESIGN}
    return optimize.curve_fit(lambda t, a, b: a * t + b, _TIMES, data, **options)[0]


@composite(optimize.curve_fit, needs_tape=True, samples=[via(_fitted_line, POSITIVE(4))])
def _curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: Any = None,
    bounds: Any = None,
    method: Any = None,
    jac: Any = None,
    **options: Any,
) -> Any:
    if options.get("full_output") or options.get("nan_policy") == "omit":
        raise NoRuleError('curve_fit has no derivative with full_output, or nan_policy="omit".')
    solve, ydata = Solve(f, xdata), kernels.array(ydata, float)
    xdata = (
        kernels.array(xdata, float) if isinstance(xdata, list | tuple) or np.ndim(xdata) else xdata
    )
    sigma = None if sigma is None else kernels.array(sigma, float)
    limits, own = _limits_of_fit(solve, bounds)

    def for_scipy(function: Function, aids: bool) -> Function:
        callback = solve.callback(lambda p: function(xdata, *p), p0, moving=0, aids=aids)

        def model(_: Any, *p: Any) -> Any:
            return callback(np.array(p))

        vars(model)["__signature__"] = signature_of(f)  # It tells how many there are.
        return model

    jac = for_scipy(jac, True) if callable(jac) else jac
    given = for_scipy(f, False), xdata, ydata, p0, sigma, absolute_sigma, check_finite
    p, covariance = solve.on_values(
        None, optimize.curve_fit, *given, method=method, jac=jac, **own, **options
    )

    def objective(p: Any) -> Any:
        residuals = np.ravel(kernels.array(f(xdata, *p)) - ydata)
        if np.ndim(sigma) == 2 and np.size(sigma) > 1:
            residuals = kernels.solve_triangular(np.linalg.cholesky(sigma), residuals, True)
        elif sigma is not None:
            residuals = residuals / np.ravel(sigma)
        return _cost(residuals, options.get("loss", "linear"), options.get("f_scale", 1.0))

    p = solve.hidden(followed_minimum, solve, objective, p, True, limits)
    return p, solve.result(covariance, np.sum(p) + covariance, faults.BY_PRODUCT)
