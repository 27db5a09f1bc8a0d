"""Likelihood of a DNA alignment on a tree by Felsenstein's pruning recursion."""

import numpy as np

TREE = (("human", "chimp"), ("mouse", ("cow", "whale")))
ALIGNMENT = {
    "human": "ACGTTAGC",
    "chimp": "ACGTTAGT",
    "mouse": "ATGTCAGC",
    "cow": "GCGACAGC",
    "whale": "GCGACTGC",
}


def transition(t, freq):
    stay = np.exp(-t / (1 - freq @ freq))
    return stay * np.eye(4) + (1 - stay) * np.tile(freq, (4, 1))


def loss(branches, log_freq):
    freq = np.exp(log_freq) / np.exp(log_freq).sum()
    used = 0

    def partial(node):
        nonlocal used
        if isinstance(node, str):
            return np.eye(4)[:, ["ACGT".index(base) for base in ALIGNMENT[node]]]
        like = 1.0
        for child in node:
            P = transition(branches[used], freq)
            used += 1
            like = like * (P @ partial(child))
        return like

    return -np.log(freq @ partial(TREE)).sum()


def make_args():
    return np.random.default_rng(60).uniform(0.05, 0.4, 8), np.array([0.2, -0.1, 0.1, -0.3])


WRT = (0, 1)
