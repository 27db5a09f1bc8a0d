"""Machine code does the user's arithmetic as written: the results are CPython's, bit for bit."""

import math
import sys

import numpy as np
import pytest
from scipy import special

import tapec
from tests.backends.native.comparison import agree, define, in_python, normal

# Each leaves its result in `t`. `x` has `n` elements of very different sizes.
SUMS = {
    "clock": "for _ in range(n): t += 0.1",
    "countdown": "for _ in range(n): t -= 0.1",
    "terms": "for v in x: t += v",
    "costly terms": "for v in x: t += v / (3.0 + v * v)",
    "two terms a pass": "for v in x: t = t + v / 3.0 - 0.1",
    "some terms": "for v in x:\n if v > 0: t += v / 3.0",
    "float32": "t = np.float32(0)\nfor v in x.astype(np.float32): t += v",
    "beside a recurrence": "s = 0.0\nfor v in x: s = 0.5 * s + v; t += s / 3.0",
    "short inner loop": "for v in x:\n for k in range(3): t += v * k",
    "nested": "for v in x:\n for w in x: t += v / (1.0 + w * w)",
    "in an element": "a = np.zeros(n)\nfor v in x: a[1] += v\nt = a[1]",
    "in a tiny array": "a = np.zeros(2)\nfor v in x: a += v\nt = a[1]",
    "spelled out": "a = np.zeros(n)\nfor v in x: a[1] = a[1] + v / 3.0\nt = a[1]",
    "rows": "a = x.copy()\nfor i in range(n):\n for j in range(n): a[i] += x[j] * x[i]\nt = a",
    "twice a pass": "t = x.copy()\nfor i in range(n): t[i] += 0.1; t[i] += x[i - 1]",
    "arrays in turn": "t = x.copy()\nv = t[:]\nv += 0.1\nv += x[::-1]",
    "shifted slices": "t = x.copy()\nt[1:] += x[:-1]\nt[:-1] += x[1:]\nt[1:-1] += 0.1",
    "carried along": "t = x.copy()\nfor i in range(n - 1): t[i + 1] += t[i]; t[i] = 0.0",
    "diagonals": (
        "u = x[:, None] * x\nfor i in range(1, n):\n for j in range(1, n):\n"
        "  u[i, j] = (u[i - 1, j] + u[i, j - 1]) / 3.0; t += u[i, j]"
    ),
    "add.at": "t = np.ones(2)\nnp.add.at(t, np.zeros(n, int), x)\nnp.add.at(t, [0, 1, 0], 0.1)",
    "add.at a table": (
        "t = x.copy()\nnp.add.at(t, (np.arange(n)[:, None] + np.arange(3)) // 2, x[:, None])"
    ),
    "add.at rows": "t = np.zeros((2, n))\nnp.add.at(t, np.arange(n) % 2, x[:, None] * x)",
    "bincount": "t = np.bincount(np.zeros(n, int), x)",
    "cumsum": "t = np.zeros(n)\nfor i in range(n - 3): t[i] = np.cumsum(x[i : i + 3])[-1]",
}
BOOLS = {
    "element": "t = np.zeros(2, bool)\nfor i in range(n): t[i % 2] += x[i] > 0",
    "one element": "t = np.zeros(n, bool)\nfor v in x: t[1] += v > 0",
    "spelled out": "t = x > 0\nfor i in range(n): t[i] = t[i] + t[i - 1]",
    "slices": "t = x > 0\nfor k in (1, 2): t[k:] += x[:-k] > 0",
    "view": "t = x > 0\nv = t[::-1]\nv += t\nv *= x < 1",
    "add.at": "t = np.zeros(4, bool)\nnp.add.at(t, np.arange(n) % 2, True)",
    "reductions": "m = x > 0\nt = np.cumsum(m, dtype=bool) * np.sum(m, dtype=bool) + np.prod(m)",
}
REPEATS = {
    "sum": "t = np.zeros(n + 4)\nt[np.arange(n)[:, None] + np.arange(5)] = x[:, None] * x[:5]",
    "difference": "t = np.zeros(2 * n)\nt[n + np.arange(5)[:, None] - np.arange(n)] = x",
    "strides that overlap": (
        "t = np.zeros(2 * n + 3)\nt[2 * np.arange(n)[:, None] + np.arange(3)] = x[:, None] + x[:3]"
    ),
    "two indices": (
        "t, k = np.zeros((n + 4, n + 4)), np.arange(n)[:, None] + np.arange(5)\n"
        "t[k, k] = x[:, None] * x[:5]"
    ),
    "update": "t = np.ones(n + 4)\nt[np.arange(n)[:, None] + np.arange(5)] += x[:, None] * x[:5]",
}


