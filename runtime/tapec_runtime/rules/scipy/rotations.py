"""`Rotation`, when what it is made from carries a derivative, which rotation matrices follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tapec_runtime.registry import composite
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.solving.plain_values import bare
from tapec_runtime.samples import REAL, via
from tapec_runtime.tape.access import peeked

# `_CROSS[k] @ v` is the cross product of the `k`th axis with `v`.
_CROSS = np.cross(np.eye(3)[None], np.eye(3)[:, None]).transpose(1, 2, 0)
# Below this squared angle, series stand in for quotients whose derivatives would lose precision.
_SMALL = 1e-4


class Matrices(Proxy, of=[Rotation]):
    """Stands for one rotation or several."""

    single, __len__, __bool__ = described("single"), described("__len__"), described("__bool__")

    def __init__(self, original: Any, matrices: Any) -> None:
        self._original, self._matrices = original, matrices

    def as_matrix(self) -> Any:
        return valued(self._original.as_matrix(), self._matrices)

    def inv(self) -> Matrices:
        return Matrices(self._original.inv(), np.swapaxes(self._matrices, -1, -2))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        vectors = as_reals(vectors)
        value = Rotation.apply(self._original, bare(vectors), inverse)
        matrices = np.swapaxes(self._matrices, -1, -2) if inverse else self._matrices
        return valued(value, matrices @ vectors[..., None])

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation):
            return NotImplemented
        other = _proxy_of(other)
        return Matrices(self._original * other._original, self._matrices @ other._matrices)

    def __rmul__(self, other: Any) -> Any:
        return _proxy_of(other) * self if isinstance(other, Rotation) else NotImplemented

    def __getitem__(self, indexer: Any) -> Matrices:
        return Matrices(self._original[peeked(indexer)], self._matrices[indexer])

    def __iter__(self) -> Iterator[Matrices]:
        return (self[number] for number in range(len(self)))


def _proxy_of(rotation: Any) -> Any:
    return rotation if type(rotation) is Matrices else Matrices(rotation, rotation.as_matrix())


def _radians(angles: Any, degrees: bool) -> Any:
    return np.radians(angles) if degrees else angles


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
    rotvec = as_reals(rotvec)
    original, axis = Rotation.from_rotvec(bare(rotvec), degrees), _radians(rotvec, degrees)
    square = np.sum(axis * axis, axis=-1)
    is_small = square < _SMALL
    angle = np.sqrt(np.where(is_small, 1.0, square))
    first = np.where(is_small, 1 - square / 6 + square**2 / 120, np.sin(angle) / angle)
    second = 2 * (np.sin(angle / 2) / angle) ** 2
    second = np.where(is_small, 1 / 2 - square / 24 + square**2 / 720, second)
    return Matrices(original, _turn(axis, first, second))


@composite(
    Rotation.from_quat,
    needs_tape=True,
    samples=[via(lambda q: (Rotation.from_quat(q) * Rotation.from_quat(q)).as_matrix(), REAL(4))],
)
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
    q = np.roll(as_reals(quat), -1, axis=-1) if scalar_first else as_reals(quat)
    original = Rotation.from_quat(bare(q))
    scale = 2 / np.sum(q * q, axis=-1)
    return Matrices(original, _turn(q[..., :3], scale * q[..., 3], scale))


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
    angles = as_reals(angles)
    original = Rotation.from_euler(seq, bare(angles), degrees)
    # SciPy's versions differ in which of the angles' axes count rotations.
    shape = *original.as_matrix().shape[:-2], len(seq)
    angles, total = np.reshape(_radians(angles, degrees), shape), np.eye(3)
    for number, letter in enumerate(seq.lower()):
        angle = angles[..., number]
        turn = _turn(np.eye(3)["xyz".index(letter)], np.sin(angle), 1 - np.cos(angle))
        total = total @ turn if seq.isupper() else turn @ total
    return Matrices(original, total)


_FIXED = Rotation.from_rotvec([0.3, -1.0, 0.5])


@composite(
    Rotation.apply,
    needs_tape=True,
    samples=[via(lambda x: _FIXED.apply(x) + _FIXED.apply(x[0], inverse=True), REAL(2, 3))],
)
def _apply(self: Any, vectors: Any, inverse: bool = False) -> Any:
    return _proxy_of(self).apply(vectors, inverse)


@composite(
    Rotation.__mul__,
    needs_tape=True,
    samples=[via(lambda v: (_FIXED * Rotation.from_rotvec(v)).as_matrix(), REAL(3))],
)
def _compose(self: Any, other: Any) -> Any:
    return _proxy_of(self).__mul__(other)
