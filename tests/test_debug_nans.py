import numpy as np
import pytest

import tapec

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["numpy", "native", "tape"])
def backend(request):
    return request.param


def distance(x):
    squares = np.sum(np.abs(x)) + np.sum(x)
    return 2 * np.sqrt(squares)


def entropy(x):
    logs = np.zeros(len(x))
    for i in range(len(x)):
        logs[i] = np.log(x[i] - 1)
    return np.sum(logs * x)


def growth(x):
    large = np.exp(1000 + x)
    return np.sum(large * large)


def guarded(x):
    safe = np.where(x > 0, np.log(x), 0.0)
    return np.sum(safe) + np.sum(np.sqrt(x + 1))


@pytest.mark.parametrize(
    ("f", "args", "cause", "line"),
    [
        (distance, [np.zeros(2)], "an inf made by the derivative of np.sqrt", "return 2 * np.sqrt"),
        (entropy, [np.array([2.0, 0.0])], "a NaN, made by np.log", "logs[i] = np.log"),
        (growth, [np.zeros(2)], "an inf, made by np.exp", "large = np.exp"),
        (guarded, [np.array([-1.0, 2.0])], "the derivative of np.sqrt", "return np.sum(safe)"),
    ],
)
def test_names_the_operation_and_the_line(backend, f, args, cause, line):
    derivative = tapec.grad(f, backend=backend)
    assert not np.isfinite(derivative(*args)).all()
    with pytest.raises(FloatingPointError, match=cause) as caught, tapec.debug_nans():
        derivative(*args)
    assert isinstance(caught.value, tapec.TapecError)
    assert caught.value.location.text.startswith(line)
    assert not np.isfinite(derivative(*args)).all()


def test_what_does_not_reach_the_gradient_passes(backend):
    def f(x):
        return guarded(x) + np.inf, np.nan

    with tapec.debug_nans():
        (value, _), gradient = tapec.value_and_grad(f, has_aux=True, backend=backend)(
            np.array([0.0, 3.0])
        )
    assert value == np.inf
    np.testing.assert_allclose(gradient, [0.5, 1 / 3 + 0.25])


def test_nan_in_the_data(backend):
    derivative = tapec.grad(lambda x, data: np.sum(np.sin(x) * data), backend=backend)
    cause = "given to np.multiply in an argument" if backend == "tape" else "given in `data`"
    with pytest.raises(FloatingPointError, match=cause), tapec.debug_nans():
        derivative(np.ones(2), np.array([1, np.nan]))


def test_effects_happen_once(backend, capsys):
    def f(x):
        print("ran")
        return np.sqrt(x)

    with pytest.raises(FloatingPointError), tapec.debug_nans():
        tapec.grad(f, backend=backend)(0.0)
    assert capsys.readouterr().out == "ran\n"


def test_pullback(backend):
    with tapec.debug_nans():
        _, pullback = tapec.vjp(distance, backend=backend)(np.zeros(2))
        with pytest.raises(FloatingPointError, match=r"np\.sqrt"):
            pullback(1.0)


def test_gradient_tape():
    x = tapec.Variable(np.zeros(2))
    with tapec.debug_nans():
        with tapec.GradientTape() as tape:
            y = distance(x)
        with pytest.raises(FloatingPointError, match=r"return 2 \* np\.sqrt"):
            tape.gradient(y, x)
