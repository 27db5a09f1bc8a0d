"""The infected over 1000 steps of an SIR model, by the midpoint rule: 3 parameters."""

import numpy as np

WRT = (0,)
DT, STEPS = 0.1, 1000


def make_args():
    return (np.array([0.4, 0.1, 0.01]),)


def step(s, i, contact, recovery):
    s_half = s - 0.5 * DT * contact * s * i
    i_half = i + 0.5 * DT * (contact * s * i - recovery * i)
    infections = contact * s_half * i_half
    return s - DT * infections, i + DT * (infections - recovery * i_half)


def function(params):
    contact, recovery, i = params
    s = 1.0 - i
    infected = np.zeros(STEPS)
    for t in range(STEPS):
        s, i = step(s, i, contact, recovery)
        infected[t] = i
    return infected


def jax_function():
    from jax import lax

    def function(params):
        contact, recovery, i = params

        def scanned(state, _):
            state = step(*state, contact, recovery)
            return state, state[1]

        return lax.scan(scanned, (1.0 - i, i), length=STEPS)[1]

    return function
