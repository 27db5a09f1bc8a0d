"""The loops and runs of a taped function that are compiled on their own."""

import numpy as np
import pytest

import tapec
from tapec.fallback import offers
from tests.agreement import POINT, assert_agrees, differences, programs_in
from tests.fallback import stretched
from tests.frontend.cpython import effects, generators, handlers, harness, models, state


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Have each stretch compiled as it is first reached, however little it does."""
    monkeypatch.setattr(offers, "WORK_BEFORE_COMPILING", 0)
    monkeypatch.setattr(offers, "_STEP_WORK", 0)
    monkeypatch.setattr(offers, "_LEAST_EFFORT", 0)
    monkeypatch.setattr(offers, "_credit", [np.inf])


def compiled_lines(derivative):
    return [path.lines for path in derivative._paths if path.lines and path.how == "compiled"]


@pytest.mark.parametrize("f", programs_in(stretched))
def test_gradient(f):
    for x in POINT, POINT, -POINT, POINT[:4]:
        assert_agrees(f, "auto", x)
    derivative = tapec.grad(f)
    derivative(POINT.copy())
    assert compiled_lines(derivative)


@pytest.mark.parametrize("f", programs_in(stretched))
def test_other_modes(f):
    direction, gradient = np.cos(POINT), differences(f, POINT)
    curvature = differences(tapec.grad(f, backend="tape"), POINT)
    for _ in range(2):
        _, slope = tapec.jvp(f)(POINT.copy(), tangent=direction)
        np.testing.assert_allclose(slope, gradient @ direction, rtol=1e-6)
        product = tapec.hvp(f)(POINT.copy(), tangent=direction)
        np.testing.assert_allclose(product, curvature @ direction, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(tapec.hessian(f)(POINT.copy()), curvature, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(tapec.jacobian(f)(POINT.copy()), gradient, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("transform", [tapec.jvp, tapec.hvp])
def test_both_sides_of_a_dynamic_line_are_compiled_in_every_mode(transform):
    derivative = transform(stretched.between_two_loops)
    for _ in range(2):
        derivative(POINT, tangent=POINT)
    assert len(compiled_lines(derivative)) == 2


def test_a_third_derivative():
    def f(t):
        return stretched.between_two_loops(t * POINT)

    second = tapec.grad(tapec.grad(f, backend="tape"), backend="tape")
    third = tapec.grad(tapec.grad(tapec.grad(f)))(0.8)
    assert third == pytest.approx(differences(lambda t: second(float(t)), 0.8), rel=1e-6)


def test_a_discarded_infinity_gives_no_nan():
    def f(x):
        y, total = eval("x * 1", {"x": x}), 0.0
        for i in range(len(y)):
            total += np.where(y[i] > 0, np.sqrt(y[i]), y[i])
        return total

    with np.errstate(invalid="ignore"):
        assert_agrees(f, "auto")


MODULES = effects, generators, handlers, models, state


@pytest.mark.parametrize(
    "scenario", [each for x in MODULES for each in programs_in(x)], ids=lambda x: x.__name__
)
def test_agrees_with_cpython(scenario):
    harness.check(scenario, "auto")
