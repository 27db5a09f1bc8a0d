"""Sum of squares of the FitzHugh-Nagumo neuron model in PINTS, which calls odeint."""

import numpy as np
import pints
import pints.toy

TIMES = np.linspace(0, 10, 50)
MODEL = pints.toy.FitzhughNagumoModel()
DATA = MODEL.simulate([0.1, 0.5, 3.0], TIMES)
ERROR = pints.SumOfSquaresError(pints.MultiOutputProblem(MODEL, TIMES, DATA))


def loss(x):
    return ERROR(x)


def make_args():
    return (np.array([0.2, 0.4, 2.5]),)


WRT = (0,)
