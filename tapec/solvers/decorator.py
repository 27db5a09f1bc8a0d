"""The decorator, and the one call that the compiler and the tape each give a meaning."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from tapec.frontend import source
from tapec.solvers.problem import Problem
from tapec_runtime.errors import ArgumentError

_USAGE = "Write @tapec.implicit(residual) above the solver."


def implicit(residual: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a solver the derivative of its solution, by the implicit function theorem.

    The solver runs once, undifferentiated, on copies of its arrays. So it may be any code at all.

    Parameters
    ----------
    residual : callable
        `residual(solution, ...)` is zero at the solution, with one equation for each unknown. After
        the solution it takes the solver's arguments in order, or some of them under the same names.

    Returns
    -------
    callable
        The decorator for the solver, which returns a float, an array or a nest of them.

    Examples
    --------
    >>> import tapec
    >>> @tapec.implicit(lambda x, a: x * x - a)
    ... def root(a):
    ...     low, high = 0.0, 1 + a
    ...     for _ in range(60):
    ...         x = (low + high) / 2
    ...         low, high = (x, high) if x * x < a else (low, x)
    ...     return x
    >>> print(round(tapec.grad(root)(4.0), 9))
    0.25
    """
    if not callable(residual):
        raise ArgumentError(f"implicit takes a function, not {residual!r:.60}.", _USAGE)
    source.remember(residual)

    def decorate(solver: Any = None, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        if args or kwargs or not callable(solver):
            raise ArgumentError("implicit(residual) takes the solver, and nothing else.", _USAGE)
        problem = Problem(solver, residual)

        @functools.wraps(solver)
        def solve(*args: Any, **kwargs: Any) -> Any:
            return solution(problem, *args, **kwargs)

        return solve

    return decorate


def solution(problem: Problem, /, *args: Any, **kwargs: Any) -> Any:
    if "tapec_runtime.tape" not in sys.modules:  # Nothing can be recording.
        return problem.solve(args, kwargs)
    from tapec.solvers import taping

    return taping.solution(problem, args, kwargs)


def _trace(t: Any, args: Any, kwargs: Any) -> Any:
    from tapec.solvers import compiling

    return compiling.call(t, args[0], args[1:], kwargs)


vars(solution)["_trace"] = _trace
