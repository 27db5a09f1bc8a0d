"""A variable that is of one dtype on one path and of another elsewhere keeps the one it has."""

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, programs_in
from tests.analysis import joins

SINGLE = POINT.astype(np.float32)


# Each program is proportional to its argument, so its value at one is its slope.
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("f", programs_in(joins), ids=lambda f: f.__name__)
def test_a_path_not_taken_changes_no_number(f, backend):
    value, slope = tapec.value_and_grad(f, backend=backend)(1.0)
    assert value == f(1.0) and type(value) is type(f(1.0))
    assert slope == pytest.approx(f(1.0))


@pytest.mark.parametrize("f", [joins.elapsed, joins.two_precisions, joins.largest])
def test_the_other_modes_agree(f):
    value, pullback = tapec.vjp(f, backend="native")(1.0)
    assert (value, pullback(1.0)) == pytest.approx((f(1.0), f(1.0)))
    assert tapec.jvp(f, backend="native")(1.0, tangent=1.0) == pytest.approx((f(1.0), f(1.0)))


def rectified(x):
    total, i = 0, 0
    while i < len(x):
        total += max(0.0, x[i]) * 0.5 * x[i]
        i += 1
    return total


@pytest.mark.parametrize("x", [SINGLE, -np.abs(SINGLE)])
def test_a_loop_over_both_precisions_is_machine_code(x):
    value, pullback = tapec.vjp(rectified, backend="native")(x)
    assert value == rectified(x) and type(value) is type(rectified(x))
    np.testing.assert_allclose(pullback(1.0), np.maximum(x, 0), rtol=1e-6)
    derivative = tapec.grad(rectified, backend="native")
    derivative(x)
    (region,) = derivative._latest.built().run.partition.get().regions
    assert not region.compiler.splits and [
        version.reasons for version in region.versions.values()
    ] == [{}]


def test_a_real_number_of_either_precision_is_not_tested_for_being_complex():
    assert "complex" not in tapec.grad(rectified).source(SINGLE)


def test_an_inner_derivative_of_either_precision_compiles():
    def cube(x):
        return max(0.0, x) ** 3

    outer = tapec.grad(lambda x: x * tapec.grad(cube)(x), backend="numpy")
    assert outer(np.float32(2)) == pytest.approx(36)
