"""Where a function has no derivative, the convention stays, and nothing infinite turns finite."""

import numpy as np
import pytest

import tapec

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native", "tape"])


def branch_taken(x):
    return 3 * x if x > 0 else 0.0


def guarded_length(x):
    length = np.sqrt(np.sum(x * x)) if np.any(x != 0) else 0.0
    return length + x[0]


def root_of_squares(x):
    return np.sqrt(np.sum(x * x)) + 2 * x[1]


def guarded_root(x):
    return np.sum(np.where(x > 0, np.sqrt(np.abs(x)), 0.0))


def sentinel(x):
    return x * x + 100 if x == 2 else 3 * x


def dead_zone(x):
    return 0.0 if abs(x) < 1e-6 else 5 * (x - 1e-6 * np.sign(x))


def pruned(w):
    return np.sum(np.where(np.abs(w) > 1e-3, w, 0.0))


def largest_of_equals(x):
    return np.max(x) + 0.0 * np.sum(x[x == x[0]])


def soft_threshold(x):
    return np.sum(np.sign(x) * np.maximum(np.abs(x) - 0.5, 0)) + np.sum(np.abs(x))


def entropy(p):
    total = 0.0
    for each in p:
        if each != 0:
            total -= each * np.log(each)
    return total


def direction_dependent(p):
    squares = p[0] ** 2 + p[1] ** 2
    return 0.0 if squares == 0 else p[0] ** 3 / squares


def counts_its_terms(w):
    return np.sum((w - 1) ** 2) + np.count_nonzero(w)


def shortcut_under_a_penalty(k):
    return (3 * k if k != 0 else 0.0) + abs(k)


def shortcut_beside_a_kink(p):
    return (3 * p[0] if p[0] != 0 else 0.0) + np.max(p[1:]) + branch_taken(p[1])


def clipped_angle(k):
    return np.arccos(np.clip(1 - k, -1.0, 1.0)) ** 2


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (branch_taken, 0.0, 0),
        (guarded_length, np.zeros(3), [1, 0, 0]),
        (root_of_squares, np.zeros(2), [0, 2]),
        (guarded_root, np.array([0.0, 4.0]), [0, 0.25]),
        (sentinel, 2.0, 4),
        (dead_zone, 0.0, 0),
        (pruned, np.array([0.0, 2.0]), [0, 1]),
        (largest_of_equals, np.ones(3), [1 / 3] * 3),
        (soft_threshold, np.array([0.0, 2.0]), [0, 2]),
        (entropy, np.array([0.0, 1.0]), [0, -1]),
        (direction_dependent, np.zeros(2), [1, 0]),
        (counts_its_terms, np.array([0.0, 3.0]), [-2, 4]),
        (shortcut_under_a_penalty, 0.0, 3),
        (shortcut_beside_a_kink, np.zeros(4), [3, 1 / 3, 1 / 3, 1 / 3]),
        (clipped_angle, 0.0, 1),
    ],
)
def test_a_kink_or_a_jump_keeps_its_convention(f, x, expected, backend):
    np.testing.assert_allclose(tapec.grad(f, backend=backend)(x), expected, rtol=1e-7, atol=1e-9)


def test_an_infinite_slope_stays_infinite_whatever_was_called_before(backend):
    def f(x):
        return np.sum(np.sqrt(x * np.array([0.0, 1.0])))

    df = tapec.grad(f, backend=backend)
    for _ in range(2):
        assert df(np.array([1.0, 0.0]))[1] == np.inf
        np.testing.assert_allclose(df(np.array([1.0, 4.0])), [0, 0.25])


def test_the_curvature_of_a_length_at_zero_is_not_finite(backend):
    def f(x):
        return np.linalg.norm(x[:2]) + x[2] ** 2

    found = tapec.hessian(f, backend=backend)(np.zeros(3))
    assert np.isnan(found[:2, :2]).all()
    np.testing.assert_allclose(found[2], [0, 0, 2])


def test_a_penalty_at_zero_has_no_curvature(backend):
    def f(x):
        return np.sum(np.abs(x)) + np.linalg.norm(x) ** 2

    np.testing.assert_allclose(tapec.hessian(f, backend=backend)(np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.linalg.eigh(a)[1][0, 0] + np.linalg.eigh(a)[1][1, 0], np.eye(2)),
        (lambda a: np.linalg.qr(a)[0][0, 1], np.array([[1.0, 2], [2, 4], [3, 6]])),
        (lambda c: np.max(np.linalg.eigvals(np.array([[0, 1], [-1, -c]])).real), 2.0),
    ],
)
def test_a_function_of_what_a_decomposition_leaves_open_is_not_finite(f, a, backend):
    assert np.isnan(tapec.grad(f, backend=backend)(a)).any()


def test_an_underflow_under_a_logarithm_is_not_passed_over(backend):
    def f(x):
        return np.log(np.exp(-x[0])) + x[1]

    with np.errstate(all="ignore"):
        assert np.isnan(tapec.grad(f, backend=backend)(np.array([1000.0, 1.0]))[0])


def test_a_point_outside_the_domain_gives_nan(backend):
    with np.errstate(all="ignore"):
        assert np.isnan(tapec.grad(lambda x: np.sqrt(x) * x, backend=backend)(np.float64(-1)))


@pytest.mark.parametrize("width", [1e-6, 1e-9])
def test_a_corner_that_is_rounded_within_a_tolerance_keeps_its_curvature(width, backend):
    def huber(x):
        return x * x / (2 * width) if abs(x) < width else abs(x) - width / 2

    assert tapec.hessian(huber, backend=backend)(0.0) == pytest.approx(1 / width)


@pytest.mark.filterwarnings("error")
def test_comparisons_of_infinities_give_no_warning(backend):
    def f(x):
        far = x + np.inf
        return sum(x[0] for _ in range(3) if far[0] <= np.inf and np.all(far <= np.inf))

    np.testing.assert_array_equal(tapec.grad(f, backend=backend)(np.ones(2)), [3, 0])
