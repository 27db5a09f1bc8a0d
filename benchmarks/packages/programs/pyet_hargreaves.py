"""Calibrate the Hargreaves coefficient against a lysimeter."""

import numpy as np
import pandas as pd
import pyet

DAYS = pd.date_range("2020-05-01", periods=60)
RNG = np.random.default_rng(34)
TMEAN, SWING, LYSIMETER = (
    pd.Series(RNG.uniform(low, high, 60), DAYS) for low, high in [(12, 22), (3, 7), (2, 5)]
)


def loss(k):
    pet = pyet.hargreaves(TMEAN, TMEAN + SWING, TMEAN - SWING, 0.9, k=k / 100)
    return ((pet - LYSIMETER) ** 2).mean()


def make_args():
    return (1.35,)


WRT = (0,)
