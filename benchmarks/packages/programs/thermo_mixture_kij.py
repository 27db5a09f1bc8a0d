"""Fugacity mismatch of nitrogen and methane at a measured tie line, against their kij."""

import numpy as np
from thermo import PRMIX

FLUID = {"Tcs": [126.1, 190.6], "Pcs": [33.94e5, 46.04e5], "omegas": [0.04, 0.011]}


def loss(kij):
    kijs = [[0.0, kij], [kij, 0.0]]
    liquid = PRMIX(T=115.0, P=1e6, zs=[0.45, 0.55], kijs=kijs, **FLUID)
    vapour = PRMIX(T=115.0, P=1e6, zs=[0.9, 0.1], kijs=kijs, **FLUID)
    return np.sum(np.log(np.array(liquid.fugacities_l) / np.array(vapour.fugacities_g)) ** 2)


def make_args():
    return (0.03,)


WRT = (0,)
