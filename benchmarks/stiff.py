"""A stiff fit by tapec, by CasADi's CVODES and by finite differences: `python -m benchmarks.stiff`.

The model is POLLU, Verwer's test problem of air pollution, with 20 species. Its 25 rate
constants span 15 orders of magnitude. Every tool runs the same `rates`, at the same tolerances.
"""

import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, optimize

import tapec
from benchmarks import report, run
from benchmarks.processes import in_fresh_process, median_time

TRUTH = np.log(
    [
        *(0.35, 26.6, 12300, 8.6e-4, 8.2e-4, 15000, 1.3e-4, 24000, 16500, 9000, 0.022, 12000, 1.88),
        *(16300, 4.8e6, 3.5e-4, 0.0175, 1e8, 4.44e11, 1240, 2.1, 5.78, 0.0474, 1780, 3.12),
    ]
)
GUESS = TRUTH + 0.5 * np.sin(np.arange(25.0) ** 2)
START = np.zeros(20)
START[[1, 3, 6, 7, 8, 16]] = 0.2, 0.04, 0.1, 0.3, 0.01, 0.007
TIMES, MEASURED = np.linspace(0, 60, 21), [0, 1, 3, 6, 7, 8, 11, 12, 14, 16, 19]
RTOL, ATOL = 1e-6, 1e-12
# The measurements leave some rates open, so a weak prior holds each near its guess.
PRIOR = 0.01
# Central differences are most accurate near this step, for a solve at these tolerances.
STEP = 1e-2


def rates(t: Any, y: Any, k: Any) -> list[Any]:
    r1, r2, r3, r4, r5 = (
        k[0] * y[0],
        k[1] * y[1] * y[3],
        k[2] * y[4] * y[1],
        k[3] * y[6],
        k[4] * y[6],
    )
    r6, r7, r8 = k[5] * y[6] * y[5], k[6] * y[8], k[7] * y[8] * y[5]
    r9, r10, r11 = k[8] * y[10] * y[1], k[9] * y[10] * y[0], k[10] * y[12]
    r12, r13, r14, r15 = k[11] * y[9] * y[1], k[12] * y[13], k[13] * y[0] * y[5], k[14] * y[2]
    r16, r17, r18, r19 = k[15] * y[3], k[16] * y[3], k[17] * y[15], k[18] * y[15]
    r20, r21, r22 = k[19] * y[16] * y[5], k[20] * y[18], k[21] * y[18]
    r23, r24, r25 = k[22] * y[0] * y[3], k[23] * y[18] * y[0], k[24] * y[19]
    return [
        -r1 - r10 - r14 - r23 - r24 + r2 + r3 + r9 + r11 + r12 + r22 + r25,
        -r2 - r3 - r9 - r12 + r1 + r21,
        -r15 + r1 + r17 + r19 + r22,
        -r2 - r16 - r17 - r23 + r15,
        -r3 + 2 * r4 + r6 + r7 + r13 + r20,
        -r6 - r8 - r14 - r20 + r3 + 2 * r18,
        -r4 - r5 - r6 + r13,
        r4 + r5 + r6 + r7,
        -r7 - r8,
        -r12 + r7 + r9,
        -r9 - r10 + r8 + r11,
        r9,
        -r11 + r10,
        -r13 + r12,
        r14,
        -r18 - r19 + r16,
        -r20,
        r20,
        -r21 - r22 - r24 + r23 + r25,
        -r25 + r24,
    ]


def by_odeint(log_k: Any) -> Any:
    options = {"rtol": RTOL, "atol": ATOL, "tfirst": True, "mxstep": 5000}
    return integrate.odeint(rates, START, TIMES, (np.exp(log_k),), **options)[1:].T


def by_bdf(log_k: Any, rtol: float = RTOL, atol: float = ATOL) -> Any:
    options = {"args": (np.exp(log_k),), "rtol": rtol, "atol": atol}
    return integrate.solve_ivp(rates, (0, 60), START + 0 * log_k[0], "BDF", TIMES[1:], **options).y


class Tool(NamedTuple):
    residuals: Callable[[np.ndarray], Any]
    #: That of half the sum of their squares.
    gradient: Callable[[np.ndarray], Any]
    jacobian: Callable[[np.ndarray], Any]


def residuals_by(states: Callable[[Any], Any], observed: np.ndarray) -> Callable[[Any], Any]:
    def residuals(log_k: Any) -> Any:
        misses = states(log_k)[MEASURED] / observed - 1
        return np.concatenate([misses.ravel(), PRIOR * (log_k - GUESS)])

    return residuals


