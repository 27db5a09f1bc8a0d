"""Exports are run without the compiler, and checked against derivatives worked out by hand."""

import collections
import dataclasses
import functools
import inspect
import math
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import tapec

X = np.array([0.5, -1.0, 2.0])
SCALE = 3.0
WEIGHTS = np.array([1.0, 2.0, np.pi])
LARGE = np.asfortranarray(np.arange(900.0).reshape(300, 3))
SPARSE = scipy.sparse.csr_array(np.diag([1.0, 2.0, 3.0]))
RANDOM = np.random.default_rng(0)
CALLS = 0

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Spring:
    stiffness: float
    coils: int


@pytest.fixture
def exported(tmp_path):
    def load(derivative, *args, **kwargs):
        path = tmp_path / "exported.py"
        derivative.export(path, *args, **kwargs)
        module = runpy.run_path(str(path))
        (name,) = module["__all__"]
        return module[name]

    return load


def weighted(x):
    total = 0.0
    for i in range(len(x)):
        total += SCALE * WEIGHTS[i] * scipy.special.erf(x[i])
    return total


def test_runs_in_a_process_that_cannot_import_the_compiler(tmp_path):
    tapec.grad(weighted).export(tmp_path / "made.py", X)
    script = (
        "import sys; sys.modules['tapec'] = sys.modules['gast'] = sys.modules['llvmlite'] = None\n"
        "import numpy as np, made\n"
        "print(*made.grad_weighted(np.array([0.0, 1.0])))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    slope = SCALE * 2 / math.sqrt(math.pi)
    assert [*map(float, run.stdout.split())] == pytest.approx([slope, 2 * slope / math.e]), (
        run.stderr
    )


def test_constants_are_frozen_exactly(exported, monkeypatch):
    gradient = exported(tapec.grad(lambda x: SCALE * np.sum(LARGE @ (WEIGHTS * x))), X)
    expected = SCALE * LARGE.sum(axis=0) * WEIGHTS
    monkeypatch.setitem(globals(), "SCALE", 0.0)
    np.testing.assert_allclose(gradient(X), expected, rtol=1e-15)


def clipped(values, limit=1.5):
    try:
        return np.minimum(values, limit * SCALE / 3)
    except TypeError:
        return values


def test_callees_that_are_not_compiled_are_copied(exported):
    def f(x):
        kept = {round(w) for w in WEIGHTS}
        return SCALE * len(kept) * np.sum(clipped(WEIGHTS) * x)

    np.testing.assert_allclose(exported(tapec.grad(f), X)(X), [9.0, 13.5, 13.5])


def test_sparse_constant(exported):
    gradient = exported(tapec.grad(lambda x: np.sum(SPARSE @ x)), X)
    np.testing.assert_allclose(gradient(X), [1.0, 2.0, 3.0])


def test_nests_come_back_in_the_callers_classes(exported):
    def f(spring, at, options):
        return spring.stiffness * spring.coils * at.x * at.y * options["gain"]

    args = Spring(2.0, 3), Point(5.0, 7.0), {"gain": 1.0}
    found = exported(tapec.grad(f, wrt=(0, 1, 2)), *args)(*args)
    assert found == (Spring(105.0, None), Point(42.0, 30.0), {"gain": 210.0})
    assert type(found[1]) is Point


def test_value_aux_keywords_and_awkward_names(exported):
    def f(np, len, *, gain, unused=1):
        return np * len * gain, "note"

    both = exported(tapec.value_and_grad(f, wrt="gain", has_aux=True), 2.0, 3.0, gain=4.0)
    assert both.__name__ == "value_and_grad_f"
    assert both(2.0, 5.0, gain=1.0) == ((10.0, "note"), 10.0)


def test_stop_gradient_and_checkpoint(exported):
    def f(x):
        y = x
        for _ in tapec.checkpoint(range(3)):
            y = y * tapec.stop_gradient(x)
        return np.sum(y)

    np.testing.assert_allclose(exported(tapec.grad(f), X)(X), X**3)


def test_higher_orders(exported):
    def f(x):
        return np.sum(x**3)

    np.testing.assert_allclose(exported(tapec.hessian(f), X)(X), np.diag(6 * X))
    product = exported(tapec.hvp(f), X, tangent=X)
    np.testing.assert_allclose(product(X, tangent=WEIGHTS), 6 * X * WEIGHTS)


def test_method_and_partial(exported):
    class Model:
        def __init__(self):
            self.weights = WEIGHTS

        def loss(self, link, x):
            return np.sum(self.weights * link(x))

    gradient = exported(tapec.grad(functools.partial(Model().loss, np.sin)), X)
    assert list(inspect.signature(gradient).parameters) == ["x"]
    np.testing.assert_allclose(gradient(X), WEIGHTS * np.cos(X))


def test_discarded_nan_stays_out(exported):
    gradient = exported(tapec.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0))), X)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(gradient(X), [0.5**0.5, 0.0, 8**-0.5])


