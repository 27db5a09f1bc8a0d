"""A number that is an int on one path and a float on another goes to the tape where that shows."""

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees


def sum_of_large(x):
    total = 0
    for value in x:
        if value > 5:
            total += value
    return total


def truncating_array(x):
    levels = np.full(3, 2 * sum_of_large(x) + 1)[1:]
    levels[0] = 3 * x[0]
    return levels[0] * x[1]


def class_test(x):
    return x[0] if isinstance(sum_of_large(x), int) else x[0] ** 2


def class_of_a_maximum(x):
    return sum(value if type(max(0, value)) is int else value**2 for value in x)


def subscript(x):
    return x[sum_of_large(x)] ** 2


def count(x):
    return sum(x[i] ** 2 for i in range(2 + sum_of_large(x)))


@pytest.mark.parametrize("f", [truncating_array, class_test, class_of_a_maximum, subscript, count])
def test_it_is_right_or_refused(f):
    assert_agrees(f, "auto")
    with pytest.raises(tapec.CompileError, match="an int on one path"):
        tapec.grad(f, backend="native")(POINT)


def test_it_compiles_once_it_has_met_a_float():
    def f(x):
        levels = np.full(3, sum_of_large(x) / 2)
        levels[0] = 3 * x[0]
        return levels[0] * x[1] + np.sum(np.full(3, max(0, x[2])))

    assert_agrees(f, "native")
