"""Fit the rate constants of the Hodgkin-Huxley potassium current under a voltage clamp."""

import numpy as np
import pints
import pints.toy

MODEL = pints.toy.HodgkinHuxleyIKModel()
TIMES, TRUTH = MODEL.suggested_times(), np.array(MODEL.suggested_parameters())
ERROR = pints.MeanSquaredError(
    pints.SingleOutputProblem(MODEL, TIMES, MODEL.simulate(TRUTH, TIMES))
)


def loss(factors):
    return ERROR(factors * TRUTH)


def make_args():
    return (np.array([1.1, 0.93, 1.05, 0.9, 1.1]),)


WRT = (0,)
