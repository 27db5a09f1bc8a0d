"""Singular points inside each kind of control flow, and inside functions that others define."""

import contextlib
import math

import numpy as np
import pytest
from scipy import linalg, special, stats
from scipy.spatial.transform import Rotation

import tapec

SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


def optional(k):
    return 1.0 + 3 * k if k != 0 else 1.0


def checkpointed(k):
    product = 1.0
    for _ in tapec.checkpoint(range(6)):
        product = product * optional(k)
    return product


def recursive(k, depth=3):
    return optional(k) if depth == 0 else optional(k) * recursive(k, depth - 1)


def by_three_signs(k):
    if k > 0:
        return 2 * k
    if k < 0:
        return np.sin(2 * k)
    return 0.0


def by_three_regimes(k):
    damping = 1 + k
    if damping < 1:
        return np.cos(np.sqrt(1 - damping**2))
    if damping > 1:
        return np.cosh(np.sqrt(damping**2 - 1))
    return 1.0


def by_the_larger_of_two(k):
    a, b = 3 * k, k
    if a > b:
        return a - b
    if b > a:
        return -(b - a)
    return 0.0


def angle_if(is_aligned):
    def angle(k):
        cosine = np.cos(2 * k)
        if is_aligned(cosine):
            return 0.0
        return np.sin(2 * k) * np.arccos(cosine) / np.sqrt(1 - cosine**2)

    return angle


def by_a_band(k):
    return 0.0 if -1e-12 < k < 1e-12 else np.sin(2 * k)


def by_a_list(k):
    return 0.0 if k in (0, 1) else 2 * k * (1 - k)


def by_an_exception(k):
    try:
        return math.expm1(2 * k) / math.sin(k)
    except ZeroDivisionError:
        return 2.0


def by_a_suppressed_exception(k):
    with contextlib.suppress(ZeroDivisionError):
        return math.expm1(2 * k) / math.sin(k)
    return 2.0


@np.errstate(invalid="ignore")
def by_a_nan(k):
    ratio = np.expm1(2 * k) / np.sin(k)
    return 2.0 if np.isnan(ratio) else ratio


def by_a_mask(k):
    z, ratios = k * np.array([1.0, 3.0]), np.ones(2)
    mask = z.astype(bool)
    ratios[mask] = np.expm1(z[mask]) / z[mask]
    return np.sum(ratios)


def once_for_each_distinct_value(k):
    values, places = np.unique(k * np.array([1.0, 3.0]), return_inverse=True)
    return np.exp(values)[places] @ [1.0, 10.0]


def in_steps_up_to_an_end(k):
    y, t, end = 1.0, 0.0, 1.0 + k
    while t < end:
        h = min(0.25, end - t)
        y, t = y * math.exp(h), t + h
    return y


def in_enough_steps(k):
    y, steps = 1.0, math.ceil(abs(k) / 0.1)
    for _ in range(steps):
        y *= math.exp(k / steps)
    return y


def determinant_by_its_logarithm(k):
    sign, size = np.linalg.slogdet(np.diag([k, 2.0]))
    return sign * np.exp(size)


def logarithms_in_a_loop(s):
    total = 0.0
    for i in range(3):
        w, v = np.linalg.eigh(np.eye(2) * (i + 1) + s * SWAP)
        total += ((v * np.log(w)) @ v.T)[0, 1]
    return total


def generalised_logarithm(s):
    w, v = linalg.eigh(np.eye(2) + s * SWAP, np.eye(2))
    return ((v * np.log(w)) @ v.T)[0, 1]


