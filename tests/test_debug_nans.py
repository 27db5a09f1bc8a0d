import math

import numpy as np
import pytest

import tapec
from tests.agreement import assert_agrees, programs_in
from tests.frontend import language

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
    with pytest.raises(FloatingPointError, match="given in `data`"), tapec.debug_nans():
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


def error_of(f, backend="auto"):
    with pytest.raises(tapec.NonFiniteError) as caught, tapec.debug_nans():
        tapec.grad(f, backend=backend)(np.ones(2))
    return caught.value


def step(level, k):
    return np.log(level) * k


def simulate(p):
    level, total = np.array([3.0, 2.0, 0.875, 0.875]) * p[0], 0.0
    for day in range(10, 16):  # noqa: B007
        level, tries = level - 0.25, 0
        while tries < 2:
            total += np.sum(step(level + 0.25 * (1 - tries), p[1]))
            tries += 1
    return total


def test_shows_the_operand_the_element_the_passes_and_the_callers(backend):
    lines = str(error_of(lambda p: simulate(p) ** 2, backend)).splitlines()
    first = simulate.__code__.co_firstlineno
    assert lines[:3] == [
        "The gradient holds a NaN, made by np.log, in `np.log(level)`.",
        "At element [2], `level` is -0.125. In all, 2 of the 4 elements are affected.",
        f"That is in pass 4 of the loop at test_debug_nans.py:{first + 2}, where day = 13, "
        f"and in pass 2 of the loop at test_debug_nans.py:{first + 4}.",
    ]
    callers = [line.rpartition(" in ")[2] for line in lines if line.startswith("  File")]
    assert callers == ["error_of", "<lambda>", "simulate", "step"]


def test_a_bare_tape_counts_the_runs_of_the_operation():
    p = tapec.Variable(np.ones(2))
    with tapec.debug_nans(), tapec.GradientTape() as tape:
        total = simulate(p)
        with pytest.raises(tapec.NonFiniteError, match="That is run 8 of this operation"):
            tape.gradient(total, p)


GAPS, COUNTS = np.array([1.0, 2.0, np.nan, np.nan]), np.array([1.0, 0.0, 2.0])


def by_rows(p):
    total = 0.0
    for i, name in enumerate("abcd"):  # noqa: B007
        total += p[0] * GAPS[i]
    return total


def unstable(p):
    u = p[0]
    for _ in range(100):
        u = u + u * u
    return u


def chaotic(p):
    x = 0.3 * p[0]
    for _ in range(3000):
        x = 4 * x * (1 - x)
    return x


def harmless_first(p):
    a, b = np.zeros(2), np.zeros(2)
    a[:] = np.log(p - 2)
    b[:] = np.sqrt(p - 3)
    return np.sum(np.where(p > 5, a, 0) + b * p)


@tapec.custom_gradient
def badly_written(x):
    return x, lambda g: g * np.nan


@pytest.mark.parametrize(
    ("f", "facts", "advice"),
    [
        (lambda p: np.sum((p[0] * 2 * GAPS) ** 2), "element [2], `GAPS` is nan", "Mend the data"),
        (lambda p: np.sum(p * np.divmod(p * GAPS[1:3], 2)[0]), "element [1]", "Mend the data"),
        (by_rows, "`GAPS[i]` is nan.\nThat is in pass 3", "Mend the data"),
        (lambda p: np.sum(3 * np.log(COUNTS) * p[0]), "element [1], `COUNTS` is 0.0", "a pole"),
        (lambda p: np.sum(p / (p - 1)), "`p` is 1.0 and `p - 1` is 0.0", "a pole"),
        (lambda p: np.sum(np.exp(p * 1000)), "`p * 1000` is 1000.0", "too large for a float"),
        (unstable, "pass 11 of the loop", "the loop is unstable"),
        (chaotic, "the derivative of np.multiply", "too sensitive"),
        (lambda p: np.arccos(p[0] * 2), "Here `p[0] * 2` is 2.0", "outside the function's domain"),
        (lambda p: np.sum(np.log([-1.0, 2, -3] * p[:1])[1:] ** 2), "element [2]", "domain"),
        (harmless_first, "`p - 3` is -2.0", "domain"),
        (lambda p: np.sum(np.sqrt(COUNTS + p[0] - 1)), "At element [1]", "the slope there"),
        (lambda p: sum(math.sqrt(v - 1) for v in p), "pass 1 of the loop", "the slope there"),
        (lambda p: np.linalg.slogdet(np.outer(p, p))[1], "shape (2, 2), from 1 to 1", "singular"),
        (lambda p: badly_written(p).sum(), "in `badly_written(p)`", "check_grad"),
    ],
)
def test_the_advice_fits_the_cause(f, facts, advice):
    error = error_of(f)
    assert facts in error.cause and advice in error.advice


@pytest.mark.parametrize("f", programs_in(language), ids=lambda f: f.__name__)
def test_watching_changes_no_result(f):
    with tapec.debug_nans():
        assert_agrees(f, "auto")
