import numpy as np

import tapec


def test_invariant_is_not_saved_on_each_pass():
    def f(x, dt, n):
        for _ in range(n):
            x = x + dt / 6 * x
        return x

    derivative = tapec.grad(f, wrt=(0, 1), backend="numpy")
    assert derivative(1.0, 6.0, 3) == (8.0, 2.0)
    source = derivative.source()
    assert source.index("dt / 6") < source.index("for ")


def test_loop_with_no_pass_neither_raises_nor_makes_a_nan():
    def f(a, b, n):
        total = a
        for _ in range(n):
            total += 1.0 / b + a * np.inf + a * b
        return total

    derivative = tapec.grad(f, wrt=(0, 1), backend="numpy")
    assert derivative(2.0, 0.0, 0) == derivative(2.0, np.inf, 0) == (1.0, 0.0)
