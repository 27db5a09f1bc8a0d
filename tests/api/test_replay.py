"""`backend="replay"`: a recording is compiled, and checked at each call."""

import math
import pickle
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate

import tapec
from tests.agreement import POINT, assert_agrees, differences
from tests.fallback import test_python, test_writes
from tests.fallback.checks import POINT as SHORT_POINT

runs = []


def hidden(x):
    """Keep the compiler out, and count the times that the function itself runs."""
    runs.append(None)
    return locals()["x"]


def smooth(x):
    y = np.zeros((2, 40))
    y[0, :6], y[1, ::8] = hidden(x), x[0] ** 2
    y[:, 1] *= math.exp(x[1])
    z = np.array([[x[0], 1j], [x[2] * 1j, 2.0]])
    z.real[0, 1] = x[3]
    return np.sum(np.sin(y) @ y.T) + abs(np.linalg.det(z)) + np.linalg.slogdet(np.eye(2) * x[5])[1]


def decides(x):
    x = hidden(x)
    total = np.sum(np.where(x > 0, x**2, -x)) + x[np.argmax(x)] ** 3 + np.sum(np.sort(x)[:2] ** 2)
    total += np.copysign(2.0, x[0]) * x[1] + math.copysign(x[3], x[2]) + int(x[3]) * x[4]
    return total * x[0] if x[2] > 0.5 else total + max(x[4], x[5]) * np.floor(x[5])


def catches(x):
    try:
        return math.sqrt(hidden(x)[0]) * x[1]
    except ValueError:
        return x[0] ** 3


def warns(x):
    try:
        with warnings.catch_warnings(action="error"):
            np.log(hidden(x)[0])
    except RuntimeWarning:
        return x[0] ** 3
    return x[0] ** 2


def labelled(x):
    column = pd.Series([1.0, np.nan, 2, 3, 4, 5]) * hidden(x)
    return (column.where((column > 0) | column.isna(), 0.5) ** 2).mean()


def looks_up(x):
    return interpolate.interp1d([-3, 0, 3], [1, 0, 6])(hidden(x)[0]) + x[1] * tapec.stop_gradient(
        x[2] > 0
    )


POINTS = [POINT, POINT * 1.01, -POINT, POINT[::-1].copy(), POINT * 1.02, -POINT * 1.01, -POINT]


