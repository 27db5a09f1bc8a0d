"""A variogram's sill, range and nugget, by the error of kriging at held-out points."""

import numpy as np
from pykrige.ok import OrdinaryKriging

RNG = np.random.default_rng(5)
X, Y = RNG.uniform(0, 10, (2, 30))
Z = np.sin(X / 2) + np.cos(Y / 3)


def loss(parameters):
    model = OrdinaryKriging(
        X[:20], Y[:20], Z[:20], variogram_model="exponential", variogram_parameters=list(parameters)
    )
    guess, _ = model.execute("points", X[20:], Y[20:])
    return np.sum((guess - Z[20:]) ** 2)


def make_args():
    return (np.array([1.2, 6.0, 0.05]),)


WRT = (0,)
