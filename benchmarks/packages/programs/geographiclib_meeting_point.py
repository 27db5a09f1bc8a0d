"""The total geodesic distance from a point to four cities."""

import numpy as np
from geographiclib.geodesic import Geodesic

CITIES = [(40.6, -73.8), (51.5, -0.5), (1.4, 104.0), (-33.9, 151.2)]


def loss(place):
    return sum(Geodesic.WGS84.Inverse(place[0], place[1], *city)["s12"] for city in CITIES) / 1e6


def make_args():
    return (np.array([25.3, 55.4]),)


WRT = (0,)