@pytest.mark.filterwarnings("ignore::tapec.PerformanceWarning")
@pytest.mark.parametrize("f", [smooth, decides, catches, warns, labelled, looks_up])
def test_each_call_is_right_wherever_it_was_recorded(f):
    for points in POINTS, POINTS[2:]:
        derivative = tapec.value_and_grad(f, backend="replay")
        for x in points:
            value, gradient = derivative(x)
            assert_allclose(value, f(x), rtol=1e-12)
            assert_allclose(gradient, differences(f, x), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("f", [smooth, decides, catches, warns, labelled])
def test_the_function_does_not_run_again_on_the_same_path(f):
    derivative = tapec.grad(f, backend="replay")
    derivative(POINT)
    runs.clear()
    derivative(POINT * 1.01)
    assert not runs
    assert "def grad_recorded" in derivative.source()
    assert "machine code" in derivative.explain()


def test_a_path_that_recurs_gets_a_recording_of_its_own():
    derivative = tapec.grad(decides, backend="replay")
    for x in POINT, -POINT, -POINT * 1.01:
        derivative(x)
    runs.clear()
    for x in POINT * 1.01, -POINT * 1.02:
        derivative(x)
    assert not runs


def test_no_argument_is_frozen():
    def f(x, data, count, settings):
        return np.sum((hidden(x)[:count] - data[:count]) ** 2) * settings.gain * (data[0] > 0)

    derivative, settings = tapec.grad(f, backend="replay"), types.SimpleNamespace(gain=1.0)
    for data, count, gain in (
        (POINT**2, 3, 1.0),
        (POINT, 3, 1.0),
        (POINT**2, 2, 1.0),
        (-POINT, 2, 1.0),
        (POINT**2, 3, 5.0),
    ):
        settings.gain = gain
        expected = differences(f, POINT, data, count, settings)
        assert_allclose(derivative(POINT, data, count, settings), expected, atol=1e-8)
    assert_allclose(derivative(POINT[:4], POINT, 3, settings), 0)


def test_a_recording_is_not_made_at_a_shortcut():
    def f(x):
        return x[1] if hidden(x)[0] == 0 else np.exp(x[0]) * x[1]

    derivative = tapec.grad(f, backend="replay")
    for second in 0.0, 2.0, 3.0:
        assert_allclose(derivative(np.array([0.0, second])), [second, 1.0], atol=1e-8)


def test_a_pole_is_settled_on_the_function_itself():
    def f(x):
        return np.linalg.norm(hidden(x)) ** 2 + x[0] if x[1] < 1 else x[0]

    derivative = tapec.grad(f, backend="replay")
    derivative(np.array([0.5, 0.5]))
    assert_allclose(derivative(np.zeros(2)), [1.0, 0.0], atol=1e-8)


def test_the_other_transforms():
    gradient, curvature = differences(smooth, POINT), differences(tapec.grad(smooth), POINT)
    jvp, hessian, vjp = (f(smooth, backend="replay") for f in (tapec.jvp, tapec.hessian, tapec.vjp))
    for _ in range(2):
        runs.clear()
        assert_allclose(jvp(POINT, tangent=POINT)[1], gradient @ POINT, rtol=1e-6)
        assert_allclose(hessian(POINT), curvature, rtol=1e-6, atol=1e-6)
        assert_allclose(vjp(POINT)[1](2.0), 2 * gradient, rtol=1e-6)
    assert not runs


def test_nests_and_aux():
    def f(p, *, scale):
        y = hidden(p["w"]) * p["b"][0] * scale
        return y @ y, {"y": y, "ones": np.ones(30), "count": 3}

    derivative = tapec.grad(f, has_aux=True, backend="replay")
    for b in 1.0, 2.0, 3.0:
        gradient, aux = derivative({"w": POINT, "b": (b, "name")}, scale=2.0)
        assert_allclose(gradient["b"][0], 8 * b * POINT @ POINT)
        assert_allclose(aux["y"], 2 * b * POINT)
        assert (aux["ones"].sum(), aux["count"]) == (30, 3)
        aux["ones"][:] = 0


def writes(x):
    hidden(x)[0] *= 2
    return x @ x


def draws(x):
    return np.random.rand() * hidden(x) @ x


@pytest.mark.parametrize(
    ("f", "cause"), [(writes, "writes to one of its"), (draws, "changes from call")]
)
def test_it_says_why_it_gives_up(f, cause):
    derivative = tapec.grad(f, backend="replay")
    with pytest.warns(tapec.PerformanceWarning, match=cause) as caught:
        found = [derivative(POINT.copy())[1] for _ in range(20)]
    assert len(caught) == 1
    assert len(set(found)) == (20 if f is draws else 1)


def test_it_pickles_and_leaves_alone_what_compiles():
    assert pickle.loads(pickle.dumps(tapec.grad(smooth, backend="replay")))._backend == "replay"
    assert_agrees(lambda x: np.sum(np.sin(x)), "replay")


@pytest.mark.filterwarnings("ignore::tapec.PerformanceWarning")
@pytest.mark.parametrize("f", [*test_python.PROGRAMS[::4], *test_writes.PROGRAMS])
def test_the_tapes_own_programs(f):
    def copying(x):
        return f(hidden(x) * 1.0)

    derivative = tapec.grad(copying, backend="replay")
    for x in SHORT_POINT, SHORT_POINT * 1.003:
        assert_allclose(
            derivative(x), tapec.grad(copying, backend="tape")(x), rtol=1e-9, atol=1e-12
        )
