"""Python's ints have no bounds, whatever else the function does."""

import math

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees

NANOSECONDS = 1_700_000_000_000_000_001


def taylor(x):
    return sum(x[0] ** k / math.factorial(k) for k in range(30))


def binomial_mean(x):
    return sum(math.comb(80, k) * x[0] ** k * (1 - x[0]) ** (80 - k) * k for k in range(81))


def running_product(x):
    total, factorial = 0.0, 1
    for k in range(1, 30):
        factorial *= k
        total += (10 * x[0]) ** k / factorial
    return total


def random_kicks(x):
    state = 12345
    for k in range(20):
        state = (state * 6364136223846793005 + 1) % 2**64
        x[k % 6] += np.sin(x[0]) * (state >> 33) / 2**31
    return np.sum(x * x)


def fibonacci(x):
    a, b = 1, 1
    for k in range(120):
        a, b = b, a + b
        x[k % 6] += 0.01 * x[0] * a / b
    return np.sum(x * x)


def high_powers(x):
    return sum(np.sin(x[k % 6]) * k**20 / 1e25 for k in range(1, 20))


def powers_of_two(x):
    return sum(x[0] ** 2 * ((2**k + 1) - 2**k + (2**k - 1) % 7) for k in range(80))


def large_argument(x):
    for k in range(3):
        x[k] *= x[k + 1] * ((NANOSECONDS * 1000 + 1000 * k) // 1000 - NANOSECONDS + 1)
    return np.sum(x)


def comparison_with_a_float(x):
    return sum(x[k] ** 2 * (1 + (NANOSECONDS + k - 2 > 1.7e18)) for k in range(len(x)))


PROGRAMS = [taylor, binomial_mean, running_product, random_kicks, fibonacci, high_powers]
PROGRAMS += [powers_of_two, large_argument, comparison_with_a_float]


@pytest.mark.parametrize("f", PROGRAMS)
def test_the_gradient_is_that_of_pythons_arithmetic(f):
    assert_agrees(f, "native")


@pytest.mark.parametrize("f", [running_product, high_powers, fibonacci])
def test_the_other_modes_agree(f):
    gradient = tapec.grad(f, backend="tape")(POINT.copy())
    np.testing.assert_allclose(tapec.vjp(f, backend="native")(POINT.copy())[1](1.0), gradient)
    slope = tapec.jvp(f, backend="native")(POINT.copy(), tangent=POINT.copy())[1]
    assert slope == pytest.approx(gradient @ POINT)


def test_what_is_printed_on_the_way_is_printed_once(capsys):
    def f(x):
        total, factorial = 1.0, 1
        for k in range(1, 30):
            factorial *= k
            total += x**k / factorial
            if k % 10 == 0:
                print(k)
        return total

    assert tapec.grad(f, backend="native")(2.0) == pytest.approx(math.exp(2.0))
    assert capsys.readouterr().out == "10\n20\n"


def test_a_generator_that_fits_stays_in_machine_code():
    def f(x):
        state = 12345
        for k in range(20):
            state = (state * 1103515245 + 12345) % 2**31
            x[k % 6] *= state / 2**31
        return np.sum(x)

    derivative = tapec.grad(f, backend="native")
    derivative(POINT.copy())
    (region,) = derivative._latest.built().run.partition.get().regions
    assert region.versions and not region.compiler.splits


@pytest.mark.parametrize("backend", ["numpy", "tape"])
def test_a_large_base(backend):
    slope = tapec.grad(lambda x: (10**30) ** x, backend=backend)(0.5)
    assert slope == pytest.approx(1e15 * 30 * math.log(10))


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_an_int_that_no_float_holds_raises_as_in_python(backend):
    with pytest.raises(OverflowError):
        tapec.value_and_grad(lambda x: x * math.factorial(200), backend=backend)(1.0)
