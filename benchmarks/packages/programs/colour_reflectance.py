"""Recover a smooth reflectance spectrum that has a given colour under daylight."""

import colour
import numpy as np

SHAPE = colour.SpectralShape(400, 700, 10)
CMFS = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].copy().align(SHAPE)
LIGHT = colour.SDS_ILLUMINANTS["D65"].copy().align(SHAPE)


def loss(reflectance):
    spectrum = colour.SpectralDistribution(reflectance, SHAPE.wavelengths)
    xyz = colour.sd_to_XYZ(spectrum, CMFS, LIGHT, method="Integration")
    return np.sum((xyz - [30.0, 25.0, 12.0]) ** 2) + np.sum(np.diff(reflectance) ** 2)


def make_args():
    return (0.4 + 0.2 * np.sin(np.linspace(0, 3, 31)),)


WRT = (0,)
