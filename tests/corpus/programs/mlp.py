"""Cross-entropy of a multilayer perceptron with weight decay."""

import numpy as np


def forward(layers, x, activation=np.tanh):
    for W, b in layers[:-1]:
        x = activation(x @ W + b)
    W, b = layers[-1]
    return x @ W + b


def loss(layers, X, labels, decay=1e-2):
    logits = forward(layers, X)
    logits = logits - np.max(logits, axis=1, keepdims=True)
    logp = logits - np.log(np.sum(np.exp(logits), axis=1, keepdims=True))
    return -np.mean(logp[np.arange(len(labels)), labels]) + decay * sum(
        np.sum(W**2) for W, _ in layers
    )


def make_args():
    rng = np.random.default_rng(68)
    layers = [
        (rng.normal(0, 0.5, (m, n)), rng.normal(0, 0.1, n)) for m, n in [(5, 8), (8, 6), (6, 3)]
    ]
    return layers, rng.normal(size=(12, 5)), rng.integers(0, 3, 12)


WRT = (0,)
