"""Orbital elements against observed positions, through the SGP4 propagator in Python."""

import numpy as np
from sgp4.model import WGS72, Satrec

MINUTES = np.arange(0.0, 90.0, 15.0)


def positions(elements):
    eccentricity, inclination, anomaly, motion = elements
    satellite = Satrec()
    satellite.sgp4init(
        WGS72,
        "i",
        5,
        18441.785,
        2.8e-5,
        0.0,
        0.0,
        eccentricity,
        5.79,
        inclination,
        anomaly,
        motion,
        6.08,
    )
    return np.array([satellite.sgp4_tsince(minute)[1] for minute in MINUTES])


SEEN = positions([0.186, 0.598, 0.337, 0.0472])


def loss(elements):
    return np.sum((positions(elements) - SEEN) ** 2) / 1e4


def make_args():
    return (np.array([0.18, 0.6, 0.33, 0.0473]),)


WRT = (0,)
