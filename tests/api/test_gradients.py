"""`grad` and `value_and_grad` as their user sees them, on every backend."""

import collections
import dataclasses
import functools
import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tapec

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(params=["auto", "numpy", "native", "tape"])
def backend(request):
    return request.param


@pytest.fixture
def grad(backend):
    return functools.partial(tapec.grad, backend=backend)


def weighted(x, w=2.0, *, shift=0.5):
    return np.sum(w * (x + shift) ** 2)


def test_wrt_takes_positions_names_and_tuples(grad):
    assert_allclose(grad(weighted)(X), 4 * (X + 0.5))
    assert grad(weighted, 1)(X, 3.0) == pytest.approx(20.75)
    assert grad(weighted, "w")(X) == pytest.approx(20.75)
    assert grad(weighted, 1)(w=3.0, x=X) == pytest.approx(20.75)
    dshift, dx = grad(weighted, ("shift", 0))(X, 1.0, shift=0.0)
    assert dshift == pytest.approx(12.0)
    assert_allclose(dx, 2 * X)
    assert isinstance(grad(weighted, (0,))(X), tuple)


@pytest.mark.parametrize("wrt", ["missing", (), 1.5, (0, "x")])
def test_a_meaningless_wrt_is_refused(wrt):
    with pytest.raises(ValueError, match="wrt"):
        tapec.grad(weighted, wrt)(X)


def test_an_unknown_backend_is_refused():
    with pytest.raises(tapec.TapecError, match="auto, numpy, native, tape"):
        tapec.grad(weighted, backend="gpu")


def test_has_aux(backend):
    def f(x):
        y = x**2
        return y.sum(), {"y": y, "parts": [y[0], "label"]}

    (value, aux), gradient = tapec.value_and_grad(f, has_aux=True, backend=backend)(X)
    assert value == 14.0
    assert type(aux["y"]) is np.ndarray and aux["parts"] == [1.0, "label"]
    assert_allclose(gradient, 2 * X)
    gradient, aux = tapec.grad(f, has_aux=True, backend=backend)(X)
    assert_allclose(gradient, 2 * X)
    assert_allclose(aux["y"], X**2)
    with pytest.raises(TypeError, match="has_aux"):
        tapec.grad(weighted, has_aux=True, backend=backend)(X)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float
    steps: int
    name: str = "run"

    def __post_init__(self):
        assert self.rate > 0 and self.steps > 0


def test_a_gradient_mirrors_its_nest(grad):
    def f(p):
        s = p["settings"]
        return -(s.rate**s.steps) + np.sum(p["pair"].left * p["pair"].right[0])

    p = {
        "settings": Settings(2.0, 3),
        "pair": Pair(X, [np.float32(2), None]),
        "unused": np.ones((2, 1), np.float32),
        "on": True,
    }
    found = grad(f)(p)
    assert list(found) == list(p) and found["on"] is None
    assert dataclasses.astuple(found["settings"]) == (-12.0, None, None)
    assert type(found["pair"]) is Pair and found["pair"].right == [6.0, None]
    assert type(found["pair"].right[0]) is np.float32
    assert_array_equal(found["pair"].left, [2.0, 2.0, 2.0], strict=True)
    assert_array_equal(found["unused"], np.zeros((2, 1), np.float32), strict=True)


def test_integers_named_by_wrt_become_floats(grad):
    assert grad(lambda x: x**3)(2) == 12.0
    assert_array_equal(grad(lambda x: x @ x)(np.arange(3)), [0.0, 2.0, 4.0], strict=True)
    assert grad(lambda p: p[0] * p[1])([1, 2.5]) == [2.5, 1.0]


@pytest.mark.parametrize("argument", ["text", None, True, (1, 2), {}, np.ma.array([1.0])])
def test_nothing_to_differentiate_is_found_before_the_function_runs(grad, argument):
    calls = []
    with pytest.raises(TypeError) as caught:
        grad(lambda x: calls.append(x) or 0.0)(argument)
    assert isinstance(caught.value, tapec.TapecError) and not calls


@pytest.mark.parametrize(
    "f", [lambda x: x, lambda x: x[:0], lambda x: x[0] * 1j, lambda x: (x[0], x[1]), lambda x: None]
)
def test_a_result_that_is_no_real_scalar_points_to_jacobian(grad, f):
    with pytest.raises(TypeError, match="jacobian"):
        grad(f)(X)


def test_a_function_that_ends_without_a_return_is_refused_when_it_does(grad):
    def f(x):
        if x > 0:
            return x**2

    assert grad(f)(3.0) == 6.0
    with pytest.raises(tapec.ResultError):
        grad(f)(-3.0)


def test_aux_may_be_none_or_a_namespace(grad):
    def f(x):
        return x**2, types.SimpleNamespace(excess=x - 1 if x > 1 else None)

    assert grad(f, has_aux=True)(3.0) == (6.0, types.SimpleNamespace(excess=2.0))
    assert grad(f, has_aux=True)(0.5) == (1.0, types.SimpleNamespace(excess=None))


def test_a_result_that_does_not_depend_on_the_argument_gives_zeros(grad):
    assert_array_equal(grad(lambda x: 0)(X), np.zeros(3), strict=True)


def test_the_caller_owns_each_gradient(grad):
    w = np.ones(3)
    da, db = grad(lambda a, b, w: np.sum((a + b) * w), (0, 1))(X, X.copy(), w)
    assert not np.shares_memory(da, db) and not np.shares_memory(da, w)
    for f in (np.sum, lambda x: np.sum(x + 1.0), lambda x: 3 * np.mean(x + 1.0)):
        total = grad(f)(X)
        total[0] = 5.0
        assert_allclose(total, [5.0, 1.0, 1.0])


