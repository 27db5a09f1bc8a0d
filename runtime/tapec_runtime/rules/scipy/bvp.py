"""`solve_bvp`: SciPy's own solution, with the derivatives of the collocation equations.

A mesh that suits the solution need not suit its derivatives. So SciPy solves again, for the
solution together with its probes, and the equations are those on the mesh that it then chooses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, interpolate

from tapec_runtime import faults, kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.scipy.interpolate import piecewise_value
from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.rules.solving.reports import amended
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.rules.solving.zeros import followed_zero
from tapec_runtime.samples import POSITIVE, via
from tapec_runtime.tape.access import peeked

Function = Callable[..., Any]

# Derivatives are never solved for more loosely than the first, or more tightly than the second.
_LOOSEST, _TIGHTEST = 1e-6, 1e-9
_FEWEST_NODES, _MOST_NODES = 24, 50_000


class Cubics(Proxy, of=[interpolate.PPoly]):
    """Stands for the solution between the nodes."""

    axis, extrapolate = described("axis"), described("extrapolate")

    def __init__(self, original: Any, nodes: Any, coefficients: Any) -> None:
        self._original, self._nodes, self._coefficients = original, nodes, coefficients

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        x = kernels.array(x, float)
        value = self._original(peeked(x), nu, extrapolate)
        found = piecewise_value(self._nodes, self._coefficients, x, nu, extrapolate is not False)
        return valued(value, np.moveaxis(found, -1, 0))


class _Problem:
    """The equations on the interval from 0 to 1, so that its ends are parameters like any other."""

    def __init__(self, fun: Function, bc: Function, x: Any, n: int, has_parameters: bool) -> None:
        self._fun, self._bc, self._has_parameters = fun, bc, has_parameters
        self.start, self.length, self._n = x[0], x[-1] - x[0], n

    def slopes(self, s: np.ndarray, y: Any, p: Any) -> Any:
        given = self.start + self.length * s, np.copy(y), *[np.copy(p)] * self._has_parameters
        return self.length * kernels.array(self._fun(*given), float)

    def conditions(self, first: Any, last: Any, p: Any) -> Any:
        given = np.copy(first), np.copy(last), *[np.copy(p)] * self._has_parameters
        return kernels.array(self._bc(*given), float)

    def parts(self, z: Any, s: np.ndarray) -> tuple[Any, Any]:
        """Return the states, one in each column, and the unknown parameters."""
        count = self._n * len(s)
        return np.transpose(np.reshape(z[:count], (len(s), self._n))), z[count:]

    def residual(self, z: Any, s: np.ndarray) -> Any:
        """Each interval's cubic has the right slope at its ends, and must have at its middle."""
        (y, p), h = self.parts(z, s), np.diff(s)
        f = self.slopes(s, y, p)
        middle = (y[:, 1:] + y[:, :-1]) / 2 - h / 8 * (f[:, 1:] - f[:, :-1])
        rises = h / 6 * (f[:, :-1] + 4 * self.slopes(s[:-1] + h / 2, middle, p) + f[:, 1:])
        left = np.ravel(np.transpose(np.diff(y, axis=1) - rises))
        return np.concatenate([left, self.conditions(y[:, 0], y[:, -1], p)])


def _probed(solve: Solve, function: Function, order: int) -> Function:
    """Return a function of arrays that have their probes after them, along their first axes."""

    def doubled(s: Any, *arrays: Any) -> Any:
        values, probes = zip(*(np.split(each, 2) for each in arrays), strict=True)
        return np.concatenate(solve.pushed(lambda *x: function(s, *x), values, probes, True))

    return doubled if order == 1 else _probed(solve, doubled, 1)


