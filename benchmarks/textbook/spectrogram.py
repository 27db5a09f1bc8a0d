"""The log spectrum of 499 overlapping frames of 256 samples, a frame at a time."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)


def make_args():
    return np.random.default_rng(0).normal(size=64_000), np.hanning(256) + 0.01


def loss(signal, window):
    width, total = len(window), 0.0
    for start in range(0, len(signal) - width + 1, width // 2):
        spectrum = np.fft.rfft(signal[start : start + width] * window)
        total += np.sum(np.log(1.0 + np.abs(spectrum) ** 2))
    return total


def jax_loss():
    import jax.numpy as jnp

    def loss(signal, window):
        halves = signal.reshape(-1, len(window) // 2)
        spectra = jnp.fft.rfft(jnp.hstack([halves[:-1], halves[1:]]) * window)
        return jnp.sum(jnp.log(1.0 + spectra.real**2 + spectra.imag**2))

    return loss
