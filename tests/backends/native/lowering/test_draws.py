"""Draws in compiled loops: the numbers, their classes and the state afterwards are NumPy's."""

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees
from tests.backends.native.comparison import define, in_python

DIRECT = [
    *("random()", "standard_normal()", "standard_exponential()", "standard_cauchy()"),
    *("normal()", "normal(k, 2)", "normal(scale=0.5, size=3)", "normal(means, 2.0)"),
    *("laplace(1, 2)", "logistic(1, 2)", "gumbel(1, 2)", "exponential(2.0)", "rayleigh()"),
    *("chisquare(3)", "standard_t(k + 1)", "lognormal(0, 0.5)", "standard_gamma(0.5)"),
    *("gamma(k + 1, 2.0)", "beta(2, 0.5)", "poisson(4.0 * k)", "poisson(size=(2, 2))"),
    *("uniform()", "uniform(-1, k)", "uniform(means, 9, (3, 2))", "random(2)"),
    *("integers(5)", "integers(-3, k)", "integers(2**40)", "integers(0, 2**32, 3)"),
]
CALLED_BACK = ["binomial(5, 0.3)", "integers(5, endpoint=True)", "choice(4)"]
SOURCE = """
def f(x, random, means):
    total = 0.0
    for k in range(20):
        if random.random() < 0.7:
            total = 0.9 * total + x * np.sum(random.{})
    return total
"""


@pytest.mark.parametrize("draw", DIRECT + CALLED_BACK)
def test_the_stream_is_numpys(draw):
    f, means = define(SOURCE.format(draw)), np.array([1.0, 5.0])
    derivative = tapec.value_and_grad(f, backend="native")
    for kind in np.random.PCG64, np.random.MT19937:
        ours, plain = (np.random.Generator(kind(3)) for _ in range(2))
        value, slope = derivative(2.0, ours, means)
        np.testing.assert_allclose([value, 2 * slope], f(2.0, plain, means), rtol=1e-13)
        assert ours.integers(2**20, size=3).tolist() == plain.integers(2**20, size=3).tolist()
    assert bool(in_python(derivative)) == (draw in CALLED_BACK)


@pytest.mark.parametrize(
    "draw",
    ["normal(0, 3 - k)", "beta(1, 3 - k)", "poisson(3 - k)", "uniform(k, 3)", "integers(3 - k)"],
)
def test_a_bad_parameter_raises_where_numpy_does(draw):
    f, ours, plain = define(SOURCE.format(draw)), *(np.random.default_rng(0) for _ in range(2))
    with pytest.raises(ValueError):
        f(1.0, plain, None)
    with pytest.raises(ValueError):
        tapec.grad(f, backend="native")(1.0, ours, None)
    assert ours.random() == plain.random()


def test_two_names_of_one_stream_and_a_callback_keep_their_order():
    def f(x):
        first = np.random.default_rng(1)
        second, total = np.random.Generator(first.bit_generator), 0.0
        for value in x:
            total += value * first.normal() + value**2 * second.random() * first.choice(3)
            total += np.random.default_rng(2).normal() * value
        return total

    assert_agrees(f, "native")


@pytest.mark.parametrize("backend", ["native", "numpy", "tape"])
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_carry_the_derivative_of_their_location_and_scale(make, backend):
    def f(x):
        random, total = make(0), 0.0
        for k in range(3):
            total += random.normal(x[k], x[3]) ** 2 + random.gamma(2.0, x[0]) * x[1]
            total += random.uniform(x[1], x[2]) * random.lognormal(x[4], x[5])
        cov = np.array([[x[3], x[2]], [x[2], x[5]]])
        return total + np.sum(random.multivariate_normal(x[:2], cov, 3) ** 2)

    assert_agrees(f, backend, POINT)
