"""Distributions keep SciPy's values everywhere, and finite gradients where a point drops out."""

import numpy as np
import pytest
from scipy import stats

import tapec
from tapec_runtime import registry
from tapec_runtime.errors import NoRuleError
from tapec_runtime.rules.scipy.families import CONTINUOUS, DISCRETE, MOMENTS
from tapec_runtime.samples import Draw
from tests.rules.checks import BACKENDS, assert_gradient
from tests.rules.scipy.conformance import assert_conforms, assert_refused, cases

POINTS = np.array([-np.inf, -7.0, -0.5, 0.0, 0.3, 0.5, 1.0, 2.0, 2.5, 4.0, 11.0, np.inf, np.nan])
METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf")


def shapes_of(name, share):
    count = getattr(stats, name).numargs
    examples = (CONTINUOUS | DISCRETE)[name].examples or [1.0 + share] * count
    return [
        each.domain.low + share * (each.domain.high - each.domain.low)
        if type(each) is Draw
        else each
        for each in examples
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CONTINUOUS | DISCRETE)
def test_values_inside_outside_and_at_the_ends_of_the_support(name):
    for method in METHODS:
        function = getattr(getattr(stats, name), method, None)
        if not (rule := registry.lookup(function)):
            continue
        is_density = method.endswith(("pdf", "pmf"))
        x = POINTS[~np.isinf(POINTS)] if is_density else POINTS
        for share in (0.0, 0.5, 0.8):
            shapes = shapes_of(name, share)
            np.testing.assert_allclose(
                rule.body(x, *shapes),
                function(x, *shapes),
                1e-9,
                1e-14,
                err_msg=f"{method} {shapes}",
            )
        invalid = {"scale": -1.0} if name in CONTINUOUS else {}
        assert np.isnan(
            rule.body(x, *(shapes if invalid else np.negative(shapes)), **invalid)
        ).all()


@pytest.mark.parametrize("name", MOMENTS)
def test_the_mean_and_variance_of_a_frozen_distribution(name):
    distribution = getattr(stats, name)
    args = (*shapes_of(name, 0.3), 2) if name in DISCRETE else (*shapes_of(name, 0.3), 2, 1.5)
    found, wanted = registry.lookup(distribution).body(*args), distribution(*args)
    np.testing.assert_allclose([found.mean(), found.std()], [wanted.mean(), wanted.std()], 1e-12)


CUTS = np.array([-np.inf, -0.4, 0.9, np.inf])
PRIOR = stats.beta(2.0, b=3.0)
SMOOTH = {
    "infinite cut points": lambda p: np.sum(np.log(np.diff(stats.norm.cdf(CUTS, p[0], p[1])))),
    "a far tail": lambda p: stats.norm.logcdf(-200.0, p[0], p[1]) + stats.norm.logsf(90.0, *p),
    "points outside the support": lambda p: np.sum(stats.lognorm.pdf(CUTS[1:3], p[0], scale=p[1])),
    "a zero count": lambda p: np.sum(stats.poisson.logpmf([0, 3], np.array([0.0, 1.0]) * p)),
    "censoring": lambda p: np.sum(stats.gamma.logsf([0.0, 0.5, 40.0], a=p[0], scale=p[1])),
    "the Gumbel limit": lambda p: stats.genextreme.logpdf(0.7, p[0] - 0.6, scale=p[1]),
    "a half-line": lambda p: stats.truncnorm.logpdf(0.7, -p[0] / p[1], np.inf, p[0], p[1]),
    "frozen here": lambda p: np.sum(stats.t(p[1], loc=p[0]).logpdf([0.1, 2.0])),
    "a keyword point": lambda p: stats.expon.pdf(x=p[0], scale=p[1]),
    "a frozen normal": lambda p: stats.multivariate_normal(p, np.diag(p)).logpdf([1.0, 2.0]),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SMOOTH)
def test_gradient(name, backend):
    assert_gradient(SMOOTH[name], [0.6, 1.7], backend=backend, step=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: stats.levy().pdf(x),
        lambda x: stats.cauchy(x).mean(),
        lambda x: stats.multivariate_normal.logpdf(
            [x, x], cov=np.ones((2, 2)), allow_singular=True
        ),
    ],
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises(NoRuleError):
        tapec.grad(function)(1.5)


def test_a_distribution_that_was_frozen_elsewhere():
    assert_gradient(lambda p: PRIOR.logpdf(p[0]) + PRIOR.cdf(p[1]), [0.6, 0.3])


def test_an_unknown_parameter_raises_as_in_scipy():
    with pytest.raises(TypeError):
        tapec.grad(lambda x: stats.norm.pdf(x, sigma=2.0))(1.5)


TAILS = [
    ("skewnorm", "logcdf", -2.5, [4.0]),
    ("skewnorm", "logcdf", -1.1, [4.0]),
    ("skewnorm", "logsf", 2.0, [-4.0]),
    ("truncnorm", "logsf", 90.0, [40.0, 200.0]),
    ("truncnorm", "logcdf", -50.0, [-80.0, 1.0]),
    ("truncnorm", "logcdf", 9.0, [-1.0, 30.0]),
    ("invgauss", "logcdf", 1e-4, [0.5]),
    ("invgauss", "logsf", 6.0, [0.02]),
    ("fisk", "logpdf", 200.0, [300.0]),
    ("cauchy", "ppf", 1e-30, []),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("name", "method", "point", "shapes"), TAILS)
