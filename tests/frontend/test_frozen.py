"""SciPy's frozen distributions, made outside the function or inside it."""

import numpy as np
import pytest
from scipy import stats

from tests.agreement import assert_agrees


@pytest.mark.parametrize("backend", ["auto", "native", "tape"])
def test_priors_follow_their_parameters(backend):
    priors = {"slope": stats.norm(0, 5), "rate": stats.gamma(2.0, scale=1.5)}

    def f(x):
        inner = stats.halfcauchy(scale=2.5).logpdf(np.exp(x[0])) + stats.t(4, x[2]).cdf(x[1])
        return priors["slope"].logpdf(x).sum() + priors["rate"].pdf(x[3]) + inner

    assert_agrees(f, backend)
    priors["rate"].kwds["scale"] = 0.5
    assert_agrees(f, backend)
    priors["slope"] = stats.laplace(0.2, scale=2)
    assert_agrees(f, backend)


def test_one_that_is_made_inside_keeps_its_other_methods():
    def f(x):
        prior = stats.norm(1.0, 2.0)
        return prior.logpdf(x).sum() * prior.rvs(random_state=0) + prior.entropy() * x[0]

    assert_agrees(f, "auto")
