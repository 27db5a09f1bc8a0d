"""The output power of 16 filters of 64 taps, on a signal of 20,000 samples."""

import numpy as np

GROUP = "loops"
WRT = (0,)


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(16, 64)) / 8, rng.normal(size=20_000)


def loss(filters, signal):
    total = 0.0
    for taps in filters:
        total += np.log(np.mean(np.convolve(signal, taps, mode="same") ** 2))
    return total


def jax_loss():
    import jax.numpy as jnp

    def loss(filters, signal):
        width, n = filters.shape[1], len(signal)
        padded = jnp.pad(signal, (width // 2, (width - 1) // 2))
        delayed = jnp.stack([padded[k : k + n] for k in reversed(range(width))])
        return jnp.sum(jnp.log(jnp.mean((filters @ delayed) ** 2, axis=1)))

    return loss
