"""What simplification leaves out of an adjoint, and that the result stays right."""

import numpy as np

import tapec


def test_invariant_quotient_is_not_saved_on_each_pass():
    def f(x, dt, n):
        for _ in range(n):
            x = x + dt / 6 * x
        return x

    derivative = tapec.grad(f, wrt=(0, 1), backend="numpy")
    assert derivative(1.0, 6.0, 3) == (8.0, 2.0)
    assert "steps.append(x)" in derivative.source()


def test_unread_slice_goes_but_an_unread_item_still_raises():
    def f(x, i):
        x[1:], x[i]
        return np.sum(x)

    derivative = tapec.grad(f, backend="numpy")
    assert "x[1:]\n" not in derivative.source(np.ones(2), 0)
    np.testing.assert_raises(IndexError, derivative, np.ones(2), 5)


def test_only_products_that_can_make_a_nan_are_absorbed(capsys):
    def f(x, big):
        print("so that the careful form runs")
        return np.sum(np.where(x > 0, 3.0 * (x * big), 0.0))

    derivative = tapec.grad(f, backend="numpy")
    with np.errstate(all="ignore"):
        gradient = derivative(np.array([-1.0, 1.0]), np.array([np.inf, 2.0]))
    assert list(gradient) == [0.0, 6.0]
    assert derivative.source().count("absorb") == 1


def test_a_factor_of_one_still_turns_an_integer_into_a_float():
    def f(x, count):
        return x * count + count * x

    derivative = tapec.grad(f, backend="numpy")
    assert [derivative(1.0, count) for count in (np.uint8(200), np.True_)] == [400.0, 2.0]
