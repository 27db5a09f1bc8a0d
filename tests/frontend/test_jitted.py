"""Functions that Numba compiles, differentiated through their Python source."""

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, differences

numba = pytest.importorskip("numba")
GAIN = 2.0


@numba.njit
def _step(level, value):
    return 0.9 * level + np.tanh(value)


@numba.njit
def smoothed(x):
    out = np.zeros(len(x), numba.float64)
    for t in range(1, len(x)):
        out[t] = _step(out[t - 1], x[t])
    return out @ x


@numba.njit(parallel=True)
def in_parallel(x):
    total = 0.0
    for i in numba.prange(len(x)):
        total += x[i] ** 3
    return total


@numba.vectorize
def _hinge(value, knee):
    return value**2 if value > knee else knee * value


def elementwise(x):
    return np.sum(_hinge(np.outer(x, x), x[2]))


@pytest.mark.parametrize("backend", ["auto", "numpy", "tape"])
@pytest.mark.parametrize(
    "f", [smoothed, in_parallel, elementwise, lambda x: smoothed(x * x) * x[0]]
)
def test_agrees_with_numba(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_a_global_is_the_one_that_numba_froze(backend, monkeypatch):
    @numba.njit
    def scaled(x):
        return GAIN * np.sum(x**2)

    scaled(POINT)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    gradient = tapec.grad(lambda x: scaled(x), backend=backend)(POINT)
    np.testing.assert_allclose(gradient, differences(scaled, POINT), rtol=1e-7)


def test_numbas_own_random_stream_is_refused():
    @numba.njit
    def noisy(x):
        return x * np.random.random()

    with pytest.raises(tapec.TapecError, match="random"):
        tapec.grad(lambda x: noisy(x))(1.0)
