"""Population pharmacokinetics of repeated oral doses with log-normal subject effects."""

import numpy as np


def concentration(t, doses, ka, cl, v):
    ke = cl / v
    c = np.zeros_like(t)
    for when, amount in doses:
        after = t > when
        tau = t[after] - when
        c[after] += amount * ka / (v * (ka - ke)) * (np.exp(-ke * tau) - np.exp(-ka * tau))
    return c


def loss(theta, eta, sigma, subjects):
    ofv = 0.0
    for i, s in enumerate(subjects):
        ka, cl, v = theta * np.exp(eta[i])
        pred = concentration(s["t"], s["doses"], ka, cl * (s.get("weight", 70) / 70) ** 0.75, v)
        var = (sigma * pred) ** 2 + 0.01
        ofv += np.sum((s["dv"] - pred) ** 2 / var + np.log(var))
    return ofv + np.sum(eta**2) / 0.09


def make_args():
    rng = np.random.default_rng(58)
    t = np.array([0.5, 2, 6, 13, 16, 24])
    subjects = [
        dict(t=t, doses=[(0, 100), (12, 100)], dv=rng.uniform(1, 3, 6), weight=w)
        for w in (58, 70, 91)
    ]
    return np.array([1.2, 3.5, 35.0]), rng.normal(0, 0.2, (3, 3)), 0.25, subjects


WRT = (0, 1, 2)
