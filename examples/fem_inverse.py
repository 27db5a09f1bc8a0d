"""Recover a plate's conductivity in 10,000 finite elements from its steady temperatures.

The plate's edges are held at zero, and it is heated at nine places in turn. One sparse
factorisation serves all nine solves, and their adjoints.
"""

import argparse

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import tapec

NOISE, SMOOTHING = 0.01, 0.5
# The stiffness of a square bilinear element, with its corners taken anticlockwise.
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6


class Plate:
    def __init__(self, cells):
        nodes = np.arange((cells + 1) ** 2).reshape(cells + 1, cells + 1)
        corners = [nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]]
        corners = np.stack(corners, axis=-1).reshape(-1, 4)
        self.rows, self.columns = np.repeat(corners, 4, axis=1).ravel(), np.tile(corners, 4).ravel()
        self.free = nodes[1:-1, 1:-1].ravel()
        y, x = np.array(np.divmod(self.free, cells + 1)) / cells
        centres = [(a, b) for a in (0.2, 0.5, 0.8) for b in (0.2, 0.5, 0.8)]
        heating = [np.exp(-100 * ((x - a) ** 2 + (y - b) ** 2)) for a, b in centres]
        self.loads = np.transpose(heating) * 100 / cells**2

    def temperatures(self, conductivity):
        """Return the temperature at each inner node, with a column for each place of heating."""
        entries = np.outer(conductivity, ELEMENT).ravel()
        stiffness = sparse.coo_matrix((entries, (self.rows, self.columns))).tocsc()
        return splu(stiffness[self.free][:, self.free]).solve(self.loads)


def misfit(log_k, plate, observed):
    roughness = np.sum(np.diff(log_k, axis=0) ** 2) + np.sum(np.diff(log_k, axis=1) ** 2)
    return np.sum((plate.temperatures(np.exp(log_k)) - observed) ** 2) + SMOOTHING * roughness


def plot(truth, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, k, title in zip(panels, (truth, found), ("true", "recovered"), strict=True):
        image = axes.imshow(k, vmin=truth.min(), vmax=truth.max(), origin="lower")
        axes.set(title=title, xlabel="element", ylabel="element")
    figure.colorbar(image, ax=panels, label="conductivity")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100, help="elements along each side")
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the fit, such as plate.png")
    options = parser.parse_args()

    y, x = (np.indices((options.cells, options.cells)) + 0.5) / options.cells
    truth = 1 + 1.5 * np.exp(-40 * ((x - 0.35) ** 2 + (y - 0.65) ** 2))
    truth -= 0.6 * np.exp(-30 * ((x - 0.7) ** 2 + (y - 0.3) ** 2))
    plate = Plate(options.cells)
    observed = plate.temperatures(truth)
    observed += np.random.default_rng(0).normal(0, NOISE, observed.shape)

    guess = np.zeros_like(truth)
    fit = tapec.minimize(misfit, guess, (plate, observed), "L-BFGS-B", options={"maxiter": 100})
    print(f"Fitted {truth.size} conductivities with {fit.nfev} gradients.")
    for name, log_k in (("first guess", guess), ("recovered", fit.x)):
        print(f"{name:12} rms error {np.sqrt(np.mean((np.exp(log_k) - truth) ** 2)):.4f}")
    if options.plot:
        plot(truth, np.exp(fit.x), options.plot)


if __name__ == "__main__":
    main()
