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
    """Give the decorated solver the derivative of its solution, whatever its own code does.

    `residual(solution, *args, **kwargs)` is zero at the solution, with one equation for each
    unknown. It takes the solver's own arguments, or only some of them under the same names.
    The solver runs once, undifferentiated, on copies of the arrays that it is given.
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
