"""A negative Python float to a fractional power is complex."""

import math

import numpy as np
import pytest

import tapec
from tests.agreement import assert_agrees

BACKENDS = ["auto", "numpy", "native", "tape"]


def magnitude(x):
    return abs((x - 3.0) ** 0.5)


def parts(x):
    y = x - 3.0
    y **= 0.3
    return y.real + pow(x - 2, x).imag + ((-1) ** x).real


def in_a_loop(x):
    return sum(abs((x - k) ** 1.5) for k in range(5))


def class_test(x):
    y = (x - 3.0) ** 0.5
    return x * x if isinstance(y, complex) else y


def printing(x):
    total = 0.0
    for k in range(3):
        total += abs((x - k) ** 1.5)
        print(k)
    return total


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [magnitude, parts, in_a_loop, class_test, printing])
def test_it_is_right_on_either_side_of_zero(f, backend, capsys):
    reverse, forward = tapec.value_and_grad(f, backend=backend), tapec.jvp(f, backend=backend)
    for x in (4.5, 0.7, 4.5):
        slope = (f(x + 1e-6) - f(x - 1e-6)) / 2e-6
        capsys.readouterr()
        expected = pytest.approx((f(x), slope)), capsys.readouterr().out
        assert (reverse(x), capsys.readouterr().out) == expected
        assert (forward(x, tangent=1.0), capsys.readouterr().out) == expected


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_argument_is_written_once(backend):
    def f(x):
        for k in range(len(x)):
            x[k] += abs((float(x[k]) - 1) ** 1.5) * x[0]
        return np.sum(x)

    assert_agrees(f, backend)


def test_a_compiled_callee_of_taped_code():
    def f(x):
        try:
            return magnitude(x)
        except KeyError:
            return 0.0

    assert tapec.grad(f)(1.0) == pytest.approx(-0.5 / math.sqrt(2))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_complex_result_is_an_error(backend):
    with pytest.raises(tapec.ResultError, match="complex"):
        tapec.grad(lambda x: x**0.5, backend=backend)(-1.0)
    with pytest.raises(TypeError, match="complex"):
        tapec.grad(lambda x: math.sin(x**0.5), backend=backend)(-1.0)


def test_a_base_that_cannot_be_a_negative_python_float_is_not_checked():
    def f(x, scale):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * (i + 1) ** 0.5
        return total**0.5 + (scale * scale + abs(scale) + scale**2) ** 1.5 + scale**2.0

    assert "check_power" not in tapec.grad(f).source(np.ones(3), 2.0)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_with_effects_the_sign_of_an_input_is_guarded(backend, capsys):
    def f(x, step):
        print("once")
        return abs(x * step**0.5)

    derivative = tapec.grad(f, backend=backend)
    assert "complex" not in derivative.source(3.0, 4.0)
    assert [derivative(3.0, step) for step in (4.0, -9.0, 0.25)] == pytest.approx([2, 3, 0.5])
    assert capsys.readouterr().out == "once\n" * 3


def test_a_loop_that_prints_a_complex_power_is_refused_in_machine_code():
    def f(x):
        total = 0.0
        for k in range(3):
            total += (x - k) ** 1.5 * x + x * x
            print(k)
        return total

    with pytest.raises(tapec.CompileError, match="fractional power"):
        tapec.jvp(f, backend="native")(0.7, tangent=1.0)
    slope = tapec.jvp(f, backend="numpy")(0.7, tangent=1.0)[1]
    assert slope == pytest.approx((f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6)
