"""Molecular mechanics energy of a short chain: bonds, angles, torsions and charges."""

import numpy as np


def unit(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def loss(xyz, charge, k_bond=30.0, k_angle=6.0):
    b = xyz[1:] - xyz[:-1]
    u = unit(b)
    theta = np.arccos(-np.einsum("ij,ij->i", u[:-1], u[1:]))
    normal = np.cross(b[:-1], b[1:])
    phi = np.arctan2(
        (np.cross(normal[:-1], normal[1:]) * u[1:-1]).sum(-1), (normal[:-1] * normal[1:]).sum(-1)
    )
    i, j = np.triu_indices(len(xyz), k=3)
    coulomb = charge[i] * charge[j] / np.linalg.norm(xyz[i] - xyz[j], axis=1)
    stretch = k_bond * (np.linalg.norm(b, axis=1) - 1.5) ** 2
    bend = k_angle * (theta - np.deg2rad(109.5)) ** 2
    return stretch.sum() + bend.sum() + np.sum(1 + np.cos(3 * phi)) + 33.2 * coulomb.sum()


def make_args():
    rng = np.random.default_rng(23)
    k = np.arange(7)
    xyz = np.c_[1.2 * k, 0.9 * (k % 2), np.zeros(7)] + rng.normal(0, 0.15, (7, 3))
    return xyz, rng.normal(0, 0.4, 7)


WRT = (0, 1)