def general_logarithm(s):
    w, v = np.linalg.eig(np.eye(2) + s * SWAP)
    return ((v * np.log(w)) @ np.linalg.inv(v))[0, 1].real


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (checkpointed, 18),
        (recursive, 12),
        (by_three_signs, 2),
        (by_three_regimes, 1),
        (by_the_larger_of_two, 2),
        (angle_if(lambda cosine: cosine >= 1), 2),
        (angle_if(lambda cosine: cosine > 1 - 1e-12), 2),
        (angle_if(lambda cosine: 1 - cosine < 1e-12), 2),
        (by_a_band, 2),
        (by_a_list, 2),
        (by_an_exception, 2),
        (by_a_suppressed_exception, 2),
        (by_a_nan, 2),
        (by_a_mask, 2),
        (lambda k: 0.0 if k in {0, 1} else 2 * k, 2),
        (lambda k: 2.0 ** int(k) if k.is_integer() else 2.0**k, math.log(2)),
        (lambda k: np.where(k, 2 * k, 0.0), 2),
        (lambda k: 2 * k if np.logical_or(k, False) else 0.0, 2),
        (lambda k: np.sum(np.trim_zeros(np.array([1.0, 2 * k]))), 2),
        (lambda k: 2 * k if len(np.unique([k, 0.0])) == 2 else 0.0, 2),
        (lambda k: 2 * k if np.linalg.matrix_rank(np.diag([k, 2.0])) == 2 else 0.0, 2),
        (once_for_each_distinct_value, 31),
        (in_steps_up_to_an_end, math.e),
        (in_enough_steps, 1),
        (determinant_by_its_logarithm, 2),
        (lambda k: np.sum(special.entr((1 + k) * np.arange(2.0))), -1),
        (lambda k: np.sum(special.xlogy((1 + k) * np.arange(3.0), np.arange(3.0))), math.log(4)),
        (lambda k: np.sum(special.kl_div((1 + k) * np.arange(2.0), 1 + k)), 1),
        (lambda k: np.sum(special.boxcox((1 + k) * np.arange(2.0), 0.5 + k)), 5),
        (lambda k: np.sum(stats.genpareto.pdf([0, np.inf], 0.2, scale=1 + k)), -1),
        (logarithms_in_a_loop, 1 + 1 / 2 + 1 / 3),
        (generalised_logarithm, 1),
        (general_logarithm, 1),
        (lambda c: np.sum(np.roots([1, 2 + c, 1.0]) ** 2).real, 4),
        (lambda c: stats.genextreme.logpdf(0.5, c), 0.375 + math.exp(-0.5) / 8),
    ],
)
def test_the_slope_at_zero(f, slope, backend):
    assert tapec.grad(f, backend=backend)(0.0) == pytest.approx(slope, rel=1e-8)


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    ("f", "curvature"),
    [
        (lambda x: abs(x) ** 2, 2),
        (lambda x: abs(x + 2j * x) ** 2, 10),
        (lambda s: np.linalg.det(s * np.eye(2)), 2),
        (lambda s: np.linalg.norm(np.eye(2) + s * np.triu(SWAP), "nuc"), 0.5),
        (lambda s: np.linalg.pinv(np.eye(2) + s * SWAP)[0, 0], 2),
        (lambda d: (2 * np.arcsin(np.sqrt(np.sin(d / 2) ** 2))) ** 2, 2),
        (lambda w: Rotation.from_rotvec(w * np.array([1.0, 1.0, 0.0])).as_matrix()[0, 1], 1),
        (lambda power: special.boxcox(2.0, power), math.log(2) ** 3 / 3),
    ],
)
def test_the_curvature_at_zero(f, curvature, backend):
    assert tapec.hessian(f, backend=backend)(0.0) == pytest.approx(curvature, rel=1e-8)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_the_jacobian_of_a_vector(backend):
    def f(x):
        return np.array([optional(x[0]) * x[1], np.linalg.norm(x - [0, 2.0]) ** 2 + x[0]])

    found = tapec.jacobian(f, backend=backend)(np.array([0.0, 2.0]))
    np.testing.assert_allclose(found, [[6, 1], [1, 0]])


def test_the_stiffness_of_a_mesh_of_unstrained_elements():
    def energy(strains):
        stretches = np.linalg.eigvalsh(np.eye(3) + strains + strains.mT)
        return np.sum(np.log(stretches) ** 2) / 8

    v = np.random.default_rng(0).normal(size=(500, 3, 3))
    found = tapec.hvp(energy)(np.zeros_like(v), tangent=v)
    np.testing.assert_allclose(found, (v + v.mT) / 2, atol=1e-8)


def test_the_stress_of_a_mesh_that_is_partly_strained():
    def work(strains, loads):
        w, v = np.linalg.eigh(strains + strains.mT)
        return np.sum(loads * ((v * np.exp(w)[:, None]) @ v.mT))

    rng = np.random.default_rng(0)
    strains, loads = rng.normal(size=(2, 500, 3, 3)) * [[[[1e-3]]], [[[1]]]]
    strains[::2] = 0
    pairs = zip(strains + strains.mT, loads + loads.mT, strict=True)
    expected = [linalg.expm_frechet(*pair)[1] for pair in pairs]
    np.testing.assert_allclose(tapec.grad(work)(strains, loads), expected, atol=1e-8)
