"""Restraints on a bond, an angle and a dihedral of ethanol, against the positions."""

from ase.build import molecule

ETHANOL = molecule("CH3CH2OH")


def loss(positions):
    atoms = ETHANOL.copy()
    atoms.set_positions(positions)
    bond = atoms.get_distance(0, 1) - 1.6
    angle = atoms.get_angle(0, 1, 2) - 112.0
    twist = atoms.get_dihedral(4, 1, 2, 3) - 75.0
    return 100 * bond**2 + 0.01 * angle**2 + 0.001 * twist**2


def make_args():
    return (ETHANOL.get_positions(),)


WRT = (0,)
