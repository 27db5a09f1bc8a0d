"""Locate a transmitter from the azimuths, elevations and ranges seen at ground stations."""

import numpy as np
import pymap3d as pm

RNG = np.random.default_rng(26)
LAT, LON = RNG.uniform(40, 41.5, 20), RNG.uniform(-84, -83, 20)
AZ, EL, RANGE = pm.geodetic2aer(42.0, -82.0, 9000.0, LAT, LON, 200.0)


def loss(lat, lon, height_km):
    az, el, distance = pm.geodetic2aer(lat, lon, 1000 * height_km, LAT, LON, 200.0)
    return np.sum((az - AZ) ** 2 + (el - EL) ** 2 + ((distance - RANGE) / 1000) ** 2)


def make_args():
    return 42.1, -82.2, 8.0


WRT = (0, 1, 2)
