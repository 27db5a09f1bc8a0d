"""Code that looks variables up by name finds the user's own."""

import inspect
import sys

import numpy as np
import pandas as pd
import pytest

from tests.agreement import assert_agrees, assert_left_to_the_tape, programs_in

GAIN = 3.0
TABLE = pd.DataFrame({"level": [1.0, 2.0, 3.0]})


def first_pass_by_locals(x):
    total = 0.0
    for value in x:
        if "previous" in locals():
            total += previous * value  # noqa: F821
        previous = value
    return total


def by_dir_and_vars(x):
    scale = 2.0  # noqa: F841
    return x[0] ** 2 * ("scale" in dir()) * vars().get("scale", 7.0)


def by_globals(x):
    return x[0] ** 2 * globals().get("GAIN", 1.0)


def by_eval(x):
    scale = 2.0  # noqa: F841
    return eval("scale * GAIN * np.sin(x[0])")


def by_its_own_frame(x):
    scale = 2.0  # noqa: F841
    return x[0] ** 2 * inspect.currentframe().f_locals.get("scale", 7.0)


def _callers(name):
    return sys._getframe(1).f_locals.get(name, 7.0)


def by_a_callee(x):
    scale = 2.0  # noqa: F841
    return x[0] ** 2 * _callers("scale")


def by_pandas(x):
    lowest = 1.5  # noqa: F841
    return x[0] ** 2 * TABLE.query("level > @lowest").level.sum() * pd.eval("2 * GAIN")


@pytest.mark.parametrize("f", programs_in(sys.modules[__name__]), ids=lambda f: f.__name__)
def test_it_is_right_or_refused(f):
    assert_left_to_the_tape(f, "compiled code lacks")


def test_an_active_value_that_is_found_by_its_name_keeps_its_derivative():
    def f(x):
        written = np.zeros(3)
        written[0] = x[0]
        return np.sum(TABLE.eval("level * @written").to_numpy())

    assert_agrees(f, "auto")
