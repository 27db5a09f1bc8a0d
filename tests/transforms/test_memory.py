import contextlib

import numpy as np
import pytest

import tapec
from tests.agreement import assert_agrees, programs_in
from tests.transforms import writes


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", programs_in(writes), ids=lambda f: f.__name__)
def test_agrees_with_differences(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_a_store_that_numpy_may_not_buffer_is_right_or_refused(backend):
    def f(x):
        a = np.concatenate([x, x**2])[:10]
        a[::2] = a[1:6]
        return np.sum(a * np.arange(10))

    with contextlib.suppress(tapec.EscapeError):
        assert_agrees(f, backend)