def test_a_far_tail(name, method, point, shapes, backend):
    function = getattr(getattr(stats, name), method)
    shapes, count = np.array(shapes), len(shapes)

    def scaled(p):
        if count == 2:
            return function(point * p[0], shapes[0] * p[1], shapes[1])
        return function(point * p[0], shapes[0] * p[1]) if count else function(point * p[0])

    assert_gradient(scaled, [1.0, 1.0], backend=backend, tolerance=1e-5, step=1e-4)


SPOT = np.array([1.0, 2.0])


def covariances_in_a_buffer(x):
    cov, total = np.eye(2), 0.0
    cov[0, 0] = x[0]
    first = stats.multivariate_normal(np.zeros(2), cov)
    cov[0, 0] = x[1]
    second = stats.multivariate_t(np.zeros(2), cov, df=3)
    cov *= 2
    return total + first.logpdf(SPOT) + second.logpdf(SPOT)


def constant_covariance_changed(x):
    cov = np.eye(2)
    normal, student = stats.multivariate_normal(SPOT, cov), stats.multivariate_t(SPOT, cov)
    cov *= 2
    return normal.logpdf(x) + student.pdf(x)


def parameters_that_scipy_keeps(x):
    shared = x**2
    normal, plain = stats.multivariate_normal(shared), stats.norm(shared)
    shares = stats.dirichlet(shared)
    shared *= x[0]
    return normal.logpdf(SPOT) + np.sum(plain.logpdf(SPOT)) + shares.logpdf([0.3, 0.7])


def parameters_that_scipy_copies(x):
    p, mean = x / np.sum(x), [x[0], x[1]]
    counts, normal = stats.multinomial(3, p), stats.multivariate_normal(mean)
    p[:] = 0.5
    mean[0] = 7.0
    return counts.logpmf([1, 2]) + normal.logpdf(SPOT)


def constants_that_become_active(x):
    mean = np.zeros(2)
    normal, plain = stats.multivariate_normal(mean, x[0]), stats.norm(mean, x[0])
    mean[:] = x
    return normal.logpdf(SPOT) + np.sum(plain.logpdf(SPOT))


def mean_replaced(x):
    normal = stats.multivariate_normal(x)
    normal.mean = x**2
    return normal.logpdf(SPOT) * normal.dim


def default_degrees_of_freedom(x):
    return stats.multivariate_t.logpdf(x, None, np.eye(2), df=None)


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    "function",
    [
        covariances_in_a_buffer,
        constant_covariance_changed,
        parameters_that_scipy_keeps,
        parameters_that_scipy_copies,
        constants_that_become_active,
        mean_replaced,
        default_degrees_of_freedom,
    ],
)
def test_a_frozen_distribution_reads_its_parameters_when_scipy_does(function, backend):
    assert_gradient(function, [0.5, 3.0], backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [2, 30])
def test_a_covariance_that_scipy_takes_to_be_singular(size, backend):
    def density(small):
        variances = np.concatenate([np.ones(size - 1), np.reshape(small, 1)])
        return stats.multivariate_normal.logpdf(np.zeros(size), cov=np.diag(variances))

    slope = tapec.grad(density, backend=backend)
    assert slope(3e-10) == pytest.approx(-0.5 / 3e-10)
    for function in (density, slope):
        with pytest.raises(np.linalg.LinAlgError):
            function(2e-10)


PRECISION = stats.Covariance.from_precision([[2.0, 0.5], [0.5, 1.0]])
FROZEN = stats.multivariate_normal(SPOT, PRECISION)


@pytest.mark.parametrize(
    "program",
    cases(
        lambda x: stats.multivariate_normal.logpdf(x.reshape(2, 2), x[0], PRECISION),
        lambda x: FROZEN.pdf(x.reshape(2, 1, 2)),
        lambda x: stats.multivariate_normal([[x[0]]], x[1]).logpdf(x),
        lambda x: stats.multivariate_normal(x[:2], x[2:], False, 0).logpdf(x[0]),
        lambda x: stats.multivariate_normal(x, -x[0]),
        lambda x: stats.multivariate_normal(x, x[0] * np.nan),
        lambda x: stats.multivariate_normal(x).logpmf(x),
        lambda x: stats.multivariate_t(x[:2], x[2], np.inf).logpdf(x[2:]),
        lambda x: stats.dirichlet.logpdf([0.0, 0.2, 0.3, 0.5], x),
        lambda x: stats.multinomial.pmf([[1.5, 2.5], [1, 2]], 3.5, x[:2] / np.sum(x[:2])),
        lambda x: stats.multinomial.logpmf([1, 2], 3, [1 - x[0] * 1e-20, x[0] * 1e-20]),
        lambda x: stats.multinomial.logpmf([1, 2], -3, x[:2] / np.sum(x[:2])),
        lambda x: (PRIOR.cdf(x=x[0]), PRIOR.ppf(q=x[2]), stats.poisson(x).pmf(k=2)),
        lambda x: stats.poisson(x).pdf(2),
        lambda x: (hasattr(stats.poisson(x), "pdf"), hasattr(stats.norm(x), "rvs")),
        lambda x: isinstance(stats.norm(x), stats.distributions.rv_frozen),
        lambda x: stats.gamma(scale=x),
        lambda x: (stats.norm(x[:2], x[2]).std(), stats.uniform(x[0], -x[1]).median()),
        lambda x: stats.zscore(np.stack([np.full(3, 0.1), x[:3]]), axis=1),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: stats.norm(x).entropy(), "`entropy` has no rule"),
        (lambda x: stats.norm(x).dist.mean() + x, "`dist` has no rule"),
        (lambda x: stats.multivariate_normal(x).cov, "`cov` has no rule"),
        (
            lambda x: stats.multivariate_normal(cov=stats.Covariance.from_diagonal(x)).pdf(x),
            "escapes|has no rule",
        ),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)
