import itertools

import numpy as np
import pytest

import tapec
from tapec.backends.native.library import linker
from tapec.backends.native.loading import jit
from tapec.backends.native.loading.routines import blas_routine
from tests.backends.native.library.calling import LAYOUTS, call, compiled, gaps_are_intact, laid_out

HOST = jit.host()
TARGETS = {"host": HOST}
if HOST.is_x86:
    TARGETS["baseline"] = HOST._replace(cpu="x86-64", features="")
if HOST.has("avx512f"):
    TARGETS["avx2"] = HOST._replace(cpu="haswell", features="+avx,+avx2,+fma")


def multiply(a, b, c, accumulate=False, target=HOST, blas=True):
    symbol = f"tapec.matmul.f{8 * c.itemsize}"
    call(compiled(symbol, target, blas).address(symbol), *c.shape, len(b), a, b, c, accumulate)


def check(rng, m, n, k, layouts, accumulate, dtype=np.float64, **where):
    # Small integers multiply exactly, in any order.
    values = [rng.integers(-9, 10, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n))]
    expected = values[0] @ values[1] + accumulate * values[2]
    if not accumulate:
        values[2][...] = np.nan
    a, b, c = map(laid_out, values, layouts)
    multiply(a, b, c, accumulate, **where)
    assert np.array_equal(c, expected), (m, n, k, layouts, accumulate)
    assert gaps_are_intact(c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", TARGETS)
def test_every_layout_at_awkward_sizes(target, dtype):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 23, 32, 33, 50, 67, 131]
    for layouts in list(itertools.product(LAYOUTS, repeat=3)) * 8:
        m, n, k, accumulate = *map(int, rng.choice(sizes, 3)), int(rng.integers(2))
        check(rng, m, n, k, layouts, accumulate, dtype, target=TARGETS[target])


@pytest.mark.parametrize("has_blas", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products(dtype, has_blas):
    rng = np.random.default_rng(0)
    cases = [
        *itertools.product(["rows", "columns"], repeat=3),
        ["padded"] * 3,
        ["reversed", "spaced", "rows"],
    ]
    # Off AVX-512, BLAS takes over at a size that is quick to check.
    where = {"target": TARGETS.get("avx2", HOST), "blas": has_blas}
    for number, layouts in enumerate(cases):
        for shape in (150, 131, 140), (1500, 1, 1500), (1, 1100, 1000):
            check(rng, *shape, layouts, number % 2, dtype, **where)


def test_zero_strides_broadcast():
    a = np.broadcast_to(np.arange(20.0), (9, 20))
    b = np.broadcast_to(np.arange(20.0)[:, None], (20, 13))
    c = np.empty((9, 13))
    multiply(a, b, c)
    assert np.array_equal(c, a @ b)


@pytest.mark.parametrize("n", [1, 5])
def test_an_infinity_reaches_only_its_own_row(n):
    a, b, c = np.ones((5, 11)), np.ones((11, n)), np.empty((5, n))
    a[4, 10] = np.inf
    multiply(a, b, c)
    assert np.array_equal(c, np.broadcast_to([[11], [11], [11], [11], [np.inf]], c.shape))


def test_the_result_does_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    a, b, results = rng.normal(size=(260, 140)), rng.normal(size=(140, 41)), np.empty((3, 260, 41))
    for count, c in enumerate(results, 1):
        former = tapec.set_num_threads(count)
        multiply(a, b, c)
        tapec.set_num_threads(former)
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])
    np.testing.assert_allclose(results[0], a @ b, atol=1e-12)


def test_the_blas_of_a_numpy_wheel_is_found():
    if np.show_config("dicts")["Build Dependencies"]["blas"]["name"] != "scipy-openblas":
        pytest.skip("this NumPy has another BLAS")
    assert all(
        blas_routine(name) for name in ("dgemm", "sgemm", "dgetrf", "dpotrf", "dtrsm", "dtrsv")
    )
    assert blas_routine("no_such_routine") is None


@pytest.mark.parametrize("symbol", ["tapec.matmul.f64", "tapec.parallel_for"])
def test_it_compiles_for_arm(symbol):
    target = jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "")
    assert jit.compile_object(linker.routine_text(symbol, target), target).exports[0] == symbol
