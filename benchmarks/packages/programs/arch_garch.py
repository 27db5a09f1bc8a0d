"""The log-likelihood of GARCH(1, 1), through the package's own recursion in Python."""

import numpy as np
from arch.univariate import GARCH, Normal
from arch.univariate.recursions_python import garch_recursion

RETURNS = np.random.default_rng(3).standard_t(8, 500)
BOUNDS, START = GARCH().variance_bounds(RETURNS), GARCH().backcast(RETURNS)


def loss(parameters):
    variance = np.zeros(len(RETURNS))
    garch_recursion(
        parameters, RETURNS**2, np.sign(RETURNS), variance, 1, 0, 1, len(RETURNS), START, BOUNDS
    )
    return -Normal().loglikelihood([], RETURNS, variance)


def make_args():
    return (np.array([0.1, 0.08, 0.85]),)


WRT = (0,)
