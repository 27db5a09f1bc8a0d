"""Derivatives through SciPy's solvers, beside one plain solve or an adjoint written by hand."""

import numpy as np
from scipy import integrate, optimize, sparse
from scipy.sparse import linalg

import tapec
from benchmarks.pairs.pair import Pair, differences

rng = np.random.default_rng(0)


def through(transform, model, p, at_most, rtol=1e-3):
    """`model(p, tolerance)` at its usual tolerance, judged by differences at a tight one."""
    return Pair(
        transform(model),
        model,
        (p,),
        at_most,
        lambda p: differences(lambda q: model(q, 1e-12), p),
        rtol,
    )


def case_epidemic_odeint():
    def slope(y, t, contact, recovery):
        new = contact * y[0] * y[1]
        return [-new, new - recovery * y[1]]

    def misfit(p, tolerance=1.5e-8):
        path = integrate.odeint(
            slope, [0.99, 0.01], np.arange(60.0), tuple(p), rtol=tolerance, atol=tolerance
        )
        return np.sum((path[:, 1] - 0.1) ** 2)

    return through(tapec.grad, misfit, np.array([0.4, 0.1]), 2.5)


def case_stiff_kinetics_bdf():
    def slope(t, y, k):
        a, b, c = y
        return [-k[0] * a + k[2] * b * c, k[0] * a - k[2] * b * c - k[1] * b**2, k[1] * b**2]

    def misfit(log_k, tolerance=1e-7):
        options = {"t_eval": np.logspace(-3, 3, 30), "rtol": tolerance, "atol": tolerance * 1e-3}
        method = "BDF" if tolerance > 1e-10 else "LSODA"
        run = integrate.solve_ivp(
            slope, (0, 1e3), [1.0, 0, 0], method, args=(np.exp(log_k),), **options
        )
        return np.sum(run.y[0] ** 2 + 1e4 * run.y[1])

    return through(tapec.grad, misfit, np.log([0.04, 3e7, 1e4]), 1.5)


def case_drug_jacobian_lsoda():
    def slope(t, y, p):
        gut, blood, tissue = y
        exchange = p[1] * blood - p[2] * tissue
        return np.array(
            [-p[0] * gut, p[0] * gut - exchange - p[3] * blood / (p[4] + blood), exchange]
        )

    def levels(p, tolerance=1e-7):
        options = {"t_eval": np.linspace(0.5, 24, 12), "rtol": tolerance, "atol": tolerance}
        return integrate.solve_ivp(slope, (0, 24), [100.0, 0, 0], "LSODA", args=(p,), **options).y[
            1
        ]

    return through(tapec.jacobian, levels, np.array([1.2, 50.0, 30.0, 8.0, 10.0]), 2)


def case_many_parameters_rk45():
    def misfit(p, tolerance=1e-7):
        coupling = p.reshape(12, 12)
        run = integrate.solve_ivp(
            lambda t, y: np.tanh(coupling @ y) - y,
            (0, 5),
            np.linspace(-1, 1, 12),
            rtol=tolerance,
            atol=tolerance,
        )
        return np.sum(run.y[:, -1] ** 2)

    return through(tapec.grad, misfit, rng.normal(size=144) / 3, 1.5)


def case_roots_in_a_loop():
    def excess(current, volts, p):
        return p[0] - 1e-9 * np.expm1((volts + p[1] * current) / p[2]) - current

    def misfit(p, tolerance=1e-12):
        total = 0.0
        for volts in np.linspace(0.0, 0.6, 100):
            total += optimize.brentq(excess, -20, 10, (volts, p)) ** 2
        return total

    return through(tapec.grad, misfit, np.array([3.0, 0.02, 0.03]), 1.5)


def case_integrals_in_a_loop():
    def misfit(p, tolerance=1.5e-8):
        def slowness(z):
            return 1 / np.sqrt(p[0] * (1 + z) ** 3 + (1 - p[0]) * (1 + z) ** (3 * (1 + p[1])))

        return sum(np.log(integrate.quad(slowness, 0, z)[0]) ** 2 for z in np.linspace(0.1, 2, 50))

    return through(tapec.grad, misfit, np.array([0.3, -0.9]), 1.5)


def case_nested_integrals():
    def volume(p, tolerance=None):
        def strip(x):
            return integrate.quad(lambda y: np.exp(-p[0] * x * y), 0, p[1] * x)[0]

        return integrate.quad(strip, 0, p[2])[0]

    return through(tapec.grad, volume, np.array([0.7, 1.3, 0.4]), 2)


