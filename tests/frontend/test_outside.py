"""Nothing is stale: what a function gets from outside counts as it is at each call."""

import functools
import operator
import sys
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tapec

X = np.array([1.0, 2.0, 3.0])
GAIN = 2.0
COUNT = 0
this = sys.modules[__name__]


@pytest.fixture(params=["auto", "numpy", "tape"])
def grad(request):
    return functools.partial(tapec.grad, backend=request.param)


def shape(x, power=2):
    return x**power


def scaled(x):
    return np.sum(GAIN * shape(x))


def test_globals_and_their_types(grad, monkeypatch):
    df = grad(scaled)
    for gain in (2.0, 5, np.array([1.0, 0.0, 2.0]), [3.0, 1.0, 1.0], np.array([[1.0], [2.0]])):
        monkeypatch.setattr(this, "GAIN", gain)
        assert_allclose(df(X), np.sum(np.atleast_2d(gain), axis=0) * 2 * X)


def test_rebound_callees_their_code_and_their_defaults(grad, monkeypatch):
    df = grad(scaled)
    assert_allclose(df(X), 4 * X)
    monkeypatch.setattr(shape, "__defaults__", (3,))
    assert_allclose(df(X), 6 * X**2)
    monkeypatch.setattr(shape, "__code__", (lambda x, power: x * power).__code__)
    assert_allclose(df(X), [6, 6, 6])
    monkeypatch.setattr(this, "shape", np.exp)
    assert_allclose(df(X), 2 * np.exp(X))


def test_a_builtin_that_comes_to_be_shadowed(grad, monkeypatch):
    df = grad(lambda x: abs(x))
    assert df(-2.0) == -1.0
    monkeypatch.setattr(this, "abs", np.square, raising=False)
    assert df(-2.0) == -4.0


def test_closures_of_one_definition_keep_their_own_cells(grad):
    def make(k):
        return lambda x: k * x * x

    assert [grad(make(k))(1.0) for k in (1.0, 2.0, 3)] == [2.0, 4.0, 6.0]


def test_attributes_of_instances_and_classes(grad):
    class Spring:
        k = 1.0

        def energy(self, x):
            return self.k * x**2

    spring = Spring()
    df = grad(lambda x: spring.energy(x))
    assert df(1.0) == 2.0
    Spring.k = 2.0
    assert df(1.0) == 4.0
    spring.k = 3.0
    assert df(1.0) == 6.0
    Spring.energy = lambda self, x: self.k * x**3
    assert df(1.0) == 9.0
    spring.energy = np.negative
    assert df(1.0) == -1.0


def test_containers_that_change_between_calls(grad):
    terms, options = [1.0], {}
    df = grad(lambda x: sum(c * x**k for k, c in enumerate(terms)) * options.get("scale", 1.0))
    assert df(1.0) == 0.0
    terms += [2.0, 3.0]
    assert df(1.0) == 8.0
    options["scale"] = 0.5
    assert df(1.0) == 4.0
    terms += [0.0] * 30 + [1]
    assert df(1.0) == 20.5


def test_settings_and_lengths_that_the_code_was_specialised_on(grad):
    def f(a, b, axis, kind, flag):
        y = np.sum(a * b, axis=axis)[0]
        return y**2 if kind == "square" and flag else y

    df, a = grad(f), np.ones((2, 2))
    assert_allclose(df(a, a, 0, "plain", True), [[1, 0], [1, 0]])
    assert_allclose(df(a, a, 1, "plain", True), [[1, 1], [0, 0]])
    assert_allclose(df(a, a, 1, "square", True), [[4, 4], [0, 0]])
    assert_allclose(df(a, a, 1, "square", False), [[1, 1], [0, 0]])
    assert_allclose(df(a[:, :1], a, 1, "square", False), [[2], [0]])


