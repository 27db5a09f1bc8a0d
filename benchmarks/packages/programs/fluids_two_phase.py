"""Frictional pressure drop along a boiling tube, against its flow and bore."""

import numpy as np
from fluids.two_phase import two_phase_dP


def loss(flow, bore_cm):
    return sum(
        two_phase_dP(
            m=flow,
            x=x,
            rhol=915.0,
            rhog=2.67,
            mul=180e-6,
            mug=14e-6,
            sigma=0.0487,
            D=bore_cm / 100,
            L=0.1,
            Method="Friedel",
        )
        for x in np.linspace(0.05, 0.9, 25)
    )


def make_args():
    return 0.6, 5.0


WRT = (0, 1)
