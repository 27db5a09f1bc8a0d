"""Rules for functions of a matrix and for matrix equations: Sylvester, Lyapunov and Riccati."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from tapec_runtime import kernels
from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, declare, nondifferentiable
from tapec_runtime.rules.linalg.parts import dagger, regular, spared, transposed
from tapec_runtime.rules.operands import as_array
from tapec_runtime.rules.products import conjugate
from tapec_runtime.rules.scipy.solves import unstacked
from tapec_runtime.samples import ANY, CENTRAL, REAL, case, via
from tapec_runtime.traits import Trait

expm, logm, sqrtm = primitive(linalg.expm), primitive(linalg.logm), primitive(linalg.sqrtm)
fractional_power = primitive(linalg.fractional_matrix_power)
sylvester = primitive(linalg.solve_sylvester)
discrete_lyapunov = primitive(linalg.solve_discrete_lyapunov)


@nondifferentiable
def balance(direction: Any, a: Any) -> Any:
    """Return a power of two that makes the direction no larger than the matrix."""
    sizes = [np.max(np.abs(m), axis=(-2, -1), keepdims=True, initial=0) for m in (a, direction)]
    exponents = [np.floor(np.log2(np.where((x > 0) & (x < np.inf), x, 0.5))) for x in sizes]
    return np.exp2(exponents[0] - exponents[1] - 1).astype(sizes[0].dtype)


declare(Trait.ARRAY_CODE, balance)


def _frechet(function: Any, a: Any, direction: Any) -> Any:
    """Return the derivative along a direction: a corner of the function of a block matrix."""
    n, scale = np.shape(a)[-1], balance(direction, a)
    top = np.concatenate([a, scale * direction], axis=-1)
    bottom = np.concatenate([np.zeros_like(a), a], axis=-1)
    return function(np.concatenate([top, bottom], axis=-2))[..., :n, n:] / scale


@adjoint(
    linalg.expm,
    also=[expm],
    tangent=lambda t, ans, A: _frechet(expm, A, t),
    samples=[CENTRAL(3, 3), CENTRAL(2, 2, 2)],
)
def _expm(g: Any, ans: Any, A: Any) -> Any:
    return spared(_frechet(expm, transposed(A), g), g)


def _like(ans: Any, derivative: Any) -> Any:
    """Drop the rounding error that a complex Schur form leaves in a real derivative."""
    return derivative if np.iscomplexobj(ans) else np.real(derivative)


@nondifferentiable
def is_on_cut(a: Any) -> bool:
    """Tell whether an eigenvalue is negative, where rounding picks the branch of its logarithm."""
    if not np.all(np.isfinite(a)):
        return False
    values = np.linalg.eigvals(a)
    rounding = 100 * np.finfo(values.dtype).eps * np.max(np.abs(values), initial=0)
    return bool(np.any((values.real < 0) & (np.abs(values.imag) <= rounding)))


def _on_principal_branch(function: Any, ans: Any, a: Any, direction: Any) -> Any:
    if is_on_cut(a):
        raise NoRuleError(
            "The matrix has an eigenvalue on the negative real axis, "
            "where its logarithm and its fractional powers jump."
        )
    return _like(ans, _frechet(function, a, direction))


@adjoint(
    linalg.logm,
    also=[logm],
    tangent=lambda t, ans, A: _on_principal_branch(logm, ans, A, t),
    unstable_type=True,
    samples=[regular(3, 3)],
)
def _logm(g: Any, ans: Any, A: Any) -> Any:
    return _on_principal_branch(logm, ans, transposed(A), g)


def _power_tangent(direction: Any, ans: Any, A: Any, t: Any) -> Any:
    def power(block: Any) -> Any:
        return fractional_power(block, t)

    if t == int(t):
        return _like(ans, _frechet(power, A, direction))
    return _on_principal_branch(power, ans, A, direction)


@adjoint(
    linalg.fractional_matrix_power,
    "A",
    also=[fractional_power],
    tangent=_power_tangent,
    unstable_type=True,
    samples=[case(regular(3, 3), 0.3)],
)
def _fractional_power(g: Any, ans: Any, A: Any, t: Any) -> Any:
    return _power_tangent(g, ans, transposed(A), t)


def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    # SciPy takes the real Schur form of a real coefficient, which suits only a real equation.
    if np.iscomplexobj(a) or np.iscomplexobj(b) or np.iscomplexobj(q):
        a, b = a + 0j, b + 0j
    return sylvester(a, b, q)


@adjoint(
    linalg.sqrtm,
    also=[sqrtm],
    tangent=lambda t, ans, A: _solve_sylvester(ans, ans, t),
    unstable_type=True,
    samples=[regular(3, 3)],
)
def _sqrtm(g: Any, ans: Any, A: Any) -> Any:
    return _solve_sylvester(transposed(ans), transposed(ans), g)


@composite(linalg.cosm, samples=[CENTRAL(2, 2)])
def _cosm(A: Any) -> Any:
    A = as_array(A)
    return (expm(1j * A) + expm(-1j * A)) / 2 if np.iscomplexobj(A) else np.real(expm(1j * A))


@composite(linalg.sinm, samples=[CENTRAL(2, 2)])
def _sinm(A: Any) -> Any:
    A = as_array(A)
    return (
        (expm(1j * A) - expm(-1j * A)) / 2j if np.iscomplexobj(A) else np.real(-1j * expm(1j * A))
    )


def _is_mixed(ans: Any, a: Any, b: Any) -> bool:
    return np.iscomplexobj(ans) and not (np.iscomplexobj(a) and np.iscomplexobj(b))


@nondifferentiable
def solved(found: Any, wanted: Any) -> float:
    """Return 1, unless SciPy's solution fails its equation, as it does for some dtypes."""
    error, size = np.max(np.abs(found - wanted), initial=0), np.max(np.abs(wanted * 1.0), initial=0)
    if error > size * np.finfo(found.dtype).eps ** 0.3:
        raise NoRuleError(
            "SciPy's result does not solve this equation, whose coefficients differ in dtype.",
            "Make them all floats, or all complex.",
        )
    return 1.0