@pytest.mark.parametrize(
    "layout",
    [
        lambda a: a.astype(">f8"),
        lambda a: np.asfortranarray(a),
        lambda a: np.repeat(a[::-1], 2, axis=1)[::-1, ::2],
        lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
        lambda a: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    ],
)
def test_any_layout_is_accepted(grad, layout):
    def f(a):
        return sum(a[i, j] ** 2 * j for i in range(len(a)) for j in range(3))

    a = np.arange(6.0).reshape(2, 3)
    assert_allclose(grad(f)(layout(a)), 2 * a * np.arange(3))


def test_scalars_and_arrays_of_rank_zero_keep_their_kind(grad):
    square = grad(lambda x: x * x)
    assert type(square(3.0)) is np.float64
    assert type(square(np.float32(3))) is np.float32
    assert_array_equal(square(np.array(3.0)), np.array(6.0), strict=True)
    assert type(square(np.array(3.0))) is np.ndarray


def test_a_complex_gradient_points_uphill(grad):
    assert grad(lambda z: abs(z) ** 2 + 5 * z.imag)(3 - 4j) == pytest.approx(6 - 3j)


class Model:
    def __init__(self, k):
        self.k = k

    def __call__(self, x):
        return self.k * x**2

    def energy(self, x):
        return self.k * x**3

    @tapec.grad
    def force(self, x):
        return self.k * x**4


def test_methods_partials_and_callable_objects(grad):
    assert grad(Model(2.0))(3.0) == 12.0
    assert grad(Model(2.0).energy)(3.0) == 54.0
    assert Model(2.0).force(1.0) == 8.0
    assert grad(functools.partial(weighted, X, shift=0.0))(1.0) == 14.0
    assert grad(math.sin)(0.0) == 1.0


def test_inside_a_decorated_function_its_name_means_the_primal(backend):
    @tapec.grad(backend=backend)
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert power(2.0, 5) == 80.0
    assert power.primal(2.0, 5) == 32.0


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x[3], IndexError),
        (lambda x: sum(x[i] for i in range(4)), IndexError),
        (lambda x: np.sum(x + np.ones(2)), ValueError),
        (lambda x: math.log(-x[0]), ValueError),
        (lambda x: float(x[0]) / float(x[0] - 1), ZeroDivisionError),
        (lambda x: {"a": x[0]}["b"], KeyError),
        (lambda x: weighted(x, 1, 2), TypeError),
        (lambda x: x[0] + undefined_name, NameError),  # noqa: F821
    ],
)
def test_the_function_raises_what_it_raises_alone(grad, f, error):
    with pytest.raises(error) as caught:
        grad(f)(X)
    assert not isinstance(caught.value, tapec.TapecError)


def test_a_variable_that_was_never_bound_raises(grad):
    def f(x, n):
        for i in range(n):
            last = x[i]
        return last

    assert_allclose(grad(f)(X, 2), [0, 1, 0])
    with pytest.raises(UnboundLocalError):
        grad(f)(X, 0)


def test_effects_happen_once_even_when_a_nan_is_discarded(grad, capsys):
    def f(x, rng, log):
        print("at", x[0])
        log.append(float(x[1]))
        return np.sum(np.where(x > 1.5, np.sqrt(x - 1.5), 0.0)) * rng.uniform()

    rng, twin, log = np.random.default_rng(0), np.random.default_rng(0), []
    with np.errstate(invalid="ignore"):
        found = grad(f)(X, rng, log)
    assert_allclose(found, twin.uniform() * np.array([0, 0.5 / 0.5**0.5, 0.5 / 1.5**0.5]))
    assert rng.uniform() == twin.uniform()
    assert capsys.readouterr().out == "at 1.0\n" and log == [2.0]


def test_an_exception_leaves_the_writes_made_so_far(grad):
    def f(x):
        for i in range(5):
            x[i] *= x[i]
        return x[0]

    x = X.copy()
    with pytest.raises(IndexError):
        grad(f)(x)
    assert_array_equal(x, X**2)


@pytest.mark.filterwarnings("error")
def test_a_discarded_singularity_raises_no_warning(grad):
    df = grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)))
    for x, expected in (([4.0, 1.0], [0.25, 0.5]), ([0.0, 4.0], [0.0, 0.25])) * 2:
        assert_allclose(df(np.array(x)), expected)


def test_a_true_singularity_is_not_hidden(grad):
    with np.errstate(all="ignore"):
        assert grad(lambda x: x**0.5)(0.0) == np.inf
        assert np.isnan(grad(lambda x: x * np.log(x))(0.0))


def test_rows_of_nan_that_are_masked_out_contribute_nothing(grad):
    data = np.array([[1.0, 2.0], [np.nan, 1.0], [3.0, 4.0]])
    df = grad(lambda w: np.sum((data @ w)[~np.isnan(data[:, 0])]))
    assert_allclose(df(np.ones(2)), [4.0, 6.0])


@pytest.mark.parametrize("strict", ["numpy", "native"])
def test_a_refusal_quotes_the_file_the_line_and_its_text(strict):
    def f(x):
        return eval("1 / x")

    with pytest.raises(tapec.CompileError) as caught:
        tapec.grad(f, backend=strict)(2.0)
    assert f'"{__file__}", line {f.__code__.co_firstlineno + 1}, in f\n    return eval' in str(
        caught.value
    )
    assert tapec.grad(f)(2.0) == -0.25


def test_auto_gives_the_same_gradient_after_it_turns_to_machine_code():
    df = tapec.grad(lambda x: np.sum(np.sin(x) * x))
    for _ in range(40):
        assert_allclose(df(X), np.sin(X) + X * np.cos(X), rtol=1e-14)
    assert df._latest.is_native