def test_state_kept_in_an_object_and_a_global(grad, monkeypatch):
    class Filter:
        level = 0.0

        def step(self, v):
            global COUNT
            COUNT += 1
            self.level = 0.5 * self.level + v
            return self.level

    def f(x, smoother):
        return sum(smoother.step(v) for v in x)

    monkeypatch.setattr(this, "COUNT", 0)
    smoother = Filter()
    smoother.level = 0.0
    for level in (4.25, 4.78125):
        assert_allclose(grad(f)(X, smoother), [1.75, 1.5, 1.0])
        assert smoother.level == level and isinstance(smoother.level, float)
    assert COUNT == 6


def raise_gain():
    global GAIN
    try:
        GAIN = GAIN + 1
    finally:
        pass


def test_a_global_that_unknown_code_changes_during_the_call(grad, monkeypatch):
    def f(x):
        total = 0.0
        for v in x:
            total += GAIN * v
            raise_gain()
        return total

    monkeypatch.setattr(this, "GAIN", 2.0)
    assert_allclose(grad(f)(X), [2, 3, 4])


def test_a_library_function_that_unknown_code_swaps_is_noticed():
    def f(x, model):
        operator.attrgetter("__dict__")(model).update(activation=np.sin)
        return np.sum(model.activation(x))

    with pytest.raises(tapec.EscapeError, match="`activation` was replaced during the call"):
        tapec.grad(f)(X, types.SimpleNamespace(activation=np.tanh))
    taped = tapec.grad(f, backend="tape")(X, types.SimpleNamespace(activation=np.tanh))
    assert_allclose(taped, np.cos(X))


def test_what_unknown_code_adds_during_the_call(grad):
    class Model:
        table = None

        def prepare(self, cache):
            with np.printoptions():
                self.table, self.extra, cache["k"] = np.arange(3.0), 2.0, 3.0

    def f(x, model, cache):
        model.prepare(cache)
        k = cache["k"]
        extra = model.extra
        return np.sum(model.table * x) * extra * k

    model = Model()
    model.table = None
    assert_allclose(grad(f)(X, model, {}), [0, 6, 12])


def test_a_workspace_that_overlaps_constant_data(grad):
    def f(x, data, work):
        before = np.sum(data * x**2)
        work[:] = 0.0
        return before + np.sum(data * x)

    df, memory = grad(f), np.ones(3)
    assert_allclose(df(X, np.ones(3), np.ones(3)), 2 * X + 1)
    assert_allclose(df(X, memory, memory[::-1]), 2 * X)


@pytest.mark.parametrize("backend", ["auto", "numpy", "native", "tape"])
def test_two_workspaces_that_overlap(backend):
    def f(x, a, b):
        a[:] = x**2
        return np.sum(b * x)

    df, memory = tapec.grad(f, backend=backend), np.ones(4)
    assert_allclose(df(X, np.ones(3), np.ones(3)), [1, 1, 1])
    # b is (x1^2, x2^2, 1).
    assert_allclose(df(X, memory[:3], memory[1:]), [4, 4 + 9, 12 + 1])


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_a_written_array_in_two_slots_has_a_partial_derivative_for_each(backend):
    def f(a, b):
        before = np.sum(b * b)
        b[0] = 3 * a[1]
        return before + np.sum(a * a * b)  # b0^2 + b1^2 + 27 a1^3 + a1^2 b1

    x = np.array([1.0, 2.0])
    da, db = tapec.grad(f, (0, 1), backend=backend)(x, x)
    assert_allclose(da, [0, 81 * 4 + 8])
    assert_allclose(db, [2, 4 + 4])


def test_pandas_columns_as_data(grad):
    frame = pd.DataFrame({"t": X, "y": [2.0, 4.0, 7.0]}, index=list("abc"))

    def f(k):
        residual = frame["y"] - k * frame.t
        return (residual**2).sum() + k * frame["y"].std() + k * frame.t.iloc[1]

    assert grad(f)(2.0) == pytest.approx(-6.0 + frame["y"].std() + 2.0)


def test_labels_kept_beside_active_values_still_index_a_table():
    table = pytest.importorskip("pandas").DataFrame({"weight": [2.0, 3.0]}, index=[60, 61])

    def f(a):
        rates = {age: a * a + age for age in table.index}
        return sum(table.loc[age, "weight"] * rate for age, rate in rates.items())

    assert tapec.grad(f)(1.5) == pytest.approx(15.0)
