"""Sensitivity of geodetic latitude and height to Earth-fixed positions."""

import numpy as np
import pymap3d as pm

ORIGIN = np.array(pm.geodetic2ecef(48.0, 11.0, 500.0))


def loss(offset_km):
    x, y, z = (ORIGIN + 1000 * offset_km).T
    lat, _, height = pm.ecef2geodetic(x, y, z)
    return np.sum((lat - 48.0) ** 2 + (height / 1000) ** 2)


def make_args():
    return (np.random.default_rng(27).normal(0, 2, (30, 3)),)


WRT = (0,)
