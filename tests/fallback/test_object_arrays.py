"""An array of objects may hold active numbers and arrays, and they keep their derivatives."""

import sys

import numpy as np
import pytest

import tapec
from tests.fallback.checks import POINT, check_gradient, check_second_order, programs_in

CONSTANTS = np.array([1.0, 2, 3, 4], object)


def _squares(values):
    cells = np.empty(len(values), object)
    for i in range(len(values)):
        cells[i] = values[i] ** 2
    return cells


def converted(x):
    cells = _squares(x)
    floats = np.zeros(4)
    floats[:] = cells
    return cells.astype(float).sum() + np.array(cells, dtype=float).prod() + floats[1] ** 2


def stored_in_every_way(x):
    cells = np.zeros((5, 4), object)
    cells[0], cells[1, 1:], cells[2, :2] = x, x[0], [x[1], 2.0]
    cells[3].fill(x[2])
    np.put(cells[4], [0, 1], x[:2])
    cells[cells > 1] = x[3]
    cells += x
    return (cells * cells).sum()


def with_arrays_of_floats(x):
    cells = _squares(x)
    joined = np.concatenate([cells, x])
    return cells @ x + np.dot(x, cells) + (CONSTANTS * x).prod() + np.outer(joined, x).sum()


def reduced(x):
    cells = _squares(x)
    return cells.mean() + cells.max() * np.std(cells) + np.cumsum(cells)[2]


def asked_for_by_dtype(x):
    record = np.array([x[0], "name", None], dtype=object)
    return record[0] * x.astype(object).prod() + np.full(2, x[1], dtype=object).prod()


def ragged(x):
    rows = np.array([x[:2], x], dtype=object)
    return (rows * 2)[1][3] * np.concatenate(rows).prod()


def ragged_and_written(x):
    rows, shared = np.empty(2, object), np.zeros(4)
    rows[0], rows[1] = shared, np.ones(4)
    shared[:] = x
    rows[1] *= x
    rows += x[0]
    return (rows * rows)[0][1] + np.stack(rows).prod()


def of_constant_arrays(x):
    rows = np.empty(2, object)
    rows[0], rows[1] = np.zeros(2), np.ones(3)
    rows += x[0]
    return rows[0].sum() * rows[1].sum()


def through_a_view(x):
    cells = np.zeros(4, object)
    cells.reshape(2, 2).T[0] = x[:2]
    return cells[2] * cells[0]


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("f", programs_in(vars(sys.modules[__name__])))
def test_the_elements_keep_their_derivatives(f, backend):
    check_gradient(f, backend)


def test_second_derivatives():
    check_second_order(with_arrays_of_floats)


def test_numpy_refuses_what_it_would_alone():
    with pytest.raises(TypeError, match="callable exp method"):
        tapec.grad(lambda x: np.exp(_squares(x)).sum())(POINT)


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_an_outside_array_is_left_with_plain_numbers(backend):
    kept = np.zeros(4, object)

    def f(x):
        kept[:2] = x[:2]
        kept[2:].fill(x[2])
        return kept.prod()

    tapec.grad(f, backend=backend)(POINT)
    assert {type(each) for each in kept} <= {float, np.float64}
    assert kept.tolist() == POINT[[0, 1, 2, 2]].tolist()


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("dtype", [object, "f8,i8"])
def test_compiled_code_makes_the_array_anew_in_each_call(backend, dtype):
    def f(x):
        counts = np.zeros(2, dtype)
        before = np.count_nonzero(counts)
        counts[0] = 1
        return x * (1 + before)

    gradient = tapec.grad(f, backend=backend)
    assert [gradient(1.0), gradient(1.0)] == [1.0, 1.0]
