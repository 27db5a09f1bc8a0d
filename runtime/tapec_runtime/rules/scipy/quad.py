"""`quad` and its kin: SciPy's own value, with the derivatives of Gauss's rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from tapec_runtime import faults
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.solving.panels import (
    Guide,
    first_edges,
    integral,
    no_guide,
    on_unit_interval,
    one_panel,
)
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.samples import POSITIVE, REAL, via

Function = Callable[..., Any]

_TOLERANCE = 1.49e-8
# A panel starts with no more than this many of the points that SciPy has needed.
_POINTS_PER_PANEL = 63


def _by_scipy(function: Function, a: Any, b: Any, options: Any) -> tuple[float, float, Any, Any]:
    """Return the value, its error, the first edges, and all that follows in a `full_output`."""
    seen: list[float] = []

    def noting(x: float) -> Any:
        seen.append(x)
        return function(x)

    value, error, *report = integrate.quad(noting, a, b, (), *options)
    breaks = sorted(seen)[_POINTS_PER_PANEL::_POINTS_PER_PANEL]
    breaks += [] if options[-1] is None else list(options[-1])
    return value, error, first_edges(breaks, a, b), report


def _sampled(k: Any, a: Any) -> Any:
    return integrate.quad(lambda t: np.cos(k * t), a, 2.5)[0]


@composite(integrate.quad, solves=True, samples=[via(_sampled, POSITIVE(), REAL())])
def _quad(
    func: Function,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
    limit: int = 50,
    points: Any = None,
    *,
    weight: Any = None,
    wvar: Any = None,
    complex_func: bool = False,
) -> Any:
    extra, options = args if isinstance(args, tuple) else (args,), (epsabs, epsrel, limit, points)
    solve = Solve(func, extra)
    if weight is not None or (complex_func and full_output):
        solve.needs_tape("quad with these options")
        raise NoRuleError(
            "quad has no derivative with a weight, or with the full output of a complex function.",
            "Multiply the integrand by the weight.",
        )
    if complex_func:
        real = _integrated(solve, lambda x: np.real(func(x, *extra)), a, b, 0, options)
        imag = _integrated(solve, lambda x: np.imag(func(x, *extra)), a, b, 0, options)
        return real[0] + 1j * imag[0], real[1] + 1j * imag[1]
    return _integrated(solve, lambda x: func(x, *extra), a, b, full_output, options)


def _integrated(solve: Any, function: Function, a: Any, b: Any, is_full: Any, options: Any) -> Any:
    epsabs, epsrel, _, points = options
    for s in (1e-9, 1 - 1e-9):
        solve.mention(on_unit_interval(solve, function, a, b), s)
    if solve.order and solve.is_cross_checked and points is None and not is_full:
        formula, fault = solve.cross_checked(integral, solve, function, a, b, epsrel, no_guide())
        return solve.result(formula, formula, fault), 0.0
    given = solve.callback(function, 0.0, moving=(a, b)), a, b, (is_full, *options)
    value, error, edges, report = solve.on_values((0.0, 0.0, one_panel(), None), _by_scipy, *given)
    if solve.order:
        guide = Guide(value, 100 * max(epsabs, epsrel * abs(value)), edges)
        formula, fault = solve.cross_checked(integral, solve, function, a, b, epsrel, guide)
        value = solve.result(value, formula, fault)
    if is_full:  # Its length tells whether the integral has converged.
        solve.needs_tape("The full output of quad")
        return value, error, *report
    return value, error


def _at(limit: Any, outer: tuple[Any, ...]) -> Any:
    return limit(*outer) if callable(limit) else limit


def _nested(solve: Any, function: Function, limits: Any, tolerance: float, outer: Any = ()) -> Any:
    """Return the integral over the remaining variables, which `function` takes innermost first."""
    if not limits:
        return function(*outer[::-1])

    def inner(x: Any) -> Any:
        return _nested(solve, function, limits[1:], tolerance, (*outer, x))

    low, high = _at(limits[0][0], outer), _at(limits[0][1], outer)
    for s in (1e-9, 1 - 1e-9):
        solve.mention(on_unit_interval(solve, inner, low, high), s)
    formula, fault = solve.cross_checked(integral, solve, inner, low, high, tolerance, no_guide())
    return solve.result(formula, formula, fault)


def _multiple(
    solve: Any, solver: Function, func: Function, limits: Any, args: Any, *accuracy: Any
) -> Any:
    def function(*x: Any) -> Any:
        return func(*x, *args)

    given = [solve.callback(function, *[0.0] * len(limits), moving=limits[0])]
    for depth, pair in enumerate(limits):
        given += [solve.callback(x, *[0.0] * depth) if callable(x) else x for x in pair]
    value, error = solve.on_values((0.0, 0.0), solver, *given, (), *accuracy)
    if not solve.order:
        return value, error
    formula = _nested(solve, function, limits, accuracy[1])
    fault = solve.on_values(0, _fault_of, value, formula, *accuracy)
    return solve.result(value, formula, fault), error


def _fault_of(value: float, total: float, epsabs: float, epsrel: float) -> int:
    allowed = 100 * max(epsabs, epsrel * abs(value)) + 1e-5 * abs(value)
    return 0 if abs(total - value) <= allowed else faults.DIVERGENT


def _area(k: Any) -> Any:
    return integrate.dblquad(lambda y, x: k * x * y, 0, 1, 0, lambda x: k * x)[0]


@composite(integrate.dblquad, solves=True, samples=[via(_area, POSITIVE())])
def _dblquad(
    func: Function,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
) -> Any:
    solve, limits = Solve(func, args, gfun, hfun), ((a, b), (gfun, hfun))
    return _multiple(solve, integrate.dblquad, func, limits, args, epsabs, epsrel)
