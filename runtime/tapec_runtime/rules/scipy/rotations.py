"""`Rotation`, when what it is made from carries a derivative, as a stack of rotation matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.scipy.probes import bare
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import REAL, via

# `_CROSS[k] @ v` is the cross product of the `k`th axis with `v`.
_CROSS = np.cross(np.eye(3)[None], np.eye(3)[:, None]).transpose(1, 2, 0)
# Below this squared angle, series stand in for quotients whose derivatives would lose precision.
_SMALL = 1e-4


class Matrices(Substitute):
    """Stands for one rotation or several."""

    def __init__(self, matrices: Any) -> None:
        self._matrices = matrices

    def as_matrix(self) -> Any:
        return np.copy(self._matrices)

    def inv(self) -> Matrices:
        return Matrices(np.swapaxes(self._matrices, -1, -2))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        matrices = self.inv()._matrices if inverse else self._matrices
        return (matrices @ as_reals(vectors)[..., None])[..., 0]

    def __mul__(self, other: Any) -> Matrices:
        return Matrices(self._matrices @ other.as_matrix())

    def __rmul__(self, other: Any) -> Matrices:
        return Matrices(other.as_matrix() @ self._matrices)

    def __getitem__(self, index: Any) -> Matrices:
        if np.ndim(self._matrices) == 2:
            raise TypeError("Single rotation is not subscriptable.")
        return Matrices(self._matrices[index])


def _turn(axis: Any, first: Any, second: Any) -> Any:
    """Return Rodrigues's `I + first * K + second * K @ K`, where `K` crosses with the axis."""
    cross = np.tensordot(axis, _CROSS, 1)
    first, second = (as_array(each)[..., None, None] for each in (first, second))
    return np.eye(3) + first * cross + second * (cross @ cross)


@composite(
    Rotation.from_rotvec,
    needs_tape=True,
    samples=[
        via(lambda v, x: Rotation.from_rotvec(v).apply(x), REAL(3), REAL(2, 3)),
        via(lambda v: Rotation.from_rotvec(v / 9, degrees=True).inv().as_matrix(), REAL(2, 3)),
    ],
)
def _from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    axis = np.radians(as_reals(rotvec)) if degrees else as_reals(rotvec)
    square = np.sum(axis * axis, axis=-1)
    is_small = square < _SMALL
    angle = np.sqrt(np.where(is_small, 1.0, square))
    first = np.where(is_small, 1 - square / 6 + square**2 / 120, np.sin(angle) / angle)
    second = 2 * (np.sin(angle / 2) / angle) ** 2
    second = np.where(is_small, 1 / 2 - square / 24 + square**2 / 720, second)
    return Matrices(_turn(axis, first, second))


@composite(
    Rotation.from_quat,
    needs_tape=True,
    samples=[via(lambda q: (Rotation.from_quat(q) * Rotation.from_quat(q)).as_matrix(), REAL(4))],
)
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
    q = np.roll(as_reals(quat), -1, axis=-1) if scalar_first else as_reals(quat)
    Rotation.from_quat(bare(q))  # SciPy checks the arguments.
    scale = 2 / np.sum(q * q, axis=-1)
    return Matrices(_turn(q[..., :3], scale * q[..., 3], scale))


@composite(
    Rotation.from_euler,
    needs_tape=True,
    samples=[
        via(lambda a: Rotation.from_euler("zyx", a).as_matrix(), REAL(2, 3)),
        via(lambda a: Rotation.from_euler("ZXZ", a, degrees=True).as_matrix(), REAL(3)),
        via(lambda a: Rotation.from_euler("y", a).as_matrix(), REAL()),
    ],
)
def _from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
    angles = np.radians(as_reals(angles)) if degrees else as_reals(angles)
    # SciPy checks the arguments, and its versions differ in which of their axes count rotations.
    shape = Rotation.from_euler(seq, bare(angles)).as_matrix().shape[:-2]
    angles, total = np.reshape(angles, (*shape, len(seq))), np.eye(3)
    for number, letter in enumerate(seq.lower()):
        angle = angles[..., number]
        turn = _turn(np.eye(3)["xyz".index(letter)], np.sin(angle), 1 - np.cos(angle))
        total = total @ turn if seq.isupper() else turn @ total
    return Matrices(total)


_FIXED = Rotation.from_rotvec([0.3, -1.0, 0.5])


@composite(
    Rotation.apply,
    needs_tape=True,
    samples=[via(lambda x: _FIXED.apply(x) + _FIXED.apply(x[0], inverse=True), REAL(2, 3))],
)
def _apply(self: Any, vectors: Any, inverse: bool = False) -> Any:
    return Matrices(self.as_matrix()).apply(vectors, inverse)
