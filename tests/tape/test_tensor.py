"""Tensors in the user's own `with` block: NumPy's meaning, and errors for lost gradients."""

import copy
import gc
import math
import pickle
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import tapec
from tapec import GradientTape, Tensor, Variable, constant

X = np.array([0.5, -1.0, 2.0])


def gradient_of(function, point=X):
    x = Variable(point)
    with GradientTape() as tape:
        y = function(x)
    return tape.gradient(y, x).numpy()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.mean(x**2), 2 * X / 3),
        (lambda x: x.reshape(3, 1).T.dot(X).sum(), X),
        (lambda x: X @ special.expit(x), X * special.expit(X) * special.expit(-X)),
        (lambda x: x[x > 0].prod(), [2.0, 0.0, 0.5]),
        (lambda x: x[np.argsort(x)][:1], [0.0, 1.0, 0.0]),
        (lambda x: np.var(x, ddof=1), X - X.mean()),
        (lambda x: np.concatenate([x, [x[0], 1.0]]) ** 2, [2.0, -2.0, 4.0]),
        (lambda x: sum(a * b for a, b in zip(x, x[::-1], strict=True)), 2 * X[::-1]),
        (lambda x: np.linalg.slogdet(np.diag(x)).logabsdet, 1 / X),
        (lambda x: np.where(x > 0, np.abs(x) ** 0.5, 0.0), [0.5**0.5, 0.0, 0.125**0.5]),
    ],
)
def test_numpy_is_recorded(function, expected):
    np.testing.assert_allclose(gradient_of(function), expected)


def test_dtypes_are_numpys():
    assert constant(1.5).dtype == np.float64
    assert (constant([1, 2]) / constant(2.0, np.float32)).dtype == np.float64
    assert gradient_of(lambda x: x * X, X.astype(np.float32)).dtype == np.float32


def test_a_tensor_is_immutable():
    source = X.copy()
    x = b = constant(source)
    b += 1.0
    source[0] = x.numpy()[1] = np.asarray(x)[2] = 9.0
    np.testing.assert_array_equal(x, X)
    for write in (lambda: x.__setitem__(0, 1.0), x.sort, lambda: np.add(x, 1.0, out=x)):
        with pytest.raises(TypeError, match="immutable"):
            write()


def test_a_constant_that_changes_later_counts_as_it_was():
    def function(x):
        scale = np.full(3, 2.0)
        y = x * scale
        scale[:] = 7.0
        return y

    np.testing.assert_array_equal(gradient_of(function), [2.0, 2.0, 2.0])


def store(t):
    np.zeros(3)[0] = t


@pytest.mark.parametrize(
    "convert",
    [
        float,
        complex,
        np.asarray,
        math.sin,
        constant,
        pickle.dumps,
        Tensor.item,
        lambda t: np.array([t, t]),
    ],
)
def test_a_conversion_raises_inside_the_block_and_works_after_it(convert):
    x = Variable(2.0)
    with GradientTape() as tape:
        y = x * x
        convert(tapec.stop_gradient(y))
        with pytest.raises(TypeError, match=r"(?s)numpy\(\).*stop_gradient.*tapec\.function"):
            convert(y)
    convert(y)
    with pytest.raises(tapec.EscapeError):
        tape.gradient(y, x)


def test_an_escape_that_numpy_replaces_is_raised_again():
    x = Variable(2.0)
    with GradientTape() as tape, pytest.raises((TypeError, ValueError)):
        store(x * x)
    with pytest.raises(tapec.EscapeError, match=r"np\.zeros\(3\)\[0\] = t"):
        tape.gradient(x, x)


def test_a_plain_array_cannot_be_updated_by_a_tensor():
    total = np.zeros(3)
    with GradientTape(), pytest.raises(tapec.EscapeError, match=r"a = a \+ t"):
        total += Variable(X)


def test_printing_and_comparing_always_work():
    x = Variable(1.25, name="x")
    with GradientTape() as tape:
        y = x * 2
        assert f"{y:.1f}" == "%.1f" % y == "2.5"  # noqa: UP031
        assert y > 2 and y and int(y) == 2
        assert repr(y) == "Tensor(2.5, shape=(), dtype=float64)"
        assert repr(x) == "Variable(1.25, shape=(), dtype=float64, name='x')"
    assert tape.gradient(y, x) == 2.0


def test_tensors_can_be_plotted():
    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), constant(X)
    (line,) = axes.plot(x, np.sin(x))
    axes.scatter(x, Variable(X))
    axes.hist(x)
    image = axes.imshow(np.outer(x, x))
    np.testing.assert_array_equal(line.get_xydata(), np.c_[X, np.sin(X)])
    np.testing.assert_array_equal(image.get_array(), np.outer(X, X))


def test_a_function_with_no_rule_raises_only_if_it_is_crossed():
    x = Variable(0.5)
    with GradientTape(persistent=True) as tape:
        y, z = special.ellipj(x, 0.3)[0], x * x
    assert tape.gradient(z, x) == 1.0
    with pytest.raises(LookupError, match=r"(?s)ellipj has no rule.*special\.ellipj\(x"):
        tape.gradient(y, x)


@pytest.mark.parametrize("bad", ["text", None, [1.0, object()], np.ma.ones(2)])
def test_a_tensor_holds_plain_numbers(bad):
    with pytest.raises(tapec.ArgumentError):
        constant(bad)


def test_a_variable_is_copied_and_pickled_as_a_new_one():
    x = Variable(X, trainable=False, name="x")
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        twin.assign_add(1.0)
        assert (twin.name, twin.trainable) == ("x", False)
        np.testing.assert_array_equal(twin - x, np.ones(3))


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(30_000):
            x = x * 1.00001
        return x

    assert gradient_of(chain, 1.0) == pytest.approx(1.00001**30_000)


@pytest.mark.parametrize("is_asked", [True, False])
def test_memory_is_freed_without_the_garbage_collector(is_asked):
    x = Variable(np.ones(50_000))
    gc.disable()
    tracemalloc.start()
    try:
        with GradientTape() as tape:
            y = x
            for _ in range(40):
                y = np.sin(y)
        recorded = tracemalloc.get_traced_memory()[0]
        if is_asked:
            tape.gradient(y, x)
        else:
            del tape
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 0.1 * recorded and peak < 1.2 * recorded


def test_a_transform_inside_a_tape_is_recorded():
    def cubes(x):
        y = np.zeros(3)
        y[:] = x
        x *= y
        return x @ y

    np.testing.assert_allclose(gradient_of(tapec.grad(cubes)), 6 * X)


def test_a_tape_inside_a_transform_is_recorded():
    def slope(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = np.sin(x)
        return tape.gradient(y, x).sum()

    np.testing.assert_allclose(tapec.grad(slope)(X), -np.sin(X))


class Pair(NamedTuple):
    first: object
    second: object


class Listed(list):
    pass


@pytest.mark.parametrize("sequence", [Pair._make, Listed])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda pair, x: np.stack(pair), 7.0),  # x**2 + 3 x
        (lambda pair, x: x * pair, 24.0),  # x**3 + 3 x**2
        (lambda pair, x: np.dot(x * np.array([1.0, 2.0]), pair), 36.0),  # x**3 + 6 x**2
        (lambda pair, x: np.polyval(pair, x), 15.0),  # x**3 + 3 x
    ],
)
def test_a_subclass_of_a_sequence_may_hold_tensors(sequence, function, expected):
    x = Variable(2.0)
    with GradientTape() as tape:
        y = np.sum(function(sequence([x * x, 3 * x]), x))
    assert tape.gradient(y, x) == pytest.approx(expected)
