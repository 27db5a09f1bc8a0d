"""What packages for units, labelled arrays and models do to the values that they are given."""

import math

import numpy as np
import pandas as pd
import pytest

import tapec
from tests.agreement import assert_agrees
from tests.fallback.checks import POINT


class Length:
    """Has an `__array__` that drops its unit, so its own operators must be the ones that run."""

    __array_priority__ = 17

    def __init__(self, amount, metres):
        self.amount, self.metres = amount, metres

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.amount, dtype)

    def __mul__(self, factor):
        return type(self)(self.amount * factor, self.metres)

    __rmul__ = __mul__

    def in_metres(self):
        return self.amount * self.metres


class LengthWithUfuncs(Length):
    def __array_ufunc__(self, ufunc, method, first, second):
        assert ufunc is np.multiply
        return self * (first if second is self else second)


class LengthWithoutUfuncs(Length):
    __array_ufunc__ = None


class Tagged(np.ndarray):
    def energy(self):
        return (np.asarray(self) ** 2).sum()


def _tagged(x, *, scale):
    return (scale * x).view(Tagged)


_made = {"_wrapped": _tagged}
exec("def forwarder(*args, scale=2.0): return _wrapped(*args, scale=scale)", _made)
_forwarder = _made["forwarder"]


def a_generated_signature_returns_a_subclass(x):
    return _forwarder(x, scale=x[0]).energy()


def arrays_are_stored_whole_among_objects(x):
    parts = np.empty(2, object)
    parts[:] = [x.view(Tagged), 2 * x]
    return parts[0].energy() * parts[1][1]


def the_array_namespace_is_asked_for(x):
    return (x * x).__array_namespace__().sin(x).sum()


def pandas_is_asked_for_a_type(x):
    kinds = pd.api.types
    return x @ x * (2 + kinds.is_extension_array_dtype(x) + 2 * kinds.is_float_dtype(x))


def a_written_array_is_asked_for_its_namespace(x):
    y = np.zeros(len(x))
    y[1:] = x[1:] ** 2
    return y.__array_namespace__().sin(y).sum()


class Reading:
    """Knows nothing of NumPy, which therefore hands it Python's floats, one by one."""

    def __init__(self, value):
        self.value = value

    def __rmul__(self, factor):
        return Reading(math.sin(factor) * self.value) if type(factor) is float else NotImplemented


def numpy_loops_over_an_object(x):
    return (x[0] * Reading(2.0)).value + sum(each.value for each in x * Reading(x[1]))


PROGRAMS = [
    a_written_array_is_asked_for_its_namespace,
    numpy_loops_over_an_object,
    a_generated_signature_returns_a_subclass,
    arrays_are_stored_whole_among_objects,
    the_array_namespace_is_asked_for,
    pandas_is_asked_for_a_type,
]


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_gradient_is_right(program, backend):
    assert_agrees(program, backend)


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[1], lambda x: float(x[1])])
@pytest.mark.parametrize("cls", [Length, LengthWithUfuncs, LengthWithoutUfuncs])
def test_an_operator_gives_way_to_a_unit(cls, pick, backend):
    feet = cls(1.0, 0.3048)
    assert_agrees(lambda x: np.sum((pick(x) * feet).in_metres() ** 2), backend)


def test_a_bare_tape_does_not_strip_a_unit():
    x = tapec.Variable(POINT)
    with pytest.raises(tapec.TapecError, match="arithmetic of its own"), tapec.GradientTape():
        x * LengthWithUfuncs(1.0, 0.3048)
