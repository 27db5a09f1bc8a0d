"""Machine code on bad input, under interruption and on many threads."""

import gc
import math
import sys
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapec
from tapec.backends.native.loading import jit
from tests.backends.native.comparison import agree, assert_same, in_python, normal


def native(f, **options):
    return tapec.value_and_grad(f, backend="native", **options)


def smooth(x, y):
    total = 0.0
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + np.sin(x[i])
        total += y[i] * x[i - 1]
    return total


def lookup(x, indices):
    total = 0.0
    for k in indices:
        total += x[k] ** 2
    return total + x[indices].sum()


def test_an_index_out_of_range_raises_at_the_users_line():
    x = normal(20)
    indices = [np.arange(-20, 20), np.arange(-21, 19), np.arange(40), np.full(40, -(2**63))]
    derivative = agree(lookup, *((x, each) for each in indices), (x[:0], indices[0]))
    with pytest.raises(
        IndexError, match="index 20 is out of bounds for axis 0 with size 20"
    ) as info:
        derivative(x, indices[2])
    assert traceback.extract_tb(info.tb)[-1].line == "total += x[k] ** 2"


def test_an_error_half_way_leaves_the_arguments_as_the_function_would():
    derivative = agree(smooth, (normal(30), normal(20)), (normal(30), normal(30)))
    assert not in_python(derivative)


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    array[:] = values
    return array


def read_only(values):
    values.flags.writeable = False
    return values


LAYOUTS = {
    "reversed": lambda x: x[::-1],
    "strided": lambda x: np.repeat(x, 3)[::3],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "big-endian": lambda x: x.astype(">f8"),
    "half": lambda x: x.astype(np.float16),
    "unaligned": unaligned,
    "read-only": read_only,
}


@pytest.mark.filterwarnings("error")
def test_an_object_that_an_early_return_leaves_undefined():
    def f(x, data):
        for _ in range(len(x)):
            x * data
            for i in range(len(x)):
                if i:
                    return x[0] ** 2
        return x[1]

    gradient = tapec.grad(f, backend="native")(np.full(3, 2.0), unaligned(np.ones(3)))
    assert list(gradient) == [4.0, 0.0, 0.0]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_can_be_read(layout):
    x, y = normal(24), layout(normal(24))

    def f(x, y):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * y[i]
        return total + np.sum(x * y)

    assert_same(native(f)(x, y), (f(x, y), 2.0 * y.astype(float)))


def test_a_read_only_array_is_not_written():
    derivative = agree(smooth, (normal(20), normal(20)))
    with pytest.raises(ValueError, match="read-only"):
        derivative(normal(20), read_only(normal(20)))


def test_arguments_may_overlap():
    def f(x, a, b):
        for i in range(len(a)):
            a[i] = b[i] + 1.0
        a *= b
        return np.sum(x * x)

    derivative = native(f)
    for shift in (40, 1, 0, 40):
        found, expected = np.arange(80.0), np.arange(80.0)
        derivative(normal(3), found[shift : shift + 40], found[:40])
        f(normal(3), expected[shift : shift + 40], expected[:40])
        assert_same(found, expected)


def test_pythons_numbers_raise_and_numpys_do_not():
    def f(x, a, b):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * (a / (b - i) + math.log(a + i) + math.exp(a))
        return total

    x = normal(20)
    floats = [(1.0, 0.5), (1.0, 7.0), (-3.0, 0.5), (0.0, 0.5), (800.0, 0.5), (-3.0, 7.0)]
    agree(f, *((x, a, b) for a, b in floats), (x, np.float64(1), np.float64(7)))


def test_a_python_integer_never_wraps_around():
    def f(x, n):
        k = 1
        for _ in range(n):
            k = k * 3
        return x * (k % 7)

    def with_effect(x, n, log):
        log[0] += 1
        return f(x, n)

    agree(f, (2.0, 30), (2.0, 50))
    agree(with_effect, (2.0, 30, np.zeros(1)), (2.0, 50, np.zeros(1)))


