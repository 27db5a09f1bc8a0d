"""The duty of a counterflow exchanger, against its flows and its tube's diameter."""

import ht
import numpy as np


def loss(design):
    hot, cold, diameter = design
    reynolds = 4 * hot / (np.pi * diameter * 6e-4)
    film = ht.Nu_conv_internal(Re=reynolds, Pr=4.0, eD=1e-4) * 0.63 / diameter
    found = ht.effectiveness_NTU_method(
        mh=hot,
        mc=cold,
        Cph=4180.0,
        Cpc=1900.0,
        subtype="counterflow",
        Thi=360.0,
        Tci=290.0,
        UA=film * np.pi * diameter * 6,
    )
    return found["Q"] / 1e3


def make_args():
    return (np.array([0.4, 1.3, 0.025]),)


WRT = (0,)
