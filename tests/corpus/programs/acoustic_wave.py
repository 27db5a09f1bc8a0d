"""Waveform misfit of a 1-D acoustic leapfrog solver working in preallocated arrays."""

import numpy as np


def ricker(t, f0=0.9):
    a = (np.pi * f0 * (t - 1.0)) ** 2
    return (1 - 2 * a) * np.exp(-a)


def loss(c, observed, dt=0.1, dx=0.25):
    nx = c.size
    old, now, new = np.zeros(nx), np.zeros(nx), np.zeros(nx)
    lap = np.empty(nx - 2)
    courant2 = np.square(c * dt / dx)
    traces = np.zeros(observed.shape)
    for it in range(observed.shape[0]):
        np.add(now[2:], now[:-2], out=lap)
        lap -= 2 * now[1:-1]
        np.multiply(lap, courant2[1:-1], out=lap)
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + lap
        new[5] += ricker(it * dt)
        old, now, new = now, new, old
        traces[it] = now[[3, 9, 13]]
    return 0.5 * np.sum((traces - observed) ** 2)


def make_args():
    rng = np.random.default_rng(18)
    return rng.uniform(1.0, 1.5, 20), rng.normal(0, 0.3, (35, 3))


WRT = (0,)
