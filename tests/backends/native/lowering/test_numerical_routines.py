"""Single calls as machine code, against the functions themselves, at fixed and at varying sizes."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from tapec_runtime import kernels
from tapec_runtime.rules.scipy import distances
from tests.backends.native.lowering.single_calls import as_machine_code, call, check

rng = np.random.default_rng(0)
ODD = np.array([-np.inf, -800, -2.5, -1, -0.0, 0, 1e-300, 0.5, 1, 1.5, 40, 800, np.inf, np.nan])


@pytest.fixture(autouse=True)
def seeded():
    rng.bit_generator.state = np.random.PCG64(0).state


def normal(*shape):
    return rng.normal(size=shape)


def regular(*shape):
    return normal(*shape) / shape[-1] + 4 * np.eye(shape[-1])


def even(n):
    return np.linspace(-1, 2.3, n)


def near(table):
    return np.concatenate([table, np.nextafter(table, 9), np.nextafter(table, -9), ODD, normal(9)])


CASES = {
    "solve": lambda n: call(np.linalg.solve, regular(n, n)[::-1], normal(n, 2)),
    "solve vector": lambda n: call(np.linalg.solve, regular(2, n, n), normal(n)),
    "solve stacks": lambda n: call(np.linalg.solve, regular(2, 1, n, n), normal(3, n, 2)),
    "solve float32": lambda n: call(
        np.linalg.solve, np.float32(regular(n, n)), np.float32(normal(n))
    ),
    "solve mixed": lambda n: call(np.linalg.solve, np.float32(regular(n, n)), np.arange(n)),
    "lower": lambda n: call(kernels.solve_triangular, regular(n, n), normal(n), True),
    "upper": lambda n: call(kernels.solve_triangular, regular(n, n).T, normal(n, 3), False),
    "inv": lambda n: call(np.linalg.inv, regular(2, n, n)),
    "det": lambda n: call(np.linalg.det, normal(n, n)),
    "slogdet": lambda n: call(np.linalg.slogdet, normal(3, n, n)),
    "cholesky": lambda n: call(np.linalg.cholesky, regular(n, n)),
    "cholesky upper": lambda n: call(np.linalg.cholesky, regular(n, n), upper=True),
    "cotangent": lambda n: call(kernels.cholesky_cotangent, normal(n, n), np.tril(regular(n, n))),
    "contract": lambda n: call(kernels.contract, "bij,bkj->kbi", normal(2, n, 5), normal(1, 7, 5)),
    "contract groups": lambda n: call(
        kernels.contract, "aijk,kjc->ica", normal(2, n, 3, 4), normal(4, 3, 5)
    ),
    "contract to scalar": lambda n: call(kernels.contract, "ij,ji->", normal(n, 2), normal(2, n)),
    "contract to shape": lambda n: call(
        kernels.contract, "ij,jk->ik", normal(n, 3), normal(3, 1), (1, 2)
    ),
    "tensordot": lambda n: call(np.tensordot, normal(n, 3, 4), normal(4, 9, 3), ((1, 2), (-1, 0))),
    "tensordot count": lambda n: call(np.tensordot, normal(2, n), normal(2, n)),
    "diagonals": lambda n: call(kernels.diagonals, normal(n, 2, n), "iji->ji"),
    "full": lambda n: call(np.convolve, normal(n), normal(6)),
    "same": lambda n: call(np.convolve, normal(n), normal(6), "same"),
    "valid": lambda n: call(np.convolve, normal(n), normal(6), "valid"),
    "recurrence": lambda n: call(kernels.recurrence, normal(2, n), normal(2, n)),
    "bincount": lambda n: call(np.bincount, rng.integers(9, size=n), minlength=4),
    "bincount weights": lambda n: call(np.bincount, rng.integers(3, size=n), normal(n)),
    "left": lambda n: call(np.searchsorted, np.sort(rng.choice(ODD, n)), ODD.reshape(2, 7)),
    "right": lambda n: call(np.searchsorted, np.sort(rng.choice(ODD, n)), ODD, "right"),
    "search scalar": lambda n: call(np.searchsorted, np.arange(n), 1.5),
    "interp": lambda n: call(np.interp, ODD, np.sort(rng.choice(ODD[2:-4], n)), rng.choice(ODD, n)),
    "interp beyond": lambda n: call(
        np.interp, 2 * normal(30), np.sort(normal(n)), normal(n), 7.0, 8.0
    ),
    "interp scalar": lambda n: call(np.interp, 0.5, np.arange(n), normal(n)),
    "gammaln": lambda n: call(special.gammaln, normal(n, 3).T),
    "betaln": lambda n: call(special.betaln, np.arange(1, n + 1), 2.5),
    "psi scalar": lambda n: call(special.psi, n / 7),
    "nansum": lambda n: call(np.nansum, rng.choice([np.nan, 1, 2], (n, 3))),
    "nanmean": lambda n: call(np.nanmean, np.float32(rng.choice([np.nan, 1, 2], (n, 9))), 0),
    "meshgrid": lambda n: call(np.meshgrid, normal(n), np.arange(2), normal(4)),
    "running maximum": lambda n: call(np.maximum.accumulate, rng.choice(ODD, (n, 3))),
    "count_nonzero": lambda n: call(np.count_nonzero, rng.choice(ODD, (n, 3)), 0),
    "long full": lambda n: call(np.convolve, normal(20 * n), normal(9)),
    "long same": lambda n: call(np.convolve, normal(n), normal(70), "same"),
    "nonzero of long rows": lambda n: call(np.nonzero, normal(3, 23 * n) > 0.4),
    "nonzero of numbers": lambda n: call(np.nonzero, rng.choice(ODD, 40 * n)[::2]),
    "flatnonzero": lambda n: call(np.flatnonzero, normal(n, 50).T > 0),
    "even left": lambda n: call(np.searchsorted, even(9 * n), near(even(9 * n))),
    "even right": lambda n: call(np.searchsorted, even(9 * n), near(even(9 * n)), "right"),
    "even singles": lambda n: call(np.searchsorted, np.float32(even(9 * n)), near(even(9 * n))),
    "uneven": lambda n: call(np.searchsorted, even(9 * n) ** 3, near(even(9 * n) ** 3)),
    "constant table": lambda n: call(np.searchsorted, np.ones(9 * n), near(even(9 * n))),
    "argsort": lambda n: call(np.argsort, rng.choice(ODD, 20 * n)),
    "argsort columns": lambda n: call(np.argsort, rng.integers(4, size=(n, 3, 2)), 0, "stable"),
    "argsort flat": lambda n: call(np.argsort, np.float32(normal(n, 3).T), None),
    "windows": lambda n: call(sliding_window_view, normal(n + 2, 4), (3, 2)),
    "windows along": lambda n: call(sliding_window_view, normal(2, n + 1), 2, -1),
    "linspace": lambda n: call(np.linspace, 0.5, n / 3, 7, endpoint=False),
    "angle": lambda n: call(np.angle, rng.choice(ODD, n)),
    "logaddexp of all": lambda n: call(np.logaddexp.reduce, rng.choice(ODD, (n, 30))),
    "logaddexp of rows": lambda n: call(np.logaddexp.reduce, normal(2, n), 1, keepdims=True),
    "stack of rows": lambda n: call(np.matmul, normal(n, 5, 1, 6), normal(6, 7)),
    "irfft": lambda n: call(np.fft.irfft, normal(40, n + 1)),
    "irfft padded": lambda n: call(np.fft.irfft, normal(n, 3), 9, 0, "ortho"),
    "hfft": lambda n: call(np.fft.hfft, normal(n + 1), norm="forward"),
    "fftshift": lambda n: call(np.fft.fftshift, normal(n, 4)),
    "ifftshift": lambda n: call(np.fft.ifftshift, normal(2, n), 1),
    "legendre": lambda n: call(special.eval_legendre, np.arange(n)[:, None], normal(3)),
    "hermite": lambda n: call(special.eval_hermite, 3, normal(n)),
    "laguerre": lambda n: call(special.eval_genlaguerre, 2, 0.5, n / 3),
    "zeta": lambda n: call(special.zeta, 2.0, normal(n) ** 2),
    "nanmax": lambda n: call(np.nanmax, rng.choice([np.nan, -np.inf, np.nan, 1], (9, n)), 1),
    "nanmin": lambda n: call(np.nanmin, np.float32(rng.choice(ODD, n))),
    "running logaddexp": lambda n: call(np.logaddexp.accumulate, normal(n)),
    "running difference": lambda n: call(np.subtract.accumulate, normal(2, n, 3), 1),
    "length": lambda n: call(np.hypot.reduce, -1e200 * normal(n) ** 2),
    "checked": lambda n: call(np.asarray_chkfinite, normal(n)),
    "quantile": lambda n: call(np.quantile, normal(n, 3), rng.random(), 0),
    "top quantile": lambda n: call(np.quantile, normal(n), 1.0),
    "percentile": lambda n: call(np.percentile, rng.choice(ODD, (30, n)), 90, -1),
    "float range": lambda n: call(np.arange, 0.3, n / 10, 0.1),
    "falling range": lambda n: call(np.arange, n / 3, 1, -0.7),
    "float count": lambda n: call(np.arange, n - 0.5),
    "distances": lambda n: call(distances.squared_distances, normal(n, 3), normal(9, 3)),
    "landmark": lambda n: call(distances.landmark, rng.choice(ODD, (n - 1, 20))),
    "gamma": lambda n: call(math.gamma, n - 3.5),
    "lgamma": lambda n: call(math.lgamma, n - 3.5),
    "digamma": lambda n: call(kernels.polygamma, 0, n - 3.3),
    "trigamma": lambda n: call(kernels.polygamma, 1, n - 3.3),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_at_any_size(name):
    check(*([CASES[name](n)] for n in (3, 17, 4, 1)))


@pytest.mark.parametrize(
    "function", [special.expit, special.log_expit, special.log_ndtr, np.sinc, np.round]
)
def test_one_operand_at_its_limits(function):
    check([call(function, ODD)])


@pytest.mark.parametrize("function", [special.xlogy, special.xlog1py, np.logaddexp2])
def test_two_operands_at_their_limits(function):
    check([call(function, ODD[:, None], ODD)])


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("shape", [(5, 4), (1, 2)])
def test_medians(shape, axis):
    check(*([call(np.median, x, axis)] for x in (normal(*shape), rng.choice(ODD, shape))))


@pytest.mark.parametrize("decimals", [-1, 2])
def test_rounding_to_decimals(decimals):
    check([call(np.round, 100 * normal(20), decimals)])


@pytest.mark.parametrize("n", [1, 2, 3, 8])
def test_cofactors_of_regular_and_singular_matrices(n):
    stack = normal(2, n, n) / np.sqrt(n)  # Keeps the cofactors near one.
    stack[1, 0] = 0
    check([call(kernels.cofactors, stack)])


def test_ascontiguousarray_copies_only_when_numpy_does():
    check([call(np.ascontiguousarray, x) for x in (normal(3, 4), normal(3, 4).T)])


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (np.linalg.solve, (np.ones((2, 2)), np.ones(2))),
        (np.linalg.solve, (np.eye(2), np.ones(3))),
        (np.linalg.inv, (np.zeros((20, 20)),)),
        (np.linalg.det, (np.ones((2, 3)),)),
        (np.linalg.cholesky, (-np.eye(3),)),
        (np.tensordot, (np.ones((2, 1)), np.ones((3, 2)), 1)),
        (np.convolve, (np.ones(0), np.ones(2))),
        (np.bincount, (np.array([1, -1]),)),
        (np.bincount, (np.array([1, 1]), np.ones(3))),
        (np.interp, (0.5, np.ones(2), np.ones(3))),
        (np.interp, (0.5, np.ones(0), np.ones(0))),
        (np.fft.irfft, (np.ones(1),)),
        (sliding_window_view, (np.ones(2), 3)),
        (np.arange, (0.0, np.nan)),
        (np.nanmax, (np.ones(0),)),
        (np.quantile, (np.ones(3), 1.5)),
        (np.asarray_chkfinite, (ODD,)),
        (math.gamma, (-2.0,)),
        (math.lgamma, (0.0,)),
    ],
)
def test_bad_operands_raise_what_numpy_raises(function, args):
    with pytest.raises(ValueError) as expected:
        function(*args)
    with pytest.raises(expected.type):
        as_machine_code(call(function, *args))(call(function, *args))
