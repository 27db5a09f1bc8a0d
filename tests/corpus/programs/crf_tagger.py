"""Negative log-likelihood of a linear-chain conditional random field."""

import numpy as np
from scipy.special import logsumexp


def sentence_nll(emit, trans, tags):
    gold = emit[0, tags[0]]
    alpha = emit[0]
    for t in range(1, len(tags)):
        gold = gold + trans[tags[t - 1], tags[t]] + emit[t, tags[t]]
        alpha = logsumexp(alpha[:, None] + trans, axis=0) + emit[t]
    return logsumexp(alpha) - gold


def loss(W, trans, corpus):
    return np.mean(
        [sentence_nll(feats @ W, trans, tags) for feats, tags in corpus if len(tags) > 0]
    )


def make_args():
    rng = np.random.default_rng(72)
    corpus = [(rng.normal(size=(n, 5)), rng.integers(0, 3, n).tolist()) for n in (4, 7, 0, 5)]
    return rng.normal(0, 0.5, (5, 3)), rng.normal(size=(3, 3)), corpus


WRT = (0, 1)
