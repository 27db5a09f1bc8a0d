"""Recursive functions as loops: values against Python's, and gradients against differences."""

import sys

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, differences
from tests.backends.native.comparison import in_python, loops_of


def halves(x, low=0, high=None):
    high = len(x) if high is None else high
    if high - low == 1:
        return x[low]
    middle = (low + high) // 2
    return 0.5 * halves(x, low, middle) * np.sin(halves(x, middle, high)) + 0.5


def slices(x):
    if len(x) == 1:
        return x[0] ** 2
    return np.tanh(slices(x[: len(x) // 2])) + x[0] * slices(x[len(x) // 2 :])


def _children(x, node):
    total = x[node]
    for child in range(2 * node + 1, min(2 * node + 3, len(x))):
        total = np.sin(total) + x[child] * _children(x, child)
    return total


def in_a_loop_of_its_own(x):
    return _children(x, 0)


def _until_small(x, depth):
    total, k = x[depth], len(x) - 1
    while depth + 1 < len(x) and k > depth:
        total += 0.3 * np.cos(_until_small(x, k)) * x[k]
        if total < -1.0:
            break
        k -= 2
    return total


def in_a_loop_that_stops(x):
    return _until_small(x, 0)


def _backwards(x, n):
    total = x[n]
    for k in range(n - 1, -1, -2):
        total = total * x[k] + np.sin(_backwards(x, k))
    return total


def in_a_loop_with_a_step(x):
    return _backwards(x, len(x) - 1)


def _pair(x, n):
    if n == 0:
        return x[0], x * 1.0
    first, second = _pair(x, n - 1)
    return first * x[n] + second[n], np.sin(second * first)


def with_arrays_for_results(x):
    first, second = _pair(x, len(x) - 1)
    return first + second @ second


def _fill(out, x, n):
    if n > 0:
        _fill(out, x, n - 1)
        out[n] = np.tanh(out[n - 1] + x[n])


def writing(x):
    out = x * x
    _fill(out, x, len(x) - 1)
    return out @ x


def called_from_a_loop(x):
    return sum(_children(x * k, 1) for k in range(1, 4))


def called_twice(x):
    return _children(x, 0) * _children(x**2, 2)


def _even(x, n):
    return x[0] if n == 0 else np.sin(_odd(x, n - 1)) * x[n]


def _odd(x, n):
    return x[1] if n == 0 else _even(x, n - 1) + x[n] ** 2


def mutual(x):
    return _even(x, len(x) - 1)


PROGRAMS = [
    *(halves, slices, in_a_loop_of_its_own, in_a_loop_that_stops, in_a_loop_with_a_step),
    *(with_arrays_for_results, writing, called_from_a_loop, called_twice, mutual),
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_gradient(f):
    for x in POINT, POINT[:3], np.tile(POINT, 2) / 2:
        assert_agrees(f, "native", x)


@pytest.mark.parametrize("f", [in_a_loop_of_its_own, in_a_loop_that_stops, called_from_a_loop])
def test_it_is_all_machine_code(f):
    derivative = tapec.grad(f, backend="native")
    derivative(POINT)
    assert loops_of(derivative)
    assert not in_python(derivative)


@pytest.mark.parametrize("f", [halves, in_a_loop_with_a_step, writing])
def test_other_modes(f):
    direction, gradient = np.cos(POINT), differences(f, POINT)
    _, slope = tapec.jvp(f, backend="native")(POINT, tangent=direction)
    np.testing.assert_allclose(slope, gradient @ direction, rtol=1e-6)
    _, pullback = tapec.vjp(f, backend="native")(POINT)
    for seed in 1.0, -2.0:
        np.testing.assert_allclose(pullback(seed), seed * gradient, rtol=1e-6, atol=1e-8)
    curvature = differences(tapec.grad(f, backend="tape"), POINT)
    np.testing.assert_allclose(tapec.hessian(f, backend="native")(POINT), curvature, atol=1e-6)


def test_the_recursion_limit_is_pythons():
    def deep(x, n):
        return x if n == 0 else deep(x, n - 1) + x

    derivative, limit = tapec.grad(deep, backend="native"), sys.getrecursionlimit()
    assert derivative(1.0, 100) == 101
    with pytest.raises(RecursionError):
        derivative(1.0, -1)
    sys.setrecursionlimit(50_000)
    try:
        assert derivative(1.0, 40_000) == 40_001
    finally:
        sys.setrecursionlimit(limit)


def test_an_integer_may_outgrow_machine_code():
    def factorial(n):
        return 1 if n == 0 else n * factorial(n - 1)

    derivative = tapec.grad(lambda x, n: x / factorial(n), backend="native")
    assert derivative(1.0, 5) == 1 / 120
    assert derivative(1.0, 25) == 1 / 15511210043330985984000000
