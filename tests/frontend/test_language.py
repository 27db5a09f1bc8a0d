import functools
import math
import operator

import numpy as np
import pytest

import tapec
from tests.agreement import assert_agrees, programs_in
from tests.frontend import language


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", programs_in(language), ids=lambda f: f.__name__)
def test_agrees_with_differences(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("function", [len, max, operator.getitem, operator.contains, np.sum])
def test_a_call_with_no_operands_raises_as_python_does(function):
    with pytest.raises(TypeError):
        tapec.grad(lambda x: x * function(), backend="numpy")(1.0)


def test_a_value_that_is_a_list_on_one_path_and_an_array_on_another():
    def f(x):
        values = list(x) if x[0] > 0 else 2 * x
        return np.sum(np.array(values * 2) ** 2)

    assert_agrees(f, "auto")


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_a_logarithm_to_a_base_has_the_domain_of_math(backend):
    with pytest.raises(ValueError):
        tapec.grad(lambda x: math.log(x, 2), backend=backend)(-1.0)


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="new in Python 3.14")
@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_a_placeholder_in_a_partial_is_filled_by_the_call(backend):
    def term(a, b, c=1.0, d=1.0):
        return a * c * d**2 * b**3

    outer = functools.partial(term, functools.Placeholder, 2.0)

    def f(x):
        inner = functools.partial(term, functools.Placeholder, functools.Placeholder, x[0])
        return outer(x[1], x[2]) + inner(1.0, x[3], x[4])

    assert_agrees(f, backend)
    with pytest.raises(TypeError, match="missing positional"):
        tapec.grad(lambda x: x * outer(), backend=backend)(1.0)