@adjoint(
    linalg.solve_sylvester,
    also=[sylvester],
    samples=[case(regular(3, 3), regular(2, 2), ANY(3, 2))],
)
def _sylvester(g: Any, ans: Any, a: Any, b: Any, q: Any) -> Any:
    if _is_mixed(ans, a, b):
        g = g * solved(a @ ans + ans @ b, q)
    dq = _solve_sylvester(transposed(a), transposed(b), g)
    return (
        kernels.unbroadcast(-dq @ transposed(ans), np.shape(a)),
        kernels.unbroadcast(-transposed(ans) @ dq, np.shape(b)),
        kernels.unbroadcast(dq, np.shape(q)),
    )


@adjoint(linalg.solve_continuous_lyapunov, samples=[case(regular(3, 3), ANY(3, 3))])
def _continuous_lyapunov(g: Any, ans: Any, a: Any, q: Any) -> Any:
    square = np.atleast_2d(a)
    left, right, dq = _sylvester(g, ans, square, dagger(square), np.atleast_2d(q))
    return np.reshape(left + dagger(right), np.shape(a)), np.reshape(dq, np.shape(q))


@adjoint(
    linalg.solve_discrete_lyapunov,
    also=[discrete_lyapunov],
    broadcasts=True,
    samples=[case(ANY(3, 3, prepare=lambda a: a / 8), ANY(3, 3))],
)
def _discrete_lyapunov(g: Any, ans: Any, a: Any, q: Any, method: Any = None) -> Any:
    if _is_mixed(ans, a, a):
        g, a = g * solved(ans - a @ ans @ transposed(a), q), a + 0j
    dq = discrete_lyapunov(transposed(a), g, method)
    return dq @ conjugate(a) @ transposed(ans) + conjugate(transposed(dq) @ a @ ans), dq


def _is_unsigned(*coefficients: Any) -> bool:
    """Tell whether a coefficient would wrap around as SciPy negates it."""
    return any([np.issubdtype(np.result_type(each), np.unsignedinteger) for each in coefficients])  # noqa: C419


