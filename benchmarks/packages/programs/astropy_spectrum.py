"""A black body and a Gaussian line, fitted to a spectrum with units."""

import astropy.units as u
import numpy as np
from astropy.modeling import models

WAVES = np.linspace(400.0, 900.0, 60)
FLUX = 1 + 0.2 * np.sin(WAVES / 90)


def loss(kelvin, centre, width):
    body = models.BlackBody(temperature=kelvin * u.K)(WAVES * u.nm)
    line = models.Gaussian1D(0.3, centre, width)(WAVES)
    return np.sum((body.value * 3e4 + line - FLUX) ** 2)


def make_args():
    return 5600.0, 650.0, 25.0


WRT = (0, 1, 2)
