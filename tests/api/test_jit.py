"""`jit` gives what the plain function gives, with the derivatives that it calls compiled in."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapec
from tapec import grad, jit
from tests.backends.native.comparison import in_python

COMPILED = pytest.mark.parametrize("backend", ["numpy", "native"])
X = np.array([0.3, -1.2, 0.8])


def energy(q):
    total = 0.0
    for i in range(len(q) - 1):
        total += (q[i + 1] - q[i]) ** 4 / 4
    return total


def slope(q):
    return -np.diff(np.diff(q) ** 3, prepend=0, append=0)


def descent(gradient):
    def run(q, steps):
        for _ in range(steps):
            q = q - 0.01 * gradient(q)
        return q

    return run


@jit
def doubled(x):
    """Twice as much."""
    return 2 * x


def test_a_loop_of_gradients_is_all_machine_code():
    run = jit(descent(grad(energy)))
    assert_allclose(run(X, 50), descent(slope)(X, 50))
    assert not in_python(run)
    assert "grad" not in run.source().partition(":")[2]
    assert "machine code" in run.explain() and "With respect to" not in run.explain()


@COMPILED
def test_transforms_that_are_made_inside(backend):
    def newton(x):
        for _ in range(30):
            x = x - np.linalg.solve(tapec.hessian(bowl)(x), grad(bowl)(x))
        return x, tapec.jvp(bowl)(x, tangent=X)[0], tapec.hvp(bowl)(x, tangent=X)

    def bowl(x):
        return np.sum(np.exp(x) - 2 * x)

    found, value, product = jit(newton, backend=backend)(X)
    assert_allclose(found, np.full(3, np.log(2)))
    assert_allclose(value, 6 - 6 * np.log(2))
    assert_allclose(product, 2 * X)


@pytest.mark.parametrize(
    "result", [None, 3, "text", (1.0, [2, None]), {"a": 1.5}, True, 2j, np.float32(2)]
)
def test_any_result_keeps_its_class(result):
    found = jit(lambda: result)()
    assert found == result and type(found) is type(result)


def test_integers_stay_exact_integers():
    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps

    for start in (27, 2**70 + 1):
        assert repr(jit(collatz)(start)) == repr(collatz(start))


def test_a_total_that_starts_as_an_integer():
    def total(x):
        found = 0
        for value in x:
            found += value
        return found

    for x in (X, X[:0], np.arange(4)):
        assert repr(jit(total)(x)) == repr(total(x))


@COMPILED
def test_effects_happen_once_and_in_order(backend, capsys):
    log = []

    def run(x, rng):
        for i in range(len(x)):
            x[i] += rng.normal() + grad(np.sin)(x[i])
            print(i)
        log.append("done")

    ours, plain = X.copy(), X.copy()
    assert jit(run, backend=backend)(ours, np.random.default_rng(1)) is None
    assert_allclose(ours, plain + np.random.default_rng(1).normal(size=3) + np.cos(plain))
    assert capsys.readouterr().out == "0\n1\n2\n" and log == ["done"]


def test_an_argument_that_is_returned_is_the_same_object():
    assert jit(lambda x: x)(X) is X


@COMPILED
def test_an_exception_leaves_the_writes_before_it(backend):
    def fill(x, count):
        for i in range(count):
            x[i] = i

    with pytest.raises(IndexError):
        jit(fill, backend=backend)(x := np.ones(3), 5)
    assert x.tolist() == [0, 1, 2]


def test_composite_functions_in_a_loop_are_machine_code():
    def spin(rows):
        total = 0.0
        for row in rows:
            total += np.linalg.norm(np.cross(row, X)) + np.var(row)
        return total

    rows, compiled = np.arange(12.0).reshape(4, 3), jit(spin)
    assert_allclose(compiled(rows), spin(rows))
    assert not in_python(compiled)


@COMPILED
def test_a_singular_point_in_the_loop_is_mended(backend):
    def run(x):
        total = np.zeros_like(x)
        for k in range(3):
            total += grad(lambda y: np.linalg.norm(y) ** 2)(k * x)
        return total

    assert_allclose(jit(run, backend=backend)(X), 6 * X)


@COMPILED
def test_an_inner_function_that_writes_is_mended_and_writes_once(backend):
    scratch, calls = np.empty(3), np.zeros(1)

    def square(y, own):
        calls[0] += 1
        own[0] *= 2
        scratch[:] = y * y
        return calls[0] * own[0] * np.sqrt(np.sum(scratch)) ** 2

    def run(x):
        total, own = np.zeros(3), np.ones(1)
        for k in range(3):
            total += grad(square)((k - 1) * x, own)
        return total, own

    compiled = jit(run, backend=backend)
    total, own = compiled(X)
    assert_allclose(total, (3 * 8 - 1 * 2) * 2 * X)
    assert (calls, own) == (3, 8) and "dy" in compiled.source()


def test_a_sampler_s_loop_makes_no_call_of_the_real_derivative():
    def potential(q):
        return np.sum(np.where(q > 0, np.exp(q), 1 + q) - 2 * q)

    force = grad(potential)

    def sampler(gradient):
        def run(q, rng):
            for _ in range(20):
                moved = q - 0.1 * gradient(q) + rng.normal(size=len(q))
                if np.log(rng.random()) < potential(q) - potential(moved):
                    q = moved
            return q

        return run

    by_hand = sampler(lambda q: np.where(q > 0, np.exp(q), 1) - 2)
    found = jit(sampler(force))(X, np.random.default_rng(0))
    assert_allclose(found, by_hand(X, np.random.default_rng(0)))
    assert force._latest is None


CACHED = """
import sys, numpy as np, tapec
def energy(q):
    return np.sum(np.exp(q))