def _replanned(solve: Solve, problem: _Problem, report: Any, tolerance: float) -> Any:
    """Return SciPy's solution for the states and their probes."""
    blocks, p = 2 if solve.order == 1 else 4, np.zeros(0) if report.p is None else report.p
    slopes = _probed(solve, problem.slopes, solve.order)
    conditions = _probed(solve, lambda _, *ends: problem.conditions(*ends), solve.order)
    own = (report.x - report.x[0]) / np.ptp(report.x)
    count = -(-_FEWEST_NODES // (len(own) - 1))
    s = np.interp(np.arange((len(own) - 1) * count + 1) / count, np.arange(len(own)), own)
    y = report.sol(report.x[0] + np.ptp(report.x) * s)
    return solve.outlined(integrate.solve_bvp)(
        lambda s, y, p=p: np.nan_to_num(bare(slopes(s, y, p))),
        lambda first, last, p=p: bare(conditions(None, first, last, p)),
        s,
        np.pad(y, ((0, (blocks - 1) * len(y)), (0, 0))),
        np.pad(p, (0, (blocks - 1) * len(p))) if len(p) else None,
        *[None] * 3,
        min(max(tolerance, _TIGHTEST), _LOOSEST),
        _MOST_NODES,
    )


def _followed(
    solve: Solve, problem: _Problem, report: Any, tolerance: float
) -> tuple[Any, Any, Any]:
    """Return the nodes, the coefficients of the cubics between them, and the unknown parameters."""
    n, p = len(report.y), np.zeros(0) if report.p is None else report.p
    s, y = (report.x - report.x[0]) / np.ptp(report.x), report.y
    fault = solve.fault() if report.success else faults.UNFINISHED
    if solve.decides(False, lambda p, y: problem.slopes(s, y, p), p, y):
        fault = faults.SWITCH_IN_BVP
    if not fault and (plan := _replanned(solve, problem, report, tolerance)).success:
        s, y, p = plan.x, plan.y[:n], plan.p[: len(p)] if len(p) else p
    else:
        fault = fault or faults.UNRESOLVED
    zero = np.concatenate([np.ravel(y.T), p])
    y, p = problem.parts(followed_zero(solve, lambda z: problem.residual(z, s), zero, fault), s)
    f, h = problem.slopes(s, y, p) / problem.length, problem.length * np.diff(s)
    chord = np.diff(y, axis=1) / h
    bend = (f[:, :-1] + f[:, 1:] - 2 * chord) / h
    cubics = np.stack([bend / h, (chord - f[:, :-1]) / h - bend, f[:, :-1], y[:, :-1]])
    return problem.start + problem.length * s, np.swapaxes(cubics, 1, 2), p


def _sagging(load: Any, end: Any) -> Any:
    found = integrate.solve_bvp(
        lambda x, y: np.vstack([y[1], load * x]),
        lambda a, b: np.array([a[0], b[0]]),
        np.linspace(0, end, 3),
        np.zeros((2, 3)),
    )
    return found.sol(0.1) + found.y[:, 1]


@composite(integrate.solve_bvp, needs_tape=True, samples=[via(_sagging, POSITIVE(), POSITIVE())])
def _solve_bvp(
    fun: Function,
    bc: Function,
    x: Any,
    y: Any,
    p: Any = None,
    S: Any = None,
    fun_jac: Any = None,
    bc_jac: Any = None,
    tol: float = 1e-3,
    max_nodes: int = 1000,
    verbose: int = 0,
    bc_tol: Any = None,
) -> Any:
    x, y, solve = kernels.array(x, float), kernels.array(y), Solve(fun, bc)
    if S is not None or np.iscomplexobj(y):
        raise NoRuleError("solve_bvp has no derivative with a singular term, or a complex state.")
    functions = solve.callback(fun, x, y, moving=1), solve.callback(bc, x, y, moving=0)
    aids = [each and solve.callback(each, aids=True) for each in (fun_jac, bc_jac)]
    guesses = x, y, None if p is None else kernels.array(p)
    settings = tol, max_nodes, verbose, bc_tol
    report = solve.on_values(
        None, integrate.solve_bvp, *functions, *guesses, None, *aids, *settings
    )
    problem = _Problem(fun, bc, x, len(y), p is not None and np.size(p) > 0)
    nodes, cubics, found = solve.hidden(_followed, solve, problem, report, peeked(tol))
    # SciPy cuts the user's intervals into equal parts, so its nodes move with their ends.
    places = np.interp(report.x, bare(x), np.arange(len(x)))
    own = valued(report.x, np.interp(places, np.arange(len(x)), x))
    y, slopes = (np.transpose(piecewise_value(nodes, cubics, own, nu, True)) for nu in (0, 1))
    changes = {"x": own, "y": valued(report.y, y), "yp": valued(report.yp, slopes)}
    changes |= {
        "sol": Cubics(report.sol, nodes, cubics),
        "p": valued(report.p, found) if len(found) else report.p,
    }
    return amended(solve, report, changes, ("rms_residuals",), y)
