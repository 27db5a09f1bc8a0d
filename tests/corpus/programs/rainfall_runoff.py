"""Nash-Sutcliffe misfit of a snow, soil and reservoir bucket model."""

import numpy as np


def simulate(p, rain, temp, pet):
    store = {"snow": 0.0, "soil": 0.5 * p["fc"], "fast": 1.0, "slow": 8.0}
    q = np.zeros(len(rain))
    for day, (P, T, E) in enumerate(zip(rain, temp, pet)):
        if T < 0:
            store["snow"] += P
            water = 0.0
        else:
            melt = min(store["snow"], p["ddf"] * T)
            store["snow"] -= melt
            water = P + melt
        wetness = store["soil"] / p["fc"]
        recharge = water * wetness ** p["beta"]
        store["soil"] += water - recharge - E * min(1.0, wetness / 0.8)
        for name, part in (("fast", 0.7), ("slow", 0.3)):
            store[name] += part * recharge
            outflow = p["k_" + name] * store[name]
            store[name] -= outflow
            q[day] += outflow
    return q


def loss(p, rain, temp, pet, q_obs, warmup=5):
    q, obs = simulate(p, rain, temp, pet)[warmup:], q_obs[warmup:]
    return np.nansum((q - obs) ** 2) / np.nansum((obs - np.nanmean(obs)) ** 2)


def make_args():
    rng = np.random.default_rng(56)
    q_obs = rng.gamma(3, 0.8, 40)
    q_obs[17] = np.nan
    p = {"fc": 120.0, "ddf": 1.5, "beta": 2.1, "k_fast": 0.35, "k_slow": 0.04}
    return p, rng.gamma(0.8, 6, 40), rng.normal(1, 4, 40), rng.uniform(0.5, 2, 40), q_obs


WRT = (0,)
