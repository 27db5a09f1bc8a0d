"""Band energy and charge imbalance of a tight-binding ring threaded by a flux."""

import numpy as np


def hamiltonian(onsite, hop, flux):
    n = len(onsite)
    H = np.diag(onsite).astype(complex)
    for i in range(n):
        j = (i + 1) % n
        H[i, j] = -hop[i] * np.exp(1j * flux / n)
        H[j, i] = H[i, j].conjugate()
    return H


def loss(onsite, hop, flux, filled=3):
    E, psi = np.linalg.eigh(hamiltonian(onsite, hop, flux))
    density = (np.abs(psi[:, :filled]) ** 2).sum(1)
    return 2 * E[:filled].sum() + 5 * density.var()


def make_args():
    rng = np.random.default_rng(22)
    return rng.normal(0, 0.5, 6), rng.uniform(0.7, 1.3, 6), 0.9


WRT = (0, 1, 2)
