"""Scenarios in which a library changes an array whose earlier values the gradient needs."""

import numpy as np
import pandas as pd
from numpy.lib import recfunctions
from scipy import linalg, ndimage, signal, sparse
from scipy.sparse.linalg import LinearOperator

from tests.frontend.cpython.harness import refused


def _after(change):
    """Return a function that reads a matrix, has `change` write to it, and reads it again."""

    def f(x):
        w = np.asfortranarray(2.0 * np.eye(3) + np.arange(9.0).reshape(3, 3) ** 2 / 50)
        first = w @ x
        change(w)
        return np.sum(first**3) + np.sum(w * x)

    return f


def overwrite_given_by_position():
    yield _after(lambda w: linalg.lu_factor(w, True))
    yield _after(lambda w: signal.detrend(w[:, 0], -1, "linear", 0, True))


def out_given_by_position():
    yield _after(lambda w: np.random.default_rng(0).random(3, np.float64, w[:, 0]))
    yield _after(lambda w: np.modf(w + 0.5, w, np.empty_like(w)))
    yield _after(lambda w: ndimage.maximum_filter(w + 0.0, 2, None, w))


def an_option_that_writes_under_another_name():
    yield _after(lambda w: ndimage.distance_transform_edt(np.tri(3), distances=w))


def special_methods_called_by_name():
    yield _after(lambda w: w.__imul__(2))
    yield _after(lambda w: w.__setitem__(1, 5))
    yield _after(lambda w: np.ndarray.__iadd__(w, 1))


def a_mutator_that_a_library_calls():
    yield _after(lambda w: np.apply_along_axis(np.ndarray.sort, 0, w))


def masked_and_structured_arrays():
    def f(x):
        w = np.array([3.0, 1.0, np.inf])
        first = np.minimum(w, 2 * x)
        np.ma.fix_invalid(w, copy=False, fill_value=-9)
        return np.sum(first**3)

    def g(x):
        w = np.ones(3, [("a", float)])
        first = w["a"] * x
        recfunctions.assign_fields_by_name(w, np.zeros(3, [("a", float)]))
        return np.sum(first**3)

    yield f
    yield g


@refused("an object of unknown class")
def an_outside_matrix_that_changes_itself():
    matrix = sparse.csr_array(np.eye(3))

    def f(x):
        matrix.setdiag(1)
        first = matrix.data * x
        matrix.setdiag(3)
        return np.sum(first**3)

    yield f


def an_outside_series_that_changes_itself():
    series = pd.Series([1.0, 2.0, 3.0])

    def f(x):
        series.update(pd.Series([1.0]))
        first = series.values * x
        series.update(pd.Series([9.0]))
        return np.sum(first**3)

    yield f


def library_objects_that_call_back_and_refill_a_buffer():
    buffer = np.zeros(3)

    def refill(v):
        buffer[:] += 1.0
        return v

    class Subclass(LinearOperator):
        def _matvec(self, v):
            return refill(v)

    def reading(change):
        def f(x):
            first = buffer * x
            change()
            return np.sum(first**3) + np.sum(buffer * x)

        return f

    given, derived = LinearOperator((1, 1), refill, dtype=float), Subclass(float, (1, 1))
    universal = np.frompyfunc(refill, 1, 1)
    yield reading(lambda: given.dot(np.ones(1)))
    yield reading(lambda: given @ np.ones(1))
    yield reading(lambda: derived @ np.ones(1))
    yield reading(lambda: universal(1.0))
