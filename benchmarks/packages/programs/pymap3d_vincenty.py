"""Place a depot to minimise the ellipsoidal distances to six cities."""

from pymap3d.vincenty import vdist

CITIES = [(48.9, 2.4), (52.5, 13.4), (41.9, 12.5), (40.4, -3.7), (59.3, 18.1), (51.5, -0.1)]


def loss(lat, lon):
    return sum(vdist(lat, lon, *city)[0] for city in CITIES) / 1000


def make_args():
    return 47.0, 8.0


WRT = (0, 1)
