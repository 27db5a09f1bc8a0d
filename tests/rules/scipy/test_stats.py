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
