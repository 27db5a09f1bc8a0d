"""Rotations that are made from active values do what SciPy's own do."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from tests.rules.scipy.conformance import POINT, assert_conforms, assert_refused, cases

FIXED = Rotation.from_rotvec([0.3, -1.0, 0.5])
CLOUD = np.cos(np.arange(12.0) ** 2).reshape(4, 3)


def several(x):
    return Rotation.from_rotvec(np.stack([x[:3], x[1:]]))


def vectors_in_buffers(x):
    first, second = np.zeros(3), np.ones(3)
    first[:] = x[1:]
    return several(x).apply([first, second])


@pytest.mark.parametrize(
    "program",
    cases(
        vectors_in_buffers,
        lambda x: [each.as_matrix() for each in several(x)],
        lambda x: (len(several(x)), several(x).single, bool(several(x)), several(x)[0].single),
        lambda x: isinstance(several(x), Rotation),
        lambda x: (FIXED * several(x) * FIXED).inv().apply(x[:3], inverse=True),
        lambda x: several(x)[[True, False]].apply(np.outer(x, x[:3])),
        lambda x: several(x).apply(np.outer(x, x[:3])),
        lambda x: several(x) * 2,
        lambda x: FIXED * x[0],
        lambda x: Rotation.from_rotvec(x),
        lambda x: Rotation.from_rotvec(x[:3])[0],
        lambda x: len(Rotation.from_rotvec(x[:3])),
        lambda x: Rotation.from_rotvec(x[:3].astype(np.float32) * 0).as_matrix(),
        lambda x: Rotation.from_quat(x, scalar_first=True).as_matrix(),
        lambda x: Rotation.from_quat(x * 0),
        lambda x: Rotation.from_euler("xy", x.reshape(2, 2), degrees=True).as_matrix(),
        lambda x: Rotation.from_euler("xx", x[:2]),
        lambda x: (several(x).as_quat(), several(-x).as_quat(True, scalar_first=True)),
        lambda x: (several(x).as_rotvec(degrees=True), several(2 * x).as_rotvec()),
        lambda x: Rotation.from_rotvec(x[:3] - POINT[:3]).as_rotvec(),
        lambda x: Rotation.from_rotvec((x[:3] - POINT[:3]) + [0, 0, 3.1415]).as_rotvec(),
        lambda x: [several(x).as_euler(seq) for seq in ("xyz", "ZYX", "zxz", "YXY", "yxz", "XZY")],
        lambda x: (several(x).as_euler("zyx", degrees=True), several(x).as_mrp()),
        lambda x: (several(x).magnitude(), (several(x) ** x[0]).as_matrix()),
        lambda x: ((several(x) ** 2).as_quat(), (FIXED ** -x[0]).as_matrix()),
        lambda x: (several(x).mean().as_matrix(), several(x).mean(x[:2]).as_rotvec()),
        lambda x: Rotation.from_matrix(several(x).as_matrix() + 0.1 * x[:3]).as_quat(),
        lambda x: Rotation.from_mrp(x[:3]).as_matrix(),
        lambda x: Rotation.concatenate([several(x), FIXED, several(x)[0]]).as_rotvec(),
        lambda x: Rotation.align_vectors(np.sin(np.outer(x, x[:3])), CLOUD, x)[0].as_matrix(),
        lambda x: Rotation.align_vectors(CLOUD, np.sin(np.outer(x, x[:3])))[1],
        lambda x: Slerp([0, 2], several(x))([0.3, x[0]]).as_matrix(),
        lambda x: Slerp([0, 2], several(POINT))(x[0]).apply(x[:3]),
    ),
)
def test_agrees_with_scipy(program):
    assert_conforms(program)


def replaced(x):
    rotations = several(x)
    rotations[0] = FIXED
    return rotations.as_matrix()


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (replaced, "`__setitem__` has no rule"),
        (lambda x: Rotation.from_euler("zyx", [x[0], np.pi / 2, x[1]]).as_euler("zyx"), "lock"),
        (lambda x: Rotation.align_vectors(x[:3], x[1:])[0].as_matrix(), "one best rotation"),
    ],
)
def test_refused(program, reason):
    assert_refused(program, reason)
