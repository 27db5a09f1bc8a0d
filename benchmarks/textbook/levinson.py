"""Linear prediction of order 200: autocorrelations, then Levinson's recursion."""

import numpy as np

GROUP = "loops"
WRT = (0,)
ORDER = 200


def make_args():
    noise = np.random.default_rng(0).normal(size=4000)
    return (np.convolve(noise, 0.8 ** np.arange(20), "same"),)


def loss(signal):
    n = len(signal)
    r = np.array([signal[: n - lag] @ signal[lag:] for lag in range(ORDER + 1)]) / n
    a, error = np.zeros(ORDER), r[0]
    for k in range(ORDER):
        reflection = (r[k + 1] - a[:k] @ r[k:0:-1]) / error
        a[:k] -= reflection * a[:k][::-1]
        a[k] = reflection
        error *= 1 - reflection**2
    return np.log(error) + a @ a


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(signal):
        spectrum = jnp.fft.rfft(signal, 4320)
        r = jnp.fft.irfft(spectrum.real**2 + spectrum.imag**2)[: ORDER + 1] / len(signal)

        def step(state, k):  # `back` holds the first k coefficients, reversed.
            a, back, error = state
            reflection = (r[k + 1] - back @ r[1:]) / error
            shifted = jnp.concatenate([reflection[None], (back - reflection * a)[:-1]])
            a = (a - reflection * back).at[k].set(reflection)
            return (a, shifted, error * (1 - reflection**2)), None

        zeros = jnp.zeros(ORDER)
        (a, _, error), _ = lax.scan(step, (zeros, zeros, r[0]), jnp.arange(ORDER))
        return jnp.log(error) + a @ a

    return loss
