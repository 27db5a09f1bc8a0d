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