def case_method_of_lines():
    n = 300
    laplacian = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n), format="csr") * n**2
    start = np.sin(np.linspace(0, np.pi, n))

    def misfit(p, tolerance=1e-6):
        def slope(t, u):
            return p[0] * (laplacian @ u) + p[1] * u * (1 - u)

        options = {"jac_sparsity": laplacian, "rtol": tolerance, "atol": tolerance}
        return np.sum(integrate.solve_ivp(slope, (0, 1), start, "BDF", [1.0], **options).y ** 2)

    return through(tapec.grad, misfit, np.array([0.1, 2.0]), 2)


def case_banded_odeint():
    def slope(u, t, p):
        curvature = -2 * u
        curvature[1:] += u[:-1]
        curvature[:-1] += u[1:]
        return p[0] * curvature - p[1] * u * u + 1

    def misfit(p, tolerance=1.5e-8):
        options = {"ml": 1, "mu": 1, "rtol": tolerance, "atol": tolerance, "mxstep": 9000}
        return np.sum(integrate.odeint(slope, np.zeros(300), [0, 0.5, 1], (p,), **options))

    return through(tapec.grad, misfit, np.array([1400.0, 1.3]), 2.5)


def case_short_solves_in_a_loop():
    def slope(y, t, p):
        return [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]]

    def trough(p, tolerance=1.5e-8):
        y = np.zeros(2)
        for _ in range(10):
            y[0] += p[2]
            y = integrate.odeint(slope, y, [0, 1], (p,), rtol=tolerance, atol=tolerance)[-1]
        return y[1]

    return through(tapec.grad, trough, np.array([0.7, 1.3, 0.4]), 2.5)


def case_steps_with_one_factorisation():
    n = 5000
    laplacian = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n), format="csc")

    def energy(p, tolerance=None):
        factors = linalg.splu(sparse.identity(n, format="csc") - p[0] * laplacian)
        u = np.sin(np.linspace(0, 90, n))
        for _ in range(100):
            u = factors.solve(u - p[1] * u * u * u)
        return u @ u

    return through(tapec.grad, energy, np.array([5.0, 0.01]), 3)


def case_finite_elements():
    nodes = np.arange(121 * 41).reshape(121, 41)
    corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], axis=-1)
    freedoms = (2 * corners[..., None] + np.arange(2)).reshape(-1, 8)
    rows, columns = np.repeat(freedoms, 8, axis=1).ravel(), np.tile(freedoms, 8).ravel()
    element = np.eye(8) - 0.12
    free, load = np.arange(82, 2 * nodes.size), np.ones(2 * nodes.size)

    def solved(density):
        entries = np.outer(1e-3 + density**3, element).ravel()
        matrix = sparse.coo_matrix((entries, (rows, columns))).tocsc()
        matrix = (matrix + matrix.T) / 2
        u = np.zeros(len(load))
        u[free] = linalg.spsolve(matrix[free, :][:, free], load[free])
        return u

    def by_hand(density):
        u = solved(density)
        return load @ u, -3 * density**2 * np.sum(u[freedoms] @ element * u[freedoms], axis=1)

    ours = tapec.value_and_grad(lambda density: load @ solved(density))
    return Pair(ours, by_hand, (rng.uniform(0.3, 1, len(freedoms)),), 1.3, rtol=1e-7)


def case_assembly_in_a_loop():
    def compliance(stiffness, tolerance=None):
        n = len(stiffness)
        matrix = sparse.lil_matrix((n + 1, n + 1))
        for i in range(n):
            matrix[i : i + 2, i : i + 2] += stiffness[i] * np.array([[1.0, -1.0], [-1.0, 1.0]])
        matrix[0, :] = 0
        matrix[0, 0] = 1
        return linalg.spsolve(matrix.tocsr(), np.ones(n + 1)).sum()

    return through(tapec.grad, compliance, np.linspace(1, 2, 40), 3)


def case_implicit_on_a_mesh():
    n = 2000
    laplacian = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n)).tocsr()

    def residual(u, c):
        return laplacian @ u + c * u + u**3 - 1.0

    def newton(c):
        u = np.ones(n)
        for _ in range(8):
            u -= linalg.spsolve(laplacian + sparse.diags(c + 3 * u**2), residual(u, c))
        return u

    def by_hand(c):
        u = newton(c)
        return u @ u, -u * linalg.spsolve(laplacian + sparse.diags(c + 3 * u**2), 2 * u)

    solved = tapec.implicit(residual)(newton)
    return Pair(
        tapec.value_and_grad(lambda c: np.sum(solved(c) ** 2)),
        by_hand,
        (np.ones(n),),
        1.5,
        rtol=1e-7,
    )
