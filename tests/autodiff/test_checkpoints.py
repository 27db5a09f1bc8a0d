import collections

import numpy as np
import pytest

import tapec
from tests.agreement import POINT, assert_agrees, assert_left_to_the_tape, programs_in
from tests.autodiff import checkpointed


@pytest.mark.parametrize("backend", ["numpy", "native", "tape"])
@pytest.mark.parametrize("f", programs_in(checkpointed), ids=lambda f: f.__name__)
def test_agrees_with_differences(f, backend):
    assert_agrees(f, backend)


def test_outside_differentiation_it_does_nothing():
    steps = range(3)
    assert tapec.checkpoint(steps) is steps
    assert tapec.checkpoint(divmod)(7, 2) == (3, 1)
    assert checkpointed._layer.__doc__ == "A layer."
    with pytest.raises(TypeError, match="function or an iterable"):
        tapec.checkpoint(3)


def test_a_pullback_through_a_checkpoint_can_be_repeated():
    _, pullback = tapec.vjp(checkpointed.copy_then_write, backend="numpy")(POINT)
    expected = tapec.grad(checkpointed.copy_then_write, backend="tape")(POINT)
    for scale in (1.0, 2.0):
        np.testing.assert_allclose(pullback(scale), scale * expected)


def prints(x):
    for _ in tapec.checkpoint(range(4)):
        x = np.sin(x)
        print("step")
    return np.sum(x)


def draws_without_a_seed(x):
    for _ in tapec.checkpoint(range(4)):
        x = np.sin(x * np.random.default_rng().uniform())
    return np.sum(x)


@pytest.mark.parametrize("f", [prints, draws_without_a_seed])
def test_other_effects_are_refused_before_anything_runs(f, capsys):
    with pytest.raises(tapec.CheckpointError, match=r"(?s)runs twice.*(print|default_rng)\("):
        tapec.grad(f)(POINT)
    assert not capsys.readouterr().out


def test_an_object_that_changes_afterwards_is_left_to_the_tape():
    rates = collections.deque([1.0])

    def f(x):
        rates[0] = 1.0
        for _ in tapec.checkpoint(range(4)):
            x = np.sin(x) * rates[0]
        rates[0] = 3.0
        return np.sum(x**2)

    assert_left_to_the_tape(f, "reads an object which changes")
