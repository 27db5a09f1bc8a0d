"""The range of a ball with drag, integrated with units."""

import numpy as np
import pint

UNITS = pint.UnitRegistry()


def loss(speed, drag):
    velocity = speed * np.array([0.8, 0.6]) * UNITS("km/h")
    place, step = np.zeros(2) * UNITS.m, 0.1 * UNITS.s
    for _ in range(10):
        pull = (
            np.array([0.0, -9.81]) * UNITS("m/s**2")
            - drag / UNITS.m * np.sqrt(np.sum(velocity**2)) * velocity
        )
        velocity = velocity + pull * step
        place = place + velocity * step
    return place[0].to("ft").magnitude


def make_args():
    return 90.0, 0.02


WRT = (0, 1)
