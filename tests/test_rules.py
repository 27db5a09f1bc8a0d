"""The public decorators: one short rule serves every back end, and mistakes are named."""

import ctypes
import ctypes.util

import numpy as np
import pytest

import tapec
from tapec import rules
from tapec.backends.native import report
from tapec_runtime.errors import NoRuleError, RuleError

every_backend = pytest.mark.parametrize("backend", ["auto", "tape", "numpy", "native"])
X = np.array([0.5, -1.0, 2.0])


def opaque(function):
    """Return the function as foreign code would be: it takes plain arrays and nothing else."""
    return lambda *args, **kwargs: function(*map(np.asarray, args), **kwargs)


def test_one_rule_serves_the_tape_the_source_and_the_machine_code():
    def softsign(x):
        return x / (1 + abs(x))

    # Not the true derivative, so a gradient that equals it can have come only from the rule.
    rules.elementwise(softsign, lambda g, ans, x: g * np.cosh(x))

    def total(x):
        s = 0.0
        for v in x:
            s += softsign(v)
        return s

    found = {name: tapec.grad(total, backend=name) for name in ("tape", "numpy", "native")}
    for df in found.values():
        np.testing.assert_allclose(df(X), np.cosh(X))
    assert "np.cosh(" in found["numpy"].source()
    placed = report.placements(found["native"]._latest.built().run)
    assert [why for each, why in placed.items() if getattr(each, "function", None) is np.cosh] == [
        None
    ]


@every_backend
def test_a_rule_for_a_c_function(backend):
    library = ctypes.util.find_library("m") or pytest.skip("no C maths library")
    cbrt = ctypes.CDLL(library).cbrt
    cbrt.argtypes, cbrt.restype = [ctypes.c_double], ctypes.c_double
    rules.elementwise(cbrt, lambda g, ans, x: g / (3 * ans**2))

    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += cbrt(x[i])
        return s

    np.testing.assert_allclose(tapec.grad(total, backend=backend)(X), np.abs(X) ** (-2 / 3) / 3)


@every_backend
def test_a_linear_rule(backend):
    scaled = opaque(lambda x, factor=2.0: factor * x[::-1])

    @rules.linear(scaled, "x")
    def transpose(g, x, factor=2.0):
        return factor * g[::-1]

    gradient = tapec.grad(lambda x: np.sum(scaled(x, factor=3.0) * X), backend=backend)(X)
    np.testing.assert_allclose(gradient, 3 * X[::-1])


@every_backend
def test_an_adjoint_rule(backend):
    energy = opaque(lambda x, k: k * np.sum(x**2))

    @rules.adjoint(energy)
    def pullback(g, ans, x, k):
        return 2 * g * k * x, g * ans / k

    dx, dk = tapec.grad(lambda x, k: energy(x, k), (0, 1), backend=backend)(X, 3.0)
    np.testing.assert_allclose(dx, 6 * X)
    assert dk == pytest.approx(X @ X)


@every_backend
def test_an_adjoint_rule_with_two_results(backend):
    moments = opaque(lambda x: (np.sum(x), x**2))

    @rules.adjoint(moments, results=2)
    def pullback(g, ans, x):
        assert g[0] is None
        return 2 * g[1] * x

    gradient = tapec.grad(lambda x: np.sum(moments(x)[1] * X), backend=backend)(X)
    np.testing.assert_allclose(gradient, 2 * X**2)


@every_backend
def test_a_composite_and_a_nondifferentiable_function(backend):
    softplus, positives = opaque(lambda x: np.logaddexp(0, x)), opaque(lambda x: np.sum(x > 0))
    rules.nondifferentiable(positives)

    @rules.composite(softplus)
    def definition(x):
        return np.log1p(np.exp(x))

    gradient = tapec.grad(lambda x: np.sum(softplus(x)) * positives(x), backend=backend)(X)
    np.testing.assert_allclose(gradient, 2 / (1 + np.exp(-X)))


@every_backend
def test_a_new_rule_replaces_the_old_in_compiled_code(backend):
    double = opaque(lambda x: 2 * x)
    derivative = tapec.grad(lambda x: double(x), backend=backend)
    rules.elementwise(double, lambda g, ans, x: 7 * g)
    assert derivative(1.0) == 7
    rules.elementwise(double, lambda g, ans, x: 2 * g)
    assert derivative(1.0) == 2


def test_an_elementwise_rule_gives_higher_orders_and_works_on_a_bare_tape():
    exp = rules.elementwise(opaque(np.exp), lambda g, ans, x: g * ans)
    assert tapec.grad(tapec.grad(lambda x: exp(2 * x)))(0.0) == pytest.approx(4)
    x = tapec.Variable(1.0)
    with tapec.GradientTape() as tape:
        y = exp(x)
    assert float(tape.gradient(y, x)) == pytest.approx(np.e)


@every_backend
def test_a_keyword_that_the_rule_lacks_is_refused(backend):
    total = opaque(np.sum)
    rules.linear(total, "x")(lambda g, x: g * np.ones_like(x))
    with pytest.raises(NoRuleError, match="axis"):
        tapec.grad(lambda x: total(x, axis=0), backend=backend)(X)


@every_backend
@pytest.mark.parametrize(
    "pullback",
    [
        lambda g, ans, x, y: g * y,
        lambda g, ans, x, y: (g * y,),
        lambda g, ans, x, y: (g * y[:2], g * x),
        lambda g, ans, x, y: (g, g * x),
    ],
    ids=["not a tuple", "too few", "too short", "a scalar for an array"],
)
def test_a_pullback_with_the_wrong_result_is_an_error(pullback, backend):
    dot = opaque(np.dot)
    rules.adjoint(dot)(pullback)
    with pytest.raises(RuleError, match="cotangent"):
        tapec.grad(lambda x, y: dot(x, y), (0, 1), backend=backend)(X, X + 1)


def f(x):
    return x


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: rules.elementwise("f", lambda g, ans, x: g), "Expected a function, but got str"),
        (lambda: rules.elementwise(f), "no partial"),
        (lambda: rules.elementwise(f, lambda x: 1), r"must take g, ans .* takes \(x\)"),
        (lambda: rules.elementwise(f, 1.0), "got float"),
        (lambda: rules.elementwise(np.add, lambda g, ans, x: g), "np.add has 2 arguments"),
        (lambda: rules.elementwise(f, lambda g, ans, x: g, also=f), "takes a list"),
        (lambda: rules.linear(f, "y")(lambda g, x: g), "'y' is not among the parameters x"),
        (lambda: rules.linear(f, "x", view=True), "view must be"),
        (lambda: rules.adjoint(lambda g, ans, x: g), "needs the function"),
        (lambda: rules.adjoint(f)(lambda g, x: g), "takes g, ans, the function's own"),
        (lambda: rules.adjoint(f)(lambda g, ans, x=1: g), "must be named"),
        (lambda: rules.adjoint(f, results=0), "positive integer"),
        (lambda: rules.composite(f)(f), "its own definition"),
        (lambda: rules.composite(f, writes="out")(lambda x: x), "'out' is not among"),
        (lambda: rules.nondifferentiable(None), "got NoneType"),
    ],
)
def test_misuse_is_reported_where_the_rule_is_written(misuse, message):
    with pytest.raises(RuleError, match=message) as caught:
        misuse()
    assert caught.value.location.file == __file__
