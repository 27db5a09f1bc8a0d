"""The scaled forward algorithm, for 12 hidden states and 40 series of 250 symbols."""

import numpy as np

GROUP = "loops"
WRT = (0, 1)


def make_args():
    rng = np.random.default_rng(0)
    return rng.normal(size=(12, 12)), rng.normal(size=(12, 30)), rng.integers(30, size=(40, 250))


def rows_of_chances(xp, scores):
    weights = xp.exp(scores)
    return weights / weights.sum(axis=1, keepdims=True)


def loss(moves, emissions, series):
    moves, emissions = rows_of_chances(np, moves), rows_of_chances(np, emissions)
    total = 0.0
    for symbols in series:
        belief = np.full(len(moves), 1 / len(moves))
        for symbol in symbols:
            belief = (belief @ moves) * emissions[:, symbol]
            scale = belief.sum()
            belief = belief / scale
            total -= np.log(scale)
    return total


def jax_loss():
    import jax.numpy as jnp
    from jax import lax

    def loss(moves, emissions, series):
        moves, emissions = rows_of_chances(jnp, moves), rows_of_chances(jnp, emissions)

        def step(beliefs, likelihoods):
            beliefs = (beliefs @ moves) * likelihoods
            scales = beliefs.sum(axis=1, keepdims=True)
            return beliefs / scales, scales

        first = jnp.full((len(series), len(moves)), 1 / len(moves))
        return -jnp.sum(jnp.log(lax.scan(step, first, emissions.T[series.T])[1]))

    return loss
