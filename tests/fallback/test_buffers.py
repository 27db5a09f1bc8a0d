"""A window on an array's memory may be opened before the array is given active values."""

import ctypes
import struct

import numpy as np
import pytest

import tapec
from tests.fallback.checks import POINT, check_gradient

POINTER = ctypes.POINTER(ctypes.c_double)
SHARED = np.zeros(4)
SHARED_VIEW = memoryview(SHARED)


def _opened_early(open_window, use):
    def f(x):
        y = np.zeros(4)
        window = open_window(y)
        y[:] = x**2
        return use(window) + y @ y

    return f


def _overwrite(window):
    window[0] = 5.0
    return 0.0


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    ("open_window", "use"),
    [
        (memoryview, lambda view: view[0] + view[1:][0]),
        (memoryview, lambda view: sum(view) * view.tolist()[1] * next(reversed(view))),
        (memoryview, lambda view: np.sum(view) * (np.ones(4) * view)[2]),
        (memoryview, lambda view: view.cast("B").cast("d")[0]),
        (memoryview, _overwrite),
        (lambda y: y.data, max),
        (lambda y: iter(memoryview(y)), next),
        (np.broadcast, lambda pairs: sum(pair[0] for pair in pairs)),
    ],
)
def test_a_view_of_floats_is_followed(open_window, use, backend):
    check_gradient(_opened_early(open_window, use), backend)


def test_a_view_may_be_older_than_the_call_and_take_active_values():
    def f(x):
        SHARED[:] = x**2
        SHARED_VIEW[2] = x[0]
        return SHARED_VIEW[1] * SHARED[2]

    check_gradient(f, "auto")


@pytest.mark.parametrize(
    ("open_window", "use", "cause"),
    [
        (memoryview, lambda view: struct.unpack("4d", view)[0], "can reach an array"),
        (lambda y: memoryview(y).cast("B"), lambda view: view[7], "by another way"),
        (np.ctypeslib.as_ctypes, sum, "by another way"),
        (np.ctypeslib.as_ctypes, _overwrite, "by another way"),
        (lambda y: y.ctypes.data_as(POINTER), lambda pointer: pointer[1], "by another way"),
        (ctypes.c_double.from_buffer, lambda number: number.value, "by another way"),
        (lambda y: y.ctypes.data, lambda address: ctypes.memset(address, 0, 8), "by another way"),
        (np.from_dlpack, lambda array: array[0], "by another way"),
    ],
)
def test_any_other_window_is_refused(open_window, use, cause):
    with pytest.raises(tapec.EscapeError, match=cause) as caught:
        tapec.grad(_opened_early(open_window, use))(POINT)
    assert caught.value.location.file == __file__


def test_a_window_on_constants_is_no_obstacle():
    def f(x):
        ones, y = np.ones(4), np.zeros(4)
        y[:] = x
        return sum(memoryview(ones)) * np.ctypeslib.as_ctypes(ones)[0] * y[1]

    check_gradient(f)
