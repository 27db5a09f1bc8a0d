"""The squared error of a normalised least-mean-squares filter of 32 taps."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)


def make_args():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=5000)
    wanted = np.convolve(signal, rng.normal(size=8), "same") + 0.1 * rng.normal(size=5000)
    return np.zeros(32) + 0.01, 0.5, signal, wanted


def loss(weights, rate, signal, wanted):
    weights, width = weights.copy(), len(weights)
    total = 0.0
    for t in range(width, len(signal)):
        window = signal[t - width : t][::-1]
        error = wanted[t] - weights @ window
        weights += rate * error * window / (1e-3 + window @ window)
        total += error**2
    return total


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(weights, rate, signal, wanted):
        width, n = len(weights), len(signal)
        windows = jnp.stack([signal[k : k + n - width] for k in reversed(range(width))], axis=1)
        gains = rate / (1e-3 + jnp.sum(windows**2, axis=1))

        def step(weights, given):
            window, gain, target = given
            error = target - weights @ window
            return weights + gain * error * window, error

        return jnp.sum(lax.scan(step, weights, (windows, gains, wanted[width:]))[1] ** 2)

    return loss
