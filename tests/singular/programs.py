"""Smooth functions, written as people write them, at the points where that hides their slopes.

Each has a twin: the same function by a formula with no singular point, which takes complex
numbers. The expected derivatives are the twin's, by the complex step and by Cauchy's formula.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats
from scipy.spatial import distance


class Program(NamedTuple):
    f: Callable
    point: object
    twin: Callable
    #: The highest order to which it is smooth there.
    order: int


PROGRAMS = {}


def at(point, twin, order=2):
    def register(f):
        PROGRAMS[f.__name__] = Program(f, point, twin, order)
        return f

    return register


def series(coefficients, x):
    """Sum `coefficients(n) * x**n`, for a number or a matrix."""
    power, total = (np.eye(len(x)), 0 * x) if np.ndim(x) == 2 else (1, 0)
    for n in range(30):
        total = total + coefficients(n) * power
        power = power @ x if np.ndim(x) == 2 else power * x
    return total


def exponential(a):
    return series(lambda n: 1 / math.factorial(n), a)


def logarithm_near_identity(a):
    return series(lambda n: n and (-1) ** (n + 1) / n, a - np.eye(len(a)))


def power_near_identity(a, p):
    return exponential(p * logarithm_near_identity(a))


WEIGHTS = np.array([[1.0, 0.3, -0.7], [0.2, -1.1, 0.5], [0.9, 0.4, 0.6]])
TIMES = np.array([0.5, 1.0, 2.0, 3.5])
READINGS = np.array([0.4, 1.3, 1.7, 3.9])
SITES = np.array([[0.1, 0.4], [0.9, 0.3], [0.5, 1.2], [0.1, 0.4]])
HEIGHTS = np.array([1.0, -2.0, 0.5, 0.7])

# Mechanics.


@at(np.eye(3), lambda f: np.sum(WEIGHTS * logarithm_near_identity(f.T @ f)) / 2)
def hencky_strain(f):
    squares, axes = np.linalg.eigh(f.T @ f)
    return np.sum(WEIGHTS * (axes @ np.diag(0.5 * np.log(squares)) @ axes.T))


def _hencky_energy(f):
    strain = logarithm_near_identity(f.T @ f) / 2
    return 80.0 * np.sum(strain * strain) + 60.0 * np.trace(strain) ** 2


@at(np.eye(3), _hencky_energy)
def hencky_energy(f):
    squares, axes = np.linalg.eigh(f.T @ f)
    strain = (axes * (0.5 * np.log(squares))) @ axes.T
    return 80.0 * np.sum(strain * strain) + 60.0 * np.trace(strain) ** 2


@at(np.eye(3), lambda f: 0.63 / 1.3 * (np.trace(power_near_identity(f.T @ f, 0.65)) - 3))
def ogden_energy(f):
    stretches = np.sqrt(np.linalg.eigvalsh(f.T @ f))
    return 0.63 / 1.3 * (np.sum(stretches**1.3) - 3)


@at(np.eye(2), lambda f: np.sum(f * f) - 2 * np.trace(power_near_identity(f.T @ f, 0.5)) + 2)
def corotated_energy(f):
    return np.sum((np.linalg.svd(f, compute_uv=False) - 1) ** 2)


@at(np.eye(3), lambda f: np.sum(WEIGHTS * power_near_identity(f.T @ f, 0.5)))
def stretch_tensor(f):
    _, s, vh = np.linalg.svd(f)
    return np.sum(WEIGHTS * (vh.T @ np.diag(s) @ vh))


@at(np.eye(3), lambda f: np.sum(WEIGHTS * (f @ power_near_identity(f.T @ f, -0.5))))
def polar_rotation(f):
    u, _, vh = np.linalg.svd(f)
    return np.sum(WEIGHTS * (u @ vh))


@at(1.3, lambda s: np.log(s) * (WEIGHTS[0, 0] - (WEIGHTS[1, 1] + WEIGHTS[2, 2]) / 2))
def uniaxial_log_strain(s):
    squares, axes = np.linalg.eigh(np.diag(np.array([s * s, 1 / s, 1 / s])))
    return np.sum(WEIGHTS * (axes @ np.diag(0.5 * np.log(squares)) @ axes.T))


@at(np.zeros(3), lambda e: 2 * (e[0] ** 2 + e[1] ** 2 + 2 * e[2] ** 2))
def tension_and_compression_energy(e):
    principal = np.linalg.eigvalsh(np.array([[e[0], e[2]], [e[2], e[1]]]))
    return 2 * np.sum(np.maximum(principal, 0) ** 2) + 2 * np.sum(np.minimum(principal, 0) ** 2)


@at(np.zeros(3), lambda u: 2.5 * np.sum(u * u) - 3 * u[2])
def spring_of_no_length(u):
    return 2.5 * np.linalg.norm(u) ** 2 - 3 * u[2]


def _von_mises_squared(s):
    return s[0] ** 2 - s[0] * s[1] + s[1] ** 2 + 3 * s[2] ** 2


@at(np.zeros(3), lambda s: _von_mises_squared(s) / 6 + s[0])
def distortion_energy(s):
    equivalent = np.sqrt(s[0] ** 2 - s[0] * s[1] + s[1] ** 2 + 3 * s[2] ** 2)
    return equivalent**2 / 6 + s[0]


def _fall(p):
    return p[1] * 4 * series(lambda n: 1 / math.factorial(n + 2), -2 * p[0])


@at(np.array([0.0, 9.81]), _fall)
def fall_with_optional_drag(p):
    drag, gravity = p
    if drag == 0:
        return 0.5 * gravity * 2.0**2
    return gravity / drag * (2.0 - (1 - np.exp(-drag * 2.0)) / drag)


def _oscillator(p, always=True):
    x, v = 1.0, 0.0
    for _ in range(40):
        force = -p[0] * x
        if always or p[1]:
            force = force - p[1] * v
        v = v + 0.05 * force
        x = x + 0.05 * v
    return x


@at(np.array([2.0, 0.0]), _oscillator)
def oscillator_with_optional_damping(p):
    return _oscillator(p, always=False)


@at(np.array([2.0, 1.0]), lambda p: np.trace(exponential(np.array([[0, 1], [-p[1], -p[0]]]))))
def critically_damped_modes(p):
    poles = np.linalg.eigvals(np.array([[0.0, 1.0], [-p[1], -p[0]]]))
    return np.sum(np.exp(poles)).real


# Geometry.


def _cross_matrix(w):
    return np.array([[0.0, -w[2], w[1]], [w[2], 0.0, -w[0]], [-w[1], w[0], 0.0]])


def _rotation(w):
    return np.sum(WEIGHTS * exponential(_cross_matrix(w)))


@at(np.zeros(3), _rotation)
def rodrigues_with_a_tolerance(w):
    angle = np.linalg.norm(w)
    if angle < 1e-12:
        return np.sum(WEIGHTS * np.eye(3))
    k = _cross_matrix(w / angle)
    return np.sum(WEIGHTS * (np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k))


@at(np.zeros(3), _rotation)
def rodrigues_if_it_turns(w):
    rotation, angle = np.eye(3), math.sqrt(w @ w)
    if angle > 0:
        k = _cross_matrix(w)
        rotation = rotation + math.sin(angle) / angle * k + (1 - math.cos(angle)) / angle**2 * k @ k
    return np.sum(WEIGHTS * rotation)


def _quaternion(w):
    square = -np.sum(w * w) / 4
    vector = w / 2 * series(lambda n: 1 / math.factorial(2 * n + 1), square)
    return series(lambda n: 1 / math.factorial(2 * n), square) + vector @ WEIGHTS[0]


@at(np.zeros(3), _quaternion)
def quaternion_with_a_safe_axis(w):
    angle = np.linalg.norm(w)
    axis = w / np.maximum(angle, 1e-12)
    return np.cos(angle / 2) + np.sin(angle / 2) * axis @ WEIGHTS[0]


def _arc(p):
    square = -(p[1] ** 2)
    ahead = series(lambda n: 1 / math.factorial(2 * n + 1), square)
    return p[0] * (ahead + 2 * p[1] * series(lambda n: 1 / math.factorial(2 * n + 2), square))


@at(np.array([1.5, 0.0]), _arc)
def vehicle_on_an_arc(p):
    speed, turn = p
    if abs(turn) < 1e-9:
        return speed
    return speed / turn * np.sin(turn) + 2 * speed / turn * (1 - np.cos(turn))


@at(0.0, lambda turn: turn**2)
def squared_angle_of_a_rotation(turn):
    trace = 2 * np.cos(turn) + 1
    return np.arccos(np.clip((trace - 1) / 2, -1.0, 1.0)) ** 2


@at(0.7, lambda turn: (turn - 0.7) ** 2 + turn)
def squared_angle_to_a_target(turn):
    cosine = math.cos(turn) * math.cos(0.7) + math.sin(turn) * math.sin(0.7)
    return math.acos(max(-1.0, min(1.0, cosine))) ** 2 + turn


@at(np.zeros(2), lambda p: 3 * p[0] + p[1] + p[0] ** 2 + p[1] ** 2)
def through_polar_coordinates(p):
    radius, angle = np.hypot(p[0], p[1]), np.arctan2(p[1], p[0])
    return 3 * radius * np.cos(angle) + radius * np.sin(angle) + radius**2


def _fisheye(p):
    return (p[0] + 2 * p[1]) * series(lambda n: (-1) ** n / (2 * n + 1), p[0] ** 2 + p[1] ** 2)


@at(np.zeros(2), _fisheye)
def fisheye_on_the_axis(p):
    radius = np.sqrt(np.sum(p**2))
    scale = np.where(radius > 0, np.arctan(radius) / np.where(radius > 0, radius, 1.0), 1.0)
    return (p[0] + 2 * p[1]) * scale


@at(np.array([[1.0, 2], [2, 4], [3, 6]]), lambda a: np.sum(np.sin(a)))
def collinear_columns_put_together(a):
    q, r = np.linalg.qr(a)
    return np.sum(np.sin(q @ r))


@at(np.zeros((3, 2)), lambda a: np.sum(WEIGHTS[:, :2] * a) + np.sum(a * a))
def zero_matrix_put_together(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum(WEIGHTS[:, :2] * ((u * s) @ vh)) + np.sum(s**2)


@at(0.0, lambda x: series(lambda n: 1 / math.factorial(2 * n + 1), -x * x))
def guarded_sinc(x):
    return 1.0 if x == 0 else np.sin(x) / x


@at(0.0, lambda x: x + x**3 / 3)
def by_sign_and_size(x):
    return np.sign(x) * (np.abs(x) + np.abs(x) ** 3 / 3)


# Statistics.

DESIGN = np.stack([np.ones(4), TIMES], axis=1)


@at(np.array([1.0, 2.0]), lambda w: np.sum((DESIGN @ w - DESIGN @ [1.0, 2.0]) ** 2))
def least_squares_at_an_exact_fit(w):
    return np.linalg.norm(DESIGN @ w - (1.0 + 2.0 * TIMES)) ** 2


LABELS = np.array([0.0, 1.0, 0.0, 1.0])


def _logistic_loss(w):
    return np.sum(np.log(1 + np.exp(DESIGN @ w)) - DESIGN @ w * LABELS)


@at(np.zeros(2), _logistic_loss)
def stable_logistic_loss(w):
    z = DESIGN @ w
    return np.sum(np.maximum(z, 0) - z * LABELS + np.log1p(np.exp(-np.abs(z))))


@at(np.zeros(2), _logistic_loss)
def stable_logistic_loss_in_a_loop(w):
    total = 0.0
    for i in range(len(LABELS)):
        z = w[0] + w[1] * TIMES[i]
        total += max(z, 0.0) - z * LABELS[i] + math.log1p(math.exp(-abs(z)))
    return total


@at(np.zeros(2), lambda w: np.sum((1 / (1 + np.exp(-DESIGN @ w)) - LABELS) ** 2))
def stable_sigmoid(w):
    z = DESIGN @ w
    small = np.exp(-np.abs(z))
    return np.sum((np.where(z >= 0, 1 / (1 + small), small / (1 + small)) - LABELS) ** 2)


def _box_cox(power):
    logs = np.log(READINGS)
    return np.sum((logs * series(lambda n: 1 / math.factorial(n + 1), power * logs) - TIMES) ** 2)


@at(0.0, _box_cox)
def box_cox(power):
    y = np.log(READINGS) if power == 0 else (READINGS**power - 1) / power
    return np.sum((y - TIMES) ** 2)


def _extremes(p):
    z = (READINGS - p[0]) / 4
    y = z * series(lambda n: (-1) ** n / (n + 1), p[1] * z)
    return np.sum((1 + p[1]) * y + np.exp(-y))


@at(np.array([1.0, 0.0]), _extremes)
def extreme_values_from_gumbel(p):
    z, shape = (READINGS - p[0]) / 4, p[1]
    if np.isclose(shape, 0.0):
        return np.sum(z + np.exp(-z))
    t = 1 + shape * z
    return np.sum((1 + 1 / shape) * np.log(t) + t ** (-1 / shape))


@at(
    1.0,
    lambda risk: np.sum(
        np.log(READINGS)
        * series(lambda n: 1 / math.factorial(n + 1), (1 - risk) * np.log(READINGS))
    ),
)
def utility_at_unit_risk_aversion(risk):
    if risk == 1:
        return np.sum(np.log(READINGS))
    return np.sum((READINGS ** (1 - risk) - 1) / (1 - risk))


_GAPS = SITES[:, None] - SITES[None]
_APART = np.any(_GAPS != 0, axis=-1)


def _process(kernel):
    def loss(scales):
        r = np.sqrt(np.sum((_GAPS / scales) ** 2, axis=-1) + ~_APART) * _APART
        return HEIGHTS @ np.linalg.solve(kernel(r) + 0.1 * np.eye(4), HEIGHTS)

    return loss


def _matern(r):
    return (1 + math.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-math.sqrt(5) * r)


@at(np.array([0.8, 1.3]), _process(_matern))
def matern_with_scales_inside_the_root(scales):
    r = np.sqrt(np.sum(((SITES[:, None] - SITES[None]) / scales) ** 2, axis=-1))
    return HEIGHTS @ np.linalg.solve(_matern(r) + 0.1 * np.eye(4), HEIGHTS)


@at(0.8, _process(lambda r: np.exp(-r)))
def exponential_kernel_in_loops(scale):
    k = 0.1 * np.eye(4)
    for i in range(4):
        for j in range(4):
            dx, dy = SITES[i] - SITES[j]
            k[i, j] += math.exp(-(((dx * dx + dy * dy) / scale**2) ** 0.5))
    return HEIGHTS @ np.linalg.solve(k, HEIGHTS)


@at(np.array([0.5, 2.0]), _process(_matern))
def matern_from_expanded_squares(scales):
    x = SITES / scales
    squares = np.sum(x**2, axis=1)
    r = np.sqrt(np.maximum(squares[:, None] + squares[None] - 2 * x @ x.T, 0))
    return HEIGHTS @ np.linalg.solve(_matern(r) + 0.1 * np.eye(4), HEIGHTS)


@at(np.array([0.8, 1.3]), _process(_matern))
def matern_from_cdist(scales):
    r = distance.cdist(SITES / scales, SITES / scales)
    return HEIGHTS @ np.linalg.solve(_matern(r) + 0.1 * np.eye(4), HEIGHTS)


@at(SITES[1], lambda x: HEIGHTS @ np.exp(-np.sum((SITES - x) ** 2, axis=1) / 0.49))
def gaussian_prediction_at_a_site(x):
    r = np.sqrt(np.sum((SITES - x) ** 2, axis=1)) / 0.7
    return HEIGHTS @ np.exp(-(r**2))


def _matern_prediction(x):
    """Near its own site, the kernel is `1 - 5 r**2 / 6`, to third order."""
    others = [0, 2, 3]
    r = np.sqrt(np.sum((SITES[others] - x) ** 2, axis=1))
    return HEIGHTS[others] @ _matern(r) + HEIGHTS[1] * (1 - 5 * np.sum((SITES[1] - x) ** 2) / 6)


@at(SITES[1], _matern_prediction)
def matern_prediction_at_a_site(x):
    return HEIGHTS @ _matern(np.linalg.norm(SITES - x, axis=1))


AFTER, BEFORE = np.array([0.0, 1.0, 4.0]), np.array([2.0, 3.0, np.inf])


def _censored(survival):
    def loss(p):
        after, before = (
            [1, survival(p, 1.0), survival(p, 4.0)],
            [survival(p, 2.0), survival(p, 3.0), 0],
        )
        return -np.sum(np.log(np.subtract(after, before)))

    return loss


def _weibull(p, t):
    return np.exp(-((t / p[0]) ** p[1]))


@at(np.array([3.0, 0.7]), _censored(_weibull))
def censored_weibull(p):
    return -np.sum(np.log(_weibull(p, AFTER) - _weibull(p, BEFORE)))


@at(np.array([3.0, 0.7]), _censored(_weibull))
def censored_weibull_from_scipy(p):
    after = stats.weibull_min.sf(AFTER, p[1], scale=p[0])
    return -np.sum(np.log(after - stats.weibull_min.sf(BEFORE, p[1], scale=p[0])))


def _lognormal(p, t):
    return special.ndtr(-np.log(t / p[0]) / p[1])


@at(np.array([3.0, 0.7]), _censored(_lognormal))
def censored_lognormal(p):
    with np.errstate(divide="ignore"):
        return -np.sum(np.log(_lognormal(p, AFTER) - _lognormal(p, BEFORE)))


def _log_logistic(p, t):
    return 1 / (1 + (t / p[0]) ** p[1])


@at(np.array([3.0, 0.7]), _censored(_log_logistic))
def censored_log_logistic(p):
    return -np.sum(np.log(_log_logistic(p, AFTER) - _log_logistic(p, BEFORE)))


@at(0.4, _censored(lambda rate, t: np.exp(-rate * t)))
def censored_exponential(rate):
    return -np.sum(np.log(np.exp(-rate * AFTER) - np.exp(-rate * BEFORE)))


@at(0.4, _censored(lambda rate, t: 1 - np.tanh(rate * t)))
def censored_half_logistic(rate):
    return -np.sum(np.log(np.tanh(rate * BEFORE) - np.tanh(rate * AFTER)))


@at(np.array([3.0]), _censored(lambda p, t: np.exp(-t / p[0]) * (1 + t / p[0])))
def censored_gamma(p):
    return -np.sum(
        np.log(special.gammainc(2.0, BEFORE / p[0]) - special.gammainc(2.0, AFTER / p[0]))
    )


def _components(v):
    k = v[0] * np.outer(TIMES, TIMES) + v[1] * np.eye(4)
    return READINGS @ np.linalg.solve(k, READINGS)


@at(np.array([0.0, 5.0]), _components, order=1)
def variance_component_at_its_bound(v):
    deviations = np.sqrt(v)
    loading = deviations[0] * TIMES
    k = np.outer(loading, loading) + deviations[1] ** 2 * np.eye(4)
    return READINGS @ np.linalg.solve(k, READINGS)


@at(np.zeros(3), lambda w: np.sum((READINGS - np.stack([TIMES**n for n in range(3)], 1) @ w) ** 2))
def only_the_terms_in_use(w):
    fitted = np.zeros(4)
    for n in np.flatnonzero(w):
        fitted += w[n] * TIMES**n
    return np.sum((READINGS - fitted) ** 2)


@at(np.full(3, 2.0), lambda x: np.mean((x - np.mean(x)) ** 2) + x[0])
def squared_deviation_of_equal_readings(x):
    return np.std(x) ** 2 + x[0]


@at(np.zeros((3, 3)), lambda a: np.sum(WEIGHTS * exponential(a + a.T)))
def covariance_from_its_logarithm(a):
    w, v = linalg.eigh(a + a.T)
    return np.sum(WEIGHTS * (v @ np.diag(np.exp(w)) @ v.T))


# Chemistry.


def _intermediate(k):
    gap = (k[0] - k[1]) * TIMES
    return np.sum(
        k[0] * TIMES * np.exp(-k[0] * TIMES) * series(lambda n: 1 / math.factorial(n + 1), gap)
    )


@at(np.array([0.6, 0.6]), _intermediate)
def consecutive_reactions_at_equal_rates(k):
    if k[0] == k[1]:
        return np.sum(k[0] * TIMES * np.exp(-k[0] * TIMES))
    return np.sum(k[0] / (k[1] - k[0]) * (np.exp(-k[0] * TIMES) - np.exp(-k[1] * TIMES)))


@at(np.array([30.0, 30.0]), lambda d: d[1] / series(lambda n: (-1) ** n / (n + 1), d[0] / d[1] - 1))
def log_mean_temperature_difference(d):
    if math.isclose(d[0], d[1]):
        return d[0]
    return (d[0] - d[1]) / math.log(d[0] / d[1])


@at(0.0, lambda v: 1 / series(lambda n: 1 / math.factorial(n + 1), -v / 2))
def flux_at_no_voltage(v):
    x = np.array([v / 2])
    flux = np.ones(1)
    away = x != 0
    flux[away] = x[away] / (1 - np.exp(-x[away]))
    return flux[0]


RING = np.roll(np.eye(6), 1, axis=1)


def _ring_density(e):
    return exponential(-0.5 * (np.diag(e) - RING - RING.T))[0, 1]


@at(np.zeros(6), _ring_density)
def thermal_density_of_a_ring(e):
    levels, orbitals = np.linalg.eigh(np.diag(e) - RING - RING.T)
    return ((orbitals * np.exp(-0.5 * levels)) @ orbitals.T)[0, 1]


@at(np.zeros(6), lambda e: np.log(np.trace(exponential(RING + RING.T - np.diag(e)))))
def free_energy_of_a_ring(e):
    return np.log(np.sum(np.exp(-np.linalg.eigvalsh(np.diag(e) - RING - RING.T))))


def _overlap(s):
    return np.eye(3) + np.array([[0, s[0], s[1]], [s[0], 0, s[2]], [s[1], s[2], 0]])


@at(np.zeros(3), lambda s: np.sum(WEIGHTS * power_near_identity(_overlap(s), -0.5)))
def symmetric_orthogonalisation(s):
    w, v = np.linalg.eigh(_overlap(s))
    return np.sum(WEIGHTS * (v @ np.diag(w**-0.5) @ v.T))


SPINS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


@at(
    np.zeros(3),
    lambda b: (
        b[1] * series(lambda n: 1 / math.factorial(2 * n + 1), -b @ b) * -1
        + series(lambda n: 1 / math.factorial(2 * n), -b @ b)
    ),
)
def spin_in_no_field(b):
    energies, states = np.linalg.eigh(np.tensordot(b, SPINS, 1))
    evolution = (states * np.exp(-1j * energies)) @ states.conj().T
    return (evolution[0, 1] + evolution[0, 0]).real


DOSES = np.array([0.0, 0.3, 1.0, 3.0])


def _hill(p, doses):
    return p[0] * (doses / p[1]) ** p[2] / (1 + (doses / p[1]) ** p[2])


@at(np.array([4.0, 1.2, 0.8]), lambda p: 0.16 + np.sum((_hill(p, DOSES[1:]) - READINGS[1:]) ** 2))
def response_with_a_dose_of_zero(p):
    return np.sum((_hill(p, DOSES) - READINGS) ** 2)


@at(np.zeros(2), lambda u: (u[0] ** 2 + u[1] ** 2) / 2 + u[0])
def restraint_at_its_anchor(u):
    return 0.5 * math.dist(u, (0.0, 0.0)) ** 2 + u[0]


@at(0.0, lambda x: np.exp(x))
def series_that_stops_at_a_small_term(x):
    total, term, n = 0.0, 1.0, 0
    while abs(term) > 1e-17:
        total += term
        n += 1
        term = term * x / n
    return total


@at(1.0, lambda a: a ** (1 / 3))
def iteration_that_starts_at_its_solution(a):
    y = 1.0
    while True:
        better = (a / y) ** 0.5
        if abs(better - y) < 1e-13:
            return better
        y = better
