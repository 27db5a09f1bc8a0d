"""Python's numbers and NumPy's scalars promote, add and raise differently, and stay apart."""

import cmath
import math
import statistics

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees

BACKENDS = ["numpy", "native", "tape"]
SINGLE = np.ones(1, np.float32)


def marked(v):
    """Scale a real number by a factor that is 3 only for a Python float, whose bools add."""
    return v * (1 + ((v > -99) + (v > -98)))


def items(x):
    total = marked(x[1].item()) + marked(x.item(2)) + marked(x[3].tolist())
    for v in x.tolist():
        total += marked(v) * v
    return total


def functions_of_math(x):
    return marked(math.fsum(x)) + marked(math.hypot(x[0], x[1], x[2])) * marked(math.dist(x, x * x))


def complex_numbers(x):
    z = complex(x[0], x[1])
    parts = [z.real, z.conjugate().imag, abs(z), (x * 1j).item(2).imag, *cmath.polar(z)]
    return sum([marked(part) for part in parts], 0.0) + marked(cmath.rect(x[2], x[3]).real)


def remainders(x):
    v = float(x[3])
    return marked(divmod(v, 0.5)[1]) + marked(np.divmod(v, 0.5)[1]) * x[0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [items, functions_of_math, complex_numbers, remainders])
def test_a_result_is_of_the_kind_that_python_gives(f, backend):
    assert_agrees(f, backend)
    slope = tapec.jvp(f, backend=backend)(POINT, tangent=np.ones(6))[1]
    assert slope == pytest.approx(np.sum(tapec.grad(f, backend=backend)(POINT)))


def test_statistics_give_the_kind_that_python_gives():
    def f(x):
        found = [statistics.fmean(x), statistics.mean(x), statistics.mean(x.tolist())]
        return sum(map(marked, [*found, statistics.stdev(x), statistics.variance(x.tolist())]))

    assert_agrees(f, "auto")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_item_adapts_to_a_narrow_array(backend):
    value = tapec.value_and_grad(lambda x: (x.item(0) * SINGLE)[0], backend=backend)(POINT)[0]
    assert type(value) is np.float32


RAISING = [
    (lambda x: 1 / (x[0].item() - x.item(0)), ZeroDivisionError),
    (lambda x: x[3].item() ** 1e5, OverflowError),
    (lambda x: math.fsum([x[0] * 1e308, 1.7e308]), OverflowError),
    (lambda x: float(x[0]).sum(), AttributeError),
    (lambda x: x[0] * math.sin(x[0]).ndim, AttributeError),
]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("f", "error"), RAISING)
def test_it_raises_as_python_does(f, error, backend):
    for call in (f, tapec.value_and_grad(f, backend=backend)):
        with pytest.raises(error):
            call(POINT)


def test_a_missing_attribute_may_be_caught():
    def f(x):
        try:
            return x[0].item().mean()
        except AttributeError:
            return x[1] ** 2

    assert_agrees(f, "auto")


# Windows makes `longlong` where Linux makes `long`.
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("dtype", [np.longlong, np.long, np.int16, np.uint64])
@pytest.mark.parametrize("limit", [0.0, 5.0])
def test_an_int_that_may_be_pythons_or_numpys(limit, dtype, backend):
    def f(x, sizes, limit):
        k = 1
        if x[0] > limit:
            k = sizes[1]
        factors = isinstance(k + 1, int), isinstance(k, dtype), (SINGLE * k).dtype == np.float32
        return x[1] * (1 + 2 * factors[0] + 4 * factors[1] + 8 * factors[2])

    assert_agrees(f, backend, POINT, np.array([1, 2], dtype), limit)


@pytest.mark.parametrize("backend", ["numpy", "tape"])
def test_scipys_lengths_are_of_the_kind_that_scipy_gives(backend):
    linalg = pytest.importorskip("scipy.linalg")
    distance = pytest.importorskip("scipy.spatial.distance")
    assert_agrees(lambda x: marked(linalg.norm(x)) + marked(distance.euclidean(x, x * x)), backend)
