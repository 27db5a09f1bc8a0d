"""NumPy's warnings point at the line that they would without tapec, and obey the same filters."""

import warnings

import numpy as np
import pytest

import tapec

X = np.array([0.0, 2.0])


def logarithm(x):
    return np.sum(np.where(x > 0, np.log(x), 0.0))


def quotient(x):
    ratios = 1 / x
    ratios[0] = 1 / x[0]
    return ratios[1]


def constant(x):
    large = np.exp(np.array([1000.0]))
    return x[1] / large[0]


def in_place(x):
    y = x + 1
    y /= x
    return y[1]


def empty(x):
    _ = np.mean(x.astype(int)[:0])
    return x[1]


def discarding(x):
    real = np.zeros(2)
    real[:] = np.ones(2) * 1j
    return x[1]


def heard(call, action="always"):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter(action)
        call()
    return [(each.category, each.filename, each.lineno) for each in found]


@pytest.mark.parametrize("f", [logarithm, quotient, constant, in_place, empty, discarding])
def test_on_the_tape(f):
    assert heard(lambda: tapec.grad(f, backend="tape")(X)) == heard(lambda: f(X)) != []


def test_under_a_gradient_tape():
    def record():
        with tapec.GradientTape():
            logarithm(tapec.Variable(X))

    assert heard(record) == heard(lambda: logarithm(X))


@pytest.mark.parametrize("f", [constant, in_place])
def test_in_generated_python(f):
    assert set(heard(lambda: tapec.grad(f, backend="numpy")(X))) == set(heard(lambda: f(X)))


def test_the_filters_apply_and_are_left_as_they_were():
    derivative = tapec.grad(logarithm, backend="tape")
    assert len(heard(lambda: [derivative(X) for _ in range(3)], "default")) == 1
    assert heard(lambda: derivative(X), "ignore") == []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module=__name__)
        before = list(warnings.filters), warnings.showwarning
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            derivative(X)
        assert (warnings.filters, warnings.showwarning) == before