def with_tapec(states: Callable[[Any], Any], observed: np.ndarray) -> Tool:
    residuals = residuals_by(states, observed)
    gradient = tapec.grad(lambda log_k: np.sum(residuals(log_k) ** 2) / 2)
    return Tool(residuals, gradient, tapec.jacobian(residuals))


def with_differences(states: Callable[[Any], Any], observed: np.ndarray) -> Tool:
    residuals = residuals_by(states, observed)

    def jacobian(x: np.ndarray) -> np.ndarray:
        rises = [residuals(x + move) - residuals(x - move) for move in STEP * np.eye(len(x))]
        return np.transpose(rises) / (2 * STEP)

    return Tool(residuals, lambda x: residuals(x) @ jacobian(x), jacobian)


def with_casadi(is_adjoint: bool, observed: np.ndarray) -> Tool:
    """Its Jacobian is always by forward sensitivities, which are faster for that."""
    import casadi

    y, k, log_k = casadi.SX.sym("y", 20), casadi.SX.sym("k", 25), casadi.MX.sym("log_k", 25)
    system = {"x": y, "p": k, "ode": casadi.vertcat(*rates(0, y, casadi.exp(k)))}
    options = {"reltol": RTOL, "abstol": ATOL, "max_num_steps": 100_000}
    states = casadi.integrator("states", "cvodes", system, 0, TIMES[1:], options)(x0=START, p=log_k)
    misses = states["xf"][MEASURED, :] / observed - 1
    residuals = casadi.vertcat(casadi.vec(misses.T), PRIOR * (log_k - GUESS))
    jacobian = casadi.jacobian(residuals, log_k, {"allow_reverse": False})
    cost = casadi.sumsqr(residuals) / 2
    gradient = casadi.gradient(cost, log_k) if is_adjoint else jacobian.T @ residuals

    def as_function(expression: Any) -> Callable[[np.ndarray], Any]:
        function = casadi.Function("f", [log_k], [expression])
        return lambda x: np.squeeze(function(x).full())

    return Tool(*map(as_function, (residuals, gradient, jacobian)))


TOOLS: dict[str, tuple[Callable[..., Tool], Any]] = {
    "tapec, odeint": (with_tapec, by_odeint),
    "tapec, BDF": (with_tapec, by_bdf),
    "CasADi, adjoint": (with_casadi, True),
    "CasADi, forward": (with_casadi, False),
    "differences, odeint": (with_differences, by_odeint),
    "differences, BDF": (with_differences, by_bdf),
}


def reference() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the data, and the gradient and Jacobian at the guess, by complex steps."""
    exact = by_bdf(TRUTH, 1e-10, 1e-16)[MEASURED]
    observed = exact * np.random.default_rng(0).normal(1, 0.01, exact.shape)
    residuals = residuals_by(lambda log_k: by_bdf(log_k, 1e-10, 1e-16), observed)
    columns = [residuals(GUESS + 1e-20j * unit) for unit in np.eye(len(GUESS))]
    jacobian = np.imag(columns).T * 1e20
    return observed, np.real(columns[0]) @ jacobian, jacobian


def measure_tool(name: str, observed: np.ndarray, *wanted: np.ndarray) -> run.Row:
    warnings.simplefilter("ignore", tapec.PerformanceWarning)
    make, setting = TOOLS[name]
    began = time.perf_counter()
    tool = make(setting, observed)
    tool.gradient(GUESS)
    row: run.Row = {"first": time.perf_counter() - began}
    for part, want in zip(("gradient", "jacobian"), wanted, strict=True):
        call = getattr(tool, part)
        error = np.max(np.abs(call(GUESS) - want)) / np.max(np.abs(want))
        if make is with_tapec:  # It may compile again, once the count of steps has changed.
            median_time(call, lambda: [np.random.default_rng().uniform(GUESS, TRUTH + 0.5)], 2.0)
        row[part] = {"seconds": median_time(call, lambda: [GUESS], 1.0), "error": float(error)}
    began = time.perf_counter()
    fit = optimize.least_squares(tool.residuals, GUESS, tool.jacobian, ftol=1e-5)
    row["fit"] = {"seconds": time.perf_counter() - began, "cost": fit.cost, "jacobians": fit.njev}
    return row


def measure() -> dict[str, run.Row]:
    names = [name for name in TOOLS if find_spec("casadi") or "CasADi" not in name]
    wanted = reference()
    with TemporaryDirectory() as cache:
        return {name: in_fresh_process(cache, measure_tool, name, *wanted) for name in names}


if __name__ == "__main__":
    report.save(results := {"stiff": measure()})
    print(report.stiff(results))
