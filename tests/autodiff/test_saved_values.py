"""What the backward sweep saves is no more than it needs, and long loops get checkpoints."""

import os

import numpy as np
import pytest

import tapec
from tapec.backends.native.loops import nodes
from tests.agreement import POINT, assert_agrees, differences, programs_in
from tests.autodiff import economies
from tests.backends.native.comparison import assert_same, normal


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setenv("TAPEC_CACHE_DIR", os.devnull)
    monkeypatch.setattr(nodes, "BUDGET", 2**20)


def checkpointed_loops(derivative):
    return derivative._latest.allowed.crowded


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("f", programs_in(economies), ids=lambda f: f.__name__)
def test_gradients_agree_with_differences(f, backend):
    assert_agrees(f, backend)


@pytest.mark.parametrize("f", programs_in(economies), ids=lambda f: f.__name__)
def test_second_derivatives_agree_with_differences(f):
    direction = np.cos(POINT)
    found = tapec.hvp(f)(POINT.copy(), tangent=direction)
    expected = differences(tapec.grad(f, backend="tape"), POINT) @ direction
    np.testing.assert_allclose(found, expected, 1e-6, 1e-7)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_pullback_that_undoes_writes_can_be_called_again(backend):
    _, pullback = tapec.vjp(economies.gram_schmidt, backend=backend)(POINT)
    expected = differences(economies.gram_schmidt, POINT)
    for weight in 1.0, -2.0:
        np.testing.assert_allclose(pullback(weight), weight * expected, 1e-6)


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (economies.gram_schmidt, 100),
        (economies.neighbours, 1500),
        (economies.total_in_a_function, 1500),
        (economies.recurrence_in_each_pass, 5000),
    ],
)
def test_it_fits_in_a_budget_that_saving_everything_would_not(f, size, small_budget):
    derivative = tapec.grad(f, backend="native")
    derivative(normal(size))
    assert not checkpointed_loops(derivative)


def stencil(u, k, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += k * np.tanh(u[2:] + u[:-2] - 2 * u[1:-1])
    return np.sum(u**2)


def unknown_count(u, k, steps):
    time = 0.0
    while time < steps:
        u, time = u + 0.01 * k * np.sin(np.roll(u, 1) * u), time + 1
    return np.sum(u**2)


def scalars_backwards(u, k, steps):
    a, b = u[0], u[1]
    for i in reversed(range(3, 1000 * steps, 2)):
        a, b = a + 1e-5 * b * k, b - 1e-10 * i * a**3 * k
        if i == 1001:
            break
    return a * b


def noisy(u, k, steps):
    rng, seen = np.random.default_rng(3), np.zeros(steps)
    for t in range(steps):
        u = u + 0.01 * k * np.sin(u) + 0.001 * rng.normal()
        seen[t] = u[3]
    return np.sum(u**2) + seen @ seen


@pytest.mark.parametrize("f", [stencil, unknown_count, scalars_backwards, noisy])
def test_a_loop_that_saves_too_much_gets_checkpoints(f, small_budget):
    derivative, u = tapec.value_and_grad(f, (0, 1), backend="native"), normal(2000)
    derivative(u, 0.1, 5)
    assert not checkpointed_loops(derivative)
    value, (du, dk) = derivative(u, 0.1, 400)
    assert len(checkpointed_loops(derivative)) == 1
    assert_same(value, f(u, 0.1, 400))
    _, slope = tapec.jvp(f, (0, 1))(u, 0.1, 400, tangent=(np.cos(u), 2.0))
    assert du @ np.cos(u) + 2 * dk == pytest.approx(slope, 1e-9)


def test_nothing_that_shows_is_done_twice_for_checkpoints(small_budget, capsys):
    def f(u, log):
        log[0] += 1
        print("started")
        return stencil(u, 0.1, 400)

    log = np.zeros(1)
    tapec.grad(f, backend="native")(normal(2000), log)
    assert (log[0], capsys.readouterr().out) == (1, "started\n")
