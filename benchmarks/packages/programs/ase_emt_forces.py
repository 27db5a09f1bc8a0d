"""EMT energy of a copper cluster, whose gradient is minus the forces."""

import numpy as np
from ase import Atoms
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron


def loss(positions):
    atoms = Atoms("Cu13", positions=positions)
    atoms.calc = EMT()
    return atoms.get_potential_energy()


def make_args():
    return (Icosahedron("Cu", 2).positions + np.random.default_rng(25).normal(0, 0.05, (13, 3)),)


WRT = (0,)