def test_integer_division_does_not_trap():
    def f(x, a, b):
        return np.sum(x * (a // b + a % b)) + np.sum(x * x)

    a, b = np.array([7, -7, -(2**63), 5, 7]), np.array([2, 2, -1, 0, -2])
    agree(f, (normal(5), a, b))


@pytest.mark.parametrize("code", ["i8", "i4", "i1", "u1", "u2"])
def test_a_float_that_does_not_fit_becomes_the_integer_that_numpy_gives(code):
    def f(x, values, out):
        for _ in range(2):
            out[:] = values.astype(out.dtype)
        return x * x

    values = np.array([np.nan, np.inf, -np.inf, -1.0, -300.5, 300.5, 3e9, 1e30, 0.9] * 3)
    if jit.host().is_x86:
        assert not in_python(agree(f, (1.0, values, np.zeros(27, code))))
        return
    # Elsewhere NumPy's result depends on the element's position. The CPU's own instruction
    # saturates, at 32 bits or more.
    limits, out = np.iinfo(np.promote_types(code, "i4")), np.zeros(27, code)
    wide = [int(min(max(x, limits.min), limits.max)) for x in np.nan_to_num(values).tolist()]
    tapec.grad(f, backend="native")(1.0, values, out)
    np.testing.assert_array_equal(out, np.array(wide).astype(code))


def test_any_step_selects_what_it_does_in_python():
    def f(x, step):
        total = np.sum(x[::step] ** 2)
        for i in range(0, len(x), step):
            total += x[i]
        return total

    agree(f, *((normal(12), step) for step in (5, -5, 0, 2**63 - 1, -(2**63))))


def test_errstate_is_left_to_numpy():
    def f(x):
        return np.sum(np.log(x) * x + x)

    derivative = agree(f, (np.ones(3),))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        derivative(np.zeros(3))


def test_running_out_of_memory_points_to_checkpoint():
    def f(x, n):
        print("started")  # After an effect, a loop gets no checkpoints by itself.
        for _ in range(n):
            x = np.sin(x)
        return x

    derivative = native(f)
    with pytest.raises(MemoryError, match="checkpoint"):
        derivative(1.0, 2**47)
    assert derivative(1.0, 1) == pytest.approx((np.sin(1.0), np.cos(1.0)))


def test_ctrl_c_ends_a_loop_and_other_threads_run_meanwhile(ctrl_c):
    def f(x, counts, limit):
        while counts[0] < limit:
            counts[0] += 1
            counts[1] += 2
        return x * x

    derivative, counts = native(f), np.zeros(2, int)
    assert not in_python(agree(f, (1.0, counts, 5.0)))
    derivative(1.0, counts.copy(), 5.0)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        derivative(1.0, counts, math.inf)
    ctrl_c.join()
    assert counts[1] == 2 * counts[0] > 0
    assert derivative(3.0, counts, 0.0) == (9.0, 6.0)


def relax(x):
    for _ in range(200):
        x = np.tanh(x) + 0.01 * x[::-1]
    return np.sum(x)


def test_threads_share_a_derivative_from_its_first_call():
    derivative, expected = native(relax), tapec.value_and_grad(relax, backend="numpy")
    inputs = [normal(2000 + k % 3) for k in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(derivative, inputs)), list(map(expected, inputs)))


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    from tapec.system import threads

    derivative, x = native(lambda x: np.log(np.sum(np.exp(x - x.max())))), normal(400_000)
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads.count, "value", count)
        value, gradient = derivative(x)
        results.append((value, gradient.tobytes()))
    assert results[0] == results[1] == results[2]
    assert_same(gradient, np.exp(x) / np.exp(x).sum() - (x == x.max()))


def test_calls_leak_nothing():
    def f(x, weights, k):
        for _ in range(3):
            x = np.tanh(x) * np.i0(weights) + x * x - weights / 2
        return np.sum(x) + x[k]

    derivative, x, weights = native(f), normal(40), normal(40)

    def call_many():
        for _ in range(400):
            derivative(x, weights, 0)
            with pytest.raises(IndexError):
                derivative(x, weights, 40)
        derivative(x, weights, 0)
        gc.collect()

    call_many()
    references = sys.getrefcount(x), sys.getrefcount(weights)
    tracemalloc.start()
    try:
        call_many()
        before = tracemalloc.get_traced_memory()[0]
        call_many()
        assert (
            tracemalloc.get_traced_memory()[0] - before < 400 * 24
        )  # Less than one object a call.
    finally:
        tracemalloc.stop()
    assert (sys.getrefcount(x), sys.getrefcount(weights)) == references
