"""Holds a program that uses a library's objects to what it does without tapec."""

import inspect
import warnings

import numpy as np
import pytest
from scipy import sparse

import tapec
from tests.agreement import differences

POINT = np.array([0.7, 1.9, 0.4, 1.3])


def shown(result):
    """Return what a program can see of a result: descriptions, and arrays."""
    if isinstance(result, tuple | list):
        parts = [shown(part) for part in result]
        return [part[0] for part in parts], [array for part in parts for array in part[1]]
    if isinstance(result, str | bool | None):
        return result, []
    if sparse.issparse(result):
        return repr(result), [result.toarray()]
    if hasattr(result, "A1"):
        return "np.matrix", [np.asarray(result)]
    return (np.shape(result), np.result_type(result).name), [result]


def _folded(arrays):
    total = 0.0
    for array in arrays:
        flat = np.ravel(array)
        flat = np.where(np.isfinite(flat), flat, 0)
        weights = np.cos(np.arange(len(flat)))
        total = total + np.sum(weights * np.real(flat) + weights**2 * np.imag(flat))
    return total


def assert_conforms(program, x=POINT, tolerance=1e-6):
    """Compare the results' classes, shapes, dtypes, values and gradient, or the exceptions."""
    seen = []

    def loss(x):
        description, arrays = shown(program(x))
        seen.append(description)
        return _folded(arrays) + 0 * x[0], arrays

    derivative = tapec.value_and_grad(loss, has_aux=True, backend="tape")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            _, wanted = loss(x.copy())
        except Exception as error:
            with pytest.raises(type(error)) as caught:
                derivative(x.copy())
            assert not isinstance(caught.value, tapec.TapecError)
            return
        (_, found), gradient = derivative(x.copy())
        slopes = differences(lambda x: loss(x)[0], x)
    assert seen[1] == seen[0]
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-11, 1e-14)
    scale = max(np.max(np.abs(slopes)), 0.01)
    np.testing.assert_allclose(gradient, slopes, 0, tolerance * scale, equal_nan=False)


def assert_refused(program, reason, x=POINT):
    """The plain program runs, and its gradient is refused for this reason."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program(x.copy())
        with pytest.raises(tapec.TapecError, match=reason):
            tapec.grad(lambda x: _folded(shown(program(x))[1]))(x.copy())


def cases(*programs):
    """Return programs as a test's parameters, named by their source."""
    return [pytest.param(each, id=_name(each)) for each in programs]


def _name(program):
    if program.__name__ != "<lambda>":
        return program.__name__
    lines, _ = inspect.findsource(program)
    return lines[program.__code__.co_firstlineno - 1].partition("lambda x:")[2].strip(" ,\n")
