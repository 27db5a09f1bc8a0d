"""Fit Lennard-Jones parameters to the forces in an argon cluster."""

import numpy as np
from ase.calculators.lj import LennardJones
from ase.cluster import Icosahedron

CLUSTER = Icosahedron("Ar", 2, latticeconstant=5.3)
CLUSTER.rattle(0.1, seed=1)
FORCES = LennardJones(epsilon=0.0104, sigma=3.4, rc=10.0).get_forces(CLUSTER)


def loss(epsilon_mev, sigma):
    atoms = CLUSTER.copy()
    atoms.calc = LennardJones(epsilon=epsilon_mev / 1000, sigma=sigma, rc=10.0)
    return np.sum((atoms.get_forces() - FORCES) ** 2)


def make_args():
    return 12.0, 3.3


WRT = (0, 1)
