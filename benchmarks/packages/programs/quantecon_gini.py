"""Gini coefficient after a progressive tax, by quantecon's numba function."""

import numpy as np
import quantecon as qe

INCOME = np.random.default_rng(28).lognormal(0, 0.7, 400)


def loss(progressivity, transfer):
    return qe.gini_coefficient(INCOME ** (1 - progressivity) + transfer)


def make_args():
    return 0.18, 0.1


WRT = (0, 1)
