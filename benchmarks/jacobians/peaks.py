"""Residuals of two Gaussian peaks on a decaying baseline: 8 parameters, 1000 points."""

import numpy as np

WRT = (0,)


def make_args():
    x = np.linspace(1.0, 250.0, 1000)
    y = 100.0 * np.exp(-0.01 * x) + np.random.default_rng(0).normal(size=1000)
    return np.array([97.0, 0.009, 100.0, 65.0, 20.0, 70.0, 178.0, 16.5]), x, y


def function(b, x, y, xp=np):
    first = b[2] * xp.exp(-((x - b[3]) ** 2) / b[4] ** 2)
    second = b[5] * xp.exp(-((x - b[6]) ** 2) / b[7] ** 2)
    return b[0] * xp.exp(-b[1] * x) + first + second - y


def jax_function():
    import jax.numpy as jnp

    return lambda b, x, y: function(b, x, y, jnp)
