"""Next-character loss of a single-layer LSTM over one-hot inputs."""

import numpy as np


def sigmoid(x):
    return 1.0 / (1.0 + np.exp(-x))


def loss(model, text):
    vocab, hidden = model["Wy"].shape
    hs, cs = {-1: np.zeros(hidden)}, {-1: np.zeros(hidden)}
    nll = 0
    for t in range(len(text) - 1):
        x = np.zeros(vocab)
        x[text[t]] = 1
        z = np.dot(model["W"], np.concatenate((x, hs[t - 1]))) + model["b"]
        i, f, o, g = np.split(z, 4)
        cs[t] = sigmoid(f + 1) * cs[t - 1] + sigmoid(i) * np.tanh(g)
        hs[t] = sigmoid(o) * np.tanh(cs[t])
        p = np.exp(np.dot(model["Wy"], hs[t]))
        nll += -np.log(p[text[t + 1]] / np.sum(p))
    return nll


def make_args():
    rng = np.random.default_rng(69)
    model = {
        "W": rng.normal(0, 0.5, (16, 9)),
        "b": rng.normal(0, 0.1, 16),
        "Wy": rng.normal(size=(5, 4)),
    }
    return model, [0, 3, 1, 1, 4, 2, 0, 3, 2]


WRT = (0,)
