"""Negative evidence lower bound of a small Bernoulli variational autoencoder."""

from collections import namedtuple

import numpy as np

Dense = namedtuple("Dense", ["W", "b"])


def dense(layer, x):
    return np.dot(x, layer.W) + layer.b


def loss(encoder, decoder, x, seed=0):
    stats = dense(encoder, x)
    half = stats.shape[1] // 2
    mu, logvar = stats[:, :half], stats[:, half:]
    z = mu + np.exp(0.5 * logvar) * np.random.RandomState(seed).randn(*mu.shape)
    p = 1 / (1 + np.exp(-dense(decoder, z)))
    reconstruction = np.sum(x * np.log(p) + (1 - x) * np.log(1 - p))
    kl = -0.5 * np.sum(1 + logvar - mu**2 - np.exp(logvar))
    return (kl - reconstruction) / x.shape[0]


def make_args():
    rng = np.random.default_rng(77)
    encoder = Dense(rng.normal(0, 0.3, (8, 4)), np.zeros(4))
    decoder = Dense(rng.normal(0, 0.5, (2, 8)), np.zeros(8))
    return encoder, decoder, rng.integers(0, 2, (10, 8)).astype(float)


WRT = (0, 1)
