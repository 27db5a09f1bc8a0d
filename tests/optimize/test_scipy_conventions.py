"""A call that is written for `scipy.optimize.minimize` gives what it gives there."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.optimize import NonlinearConstraint

import tapec

CENTRE = np.array([1.0, 2.0])
METHODS = """Nelder-Mead Powell CG BFGS Newton-CG L-BFGS-B TNC COBYLA COBYQA SLSQP trust-constr
dogleg trust-ncg trust-exact trust-krylov""".split()  # noqa: SIM905
pytestmark = pytest.mark.filterwarnings("ignore:delta_grad")


def distance(x):
    return np.sum((x - CENTRE) ** 2)


def opaque(x):
    """The same, where no derivative can follow."""
    return distance(np.frombuffer(x.tobytes()))


def slope(x):
    return [2 * (x[0] - 1), 2 * (x[1] - 2)]


def test_the_parameters_are_scipys_in_order():
    theirs = list(inspect.signature(optimize.minimize).parameters)
    assert list(inspect.signature(tapec.minimize).parameters)[: len(theirs)] == theirs
    for name in "f", "fun":
        assert_allclose(tapec.minimize(**{name: distance}, x0=[0, 0]).x, CENTRE, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("f", [lambda x: (x - 1.0) ** 2, lambda x: [(x[0] - 1.0) ** 2]])
def test_a_value_of_size_one(f, method):
    fit = tapec.minimize(f, [0.0], method=method)
    assert_allclose(fit.x, np.ones(1), atol=1e-3, strict=True)
    assert np.ndim(fit.fun) == 0


@pytest.mark.parametrize("method", ["BFGS", "Powell"])
@pytest.mark.parametrize("f", [lambda x: x, lambda x: list(x), lambda x: 1j * x[0], lambda x: None])
def test_any_other_value_is_refused(f, method):
    with pytest.raises(tapec.ResultError, match="one real number"):
        tapec.minimize(f, [0.0, 0.0], method=method)


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead"])
@pytest.mark.parametrize("x0", [(0, 0), (0.0, 0.0), range(2), pd.Series([0, 0])], ids=repr)
def test_any_vector_as_the_start(x0, method):
    fit = tapec.minimize(lambda x: (x - 1) @ (x - 1), x0, method=method, tol=1e-8)
    assert_allclose(fit.x, np.ones(2), atol=1e-6, strict=True)


@pytest.mark.parametrize("backend", ["auto", "tape", "numpy"])
def test_a_number_as_the_start_of_a_function_of_vectors(backend):
    fit = tapec.minimize(lambda x: (x[0] - 1) ** 2, 0, backend=backend)
    assert_allclose(fit.x, np.ones(1), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("method", "given"),
    [
        ("BFGS", {"jac": slope}),
        ("BFGS", {"jac": "2-point"}),
        ("L-BFGS-B", {"jac": "3-point"}),
        ("Newton-CG", {"jac": slope}),
        ("Newton-CG", {"jac": slope, "hessp": lambda x, p: 2 * p}),
        ("trust-ncg", {"jac": slope, "hess": "2-point"}),
        ("trust-exact", {"jac": slope, "hess": lambda x: [[2, 0], [0, 2]]}),
        ("trust-constr", {"jac": slope, "hess": lambda x: 2 * sparse.eye(2)}),
        ("trust-constr", {"jac": "2-point", "hess": optimize.SR1()}),
    ],
)
def test_the_users_own_derivatives_take_scipys_path(method, given):
    want = optimize.minimize(opaque, [0.0, 0.0], method=method, **given)
    got = tapec.minimize(opaque, [0.0, 0.0], method=method, **given)
    assert (got.x.tolist(), got.nfev) == (want.x.tolist(), want.nfev)


@pytest.mark.parametrize("given", [{"jac": "cs"}, {"hess": "cs"}, {"jac": slope}, {"jac": False}])
def test_tapec_supplies_the_rest(given):
    fit = tapec.minimize(distance, [0.0, 0.0], method="dogleg", **given)
    assert_allclose(fit.x, CENTRE)


def test_a_derivative_that_the_method_cannot_use_is_scipys_warning():
    with pytest.warns(RuntimeWarning, match="does not use gradient"):
        tapec.minimize(distance, [0.0, 0.0], method="Powell", jac=slope)
    with pytest.warns(RuntimeWarning, match="does not use Hessian"):
        tapec.minimize(distance, [0.0, 0.0], hess=lambda x: np.eye(2))


@pytest.mark.parametrize("form", [lambda a, b: {"b": b, "a": a}, lambda a, b: [a, b]])
def test_a_gradient_is_matched_by_key_or_is_flat(form):
    def both(p):
        return (p["a"] - 1) ** 2 + (p["b"] - 2) ** 2, form(2 * (p["a"] - 1), 2 * (p["b"] - 2))

    assert tapec.minimize(both, {"a": 0.0, "b": 0.0}, jac=True).x == pytest.approx({"a": 1, "b": 2})


def test_a_value_and_gradient_from_a_tape():
    def both(x):
        variable = tapec.Variable(x)
        with tapec.GradientTape() as tape:
            value = distance(variable)
        return value, tape.gradient(value, variable)

    assert_allclose(tapec.minimize(both, [0.0, 0.0], jac=True).x, CENTRE)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"jac": True}, r"must return \(value, gradient\)"),
        ({"jac": lambda x: x[:1]}, "`jac` must give 2 numbers"),
        ({"jac": lambda x: [None, 1.0]}, "`jac` must give 2 numbers"),
        ({"constraints": {"type": "eq", "fun": distance, "jac": True}}, "must be a function"),
        ({"constraints": {"type": "eq", "fun": lambda x: 1j * x}}, "real numbers"),
        (
            {"constraints": {"type": "eq", "fun": distance, "jac": lambda x: np.ones((2, 3))}},
            "in each row",
        ),
    ],
)
def test_mistakes(given, words):
    with pytest.raises(tapec.TapecError, match=words):
        tapec.minimize(distance, [0.0, 0.0], **given)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYLA"])
@pytest.mark.parametrize(
    "slack",
    [
        lambda x: [min(1, 9 - x[0]), 1 - np.sum(x)],
        lambda x: (np.arange(1, 3), 1 - x[:1] - x[1], True),
        lambda x: min(1, 1 - np.sum(x)),
    ],
)
def test_a_constraint_with_integer_entries(slack, method):
    fit = tapec.minimize(
        distance, [-0.25, 0.0], method=method, constraints={"type": "ineq", "fun": slack}, tol=1e-9
    )
    assert_allclose(fit.x, [0, 1], atol=1e-3)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
@pytest.mark.parametrize("kind", ["dict", "object", "sparse", "differences"])
def test_a_constraints_own_jacobian(kind, method):
    calls = []

    def total(x, scale=1.0):
        return scale * (np.frombuffer(x.tobytes()).sum() - 1)

    def jac(x, scale=1.0):
        calls.append(x)
        return sparse.csr_array([[1.0, 1.0]]) if kind == "sparse" else [scale, scale]

    constraint = NonlinearConstraint(total, 0, 0, "3-point" if kind == "differences" else jac)
    if kind == "dict":
        constraint = {"type": "eq", "fun": total, "jac": jac, "args": [2.0]}
    fit = tapec.minimize(distance, [0.0, 0.0], method=method, constraints=iter([constraint]))
    assert_allclose(fit.x, [0, 1], atol=1e-5)
    assert bool(calls) == (kind != "differences")


def test_every_function_receives_the_nest():
    seen = set()

    def noting(name, function):
        return lambda p, *more: seen.add((name, *p)) or function(p, *more)

    circle = NonlinearConstraint(
        lambda p: p["a"] ** 2 + p["b"] ** 2,
        1,
        1,
        noting("jac", lambda p: {"b": 2 * p["b"], "a": 2 * p["a"]}),
        noting("hess", lambda p, v: 2 * v[0] * np.eye(2)),
    )
    fit = tapec.minimize(
        lambda p: (p["a"] - 3) ** 2 + (p["b"] - 4) ** 2,
        {"a": 1.0, "b": 0.0},
        method="trust-constr",
        hessp=noting("hessp", lambda p, v: {"a": 2 * v["a"], "b": 2 * v["b"]}),
        constraints=circle,
        callback=noting("callback", lambda p, state: seen.add(("state", *state.x))),
    )
    assert fit.x == pytest.approx({"a": 0.6, "b": 0.8})
    assert seen == {(name, "a", "b") for name in ("jac", "hess", "hessp", "callback", "state")}


def test_columns_are_not_taken_for_rows():
    def gaps(p):
        return np.concatenate([p[0] + 2 * p[1], p[1]])

    constraint = {"type": "eq", "fun": gaps, "jac": tapec.jacobian(gaps)}
    with pytest.raises(tapec.ArgumentError, match="in each row"):
        tapec.minimize(
            lambda p: np.sum(p[0] * p[1]), tuple(np.ones((2, 1))), constraints=constraint
        )


def test_sparse_constraints_together():
    constraints = [
        optimize.LinearConstraint(sparse.csr_array([[1.0, 0.0]]), 0, 0),
        NonlinearConstraint(lambda x: x[1] ** 3, 1, 1, finite_diff_jac_sparsity=[[0, 1]]),
    ]
    fit = tapec.minimize(distance, [0.5, 0.5], method="trust-constr", constraints=constraints)
    assert_allclose(fit.x, [0, 1], atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_both_kinds_of_callback(method):
    def f(p):
        return distance(p["x"]) + np.sum((p["x"] - CENTRE) ** 4)

    def fit(callback):
        # "auto" may move to machine code between the fits, and TNC magnifies other rounding.
        tapec.minimize(f, {"x": np.zeros(2)}, method=method, callback=callback, backend="numpy")

    results, points = [], []
    fit(points.append)
    fit(lambda intermediate_result: results.append(intermediate_result))
    assert len(results) == len(points) > 0
    assert_allclose([each.x["x"] for each in results], [each["x"] for each in points])
    assert_allclose([each.fun for each in results], [f(each) for each in points], atol=1e-12)


def test_a_callback_sees_all_of_the_methods_state_and_can_stop_it():
    def stop(intermediate_result):
        return intermediate_result.constr_violation == 0 and intermediate_result.tr_radius > 0

    assert tapec.minimize(distance, [0.0, 0.0], method="trust-constr", callback=stop).nit == 1


@pytest.mark.parametrize("method", ["TNC", "SLSQP", "L-BFGS-B"])
@pytest.mark.parametrize("second", [(None, None), (3, 3)])
def test_parameters_that_the_bounds_fix(method, second):
    fit = tapec.minimize(distance, [0.0, 3.0], (), method, None, None, None, [(0, 0), second])
    assert_allclose(fit.x, [0, second[0] or 2], atol=1e-5)


def test_a_method_of_ones_own_and_all_the_points():
    def one_step(fun, x0, jac, callback, rate, **unused):
        return optimize.OptimizeResult(x=x0 - rate * jac(x0))

    fit = tapec.minimize(distance, [0, 0], method=one_step, options={"rate": 0.5}, progress=True)
    assert_allclose(fit.x, CENTRE)
    fit = tapec.minimize(lambda p: p["a"] ** 2, {"a": 1.0}, options={"return_all": True})
    assert (fit.allvecs[0], fit.allvecs[-1]) == ({"a": 1.0}, fit.x)