def program(body):
    lines = ["n, t = len(x), 0.0", *body.splitlines(), "return np.sum(p * t), t"]
    return define("def f(p, x):\n" + "".join(f"    {line}\n" for line in lines))


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(body, id=f"{kind}: {name}")
        for kind, table in (("sum", SUMS), ("bool", BOOLS), ("repeats", REPEATS))
        for name, body in table.items()
    ],
)
def test_every_bit_is_the_same(body):
    f = program(body)
    derivative = tapec.grad(f, has_aux=True, backend="native")
    for n in (40, 61):
        x = normal(n) * 10.0 ** (np.arange(n) % 7)
        np.testing.assert_array_equal(derivative(1.0, x)[1], f(1.0, x)[1], strict=True)
    assert not in_python(derivative)


def test_a_clock_takes_the_branch_that_it_takes_in_python():
    def f(x):
        t = 0.0
        for _ in range(10):
            t += 0.1
        return 2 * x if t >= 1.0 else 3 * x

    assert tapec.value_and_grad(f)(1.0) == (3.0, 3.0)


def test_scalars_outside_loops_have_the_bits_that_they_have_in_python():
    def f(p, x, k):
        digits = math.log(1000.0 * x) / math.log(10.0 * x)
        return p * digits, (digits, 10.0**k, (0.3 * x) ** 3, (125 * x) ** (1 / 3), math.acos(x / 2))

    derivative = tapec.grad(f, has_aux=True, backend="native")
    for k in (-5.0, -17.0, 3.0):
        assert derivative(1.0, 1.0, k)[1] == f(1.0, 1.0, k)[1]


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_a_cotangent_is_broadcast_over_a_table_of_indices(backend):
    table, weights = np.array([[0, 1], [1, 2], [0, 0]]), np.array([1.0, 10.0])
    gradient = tapec.grad(lambda x: np.sum(x[table], axis=0) @ weights, backend=backend)
    np.testing.assert_array_equal(gradient(np.ones(3)), [12.0, 11.0, 10.0])


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_add_at_in_every_mode(backend):
    table = np.array([[0, 1], [1, 2], [0, 0]])

    def f(x):
        t, counts = x * x, np.zeros(3, int)
        np.add.at(counts, table, 2**60 + 1)
        np.add.at(t, table, x[:2] + np.zeros((3, 2)))
        np.add.at(t, [2, 2], x[2])
        return t * (counts % 2**60)

    x = np.array([1.0, 2.0, 3.0])
    added = np.array([[2, 1, 0], [1, 1, 0], [0, 1, 2]])
    wanted = np.array([[3], [2], [1]]) * (np.diag(2 * x) + added)
    np.testing.assert_array_equal(tapec.jacobian(f, backend=backend)(x), wanted)
    np.testing.assert_array_equal(tapec.jvp(f, backend=backend)(x, tangent=x)[1], wanted @ x)
    np.testing.assert_array_equal(tapec.vjp(f, backend=backend)(x)[1](x), x @ wanted)
    hessian = tapec.hessian(lambda x: np.sum(f(x)), backend=backend)(x)
    np.testing.assert_array_equal(hessian, np.diag([6.0, 4.0, 2.0]))


def test_only_the_last_of_the_stores_to_an_element_has_a_gradient():
    def f(a, b):
        signal = np.zeros(len(a) + len(b) - 1)
        signal[np.arange(len(a))[:, None] + np.arange(len(b))] = a[:, None] * b
        return signal @ signal

    a, b = np.linspace(1, 2, 100), np.arange(1.0, 6.0)
    weights = np.append(np.full(99, b[0] ** 2), b @ b)
    np.testing.assert_allclose(tapec.grad(f, backend="native")(a, b), 2 * weights * a)


