"""The sensitivity of a small network's 32 outputs to its 24 inputs."""

import numpy as np

WRT = (0,)


def make_args():
    rng = np.random.default_rng(0)
    shapes = (64, 24), (64, 64), (32, 64)
    return rng.normal(size=24), *(rng.normal(size=shape) / 8 for shape in shapes)


def function(x, first, second, third, xp=np):
    return third @ xp.tanh(second @ xp.tanh(first @ x))


def jax_function():
    import jax.numpy as jnp

    return lambda *args: function(*args, jnp)
