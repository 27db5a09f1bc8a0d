"""Drag of an aircraft along its route, against the altitudes flown."""

import numpy as np
from ambiance import Atmosphere


def loss(altitude_km):
    air = Atmosphere(1000 * altitude_km)
    pressure = 0.5 * air.density * (0.78 * air.speed_of_sound) ** 2
    return np.mean(120 * pressure * (0.02 + 0.045 * (6e5 / (120 * pressure)) ** 2)) / 1000


def make_args():
    return (np.linspace(6.2, 12.7, 12),)


WRT = (0,)
