"""A loop that only a `return` ends gives a result on every path."""

import pytest

import tapec


def fall(y):
    while True:
        for _ in range(5):
            if y < 0:
                break
            y = y - 0.3
        if y < 0:
            return y * y


def fall_or_stop(y):
    while True:
        y = y - 0.3
        if y < 0:
            return y * y
        if y > 5:
            break
    return y**3


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_every_transform_compiles_it(backend):
    assert tapec.jvp(fall, backend=backend)(1.0, tangent=1.0)[1] == pytest.approx(-0.4)
    assert tapec.vjp(fall, backend=backend)(1.0)[1](1.0) == pytest.approx(-0.4)
    assert tapec.hessian(fall, backend=backend)(1.0) == pytest.approx(2.0)


def test_a_break_still_leads_past_the_loop():
    assert tapec.hessian(fall_or_stop, backend="numpy")(7.3) == pytest.approx(42.0)