def test_writes_reach_the_argument_and_overlap_is_checked(exported):
    def f(x, out):
        out[:] = x * x
        return np.sum(out)

    gradient, out = exported(tapec.grad(f), X, np.zeros(3)), np.zeros(3)
    np.testing.assert_allclose(gradient(X, out), 2 * X)
    np.testing.assert_allclose(out, X * X)
    with pytest.raises(TypeError, match="exported for"):
        gradient(out, out)


def test_without_arguments(exported):
    derivative = tapec.grad(lambda x: np.sum(x * x))
    any_rank = exported(derivative)
    assert any_rank(3.0) == 6.0
    np.testing.assert_allclose(any_rank(np.ones((2, 1))), [[2.0], [2.0]])
    with pytest.raises(TypeError, match="float64"):
        any_rank(np.ones(2, int))
    derivative(X.astype(np.float32))
    assert exported(derivative)(X.astype(np.float32)).dtype == np.float32


def test_whole_numbers_are_converted_if_the_example_was(exported):
    assert exported(tapec.grad(lambda x: x**3), 2)(3) == 27.0
    assert exported(tapec.grad(lambda x: x[0] * x[1]), [1, 2.5])([2, 3]) == [3.0, 2.0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((X.astype(np.float32), 1.0, "sum"), "`x` being a 1-D float64 array, but it is .* float32"),
        ((np.ones((2, 2)), 1.0, "sum"), r"shape \(2, 2\)"),
        ((np.ones(1), 1.0, "sum"), "no axis of length one"),
        (([1.0, 2.0], 1.0, "sum"), "of type list"),
        ((X, X, "sum"), "`scale` being of type float"),
        ((X, 1.0, "max"), 'how == "sum"'),
    ],
)
def test_other_arguments_are_refused(exported, args, message):
    def f(x, scale, how):
        return scale * getattr(np, how)(x)

    gradient = exported(tapec.grad(f), X, 2.0, "sum")
    np.testing.assert_allclose(gradient(np.ones(5), np.float64(4), "sum"), np.full(5, 4.0))
    with pytest.raises(TypeError, match=message):
        gradient(*args)


def test_long_list_of_arrays_is_checked(exported):
    def f(x, rows):
        return sum(np.sum(row * x) for row in rows)

    gradient = exported(tapec.grad(f), X, [X] * 20)
    np.testing.assert_allclose(gradient(X, [X] * 30), 30 * X)
    with pytest.raises(TypeError, match="exported for"):
        gradient(X, [np.ones((3, 3))] * 20)


def counts(x):
    global CALLS
    CALLS += 1
    return x * x


def needs_the_tape(x):
    return eval("x * x")


@pytest.mark.parametrize(
    ("derivative", "args", "message"),
    [
        (tapec.grad(needs_the_tape), (1.0,), "compiles whole.*eval"),
        (tapec.grad(lambda x: x * RANDOM.normal()), (1.0,), "`RANDOM`.*Generator"),
        (tapec.grad(counts), (1.0,), "assigns a global"),
        (tapec.grad(lambda x, g: g(x)), (1.0, lambda x: x), "argument `g`, a function"),
        (tapec.vjp(lambda x: x * x), (1.0,), "pullback"),
    ],
)
def test_refusal_leaves_the_folder_as_it_was(tmp_path, derivative, args, message):
    path = tmp_path / "made.py"
    path.write_text("earlier")
    with pytest.raises(tapec.ExportError, match=message):
        derivative.export(path, *args)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("made.py", "earlier")
    ]


def test_unwritable_path_leaves_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError, match="taken"):
        tapec.grad(weighted).export(tmp_path / "taken", X)
    assert [file.name for file in tmp_path.iterdir()] == ["taken"]


def test_a_power_of_python_floats_is_real_or_an_error(exported):
    def power(x, p):
        return abs(x**p)

    gradient = exported(tapec.grad(power), 4.0, 1.5)
    assert gradient(4.0, 1.5) == 3.0
    with pytest.raises(tapec.ArgumentError, match="fractional power is complex"):
        gradient(-4.0, 1.5)
