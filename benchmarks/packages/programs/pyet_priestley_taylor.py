"""Calibrate the Priestley-Taylor coefficient and an albedo against a lysimeter."""

import numpy as np
import pandas as pd
import pyet

DAYS = pd.date_range("2020-05-01", periods=60)
RNG = np.random.default_rng(33)
TMEAN, SUN, RH, LYSIMETER = (
    pd.Series(RNG.uniform(low, high, 60), DAYS)
    for low, high in [(12, 22), (14, 24), (50, 80), (2, 5)]
)


def loss(alpha, albedo):
    pet = pyet.priestley_taylor(
        TMEAN, rs=SUN, rh=RH, elevation=100.0, lat=0.9, alpha=alpha, albedo=albedo
    )
    return ((pet - LYSIMETER) ** 2).mean()


def make_args():
    return 1.26, 0.23


WRT = (0, 1)
