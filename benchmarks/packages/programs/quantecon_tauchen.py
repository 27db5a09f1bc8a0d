"""Mean income under Tauchen's chain for an AR(1) process, whose kernels are numba's."""

import numpy as np
import quantecon as qe


def loss(rho, sigma):
    chain = qe.tauchen(15, rho, sigma)
    return chain.stationary_distributions[0] @ np.exp(chain.state_values)


def make_args():
    return 0.85, 0.2


WRT = (0, 1)
