"""Lowerings against NumPy: values, types, writes, and which results are views."""

import itertools
import operator

import numpy as np
import pytest

from tapec.backends.native.lowering import ufuncs
from tapec_runtime import kernels
from tests.backends.native.lowering.single_calls import as_machine_code, call, check

rng = np.random.default_rng(0)
FLOATS = [-np.inf, -7.5, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2.5, 3, 1e30, np.inf, np.nan]


@pytest.fixture(autouse=True)
def seeded():
    rng.bit_generator.state = np.random.PCG64(0).state


def normal(*shape):
    return rng.normal(size=shape)


def ints(*shape, below=3):
    return rng.integers(-below, below, shape)


def limits(dtype):
    if dtype in (np.float32, np.float64):
        return np.array(FLOATS, dtype)
    if dtype is bool:
        return np.array([False, True])
    info = np.iinfo(dtype)
    return np.append(
        np.array([-3, -1, 0, 1, 2, 7, 65]).astype(dtype), np.array([info.min, info.max], dtype)
    )


def has_loop(ufunc, dtype):
    """Tell whether NumPy works in this dtype, and machine code is meant to."""
    if np.dtype(dtype).kind != "f" and ufunc in (np.power, np.reciprocal, np.fmod):
        return False
    return any(types.startswith(np.dtype(dtype).char * ufunc.nin + "->") for types in ufunc.types)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int8, np.uint8, bool])
def test_every_ufunc_at_the_limits_of_a_dtype(dtype):
    x, y = np.array(list(itertools.product(limits(dtype), repeat=2))).T.copy()
    chosen = [ufunc for ufunc in ufuncs.FORMULAS if has_loop(ufunc, dtype)]
    check([call(ufunc, *(x, y)[: ufunc.nin]) for ufunc in sorted(chosen, key=str)])


def promotion(n):
    single, small = np.float32(normal(n)), np.int8(ints(n))
    return [
        call(operator.mul, single, 2.5),
        call(operator.mul, single, np.float64(2.5)),
        call(operator.add, small, 100),
        call(operator.add, small, single),
        call(operator.truediv, small, small),
        call(operator.pow, single, 3),
        call(operator.lt, ints(n, 1), normal(n)),
        call(np.where, normal(n) > 0, single, 0),
        call(np.clip, normal(n, 2), -0.5, normal(2) + 9),
        call(np.isclose, normal(n), 0.1, atol=1),
        call(np.astype, 5 * normal(n), np.int32),
    ]


def reductions(n):
    x, odd = normal(n, 3, 2 * n), rng.choice(FLOATS, (n, 4))
    return [
        *(call(np.sum, x, axis) for axis in (None, 1, (0, -1))),
        call(np.sum, x > 0, 0, keepdims=True),
        call(np.prod, x.T, -1),
        call(np.mean, np.float32(x), 2),
        call(np.var, x[::-1, :, ::2], 1, ddof=1),
        call(np.std, ints(n, 3)),
        *(call(f, odd, 1) for f in (np.max, np.min, np.argmax, np.argmin, np.any, np.all)),
        call(np.argmax, ints(n, 4)),
        call(np.cumsum, x, 1),
        call(np.cumprod, ints(n, 2)),
    ]


def views(n):
    x = normal(n, 3, 2)
    return [
        call(np.transpose, x, (2, 0, 1)),
        call(np.moveaxis, x, 0, -1),
        call(np.swapaxes, x, 0, 1),
        call(np.expand_dims, x, (0, -1)),
        call(np.squeeze, x[:, :1], 1),
        call(np.flip, x, (0, 2)),
        call(np.diagonal, x, 1, 1, 0),
        call(np.diag, normal(n), -1),
        call(np.diag, normal(n, 4), 1),
        call(np.tril, normal(n, 4), -1),
        call(np.reshape, x, (-1, 2)),
        call(np.ravel, x),
        call(np.broadcast_to, normal(3, 1), (2, 3, 4)),
        call(np.shape, x),
    ]


def subscripts(n):
    x, picks = normal(n + 3, 5), ints(n)
    indices = [-1, (2, -2), np.s_[::-2, 1:], np.s_[None, ..., 7:], np.s_[-99:2, None]]
    indices += [picks, (picks, ints(n)), (ints(n, 1), ints(2)), (slice(1, None), picks), (0, picks)]
    indices += [x > 0, (slice(None), np.arange(5) % 2 == 0), ([0, 2, 0], None)]
    return [*(call(operator.getitem, x, index) for index in indices), call(np.take, x, picks, 1)]


def stores(n):
    def target():
        return normal(n + 3, 5)

    return [
        call(operator.setitem, target(), np.s_[1:, ::-2], normal(3)),
        call(operator.setitem, target(), ints(n), normal(n, 1)),
        call(operator.setitem, target(), (ints(n), ints(n)), normal(n)),
        call(operator.setitem, target(), target() > 0, 7.0),
        call(operator.setitem, ints(n), ..., 2.7),
        call(np.add.at, target(), (ints(n), 1), normal(n)),
        call(kernels.scatter, normal(n, 2), (3, 2), ints(n)),
    ]


def creation(n):
    x = normal(n, 2)
    return [
        call(np.zeros_like, x.T, np.int32),
        call(np.full_like, ints(n), 2.9),
        call(np.full, (2, 2), normal(2)),
        call(np.eye, 3, 4, -1),
        call(np.arange, 7, -3, -4),
        call(np.linspace, 0.5, float(n), 7),
        call(np.array, [[1, 2.5], normal(2)]),
        call(np.array, x, np.float32),
        call(np.asarray, x),
        call(np.copy, x[::-1]),
        call(np.concatenate, [x, ints(n, 3), x], -1),
        call(np.stack, (x, x), 1),
    ]


def products(n):
    return [
        call(operator.matmul, normal(n), normal(n)),
        call(operator.matmul, normal(9, n), normal(n)),
        call(operator.matmul, normal(n), normal(2, n, 3)),
        call(operator.matmul, normal(2, 1, 9, n), np.float32(normal(3, 11, n)).mT),
        call(operator.matmul, ints(2, n), ints(n, 3)),
        call(np.dot, 2.5, normal(n)),
        call(np.outer, normal(n, 2), normal(3)),
        call(kernels.unbroadcast, normal(2, n, 3), (1, 3)),
    ]


@pytest.mark.parametrize(
    "family", [promotion, reductions, views, subscripts, stores, creation, products]
)
def test_a_family_at_a_fixed_size_and_at_any(family):
    check(*map(family, (3, 21, 2, 10)))


@pytest.mark.parametrize("family", [promotion, subscripts, stores, creation, products])
def test_a_family_on_empty_arrays(family):
    check(family(0))


@pytest.mark.parametrize(
    "bad",
    [
        call(operator.add, np.ones(2), np.ones(3)),
        call(operator.matmul, np.ones((2, 3)), np.ones(2)),
        call(operator.getitem, np.ones(3), -4),
        call(operator.getitem, np.ones(3), np.array([0, 3])),
        call(operator.getitem, np.ones(3), np.ones(2, bool)),
        call(operator.setitem, np.ones(3), slice(2), np.ones(3)),
        call(np.reshape, np.ones(5), (2, -1)),
        call(np.max, np.ones((0, 2)), 0),
        call(np.concatenate, [np.ones((1, 2)), np.ones((1, 3))]),
        call(np.zeros, -1),
    ],
)
def test_bad_operands_raise_what_numpy_raises(bad):
    function, args, _ = bad
    with pytest.raises((IndexError, ValueError)) as expected:
        function(*args)
    with pytest.raises(expected.type):
        as_machine_code(bad)(bad)
