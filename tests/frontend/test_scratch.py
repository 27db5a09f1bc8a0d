"""A solver's function that fills an outside array: compiled if that is scratch space, and right."""

import numpy as np
import pytest
from scipy.integrate import odeint, quad
from scipy.optimize import fsolve

import tapec
from tapec_runtime.errors import CompileError, EscapeError, NoRuleError


def root_of(residual):
    return fsolve(residual, np.ones(2), xtol=1e-12)[0]


def by_elements(a, out):
    def residual(x):
        for i in range(len(x)):
            out[i] = x[i] ** 2 - a
        return out

    return root_of(residual)


def overwritten_first(a, out):
    def residual(x):
        np.multiply(x, x, out=out)
        if x[0] > 0:
            out[:] -= a
        return out

    return root_of(residual)


def with_preset_elements(a, out):
    out[1] = a

    def residual(x):
        out[0] = x[0] * x[0]
        return [out[0] - out[1], x[1]]

    return (root_of(residual) + root_of(residual)) / 2 * out[1] / a


def in_an_integrand(a, out):
    def slope(x):
        out[:] = np.sqrt(x)
        return 1 / out.sum()

    return 1 + quad(slope, 1, a)[0]


def in_a_right_hand_side(a, out):
    def rate(y, t):
        out[0], out[1] = 0.5 / y[0], 0
        return out

    return odeint(rate, [1.0, 0.0], [1, a], rtol=1e-9)[-1, 0]


@pytest.mark.parametrize(
    ("f", "backend"),
    [
        (by_elements, "native"),
        (overwritten_first, "numpy"),
        (with_preset_elements, "numpy"),
        (in_an_integrand, "numpy"),
        (in_a_right_hand_side, "numpy"),
    ],
)
def test_each_is_a_square_root_and_leaves_what_the_plain_call_does(f, backend):
    plain, ours = np.zeros(2), np.zeros(2)
    value, slope = tapec.value_and_grad(f, backend=backend)(4.0, ours)
    assert (value, slope) == pytest.approx((f(4.0, plain), 0.25), rel=1e-6)
    np.testing.assert_allclose(ours, plain, atol=1e-12)


def test_forward_mode_and_second_derivatives():
    _, slope = tapec.jvp(with_preset_elements, backend="numpy")(4.0, np.zeros(2), tangent=1.0)
    curvature = tapec.hessian(with_preset_elements, backend="numpy")(4.0, np.zeros(2))
    assert (slope, curvature) == pytest.approx((1 / 4, -1 / 32))


def test_what_is_left_in_the_buffer_has_no_derivative():
    def f(a):
        out = np.zeros(2)
        return by_elements(a, out) + out[0]

    with pytest.raises(NoRuleError, match="trial step"):
        tapec.grad(f, backend="numpy")(4.0)


def read_first(x, out):
    out[0] = out[1] + x[0]
    out[1] = x[1]


def under_a_branch(x, out):
    if x[0] > 1.5:
        out[0] = x[0]


def at_a_moving_place(x, out):
    out[int(x[0] > 1.5)] = x[0]


def in_a_loop_that_reads(x, out):
    for i in range(len(x)):
        out[i] = x[i] + out[1]


@pytest.mark.parametrize(
    "fill", [read_first, under_a_branch, at_a_moving_place, in_a_loop_that_reads]
)
def test_an_array_that_may_be_a_memory_is_left_to_the_tape(fill):
    def f(a, out):
        def residual(x):
            fill(x, out)
            return x * x - a + out

        return root_of(residual)

    with pytest.raises(CompileError, match="changes something that outlives it"):
        tapec.grad(f, backend="numpy")(4.0, np.zeros(2))


def test_a_buffer_under_two_names_is_refused():
    def f(a):
        out = np.zeros(2)
        first = out[:1]

        def residual(x):
            out[:] = x * x
            return x * 0 + [first[0] - a, x[1]]

        return root_of(residual)

    with pytest.raises(EscapeError, match="under another name"):
        tapec.grad(f, backend="numpy")(4.0)