def test_threads_do_not_share_the_elements_of_a_scatter():
    def f(x, rows):
        return np.sum(x[np.arange(len(rows))[:, None] + np.arange(len(x) // 2)] * rows[:, None])

    x, rows = np.ones(4000), np.ones(2000)
    derivative = tapec.grad(f, backend="native")
    for _ in range(5):
        np.testing.assert_array_equal(derivative(x, rows)[:-1], np.convolve(rows, rows))


def test_a_total_that_slides_along_an_array_has_a_gradient():
    def f(x):
        v = np.cos(x)
        for i in range(len(v) - 1):
            v[i + 1] += v[i]
            v[i] = 0.0
        return v @ x

    derivative = agree(f, (normal(33),), (normal(1),))
    x = normal(33)
    np.testing.assert_allclose(derivative(x)[1][:-1], -np.sin(x[:-1]) * x[-1])


def test_an_element_is_not_touched_by_a_loop_without_passes():
    def f(x, a, k):
        for i in range(len(x)):
            a[k] += x[i]
        return np.sum(a * a)

    agree(f, *((normal(n), normal(3), k) for n, k in [(9, 1), (12, 2), (0, 10**9), (9, 3)]))


BY_FLAGS = pytest.mark.skipif(sys.platform == "win32", reason="under Wine, SciPy sees no flags")


@pytest.mark.parametrize(
    ("function", "fatal"),
    [(special.gammaln, 0.0), pytest.param(lambda v: special.xlogy(2.0, v), 0.0, marks=BY_FLAGS)],
)
def test_scipy_reports_errors_as_its_own_errstate_asks(function, fatal):
    def f(x):
        total = 0.0
        for value in x:
            total += function(value)
        return total

    derivative = tapec.value_and_grad(f, backend="native")
    good, bad = np.array([1.5, 2.5]), np.array([1.5, fatal])
    assert np.isinf(derivative(bad)[0])
    with np.errstate(all="ignore"):
        with special.errstate(all="raise"):
            assert derivative(good)[0] == pytest.approx(f(good))
            with pytest.raises(special.SpecialFunctionError):
                derivative(bad)
        with special.errstate(all="warn"), pytest.warns(special.SpecialFunctionWarning):
            derivative(bad)
    assert np.isinf(derivative(bad)[0])


def test_a_store_checks_the_shape_of_its_value_before_its_indices():
    def f(x, index):
        t = np.sin(x)
        t[index] = t[:2] * x[:2]
        return t @ t

    agree(f, *((normal(9), np.array(index)) for index in ([0, 1], [0, 1, 20], [0, 20])))


@pytest.mark.parametrize("size", [5, 9, 10, 17])
def test_idle_lanes_that_divide_zero_by_zero_add_nothing_to_a_sum(size):
    def f(x, s, y):
        x += y
        for last in s / x:  # noqa: B007
            pass
        return s + last

    x = np.linspace(1.0, 2.0, size)
    _, slope, _ = tapec.grad(f, (0, 1, 2), backend="native")(x, 0.5, x[::-1])
    assert slope == pytest.approx(1 + 1 / 3)


@pytest.mark.parametrize("s", [-1.0, 1.0])
def test_arms_that_each_save_a_reversed_view_keep_their_own_strides(s):
    def f(y, s):
        a = np.empty(3)
        a[1:] = y[:2]
        view = a[:0:-1] if s < 0 else a[2:0:-1]
        total = 0.0
        for each in view:
            total = 2 * total + each
        return total

    np.testing.assert_array_equal(tapec.grad(f, backend="native")(np.arange(3.0), s), [1, 2, 0])


@pytest.mark.parametrize(("corner", "slope"), [(1.0, 1), (0.0, 0)])
def test_a_complex_array_that_one_arm_saves_can_leave_machine_code(corner, slope):
    def f(w, swapped):
        if not w[2, 2]:
            w -= np.abs(1j * w)
        return swapped[2] + np.sum(w)

    w = np.ones((6, 4))
    w[2, 2] = corner
    assert tapec.grad(f, backend="native")(w, np.ones(3, ">f8"))[0, 0] == slope


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_update_checks_its_index_before_it_computes_its_operand(backend):
    def f(x):
        x[0] += 1 % len(x)
        return np.sum(x)

    with pytest.raises(IndexError):
        tapec.grad(f, backend=backend)(np.zeros(0))


def test_an_element_is_updated_just_after_a_whole_array():
    def f(x):
        y = 2 * x
        y += 0.5
        x[0] -= y[1]
        return np.sum(x * x)

    np.testing.assert_array_equal(tapec.grad(f, backend="native")(np.ones(2)), [-3, 8])
