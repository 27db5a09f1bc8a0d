"""The equations of Bratu's boundary value problem, for Newton's method: 100 by 100."""

import numpy as np

WRT = (0,)


def make_args():
    return (0.1 * np.sin(np.linspace(0.0, np.pi, 100)),)


def function(u):
    h = 1.0 / (len(u) - 1)
    r = u.copy()
    r[1:-1] = (u[2:] - 2.0 * u[1:-1] + u[:-2]) / h**2 + np.exp(u[1:-1])
    return r


def jax_function():
    import jax.numpy as jnp

    def function(u):
        h = 1.0 / (len(u) - 1)
        inner = (u[2:] - 2.0 * u[1:-1] + u[:-2]) / h**2 + jnp.exp(u[1:-1])
        return jnp.concatenate([u[:1], inner, u[-1:]])

    return function
