"""Log posterior of a dose-toxicity model whose priors are looked up by name."""

import numpy as np

PRIORS = {
    "intercept": ("normal", 0.0, 2.0),
    "slope": ("gamma", 2.0, 1.0),
    "shift": ("cauchy", 0.0, 1.0),
}


class LogDensity:
    @staticmethod
    def normal(x, loc, scale):
        return -0.5 * ((x - loc) / scale) ** 2

    @staticmethod
    def gamma(x, shape, rate):
        return (shape - 1) * np.log(x) - rate * x

    @staticmethod
    def cauchy(x, loc, scale):
        return -np.log1p(((x - loc) / scale) ** 2)


def loss(p, dose, arm, n, toxic):
    lp = 0.0
    for name, (family, *hyper) in PRIORS.items():
        lp += getattr(LogDensity, family)(p[name], *hyper)
    z = p["intercept"] + p["slope"] * np.log(dose) + p["shift"] * arm
    return -(lp + np.sum(toxic * z - n * np.logaddexp(0, z)))


def make_args():
    p = {"intercept": -1.1, "slope": 0.8, "shift": 0.3}
    return (
        p,
        np.array([1.0, 2, 4, 8]),
        np.array([0, 1, 0, 1]),
        np.array([6, 6, 9, 3]),
        np.array([0, 1, 4, 3]),
    )


WRT = (0,)