slope = tapec.grad(energy)
@tapec.jit
def run(q):
    for _ in range(3):
        q = q - tapec.vmap(slope)(q)
    return q
print(run(np.zeros((2, 2)))[0, 0], "tapec.frontend.tracing" in sys.modules)
"""


def test_a_new_process_loads_it_from_the_cache(tmp_path):
    (script := tmp_path / "script.py").write_text(CACHED)
    runs = [subprocess.check_output([sys.executable, script], text=True).split() for _ in "12"]
    assert [is_traced for _, is_traced in runs] == ["True", "False"]
    assert_allclose([float(x) for x, _ in runs], -1 - np.exp(-1) - np.exp(-1 - np.exp(-1)))


def test_a_custom_gradient_is_used():
    @tapec.custom_gradient
    def clipped(x):
        return x, lambda g: np.clip(g, -1, 1)

    def run(x):
        return clipped(x) + grad(lambda y: np.sum(5 * clipped(y)))(x)

    assert_allclose(jit(run)(X), X + 1)


def dynamic(x):
    return eval("x * 2")


def test_what_cannot_be_compiled_runs_as_python():
    compiled = jit(dynamic)
    assert_allclose(compiled(X), 2 * X)
    assert "Python" in compiled.explain() and "tape" not in compiled.explain()
    assert "plain Python" in compiled.source()
    with pytest.raises(tapec.CompileError, match="eval"):
        jit(dynamic, backend="native")(X)


def test_it_is_transparent_to_transforms_and_tapes():
    cube = jit(lambda x: np.sum(x**3))
    for backend in ("numpy", "tape"):
        assert_allclose(grad(cube, backend=backend)(X), 3 * X**2)
        assert_allclose(tapec.hessian(cube, backend=backend)(X), np.diag(6 * X))
    with tapec.GradientTape() as tape:
        y = cube(x := tapec.Variable(X))
        assert jit(lambda: None)() is None
    assert_allclose(tape.gradient(y, x), 3 * X**2)


def test_methods_and_recursion():
    class Model:
        scale = 3.0

        @jit
        def apply(self, x, *, shift=1.0):
            return self.scale * x + shift

    @jit
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    model = Model()
    assert_allclose(model.apply(X, shift=2.0), 3 * X + 2)
    model.scale = 4.0
    assert_allclose(model.apply(X), 4 * X + 1)
    assert factorial(22) == 1124000727777607680000


def test_a_rebound_inner_derivative_is_noticed():
    inner = grad(np.sin)
    run = jit(lambda x: inner(x))
    assert_allclose(run(1.0), np.cos(1.0))
    inner = grad(np.cos)
    assert_allclose(run(1.0), -np.sin(1.0))
    inner = tapec.value_and_grad(np.cos)
    assert_allclose(run(1.0), (np.cos(1.0), -np.sin(1.0)))


def test_numpy_s_warnings_can_be_errors():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jit(lambda x: sum(1 / value for value in x))(np.zeros(3))


def test_it_keeps_the_name_and_pickles():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert pickle.loads(pickle.dumps(doubled))(2.0) == 4.0
    assert_allclose(pickle.loads(pickle.dumps(jit(energy)))(X), energy(X))


def test_mistakes_are_named(tmp_path):
    with pytest.raises(tapec.ArgumentError, match="takes a function"):
        jit(3)
    with pytest.raises(tapec.OptionError, match="backend"):
        jit(energy, backend="replay")
    with pytest.raises(tapec.ExportError, match="Only a derivative"):
        jit(energy).export(tmp_path / "energy.py", X)
