"""`Rotation`, when what it is made from carries a derivative, which rotation matrices follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite
from tapec_runtime.rules.axes import axes_of
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.proxies import Proxy, described, valued
from tapec_runtime.rules.solving.plain_values import bare, unfollowed
from tapec_runtime.rules.solving.solves import Solve
from tapec_runtime.samples import POSITIVE, REAL, via
from tapec_runtime.tape.access import peeked

# `_CROSS[k] @ v` is the cross product of the `k`th axis with `v`.
_CROSS = np.cross(np.eye(3)[None], np.eye(3)[:, None]).transpose(1, 2, 0)
# Below this squared angle, series stand in for quotients whose derivatives would lose precision.
_SMALL = 1e-4
_FIXED = Rotation.from_rotvec([0.3, -1.0, 0.5])


class Matrices(Proxy, of=[Rotation]):
    """Stands for one rotation or several."""

    single, __len__, __bool__ = described("single"), described("__len__"), described("__bool__")

    def __init__(self, original: Any, matrices: Any) -> None:
        self._original, self._matrices = original, matrices

    def as_matrix(self) -> Any:
        return valued(self._original.as_matrix(), self._matrices)

    def _quaternions(self, like: np.ndarray) -> Any:
        """Return a formula for the quaternions, scalar last, that have the signs of these.

        Four times a quaternion's outer product with itself is linear in the matrix.
        """
        m = self._matrices
        trace, twist = np.trace(m, axis1=-2, axis2=-1)[..., None], _twist(m)
        vector, scalar = like[..., :3], like[..., 3:]
        mixed = ((m + np.swapaxes(m, -1, -2)) @ vector[..., None])[..., 0]
        parts = (
            mixed + (1 - trace) * vector + twist * scalar,
            _dot(twist, vector) + (1 + trace) * scalar,
        )
        return np.concatenate(parts, axis=-1) / np.sqrt(sum(_dot(each, each) for each in parts))

    def _canonical(self) -> tuple[Any, Any]:
        q = self._quaternions(self._original.as_quat(True))
        return q[..., :3], q[..., 3:]

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        q = valued(own := self._original.as_quat(canonical), self._quaternions(own))
        return np.roll(q, 1, axis=-1) if scalar_first else q

    def as_mrp(self) -> Any:
        vector, scalar = self._canonical()
        return valued(self._original.as_mrp(), vector / (1 + scalar))

    def as_rotvec(self, degrees: bool = False) -> Any:
        vector, scalar = self._canonical()
        square = _dot(vector, vector)
        is_small = peeked(square) < _SMALL
        size = np.sqrt(np.where(is_small, 1.0, square))
        series = 2 + square * (1 / 3 + square * (3 / 20 + square * 5 / 56))
        found = vector * np.where(is_small, series, 2 * np.arctan2(size, scalar) / size)
        return valued(self._original.as_rotvec(degrees), np.degrees(found) if degrees else found)

    def magnitude(self) -> Any:
        return valued(self._original.magnitude(), np.linalg.norm(self.as_rotvec(), axis=-1))

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
        """By the method of Bernardes and Viollet, up to whole turns."""
        options = {"suppress_warnings": True} if suppress_warnings else {}
        value, (vector, w) = self._original.as_euler(seq, degrees, **options), self._canonical()
        i, j, last = ("xyz".index(each) for each in (seq if seq.islower() else seq.lower()[::-1]))
        k, w = 3 - i - j, w[..., 0]
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = w, vector[..., i], vector[..., j], sign * vector[..., k]
        a, b, c, d = (a, b, c, d) if last == i else (a - c, b + d, c + a, d - b)
        near, far = np.hypot(a, b), np.hypot(c, d)
        if np.any(np.minimum(peeked(near), peeked(far)) < 1e-7):
            error = NoRuleError("Euler angles have no derivative at gimbal lock.", "Use as_rotvec.")
            return unfollowed(value, [self._matrices], error)
        plus, minus = np.arctan2(b, a), np.arctan2(d, c)
        angles = [
            plus - minus,
            2 * np.arctan2(far, near),
            (plus + minus) * (1 if last == i else sign),
        ]
        found = np.stack(angles if seq.islower() else angles[::-1], axis=-1)
        return valued(value, np.degrees(found) if degrees else found)

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Any:
        return self._original.approx_equal(_proxy_of(other)._original, peeked(atol), degrees)

    def mean(self, weights: Any = None, axis: Any = None) -> Matrices:
        options, rank = {} if axis is None else {"axis": axis}, np.ndim(self._matrices) - 2
        original, terms = self._original.mean(peeked(weights), **options), self._matrices
        terms = terms if weights is None else as_reals(weights)[..., None, None] * terms
        return _nearest(original, np.sum(terms, axes_of(axis, rank)))

    def __pow__(self, n: Any, modulus: None = None) -> Matrices:
        original = self._original.__pow__(peeked(n), modulus)
        return Matrices(original, _exponential(n * self.as_rotvec()))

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


def _dot(a: Any, b: Any) -> Any:
    return np.sum(a * b, axis=-1, keepdims=True)


def _twist(matrices: Any) -> Any:
    """Return the vector whose cross product a matrix, less its transpose, takes."""
    return np.tensordot(matrices, _CROSS, ([-2, -1], [1, 2]))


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
    original = Rotation.from_rotvec(bare(rotvec), degrees)
    return Matrices(original, _exponential(_radians(rotvec, degrees)))


def _exponential(axis: Any) -> Any:
    square = np.sum(axis * axis, axis=-1)
    is_small = square < _SMALL
    angle = np.sqrt(np.where(is_small, 1.0, square))
    first = np.where(is_small, 1 - square / 6 + square**2 / 120, np.sin(angle) / angle)
    second = 2 * (np.sin(angle / 2) / angle) ** 2
    second = np.where(is_small, 1 / 2 - square / 24 + square**2 / 720, second)
    return _turn(axis, first, second)


@composite(
    Rotation.from_quat,
    needs_tape=True,
    samples=[via(lambda q: (Rotation.from_quat(q) * Rotation.from_quat(q)).as_matrix(), REAL(4))],
)
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
    q = np.roll(as_reals(quat), -1, axis=-1) if scalar_first else as_reals(quat)
    return Matrices(Rotation.from_quat(bare(q)), _of_quaternion(q[..., :3], q[..., 3:]))


def _of_quaternion(vector: Any, scalar: Any) -> Any:
    scale = 2 / (_dot(vector, vector) + scalar * scalar)
    return _turn(vector, (scale * scalar)[..., 0], scale[..., 0])


def _nearest(original: Any, target: Any) -> Matrices:
    """Return SciPy's rotation as the nearest to a matrix, where `R.T @ target` is symmetric."""
    found = own = original.as_matrix()
    square = np.swapaxes(own, -1, -2) @ bare(target)
    curvature = np.trace(square, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - square
    if not np.all(np.linalg.cond(curvature) < 1e12):
        error = NoRuleError("The data do not determine one best rotation, so it has no derivative.")
        return Matrices(original, unfollowed(own, [target], error))
    for _ in range(Solve().order):
        twist = _twist(np.swapaxes(found, -1, -2) @ target)
        half = (np.linalg.inv(curvature) @ twist[..., None])[..., 0] / 2
        found = valued(own, found @ _of_quaternion(half, 1.0))
    return Matrices(original, found)


def _register(name: str, sample: Any) -> Any:
    return composite(getattr(Rotation, name), needs_tape=True, samples=[sample])


@_register("from_mrp", via(lambda p: Rotation.from_mrp(p).as_euler("ZYX"), REAL(3)))
def _from_mrp(mrp: Any) -> Any:
    p = as_reals(mrp)
    return Matrices(Rotation.from_mrp(bare(p)), _of_quaternion(2 * p, 1 - _dot(p, p)))


def _remade(v: Any) -> Any:
    return Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_mrp()


@_register("from_matrix", via(_remade, REAL(2, 3)))
def _from_matrix(matrix: Any, **options: Any) -> Any:
    matrix = as_reals(matrix)
    return _nearest(Rotation.from_matrix(bare(matrix), **options), matrix)


def _averaged(v: Any) -> Any:
    return Rotation.concatenate([Rotation.from_rotvec(v / 2), _FIXED]).mean().as_rotvec()


@_register("concatenate", via(_averaged, REAL(2, 3)))
def _concatenate(rotations: Any) -> Any:
    parts = [_proxy_of(x) for x in ([rotations] if isinstance(rotations, Rotation) else rotations)]
    original = Rotation.concatenate([each._original for each in parts])
    matrices = np.concatenate([x._matrices[None] if x.single else x._matrices for x in parts])
    return Matrices(original, np.reshape(matrices, original.as_matrix().shape))


@_register("align_vectors", via(lambda a: Rotation.align_vectors(a, _CROSS[0] + 1)[1], REAL(3, 3)))
def _align_vectors(a: Any, b: Any, weights: Any = None) -> Any:
    a, b, weights = as_reals(a), as_reals(b), None if weights is None else as_reals(weights)
    original, distance = Rotation.align_vectors(bare(a), bare(b), peeked(weights))
    a, b, weights = np.atleast_2d(a), np.atleast_2d(b), 1.0 if weights is None else weights[:, None]
    if not np.all(np.isfinite(peeked(weights))):
        raise NoRuleError("align_vectors has no derivative with an infinite weight.")
    found = _nearest(original, np.transpose(weights * a) @ b)
    gaps = np.sqrt(weights) * (a - b @ np.transpose(found._matrices))
    return found, valued(distance, np.linalg.norm(gaps))


@_register("__pow__", via(lambda n: (_FIXED**n).as_quat(), POSITIVE()))
def _power(self: Any, n: Any, modulus: None = None) -> Any:
    return _proxy_of(self).__pow__(n, modulus)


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
