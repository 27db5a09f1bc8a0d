"""`tapec.minimize`, on problems whose minimum is known."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize

import tapec

T = np.linspace(0.0, 1.0, 20)
Y = 2.0 + 3.0 * T - T**2


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def misfit(p, t, y):
    return np.sum((p["offset"] + p["slopes"][0] * t + p["slopes"][1] * t**2 - y) ** 2)


def bowl(p):
    return (p["a"] - 1) ** 2 + np.sum((p["b"] - np.array([2.0, -3.0])) ** 2)


def start():
    return {"a": 0.25, "b": np.array([0.5, 0.5])}


FIRST_ORDER = [None, "BFGS", "CG", "L-BFGS-B", "TNC", "SLSQP"]
SECOND_ORDER = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr", "dogleg", "trust-exact"]


@pytest.mark.filterwarnings("error::RuntimeWarning")  # SciPy warns of a derivative it cannot use.
@pytest.mark.parametrize("method", [*FIRST_ORDER, *SECOND_ORDER, "Nelder-Mead", "COBYQA"])
def test_every_method_fits_a_nest(method):
    x0 = {"offset": 1.0, "slopes": np.ones(2)}
    result = tapec.minimize(misfit, x0, (T, Y), method, tol=1e-10)
    assert isinstance(result, optimize.OptimizeResult)
    assert result.x["offset"] == pytest.approx(2.0, abs=1e-4)
    assert result.x["slopes"] == pytest.approx([3.0, -1.0], abs=1e-4)
    assert x0["slopes"].tolist() == [1.0, 1.0]
    assert (result.get("nhev", 0) > 0) == (method in SECOND_ORDER)


def test_it_takes_the_path_that_exact_derivatives_take():
    x0 = [-1.2, 1, 0.7]
    exact = {"jac": optimize.rosen_der, "hessp": optimize.rosen_hess_prod}
    options = {"method": "trust-ncg", "options": {"maxiter": 6}}
    want = optimize.minimize(optimize.rosen, x0, **exact, **options)
    got = tapec.minimize(rosenbrock, x0, **options)
    np.testing.assert_allclose(got.x, want.x, rtol=1e-9)


class Pair(NamedTuple):
    left: float
    right: np.ndarray


@dataclasses.dataclass
class Model:
    pair: Pair
    phase: complex
    power: int = 2
    name: str = "model"
    active: bool = True


def test_containers_dtypes_and_settings_come_back():
    def loss(model):
        shift = np.abs(model.phase - (1 - 2j)) ** 2
        return shift + (model.pair.left + 1) ** model.power + np.sum((model.pair.right - 0.5) ** 2)

    with pytest.warns(UserWarning, match=r"held fixed: x0\.power\. ") as caught:
        result = tapec.minimize(loss, Model(Pair(0.0, np.zeros((2, 3), np.float32)), 0j))
    assert caught[0].filename == __file__
    x = result.x
    assert (x.power, x.name, x.active, result.jac.power) == (2, "model", True, None)
    assert (type(x.pair), type(x.pair.left), x.pair.right.dtype) == (Pair, float, np.float32)
    assert (x.pair.left, x.phase) == pytest.approx((-1.0, 1 - 2j), abs=1e-4)
    np.testing.assert_allclose(x.pair.right, np.full((2, 3), 0.5), atol=1e-4)


@pytest.mark.parametrize("x0", [3, 3.0, [3], np.array([3])])
def test_whole_numbers_as_the_start(x0):
    result = tapec.minimize(lambda x, c: np.sum((x - c) ** 2), x0, args=0.5)
    np.testing.assert_allclose(result.x, np.full(np.shape(x0), 0.5), atol=1e-6, strict=True)


def test_the_function_may_write_to_its_argument():
    def loss(x):
        x -= 2.0
        return x @ x

    assert tapec.minimize(loss, np.zeros(2)).x == pytest.approx([2.0, 2.0], abs=1e-6)


@pytest.mark.parametrize(
    ("limits", "want"),
    [
        ({"lower": 0}, [1, 2, 0]),
        ({"upper": {"a": 0.5}}, [0.5, 2, -3]),
        ({"lower": {"b": [None, -1]}, "upper": 1.5}, [1, 1.5, -1]),
        ({"bounds": [(None, 0.5), (0, 1), (None, None)]}, [0.5, 1, -3]),
    ],
)
def test_bounds(limits, want):
    x = tapec.minimize(bowl, start(), **limits).x
    assert [x["a"], *x["b"]] == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "eq", "fun": lambda p, gap: p["b"] - p["a"] - gap, "args": (0.75,)},
        optimize.NonlinearConstraint(
            lambda p: [p["b"][0] - p["a"], p["b"][1] - p["a"]], 0.75, 0.75
        ),
        optimize.LinearConstraint([[-1, 1, 0], [-1, 0, 1]], 0.75, 0.75),
    ],
)
@pytest.mark.filterwarnings("ignore:delta_grad")
def test_constraints(constraint, method):
    x = tapec.minimize(bowl, start(), method=method, constraints=constraint, tol=1e-10).x
    assert [x["a"], *x["b"]] == pytest.approx([-0.5, 0.25, 0.25], abs=1e-5)


def test_a_function_that_gives_its_own_gradient():
    result = tapec.minimize(lambda p: ((p[0] - 2) ** 2, (2 * (p[0] - 2),)), (0.0,), jac=True)
    assert result.x == pytest.approx((2.0,))


def test_callbacks_see_the_nest_and_can_stop_the_fit():
    seen = []
    result = tapec.minimize(bowl, start(), callback=seen.append)
    assert (len(seen), seen[-1]["a"]) == (result.nit, result.x["a"])

    def stop(intermediate_result):
        assert intermediate_result.fun == pytest.approx(rosenbrock(intermediate_result.x))
        if intermediate_result.nit == 3:
            raise StopIteration

    assert tapec.minimize(rosenbrock, [-1.2, 1.0], callback=stop).nit == 3


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "trust-constr", "TNC"])
def test_progress(method, capsys):
    tapec.minimize(bowl, start(), method=method)
    assert capsys.readouterr() == ("", "")
    tapec.minimize(bowl, start(), method=method, progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith("iteration 1 ") and lines[-1].startswith("finished")


@pytest.mark.parametrize(
    ("x0", "options", "builtin", "words"),
    [
        ({"a": 1}, {}, TypeError, "no floating-point number"),
        (start(), {"lower": {"c": 0}}, ValueError, "entry 'c'"),
        (start(), {"upper": {"b": [1, 2, 3]}}, ValueError, r"upper\['b'\].*shape \(2,\)"),
        ((1.0, 2.0), {"upper": [1]}, ValueError, "1 entries"),
        (1j, {"lower": 0}, ValueError, "complex"),
        (start(), {"lower": 0, "bounds": [(0, 1)] * 3}, ValueError, "not both"),
        (start(), {"jac": "4-point"}, ValueError, "`jac` must be True"),
    ],
)
def test_mistakes(x0, options, builtin, words):
    with pytest.raises(builtin, match=words) as caught:
        tapec.minimize(bowl, x0, **options)
    assert caught.value.location.file == __file__
