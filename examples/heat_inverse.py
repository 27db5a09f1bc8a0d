"""Recover a plate's diffusivity from how its temperature evolves: an inverse problem on a PDE.

The model is the heat equation, du/dt = div(kappa grad u), stepped explicitly and in place. The
unknown is kappa in every cell, and the data are noisy snapshots of the temperature.
"""

import argparse

import numpy as np

import tapec

CELLS, SNAPSHOTS, STEPS, DT = 32, 6, 25, 0.1
NOISE, SMOOTHING = 1e-3, 1e-3


def simulate(kappa, start):
    """Return snapshots of the temperature in a plate whose edges are insulated."""
    across, down = (kappa[:, 1:] + kappa[:, :-1]) / 2, (kappa[1:] + kappa[:-1]) / 2
    u = start.copy()
    snapshots = np.empty((SNAPSHOTS, *u.shape))
    for snapshot in range(SNAPSHOTS):
        for _ in range(STEPS):
            sideways = DT * across * (u[:, 1:] - u[:, :-1])
            vertical = DT * down * (u[1:] - u[:-1])
            u[:, :-1] += sideways
            u[:, 1:] -= sideways
            u[:-1] += vertical
            u[1:] -= vertical
        snapshots[snapshot] = u
    return snapshots


def misfit(kappa, start, observed):
    roughness = np.sum(np.diff(kappa, axis=0) ** 2) + np.sum(np.diff(kappa, axis=1) ** 2)
    return np.sum((simulate(kappa, start) - observed) ** 2) + SMOOTHING * roughness


def plot(truth, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, kappa, title in zip(panels, (truth, found), ("true", "recovered"), strict=True):
        image = axes.imshow(kappa, vmin=truth.min(), vmax=truth.max(), origin="lower")
        axes.set(title=title, xlabel="cell", ylabel="cell")
    figure.colorbar(image, ax=panels, label="diffusivity")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit, such as heat.png")
    options = parser.parse_args()

    y, x = np.mgrid[0 : 1 : CELLS * 1j, 0 : 1 : CELLS * 1j]
    truth = 0.6 + 0.7 * np.exp(-40 * ((x - 0.3) ** 2 + (y - 0.65) ** 2))
    truth -= 0.4 * np.exp(-30 * ((x - 0.7) ** 2 + (y - 0.3) ** 2))
    start = np.cos(4 * np.pi * x) + np.cos(3 * np.pi * y)
    observed = simulate(truth, start)
    observed += np.random.default_rng(0).normal(0, NOISE, observed.shape)

    guess = np.full_like(truth, 0.6)
    # The upper bound keeps the explicit steps stable.
    fit = tapec.minimize(misfit, guess, args=(start, observed), lower=0.05, upper=2.0)
    print(f"Fitted {truth.size} diffusivities with {fit.nfev} gradients.")
    for name, kappa in (("first guess", guess), ("recovered", fit.x)):
        print(f"{name:12} rms error {np.sqrt(np.mean((kappa - truth) ** 2)):.4f}")
    if options.plot:
        plot(truth, fit.x, options.plot)


if __name__ == "__main__":
    main()
