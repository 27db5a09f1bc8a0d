import numpy as np
import pytest

import tapec
from tests.agreement import assert_agrees, programs_in
from tests.autodiff import writes


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", programs_in(writes), ids=lambda f: f.__name__)
def test_agrees_with_differences(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
def test_an_overlapping_store_is_refused_just_where_numpy_does_not_buffer_it(backend):
    def f(x):
        a = np.concatenate([x, x**2])[:10]
        a[::2] = a[1:6]
        return np.sum(a * np.arange(10))

    probe = np.arange(10.0)
    probe[::2] = probe[1:6]
    if np.array_equal(probe[::2], np.arange(1, 6)):  # It depends on NumPy's version.
        assert_agrees(f, backend)
    else:
        with pytest.raises(tapec.EscapeError, match="overlaps its source"):
            assert_agrees(f, backend)


@pytest.mark.parametrize("strides", [(8, 8), (0, 0)])
def test_a_written_array_whose_elements_share_memory_goes_to_the_tape(strides):
    def f(x, y):
        y[0, 1] = x * x
        return y[1, 0] + x

    derivative, folded = (
        tapec.grad(f),
        np.lib.stride_tricks.as_strided(np.zeros(9), (3, 3), strides),
    )
    assert [derivative(3.0, y) for y in (np.zeros((3, 6))[::-1, ::2], folded)] == [1, 7]
    with pytest.raises(tapec.CompileError, match="share memory"):
        tapec.grad(f, backend="numpy")(3.0, folded)
