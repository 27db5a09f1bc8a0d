"""Register two point clouds by Euler angles, a translation and zooms."""

import numpy as np
from transforms3d.affines import compose
from transforms3d.euler import euler2mat

CLOUD = np.random.default_rng(20).normal(size=(2000, 3))
MOVED = CLOUD @ euler2mat(0.3, -0.2, 0.5).T + [1.0, 0.5, -0.3]


def loss(angles, shift, zooms):
    affine = compose(shift, euler2mat(*angles, axes="sxyz"), zooms)
    return np.mean((CLOUD @ affine[:3, :3].T + affine[:3, 3] - MOVED) ** 2)


def make_args():
    return np.array([0.1, 0.1, 0.2]), np.array([0.5, 0.2, 0.1]), np.array([1.1, 0.9, 1.05])


WRT = (0, 1, 2)
