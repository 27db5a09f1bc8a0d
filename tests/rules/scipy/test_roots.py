import numpy as np
import pytest
from scipy import optimize

import tapec

SQUARE_ROOTS = [
    lambda a: optimize.brentq(lambda t: t * t - a, 0.0, a + 1, full_output=True)[1].root,
    lambda a: optimize.newton(lambda t: t * t - a, a, fprime=lambda t: 2 * t),
    lambda a: optimize.fsolve(lambda v: [v[0] * v[1] - a, v[0] - v[1]], [1, 1], full_output=1)[0][
        0
    ],
]


@pytest.mark.parametrize("f", SQUARE_ROOTS)
def test_every_order_is_that_of_the_root(f):
    for expected in (1 / 4, -1 / 32, 3 / 256):
        f = tapec.grad(f)
        assert f(4.0) == pytest.approx(expected)


def test_a_point_that_is_no_root_is_refused():
    def f(a):
        return optimize.root(lambda t: t * t + a, 1.0).x[0]

    with pytest.raises(tapec.TapecError, match="simple real root"):
        tapec.grad(f)(1.0)


def test_a_jump_is_refused():
    def f(a):
        return optimize.bisect(lambda t: t + np.sign(t - a) * 5, 0.0, 3.0)

    with pytest.raises(tapec.TapecError, match="simple real root"):
        tapec.grad(f)(1.0)
