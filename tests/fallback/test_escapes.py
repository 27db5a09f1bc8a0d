"""A value that leaves the tape is an error that quotes the user's line, never a silent zero."""

import array
import ctypes
import fractions
import json
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, optimize, sparse, special

import tapec
from tests.fallback.checks import POINT, on_tape

EXITS = [
    (lambda a: struct.unpack("d", struct.pack("d", a[0]))[0], "struct.pack"),
    (lambda a: array.array("d", a)[0], "passed to array"),
    (lambda a: memoryview(a)[0], "memoryview"),
    (lambda a: np.frombuffer(a.tobytes())[0], "frombuffer"),
    (lambda a: np.frombuffer(a)[0], "np.frombuffer"),
    (lambda a: a.data[0], "its .data"),
    (lambda a: ctypes.c_double(a[0]).value, "c_double"),
    (lambda a: pickle.loads(pickle.dumps(a))[0], "pickle.dumps"),
    (lambda a: pickle.loads(pickle.dumps({"deep": [a]}))["deep"][0][0], "pickle.dumps"),
    (lambda a: float(next(np.nditer(a))), "np.nditer"),
    (lambda a: pd.Series(a).ewm(2).mean().iloc[1], "Series.ewm"),
    (lambda a: pd.DataFrame({"a": a}).set_index("a").index[0], "makes labels of active values"),
    (lambda a: ndimage.median_filter(a, 3).sum(), "median_filter"),
    (lambda a: ndimage.gaussian_laplace(a, 1.0)[0], "gaussian_laplace"),
    (lambda a: (ndimage.correlate1d(a, [1, 2], 0, out := np.zeros(4)), out)[1][0], "'output'"),
    (
        lambda a: (ndimage.correlate1d(0 * a, [1, 2], output=(out := np.zeros(4))), out)[1][0],
        "'output'",
    ),
    (lambda a: a.astype(str).astype(float)[0], "array of <U"),
    (lambda a: a.view(np.int64).view(float)[0], "ndarray.view"),
    (lambda a: a.view(complex).fill(0.0) or a[0], "ndarray.view"),
    (lambda a: float(fractions.Fraction(a[0])), "as_integer_ratio"),
    (lambda a: float.fromhex(a[0].hex()), "float.hex"),
    (lambda a: json.loads(json.dumps({"a": a.tolist()}))["a"][0], "dumps"),
    (lambda a: float(str(a[0])), "into text"),
    (lambda a: float(f"{a[0]:.17g}"), "into text"),
    (lambda a: np.timedelta64(10**15, "ns") * a[0] / np.timedelta64(1, "s"), "timedelta64"),
    (lambda a: special.lqmn(1, 2, a[0])[0].sum(), "lqmn"),
    (lambda a: special.ellipj(a, 0.5)[3].sum(), "ellipj"),
    (lambda a: np.random.default_rng(0).vonmises(a, 1.0).sum(), "vonmises"),
    (lambda a: np.array([(a[0], 1)], "f8,i8")["f0"][0], "'f0'"),
    (lambda a: optimize.golden(lambda t: (t - a[0]) ** 2), "golden"),
    (lambda a: np.random.default_rng(0).shuffle(a) or a[0], "shuffle"),
]


@pytest.mark.parametrize(("leave", "cause"), EXITS)
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("is_swallowed", [False, True])
def test_an_escape_raises(leave, cause, is_stored, is_swallowed):
    def f(x):
        y = np.zeros(4) if is_stored else x * x
        y += x
        try:
            return leave(y)
        except Exception:
            if is_swallowed:
                return 0.0
            raise

    with pytest.raises(tapec.TapecError) as caught:
        on_tape(f)(POINT.copy())
    assert cause in caught.value.cause
    assert caught.value.location.file == __file__


def test_an_error_names_the_function_and_shows_how_to_add_a_rule():
    with pytest.raises(LookupError, match=r"(?s)median_filter.*rules\.adjoint"):
        on_tape(lambda x: ndimage.median_filter(x, 3).sum())(POINT)


def test_code_without_source_cannot_reach_a_stored_value_unseen():
    peek = eval("lambda state: state['u'].sum()")

    def f(x):
        state = {"u": np.zeros(4)}
        state["u"][:] = x
        return peek(state)

    with pytest.raises(tapec.TapecError, match="can reach an array"):
        on_tape(f)(POINT)


@pytest.mark.parametrize(("other", "wanted"), [(lambda x: x, 2 * POINT), (np.ones_like, 1)])
def test_a_sparse_matrix_is_not_taken_for_a_constant(other, wanted):
    def f(x):
        matrix = sparse.eye(4, format="csr")
        matrix.data[:] = x
        return np.sum(matrix @ other(x))

    np.testing.assert_allclose(on_tape(f)(POINT), wanted)


def test_machine_code_cannot_write_to_an_argument_unseen():
    def f(x, alias):
        np.random.default_rng(0).shuffle(alias)
        return x[0]

    x = POINT.copy()
    with pytest.raises(tapec.TapecError, match="wrote to"):
        on_tape(f)(x, x)


def test_stop_gradient_is_the_way_out():
    def f(x):
        y = np.zeros(4)
        y[:] = x
        return ndimage.median_filter(tapec.stop_gradient(y), 3) @ x

    np.testing.assert_array_equal(on_tape(f)(POINT), ndimage.median_filter(POINT, 3))


def test_a_custom_gradient_may_call_anything():
    @tapec.custom_gradient
    def smooth(x):
        return ndimage.uniform_filter1d(x, 3, mode="wrap"), smooth

    expected = 2 * smooth(smooth(POINT))
    np.testing.assert_allclose(on_tape(lambda x: np.sum(smooth(x) ** 2))(POINT), expected)


def test_a_custom_gradient_cannot_close_over_an_active_value():
    def f(x):
        return tapec.custom_gradient(lambda y: (x * y, lambda g: g * x))(x)

    with pytest.raises(tapec.TapecError, match="not an argument"):
        on_tape(f)(2.0)