@nondifferentiable
def stability(x: Any, terms: Any, closed_loop: Any, feedback: Any, is_discrete: bool) -> float:
    """Return 1 if `x` solves a Riccati equation at a point where it has a slope, and else NaN.

    The `terms` add up to the residual, and a change in `x` moves the closed loop by `feedback`
    times as much. On the edge of stability, a Newton step for mere rounding moves its poles.
    """

    def room(loop: Any) -> Any:
        poles = np.linalg.eigvals(loop)
        return np.min(1 - np.abs(poles) if is_discrete else -poles.real, initial=np.inf)

    eps, before = np.finfo(closed_loop.dtype).eps, room(closed_loop)
    if not before > 16 * eps * np.max(np.abs(closed_loop), initial=is_discrete):
        return np.nan
    error = sum(terms) + np.diag(np.diag(sum(map(np.abs, terms)))) * eps
    if is_discrete:
        step = linalg.solve_discrete_lyapunov(dagger(closed_loop), error)
    else:
        step = linalg.solve_continuous_lyapunov(dagger(closed_loop), -error)
    after = room(closed_loop - feedback @ step @ (closed_loop if is_discrete else np.eye(len(x))))
    is_solved = np.max(np.abs(step), initial=0) <= 0.01 * np.max(np.abs(x), initial=0)
    return 1.0 if is_solved and not abs(after - before) > 0.003 * before else np.nan


def _regulator(solve: Any) -> Any:
    """Describe a Riccati equation, whose weights SciPy requires to be symmetric."""

    def call(a: Any, b: Any, q: Any, r: Any) -> Any:
        return solve(a, b, q + q.T, r + r.T)

    weight = regular(2, 2, domain=REAL)
    return [via(call, REAL(2, 2), weight, weight, weight)]


@adjoint(linalg.solve_continuous_are, samples=_regulator(linalg.solve_continuous_are))
def _continuous_are(g: Any, ans: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    x, a, b, weight = (
        conjugate(unstacked(ans)),
        conjugate(a),
        conjugate(b),
        conjugate(np.atleast_2d(r)),
    )
    gain = np.linalg.solve(weight, dagger(b) @ x)
    closed_loop = a - b @ gain
    if _is_unsigned(a, b, q):
        g = g * solved(-(dagger(a) @ x) - x @ closed_loop, conjugate(q))
    dq = _solve_sylvester(closed_loop, dagger(closed_loop), -(g + dagger(g)) / 2)
    terms = [dagger(a) @ x, x @ closed_loop, conjugate(np.atleast_2d(q))]
    dq = dq * stability(x, terms, closed_loop, b @ np.linalg.solve(weight, dagger(b)), False)
    return _with_gain(2 * x @ dq, dq, gain, r)


@adjoint(linalg.solve_discrete_are, samples=_regulator(linalg.solve_discrete_are))
def _discrete_are(g: Any, ans: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    x, a, b = conjugate(unstacked(ans)), conjugate(a), conjugate(b)
    weight = conjugate(r) + dagger(b) @ x @ b
    gain = np.linalg.solve(weight, dagger(b) @ x @ a)
    closed_loop = a - b @ gain
    if _is_unsigned(a, b, q):
        g = g * solved(x - dagger(a) @ x @ closed_loop, conjugate(q))
    terms = [dagger(a) @ x @ closed_loop, -x, conjugate(np.atleast_2d(q))]
    is_stable = stability(x, terms, closed_loop, b @ np.linalg.solve(weight, dagger(b)), True)
    dq = discrete_lyapunov(closed_loop * (is_stable == 1), (g + dagger(g)) / 2) * is_stable
    return _with_gain(2 * x @ closed_loop @ dq, dq, gain, r)


def _with_gain(da: Any, dq: Any, gain: Any, r: Any) -> Any:
    """Return all four cotangents. The gain is optimal, so its own change has no effect."""
    return da, -da @ dagger(gain), dq, np.reshape(gain @ dq @ dagger(gain), np.shape(r))
